"""Outputs with the scores of their tokens, as users get them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.errors import UserError
from seqtrain.generation.generator import Generator
from seqtrain.text.output import Output
from seqtrain.text.review import Reviewer


@dataclass(frozen=True)
class Hypothesis:
    """An output, and what the model thinks of it.

    Attributes:
        text: The output.
        score: `log_prob` over the number of tokens to the power `decode.length_penalty`.
        log_prob: The natural log-probability of all its tokens.
        tokens: Its tokens as the vocabulary spells them. The last is EOS.
        token_log_probs: The log-probability of each.
        confidence: The chrF to expect of an output, from 0 to 100, if the model is calibrated.
        flags: Reasons to review an output, such as `changed digits`.
    """

    text: str
    score: float
    log_prob: float
    tokens: list[str]
    token_log_probs: list[float]
    confidence: float | None = None
    flags: tuple[str, ...] = ()


def scored(
    generator: Generator, outputs: Sequence[tuple[str, Sequence[Example]]]
) -> list[Hypothesis]:
    """Each output is a text, and its segments as examples with their targets."""
    tokenizer = generator.vocabulary["target"]
    if any(len(generator.windows(pair)) > 1 for _, pairs in outputs for pair in pairs):
        raise UserError("scores need a recording that fits the model's window. Give its segments.")
    scores = iter(generator.token_log_probs([pair for _, pairs in outputs for pair in pairs]))
    hypotheses = []
    for text, pairs in outputs:
        ids: list[int] = []
        log_probs: list[float] = []
        for pair in pairs:
            ids += generator.labels(pair).tolist()
            log_probs += next(scores)
        total = sum(log_probs)
        score = total / len(ids) ** generator.decoding.length_penalty
        hypotheses.append(
            Hypothesis(text, score, total, [tokenizer.pieces[i] for i in ids], log_probs)
        )
    return hypotheses


def n_best(
    generator: Generator,
    examples: Sequence[Example],
    encode: Callable[[str], Array],
    review: Reviewer,
) -> list[tuple[Output, list[Hypothesis]]]:
    """Return each example's first output, and all of them with their scores.

    They are scored as given texts would be, since a search can spell a text in unusual pieces.
    """

    def pairs(example: Example, output: Output) -> list[Example]:
        segments = output.segments or [(example, output.text)]
        return [replace(e, ids={**e.ids, "target": encode(text)}) for e, text in segments]

    found = generator.candidates(examples)
    outputs = [(o.text, pairs(e, o)) for e, own in zip(examples, found, strict=True) for o in own]
    hypotheses = iter(scored(generator, outputs))
    lists = [
        [replace(next(hypotheses), **vars(review(example.text, output))) for output in own]
        for example, own in zip(examples, found, strict=True)
    ]
    if not generator.decoding.mbr:
        lists = [sorted(own, key=lambda hypothesis: -hypothesis.score) for own in lists]
    return [(own[0], listed) for own, listed in zip(found, lists, strict=True)]
