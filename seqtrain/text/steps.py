"""Cut inputs into segments, search them, force in what the outputs lack, and join them again.

Nothing here needs torch, so any engine can do the searching.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from seqtrain.data.example import Example, is_wanted
from seqtrain.data.plan import micro_batches
from seqtrain.data.ragged import Array
from seqtrain.errors import InputTooLong
from seqtrain.text import forcing
from seqtrain.text.config import Decoding
from seqtrain.text.output import Output, StepCounts
from seqtrain.text.segmenter import Segmenter
from seqtrain.text.segments import Segment, joined
from seqtrain.vocab.vocabulary import Vocabulary

_SCORED_TOKENS = 2048  # in one pass


class _Result(NamedTuple):
    segment: Segment
    outputs: list[Output]


class Engine(Protocol):
    def search(
        self, examples: Sequence[Example], faults: Sequence[Callable[[str], int]]
    ) -> list[list[Output]]: ...

    def log_probs(self, pairs: Sequence[Example]) -> list[float]: ...


class TextSteps:
    def __init__(self, engine: Engine, vocabulary: Vocabulary, decoding: Decoding) -> None:
        self._engine = engine
        self._decoding = decoding
        self._source = vocabulary["source"]
        self._target = vocabulary["target"]
        self.segmenter = Segmenter(decoding, vocabulary)

    def alters(self, text: str) -> bool:
        """Whether its output may be another than without the steps."""
        first, *others = self.segmenter(text)
        return bool(others or first.numbers or first.stray_marks or first.source != text)

    def candidates(self, examples: Sequence[Example]) -> list[list[Output]]:
        inputs = [self.segmenter(example.text or "") for example in examples]
        asked = [
            (segment, self._example(example, segment, is_first=not number))
            for example, segments in zip(examples, inputs, strict=True)
            for number, segment in enumerate(segments)
        ]
        tokens = sum(example.size for example in examples)  # so that it needs no more memory
        found = iter(self._with_numbers(asked, self._search(asked, tokens), tokens))
        return [self._joined([r for _ in segments for r in next(found)]) for segments in inputs]

    def _with_numbers(
        self, asked: Sequence[tuple[Segment, Example]], found: Sequence[list[Output]], tokens: int
    ) -> list[list[_Result]]:
        """Drop the outputs that lack a number. If all do, search again with the numbers kept."""
        results = []
        again = []
        for place, ((segment, example), outputs) in enumerate(zip(asked, found, strict=True)):
            whole = [output for output in outputs if not segment.missing_numbers(output.text)]
            results.append([_Result(segment, whole)] if whole else [])
            if not whole:
                parts = self.segmenter.with_kept_numbers(segment, outputs[0].text)
                for number, part in enumerate(parts):
                    again.append((place, part, self._example(example, part, is_first=not number)))
        lists = self._search([(part, example) for _, part, example in again], tokens)
        for (place, part, _), outputs in zip(again, lists, strict=True):
            results[place].append(_Result(part, outputs))
        return results

    def _example(self, whole: Example, segment: Segment, is_first: bool) -> Example:
        name, source = next(iter(whole.ids.items()))
        tag = self._tag_of(source)
        ids = {name: np.array(tag + self._source.encode(segment.source), np.int64)}
        if not is_first:
            ids["prefix"] = np.zeros(0, np.int64)
        elif "prefix" in whole.ids:
            ids["prefix"] = whole.ids["prefix"]
        spelling = self._source.spell(segment.source) if self._decoding.needs_spelling else []
        return Example(whole.index, ids, [""] * len(tag) + spelling, watcher=whole.watcher)

    def _search(self, asked: Sequence[tuple[Segment, Example]], tokens: int) -> list[list[Output]]:
        found = [[Output(segment.source)] for segment, _ in asked]
        places = [
            n for n, (segment, _) in enumerate(asked) if segment.source and segment.needs_model
        ]
        if not places:
            return found
        examples = {place: self._cut(asked[place][1]) for place in places}
        places.sort(key=lambda place: -examples[place].size)
        for cut in micro_batches([examples[p].size for p in places], tokens, 2):
            batch = places[cut]
            faults = [asked[place][0].faults for place in batch]
            lists = self._engine.search([examples[place] for place in batch], faults)
            for place, outputs in zip(batch, lists, strict=True):
                segment, uncut = asked[place]
                was_cut = len(examples[place].sources[0]) < len(uncut.sources[0])
                found[place] = [
                    self._completed(segment, examples[place], o, was_cut) for o in outputs
                ]
        return found

    def _cut(self, example: Example) -> Example:
        name, ids = next(iter(example.ids.items()))
        limit = self._decoding.max_source_length
        tags = len(self._tag_of(ids))  # which do not count
        if limit is None or len(ids) - tags <= limit:
            return example
        if self._decoding.too_long == "refuse":
            raise InputTooLong(f"a sentence of input {example.index + 1}", example.index, limit)
        return replace(example, ids={**example.ids, name: ids[: tags + limit]})

    def _tag_of(self, source: Array) -> list[int]:
        return [id for id in source[:1].tolist() if id in self._source.tags.values()]

    def _completed(
        self, segment: Segment, example: Example, found: Output, was_cut: bool
    ) -> Output:
        if not is_wanted(example):
            return found
        text = segment.cleaned(found.text)
        items = segment.missing_items(text)
        terms = segment.missing_terms(text)
        for term in terms:
            text = self._likeliest(example, forcing.with_term(segment, text, term))
        for placeholder in items:
            text = self._likeliest(example, forcing.with_item(segment, text, placeholder))
        counts = StepCounts(forced_spans=len(items), forced_terms=len(terms), cut_sentences=was_cut)
        return replace(found, text=text, counts=counts, segments=[(example, text)])

    def _likeliest(self, example: Example, texts: Sequence[str]) -> str:
        most = self._decoding.max_positions
        targets = (np.array(self._target.encode(text)[:most], np.int64) for text in texts)
        pairs = [replace(example, ids={**example.ids, "target": ids}) for ids in targets]
        cuts = micro_batches([pair.size for pair in pairs], _SCORED_TOKENS)
        scores = [score for cut in cuts for score in self._engine.log_probs(pairs[cut])]
        return texts[int(np.argmax(scores))]

    def _joined(self, results: Sequence[_Result]) -> list[Output]:
        segments = [result.segment for result in results]
        asked = StepCounts(
            spans=sum(len(segment.items) for segment in segments),
            terms=sum(len(segment.terms) for segment in segments),
        )
        outputs = []
        for chosen in self._combinations([result.outputs for result in results]):
            texts = [s.restored(o.text) for s, o in zip(segments, chosen, strict=True)]
            outputs.append(
                Output(
                    joined(segments, texts),
                    capped=any(output.capped for output in chosen),
                    score=sum(output.score for output in chosen),
                    log_prob=sum(output.log_prob for output in chosen),
                    tokens=sum(output.tokens for output in chosen),
                    counts=sum((output.counts for output in chosen), asked),
                    segments=[pair for output in chosen for pair in output.segments],
                )
            )
        return outputs if self._decoding.sample else list(dict.fromkeys(outputs))

    def _combinations(self, lists: Sequence[list[Output]]) -> list[list[Output]]:
        """One output of each segment: those that lose least against each segment's first."""
        most = self._decoding.n_best
        if self._decoding.sample or most == 1:  # samples are independent already
            return [[outputs[n % len(outputs)] for outputs in lists] for n in range(most)]
        best: list[tuple[float, list[Output]]] = [(0.0, [])]
        for outputs in lists:
            longer = [
                (loss + max(0, outputs[0].score - output.score), [*chosen, output])
                for loss, chosen in best
                for output in outputs
            ]
            best = sorted(longer, key=lambda combination: combination[0])[:most]
        return [chosen for _, chosen in best]
