"""A toy job, and ways to run seqtrain on it in this process or in real ones."""

import json
import os
import random
import resource
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch

from seqtrain.config.compose import compose
from seqtrain.distributed.devices import Hardware
from seqtrain.distributed.group import Parallel
from seqtrain.engine.trainer import Trainer
from seqtrain.errors import Interrupted
from seqtrain.nn.tensor_files import load_tensors
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.assemble import assemble
from seqtrain.training.prepare import prepare

ROOT = Path(__file__).parent.parent
WORDS = [
    "red",
    "green",
    "blue",
    "fox",
    "owl",
    "bee",
    "runs",
    "sleeps",
    "sings",
    "here",
    "now",
    "süß",
]
SCRIPTED = "task._target_=tests.programs.faulty.Scripted"
TINY = [
    "model.dim=16", "model.encoder_layers=1", "model.decoder_layers=1", "model.dropout=0",
    "batch.tokens=60", "decode.beam_size=2", "train.log_every=1", "parallel.device=cpu",
]  # fmt: skip


def toy_pairs(number, seed=0, longest=6):
    """The target is the source in capitals."""
    chance = random.Random(seed)
    sources = (" ".join(chance.choices(WORDS, k=chance.randint(1, longest))) for _ in range(number))
    return [(source, source.upper()) for source in sources]


def write_lines(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def write_split(folder, split, pairs):
    """Write aligned files, and return the overrides that name them."""
    name = split.replace(".", "_")
    return [
        f"data.{split}.{field}={write_lines(folder / f'{name}.{field}', texts)}"
        for field, texts in zip(("source", "target"), zip(*pairs, strict=True), strict=True)
    ]


def toy_job(folder, train=60, valid=7):
    data = write_split(folder, "train", toy_pairs(train)) + write_split(
        folder, "valid", toy_pairs(valid, 1)
    )
    return ["+recipe=translation", "vocab=word", *TINY, *data]


def hungry(job, *keys):
    own = [argument for argument in job if not argument.startswith("model.")]
    return [*own, "model._target_=tests.programs.faulty.Hungry", *keys]


def prepared(arguments):
    return prepare(compose(arguments).config, Hardware("cpu", 1))


def trainer_for(arguments, parallel=None):
    ready = prepared(arguments)
    parallel = parallel or Parallel(torch.device("cpu"))
    return assemble(ready.stored, ready.data, RunFolder(Path("unused")), parallel, Path("unused"))


def rows(run, split=None):
    found = map(json.loads, (Path(run) / "metrics.jsonl").read_text().splitlines())
    return [row for row in found if split in (None, row["split"])]


def snapshot(folder):
    """The content of every file in a folder."""
    files = (path for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock")
    return {path: path.read_bytes() for path in files}


@contextmanager
def after_update(update, action):
    """Do something in the middle of a run in this process."""
    original = Trainer._update

    def interfering(self):
        if self.state.update == update:
            action()
        return original(self)

    with mock.patch.object(Trainer, "_update", interfering):
        yield


def die():
    """End a run abruptly, with no chance to save."""
    raise Interrupted(9)


def without_clock(found):
    clocked = ("seconds", "tokens_per_second", "memory_mib")
    return [{key: value for key, value in row.items() if key not in clocked} for row in found]


def final_weights(run):
    return load_tensors(max(Path(run).glob("checkpoints/update-*")) / "model.safetensors")


def assert_same_run(run, expected, tolerance=0.0):
    """The same examples in every update, and the same losses and final weights."""
    for split in ("train", "valid"):
        pairs = zip(
            without_clock(rows(run, split)), without_clock(rows(expected, split)), strict=True
        )
        for ours, theirs in pairs:
            assert ours == (close_to(theirs, tolerance) if tolerance else theirs)
    torch.testing.assert_close(final_weights(run), final_weights(expected), rtol=0, atol=tolerance)


def start(*arguments, module="seqtrain", env=None, **options):
    return subprocess.Popen(
        [sys.executable, "-m", module, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        text=True,
        **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options},
    )


def limited(kind, limit):
    return lambda: resource.setrlimit(kind, (limit, limit))


def memory_beside_torch(mib):
    """A limit above what importing torch takes, which is 500 MiB more in a CUDA build."""
    probe = "import psutil, torch; print(psutil.Process().memory_info().data)"
    imported = int(subprocess.check_output([sys.executable, "-c", probe]))
    return limited(resource.RLIMIT_DATA, imported + (mib << 20))


def finish(process, status=0, timeout=240):
    """Wait for a process, check its exit status, and return its stderr."""
    try:
        _, errors = process.communicate(timeout=timeout)
    finally:
        process.kill()
    assert process.returncode == status, errors
    return errors


def torchrun(ranks, *arguments, env=None, timeout=240):
    """Start ranks as torchrun does, without the seconds that torchrun itself takes."""
    shared = {"WORLD_SIZE": str(ranks), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    module, *rest = arguments
    places = ({"RANK": str(n), "LOCAL_RANK": str(n)} for n in range(ranks))
    processes = [start(*rest, module=module, env=shared | (env or {}) | own) for own in places]
    try:
        for process in processes:
            finish(process, timeout=timeout)
    finally:
        for process in processes:
            process.kill()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until(condition, process, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline
        time.sleep(0.001)


def logged_updates(run):
    path = Path(run) / "metrics.jsonl"
    return path.read_text().count('"train"') if path.exists() else 0


def close_to(metrics, tolerance):
    """Equals a mapping whose numbers are this near, and whose other values are the same."""
    return {
        key: pytest.approx(value, rel=tolerance) if isinstance(value, float) else value
        for key, value in metrics.items()
    }


_compile = torch.compile


def traced_only(function, options, backend="eager", **settings):
    """In the place of `torch.compile`. It generates no code, which would take minutes."""
    return _compile(function, backend=backend, **settings)
