import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from seqtrain.engine.feeder import UpdateSpec
from seqtrain.nn.dropout import Dropout, forward_pass
from seqtrain.nn.packed import Layout
from seqtrain.nn.padded_dropout import keyed_dropout
from seqtrain.nn.transfer import to_device
from tests.support import trainer_for


def masks(lengths, seeds, uses=1, number=0):
    dropout, layout = Dropout(0.3), Layout.of(lengths, seeds)
    with forward_pass(number):
        return [dropout(torch.ones(sum(lengths), 64), layout) > 0 for _ in range(uses)]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("adds", [False, True])
def test_values_and_gradients_are_those_of_multiplying_by_the_mask(device, adds):
    layout = to_device(Layout.of([200, 133], [1, 2]), torch.device(device))
    x, residual = (torch.randn(333, 64).to(device).requires_grad_() for _ in range(2))
    with forward_pass(0):
        fast = Dropout(0.3)(x, layout, residual if adds else None)
    plain = x * masks([200, 133], [1, 2])[0].to(device) / 0.7 + adds * residual
    upstream = torch.randn_like(x)
    ours, theirs = (
        [y, *torch.autograd.grad(y, [x, residual][: 1 + adds], upstream)] for y in (fast, plain)
    )
    assert_close([t.cpu() for t in ours], [t.cpu() for t in theirs])
    assert Dropout(0.3).eval()(x, layout) is x


def test_masks_drop_their_share_and_are_independent_of_each_other():
    first, second = masks([1000, 1000], [5, 6], uses=2)
    assert first.float().mean().item() == pytest.approx(0.7, abs=0.005)
    assert first.float().mean(0).min() > 0.66  # no channel is unlucky
    pairs = {
        "uses": (first, second),
        "passes": (first, masks([1000, 1000], [5, 6], number=1)[0]),
        "examples": (first[:1000], first[1000:]),
        "positions": (first[1:], first[:-1]),
        "channels": (first[:, 1:], first[:, :-1]),
    }
    for name, (one, other) in pairs.items():
        assert (one & other).float().mean().item() == pytest.approx(0.49, abs=0.01), name


def test_an_example_has_the_same_masks_in_any_batch_packed_or_padded():
    together, alone = masks([4, 9, 2], [7, 8, 9], uses=2), masks([9], [8], uses=2)
    assert all(torch.equal(a[4:13], b) for a, b in zip(together, alone, strict=True))
    with forward_pass(0):
        padded = Dropout(0.3)(torch.ones(3, 9, 64), Layout.of([4, 9, 2], [7, 8, 9]))
    assert torch.equal(padded[1] > 0, alone[0])


def test_dropout_says_how_to_give_it_seeds():
    with pytest.raises(ValueError, match=r"e\.seed"):
        masks([3], None)


@pytest.mark.parametrize("kind", ["causal", "bool", "additive", "grouped"])
def test_spelt_out_attention_is_torchs(kind):
    torch.manual_seed(0)
    q, k, v = torch.randn(3, 2, 4, 5, 8)
    options = {
        "causal": {"is_causal": True},
        "bool": {"attn_mask": torch.tensor([[True, True, False, True, False]]), "scale": 0.5},
        "additive": {"attn_mask": torch.randn(2, 4, 5, 5)},
        "grouped": {"enable_gqa": True},
    }[kind]
    if kind == "grouped":
        k, v = k[:, :2], v[:, :2]
    plain = F.scaled_dot_product_attention(q, k, v, **options)
    with keyed_dropout(np.array([1, 2], np.uint64), torch.device("cpu")):
        assert_close(F.scaled_dot_product_attention(q, k, v, dropout_p=1e-9, **options), plain)
        dropped = F.scaled_dot_product_attention(q, k, v, dropout_p=0.5, **options)
    assert not torch.allclose(dropped, plain)


def test_a_second_pass_has_new_masks_unless_the_task_resets_torchs_generator(job, monkeypatch):
    trainer, losses = trainer_for([*job, "model.dropout=0.3"]), []

    def backward(update):
        state = torch.get_rng_state()
        losses.extend(update.forward(0)["cross_entropy"].item() for _ in range(2))
        torch.set_rng_state(state)
        losses.append(update.forward(0)["cross_entropy"].item())
        return []

    monkeypatch.setattr(trainer.replica.task, "backward", backward)
    for update in (0, 1):
        trainer.step.compute(UpdateSpec(np.arange(5), (1, 1, update)))
    assert losses[0] == losses[2] != losses[1]
    assert losses[3] not in losses[:3]
