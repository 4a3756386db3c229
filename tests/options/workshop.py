"""Turn a case into arguments, with the files and the parent run that they name."""

import hashlib
from dataclasses import replace
from unittest import mock

import seqtrain
from seqtrain.engine.trainer import Trainer
from tests.jobs import ALL_JOBS, job_of, write_table
from tests.options.table import NEUTRAL, OF_THE_MODEL, OPTIONS, PLAIN

_COMMON = [
    "model.dropout=0.1", "optim.lr=1e-3", "train.max_epochs=null", "train.max_updates=null",
    "train.max_minutes=null", "train.patience=null", "train.valid_every=4",
    "train.save_every=2", "train.save_every_minutes=0.03", "train.keep_checkpoints=9",
]  # fmt: skip


def train(arguments):
    """The choice of the best model sees a loss that only rises, so that patience runs out."""
    recipe, *overrides = arguments
    evaluate = Trainer._evaluate

    def worsening(self, *sets):
        found = evaluate(self, *sets)
        return replace(found, metrics=found.metrics | {"loss": float(self.state.update)})

    with mock.patch.object(Trainer, "_evaluate", worsening):
        return seqtrain.train(recipe.removeprefix("+recipe="), overrides)


def on_one_plain_rank(case):
    return case | {option: PLAIN[option] for option in NEUTRAL}


class Workshop:
    def __init__(self, folder):
        self.folder = folder
        self._jobs = {}

    def arguments(self, case):
        job = case["job"]
        keys = [key for option, value in case.items() for key in OPTIONS[option][value]]
        names = {name: self.folder / f"{job}.{name}.jsonl" for name in ("train", "more")}
        names["part"] = "encoder" if job in ("lstm", "classifier") else "*[aA]tt*"
        arguments = [*self._job(job), *_COMMON]
        if any("{parent}" in key for key in keys):
            names["parent"] = self._parent(case)
        if case["vocabulary"] == "plug_in":  # which takes the place of the job's option
            arguments = [key for key in arguments if not key.startswith("vocab=")]
        return arguments + [key.format(**names) for key in keys]

    def _job(self, job):
        if job not in self._jobs:
            self._jobs[job] = job_of(job, self.folder, valid=4)
            write_table(self.folder / f"{job}.more.jsonl", ALL_JOBS[job][0](self.folder, 6, 2))
        return self._jobs[job]

    def _parent(self, case):
        parent = PLAIN | {option: case[option] for option in OF_THE_MODEL}
        run = self.folder / hashlib.sha256(repr(parent).encode()).hexdigest()[:12]
        if not run.exists():
            train([*self.arguments(parent), "train.max_updates=1", f"run.dir={run}"])
        return run
