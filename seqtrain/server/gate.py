"""What stands before every route: who may ask, how much, and how many at a time."""

import asyncio
import hmac
import ipaddress
import logging
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seqtrain.errors import InputTooLong, UserError
from seqtrain.server import limits
from seqtrain.server.metrics import Counters
from seqtrain.server.refusals import ClientLeft, Refusal

KEY = "SEQTRAIN_API_KEY"
MULTIPART = "multipart/form-data"
_UPLOADS = ("/translate_file", "/v1/audio/transcriptions")
_LEFT = 499  # nginx's status for it
_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"cache-control", b"no-store"),
    (b"referrer-policy", b"same-origin"),
    (b"content-security-policy", b"default-src 'self'; base-uri 'none'; frame-ancestors 'none'"),
]

log = logging.getLogger("seqtrain.server")


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"


def media_type(headers: Headers) -> str:
    return headers.get("content-type", "").partition(";")[0].strip().lower()


def require_key(request: Request, in_body: str | None = None) -> None:
    """LibreTranslate's clients send it as a field, and OpenAI's in a header."""
    key = request.app.state.key
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    in_header = token.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
    given = in_body.encode(errors="replace") if in_body else in_header
    if key and not hmac.compare_digest(given, key):
        status = 401 if request.scope["path"].startswith("/v1/") else 403
        raise Refusal("the API key is missing or wrong.", status)


def as_refusal(error: Exception) -> Refusal:
    """An unforeseen error is logged without its message, which may quote the user's text."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, ClientLeft):
        return Refusal("the client has left.", _LEFT)
    if isinstance(error, InputTooLong):  # its advice is for whoever starts the server
        return Refusal(f"text {error.index + 1} is over the limit of {error.limit:,} tokens.")
    if isinstance(error, UserError):
        return Refusal(str(error))
    log.error("%s in a request, at:", type(error).__name__)
    for line in "".join(traceback.format_tb(error.__traceback__)).splitlines():
        log.error("%s", line)
    return Refusal("the server has failed. Its log says where.", 500)


class Gate:
    """A route finds an event in `request.state.has_left`, which is set if its client goes away."""

    def __init__(self, app: ASGIApp, metrics: Counters, has_key: bool) -> None:
        self._app = app
        self._metrics = metrics
        self._has_key = has_key
        self._taken = 0  # places in the queue
        metrics.queue.set_function(lambda: self._taken)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        started = time.monotonic()
        status = None

        async def send_noted(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message["headers"], *_HEADERS]
            await send(message)

        try:
            self._check_origin(Headers(scope=scope))
            await self._admit(scope, receive, send_noted)
        except Exception as error:
            refusal = as_refusal(error)
            if status is None:
                await refusal.response(scope["path"])(scope, receive, send_noted)
        route = getattr(scope.get("route"), "path", "none")
        self._metrics.requests.labels(route, status).inc()
        self._metrics.seconds.labels(route).observe(time.monotonic() - started)

    def _check_origin(self, headers: Headers) -> None:
        """A site can point its own name at this machine, which only a key makes useless."""
        host = headers.get("host", "").lower()
        try:
            name = urlsplit(f"//{host}").hostname or ""
            origin = urlsplit(headers.get("origin", f"//{host}").lower()).netloc
        except ValueError:
            raise Refusal("the Host or the Origin is malformed.") from None
        if not (self._has_key or is_loopback(name)):
            raise Refusal(f"a server without {KEY} answers only as localhost or 127.0.0.1.", 403)
        if origin != host:
            raise Refusal("pages of other sites may not use this server.", 403)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] != "POST":  # these are answered at once, and read no body
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        is_upload = scope["path"] in _UPLOADS and media_type(headers) == MULTIPART
        most = limits.UPLOAD_BYTES if is_upload else limits.BODY_BYTES
        if int(headers.get("content-length", 0)) > most:
            raise _too_large(most)
        if self._taken >= limits.QUEUE:
            raise _too_many()
        with self._ticket() as hold:
            # A connection that sends nothing holds nothing.
            body = await _body(receive, most, lambda size: hold(size // limits.MIB))
            hold(max(1, len(body) // limits.MIB))
            await self._run(scope, body, receive, send)

    @contextmanager
    def _ticket(self) -> Iterator[Callable[[int], None]]:
        """Yield a function that raises the places of one request to some number, or refuses."""
        held = 0

        def hold(places: int) -> None:
            nonlocal held
            if self._taken - held + places > limits.QUEUE:
                raise _too_many()
            self._taken += places - held
            held = places

        try:
            yield hold
        finally:
            self._taken -= held

    async def _run(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        has_left = scope.setdefault("state", {})["has_left"] = threading.Event()
        leaving = asyncio.ensure_future(receive())  # all that can follow the body is a disconnect
        leaving.add_done_callback(lambda _: has_left.set())
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await asyncio.shield(leaving)

        try:
            await self._app(scope, replay, send)
        finally:
            leaving.cancel()


async def _body(receive: Receive, most: int, on_size: Callable[[int], None]) -> bytes:
    body = bytearray()
    with suppress(TimeoutError):
        async with asyncio.timeout(limits.BODY_SECONDS):
            while (message := await receive())["type"] == "http.request":
                body += message["body"]
                if len(body) > most:
                    raise _too_large(most)
                on_size(len(body))
                if not message.get("more_body"):
                    return bytes(body)
            raise ClientLeft
    raise Refusal(f"the body has not arrived within {limits.BODY_SECONDS} seconds.", 408)


def _too_large(most: int) -> Refusal:
    return Refusal(f"the body is over the limit of {most // limits.MIB} MiB.")


def _too_many() -> Refusal:
    return Refusal("the server has too many requests. Try again in a moment.", 429)
