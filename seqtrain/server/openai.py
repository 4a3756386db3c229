"""OpenAI's API: chat completions, transcriptions and embeddings."""

import asyncio
import base64
import json
import secrets
import threading
import time
from collections.abc import AsyncIterator
from typing import Any, Literal

import numpy as np
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, PlainTextResponse, Response, StreamingResponse
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from seqtrain.data.languages import same_written_language
from seqtrain.server.catalogue import Catalogue
from seqtrain.server.chat import Chat, ChatCompletion, Reply
from seqtrain.server.fields import (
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
from seqtrain.server.gate import MULTIPART, as_refusal, require_key
from seqtrain.server.refusals import Refusal
from seqtrain.server.served import Served

_DECODING_AUDIO = threading.Semaphore(2)  # its samples take far more memory than its file


class Transcription(RequestBody):
    model: Name
    file: File
    language: Name | None = None
    response_format: Literal["json", "text"] = "json"
    prompt: Literal[""] = ""
    temperature: float = Field(0, ge=0, le=0)
    stream: Literal[False, "false"] = False


class Embeddings(RequestBody):
    model: Name
    input: Text | Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class OpenAI:
    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._started = int(time.time())
        self.router = router = APIRouter(prefix="/v1", tags=["OpenAI"])
        router.get("/models")(self.models)
        router.get("/models/{name:path}")(self.model)
        router.post("/chat/completions", openapi_extra=ChatCompletion.openapi(JSON))(self.chat)
        router.post("/embeddings", openapi_extra=Embeddings.openapi(JSON))(self.embeddings)
        router.post("/audio/transcriptions", openapi_extra=Transcription.openapi(MULTIPART))(
            self.transcription
        )

    async def models(self, request: Request) -> Response:
        """List the models, each with its kind and its languages."""
        require_key(request)
        entries = list(map(self._entry, self._catalogue.models))
        return JSONResponse({"object": "list", "data": entries})

    async def model(self, request: Request, name: str) -> Response:
        """Describe one model."""
        require_key(request)
        kinds = (model.kind for model in self._catalogue.models)
        return JSONResponse(self._entry(self._catalogue.named(name, *kinds)))

    def _entry(self, model: Served) -> dict[str, Any]:
        return {
            "id": model.name,
            "object": "model",
            "created": self._started,
            "owned_by": "seqtrain",
            "kind": model.kind,
            "source": model.languages[0],
            "target": model.languages[1],
        }

    async def chat(self, request: Request) -> Response:
        """Answer with any model that writes text."""
        asked = await read(request, ChatCompletion)
        model = self._catalogue.named(asked.model, "translator", "chat", "text")
        chat = await run_in_threadpool(Chat, model, asked, request.state.has_left)
        head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        head["model"] = model.name
        if asked.stream:
            events = _events(chat, head, bool(asked.stream_options.get("include_usage")))
            return StreamingResponse(events, media_type="text/event-stream")
        reply = await run_in_threadpool(chat.reply)
        choice = {"index": 0, "message": reply.message, "finish_reason": reply.finish_reason}
        choices = [choice | reply.review]
        return JSONResponse(
            head | {"object": "chat.completion", "choices": choices, "usage": reply.usage}
        )

    async def embeddings(self, request: Request) -> Response:
        """Give a vector of length 1 for each text."""
        asked = await read(request, Embeddings)
        model = self._catalogue.named(asked.model, "embeddings")
        texts = listed(asked.input, "input")
        return await run_in_threadpool(_embed, model, asked, texts, request.state.has_left)

    async def transcription(self, request: Request) -> Response:
        """Write down a recording: WAV, FLAC, MP3 or Ogg."""
        asked = await read(request, Transcription)
        model = self._catalogue.named(asked.model, "speech")
        if not same_written_language(asked.language, model.languages[0]):
            raise Refusal(f"{model.name} hears {model.languages[0]}.", field="language")
        text = await run_in_threadpool(_transcribe, model, asked.file, request.state.has_left)
        if asked.response_format == "text":
            return PlainTextResponse(text)
        return JSONResponse({"text": text})


async def _events(chat: Chat, head: dict[str, Any], with_usage: bool) -> AsyncIterator[str]:
    def event(**content: Any) -> str:
        return f"data: {json.dumps(head | {'object': 'chat.completion.chunk'} | content)}\n\n"

    def chunk(delta: dict[str, Any], finish_reason: str | None = None, **more: Any) -> str:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish_reason, **more}])

    loop = asyncio.get_running_loop()
    texts: asyncio.Queue[str | None] = asyncio.Queue()

    def on_text(text: str) -> None:
        loop.call_soon_threadsafe(texts.put_nowait, text)

    def on_end(replying: asyncio.Future[Reply]) -> None:
        replying.exception()  # or asyncio would log it, if the client has left
        texts.put_nowait(None)

    replying = asyncio.ensure_future(run_in_threadpool(chat.reply, on_text))
    replying.add_done_callback(on_end)
    yield chunk({"role": "assistant", "content": ""})
    sent = ""
    while (text := await texts.get()) is not None:
        if len(text) > len(sent) and text.startswith(sent):
            yield chunk({"content": text.removeprefix(sent)})
            sent = text
    try:
        reply = replying.result()
    except Exception as error:
        yield f"data: {json.dumps(as_refusal(error).content('/v1/'))}\n\n"
        return
    if rest := (reply.message["content"] or "")[len(sent) :]:
        yield chunk({"content": rest})
    for index, call in enumerate(reply.message.get("tool_calls", [])):
        yield chunk({"tool_calls": [{"index": index, **call}]})
    yield chunk({}, reply.finish_reason, **reply.review)
    if with_usage:
        yield event(choices=[], usage=reply.usage)
    yield "data: [DONE]\n\n"


def _embed(
    model: Served, asked: Embeddings, texts: list[str], has_left: threading.Event
) -> Response:
    examples = model.examples(texts)
    data = []
    for index, vector in enumerate(model.answers(examples, has_left)):
        if asked.dimensions not in (None, len(vector)):
            raise Refusal(f"{model.name} has {len(vector)} dimensions.", field="dimensions")
        packed = base64.b64encode(np.asarray(vector, "<f4").tobytes()).decode()
        embedding = packed if asked.encoding_format == "base64" else vector.tolist()
        data.append({"object": "embedding", "index": index, "embedding": embedding})
    tokens = sum(len(example.sources[0]) for example in examples)
    usage = {"prompt_tokens": tokens, "total_tokens": tokens}
    return JSONResponse({"object": "list", "model": model.name, "data": data, "usage": usage})


def _transcribe(model: Served, recording: Upload, has_left: threading.Event) -> str:
    with _DECODING_AUDIO, recording.as_file() as path:
        examples = model.examples([str(path)])
    return model.runner.as_line(model.answers(examples, has_left)[0])
