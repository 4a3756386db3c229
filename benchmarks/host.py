"""The host's work beside a GPU's: preparing batches, summing gradients, and sharing Muon's step."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import torch
from torch.nn.parallel import DistributedDataParallel

from benchmarks.gpu import write_corpus
from benchmarks.watch import print_table, spread
from seqtrain.allocator import tune_memory
from seqtrain.distributed.group import Parallel
from seqtrain.engine.feeder import UpdateSpec
from tests.support import torchrun, trainer_for

JOB = ["+recipe=translation", "vocab=word", "model.dropout=0.1", "parallel.device=cpu"]


def milliseconds(work) -> float:
    started = time.perf_counter()
    work()
    return 1000 * (time.perf_counter() - started)


def data_work(folder: Path) -> None:
    """What the training thread does for 25,000 tokens, with and without the thread ahead of it."""
    keys = ["model.dim=8", "batch.tokens=25000", *write_corpus(folder, 30_000, 1000)]
    trainer = trainer_for(JOB + keys)
    feeder, task, epoch = trainer.step.feeder, trainer.replica.task, trainer.plan.epoch(1)
    times: dict[str, list[float]] = {"Prepared ahead": [], "On the training thread alone": []}
    for step in range(len(epoch) - 1):
        spec = UpdateSpec(epoch[step], (1, 1, step))

        def take(spec=spec) -> None:
            share = feeder.take(spec, 65_536)
            task.counts(share.examples)
            task.target_tokens(share.examples)

        times["On the training thread alone"].append(milliseconds(take))
        asking = milliseconds(lambda spec=spec: feeder.prefetch(spec, 65_536))
        time.sleep(0.05)  # the update before
        times["Prepared ahead"].append(asking + milliseconds(take))
    print_table(["Data work", "ms"], [[name, spread(values, 1)] for name, values in times.items()])


def on_two_ranks(folder: Path) -> None:
    """A small batch for a large model, so that summing the gradients is much of the time."""
    keys = ["model=transformer_base", "model.dim=256", "model.ffn_dim=1024", "batch.sentences=4"]
    keys += [f"data.train.{field}={folder / field}" for field in ("source", "target")]
    with Parallel.join("cpu", 5) as parallel:
        ours, alone = trainer_for(JOB + keys, parallel), trainer_for(JOB + keys)
        stock = DistributedDataParallel(
            trainer_for(JOB + keys).replica.task, gradient_as_bucket_view=True
        )
        batch = stock.module.collate(ours.step.corpus.examples([parallel.rank], (1,)))

        def own_buckets() -> None:
            ours.replica.begin()
            ours.replica.backward(ours.replica.task(batch)["cross_entropy"], last=True)
            ours.replica.finish()

        def stock_buckets() -> None:
            stock.zero_grad()
            stock(batch)["cross_entropy"].backward()

        own_buckets()
        ours.replica.tune()
        loops = {
            "Forward, backward and sum: seqtrain": own_buckets,
            "The same: DistributedDataParallel": stock_buckets,
            "Muon's step, shared": lambda: ours.optimizer.step(0),
            "Muon's step, all on each rank": lambda: alone.optimizer.step(0),
        }
        times: dict[str, list[float]] = {name: [] for name in loops}
        alone.replica.task(batch)["cross_entropy"].backward()
        for _ in range(14):
            for name, loop in loops.items():
                parallel.gather(None)
                times[name].append(milliseconds(loop))
        if parallel.is_main:
            rows = [[name, spread(values[2:])] for name, values in times.items()]
            (folder / "rows").write_text("\n".join("\t".join(row) for row in rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help=argparse.SUPPRESS)
    given = parser.parse_args().folder
    tune_memory()
    torch.set_num_threads(1)
    if "RANK" in os.environ:
        on_two_ranks(given)
    else:
        with tempfile.TemporaryDirectory() as name:
            data_work(Path(name))
            torchrun(2, "benchmarks.host", name, env={"GLOO_SOCKET_IFNAME": "lo"})
            lines = (Path(name) / "rows").read_text().splitlines()
            print_table(["Two gloo ranks", "ms"], [line.split("\t") for line in lines])
