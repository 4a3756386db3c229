"""Read a request's fields, which may come as JSON, as a form or in the query string."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import parse_qsl

from pydantic import BaseModel, ConfigDict, Field, InstanceOf, ValidationError, WithJsonSchema
from starlette.datastructures import UploadFile
from starlette.requests import Request

from seqtrain.errors import UserError
from seqtrain.server import limits
from seqtrain.server.gate import MULTIPART, media_type, require_key
from seqtrain.server.refusals import Refusal

JSON = "application/json"
FORM = "application/x-www-form-urlencoded"
_MOST_FIELDS = limits.TEXTS + 32


@dataclass(frozen=True)
class Upload:
    name: str
    content: bytes

    @contextmanager
    def as_file(self, suffix: str = "") -> Iterator[Path]:
        """The client has no say in the path, and errors call the file by the client's name."""
        with tempfile.TemporaryDirectory(prefix="seqtrain-") as folder:
            path = Path(folder, f"upload{suffix}")
            path.write_bytes(self.content)
            try:
                yield path
            except UserError as error:
                raise Refusal(str(error).replace(str(path), self.name)) from None


Name = Annotated[str, Field(max_length=200)]
Text = Annotated[str, Field(max_length=limits.TEXT_CHARACTERS)]
Texts = Annotated[list[Text], Field(max_length=limits.TEXTS)]
File = Annotated[InstanceOf[Upload], WithJsonSchema({"type": "string", "format": "binary"})]


class RequestBody(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    @classmethod
    def openapi(cls, *media_types: str) -> dict[str, Any]:
        """The body, for the OpenAPI description."""
        schema = cls.model_json_schema()
        content = {kind: {"schema": schema} for kind in media_types}
        return {"requestBody": {"required": True, "content": content}}


T = TypeVar("T", bound=RequestBody)


async def read(request: Request, kind: type[T]) -> T:
    """The key is checked before anything is said about the other fields."""
    values = _by_name(request.query_params.multi_items()) | await _in_body(request)
    key = values.get("api_key")
    require_key(request, key if isinstance(key, str) else None)
    try:
        return kind.model_validate({k: v for k, v in values.items() if v is not None})
    except ValidationError as error:
        problems = error.errors(include_input=False)
        # Of the errors of a union's members, the one that got beyond the type says most.
        problem = next((p for p in problems if not p["type"].endswith("_type")), problems[0])
        name = str(problem["loc"][0])
        message = problem["msg"].replace("Input should be", "this server needs it to be")
        raise Refusal(f"{name}: {message}.", field=name) from None


async def _in_body(request: Request) -> dict[str, Any]:
    kind = media_type(request.headers)
    body = await request.body()
    if kind == MULTIPART:
        return await _in_multipart(request)
    if kind == JSON or body.startswith(b"{"):  # curl calls any body a form
        return _in_json(body)
    try:
        return _by_name(
            parse_qsl(body.decode(), True, errors="strict", max_num_fields=_MOST_FIELDS)
        )
    except ValueError:
        raise Refusal(f"the body is no form in UTF-8 of at most {_MOST_FIELDS} fields.") from None


def _by_name(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that is repeated has a list."""
    lists = defaultdict(list)
    for name, value in fields:
        lists[name].append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}


def _in_json(body: bytes) -> dict[str, Any]:
    try:
        values = json.loads(body or b"{}")
    except (ValueError, RecursionError):
        raise Refusal("the body is not valid JSON.") from None
    if not isinstance(values, dict):
        raise Refusal("the body has to be a JSON object.")
    return values


async def _in_multipart(request: Request) -> dict[str, Any]:
    async with request.form(max_files=1, max_fields=_MOST_FIELDS) as form:
        values = _by_name(form.multi_items())
        for name, value in form.items():
            if isinstance(value, UploadFile):
                values[name] = Upload(value.filename or "", await value.read())
        return values


def listed(texts: str | list[str], field: str) -> list[str]:
    found = [texts] if isinstance(texts, str) else texts
    require_short(found, limits.REQUEST_CHARACTERS, field)
    return found


def require_short(texts: Sequence[str], most: int, field: str) -> None:
    if sum(map(len, texts)) > most:
        raise Refusal(f"{field} is over the limit of {most:,} characters in all.", field=field)
