"""The tokenizer of each side, and the folder that stores them."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from seqtrain.errors import UserError, suggestion
from seqtrain.store.files import damaged, read_json, write_json
from seqtrain.store.layout import CONVENTIONS
from seqtrain.vocab.conventions import Conventions
from seqtrain.vocab.pretrained import Pretrained
from seqtrain.vocab.splitters import symbols_from_bytes
from seqtrain.vocab.subwords import Subwords
from seqtrain.vocab.tokenizer import Tokenizer

INDEX = "vocab.json"


class Vocabulary(Mapping[str, Tokenizer]):
    """Maps `source` and `target` to their tokenizers, which may be one and the same.

    A tokenizer has a length, `encode(text)`, `decode(ids)`, `bos_id` and `eos_id`. `encode` adds no
    special tokens, and no text ever becomes one.
    """

    def __init__(
        self, tokenizers: Mapping[str, Tokenizer], conventions: Conventions | None = None
    ) -> None:
        self._tokenizers = dict(tokenizers)
        self.conventions = conventions or Conventions()

    def __getitem__(self, side: str) -> Tokenizer:
        return self._tokenizers[side]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tokenizers)

    def __len__(self) -> int:
        return len(self._tokenizers)

    @property
    def digests(self) -> dict[str, str]:
        return {side: tokenizer.identity for side, tokenizer in self.items()}

    @property
    def shared(self) -> bool:
        """Whether both sides have the same tokenizer."""
        return len({id(tokenizer) for tokenizer in self.values()}) == 1

    def trusting(self, keys: dict[str, Any]) -> "Vocabulary":
        trusted = {id(tokenizer): tokenizer.trusting(keys) for tokenizer in self.values()}
        sides = {side: trusted[id(tokenizer)] for side, tokenizer in self.items()}
        return Vocabulary(sides, self.conventions)

    def tag_ids(self, tag: str | None) -> list[int]:
        """The ids that go before a source with this tag."""
        if tag is None:
            return []
        tags = self["source"].tags
        if tag not in tags:
            hint = suggestion(tag, tags) if tags else "It was built without tags."
            raise UserError(f"the vocabulary has no tag {tag!r}. {hint}")
        return [tags[tag]]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        index = {}
        for side, tokenizer in self.items():
            name = ("shared" if self.shared else side) + tokenizer.suffix
            (folder / name).write_bytes(tokenizer.to_bytes())
            index[side] = {"file": name, "sha256": tokenizer.digest}
        self.conventions.save(folder)
        write_json(
            folder / INDEX, {"sides": index, "conventions": self.conventions != Conventions()}
        )

    @classmethod
    def load(cls, folder: Path) -> "Vocabulary":
        loaded: dict[str, Tokenizer] = {}
        sides = {}
        try:
            index = read_json(folder / INDEX)
            for side, entry in index["sides"].items():
                name = Path(entry["file"]).name
                if name not in loaded:
                    loaded[name] = _read_tokenizer(folder / name, entry["sha256"])
                sides[side] = loaded[name]
            sides = {side: sides[side] for side in ("source", "target")}
        except (KeyError, TypeError, AttributeError, ValueError, RuntimeError) as error:
            raise damaged(folder / INDEX, f"it lacks {error}") from None
        if index.get("conventions") and not (folder / CONVENTIONS).exists():
            raise damaged(folder / CONVENTIONS, "there is no such file")
        return cls(sides, Conventions.load(folder))

    @classmethod
    def supplied(cls, path: Path) -> "Vocabulary":
        """Open what `vocab.path` names: a vocabulary, model or run folder, or a model file."""
        for folder in (path, path / "vocab"):
            if (folder / INDEX).is_file():
                return cls.load(folder)
        try:
            tokenizer = Subwords(path.read_bytes())
        except (OSError, RuntimeError, ValueError):
            raise UserError(
                f"vocab.path: {path} is neither a folder with {INDEX} nor a SentencePiece model. "
                "Make one with `seqtrain tool build_vocab`."
            ) from None
        if tokenizer.eos_id < 0:
            raise UserError(f"vocab.path: {path} has no EOS token. Train it with an eos_id.")
        return cls({"source": tokenizer, "target": tokenizer})


def _read_tokenizer(path: Path, sha256: str) -> Tokenizer:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise damaged(path, error) from None
    if hashlib.sha256(content).hexdigest() != sha256:
        raise damaged(path, "it is not the tokenizer that was stored here")
    if path.suffix == Pretrained.suffix:
        return Pretrained(content)
    return Subwords(content) if path.suffix == Subwords.suffix else symbols_from_bytes(content)
