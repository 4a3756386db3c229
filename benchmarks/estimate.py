"""Count an update of Transformer big on fake CUDA tensors, plain and compiled. It needs no GPU."""
# ruff: noqa: E402

import argparse
import ctypes
import json
import tempfile
from pathlib import Path

from tests.simulated_gpu import build_shim

ctypes.CDLL(str(build_shim()))  # before torch looks for CUDA

import numpy as np
import torch
from torch import nn

from benchmarks.watch import print_table
from seqtrain.distributed.config import ParallelConfig
from seqtrain.distributed.group import Parallel
from seqtrain.engine.muon import Muon, layer_matrices
from seqtrain.engine.optimizers import AdamW
from seqtrain.engine.precision import Precision, autocast
from seqtrain.models.transformer import Transformer
from seqtrain.nn import dropout, loss, transfer
from seqtrain.nn.packed import KEYS, Packed
from seqtrain.training.fast_paths import attach_fast_paths
from tests.simulated_gpu import fake
from tests.simulated_gpu.inductor import Planner, build_kernel

FLOPS, BYTES = 700e12, 2.6e12  # in a second, on an H100
TILE = 128  # flash attention computes whole tiles, at about half the rate of a product
BIG = {"dim": 1024, "heads": 16, "ffn_dim": 4096, "encoder_layers": 6, "decoder_layers": 6}
WORDS, TOKENS = 32_000, 25_000


class Sizes(dict):
    """All that a model asks of a vocabulary."""

    shared = True


