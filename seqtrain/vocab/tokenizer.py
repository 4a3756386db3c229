"""What every tokenizer offers."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np

from seqtrain.errors import UserError
from seqtrain.vocab.chat import ChatTemplate
from seqtrain.vocab.spelling import Spelling


def tag_piece(tag: str) -> str:
    return f"<tag:{tag}>"


class Tokenizer(ABC):
    """Any text can be encoded, and no text ever becomes a control id."""

    suffix: str  # of its file
    unk_id: int
    bos_id: int
    eos_id: int
    pieces: list[str]  # by id
    control_ids: list[int]  # ids that no text is encoded to
    fallback_ids: list[int]  # ids that stand in for what the vocabulary lacks

    advice_on_lost_text = "A new vocab=sentencepiece keeps every text."

    def __len__(self) -> int:
        return len(self.pieces)

    def __deepcopy__(self, _: object) -> Self:
        return self  # it never changes

    @abstractmethod
    def encode(self, text: str) -> list[int]: ...

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str: ...

    @abstractmethod
    def unknown(self, text: str) -> list[str]:
        """Return the characters or words of a text that have no id of their own."""

    @abstractmethod
    def to_bytes(self) -> bytes: ...

    @abstractmethod
    def extended(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> Self:
        """Return a tokenizer with the same ids, these tags, and up to `limit` new pieces."""

    def extended_for_a_model(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> Self:
        """As `extended`, but text that has had tokens of its own keeps exactly those."""
        return self.extended(texts, limit, tags)

    def with_symbols(self, symbols: str) -> Self:
        """Return a tokenizer with the same ids, in which each of these characters is a token."""
        return self.extended([symbols], len(symbols), [])

    def trusting(self, keys: dict[str, Any]) -> Self:
        """Return one that may run the code which these `vocab.*` keys name."""
        return self

    def can_write(self, text: str) -> bool:
        """Whether a text survives encoding and decoding."""
        return self.decode(self.encode(text)) == text

    @property
    def can_sample(self) -> bool:
        """Whether `vocab.sampling` may be set. A tokenizer with one segmentation ignores it."""
        return True

    def sample(self, text: str, alpha: float, random: np.random.Generator) -> list[int]:
        """Return one of a text's segmentations, for tokenizers that know several."""
        return self.encode(text)

    def spell(self, text: str) -> list[str]:
        """Return each token of a text as the text has it, even one that the vocabulary lacks."""
        return [self.decode([id]) for id in self.encode(text)]

    def join(self, symbols: Sequence[str]) -> str:
        """Return the text of tokens that are spelt as `spell` does."""
        return "".join(symbols)

    def token_bytes(self) -> list[bytes] | None:
        """Return what each id adds to a text, if words or characters can be split into tokens."""
        return None

    def spelling(self, controls: str) -> Spelling | None:
        """Return what keeps a search to whole characters, and to these control characters."""
        if controls not in self._spellings:
            tokens = self.token_bytes()
            self._spellings[controls] = Spelling(tokens, controls) if tokens else None
        return self._spellings[controls]

    @cached_property
    def _spellings(self) -> dict[str, Spelling | None]:
        return {}

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @cached_property
    def identity(self) -> str:
        """The same for tokenizers that encode alike."""
        return self.digest

    @cached_property
    def chat(self) -> ChatTemplate:
        raise UserError("this vocabulary has no chat template. Use a pretrained model that has.")

    @cached_property
    def special_texts(self) -> list[str]:
        """How the special tokens are spelt, if users may expect text to become them."""
        return []

    @cached_property
    def tags(self) -> dict[str, int]:
        controls = {self.pieces[id]: id for id in self.control_ids}
        return {piece[5:-1]: id for piece, id in controls.items() if piece.startswith("<tag:")}

    @cached_property
    def invisible_ids(self) -> list[int]:
        """Ids that print as nothing, or as white space."""
        texts = (self.decode([id]) for id in range(len(self)))
        return [
            id
            for id, text in enumerate(texts)
            if all(char.isspace() or not char.isprintable() for char in text)
        ]
