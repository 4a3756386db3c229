"""On every rank: the raw gradients and validation metrics of several jobs, saved for comparing."""

import json
import os
import sys
from pathlib import Path

import torch

from seqtrain.engine.gradients import Work
from seqtrain.engine.parallel import Parallel, whole
from tests.support import trainer_for


def measure(arguments, parallel=None):
    trainer = trainer_for(arguments, parallel)
    epoch, found = trainer.plan.epoch(1), {}
    for name, step in (("first", 0), ("last", len(epoch) - 1)):
        outcome = trainer.gradients.compute(Work(epoch[step], (1, 1, step)))
        parameters = [p for p in trainer.replica.task.parameters() if p.requires_grad]
        gradient = torch.cat([whole(parameter.grad).flatten() for parameter in parameters]).cpu()
        found[name] = {"examples": len(epoch[step]), "gradient": gradient, **vars(outcome)}
    with trainer.replica.unsharded() as task:
        found["valid"] = {
            n: trainer.evaluator(task, c, "").metrics for n, c in trainer.valid.items()
        }
    found["budgets"] = vars(trainer.gradients.budgets)
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with Parallel.join("cpu", 2) as parallel:
        jobs = json.loads((folder / "jobs.json").read_text())
        results = {name: measure(arguments, parallel) for name, arguments in jobs.items()}
    torch.save(results, folder / f"{os.environ['WORLD_SIZE']}-{os.environ['RANK']}.pt")
