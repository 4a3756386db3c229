"""LibreTranslate's API. Its answers also have `confidence` and `flags`."""

import threading
from collections import defaultdict
from pathlib import PurePosixPath
from typing import Any, Literal
from urllib.parse import quote

from babel import Locale
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from seqtrain.data.languages import agree, described
from seqtrain.documents.formats import FORMATS
from seqtrain.server import limits
from seqtrain.server.catalogue import Catalogue
from seqtrain.server.detection import Detection, detect
from seqtrain.server.documents import Downloads, translate_html, translate_upload
from seqtrain.server.fields import (
    FORM,
    JSON,
    File,
    Name,
    RequestBody,
    Text,
    Texts,
    Upload,
    listed,
    read,
)
from seqtrain.server.gate import MULTIPART
from seqtrain.server.refusals import Refusal
from seqtrain.server.served import Served
from seqtrain.text.identification import percentages
from seqtrain.text.review import Review

_AUTO = "auto"
_MOST_GUESSES = 3


class _Choice(RequestBody):
    source: Name = Field(_AUTO, description="A language code, or `auto`.")
    target: Name | None = Field(None, description="A language code. It is needed without `model`.")
    model: Name | None = Field(None, description="One of /v1/models, in place of the languages.")
    api_key: str | None = None


class Translate(_Choice):
    q: Text | Texts
    format: Literal["text", "html"] = "text"
    alternatives: int = Field(0, ge=0, le=limits.ALTERNATIVES)


class TranslateFile(_Choice):
    file: File
    review_below: float | None = Field(None, ge=0, le=100)


class Detect(RequestBody):
    q: Text
    api_key: str | None = None


class LibreTranslate:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        percentages("")  # the first call loads its model
        self._downloads = Downloads()
        self.router = router = APIRouter(tags=["LibreTranslate"])
        router.post("/translate", openapi_extra=Translate.openapi(JSON, FORM))(self.translate)
        router.post("/detect", openapi_extra=Detect.openapi(JSON, FORM))(self.detect)
        router.post("/translate_file", openapi_extra=TranslateFile.openapi(MULTIPART))(
            self.translate_file
        )
        router.get("/download_file/{token}")(self.download_file)
        router.get("/languages")(self.languages)
        router.get("/frontend/settings")(self.settings)

    async def translate(self, request: Request) -> Response:
        """Translate a text, or a list of them. For a list, each field of the answer is a list."""
        asked = await read(request, Translate)
        texts = listed(asked.q, "q")
        rows = await run_in_threadpool(self._translate, asked, texts, request.state.has_left)
        if isinstance(asked.q, str):
            return JSONResponse(rows[0])
        names = dict.fromkeys(["translatedText", *(name for row in rows for name in row)])
        return JSONResponse({name: [row.get(name) for row in rows] for name in names})

    def _translate(
        self, asked: Translate, texts: list[str], has_left: threading.Event
    ) -> list[dict[str, Any]]:
        models = self._models(asked)
        detects = asked.source == _AUTO and not asked.model
        detections = [detect(models, text) for text in texts] if detects else []
        places = defaultdict(list)
        for place in range(len(texts)):
            places[detections[place].model if detects else models[0]].append(place)
        work = _of_pages if asked.format == "html" else _of_texts
        rows: dict[int, dict[str, Any]] = {}
        for model, own in places.items():
            found = work(model, [texts[place] for place in own], asked.alternatives, has_left)
            rows.update(zip(own, found, strict=True))
        for place, detection in enumerate(detections):
            rows[place] = _with_detection(rows[place], detection)
        return [rows[place] for place in sorted(rows)]

    def _models(self, asked: _Choice) -> list[Served]:
        source = None if asked.source == _AUTO else asked.source
        if asked.model:
            model = self._catalogue.named(asked.model, "translator")
            if not agree((source, asked.target), model.languages):
                raise Refusal(f"{model.name} is {described(model.languages)}.")
            return [model]
        if not asked.target:
            raise Refusal("target is missing.")
        return self._catalogue.writing(asked.target, source)

    async def detect(self, request: Request) -> Response:
        """Guess the language of a text."""
        asked = await read(request, Detect)
        likeliest = list(percentages(asked.q).items())[:_MOST_GUESSES]
        if not any(map(str.isalpha, asked.q)):
            likeliest = [("en", 0.0)]  # as LibreTranslate answers
        return JSONResponse([{"confidence": c, "language": code} for code, c in likeliest])

    async def translate_file(self, request: Request) -> Response:
        """Translate a document. The result can be fetched once from the address in the answer."""
        asked = await read(request, TranslateFile)
        model, *others = self._models(asked)
        if not all(agree(other.languages, model.languages) for other in others):
            raise Refusal("several languages are translated into this one. Name the source's.")
        content, counted = await run_in_threadpool(
            translate_upload, model, asked.file, request.state.has_left, asked.review_below
        )
        token = self._downloads.add(Upload(PurePosixPath(asked.file.name).name, content))
        return JSONResponse(
            {
                "translatedFileUrl": str(request.url_for("download_file", token=token)),
                "units": counted.units,
                "flagged": counted.flagged,
                "flags": +counted.flags,
            }
        )

    async def download_file(self, token: str) -> Response:
        """Fetch a translated document."""
        file = self._downloads.take(token)
        name = quote(file.name[-200:], safe="", errors="replace")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return Response(file.content, media_type="application/octet-stream", headers=headers)

    async def languages(self) -> Response:
        """List each language, with those that it can be translated into."""
        pairs = self._catalogue.pairs()
        return JSONResponse([_language(code) | {"targets": pairs[code]} for code in pairs])

    async def settings(self, request: Request) -> Response:
        """Give the limits, and say whether a key is needed."""
        translators = self._catalogue.translators
        source, target = translators[0].languages if translators else (None, None)
        has_key = bool(request.app.state.key)
        return JSONResponse(
            {
                "charLimit": limits.TEXT_CHARACTERS,
                "apiKeys": has_key,
                "keyRequired": has_key,
                "frontendTimeout": 500,
                "suggestions": False,
                "filesTranslation": True,
                "supportedFilesFormat": list(FORMATS),
                "language": {
                    "source": _language(source or _AUTO),
                    "target": _language(target or _AUTO),
                },
            }
        )