class Job(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = Transformer(
            Sizes(source=range(WORDS), target=range(WORDS)), dropout=0.1, **BIG
        )

    def forward(self, batch):
        source, target = batch
        return self.model.loss(source, target, target.ids, 0.1)


def lengths(seed: int, tokens: int = TOKENS) -> np.ndarray:
    """Spread like those of news text, longest first."""
    drawn = np.random.default_rng(seed).lognormal(np.log(24), 0.55, tokens).clip(2, 200)
    sizes = drawn.astype(int) + 1
    return -np.sort(-sizes[: np.searchsorted(sizes.cumsum(), tokens)])


def batch_of(sizes: np.ndarray, mode) -> list[Packed]:
    texts = [Packed.of([np.ones(n) for n in sizes], range(len(sizes))) for _ in range(2)]
    with mode:
        return transfer._mapped(texts, lambda t: torch.empty_like(t, device=fake.CARD))


def attention_seconds(sizes: np.ndarray) -> float:
    """The backward pass is 2.5 times the forward one."""
    uses = BIG["encoder_layers"] + 2 * BIG["decoder_layers"]
    products = 4 * BIG["dim"] * (np.ceil(sizes / TILE) ** 2).sum() * TILE**2
    return 3.5 * uses * products / (FLOPS / 2)


class Bench:
    def __init__(self) -> None:
        self.mode = fake.install()
        self.planner = Planner()
        torch.compile = self.planner.compile
        self.batch = batch_of(lengths(0), self.mode)
        with self.mode, fake.CARD:
            self.job = Job()
            levels = torch.empty(3 * KEYS, dtype=torch.int32)
            for parameter in self.job.parameters():
                parameter.grad = torch.zeros_like(parameter)
        dropout._levels = lambda _: levels
        options = ParallelConfig(
            kind="ddp", devices=1, device="cuda", precision="auto", compile=True, cuda_graphs=False,
            activation_checkpointing=False, max_restarts=0, timeout_minutes=1,
        )  # fmt: skip
        self.paths = attach_fast_paths(self.job, options, fake.CARD)

    def metered(self, work) -> fake.Meter:
        with self.mode, fake.Meter() as self.planner.meter:
            work()
        if failures := [path.failure for path in self.paths if path.failure]:
            raise RuntimeError(failures)
        return self.planner.meter

    def passes(self, batch) -> fake.Meter:
        def work() -> None:
            with autocast(fake.CARD, torch.bfloat16), dropout.forward_pass(0):
                total = self.job(batch)
            total.backward()

        return self.metered(work)

    def loss_alone(self) -> fake.Meter:
        """Through the job, which chooses the loss's kernel."""
        labels = self.batch[1].ids
        with self.mode:
            states = torch.empty(len(labels), BIG["dim"], device=fake.CARD, requires_grad=True)
        model = self.job.model
        model.loss = lambda *_: loss.linear_cross_entropy(
            states, model.output_weight(), labels, 0.1
        )
        try:
            return self.passes(self.batch)
        finally:
            del model.loss

    def optimizers(self) -> dict[str, fake.Meter]:
        model = self.job.model
        weights = dict(model.named_parameters())
        matrices = {name: p for name, p in weights.items() if id(p) in layer_matrices(model)}
        others = {name: p for name, p in weights.items() if name not in matrices}
        with self.mode:
            adamw, rest = (AdamW(some, 0.9, 0.98, 0.1) for some in (weights, others))
            setting = Parallel(fake.CARD), Precision(torch.bfloat16)
            muon = Muon(matrices, rest, *setting, momentum=0.95, weight_decay=0.1)
        return {
            "AdamW": self.metered(lambda: adamw.step(1e-3)),
            "Muon": self.metered(lambda: muon.step(1e-3)),
        }

    def column(self) -> dict[str, float]:
        self.passes(self.batch)  # which fills caches, and compiles
        passes = self.passes(self.batch)
        figures = {}
        for name, step in self.optimizers().items():
            totals = passes.totals + step.totals
            seconds = totals["flops"] / FLOPS + totals["bytes"] / BYTES
            seconds += attention_seconds(lengths(0))
            figures[f"GB moved outside products, {name}"] = totals["bytes"] / 1e9
            figures[f"Launches an update, {name}"] = totals["launches"]
            share = 100 * passes.totals["flops"] / FLOPS / seconds
            figures[f"Estimated share of 700 TFLOP/s in %, {name}"] = share
        logits = len(self.batch[1].ids) * WORDS
        figures["Bytes a logit in the loss"] = self.loss_alone().totals["bytes"] / logits
        figures["Activations, GB"] = passes.peak / 1e9
        return figures

    def graphs(self, batches: int) -> int:
        """Over batches of many sizes, and a validation. One layer of each kind is now enough."""
        del self.job.model.encoder.layers[1:], self.job.model.decoder.layers[1:]
        for seed in range(1, batches + 1):
            self.passes(batch_of(lengths(seed, TOKENS // seed), self.mode))
        with self.mode, torch.no_grad():
            self.job.model.eval()(*self.batch)
        return self.planner.graphs

    def build_kernels(self, architectures: list[int]) -> int:
        with tempfile.TemporaryDirectory() as folder:
            for number, kernel in enumerate(self.planner.kernels):
                for architecture in architectures:
                    file = Path(folder, f"kernel_{number}.py")
                    assert build_kernel(*kernel, architecture, file)
        return len(self.planner.kernels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=200, help="over which graphs are counted")
    parser.add_argument("--build", type=int, nargs="*", default=[], help="for cards such as 80 90")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    bench = Bench()
    plain = bench.column()
    for path in bench.paths:
        path.is_on = True
    compiled = bench.column()
    compiled["Graphs, each without a break"] = bench.graphs(options.batches)
    if options.build:
        compiled["Kernels that build"] = bench.build_kernels(options.build)
    if options.json:
        print(json.dumps({"plain": plain, "compiled": compiled}))
        return
    cells = (
        [f"{each[name]:,.4g}" if name in each else "" for each in (plain, compiled)]
        for name in compiled
    )
    rows = [[name, *row] for name, row in zip(compiled, cells, strict=True)]
    print_table([f"Big, {TOKENS:,} tokens", "Plain", "Compiled"], rows)


if __name__ == "__main__":
    main()
