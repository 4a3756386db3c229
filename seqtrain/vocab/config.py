"""The `vocab.*` keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import regex

from seqtrain.components import Component, code_fingerprint
from seqtrain.errors import UserError
from seqtrain.keys import Auto, Idle, rules
from seqtrain.vocab.splitters import ByPattern, ByPlugIn
from seqtrain.vocab.subwords import Subwords
from seqtrain.vocab.symbols import Symbols
from seqtrain.vocab.tokenizer import Tokenizer

VocabKind = Literal["sentencepiece", "char", "word"]
LEARNING_KEYS = (
    "vocab.kind", "vocab.size", "vocab.shared", "vocab.target_", "vocab.algorithm",
    "vocab.decompose", "vocab.pattern",
)  # fmt: skip
_SYMBOLS = {"char": 20_000, "word": 50_000, "regex": 50_000, None: 50_000}  # automatic sizes


@dataclass(kw_only=True)
class VocabConfig(Component):
    size: int | Auto = rules(least=1)
    shared: bool | Auto
    target_kind: VocabKind | None
    target_size: int | None = rules(least=1)
    path: str | None = rules(path=True)
    extend: int | None = rules(least=0)
    max_unknown_rate: float = rules(least=0, most=1)

    @property
    def sampling_exponent(self) -> float | None:
        return None

    @property
    def code(self) -> dict[str, Any]:
        """The `_target_` and its keys, if there is one."""
        return {} if self.kind else {"_target_": self.import_path, **self.undeclared}

    def kind_of(self, side: str) -> str | None:
        return (self.target_kind if side == "target" else None) or self.kind

    def has_whole_symbols(self, side: str) -> bool:
        """Whether each token is a character or a word, which can be copied from a source."""
        return self.kind_of(side) != "sentencepiece"

    def size_of(self, side: str) -> int:
        return int((self.target_size if side == "target" else None) or self.size)

    def check(self) -> None:
        if self.shared is True and not self._sides_are_alike:
            raise UserError("vocab.shared=true rules out vocab.target_kind and vocab.target_size.")

    def idle_keys(self) -> Iterator[Idle]:
        if self.path:
            yield LEARNING_KEYS, "on the existing vocabulary of vocab.path"

    @property
    def _sides_are_alike(self) -> bool:
        return self.kind_of("target") == self.kind and not self.target_size

    def sized_for(self, characters: int) -> Self:
        """Choose what is left at `auto`, given how much text there is on both sides."""
        pieces = min(32_000, max(500, int(round(2.5 * characters**0.5, -2))))
        size = _SYMBOLS.get(self.kind, pieces) if self.size == "auto" else self.size
        shared = self._sides_are_alike if self.shared == "auto" else self.shared
        return replace(self, size=size, shared=shared)

    def learn(self, side: str, texts: Sequence[str], tags: Sequence[str], size: int) -> Tokenizer:
        if self.kind_of(side) == "sentencepiece":
            return Subwords.train(texts, getattr(self, "algorithm", "bpe"), size, tags)
        return self._empty(side).trained(texts, size, tags)

    def _empty(self, side: str) -> Symbols:
        kind = self.kind_of(side)
        if kind is None:  # with the fingerprint, cached ids are not those of earlier code
            rule = {"keys": self.code, "fingerprint": code_fingerprint(self.import_path)}
            return ByPlugIn.empty("own", False, **rule).trusting(self.code)
        if kind == "regex":
            return ByPattern.empty(kind, pattern=self.arguments()["pattern"])
        return Symbols.empty(kind, self.arguments().get("decompose", False))


@dataclass(kw_only=True)
class SentencePieceConfig(VocabConfig):
    algorithm: Literal["bpe", "unigram"]
    sampling: float | None = rules(above=0)

    @property
    def sampling_exponent(self) -> float | None:
        return self.sampling

    def check(self) -> None:
        super().check()
        if self.sampling and self.algorithm != "unigram" and not self.path:
            raise UserError("vocab.sampling needs vocab.algorithm=unigram.")


@dataclass(kw_only=True)
class CharConfig(VocabConfig):
    decompose: bool


@dataclass(kw_only=True)
class RegexConfig(VocabConfig):
    pattern: str

    def check(self) -> None:
        super().check()
        try:
            regex.compile(self.pattern)
        except regex.error as error:
            raise UserError(f"vocab.pattern: in {self.pattern!r}, {error}.") from None


@dataclass(kw_only=True)
class OwnVocabConfig(VocabConfig):
    """For `vocab._target_`. Its other keys go to the class."""
