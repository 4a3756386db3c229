"""The `decode.*` keys."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import regex

from seqtrain.errors import UserError
from seqtrain.keys import Auto, Idle, Section, key

if TYPE_CHECKING:
    from seqtrain.config.schema import Config
    from seqtrain.text.glossary import Glossary

EXTRA_LENGTH = 10


@dataclass
class DecodeConfig(Section):
    beam_size: int = key(5, "1 is greedy search.", least=1, most=1000)
    length_penalty: float = key(
        1.0, "A score is the log-probability over length**this.", least=0, most=50
    )
    stopping: Literal["early", "exact"] = key(
        "early", "`exact` goes on until no hypothesis of the beam can win at any length."
    )
    max_length: int | None = key(None, "Most output tokens, in place of the ratio.", least=1)
    max_length_ratio: float | Auto = key(
        "auto", "Outputs end at this times the source's length, plus `extra_length`.", above=0
    )
    extra_length: int | Auto = key(
        "auto", "In tokens; `auto`: 10, or 512 for a language model's answers.", least=0
    )
    max_input_length: int | Auto = key(
        "auto", "Most tokens of an input; `auto`: 1,024, or `data.max_length` if higher.", least=1
    )
    too_long: Literal["truncate", "refuse"] = key("truncate", "What happens to longer inputs.")
    allow_blank: bool = key(False, "Allow a blank output for an input that is not blank.")
    control_characters: str = key(
        "auto", "Those that an output may hold; `auto`: those in the training targets."
    )
    tag: str | None = key(None, "The tag to put before each source, if training used tags.")
    prefix: str | None = key(None, "Text that every output starts with.")
    split_sentences: bool = key(False, "Translate an input's sentences one by one, and join them.")
    protect: bool = key(
        False, "Keep URLs, placeholders, tags, emoji and codes exactly as they are."
    )
    protect_patterns: list[str] = key(list, "Regular expressions for further spans to keep.")
    fold_capitals: bool = key(False, "Translate capitals in lower case, and write capitals again.")
    glossary: str | None = key(None, "A table of terms and what they have to become.", path=True)
    no_repeat_ngram: int | None = key(None, "Never write the same N tokens twice.", least=1)
    replace_unk: bool = key(False, "For an LSTM: write the most-attended source token for UNK.")
    copy_unknown: bool = key(
        False, "Write the source's unknown characters for UNK, in their order."
    )
    ctc_weight: float = key(0.5, "For speech: CTC's share of the score.", least=0, below=1)
    n_best: int = key(1, "Outputs for each input.", least=1, most=1000)
    mbr: int | None = key(None, "Choose among N candidates by their mean chrF.", least=2, most=1000)
    sample: bool = key(False, "Draw outputs at random in place of searching.")
    temperature: float = key(1.0, "For sampling: above 1 is more varied.", above=0)
    top_k: int | None = key(None, "For sampling: draw from the K likeliest tokens.", least=1)
    top_p: float = key(1.0, "For sampling: draw from this much of the mass.", above=0, most=1)
    seed: int = key(0, "For sampling: a draw depends on this and on the line number.", least=0)

    @property
    def controls(self) -> str:
        return "\t\n\r" if self.is_from_first_release else self.control_characters

    @property
    def is_from_first_release(self) -> bool:
        """Such a run has not recorded its control characters."""
        return self.control_characters == "auto"

    @property
    def needs_spelling(self) -> bool:
        """Whether examples have to keep their source's symbols as they were written."""
        return self.replace_unk or self.copy_unknown

    @property
    def steps(self) -> list[str]:
        """The keys of the steps around the search that are switched on."""
        names = "split_sentences", "protect", "fold_capitals", "glossary"
        return [f"decode.{name}" for name in names if getattr(self, name)]

    @property
    def candidates(self) -> int:
        """How many outputs a search has to find for each input."""
        return self.mbr or self.n_best

    @property
    def width(self) -> int:
        """How many hypotheses a sentence has at a time."""
        return self.candidates if self.sample else max(self.candidates, self.beam_size)

    def check(self, config: "Config") -> None:
        if self.mbr and self.n_best > self.mbr:
            raise UserError(
                f"decode.n_best={self.n_best} is more than the decode.mbr={self.mbr} candidates."
            )

        if self.copy_unknown and not all(map(config.vocab.has_whole_symbols, ("source", "target"))):
            raise UserError("decode.copy_unknown needs vocab=char or vocab=word.")
        if self.steps and not config.fields("evaluate").is_text_pair:
            raise UserError(f"{self.steps[0]} needs a model that turns one text into another.")
        for name, taught_by in (("protect", "copy"), ("glossary", "hints")):
            if getattr(self, name) and not getattr(config.augment, taught_by):
                raise UserError(
                    f"decode.{name} needs a model that is trained with augment.{taught_by} above "
                    f"0, as in +recipe=robust_translation."
                )
        for pattern in self.protect_patterns:
            try:
                regex.compile(pattern)
            except regex.error as error:
                raise UserError(f"decode.protect_patterns: in {pattern!r}, {error}.") from None

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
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


@dataclass
class Decoding(DecodeConfig):
    """The keys as a task gets them, with the limits of its model and the glossary's terms."""

    max_positions: int | None = None  # of an output
    max_source_length: int | None = None
    terms: "Glossary | None" = None

    def cap(self, source_length: int) -> int:
        """The most tokens that an output may have."""
        ratio = float(self.max_length_ratio)
        extra = EXTRA_LENGTH if self.extra_length == "auto" else self.extra_length
        cap = self.max_length or math.ceil(ratio * source_length) + extra
        return min(cap, self.max_positions or cap, 2**62)
