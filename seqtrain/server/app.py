"""Put the routes together, and run them until a signal comes."""

import logging
import os
import socket
import threading
import warnings
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from pathlib import Path

import anyio.to_thread
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from seqtrain.errors import Interrupted, UserError
from seqtrain.inference.runner import Runner
from seqtrain.progress import log
from seqtrain.server import limits
from seqtrain.server.catalogue import Catalogue, opened
from seqtrain.server.gate import KEY, Gate, is_loopback, require_key
from seqtrain.server.libretranslate import LibreTranslate
from seqtrain.server.metrics import Counters
from seqtrain.server.openai import OpenAI
from seqtrain.server.refusals import Refusal

_PAGE = Path(__file__).parent / "page"
_BACKLOG = 2048  # connections, so that a flood is refused by a status and not by a timeout


def listen(host: str, port: int) -> socket.socket:
    """This comes before the models are loaded, so that a port in use is found at once."""
    if not (is_loopback(host) or os.environ.get(KEY, "").strip()):
        raise UserError(
            f"--host {host} lets other machines in, so it needs a key. Put a long random one in "
            f"the variable {KEY}."
        )
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        cause = str(error).partition(" (while")[0]
        raise UserError(
            f"cannot listen on {host}, port {port}: {cause}. Check --host and --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def build_app(catalogue: Catalogue, metrics: Counters, key: bytes) -> FastAPI:
    app = FastAPI(
        title="seqtrain",
        version=version("seqtrain"),
        openapi_url="/spec",
        docs_url=None,  # those pages load their code from elsewhere
        redoc_url=None,
        redirect_slashes=False,
        lifespan=_with_a_thread_for_each_request,
    )
    app.state.key = key
    app.add_middleware(Gate, metrics=metrics, has_key=bool(key))
    app.include_router(LibreTranslate(catalogue).router)
    app.include_router(OpenAI(catalogue).router)
    app.mount("/page", StaticFiles(directory=_PAGE))

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    @app.get("/health")
    async def health() -> Response:
        """Say that the models are ready."""
        return JSONResponse({"status": "ok"})

    @app.get("/metrics")
    async def prometheus(request: Request) -> Response:
        """Give the counts, for Prometheus."""
        require_key(request)
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    @app.exception_handler(HTTPException)
    async def refuse(request: Request, error: HTTPException) -> Response:
        return Refusal(error.detail, error.status_code).response(request.scope["path"])

    return app


@asynccontextmanager
async def _with_a_thread_for_each_request(app: FastAPI) -> AsyncIterator[None]:
    anyio.to_thread.current_default_thread_limiter().total_tokens = 2 * limits.QUEUE
    yield


@contextmanager
def _without_words_about_requests() -> Iterator[None]:
    """What the readers of files log may quote them. The server's own logger is not filtered."""

    def is_ours(record: logging.LogRecord) -> bool:
        return record.thread == threading.main_thread().ident

    log.addFilter(is_ours)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        log.removeFilter(is_ours)


def settings(app: FastAPI) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        log_config=None,
        access_log=False,  # a query string may hold the text and the key
        server_header=False,
        ws="none",
        loop="asyncio",  # under a flood, uvloop resets connections
        backlog=_BACKLOG,
    )


def serve(runners: dict[Path, Runner], listener: socket.socket) -> None:
    """SIGTERM and Ctrl-C close the port. It returns once all that was accepted is answered."""
    metrics = Counters()
    with opened(runners, metrics) as catalogue, _without_words_about_requests():
        for model in catalogue.models:
            if model.kind in ("translator", "chat", "embeddings"):  # the first call is slow
                model.outputs(["Test"], threading.Event())
            languages = " to ".join(filter(None, model.languages))
            log.info("%s: %s", model.name, ", ".join(filter(None, [model.kind, languages])))
            if model.kind == "translator" and not model.languages[1]:
                log.info(
                    "  to offer it by language, add data.source_language and data.target_language"
                )
        app = build_app(catalogue, metrics, os.fsencode(os.environ.get(KEY, "").strip()))
        host, port = listener.getsockname()[:2]
        log.info("serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
        with suppress(Interrupted):  # uvicorn raises the signal again when it has finished
            uvicorn.Server(settings(app)).run([listener])
        log.info("stopped")
