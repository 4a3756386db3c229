"""Tokens a second, peak memory and time to the first update, in interleaved runs."""

import re
import statistics
import tempfile
from pathlib import Path

import torch

from benchmarks.arithmetic import flops_per_token, matmul_rates
from benchmarks.peers.trainers import UPDATE_LINES, target_tokens, throughput_command
from benchmarks.peers.workload import THROUGHPUT as WORK
from benchmarks.watch import print_table, spread, watch

WARM_UP = 3


def measure(name: str, updates: int) -> tuple[float, float, float, float]:
    reports = []

    def enough(seconds: float, line: str) -> bool:
        if re.search(UPDATE_LINES[name], line):
            reports.append((seconds, line))
        return len(reports) == updates

    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder, "run")
        peak_mib = watch(throughput_command(name, WORK, run), enough).peak_mib
        times, lines = zip(*reports, strict=True)
        tokens = target_tokens(name, run, lines)
    rate = sum(tokens[WARM_UP:]) / (times[-1] - times[WARM_UP - 1]) if updates > WARM_UP else 0
    return rate, statistics.mean(tokens), peak_mib, times[0]


def compare(names: list[str], rounds: int, updates: int = 23) -> None:
    measure("seqtrain", 1)  # fills its cache, as the others get their pieces ready made
    results = [{name: measure(name, updates) for name in names} for _ in range(rounds)]
    peaks = matmul_rates(torch.device("cpu"))
    shape = WORK.dim, WORK.ffn_dim, WORK.decoder_layers, WORK.pieces
    cost = flops_per_token(*shape, WORK.source_share)
    rows = []
    for name in names:
        rates, tokens, memory, start = zip(*(result[name] for result in results), strict=True)
        shares = (f"{statistics.median(rates) * cost / peak:.0%}" for peak in peaks.values())
        size = f"{statistics.mean(tokens):,.0f}"
        rows.append([name, spread(rates), *shares, size, spread(memory), spread(start, 1)])
    of_peaks = (f"Of {library}'s {peak / 1e9:.0f} GFLOP/s" for library, peak in peaks.items())
    head = ["Trainer", "Target tokens/s", *of_peaks, "Tokens an update", "Peak MiB", "Start, s"]
    print_table(head, rows)
