"""Count the operators and host syncs of an update and of a decoding step, on the simulated GPU.

Run it as: python -m tests.simulated_gpu H100 python -m benchmarks.counts
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch

from benchmarks.gpu import write_corpus
from benchmarks.watch import print_table
from seqtrain.distributed.group import Parallel
from seqtrain.engine.precision import autocast
from tests.simulated_gpu.tensors import operators, syncs
from tests.support import trainer_for

UPDATES = {"AdamW": ["optim=adamw"], "Muon": ["optim=muon"]}
SEARCHES = {
    "beam": ["decode.beam_size=5"],
    "beam without repeats": ["decode.beam_size=5", "decode.no_repeat_ngram=2", "decode.prefix=1"],
    "greedy": ["decode.beam_size=1"],
    "sampling": ["decode.sample=true", "decode.top_k=20", "decode.top_p=0.9"],
}


def counted(work) -> tuple[int, int]:
    operators.clear()
    syncs.clear()
    work()
    return operators.total(), syncs.total()


def count_update(trainer) -> tuple[int, int]:
    trainer._update()  # the first one fills caches, and finds the scale of float16
    return counted(trainer._update)


def count_step(trainer) -> tuple[float, float]:
    """What a whole search costs, over its steps."""
    task, steps = trainer.replica.task.eval(), []
    task.model.decoder.norm.register_forward_hook(lambda *_: steps.append(None))
    with torch.no_grad(), autocast(task.device, trainer.step.precision.dtype):
        totals = counted(lambda: task.predict(trainer.step.corpus.examples(range(8))))
    return totals[0] / len(steps), totals[1] / len(steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--lines", action="store_true", help="list the last update's, by line")
    options = parser.parse_args()
    parallel, found = Parallel(torch.device("cuda", 0)), {}
    with tempfile.TemporaryDirectory() as folder:
        job = [
            "+recipe=translation", "vocab=word", "model=transformer_base", "model.dim=32",
            "model.heads=2", "model.ffn_dim=128", "model.dropout=0.1", "batch.sentences=40",
            "decode.max_length=20", *write_corpus(Path(folder), pairs=200, words=300),
        ]  # fmt: skip
        for name, keys in UPDATES.items():
            found[f"Update, {name}"] = count_update(trainer_for(job + keys, parallel))
        for (line, operator), number in sorted(operators.items()) if options.lines else ():
            print(line, operator, number)
        for name, keys in SEARCHES.items():
            found[f"Step, {name}"] = count_step(trainer_for(job + keys, parallel))
    if options.json:
        print(json.dumps(found))
    else:
        rows = [[name, f"{ops:,.0f}", f"{waits:.3g}"] for name, (ops, waits) in found.items()]
        print_table([torch.cuda.get_device_name(), "Operators", "Host syncs"], rows)


if __name__ == "__main__":
    main()
