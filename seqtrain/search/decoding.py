"""The settings of a search."""

import math
from dataclasses import dataclass

EXTRA_LENGTH = 10


@dataclass(frozen=True)
class Decoding:
    """The `decode.*` keys that a search uses. The config schema describes them."""

    beam_size: int = 1
    length_penalty: float = 1.0
    max_length: int | None = None
    max_length_ratio: float = 2.0
    allow_blank: bool = False
    n_best: int = 1
    sample: bool = False
    temperature: float = 1.0
    top_k: int | None = None
    top_p: float = 1.0
    seed: int = 0
    mbr: int | None = None
    prefix: str | None = None
    no_repeat_ngram: int | None = None
    replace_unk: bool = False
    ctc_weight: float = 0.0
    room: int | None = None  # no key: the most tokens that the model has positions for

    @property
    def width(self) -> int:
        """How many hypotheses a sentence has at a time."""
        wanted = self.mbr or self.n_best
        return wanted if self.sample else max(wanted, self.beam_size)

    def cap(self, source_length: int) -> int:
        """The most tokens that an output may have."""
        cap = self.max_length or math.ceil(self.max_length_ratio * source_length) + EXTRA_LENGTH
        return min(cap, self.room or cap)
