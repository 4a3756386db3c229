"""Each fast path against the obvious PyTorch code, in values and gradients."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from seqtrain.engine import muon
from seqtrain.nn import linear, loss
from seqtrain.nn.attention import _attend_flash, attend
from seqtrain.nn.kv_cache import KVCache
from seqtrain.nn.packed import Layout, Packed
from seqtrain.nn.positions import angles, rotate, rotations
from seqtrain.nn.soft_targets import SoftTargets, soft_loss
from seqtrain.nn.transfer import to_device

SETUPS = [
    ("cpu", torch.float32, 1e-5),
    ("cpu", torch.bfloat16, 3e-2),
    pytest.param("cuda", torch.float32, 1e-4, marks=pytest.mark.gpu),
    pytest.param("cuda", torch.bfloat16, 3e-2, marks=pytest.mark.gpu),
]


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def assert_same_function(fast, plain, inputs, tolerance):
    upstream = torch.randn_like(plain)
    results = [
        [y.float(), *torch.autograd.grad(y.float(), inputs, upstream)] for y in (fast, plain)
    ]
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


@pytest.mark.parametrize(("device", "dtype", "tolerance"), SETUPS)
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_fused_loss(device, dtype, tolerance, smoothing, monkeypatch):
    monkeypatch.setitem(loss._CHUNK_ELEMENTS, device, 1)
    states, weight = (torch.randn(n, 8, device=device, requires_grad=True) for n in (150, 31))
    labels = torch.randint(31, (150,), device=device)
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        fast = loss.linear_cross_entropy(states, weight, labels, smoothing)
    plain = F.cross_entropy(states @ weight.T, labels, label_smoothing=smoothing, reduction="sum")
    assert_same_function(fast, plain, [states, weight], tolerance)


@pytest.mark.parametrize(("device", "dtype", "tolerance"), SETUPS)
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("sequences", [3, 40])
def test_packed_attention(device, dtype, tolerance, causal, sequences):
    q_lengths = torch.randint(1, 9, (sequences,)).tolist()
    k_lengths = q_lengths if causal else torch.randint(1, 9, (sequences,)).tolist()
    lengths = q_lengths, k_lengths, k_lengths
    inputs = [torch.randn(sum(n), 2, 16, device=device, requires_grad=True) for n in lengths]
    layouts = to_device([Layout.of(q_lengths), Layout.of(k_lengths)], torch.device(device))
    fast = attend(*(x.to(dtype) for x in inputs), *layouts, causal)
    plain = []
    for q, k, v in zip(*(x.split(n) for x, n in zip(inputs, lengths, strict=True)), strict=True):
        scores = torch.einsum("qhd,khd->hqk", q, k) / 4
        if causal:
            scores = scores + torch.full_like(scores, -torch.inf).triu(1)
        plain.append(torch.einsum("hqk,khd->qhd", scores.softmax(2), v).flatten(1))
    assert_same_function(fast, torch.cat(plain), inputs, tolerance)


@pytest.mark.parametrize(("device", "dtype", "tolerance"), SETUPS)
def test_log_probabilities_in_place(device, dtype, tolerance):
    states, weight = (torch.randn(n, 8, device=device) for n in (9, 5000))
    with torch.autocast(device, dtype, enabled=dtype != torch.float32):
        fast = loss.log_probs_of(states, weight)
    assert_close(fast, F.log_softmax(states @ weight.T, 1), atol=10 * tolerance, rtol=0)


@pytest.mark.parametrize("width", [1, 5, 20])
def test_the_past_of_a_search_is_that_of_selecting_and_joining(width):
    """For long enough that slots are dropped, and with sentences that end on the way."""
    generator, sentences, now = torch.Generator().manual_seed(0), 4, 1
    past, plain = KVCache(sentences, torch.device("cpu")), torch.empty(2, 2, sentences, 2, 0, 4)
    for step in range(90):
        queries, *newest = torch.randn(3, 2, sentences * now, 2, 4, generator=generator)
        plain = torch.cat([plain, torch.stack(newest, 1)[..., None, :]], 4)
        past.advance()
        for layer in range(2):
            found = past.attend(queries[layer], newest[0][layer], newest[1][layer])
            expected = F.scaled_dot_product_attention(queries[layer][:, :, None], *plain[layer])
            assert_close(found, expected.flatten(1))
        kept = torch.arange(1, sentences) if step in (0, 40) else torch.arange(sentences)
        rows = (
            kept[:, None] * now + torch.randint(now, (len(kept), width), generator=generator)
        ).flatten()
        past.select(rows, kept if len(kept) < sentences else None)
        plain, sentences, now = plain[:, :, rows], len(kept), width
    assert width != 5 or past._mask.shape[2] < 250  # of 450 slots


@pytest.mark.parametrize("late", [False, True])
@pytest.mark.parametrize(("consistency", "taught"), [(1.5, 0), (0, 0.3), (2, 1)])
def test_soft_targets_equal_plain_pytorch(monkeypatch, consistency, taught, late):
    monkeypatch.setitem(loss._CHUNK_ELEMENTS, "cpu", 1)
    torch.manual_seed(0)
    weight, labels = torch.randn(50, 16, requires_grad=True), torch.randint(50, (150,))
    passes = [
        torch.randn(150, 16) * 0.3 + late * weight[labels].detach()
        for _ in range(1 + bool(consistency))
    ]
    passes = [states.requires_grad_() for states in passes]
    teacher = torch.randn(150, 50).log_softmax(1)
    targets = SoftTargets(
        labels=labels,
        smoothing=0.1,
        consistency=consistency,
        teacher=teacher.split(41),
        teacher_weight=taught,
    )
    found = soft_loss(passes, weight, targets)

    def divergence(first, second):
        return F.kl_div(second, first, log_target=True, reduction="sum")

    own = [(states @ weight.T).log_softmax(1) for states in passes]
    labelled = sum(F.cross_entropy(p, labels, label_smoothing=0.1, reduction="sum") for p in own)
    expected = {
        "cross_entropy": (1 - taught) * labelled / len(own),
        "consistency": consistency
        / 2
        * (divergence(own[0], own[-1]) + divergence(own[-1], own[0])),
        "teacher": taught * sum(divergence(teacher, p) for p in own) / len(own),
    }
    assert_close(found, expected, rtol=1e-4, atol=1e-3)
    ours, plain = (
        torch.autograd.grad(sum(t.values()), [weight, *passes]) for t in (found, expected)
    )
    assert_close(ours, plain, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("causal", [False, True])
def test_this_torch_takes_the_call_of_flash_attention(causal):
    """Shapes alone, so that it needs no GPU."""
    layout = to_device(Layout.of([5, 2]), torch.device("meta"))
    q = torch.empty(7, 2, 16, dtype=torch.bfloat16, device="meta", requires_grad=True)
    mixed = _attend_flash(q, q, q, layout, layout, causal)
    assert mixed.shape == torch.autograd.grad(mixed.sum(), q)[0].shape == q.shape


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_products_through_onednn(monkeypatch):
    matrices = torch.randn(2, 96, 120)
    monkeypatch.setattr(muon, "prefers_onednn", lambda: False)
    batched = muon.orthogonalize(matrices)
    for module in (linear, muon):
        monkeypatch.setattr(module, "prefers_onednn", lambda: True)
    monkeypatch.setattr(linear, "_LEAST_WORK", 0)
    assert_close(muon.orthogonalize(matrices), batched, atol=1e-4, rtol=0)
    for shape, width in (((9, 8), 20), ((3, 5, 20), 8)):
        layer, x = linear.Linear(shape[-1], width), torch.randn(shape, requires_grad=True)
        plain = F.linear(x, layer.weight, layer.bias)
        assert_same_function(layer(x), plain, [x, *layer.parameters()], 1e-5)
    test_fused_loss("cpu", torch.float32, 1e-5, 0.1, monkeypatch)


@pytest.mark.parametrize("compiling", [False, True])
def test_rotation(compiling, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: compiling)
    x, places = torch.randn(5, 2, 8, requires_grad=True), torch.arange(5) * 7
    phase = angles(places, 8)[:, None]
    a, b = x[..., 0::2], x[..., 1::2]
    plain = torch.stack([a * phase.cos() - b * phase.sin(), a * phase.sin() + b * phase.cos()], -1)
    assert_same_function(rotate(x, rotations(places, 8)), plain.flatten(2), [x], 1e-6)


def test_every_tensor_of_a_batch_is_moved_but_for_the_bands_that_only_a_cpu_wants():
    packed = Packed.of([[1, 2]] * 40, seeds=range(40))
    assert packed.layout.bands
    moved, number = to_device({"parts": [packed, 3]}, torch.device("meta"))["parts"]
    assert moved.ids.is_meta
    assert moved.layout.keys.is_meta
    assert (moved.layout.bands, number) == ((), 3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("smoothing", [0.0, 0.1])
@pytest.mark.parametrize("margin", [10.0, 13.0])  # the label has a probability of 0.99 or 0.9995
def test_fused_loss_late_in_training_is_as_good_as_autocasts(device, dtype, smoothing, margin):
    weight = F.normalize(torch.randn(200, 128)).to(device).requires_grad_()
    labels = torch.randint(200, (150,)).to(device)
    states = (margin * weight[labels]).detach().requires_grad_()

    def plain():
        logits = states @ weight.T
        return F.cross_entropy(logits.float(), labels, label_smoothing=smoothing, reduction="sum")

    def results(value):
        return [value, *torch.autograd.grad(value, [states, weight])]

    exact = results(plain())
    with torch.autocast(device, dtype):
        values = loss.linear_cross_entropy(states, weight, labels, smoothing), plain()
    for ours, autocasts, right in zip(*map(results, values), exact, strict=True):
        allowed = 1.5 * (autocasts - right).norm() + 2e-3 * right.norm()
        assert (ours - right).norm() <= allowed
