"""Requests drawn from a server's OpenAPI description: valid ones, and ones with a wrong field."""

import json
import random
import re
from collections.abc import Iterator
from urllib.parse import quote

from hypothesis import HealthCheck, Phase, given, settings
from hypothesis_jsonschema import from_schema

_DRAWN = 200  # bodies of each route, which are then varied
_ODD = [
    None,
    "",
    "\0",
    "\ud800",
    "\n \u202e",
    "%s {0} <b",
    -1,
    2**70,
    1e308,
    True,
    [],
    [[]],
    {},
    [{}],
]
_FILES = ["a.po", "a.json", "a.xlf", "a.csv", "a.md", "a.html", "a.txt", "a.xlsx", "a.wav", "a"]


def _drawn(schema: dict, number: int) -> list[dict]:
    bodies = []

    @settings(
        max_examples=number, phases=[Phase.generate], derandomize=True, database=None,
        deadline=None, suppress_health_check=list(HealthCheck),
    )  # fmt: skip
    @given(from_schema(schema))
    def collect(body: dict) -> None:
        bodies.append(body)

    collect()
    return bodies


def generated_requests(spec: dict, number: int, models: list[str]) -> Iterator[dict]:
    """Yield the arguments of httpx's `request`. Most name a model that exists, and so reach it."""
    chance = random.Random(0)
    routes = [(path, *method) for path in spec["paths"] for method in spec["paths"][path].items()]
    contents = {
        path: spec["requestBody"]["content"] for path, _, spec in routes if "requestBody" in spec
    }
    each = min(_DRAWN, number // len(routes))
    bodies = {
        path: _drawn(next(iter(own.values()))["schema"], each) for path, own in contents.items()
    }
    weights = [5 if path in bodies else 1 for path, _, _ in routes]
    for path, method, _ in chance.choices(routes, weights, k=number):
        if path not in bodies:
            name = quote(str(chance.choice([*models, *_ODD])), safe="", errors="replace")
            yield {"method": method, "url": re.sub("{.*}", name, path)}
            continue
        body = _varied(chance.choice(bodies[path]), models, chance)
        yield {
            "method": method,
            "url": path,
            **_encoded(body, chance.choice([*contents[path]]), chance),
        }


def _varied(body: dict, models: list[str], chance: random.Random) -> dict:
    body = dict(body)
    if chance.random() < 0.8:
        body |= {"model": chance.choice(models), "source": "auto", "target": None, "tools": []}
        if "messages" in body:
            body["messages"] = [{"role": "user", "content": json.dumps(body["messages"])[:80]}]
    if chance.random() < 0.3:
        body[chance.choice([*body])] = chance.choice(_ODD)
    return body


def _encoded(body: dict, media_type: str, chance: random.Random) -> dict:
    if media_type == "application/json":
        return {"content": json.dumps(body), "headers": {"Content-Type": media_type}}
    texts = {k: str(v).encode(errors="replace").decode() for k, v in body.items() if v is not None}
    texts = {name: text for name, text in texts.items() if name.isidentifier()}
    if media_type != "multipart/form-data":
        return {"data": texts}
    return {"files": {"file": (chance.choice(_FILES), texts.pop("file", ""))}, "data": texts}
