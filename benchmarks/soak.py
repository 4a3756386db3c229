"""Interrupt a run with dropout many times, in many ways, and change its hardware in between.

Each update has to be recorded once, with the examples of an unbroken run. The first update after
each resume has to match what one process makes of the same checkpoint.
"""

import argparse
import random
import shutil
import signal
import subprocess
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import torch

import seqtrain
from seqtrain.errors import Interrupted
from seqtrain.store.run_folder import RunFolder
from tests.support import after_update, die, finish, rows, start, toy_job, wait_until

WAYS = ["SIGKILL of a rank", "SIGKILL of the launcher", "SIGTERM", "SIGHUP"]
SAME = ("update", "epoch", "examples", "target_tokens", "lr")
TOLERANCE = 1e-4


def newest(run: Path) -> int:
    return max(RunFolder(run).checkpoints(), default=0)


def train_here(job: list[str], run: Path, until: int) -> list[dict]:
    with after_update(until, die), suppress(Interrupted):
        seqtrain.train("translation", [*job[1:], f"run.dir={run}"])
    return rows(run, "train")


def interrupt(process: subprocess.Popen, way: str, chance: random.Random) -> None:
    ranks = psutil.Process(process.pid).children()
    if way == "SIGKILL of a rank" and ranks:
        chance.choice(ranks).kill()
        finish(process, 1)
    elif way.startswith("SIGKILL"):
        process.kill()
        finish(process, -signal.SIGKILL)
    else:
        process.send_signal(signal.Signals[way])
        finish(process, 128 + signal.Signals[way])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills, chance = parser.parse_args().kills, random.Random(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run, copy = folder / "run", folder / "copy"
        job = [
            *toy_job(folder, train=300), "model.dropout=0.2", "train.max_updates=100000",
            "train.save_every=3", "train.valid_every=20", "parallel.max_restarts=0",
            "schedule.warmup_updates=10",
        ]  # fmt: skip
        tally, worst = Counter(), 0.0
        for number in range(1, kills + 1):
            resumed = newest(run)
            shutil.rmtree(copy, ignore_errors=True)
            if resumed:
                shutil.copytree(run, copy, ignore=shutil.ignore_patterns("tensorboard"))
            expected = train_here(job, copy, resumed + 1)[resumed]

            ranks, kind = chance.choice([1, 2, 3]), chance.choice(["ddp", "fsdp"])
            process = start(*job, f"parallel.devices={ranks}", f"parallel={kind}", f"run.dir={run}")
            wait_until(lambda after=resumed: newest(run) > after, process, seconds=600)
            time.sleep(chance.random() / 10)
            way = chance.choice(WAYS if ranks > 1 else WAYS[1:])
            interrupt(process, way, chance)

            found = rows(run, "train")[resumed]
            worst = max(worst, *(abs(found[k] / expected[k] - 1) for k in ("loss", "grad_norm")))
            assert worst <= TOLERANCE, (found, expected)
            tally.update([way, f"{ranks} {kind}" if ranks > 1 else "one process"])
            tally["during a save"] += any(run.glob("**/*.partial"))
            print(
                f"{number}: {way} on {ranks} {kind}, after {resumed}; worst {worst:.1e}", flush=True
            )

        updates = newest(run) + 1
        ours, unbroken = (train_here(job, path, updates) for path in (run, folder / "unbroken"))
        assert [row["update"] for row in ours] == list(range(1, updates + 1))
        assert [[row[k] for k in SAME] for row in ours] == [
            [row[k] for k in SAME] for row in unbroken
        ]
        print(f"{kills} interruptions: {dict(sorted(tally.items()))}")
        print(
            f"Each of {updates:,} updates is recorded once, with the unbroken run's examples. The "
            f"first after each resume is within {worst:.1e} in loss and gradient norm."
        )


if __name__ == "__main__":
    main()
