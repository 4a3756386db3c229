import re

import pytest
import torch

import seqtrain
from seqtrain.config.plugins import named_code
from seqtrain.nn.packed import Packed
from seqtrain.nn.predictions import Logits, States
from seqtrain.nn.soft_targets import SoftTargets
from tests.support import assert_same_run, final_weights, hungry, trainer_for


@torch.no_grad()
def test_the_decoder_does_not_see_later_tokens(job):
    model, source = trainer_for(job).replica.task.model.eval(), Packed.of([[3, 4, 2]])
    first, second = (model(source, Packed.of([[1, 5, 6, last]])) for last in (7, 8))
    torch.testing.assert_close(first[:3], second[:3])
    assert not torch.allclose(first[3], second[3])


@torch.no_grad()
def test_a_new_model_looks_at_the_source_near_each_target_position(job):
    model = trainer_for([*job, "model.dim=128", "model.heads=4"]).replica.task.model.eval()
    random = torch.Generator().manual_seed(0)
    source, target = (
        Packed.of(torch.randint(3, 9, (50, 20), generator=random).tolist()) for _ in range(2)
    )
    attention = model.source_attention(source, target).mean(0)
    near = (torch.arange(20)[:, None] - torch.arange(20)).abs() <= 1
    assert attention[near].mean() > 2 * attention[~near].mean()


OWN = "tests.plugins.research"
VASWANI = [
    "model.positions=sinusoidal", "model.norm_position=post", "model.init=xavier",
    "model.ffn_bias=true",
]  # fmt: skip


def test_an_empty_subclass_is_the_built_in_bit_for_bit(job, cli):
    keys = [*job, "model.dropout=0.1", "train.max_updates=3"]
    cli(*keys, "run.dir=built_in")
    cli(*keys, f"model._target_={OWN}.Same", "run.dir=same")
    assert_same_run("same", "built_in")


def test_replaced_attention_that_does_the_same_gives_the_same(job):
    source, target = Packed.of([[3, 4, 2], [5, 2]]), Packed.of([[1, 5], [1, 6, 7]])
    ours, theirs = (
        trainer_for([*job, *keys]).replica.task.model(source, target)
        for keys in ([], [f"model.attention._target_={OWN}.PlainAttention"])
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "keys",
    [
        VASWANI,
        ["model.positions=learned", "model.tie_embeddings=false"],
        [f"model.attention._target_={OWN}.Alibi"],
        *([f"model._target_={OWN}.{name}"] for name in ("Gated", "ChangedLayers", "WithBias")),
    ],
    ids=lambda keys: keys[0],
)
@torch.no_grad()
def test_a_search_computes_what_training_does(job, keys):
    trainer = trainer_for([*job, *keys])
    examples = sorted(trainer.valid[None].spread(4), key=lambda example: -example.size)
    assert trainer.replica.task.eval().decoding_gap(examples) < 1e-4


@torch.no_grad()
def test_the_post_norm_encoder_layer_is_torchs(job):
    model = trainer_for([*job, *VASWANI, "model.heads=2", "model.ffn_dim=8"]).replica.task.model
    ours = model.encoder.layers[0]
    theirs = torch.nn.TransformerEncoderLayer(16, 2, 8, 0.0)
    theirs.self_attn.in_proj_weight, theirs.self_attn.out_proj.weight = ours.attention.parameters()
    theirs.linear1, theirs.linear2 = ours.ffn.up, ours.ffn.down
    x = torch.randn(5, 16)
    torch.testing.assert_close(ours(x, Packed.of([[3] * 5]).layout, None), theirs(x))


def test_nested_targets_are_built_and_a_recipes_keys_reach_a_class(job, tmp_path):
    keys = [f"model.feed_forward._target_={OWN}.FeedForward"]
    keys.append("model.feed_forward.activation._target_=torch.nn.SiLU")
    layer = trainer_for([*job, *keys]).replica.task.model.decoder.layers[0]
    assert isinstance(layer.ffn.net[1], torch.nn.SiLU)
    (tmp_path / "mine.yaml").write_text("model: {dim: 12, encoder_layers: 1}")
    rest = [key for key in job[1:] if not key.startswith("model.")]
    model = trainer_for(
        ["+recipe=mine.yaml", *rest, f"model._target_={OWN}.Stock"]
    ).replica.task.model
    assert model.network.embedding.embedding_dim == 12


