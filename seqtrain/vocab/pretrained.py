"""The tokenizer of a pretrained model, kept in one zip file with that model's config."""

import functools
import hashlib
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from seqtrain.errors import UserError
from seqtrain.vocab import hub
from seqtrain.vocab.added_characters import lost_characters, with_characters
from seqtrain.vocab.chat import ChatTemplate
from seqtrain.vocab.tokenizer import Tokenizer

# What it encodes: any text, an encoder-decoder's target, conversations, or what was said in audio.
Role = Literal["text", "text_target", "chat", "transcript"]
GENERATION = "generation_config.json"
FEATURES = "preprocessor_config.json"
SPELLINGS = "normalizer.json"
TEMPLATE_ARGUMENTS = "template_arguments.json"
_ADDED = "added_by_seqtrain.json"
_TEMPLATE = "chat_template.jinja"
_DEFAULT = "{{% set {name} = {name} | default({value!r}) %}}"
_SETTINGS = (GENERATION, FEATURES, SPELLINGS, TEMPLATE_ARGUMENTS, hub.ADAPTER)
_COUNT_FROM_TWO = ("roberta", "camembert", "mpnet", "longformer")  # their positions do


def _files(content: bytes) -> tuple[dict[str, bytes], str]:
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        files = {Path(name).name: archive.read(name) for name in archive.namelist()}
        return files, archive.comment.decode()


def _read(files: Mapping[str, bytes]) -> tuple[Any, Any]:
    with tempfile.TemporaryDirectory() as folder, hub.quietly():
        for name, data in files.items():
            is_config = name.endswith("config.json")
            Path(folder, name).write_bytes(hub.without_code(data) if is_config else data)
        return hub.read_tokenizer(folder)


@functools.lru_cache(4)
def _unpack(content: bytes) -> tuple[Any, Any, dict[str, bytes], str]:
    files, role = _files(content)
    return *_read(files), files, role


