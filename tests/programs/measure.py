"""On every rank: the raw gradients and validation metrics of several jobs, saved for comparing."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch

from seqtrain.distributed.group import Parallel
from seqtrain.distributed.shards import whole
from seqtrain.engine.feeder import UpdateSpec
from tests.support import close_to, torchrun, trainer_for


def flat(tensors):
    return torch.cat([whole(tensor.detach()).flatten() for tensor in tensors]).cpu()


def measure(arguments, parallel=None):
    trainer = trainer_for(arguments, parallel)
    epoch, found = trainer.plan.epoch(1), {}
    for name, step in (("first", 0), ("last", len(epoch) - 1)):
        outcome = trainer.step.compute(UpdateSpec(epoch[step], (1, 1, step)))
        parameters = [p for p in trainer.replica.task.parameters() if p.requires_grad]
        gradient = flat(parameter.grad for parameter in parameters)
        found[name] = {
            "examples": len(epoch[step]),
            "gradient": gradient,
            **vars(outcome),
            "waited": 0,
        }
        if name == "first":
            trainer.step.release()
            trainer.replica.tune()
    with trainer.replica.unsharded() as task:
        found["valid"] = {
            n: trainer.evaluator(task, c, "").metrics for n, c in trainer.valid.items()
        }
    found["budgets"] = vars(trainer.step.token_limits)
    before = flat(parameters)
    trainer.optimizer.step(1e-3)
    found["step"] = flat(parameters) - before
    return found


def measure_on_ranks(folder, cases, numbers):
    """Return every rank's results, by the number of ranks and the rank."""
    (folder / "jobs.json").write_text(json.dumps(cases))
    for ranks in numbers:
        torchrun(ranks, "tests.programs.measure", folder, timeout=900)
    return {path.stem: torch.load(path) for path in sorted(folder.glob("*.pt"))}


def assert_same(found, expected, tolerance=1e-5):
    for update in ("first", "last"):
        ours, theirs = found[update], expected[update]
        norm = theirs["gradient"].double().norm().item()
        assert (ours["gradient"] - theirs["gradient"]).norm() <= tolerance * norm
        assert ours["grad_norm"] == pytest.approx(norm, rel=tolerance)
        assert ours["sums"] == pytest.approx(theirs["sums"], rel=tolerance)
        assert ours["counts"] == theirs["counts"]
        assert ours["target_tokens"] == theirs["target_tokens"]
    for name, metrics in expected["valid"].items():
        assert found["valid"][name] == close_to(metrics, tolerance)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    with Parallel.join("cpu", 2) as parallel:
        jobs = json.loads((folder / "jobs.json").read_text())
        results = {name: measure(arguments, parallel) for name, arguments in jobs.items()}
    torch.save(results, folder / f"{os.environ['WORLD_SIZE']}-{os.environ['RANK']}.pt")
