"""The `decode.*` keys: how to search, and which steps on text go around it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import regex

from seqtrain.data.languages import Languages
from seqtrain.errors import UserError
from seqtrain.keys import Auto, Idle, Section, rules
from seqtrain.text.glossary import Glossary

_OFF = (False, None, "auto")


@dataclass(kw_only=True)
class DecodeConfig(Section):
    beam_size: int = rules(least=1, most=1000)
    length_penalty: float = rules(least=0, most=50)
    stopping: Literal["early", "exact"]
    min_length: int | None = rules(least=1)
    max_length: int | None = rules(least=1)
    max_length_ratio: float | Auto = rules(above=0)
    extra_length: int | Auto = rules(least=0)
    max_input_length: int | Auto = rules(least=1)
    too_long: Literal["auto", "truncate", "refuse"]
    allow_blank: bool
    control_characters: str
    tag: str | None
    prefix: str | None
    split_sentences: bool | Auto
    protect: bool
    protect_patterns: list[str]
    fold_capitals: bool
    glossary: str | None = rules(path=True)
    no_repeat_ngram: int | None = rules(least=1)
    replace_unk: bool
    copy_unknown: bool
    ctc_weight: float = rules(least=0, below=1)
    n_best: int = rules(least=1, most=1000)
    mbr: int | None = rules(least=2, most=1000)
    sample: bool
    temperature: float = rules(above=0)
    top_k: int | None = rules(least=1)
    top_p: float = rules(above=0, most=1)
    seed: int = rules(least=0)

    @property
    def needs_spelling(self) -> bool:
        """Whether examples have to keep their source's symbols as they were written."""
        return self.replace_unk or self.copy_unknown

    @property
    def steps(self) -> list[str]:
        """The keys of the steps around the search that are switched on."""
        names = "split_sentences", "protect", "fold_capitals", "glossary"
        return [f"decode.{name}" for name in names if getattr(self, name) not in _OFF]

    @property
    def candidates(self) -> int:
        """How many outputs a search has to find for each input."""
        return self.mbr or self.n_best

    @property
    def width(self) -> int:
        """How many hypotheses a sentence has at a time."""
        return self.candidates if self.sample else max(self.candidates, self.beam_size)

    def cap(self, source_length: int) -> int:
        """The most tokens that an output may have."""
        by_ratio = math.ceil(float(self.max_length_ratio) * source_length) + int(self.extra_length)
        return min(self.max_length or max(by_ratio, self.min_length or 0), 2**62)

    def check(self) -> None:
        if self.mbr and self.n_best > self.mbr:
            raise UserError(
                f"decode.n_best={self.n_best} is more than the decode.mbr={self.mbr} candidates."
            )
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise UserError("decode.min_length is above decode.max_length. Lower it.")
        for pattern in self.protect_patterns:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise UserError(f"decode.protect_patterns: in {pattern!r}, {error}.") from None

    def idle_keys(self) -> Iterator[Idle]:
        if not self.protect:
            yield ("decode.protect_patterns",), "without decode.protect=true"
        if self.sample:
            yield ("decode.beam_size", "decode.stopping"), "with decode.sample=true"
        else:
            sampling_keys = "decode.temperature", "decode.top_k", "decode.top_p", "decode.seed"
            yield sampling_keys, "without decode.sample=true"
        if self.beam_size < self.candidates:
            yield ("decode.beam_size",), "below decode.n_best or decode.mbr"
        if self.max_length:
            yield ("decode.max_length_ratio", "decode.extra_length"), "beside decode.max_length"


@dataclass(kw_only=True)
class Decoding(DecodeConfig):
    """The keys as a task gets them, with its model's limits and languages, and the glossary."""

    max_positions: int | None = None  # of an output
    max_source_length: int | None = None
    terms: Glossary | None = None
    languages: Languages = None, None

    def cap(self, source_length: int) -> int:
        cap = super().cap(source_length)
        return min(cap, self.max_positions or cap)
