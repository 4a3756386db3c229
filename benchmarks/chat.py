"""Fine-tune SmolLM2 on the same chats with seqtrain and with TRL's SFTTrainer, in turns.

Both train all weights in float32 with fused AdamW, without recomputation, on the same eight chats
an update. TRL has to be installed. With `--ranks`, seqtrain runs sharded instead, for its memory.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from benchmarks.watch import SEQTRAIN, print_table, spread
from seqtrain.allocator import process_bytes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATS = 8
UPDATES = 4  # the first is not timed


def write_chats(source: Path, target: Path, table: Path) -> None:
    """Each asks for the translation of one to four lines."""
    pairs = zip(source.open(), target.open(), strict=True)
    with table.open("w") as file:
        for number in range(CHATS):
            asked, answer = map(
                "".join, zip(*(next(pairs) for _ in range(1 + number % 4)), strict=True)
            )
            prompt = [{"role": "user", "content": f"Translate into German:\n{asked.strip()}"}]
            completion = [{"role": "assistant", "content": answer.strip()}]
            print(json.dumps({"prompt": prompt, "completion": completion}), file=file)


def with_seqtrain(table: Path, *keys: str) -> dict:
    with tempfile.TemporaryDirectory(dir=table.parent) as run:
        keys = (f"data.train.path={table}", f"data.valid.path={table}", "data.valid.limit=2", *keys)
        keys += (f"batch.sentences={CHATS}", f"train.max_updates={UPDATES}", "train.log_every=1")
        command = [*SEQTRAIN, "+recipe=finetune_chat", f"model.name={MODEL}", f"run.dir={run}"]
        subprocess.run([*command, *keys], check=True, capture_output=True)
        rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    trained = [row for row in rows if row["split"] == "train"]
    return {
        "seconds": [b["seconds"] - a["seconds"] for a, b in pairwise(trained)],
        "mib": trained[-1]["memory_mib"],
        "losses": [row["loss"] for row in trained],
    }


def with_trl(table: Path) -> dict:
    command = [sys.executable, "-m", "benchmarks.chat", "--trl", table]
    return json.loads(subprocess.check_output(command, stderr=subprocess.DEVNULL).splitlines()[-1])


def train_with_trl(table: Path) -> None:
    import datasets
    import transformers
    import trl

    class Clock(transformers.TrainerCallback):
        def on_step_end(self, *_, **__) -> None:
            times.append(time.monotonic())

    times: list[float] = []
    settings = trl.SFTConfig(
        str(table.parent / "trl"), max_steps=UPDATES, per_device_train_batch_size=CHATS, bf16=False,
        gradient_checkpointing=False, use_cpu=True, logging_steps=1, save_strategy="no",
        report_to=[], model_init_kwargs={"dtype": "float32"},
    )  # fmt: skip
    chats = datasets.Dataset.from_list(list(map(json.loads, table.open())))
    trainer = trl.SFTTrainer(MODEL, settings, train_dataset=chats, callbacks=[Clock()])
    trainer.train()
    seconds = [b - a for a, b in pairwise(times)]
    losses = [row["loss"] for row in trainer.state.log_history if "loss" in row]
    print(json.dumps({"seconds": seconds, "mib": process_bytes("VmHWM") >> 20, "losses": losses}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", type=Path, nargs="*", help="English lines, and their German")
    parser.add_argument("--ranks", type=int, nargs="*", default=[])
    parser.add_argument("--trl", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.trl:
        train_with_trl(options.trl)
        return
    results: dict[str, list[dict]] = {}
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "chats.jsonl")
        write_chats(*options.files, table)
        for ranks in options.ranks:
            sharded = "parallel=fsdp", f"parallel.devices={ranks}"
            results[f"{ranks} ranks"] = [with_seqtrain(table, *sharded)]
        for _ in range(0 if options.ranks else 2):
            results.setdefault("seqtrain", []).append(with_seqtrain(table))
            results.setdefault("TRL", []).append(with_trl(table))
    rows = [
        [
            name,
            spread([1000 * seconds for run in runs for seconds in run["seconds"]]),
            f"{max(run['mib'] for run in runs):,}",
            " ".join(f"{loss:.5f}" for loss in runs[0]["losses"]),
        ]
        for name, runs in results.items()
    ]
    print_table(["", "ms an update", "Peak MiB of one process", "Losses"], rows)


if __name__ == "__main__":
    main()