def _pack(tokenizer: Any, config: Any, role: str, settings: Mapping[str, Any]) -> bytes:
    content = io.BytesIO()
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(content, "w") as archive:
        tokenizer.save_pretrained(folder)
        config.to_json_file(Path(folder, "config.json"))
        for name, values in settings.items():
            if values:
                Path(folder, name).write_text(json.dumps(values, indent=2))
        archive.comment = role.encode()
        for path in sorted(filter(Path.is_file, Path(folder).iterdir())):
            undated = zipfile.ZipInfo(path.name)
            archive.writestr(undated, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return content.getvalue()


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
    advice_on_lost_text = "vocab.extend=N adds up to N of the characters that it loses."

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._inner, self.config, self._files, self.role = _unpack(content)
        inner = self._inner
        # M2M100's language tokens may lie beyond all that its tokenizer counts.
        language_ids = set(getattr(inner, "lang_code_to_id", {}).values())
        size = max(len(inner), max(language_ids, default=0) + 1)
        self.pieces = [piece or "" for piece in inner.convert_ids_to_tokens(list(range(size)))]
        plain, wrapped = self._ids("a", special=False), self._ids("a", special=True)
        start = wrapped.index(plain[0])
        self.prefix_ids = wrapped[:start]
        closing = wrapped[start + len(plain) :]
        ends = [id for id in (*closing, inner.eos_token_id, inner.sep_token_id) if id is not None]
        if len(closing) > 1 or not ends:
            raise UserError(
                f"model.name: {type(inner).__name__} does not end a text with one EOS token, so "
                "seqtrain cannot use this model."
            )
        self.eos_id = ends[0]
        special_ids = {*inner.all_special_ids, *language_ids}
        if self.role == "chat":  # the template has all the special tokens
            self.prefix_ids = []
            special_ids = self.chat.special_ids - self.chat.written_ids
            self.eos_id = self.eos_id if self.chat.turn_end_id is None else self.chat.turn_end_id
        self.unk_id = self.eos_id if inner.unk_token_id is None else inner.unk_token_id
        self.fallback_ids = [] if self.unk_id == self.eos_id else [self.unk_id]
        self._controls = special_ids - set(self.fallback_ids)
        self._unwritten = special_ids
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
    def fetch(
        cls,
        name: str,
        key: str,
        role: Role = "text",
        files: Mapping[str, Any] | None = None,
        **settings: Any,
    ) -> Self:
        """`files` are further JSON files to keep, and `settings` are for the tokenizer."""
        with hub.loading(name, key):
            tokenizer, config = hub.read_tokenizer(name, **settings)
            if len(tokenizer) <= len(tokenizer.all_special_ids) + 1:
                raise ValueError("it has no tokenizer files")
            kept = {GENERATION: hub.optional_json(name, GENERATION), **(files or {})}
            if hub.base_of(name) != name:
                kept[hub.ADAPTER] = hub.optional_json(name, hub.ADAPTER)
            return cls(_pack(tokenizer, config, role, kept))

    def own_copy(self) -> Any:
        """The tokenizer of transformers, to be changed."""
        return _read(self._files)[0]

    def changed(
        self,
        tokenizer: Any,
        role: str | None = None,
        generation: Mapping[str, Any] | None = None,
        starting_rows: Mapping[int, int] | None = None,
    ) -> Self:
        """Return one with the same config and settings. Any further entries count as added."""
        kept = {name: self.settings(name) for name in _SETTINGS}
        kept[GENERATION] |= generation or {}
        if len(tokenizer) > self.added_ids.start:
            starts = {**self.starting_rows, **(starting_rows or {})}
            kept[_ADDED] = {"first": self.added_ids.start, "starts": list(starts.items())}
        with hub.quietly():
            return type(self)(_pack(tokenizer, self.config, role or self.role, kept))

    def settings(self, file: str) -> dict[str, Any]:
        """The content of one of the model's JSON files, or nothing if it has none."""
        return json.loads(self._files.get(file, b"{}"))

    def write_files(self, folder: Path) -> None:
        """Write the tokenizer as transformers reads it."""
        folder.mkdir(exist_ok=True)
        for name in self._files.keys() - {
            "config.json",
            GENERATION,
            _ADDED,
            TEMPLATE_ARGUMENTS,
            hub.ADAPTER,
        }:
            (folder / name).write_bytes(self._files[name])
        if (arguments := self.settings(TEMPLATE_ARGUMENTS)) and _TEMPLATE in self._files:
            defaults = (_DEFAULT.format(name=name, value=arguments[name]) for name in arguments)
            (folder / _TEMPLATE).write_bytes("".join(defaults).encode() + self._files[_TEMPLATE])

    @functools.cached_property
    def identity(self) -> str:
        """The generation settings do not count, since they change no id."""
        files = sorted(item for item in self._files.items() if item[0] != GENERATION)
        return hashlib.sha256(b"".join([self.role.encode(), *(f for _, f in files)])).hexdigest()

    @functools.cached_property
    def chat(self) -> ChatTemplate:
        if not self._inner.chat_template:
            raise UserError(
                "model.name: this model has no chat template. Choose an instruction-tuned one, or "
                "train on prompts and completions with +recipe=finetune_lm."
            )
        declared = self.settings(GENERATION).get("eos_token_id", [])
        stop_ids = declared if isinstance(declared, list) else [declared]
        try:
            return ChatTemplate(self._inner, self.settings(TEMPLATE_ARGUMENTS), stop_ids)
        except ValueError as error:
            raise UserError(
                f"model.name: with one question and its answer, {error}. Check "
                "model.template_arguments, or put another chat_template.jinja into a copy of it."
            ) from None

    @functools.cached_property
    def special_texts(self) -> list[str]:
        added = self._inner.added_tokens_decoder
        ids = {*self._controls, *(id for id in added if added[id].special)}
        return [self.pieces[id] for id in sorted(ids) if id < len(self) and self.pieces[id]]

    @property
    def added_ids(self) -> range:
        """Those that `vocab.extend` has added, which the published model has no rows for."""
        return range(self.settings(_ADDED).get("first", len(self)), len(self))

    @property
    def starting_rows(self) -> dict[int, int]:
        """For the code of each new language, the id of the related one."""
        return dict(self.settings(_ADDED).get("starts", ()))

    @property
    def max_positions(self) -> int | None:
        """The most tokens that the model can take, if it has such a limit."""
        limit = getattr(self.config, "max_position_embeddings", None)
        spare = 2 if any(kind in self.config.model_type for kind in _COUNT_FROM_TWO) else 0
        return limit - spare if limit and limit > 0 else None

    def _ids(self, text: str, special: bool) -> list[int]:
        argument = "text_target" if self.role == "text_target" else "text"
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
        if self.role == "chat":
            return self.chat.text_of([int(id) for id in ids if id not in self._unwritten])
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        text = str(self._inner.decode([int(id) for id in ids], **options))
        return text.strip() if self.role == "transcript" else text  # Whisper opens with a space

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

    def extended(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> Self:
        lost = lost_characters(texts, lambda text: self.decode(self.encode(text)))[:limit]
        if not lost and (self.can_write("e  e") or not any("  " in text for text in texts)):
            return self
        with hub.quietly():
            return self.changed(with_characters(self.own_copy(), lost))
