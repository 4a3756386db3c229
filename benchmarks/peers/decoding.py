"""The speed of beam search, on the Multi30k models that the quality benchmark has left."""

import time

import seqtrain
from benchmarks.peers.quality import RUNS, bleu, eole_translate, fresh, joined
from benchmarks.peers.workload import QUALITY, lines_of
from benchmarks.watch import SEQTRAIN, print_table, spread, watch


def timed(translate):
    started = time.monotonic()
    return translate(), time.monotonic() - started


def compare(rounds: int) -> None:
    import ctranslate2

    work = QUALITY["Multi30k"]
    run, sources = RUNS / f"seqtrain-{work.dataset}", lines_of(work.text("valid.source"))
    pieces = [line.split(" ") for line in lines_of(work.folder / "valid.source")]

    def loaded(stopping: str):
        model = seqtrain.load(run)
        return lambda: timed(lambda: model.predict(sources, stopping=stopping))

    def exported(*flags: str):
        target = fresh("ctranslate2")
        watch([*SEQTRAIN, "export", run, "--format=ctranslate2", "--output", target, *flags])
        translator = ctranslate2.Translator(str(target), intra_threads=2)

        def translate() -> list[str]:
            results = translator.translate_batch(pieces, beam_size=5, max_batch_size=64)
            return [joined(result.hypotheses[0]) for result in results]

        return lambda: timed(translate)

    decoders = {
        "seqtrain": loaded("early"),
        "seqtrain with `decode.stopping=exact`": loaded("exact"),
        "Eole": lambda: eole_translate(work, RUNS / f"eole-{work.dataset}"),
        "seqtrain's model in CTranslate2": exported(),
        "The same with `--int8`": exported("--int8"),
    }
    results = [{name: decode() for name, decode in decoders.items()} for _ in range(rounds)]
    rows = []
    for name in decoders:
        speeds = [len(sources) / result[name][1] for result in results]
        rows.append([name, spread(speeds), f"{bleu(work, results[0][name][0]):.2f}"])
    print_table(["Decoder", "Sentences/s", "BLEU"], rows)
