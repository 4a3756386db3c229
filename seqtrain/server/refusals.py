"""Why a request gets no answer, in the form that its client reads."""

from starlette.responses import JSONResponse

_OPENAI_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
    500: "server_error",
}


class Refusal(Exception):
    def __init__(self, message: str, status: int = 400, field: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.field = field

    def response(self, path: str) -> JSONResponse:
        headers = {"Retry-After": "1"} if self.status == 429 else {}
        return JSONResponse(self.content(path), self.status, headers)

    def content(self, path: str) -> dict[str, object]:
        message = str(self).encode(errors="replace").decode()
        if not path.startswith("/v1/"):
            return {"error": message}
        kind = _OPENAI_TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": message, "type": kind, "param": self.field, "code": None}}


class ClientLeft(Exception):
    """Nobody waits for the answer any more."""
