"""Eole's server beside ours, on the Multi30k models that the quality benchmark has left."""

import os
import socket
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import yaml

from benchmarks.peers.environments import python_of
from benchmarks.peers.quality import RUNS, fresh
from benchmarks.peers.trainers import EOLE
from benchmarks.peers.workload import QUALITY, lines_of
from benchmarks.serving import answered, served
from benchmarks.watch import SEQTRAIN, print_table, spread, watch

_CLIENTS = 32
_SENTENCES = 512
_OF_ONE_CLIENT = 30


@contextmanager
def served_by_eole(model: Path) -> Iterator[int]:
    """Its batch is raised from 8 requests to the number of clients."""
    settings = {"self_attn_backend": "pytorch", "batch_size": _CLIENTS}
    entry = {"id": "model", "path": str(model), "preload": True, "config": settings}
    config = RUNS / "eole-server.yaml"
    config.write_text(yaml.safe_dump({"models_root": str(RUNS), "models": [entry]}))
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [python_of("eole"), "-c", EOLE, "serve", "-c", config, "--host=127.0.0.1"]
    offline = os.environ | {"HF_HUB_OFFLINE": "1"}  # or it asks the hub about the path
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*command, f"--port={port}"], env=offline, **quiet) as process:
        try:
            while not _is_open(port):
                assert process.poll() is None, "Eole's server has not started"
                time.sleep(0.5)
            yield port
        finally:
            process.terminate()


def _is_open(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def compare(rounds: int) -> None:
    work = QUALITY["Multi30k"]
    run, export = RUNS / f"seqtrain-{work.dataset}", fresh("int8")
    watch([*SEQTRAIN, "export", run, "--format=ctranslate2", "--int8", "--output", export])
    texts = lines_of(work.text("valid.source"))[:_SENTENCES]
    pieces = lines_of(work.folder / "valid.source")[:_SENTENCES]
    with ExitStack() as stack:
        servers = {}
        for name, folder in {"seqtrain, the export": export, "seqtrain, the run": run}.items():
            port, _ = stack.enter_context(served(folder, []))
            servers[name] = port, "/translate", [{"q": t, "model": folder.name} for t in texts]
        port = stack.enter_context(served_by_eole(RUNS / f"eole-{work.dataset}"))
        search = {"model": "model", "beam_size": 5, "max_length": 200}
        servers["Eole"] = port, "/infer", [search | {"inputs": line} for line in pieces]
        rates = {name: [] for name in servers}
        waits = {name: [] for name in servers}
        for _ in range(rounds):
            for name, (port, path, bodies) in servers.items():
                _, seconds = answered(port, path, bodies[:_OF_ONE_CLIENT], 1)
                waits[name].append(1000 * statistics.median(seconds))
                rates[name].append(answered(port, path, bodies, _CLIENTS)[0])
    rows = [[name, spread(rates[name]), spread(waits[name])] for name in servers]
    print_table(["Server", f"Sentences/s, {_CLIENTS} clients", "ms for one client"], rows)
