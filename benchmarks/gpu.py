"""Training throughput with each fast path, beside a stock nn.Transformer loop. No downloads."""

import argparse
import logging
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from benchmarks.arithmetic import clock, matmul_rates
from benchmarks.watch import print_table, spread
from seqtrain.allocator import tune_memory
from seqtrain.config.compose import compose
from seqtrain.distributed.devices import Hardware
from seqtrain.distributed.group import Parallel
from seqtrain.engine.fast_path import keeping_compiled_code
from seqtrain.engine.proof import prove, sample_update
from seqtrain.engine.throughput import ProductCounter
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.assemble import LOWERED, assemble
from seqtrain.training.prepare import prepare


def write_corpus(folder: Path, pairs: int, words: int) -> list[str]:
    """Lengths spread like those of news text: a median of 24 tokens and a long tail."""
    chance = np.random.default_rng(0)
    source = chance.lognormal(np.log(24), 0.55, pairs).clip(2, 200)
    for field, lengths in (("source", source), ("target", source * chance.normal(1, 0.1, pairs))):
        lines = (" ".join(map(str, chance.integers(words, size=int(n) + 1))) for n in lengths)
        (folder / field).write_text("\n".join(lines))
    return [f"data.train.{field}={folder / field}" for field in ("source", "target")]


def stock_loop(ready, device: torch.device) -> Callable[[], int]:
    """Length-sorted padded batches, bfloat16 and fused AdamW: a careful user's own loop."""
    shape, corpus = ready.stored.config.model, ready.data.train
    layers = shape.encoder_layers, shape.decoder_layers
    body = nn.Transformer(
        shape.dim, shape.heads, *layers, shape.ffn_dim, batch_first=True, norm_first=True
    )
    for layer in [*body.encoder.layers, *body.decoder.layers]:  # the same dropout sites as ours
        layer.dropout = nn.Identity()
    for module in body.modules():
        if isinstance(module, nn.MultiheadAttention):
            module.dropout = 0.0
    table = nn.Embedding(len(ready.data.vocabulary["target"]), shape.dim)
    model = nn.ModuleList([body, table]).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    order = np.argsort(corpus.sizes, kind="stable")
    batches = np.array_split(order, corpus.sizes.sum() // ready.data.plan.tokens)
    chance = np.random.default_rng(0)

    def update() -> int:
        examples = corpus.examples(batches[chance.integers(len(batches))])
        source, target = (
            pad_sequence([torch.tensor(np.r_[1, e.ids[field], 2]) for e in examples], True).to(
                device
            )
            for field in ("source", "target")
        )
        causal = nn.Transformer.generate_square_subsequent_mask(target.shape[1] - 1, device)
        padding = source[:, 1:] == 0
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            states = body(
                table(source[:, 1:]), table(target[:, :-1]), tgt_mask=causal, tgt_is_causal=True,
                src_key_padding_mask=padding, memory_key_padding_mask=padding,
            )  # fmt: skip
            logits = states.flatten(0, 1) @ table.weight.T
            loss = F.cross_entropy(
                logits, target[:, 1:].flatten(), ignore_index=0, label_smoothing=0.1
            )
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return sum(len(example.ids["target"]) + 1 for example in examples)

    return update


def update_with(trainer, paths) -> int:
    for path in trainer.fast_paths:
        path.is_on = path in paths
    return trainer._update()[0].target_tokens


def interleaved(loops: dict, updates: int, device: torch.device) -> dict[str, list[float]]:
    """Target tokens a second in each round, of which the first warms up."""
    rates: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(4):
        for name, update in loops.items():
            started = clock(device)
            tokens = sum(update() for _ in range(updates))
            rates[name].append(tokens / (clock(device) - started))
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=100_000)
    parser.add_argument("--words", type=int, default=32_765)
    parser.add_argument("--updates", type=int, default=30)
    parser.add_argument("--matrix", type=int, help="the size that measures the card's own rate")
    parser.add_argument("--fast", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--stock", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("keys", nargs="*", help="such as optim=muon")
    options = parser.parse_intermixed_args()
    tune_memory()
    logging.basicConfig(format="%(message)s")  # for a path that is left off
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    with tempfile.TemporaryDirectory() as name:
        folder = RunFolder(Path(name))
        config = compose([
            "+recipe=translation", "vocab=word", "model=transformer_big", "model.dropout=0.1",
            "optim=adamw", "optim.lr=1e-4", "batch.tokens=25000", "train.max_updates=10000",
            *(["parallel.compile=true", "parallel.cuda_graphs=true"] if options.fast else []),
            *write_corpus(folder.path, options.pairs, options.words), *options.keys,
        ]).config  # fmt: skip
        ready = prepare(config, Hardware(device.type, 1))
        trainer = assemble(ready.stored, ready.data, folder, Parallel(device), folder / LOWERED)
    with keeping_compiled_code():
        prove(trainer)
        proven = [path for path in trainer.fast_paths if path.is_on and path.stage == "training"]
        loops = {"plain": partial(update_with, trainer, [])}
        for number, path in enumerate(proven, 1):
            loops[f"+ {path.name}"] = partial(update_with, trainer, proven[:number])
        if options.stock:
            loops["nn.Transformer"] = stock_loop(ready, device)
        rates = interleaved(loops, options.updates, device)

    peak = max(matmul_rates(device, options.matrix).values())
    with ProductCounter() as counter:
        for path in proven:
            path.is_on = False
        tokens = trainer.step.compute(sample_update(trainer)).target_tokens
    cost = counter.flops / tokens
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else "CPU"
    print(f"{hardware}: {peak / 1e12:.2f} TFLOP/s")
    rows = [[n, spread(r[1:]), f"{np.median(r[1:]) * cost / peak:.0%}"] for n, r in rates.items()]
    print_table(["Loop", "Target tokens/s", "Share of the matrix-product rate"], rows)


if __name__ == "__main__":
    main()
