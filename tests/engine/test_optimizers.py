import pytest
import torch
from torch import nn
from torch.testing import assert_close

from seqtrain.distributed.group import Parallel
from seqtrain.engine import muon
from seqtrain.engine.memory import container_limit
from seqtrain.engine.optimizers import SGD, AdamW
from seqtrain.engine.precision import Precision
from seqtrain.engine.schedule import (
    CosineConfig,
    InverseSqrtConfig,
    Limits,
    LinearConfig,
    ScheduleConfig,
)

CASES = {
    "adamw": (
        lambda p: AdamW(p, 0.9, 0.98, 0.1),
        lambda p: torch.optim.AdamW(p, 0.01, (0.9, 0.98), weight_decay=0.1),
        1e-5,
    ),
    "sgd": (
        lambda p: SGD(p, 0.9, 0.1),
        lambda p: torch.optim.SGD(p, 0.01, 0.9, weight_decay=0.1),
        1e-5,
    ),
    "muon": (  # torch's own works in bfloat16
        lambda p: muon.Muon(
            p,
            AdamW({}, 0.9, 0.98, 0),
            Parallel(torch.device("cpu")),
            Precision(),
            momentum=0.95,
            weight_decay=0.1,
        ),
        lambda p: torch.optim.Muon(p, 0.01, 0.1, 0.95, adjust_lr_fn="match_rms_adamw"),
        5e-2,
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("round_elements", [1, 10**6])
def test_steps_match_torchs_optimizer(name, round_elements, monkeypatch):
    monkeypatch.setattr(muon, "_ROUND_ELEMENTS", round_elements)
    torch.manual_seed(0)
    make_ours, make_theirs, tolerance = CASES[name]
    start = [torch.randn(shape) for shape in [(8, 24), (24, 8), (8, 8)]]
    ours, theirs = ([nn.Parameter(tensor.clone()) for tensor in start] for _ in range(2))
    optimizer, reference = make_ours({str(n): p for n, p in enumerate(ours)}), make_theirs(theirs)
    for _ in range(4):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = torch.randn_like(mine)
            other.grad = mine.grad.clone()
        optimizer.rehearse()
        optimizer.step(0.01)
        reference.step()
    for first, mine, other in zip(start, ours, theirs, strict=True):
        assert (mine - other).norm() <= tolerance * (other - first).norm()


@pytest.mark.parametrize(
    ("schedule", "expected"),
    [
        (
            LinearConfig(kind="linear", warmup_updates=None, decay_share=0.5, min_lr=0),
            {1: 0.2, 5: 1, 51: 1, 76: 0.5, 100: 0.02},
        ),
        (CosineConfig(kind="cosine", warmup_updates=0, min_lr=0), {1: 1, 51: 0.5}),
        (CosineConfig(kind="cosine", warmup_updates=0, min_lr=0.2), {1: 1, 51: 0.6, 101: 0.2}),
        (
            InverseSqrtConfig(kind="inverse_sqrt", warmup_updates=4, min_lr=0),
            {1: 0.25, 4: 1, 16: 0.5},
        ),
        (ScheduleConfig(kind="constant", warmup_updates=2), {1: 0.5, 100: 1}),
    ],
)
def test_schedules(schedule, expected):
    assert_close(
        {u: float(schedule.rate(1, u, (u - 1) / 100, u / 100)) for u in expected},
        {u: float(v) for u, v in expected.items()},
    )


def test_the_nearest_limit_counts():
    assert Limits(updates=100, epochs=4, minutes=1).progress(10, 1.0, 45) == 0.75


def test_the_lowest_limit_of_nested_control_groups_counts(tmp_path):
    (tmp_path / "job/step").mkdir(parents=True)
    (tmp_path / "job/memory.max").write_text("4000\n")
    (tmp_path / "job/step/memory.max").write_text("max\n")
    (tmp_path / "groups").write_text("3:cpu:/other\n0::/job/step\n")
    assert container_limit(tmp_path / "groups", tmp_path) == 4000


@pytest.mark.parametrize("world_size", [1, 2, 3, 8])
def test_each_rank_has_about_its_share_of_muons_work_on_transformer_big(world_size):
    rows = [3072, 1024, 4096] * 12 + [1024, 2048, 1024] * 6
    shapes = [torch.Size([n, 1024]) for n in rows] + [torch.Size([1024, 4096])] * 12
    named = {str(number): shape for number, shape in enumerate(shapes)}
    rounds = list(muon.plan_rounds(named, world_size))
    assert sorted(name for shares in rounds for share in shares for name in share) == sorted(named)
    waited = sum(max(sum(muon.cost(named[n]) for n in s) for s in shares) for shares in rounds)
    assert waited <= 1.15 * sum(map(muon.cost, shapes)) / world_size
    largest = max(sum(named[n].numel() for s in shares for n in s) for shares in rounds)
    assert largest < 0.6 * sum(shape.numel() for shape in shapes)
