"""Make each GPU that Slurm gives one rank of the run."""

import os
import re
from typing import Any

from seqtrain.distributed import devices
from seqtrain.distributed.config import ParallelConfig
from seqtrain.errors import UserError
from seqtrain.progress import count


def task_for_each_gpu(launcher: Any) -> dict[str, object]:
    """Return the keys of `hydra.launcher` to change.

    A job of one task needs none, because that task starts a rank for each GPU itself.
    """
    nodes, tasks = launcher.get("nodes", 1), launcher.get("tasks_per_node", 1)
    gpus = _gpus_per_node(launcher)
    if not gpus or nodes * tasks == 1:
        return {}
    if tasks not in (1, gpus) or _count(_options(launcher).get("gpus_per_task")) > 1:
        raise UserError(
            f"hydra.launcher: each node gets {gpus} GPUs for {count(tasks, 'task')}, and a task "
            f"uses one. Set hydra.launcher.gpus_per_node={gpus}, and remove any tasks_per_node "
            "and gpus_per_task."
        )
    if launcher.get("gpus_per_task"):  # it hides the GPUs from each other, which NCCL needs to see
        return {"tasks_per_node": gpus, "gpus_per_node": gpus, "gpus_per_task": "null"}
    return {"tasks_per_node": gpus}


def _options(launcher: Any) -> dict[str, Any]:
    further = launcher.get("additional_parameters") or {}
    return {**launcher, **{name.replace("-", "_"): value for name, value in further.items()}}


def _gpus_per_node(launcher: Any) -> int:
    options = _options(launcher)
    if options.get("gpus_per_node"):
        return _count(options["gpus_per_node"])
    if options.get("gpus_per_task"):
        return _count(options["gpus_per_task"]) * int(launcher.tasks_per_node)
    if options.get("gpus"):
        return _count(options["gpus"]) // int(launcher.nodes)
    resources = str(options.get("gres")).split(",")
    return sum(_count(resource) for resource in resources if resource.partition(":")[0] == "gpu")


def _count(gpus: object) -> int:
    """Slurm takes `8`, `a100:8` and `gpu:a100:8`, and no number means one."""
    number = re.search(r"(?:^|:)(\d+)$", str(gpus))
    return int(number[1]) if number else 1


def take_own_gpu(parallel: ParallelConfig) -> None:
    """In one task of several: fit torch's variables to the GPUs that Slurm really shows it."""
    gpus = 0 if parallel.device == "cpu" else devices.visible_gpus()
    tasks = int(os.environ["LOCAL_WORLD_SIZE"])
    if gpus == 1:
        os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
    elif gpus > tasks and parallel.devices == "auto":
        raise UserError(
            f"Slurm has given this node {gpus} GPUs, and only {tasks} would train. Set "
            f"hydra.launcher.gpus_per_node={gpus}, or parallel.devices={tasks} to leave them idle."
        )