def test_code_in_a_list_needs_trust_too():
    assert named_code({"model.parts": [{"a": {"_target_": "os.getcwd"}}]}) == ["os.getcwd"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Stock", "Masked"])
def test_a_plain_module_learns_the_same_in_any_micro_batches(job, cli, name):
    keys = [key for key in job if not key.startswith("model.")]
    keys += [f"model._target_={OWN}.{name}", "train.max_updates=3", "task.metrics=[chrf]"]
    cli(*keys, "optim=sgd", "run.dir=whole")
    cli(*keys, "optim=sgd", "batch.micro_tokens=9", "run.dir=parts")
    assert_same_run("parts", "whole", 1e-4)
    assert type(seqtrain.load("whole", trust=True).module).__name__ == name


def test_logits_have_the_soft_losses_of_states():
    torch.manual_seed(0)
    weight, *passes = (torch.randn(7, 4, requires_grad=True) for _ in range(3))
    teacher = [torch.randn(7, 7).log_softmax(1)]
    targets = SoftTargets(
        labels=torch.arange(7), smoothing=0.1, consistency=2, teacher=teacher, teacher_weight=0.3
    )
    found = [
        States(passes[0], weight).soft_loss(passes[1:], targets),
        Logits(passes[0] @ weight.T).soft_loss([passes[1] @ weight.T], targets),
    ]
    gradients = [torch.autograd.grad(sum(terms.values()), [weight, *passes]) for terms in found]
    torch.testing.assert_close(*found)
    torch.testing.assert_close(*gradients)


def test_a_wrong_shape_is_explained(job, refused):
    assert "Misshapen.forward has returned [" in refused(
        *hungry(job, f"model._target_={OWN}.Misshapen")
    )


def test_a_changed_model_starts_from_what_fits(trained, job, cli, refused):
    keys = ["+recipe=translation", f"train.init_from={trained}", "train.max_updates=1"]
    keys += [key for key in job if key.startswith("data.")]
    changes = [f"model._target_={OWN}.Gated", f"model.feed_forward._target_={OWN}.FeedForward"]
    plan = cli(*keys, *changes, "optim.lr=0", "run.dir=run").err
    assert re.search("new: gate, .*ffn.net.0.weight", plan) and re.search("unused: .*ffn.up", plan)
    name = "encoder.layers.0.attention.qkv.weight"
    assert final_weights("run")[name].equal(seqtrain.load(trained).module.get_parameter(name))
    assert "model.dim=64 differs" in refused(*keys, "model.dim=64")
    assert "vocab._target_" in refused(*keys, f"vocab._target_={OWN}.Pairs")


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        VASWANI,
        ["model.positions=learned", "model.max_positions=40", "model.tie_embeddings=false"],
        ["model.activation=swiglu", "model.ffn_bias=true"],
    ],
    ids=lambda keys: keys[0],
)
def test_variants_score_alike_in_ctranslate2(job, cli, keys):
    import ctranslate2

    cli(*job, "vocab=sentencepiece", *keys, "train.max_updates=9", "run.dir=run")
    exec(cli("export", "run", "--format=ctranslate2", "--output=export").out, {})
    model = seqtrain.load("run")
    pair = "red fox", "RED FOX"
    pieces = [[[model.tokenizer.pieces[i] for i in model.tokenizer.encode(t)]] for t in pair]
    (theirs,) = ctranslate2.Translator("export").score_batch(*pieces)
    assert model.score(*pair) == pytest.approx([sum(theirs.log_probs)], rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "key", ["model.norm_position=post", f"model.attention._target_={OWN}.Alibi"]
)
def test_what_ctranslate2_cannot_hold_is_refused(job, cli, refused, key):
    cli(*job, "vocab=sentencepiece", key, "train.max_updates=1", "run.dir=run")
    message = refused("export", "run", "--trust", "--format=ctranslate2", "--output=export")
    assert "no layers for model." in message
