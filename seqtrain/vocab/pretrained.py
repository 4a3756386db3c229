"""The tokenizer of a pretrained model, kept in one zip file with that model's config."""

import functools
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn, Self

from seqtrain.errors import UserError, import_extra
from seqtrain.vocab.tokenizer import Tokenizer

_COUNT_FROM_TWO = ("roberta", "camembert", "mpnet", "longformer")  # their positions do


def transformers_package() -> Any:
    return import_extra("transformers", "a pretrained model", "hf")


@contextmanager
def quietly() -> Iterator[None]:
    """Hide transformers' bars and its reports on loading, and put its settings back afterwards."""
    settings = transformers_package().logging
    verbosity, has_bars = settings.get_verbosity(), settings.is_progress_bar_enabled()
    settings.set_verbosity_error()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        settings.set_verbosity(verbosity)
        if has_bars:
            settings.enable_progress_bar()


@contextmanager
def loading(name: str, key: str) -> Iterator[None]:
    """transformers has many kinds of error for a name or folder that it cannot use."""
    try:
        with quietly():
            yield
    except (UserError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:300]
        if "trust_remote_code" in str(error):
            cause = "it needs code of its own, which seqtrain never runs"
        raise UserError(
            f"{key}: cannot load {name} ({cause}). Give a hub name, or a folder that "
            "save_pretrained wrote."
        ) from None


def _read(folder: str) -> tuple[Any, Any]:
    package = transformers_package()
    config = package.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    return package.AutoTokenizer.from_pretrained(folder, trust_remote_code=False), config


def _without_code(config: bytes) -> bytes:
    """These keys can make transformers fetch code or kernels."""

    def kept(entries: dict[str, Any]) -> dict[str, Any]:
        return {k: v for k, v in entries.items() if k != "auto_map" and "implementation" not in k}

    return json.dumps(json.loads(config, object_hook=kept)).encode()


@functools.lru_cache(4)
def _unpack(content: bytes) -> tuple[Any, Any, str]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive, tempfile.TemporaryDirectory() as folder:
        for name in archive.namelist():
            data = archive.read(name)
            path = Path(folder, Path(name).name)
            path.write_bytes(_without_code(data) if name.endswith("config.json") else data)
        with quietly():
            return *_read(folder), archive.comment.decode()


# Byte-level BPE writes each byte as a printable character.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


def _piece_bytes(piece: str, decoder: str) -> bytes:
    if "ByteLevel" in decoder and all(char in _BYTE_OF for char in piece):
        return bytes(_BYTE_OF[char] for char in piece)
    if "WordPiece" in decoder:
        return (piece[2:] if piece.startswith("##") else f" {piece}").encode()
    if re.fullmatch(r"<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("\u2581", " ").encode()


class Pretrained(Tokenizer):
    suffix = ".zip"

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._inner, self.config, self._argument = _unpack(content)
        inner = self._inner
        self.pieces = [
            piece or "" for piece in inner.convert_ids_to_tokens(list(range(len(inner))))
        ]
        plain, wrapped = self._ids("a", special=False), self._ids("a", special=True)
        start = wrapped.index(plain[0])
        self.prefix_ids, closing = wrapped[:start], wrapped[start + len(plain) :]
        ends = [id for id in (*closing, inner.eos_token_id, inner.sep_token_id) if id is not None]
        if len(closing) > 1 or not ends:
            raise UserError(
                f"model.name: {type(inner).__name__} does not end a text with one EOS token, so "
                "seqtrain cannot use this model."
            )
        self.eos_id = ends[0]
        self.unk_id = self.eos_id if inner.unk_token_id is None else inner.unk_token_id
        self.fallback_ids = [] if self.unk_id == self.eos_id else [self.unk_id]
        self._controls = set(inner.all_special_ids) - set(self.fallback_ids)
        self.control_ids = sorted(self._controls)
        first = self.eos_id if inner.bos_token_id is None else inner.bos_token_id
        self.decoder_prefix_ids = self.prefix_ids or [first]
        if self.config.is_encoder_decoder:
            own = getattr(self.config, "decoder_start_token_id", None)
            self.decoder_prefix_ids = [inner.pad_token_id if own is None else own, *self.prefix_ids]
        self.bos_id = self.decoder_prefix_ids[-1]

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self._content,)

    @classmethod
    def fetch(cls, name: str, key: str, argument: str = "text") -> Self:
        """With `argument="text_target"`, it encodes as for an encoder-decoder's target."""
        content = io.BytesIO()
        with loading(name, key), tempfile.TemporaryDirectory() as folder:
            tokenizer, config = _read(name)
            if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
                raise ValueError("it has no tokenizer files")
            tokenizer.save_pretrained(folder)
            config.to_json_file(Path(folder, "config.json"))
            with zipfile.ZipFile(content, "w") as archive:
                archive.comment = argument.encode()
                for path in sorted(filter(Path.is_file, Path(folder).iterdir())):
                    undated = zipfile.ZipInfo(path.name)
                    archive.writestr(undated, path.read_bytes(), zipfile.ZIP_DEFLATED)
            return cls(content.getvalue())

    def write_files(self, folder: Path) -> None:
        """Write the tokenizer as transformers reads it."""
        folder.mkdir(exist_ok=True)
        with zipfile.ZipFile(io.BytesIO(self._content)) as archive:
            for name in set(archive.namelist()) - {"config.json"}:
                (folder / Path(name).name).write_bytes(archive.read(name))

    @property
    def max_positions(self) -> int | None:
        """The most tokens that the model can take, if it has such a limit."""
        limit = getattr(self.config, "max_position_embeddings", None)
        spare = 2 if any(kind in self.config.model_type for kind in _COUNT_FROM_TWO) else 0
        return limit - spare if limit and limit > 0 else None

    def _ids(self, text: str, special: bool) -> list[int]:
        argument = "text_target" if self._argument == "text_target" else "text"
        found = self._inner(
            **{argument: text}, add_special_tokens=special, split_special_tokens=True, verbose=False
        )
        return list(found["input_ids"])

    def encode(self, text: str) -> list[int]:
        # Some vocabularies hold their special tokens as ordinary pieces too.
        return [
            self.unk_id if id in self._controls else id for id in self._ids(text, special=False)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self._inner.decode([int(id) for id in ids], **options))

    def unknown(self, text: str) -> list[str]:
        return [word for word in text.split() if self.unk_id in self.encode(word)]

    def to_bytes(self) -> bytes:
        return self._content

    def token_bytes(self) -> list[bytes]:
        decoder = str(getattr(getattr(self._inner, "backend_tokenizer", None), "decoder", ""))
        tokens = [_piece_bytes(piece, decoder) for piece in self.pieces]
        for id in (*self.control_ids, self.unk_id):
            tokens[id] = b""
        return tokens

    def extended(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> NoReturn:
        raise UserError("vocab.extend: a pretrained vocabulary is fixed. Remove the key.")
