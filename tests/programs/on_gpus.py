"""Train, validate, resume and predict some jobs on the GPUs of this launch."""

import json
import os
import sys
from pathlib import Path

import torch

import seqtrain
from tests.support import rows

KEYS = [
    "model.dropout=0.1", "train.max_epochs=null", "schedule=constant", "schedule.warmup_updates=0",
    "optim.lr=1e-3", "train.valid_every=2",
]  # fmt: skip


def train(job, folder, *keys):
    recipe, *overrides = job
    overrides += [*KEYS, f"run.dir={folder}", *keys]
    return seqtrain.train(recipe.removeprefix("+recipe="), overrides)


def on_gpus(name, job, folder):
    for updates in (2, 3):
        run = train(job, folder / name, "parallel.device=cuda", f"train.max_updates={updates}")
    if os.environ.get("RANK", "0") != "0":
        return
    baseline = [0] if name != "joined" and any("model.name=" in key for key in job) else []
    assert [row["update"] for row in rows(run, "valid")] == [*baseline, 2, 3]
    assert "on cuda" in (run.dir / "train.log").read_text()
    if name != "blocks":  # a language model of plain text has no inputs
        table = Path(next(key for key in job if key.startswith("data.valid.path=")).split("=")[1])
        inputs = [json.loads(line) for line in table.read_text().splitlines()]
        os.chdir(table.parent)  # where any audio is
        devices = torch.cuda.device_count() if name == "transformer" else 1
        model = seqtrain.load(run, device="cuda", devices=devices)
        assert len(model.predict(inputs)) == len(inputs)


if __name__ == "__main__":
    jobs, folder = map(Path, sys.argv[1:])
    for name, job in json.loads(jobs.read_text()).items():
        on_gpus(name, job, folder)