def _language(code: str) -> dict[str, Any]:
    language, _, rest = code.partition("-")
    name = Locale("en").languages.get(language, language)
    return {"code": code, "name": f"{name} ({rest})" if rest else name}


def _with_detection(row: dict[str, Any], detection: Detection) -> dict[str, Any]:
    detected = {"confidence": detection.confidence, "language": detection.language}
    if not detection.is_read:
        row = row | {"confidence": 0.0, "flags": (*row["flags"], "another language")}
    return row | {"detectedLanguage": detected}


def _of_texts(
    model: Served, texts: list[str], alternatives: int, has_left: threading.Event
) -> list[dict[str, Any]]:
    """Alternatives have their own search, so that asking for them does not change the answer."""
    examples = model.examples(texts)
    rows = [
        {
            "translatedText": model.runner.as_line(output),
            **vars(model.runner.review(e.text, output)),
        }
        for e, output in zip(examples, model.answers(examples, has_left), strict=True)
    ]
    if alternatives:
        for row, found in zip(rows, model.n_best(texts, alternatives + 1, has_left), strict=True):
            others = [text for text in dict.fromkeys(found) if text != row["translatedText"]]
            row["alternatives"] = others[:alternatives]
    return rows


def _of_pages(
    model: Served, pages: list[str], alternatives: int, has_left: threading.Event
) -> list[dict[str, Any]]:
    rows = []
    for page in pages:
        html, counted = translate_html(model, page, has_left)
        review = Review(tuple(+counted.flags), counted.least_confidence)
        rows.append({"translatedText": html, **vars(review)})
    return [row | {"alternatives": []} for row in rows] if alternatives else rows
