"""How time and memory grow with the corpus, up to the first update, and what planning costs."""

import os
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.watch import SEQTRAIN, print_table, watch
from seqtrain.data.datasets import prepare_dataset

PLAN = """
import time, numpy as np
from seqtrain.data.plan import Plan
sizes = np.random.default_rng(0).integers(5, 60, 100_000_000, dtype=np.int32)
started = time.monotonic()
updates = len(Plan(sizes, 1, tokens=25_000).epoch(1))
print(f"{updates:,} updates in {time.monotonic() - started:.0f} s")
"""
MODEL = [
    "vocab.size=8000", "model.dim=256", "model.ffn_dim=1024", "model.encoder_layers=3",
    "model.decoder_layers=3", "batch.tokens=2048", "train.log_every=1",
]  # fmt: skip


def write_corpus(folder: Path, copies: int) -> list[str]:
    """Multi30k many times over, with a random number in each pair so that no two are equal."""
    for field in ("source", "target"):
        lines = (
            (prepare_dataset("multi30k", "en-de") / f"train.{field}").read_text().split("\n")[:-1]
        )
        chance = random.Random(0)
        with (folder / field).open("w") as stream:
            for _ in range(copies):
                stream.writelines(f"{line} {chance.randrange(10**4)}\n" for line in lines)
    return [f"data.train.{field}={folder / field}" for field in ("source", "target")]


def measure(copies: int) -> list[str]:
    with tempfile.TemporaryDirectory() as name:
        job = [*SEQTRAIN, "+recipe=translation", *MODEL, *write_corpus(Path(name), copies)]
        cells = [f"{29_000 * copies:,}"]
        for start in ("first", "second"):
            command = ["env", f"SEQTRAIN_CACHE={name}/cache", *job, f"run.dir={name}/{start}"]
            result = watch(command, until=lambda _, line: line.startswith("train, update 1,"))
            cells += [f"{result.lines[-1][0]:.0f}", f"{result.peak_mib:,.0f}"]
        size = sum(os.path.getsize(path) for path in Path(name, "cache").rglob("*"))
        return [*cells, f"{size / 2**20:,.0f}"]


head = ["Pairs", "First start, s", "Peak MiB", "Second start, s", "Peak MiB", "Cache, MiB"]
print_table(head, [measure(10), measure(100)])
planning = watch([sys.executable, "-c", PLAN])
print(f"100 million examples: {planning.lines[-1][1].strip()}, {planning.peak_mib:,.0f} MiB")
