"""The `vocab.*` keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from seqtrain.errors import UserError
from seqtrain.keys import Auto, Idle, Section, key
from seqtrain.vocab.subwords import Subwords
from seqtrain.vocab.symbols import Symbols
from seqtrain.vocab.tokenizer import Tokenizer

if TYPE_CHECKING:
    from seqtrain.config.schema import Config

VocabKind = Literal["sentencepiece", "char", "word"]
LEARNING_KEYS = (
    "vocab.kind", "vocab.size", "vocab.shared", "vocab.target_", "vocab.algorithm",
    "vocab.decompose",
)  # fmt: skip
_SYMBOLS = {"char": 20_000, "word": 50_000}  # automatic sizes


@dataclass
class VocabConfig(Section):
    kind: VocabKind = key("sentencepiece", "")
    size: int | Auto = key("auto", "The most entries that a vocabulary may have.", least=1)
    shared: bool | Auto = key("auto", "One vocabulary for both sides; `auto`: if they are alike.")
    target_kind: VocabKind | None = key(None, "Another kind of vocabulary for the target.")
    target_size: int | None = key(None, "Another size for the target's vocabulary.", least=1)
    path: str | None = key(
        None, "An existing vocabulary, model folder or `.model` file.", path=True
    )
    extend: int | None = key(None, "Add up to N entries to an existing vocabulary.", least=0)
    max_unknown_rate: float = key(
        0.05,
        "Refuse an existing vocabulary that lacks more of the training tokens.",
        least=0,
        most=1,
    )

    @property
    def sampling_exponent(self) -> float | None:
        return None

    def kind_of(self, side: str) -> VocabKind:
        return (self.target_kind if side == "target" else None) or self.kind

    def has_whole_symbols(self, side: str) -> bool:
        """Whether each token is a character or a word, which can be copied from a source."""
        return self.kind_of(side) != "sentencepiece"

    def size_of(self, side: str) -> int:
        return int((self.target_size if side == "target" else None) or self.size)

    def check(self, config: "Config") -> None:
        if self.shared is True and not self._sides_are_alike:
            raise UserError("vocab.shared=true rules out vocab.target_kind and vocab.target_size.")
        exists = self.path or config.train.init_from or config.model.brings_vocabulary
        if self.extend is not None and not exists:
            raise UserError(
                "vocab.extend needs a vocabulary to extend. Set train.init_from or vocab.path."
            )

    def idle_keys(self, config: "Config") -> Iterator[Idle]:
        if self.path:
            yield LEARNING_KEYS, "on the existing vocabulary of vocab.path"

    @property
    def _sides_are_alike(self) -> bool:
        return self.kind_of("target") == self.kind and not self.target_size

    def automatic(self, characters: int) -> dict[str, object]:
        """Values for keys at `auto`, given how much text there is on both sides."""
        pieces = min(32_000, max(500, int(round(2.5 * characters**0.5, -2))))
        return {
            "vocab.size": _SYMBOLS.get(self.kind, pieces),
            "vocab.shared": self._sides_are_alike,
        }

    def learn(self, side: str, texts: Sequence[str], tags: Sequence[str], size: int) -> Tokenizer:
        if self.kind_of(side) == "sentencepiece":
            return Subwords.train(texts, getattr(self, "algorithm", "bpe"), size, tags)
        decompose = getattr(self, "decompose", False)
        return Symbols.train(texts, self.kind_of(side), size, tags, decompose)


@dataclass
class SentencePieceConfig(VocabConfig):
    algorithm: Literal["bpe", "unigram"] = key("bpe", "How pieces are learnt.")
    sampling: float | None = key(
        None, "Sample unigram segmentations with this exponent; lower is more varied.", above=0
    )

    @property
    def sampling_exponent(self) -> float | None:
        return self.sampling

    def check(self, config: "Config") -> None:
        super().check(config)
        if self.sampling and self.algorithm != "unigram" and not self.path:
            raise UserError("vocab.sampling needs vocab.algorithm=unigram.")


@dataclass
class CharConfig(VocabConfig):
    decompose: bool = key(False, "Split accents and Hangul syllables (NFD) inside the tokenizer.")
