"""Translate a file that a client has sent, and keep the result until it is fetched."""

import asyncio
import secrets
import threading
import zipfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from seqtrain.data.config import DataConfig
from seqtrain.data.formats.spreadsheet import check_archive
from seqtrain.data.lines import first_bytes
from seqtrain.documents.formats import FORMATS
from seqtrain.documents.translator import Translator
from seqtrain.errors import InputTooLong
from seqtrain.inference.loading import for_other_files
from seqtrain.inference.translate import check_threshold, translated, translator_of
from seqtrain.server import limits
from seqtrain.server.fields import Upload
from seqtrain.server.refusals import Refusal
from seqtrain.server.served import Served
from seqtrain.text.output import Output


def translate_upload(
    model: Served, upload: Upload, has_left: threading.Event, review_below: float | None = None
) -> tuple[bytes, Translator]:
    """Return the new file, and what has been counted on the way."""
    suffix = PurePosixPath(upload.name).suffix.lower()
    if suffix not in FORMATS:
        raise Refusal(f"the file's name has to end in one of {', '.join(FORMATS)}.")
    if len(upload.content) > limits.DOCUMENT_BYTES:
        raise Refusal(f"the file is over the limit of {limits.DOCUMENT_BYTES // limits.MIB} MiB.")
    translator = _translator(model, has_left, review_below)
    with upload.as_file(suffix) as path:
        if zipfile.is_zipfile(path):
            check_archive(path, limits.WORKBOOK)
        if not upload.content.startswith(first_bytes(path)[:8]):  # it could unpack to any size
            raise Refusal("the file is compressed. Send it as it is.")
        return translated(path, _reading(model), translator), translator


def translate_html(model: Served, html: str, has_left: threading.Event) -> tuple[str, Translator]:
    """It is text already, so an encoding that it declares does not count."""
    translator = _translator(model, has_left, None)
    reading = replace(_reading(model), encoding="utf-8", force_encoding=True)
    with Upload("q", html.encode()).as_file(".html") as path:
        return translated(path, reading, translator).decode(), translator


def _reading(model: Served) -> DataConfig:
    source, target = model.languages
    data = for_other_files(model.runner.loaded)
    return replace(data, source_language=source, target_language=target)


def _translator(model: Served, has_left: threading.Event, review_below: float | None) -> Translator:
    def search(texts: Sequence[str]) -> list[Output]:
        if len(longest := max(texts, key=len)) > limits.TEXT_CHARACTERS:
            raise _too_long(longest, f"{limits.TEXT_CHARACTERS:,} characters")
        try:
            return model.outputs(texts, has_left)
        except InputTooLong as error:
            raise _too_long(texts[error.index], f"{error.limit:,} tokens a sentence") from None

    if review_below is not None:
        check_threshold(model.runner, review_below)
    return translator_of(model.runner, search, review_below)


def _too_long(text: str, limit: str) -> Refusal:
    return Refusal(f"the paragraph that begins {text[:40]!r} is over the limit of {limit}.")


class Downloads:
    """Files stay in memory, under a name that nobody can guess. Only the event loop uses this."""

    def __init__(self) -> None:
        self._files: dict[str, Upload] = {}

    def add(self, file: Upload) -> str:
        kept = sum(len(each.content) for each in self._files.values())
        if kept + len(file.content) > limits.DOWNLOAD_BYTES:
            raise Refusal("too many translated files wait to be fetched. Try again later.", 429)
        token = secrets.token_urlsafe()
        self._files[token] = file
        asyncio.get_running_loop().call_later(limits.DOWNLOAD_SECONDS, self._files.pop, token, None)
        return token

    def take(self, token: str) -> Upload:
        if token not in self._files:
            raise Refusal("there is no such file. Each can be fetched once, for a while.", 404)
        return self._files.pop(token)
