"""Check this machine's GPUs within half an hour and with no downloads, and write one report."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from benchmarks.gpu import write_corpus
from benchmarks.watch import SEQTRAIN

ROOT = Path(__file__).parent.parent
TOLERANCE = 1e-3
SMALL = [
    "--words=8000", "--pairs=20000", "model.dim=128", "model.heads=4", "model.ffn_dim=384",
    "model.encoder_layers=4", "model.decoder_layers=2", "batch.tokens=2048",
]  # fmt: skip


class Failed(Exception):
    pass


class Check:
    """Each step returns its findings as Markdown, or raises `Failed`."""

    def __init__(self, folder: Path, small: bool) -> None:
        self.folder, self.small, self.deadline = folder, small, 0.0
        self.gpus = torch.cuda.device_count()
        self.ranks = self.gpus or 2
        self.updates = 12 if small else 20
        self.job = [
            *SEQTRAIN, "+recipe=translation", "vocab=word", "model.dropout=0.1", "optim=adamw",
            f"model.dim={16 if small else 256}", "model.encoder_layers=2", "model.decoder_layers=2",
            f"batch.tokens={200 if small else 4000}", "parallel.precision=float32",
            f"train.max_updates={self.updates}", "train.log_every=1", "train.save_every=2",
            "task.metrics=[]", "train.best_by=loss", "data.valid.limit=8",
            *write_corpus(folder, pairs=4000, words=1000),
        ]  # fmt: skip

    def run(self, command: list[str]) -> str:
        """At the deadline, a killed launcher takes its ranks with it."""
        try:
            done = subprocess.run(
                command, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
                timeout=max(1, self.deadline - time.monotonic()),
            )  # fmt: skip
        except subprocess.TimeoutExpired as late:
            raise Failed(f"Out of time.\n\n{_quoted((late.stdout or b'').decode())}") from None
        if done.returncode:
            raise Failed(_quoted(done.stdout))
        return done.stdout

    def training(self, name: str, ranks: int, *keys: str) -> list[str]:
        return [*self.job, f"run.dir={self.folder / name}", f"parallel.devices={ranks}", *keys]

    def difference(self, name: str, other: str) -> str:
        ours, theirs = (_curves(self.folder / run) for run in (name, other))
        if not len(ours) == len(theirs) == self.updates:
            raise Failed(f"{name} has {len(ours)} updates and {other} has {len(theirs)}.")
        worst = (torch.tensor(ours).double() / torch.tensor(theirs) - 1).abs().max().item()
        finding = f"`{name}` is within {worst:.1e} of `{other}` in losses and gradient norms."
        if not worst <= TOLERANCE:
            raise Failed(f"{finding} The limit is {TOLERANCE}.")
        return finding

    def cuda_tests(self) -> str:
        some = ["-k", "cudnn or draw"] if self.small else []
        pytest = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "--tb=short"]
        return _quoted(self.run([*pytest, *some]), lines=1)

    def one_device_beside_all(self) -> str:
        self.run(self.training("one", 1))
        findings = []
        for kind in ["ddp"] if self.small else ["ddp", "fsdp"]:
            self.run(self.training(kind, self.ranks, f"parallel={kind}"))
            findings.append(self.difference(kind, "one"))
        return " ".join(findings)

    def kill_and_resume(self) -> str:
        command, run = self.training("resumed", self.ranks), self.folder / "resumed"
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            while process.poll() is None and time.monotonic() < self.deadline:
                if any(run.glob("checkpoints/update-*")):
                    break
                time.sleep(0.002)
            process.kill()
        if "resuming after update" not in self.run(command):
            raise Failed("The run was not killed between its first checkpoint and its end.")
        return self.difference("resumed", "one")

    def throughput(self, *arguments: str) -> str:
        """Plain, compiled and with CUDA graphs."""
        command = [sys.executable, "-m", "benchmarks.gpu", *arguments]
        if self.small:
            command += ["--pairs=300", "--words=100", "--updates=1", "batch.tokens=200"]
            command += ["model.dim=16", "model.heads=2", "model.ffn_dim=16", "--matrix=64"]
            command += ["model.encoder_layers=1", "model.decoder_layers=1"]
            command += ["--no-fast"] if arguments else []
        return self.run(command)


def _curves(run: Path) -> list[list[float]]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return [[row["loss"], row["grad_norm"]] for row in rows if row["split"] == "train"]


def _quoted(output: str, lines: int = 60) -> str:
    return "\n".join(["```", *output.splitlines()[-lines:], "```"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--small", action="store_true", help="toy sizes, to try the script itself")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        os.environ.update(HF_HUB_OFFLINE="1", SEQTRAIN_CACHE=f"{name}/cache")
        check = Check(Path(name), options.small)
        if not (check.gpus or options.small):
            parser.error("torch sees no GPU. --small tries the steps on CPU ranks.")
        steps: dict[str, tuple[Callable[[], str], int]] = {  # with the second by which each ends
            "One device beside all": (check.one_device_beside_all, 150),
            "Kill and resume": (check.kill_and_resume, 240),
            "CUDA tests": (check.cuda_tests, 540),
            "Throughput, small": (partial(check.throughput, *SMALL), 900),
            "Throughput, big": (check.throughput, 1500),
            "Throughput, big with Muon": (
                partial(check.throughput, "--no-stock", "optim=muon"),
                1790,
            ),
        }
        started, table, details, failures = time.monotonic(), [], [], 0
        for title, (step, end) in steps.items():
            print(f"{title} ...", flush=True)
            began = time.monotonic()
            check.deadline = began + 900 if options.small else started + end
            try:
                verdict, findings = "passed", step()
            except (Failed, OSError) as failure:
                verdict, findings, failures = "FAILED", str(failure), failures + 1
            table.append(f"| {title} | {verdict} | {time.monotonic() - began:.0f} |")
            details += ["", f"## {title}", "", findings]
    cards = [torch.cuda.get_device_name(number) for number in range(check.gpus)]
    hardware = f"{', '.join(cards) or 'No GPU'}; torch {torch.__version__}"
    summary = ["# GPU check", "", hardware, "", "| Step | Result | Seconds |", "|---|---|---|"]
    options.report.write_text("\n".join([*summary, *table, *details, ""]))
    print(*summary, *table, f"\nThe whole report is in {options.report}", sep="\n")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
