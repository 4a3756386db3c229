import seqtrain


def same_length(sources, outputs, references):
    pairs = zip(outputs, references, strict=True)
    return 100 * sum(len(output) == len(refs[0]) for output, refs in pairs) / len(outputs)


METRIC = seqtrain.Metric("same_length", higher_is_better=True, function=same_length)
