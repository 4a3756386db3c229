"""Search and score with an export, in CTranslate2.

Its search knows fewer constraints than ours: one length cap for a whole batch, nothing of the bytes
inside tokens, and no way to complete the last word of a prefix. So a batch is searched as it is,
and the rare example that needs more is then searched alone, from a prefix that grows by one
permitted token wherever the output has broken a rule.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import ctranslate2
import numpy as np

from seqtrain.data.example import Example
from seqtrain.data.ragged import Array
from seqtrain.generation.generator import Generator
from seqtrain.generation.special_tokens import SpecialTokens
from seqtrain.search.hypothesis import NOT_A_NUMBER, BeamHypothesis
from seqtrain.text.config import Decoding
from seqtrain.vocab.vocabulary import Vocabulary


class CTranslate2Generator(Generator):
    def __init__(
        self, translator: Any, special: SpecialTokens, vocabulary: Vocabulary, decoding: Decoding
    ) -> None:
        super().__init__(vocabulary, decoding)
        self._translator = translator
        self._special = special
        self._target = target = vocabulary["target"]
        self._ids = {piece: id for id, piece in enumerate(target.pieces)}
        self._spelling = target.spelling(decoding.control_characters)
        self._invisible = set(() if decoding.allow_blank else target.invisible_ids)

    @cached_property
    def _banned(self) -> set[int]:
        """Between characters."""
        banned = {*self._target.control_ids, *(self._spelling.banned if self._spelling else ())}
        return banned - {self._target.eos_id}

    @cached_property
    def _always_banned(self) -> list[int]:
        ids = np.array(sorted(self._banned))
        return (ids[~self._spelling.may_be_open(ids)] if self._spelling else ids).tolist()

    def token_log_probs(self, pairs: Sequence[Example]) -> list[list[float]]:
        targets = [self._written(pair.ids["target"].tolist()) for pair in pairs]
        found = self._translator.score_batch(
            list(map(self._read, pairs)), targets, max_input_length=0
        )
        return [result.log_probs[len(self._special.before_target) :] for result in found]

    def _read(self, example: Example) -> list[str]:
        pieces = self.vocabulary["source"].pieces
        text = [pieces[id] for id in example.sources[0].tolist()]
        return [*self._special.before_source, *text, *self._special.after_source]

    def _written(self, ids: Sequence[int]) -> list[str]:
        return [*self._special.before_target, *(self._target.pieces[id] for id in ids)]

    def _search(self, examples: Sequence[Example]) -> list[list[BeamHypothesis]]:
        plain = [place for place, example in enumerate(examples) if not self._prefix(example)]
        batch = [examples[place] for place in plain]
        found = self._translate(batch, [], max(map(self._cap, batch))) if batch else []
        by_place = dict(zip(plain, found, strict=True))
        return [
            self._usable(example, by_place.get(place, [])) or self._search_alone(example)
            for place, example in enumerate(examples)
        ]

    def _usable(self, example: Example, found: list[BeamHypothesis]) -> list[BeamHypothesis]:
        """None are if the search has reached this example's own cap, or if its best is faulty."""
        cap = self._cap(example)
        if (
            not found
            or any(len(each.ids) >= cap for each in found)
            or self._fault(found[0].ids, cap)
        ):
            return []
        return [each for each in found if not self._fault(each.ids, cap)]

    def _search_alone(self, example: Example) -> list[BeamHypothesis]:
        start = self._healed(example)
        cap = max(self._cap(example), len(start))
        while len(start) < cap:
            (found,) = self._translate([example], start, cap)
            fault = self._fault(found[0].ids, cap, len(start))
            if not fault:
                good = [each.ids for each in found if not self._fault(each.ids, cap, len(start))]
                return self._scored(example, good, cap)
            place, permitted = fault
            start = found[0].ids[:place]
            token = self._likeliest(example, start, permitted)
            if token == self._target.eos_id:
                break
            start.append(token)
        return self._scored(example, [start], cap)

    def _scored(self, example: Example, outputs: list[list[int]], cap: int) -> list[BeamHypothesis]:
        """A search of CTranslate2's gives no score to a prefix, nor to the EOS after a cap."""
        pairs = [replace(example, ids={**example.ids, "target": np.array(ids)}) for ids in outputs]
        scores = zip(outputs, self.log_probs(pairs), strict=True)
        return self._ranked([BeamHypothesis(ids, own, len(ids) == cap) for ids, own in scores])

    def _ranked(self, found: list[BeamHypothesis]) -> list[BeamHypothesis]:
        return sorted(found, key=lambda each: -each.score(self.decoding.length_penalty))

    def _healed(self, example: Example) -> list[int]:
        """Its prefix, whose end may give way to one longer token that holds all the rest."""
        prefix = self._prefix(example)
        completions = self._spelling.completions(prefix) if self._spelling else {}
        for place, longer in sorted(completions.items()):
            if len(longer):
                token = self._likeliest(example, prefix[:place], np.append(longer, prefix[place]))
                if token != prefix[place]:
                    return [*prefix[:place], token]
        return prefix

    def _fault(self, ids: list[int], cap: int, start: int = 0) -> tuple[int, Array] | None:
        """The first place from `start` on that breaks a rule, and the tokens permitted there."""
        spelling = self._spelling
        is_blank = bool(self._invisible) and self._invisible.issuperset(ids)
        if not (is_blank or (spelling and spelling.has_partial(ids))):
            return None
        tokens = [*ids, self._target.eos_id][:cap]
        for place in range(start, len(tokens)):
            permitted = self._permitted(ids[:place], cap - place)
            if tokens[place] not in permitted:
                return place, permitted
        return None

    def _permitted(self, history: list[int], steps_left: int) -> Array:
        spelling = self._spelling
        if spelling and (forced := spelling.continuations(history, steps_left)) is not None:
            return forced
        eos_id = self._target.eos_id
        is_permitted = np.ones(len(self._target), bool)
        is_permitted[list(self._banned)] = False
        if spelling:
            is_permitted[spelling.too_long(steps_left)] = False
        is_blank = bool(self._invisible) and self._invisible.issuperset(history)
        if is_blank or len(history) < (self.decoding.min_length or 0):
            is_permitted[eos_id] = False
        if is_blank and steps_left == 1:
            is_permitted[list(self._invisible)] = False
        if size := self.decoding.no_repeat_ngram:
            latest = history[len(history) - size + 1 :]
            grams = (history[start : start + size] for start in range(len(history) - size + 1))
            is_permitted[[gram[-1] for gram in grams if gram[:-1] == latest]] = False
        return np.flatnonzero(is_permitted) if is_permitted.any() else np.array([eos_id])

    def _likeliest(self, example: Example, history: list[int], permitted: Array) -> int:
        prefix = self._written(history)
        (result,) = self._translator.translate_batch(
            [self._read(example)],
            target_prefix=[prefix],
            beam_size=1,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=len(prefix) + 1,
            return_logits_vocab=True,
            return_end_token=True,
        )
        on_host = result.logits[0][-1].to_device(ctranslate2.Device.cpu)
        logits = np.array(on_host.to(ctranslate2.DataType.float32))
        return int(permitted[logits[permitted].argmax()])

    def _translate(
        self, examples: Sequence[Example], start: list[int], cap: int
    ) -> list[list[BeamHypothesis]]:
        decoding = self.decoding
        special = len(self._special.before_target)
        least = decoding.min_length or int(not decoding.allow_blank)
        results = self._translator.translate_batch(
            list(map(self._read, examples)),
            target_prefix=[self._written(start)] * len(examples) if special or start else None,
            beam_size=decoding.width,
            num_hypotheses=decoding.width,
            patience=cap if decoding.stopping == "exact" else 1,
            length_penalty=decoding.length_penalty,
            no_repeat_ngram_size=decoding.no_repeat_ngram or 0,
            suppress_sequences=[[self._target.pieces[id]] for id in self._always_banned],
            max_input_length=0,
            min_decoding_length=special + min(least, cap),
            max_decoding_length=special + cap,
            return_scores=True,
            return_end_token=True,
        )
        return [
            self._ranked(list(map(self._hypothesis, result.hypotheses, result.scores)))
            for result in results
        ]

    def _hypothesis(self, pieces: list[str], score: float) -> BeamHypothesis:
        """Its score has been divided by the length."""
        written = pieces[len(self._special.before_target) :]
        ids = [self._ids.get(piece, self._target.unk_id) for piece in written]
        has_end = ids[-1:] == [self._target.eos_id]
        log_prob = score * len(pieces) ** self.decoding.length_penalty
        is_finite = NOT_A_NUMBER < log_prob < -NOT_A_NUMBER
        return BeamHypothesis(
            ids[:-1] if has_end else ids, log_prob if is_finite else NOT_A_NUMBER, not has_end
        )
