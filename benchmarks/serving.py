"""A translator's export behind `seqtrain serve`, on 127.0.0.1, in interleaved rounds."""

import argparse
import asyncio
import json
import re
import statistics
import subprocess
import time
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

import httpx
import psutil

import seqtrain
from benchmarks.peers.workload import lines_of
from benchmarks.requests import generated_requests
from benchmarks.watch import SEQTRAIN, print_table, spread
from seqtrain.data.datasets import prepare_dataset

_SHORT = "A dog runs."
_FLOOD_SECONDS = 10


class Client:
    """One connection, with as little work of its own as can be: it shares the server's cores."""

    def __init__(self, port: int, path: str) -> None:
        self._port = port
        self._path = path
        self._streams = None

    async def post(self, fields: dict) -> tuple[int, float]:
        """Return the status, and the seconds."""
        self._streams = self._streams or await asyncio.open_connection("127.0.0.1", self._port)
        reader, writer = self._streams
        body = json.dumps(fields).encode()
        started = time.perf_counter()
        writer.write(
            f"POST {self._path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
            f"Content-Length: {len(body)}\r\n\r\n".encode() + body
        )  # fmt: skip
        head = await asyncio.wait_for(reader.readuntil(b"\r\n\r\n"), 120)
        await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
        return int(head.split()[1]), time.perf_counter() - started


def answered(port: int, path: str, bodies: list[dict], clients: int) -> tuple[float, list[float]]:
    """Return the requests a second, and the seconds of each."""
    waiting = iter(bodies)

    async def ask(client: Client) -> list[tuple[int, float]]:
        return [await client.post(body) for body in waiting]

    async def together() -> list[list[tuple[int, float]]]:
        return await asyncio.gather(*(ask(Client(port, path)) for _ in range(clients)))

    started = time.perf_counter()
    statuses, seconds = zip(*(each for own in asyncio.run(together()) for each in own), strict=True)
    assert set(statuses) == {200}, Counter(statuses)
    return len(bodies) / (time.perf_counter() - started), list(seconds)


async def flood(port: int, bodies: list[dict], rate: float, server: psutil.Process) -> list[list]:
    """Send at a fixed rate, whether or not the answers come."""
    idle = deque()  # in turns, so that the server closes none for being unused
    seconds = {200: [], 429: []}
    memory = []

    async def ask(body: dict) -> None:
        client = idle.popleft() if idle else Client(port, "/translate")
        status, taken = await client.post(body)
        seconds[status].append(taken)
        idle.append(client)

    started = time.perf_counter()
    async with asyncio.TaskGroup() as group:
        for number, body in enumerate(islice(cycle(bodies), int(rate * _FLOOD_SECONDS))):
            if number % int(rate) == 0:
                memory.append(server.memory_info().rss >> 20)
            group.create_task(ask(body))
            await asyncio.sleep(max(0, started + number / rate - time.perf_counter()))
    sent = sum(map(len, seconds.values())) / (time.perf_counter() - started)
    return [
        [f"Flood of {sent:,.0f} a second: answered", f"{len(seconds[200]):,}"],
        ["  refused with 429", f"{len(seconds[429]):,}"],
        ["  ms for a 429", spread([1000 * each for each in seconds[429]], 1)],
        ["  MiB, each second", " ".join(map(str, memory))],
    ]


@contextmanager
def served(model: Path, keys: list[str]) -> Iterator[tuple[int, psutil.Process]]:
    command = [*map(str, SEQTRAIN), "serve", str(model), "--port=0", *keys]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            ports = (re.search(r"serving on \S+:(\d+)", line) for line in process.stderr)
            yield int(next(filter(None, ports))[1]), psutil.Process(process.pid)
        finally:
            process.terminate()


def timed(work, *arguments) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def measure(folder: Path, lines: list[str], beam_size: int, rounds: int) -> list[list]:
    keys = [f"decode.beam_size={beam_size}"]
    model = seqtrain.Model(seqtrain.load(folder)._runner({"beam_size": beam_size}))
    bare = {}
    program = (folder / "example.py").read_text().rpartition("\nprint(")[0]
    program = re.sub(r"(?m)^folder = .*", f"folder = {str(folder)!r}", program)
    exec(re.sub(r"beam_size=\d+", f"beam_size={beam_size}", program), bare)
    predict = [*map(str, SEQTRAIN), "predict", str(folder), *keys]
    bodies = [{"q": line, "model": folder.name} for line in lines]
    found = {}

    def note(name: str, value: float) -> None:
        found.setdefault(name, []).append(value)

    def run(text: str) -> None:
        subprocess.run(predict, input=text, text=True, capture_output=True, check=True)

    with served(folder, keys) as (port, server):
        for _ in range(rounds):
            pairs = [
                (timed(model.predict, _SHORT), timed(bare["translate"], _SHORT)) for _ in range(100)
            ]
            ours, theirs = map(statistics.median, zip(*pairs, strict=True))
            note("ms for a short sentence, `seqtrain.load`", 1000 * ours)
            note("  against bare CTranslate2, times", ours / theirs)
            note("Seconds of `predict` for one line", start := timed(run, _SHORT))
            whole = len(lines) / (timed(run, "\n".join(lines)) - start)
            note("Sentences a second, `predict` without its start", whole)
            rate, _ = answered(port, "/translate", bodies, 32)
            note("Sentences a second, 32 clients", rate)
            note("  as a percentage of `predict`", 100 * rate / whole)
            own = [timed(model.predict, line) for line in lines[:100]]
            _, seconds = answered(port, "/translate", bodies[:100], 1)
            note("ms for one client", 1000 * statistics.median(seconds))
            note(
                "  over the model's own", 1000 * statistics.median(map(float.__sub__, seconds, own))
            )
        rows = [[name, spread(values, 2)] for name, values in found.items()]
        for times in (4, 10):
            rows += asyncio.run(flood(port, bodies, times * rate, server))
        return rows


def generated(folder: Path, number: int) -> list[list]:
    with served(folder, []) as (port, _), httpx.Client(trust_env=False, timeout=60) as http:
        http.base_url = f"http://127.0.0.1:{port}"
        requests = generated_requests(http.get("/spec").json(), number, [folder.name])
        statuses = Counter(http.request(**request).status_code for request in requests)
    return [[f"Generated requests with status {s}", f"{n:,}"] for s, n in sorted(statuses.items())]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("export", type=Path)
    parser.add_argument("--beam-size", type=int, default=5)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--requests", type=int, default=10_000, help="from the OpenAPI description")
    options = parser.parse_args()
    sentences = lines_of(prepare_dataset("multi30k", "en-de") / "valid.source")
    rows = (
        measure(options.export, sentences, options.beam_size, options.rounds)
        if options.rounds
        else []
    )
    rows += generated(options.export, options.requests) if options.requests else []
    print_table(["Measure", "Result"], rows)
