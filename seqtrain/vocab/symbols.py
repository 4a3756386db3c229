"""Tokenizers with one id for each whole symbol: a character, a word, or what a splitter finds."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, Self

from seqtrain.errors import UserError
from seqtrain.vocab.tokenizer import Tokenizer, tag_piece

_SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
_OPEN, _CLOSE = "\ufdd3", "\ufdd4"  # Unicode sets these aside for a program's own use
_SYMBOL = re.compile(f"{_OPEN}[^{_OPEN}{_CLOSE}]*{_CLOSE}|.", re.S)


def as_one_symbol(text: str) -> str:
    """Return a text that a tokenizer of characters takes as a single token."""
    return _OPEN + text + _CLOSE


def text_of(symbol: str) -> str:
    """Undo `as_one_symbol`. Any other symbol is its own text."""
    return symbol[1:-1] if symbol[1:] and symbol[0] == _OPEN else symbol


class Symbols(Tokenizer):
    suffix = ".json"
    unk_id, bos_id, eos_id = range(3)

    def __init__(
        self,
        kind: str,
        pieces: list[str],
        control_ids: list[int],
        decompose: bool,
        rule: dict[str, Any] | None = None,
    ) -> None:
        """`rule` is what a subclass splits by."""
        self.rule = rule or {}
        self.kind = kind
        self.pieces = pieces
        self.decompose = decompose
        self.control_ids, self.fallback_ids = control_ids, [self.unk_id]
        reserved = {self.unk_id, *control_ids}
        self._ids = {piece: id for id, piece in enumerate(pieces) if id not in reserved}
        self._printed = ["\ufffd" if kind in ("char", "regex") else "<unk>", *pieces[1:]]
        for id in control_ids:
            self._printed[id] = ""

    @classmethod
    def empty(cls, kind: str, decompose: bool = False, **rule: Any) -> Self:
        return cls(kind, _SPECIAL_TOKENS, [cls.bos_id, cls.eos_id], decompose, rule)

    def trained(self, texts: Sequence[str], size: int, tags: Sequence[str]) -> Self:
        reserved = len(self) + len(tags)
        if size <= reserved:
            raise UserError(f"vocab.size={size} is too low. The minimum is {reserved + 1}.")
        return self.extended(texts, size - reserved, tags)

    def to_bytes(self) -> bytes:
        names = ("kind", "pieces", "control_ids", "decompose", *(["rule"] if self.rule else []))
        return json.dumps({name: getattr(self, name) for name in names}).encode()

    def extended(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> Self:
        counts = Counter(symbol for text in texts for symbol in self.unknown(text))
        commonest = sorted(counts, key=lambda symbol: (-counts[symbol], symbol))[:limit]
        new_tags = [tag_piece(tag) for tag in tags if tag not in self.tags]
        control_ids = [*self.control_ids, *range(len(self), len(self) + len(new_tags))]
        pieces = [*self.pieces, *new_tags, *commonest]
        return type(self)(self.kind, pieces, control_ids, self.decompose, self.rule)

    def spell(self, text: str) -> list[str]:
        if self.kind == "word":
            return text.split()
        text = unicodedata.normalize("NFD", text) if self.decompose else text
        return _SYMBOL.findall(text) if _OPEN in text else list(text)

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(symbol, self.unk_id) for symbol in self.spell(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return self.join([self._printed[id] for id in ids if self._printed[id]])

    def join(self, symbols: Sequence[str]) -> str:
        if self.kind == "word":
            return " ".join(symbols)
        text = "".join(map(text_of, symbols))
        return unicodedata.normalize("NFC", text) if self.decompose else text

    def token_bytes(self) -> list[bytes] | None:
        return [symbol.encode() for symbol in self._printed] if self.kind == "char" else None

    def unknown(self, text: str) -> list[str]:
        return [symbol for symbol in self.spell(text) if symbol not in self._ids]
