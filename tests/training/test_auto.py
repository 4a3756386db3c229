from types import SimpleNamespace

import numpy as np
import pytest

from seqtrain.config.compose import compose
from seqtrain.data.report import warnings
from seqtrain.training.resolve import for_corpus
from tests.support import prepared, toy_pairs, write_split


def chosen(tokens, *keys, flops=None):
    corpus = SimpleNamespace(
        sizes=np.full(tokens // 50, 50),
        parts=[SimpleNamespace(vocabulary={"target": None}, texts=SimpleNamespace(controls={}))],
        spread=lambda _: [SimpleNamespace(sources=[range(25)], ids={"target": range(25)})],
    )
    hardware = SimpleNamespace(device_type="cpu", flops=(flops or 0) / 60)
    budget = ["train.max_minutes=1"] if flops else []
    return for_corpus(compose(["+recipe=translation", *budget, *keys]).config, corpus, hardware)


@pytest.mark.parametrize(
    ("tokens", "dim", "batch", "epochs"),
    [
        (100_000, 96, 1024, 180),
        (100_050, 128, 1024, 72),
        (400_050, 128, 2048, 72),
        (1_000_050, 128, 2048, 24),
        (30_000_000, 512, 25_000, 12),
    ],
)
def test_the_corpus_sets_the_sizes_of_the_manual(tokens, dim, batch, epochs):
    values = chosen(tokens)
    assert (values["model.dim"], values["batch.tokens"]) == (dim, batch)
    assert values["train.max_epochs"] == epochs


def test_a_budget_makes_the_model_smaller_and_never_larger():
    dims = [chosen(10_000_000, flops=flops)["model.dim"] for flops in (1e12, 3e14, 1e20)]
    assert dims == [96, 128, 256]


def test_dropout_goes_when_the_budget_buys_few_epochs_of_the_given_model():
    assert chosen(500_000, flops=2e13)["model.dropout"] == 0.1
    assert chosen(500_000, "model.dim=512", flops=2e13)["model.dropout"] == 0


@pytest.mark.parametrize(
    "budget",
    [
        ["train.max_epochs=2"],
        ["train.max_updates=1000"],
        ["train.max_updates=500", "batch.sentences=40"],
    ],
)
def test_a_typed_number_of_epochs_or_updates_is_a_budget_too(budget):
    values = chosen(1_000_000, *budget)
    assert (values["model.dropout"], values["batch.tokens"], values["model.dim"]) == (0, 1024, 128)
    assert chosen(1_000_000, *budget, "task.consistency=1")["model.dropout"] == 0.1
    long = chosen(1_000_000, "train.max_epochs=20")
    assert (long["model.dropout"], long["batch.tokens"]) == (0.15, 2048)


@pytest.mark.parametrize("odd", [(".", "FOX " * 74), ("red fox owl bee red fox", "FOX " * 200)])
def test_a_few_lopsided_pairs_are_reported_and_leave_the_length_cap_alone(tmp_path, job, odd):
    ready = prepared([*job, *write_split(tmp_path, "train", toy_pairs(594) + [odd] * 6)])
    assert ready.stored.config.decode.max_length_ratio == 2
    assert ready.report["train"]["lopsided"]["lines"] == [595, 596, 597, 598, 599]
    assert any("6 pairs with lopsided lengths" in line for line in warnings(ready.report))
