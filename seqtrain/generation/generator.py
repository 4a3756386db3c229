"""Write texts with a model, and score given ones: all of it that needs no particular library."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import compress

import numpy as np

from seqtrain.data.example import Example, holds_tokens, is_wanted
from seqtrain.data.ragged import Array
from seqtrain.generation.windows import in_windows
from seqtrain.search.consensus import by_consensus
from seqtrain.search.hypothesis import BeamHypothesis
from seqtrain.text.config import Decoding
from seqtrain.text.output import Output
from seqtrain.text.steps import TextSteps
from seqtrain.vocab.vocabulary import Vocabulary


class Generator(ABC):
    """It works on one batch at a time. A subclass searches and scores ids."""

    def __init__(self, vocabulary: Vocabulary, decoding: Decoding) -> None:
        self.vocabulary = vocabulary
        self.decoding = decoding

    @abstractmethod
    def token_log_probs(self, pairs: Sequence[Example]) -> list[list[float]]:
        """Those of each pair's `labels`."""

    @abstractmethod
    def _search(self, examples: Sequence[Example]) -> list[list[BeamHypothesis]]:
        """Return the hypotheses of each, best first."""

    def token_sums(self, pairs: Sequence[Example]) -> list[list[float]]:
        """The log-probability and the number of all tokens that have a loss."""
        return [[sum(own), len(own)] for own in self.token_log_probs(pairs)]

    def labels(self, pair: Example) -> Array:
        return np.append(pair.ids["target"], self.vocabulary["target"].eos_id).astype(np.int64)

    def windows(self, example: Example) -> Sequence[Example]:
        """The parts in which the model reads it."""
        return [example]

    @cached_property
    def steps(self) -> TextSteps:
        return TextSteps(self, self.vocabulary, self.decoding)

    def candidates(self, examples: Sequence[Example]) -> list[list[Output]]:
        """Return up to `n_best` outputs for each example, through any steps on text."""
        windows = list(map(self.windows, examples))
        if any(len(own) > 1 for own in windows):
            return in_windows(self.search, windows)
        if not self.decoding.steps or any(example.text is None for example in examples):
            return self.search(examples)
        return self.steps.candidates(examples)

    def without_steps(self, examples: Sequence[Example]) -> list[str | None]:
        """Return the best text of a plain search, for those that the steps alter."""
        is_altered = [bool(e.text and self.steps.alters(e.text)) for e in examples]
        found = iter(self.search(list(compress(examples, is_altered))))
        return [next(found)[0].text if altered else None for altered in is_altered]

    def log_probs(self, pairs: Sequence[Example]) -> list[float]:
        return list(map(sum, self.token_log_probs(pairs)))

    def search(
        self, examples: Sequence[Example], faults: Sequence[Callable[[str], int]] = ()
    ) -> list[list[Output]]:
        """A blank source gives a blank output. Outputs with fewer of its `faults` come first."""
        outputs = [[Output("")] for _ in examples]
        asked = [n for n, e in enumerate(examples) if is_wanted(e) and not self._is_blank(e)]
        found = self._search([examples[place] for place in asked]) if asked else []
        for place, hypotheses in zip(asked, found, strict=True):
            if faults:
                count = faults[place]
                decode = self.vocabulary["target"].decode
                hypotheses.sort(key=lambda hypothesis: count(decode(hypothesis.ids)))
            outputs[place] = self._select(examples[place], hypotheses)
        return outputs

    def _is_blank(self, example: Example) -> bool:
        invisible = self.vocabulary["source"].invisible_ids
        return all(
            np.isin(values, invisible, kind="table").all()
            if holds_tokens(values)
            else not len(values)
            for values in example.sources
        )

    def _prefix(self, example: Example) -> list[int]:
        if "prefix" in example.ids:
            return example.ids["prefix"].tolist()
        prefix = self.decoding.prefix
        return self.vocabulary["target"].encode(prefix) if prefix else []

    def _cap(self, example: Example) -> int:
        return self.decoding.cap(sum(map(len, example.sources)))

    def _select(self, example: Example, found: list[BeamHypothesis]) -> list[Output]:
        decoding = self.decoding
        outputs: dict[object, Output] = {}
        for number, hypothesis in enumerate(found):
            text = self._text(example, hypothesis.ids)
            # Two beams can spell one text in different pieces. Equal samples both count.
            value = hypothesis.score(decoding.length_penalty) if hypothesis.is_finite else math.nan
            output = Output(
                text, hypothesis.capped, value, hypothesis.log_prob, len(hypothesis.ids) + 1
            )
            outputs.setdefault(number if decoding.sample else text, output)
            if len(outputs) == decoding.candidates:
                break
        chosen = list(outputs.values())
        if decoding.mbr:
            chosen = [chosen[number] for number in by_consensus([o.text for o in chosen])]
        return chosen[: decoding.n_best]

    def _text(self, example: Example, ids: list[int]) -> str:
        tokenizer = self.vocabulary["target"]
        if self.decoding.copy_unknown and tokenizer.unk_id in ids:
            unk_id = self.vocabulary["source"].unk_id
            read = zip(example.spelling, example.sources[0].tolist(), strict=False)
            unknown = (symbol for symbol, id in read if id == unk_id)
            symbols = (
                next(unknown, "") if i == tokenizer.unk_id else tokenizer.pieces[i] for i in ids
            )
            return tokenizer.join(list(filter(None, symbols)))
        return tokenizer.decode(ids)
