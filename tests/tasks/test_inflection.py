from itertools import permutations

import numpy as np
import pytest

import seqtrain
from seqtrain.data.transforms.features import ShuffleFeatures
from tests.jobs import inflections, write_table
from tests.support import assert_same_run, finish, prepared, start


def test_features_are_whole_tokens(tmp_path):
    table = write_table(tmp_path / "a.jsonl", inflections(tmp_path, 200, 0))
    data = prepared(["+recipe=inflection", f"data.train.path={table}"]).data
    lengths = {len(example.ids["features"]) for example in data.train.examples(range(50))}
    assert lengths == {2, 6}  # N SG ACC( 3 PL )


def test_an_unknown_feature_is_named_as_it_was_written(tmp_path):
    rows = inflections(tmp_path, 200, 0)
    train = write_table(tmp_path / "a.jsonl", rows)
    valid = write_table(tmp_path / "b.jsonl", [*rows, rows[0] | {"features": "V;FUT"}])
    job = ["+recipe=inflection", f"data.train.path={train}", f"data.valid.path={valid}"]
    assert prepared(job).report["valid"]["fields"]["features"]["commonest_unknown"] == [("FUT", 1)]


@pytest.mark.parametrize("separator", [";", ",", " ", "; ", "\t", "\xa0"])
def test_shuffling_keeps_brackets_whole(separator):
    groups = ["N", "DAT(PL;PSS(1,SG))", "ACC (3, PL)", "NEG"]
    texts = {"source": "a;b", "features": separator.join(groups), "target": "c;d"}
    shuffle = ShuffleFeatures(1.0, ["features"])
    drawn = [shuffle(texts, np.random.default_rng(seed), dict) for seed in range(300)]
    assert {(row["source"], row["target"]) for row in drawn} == {("a;b", "c;d")}
    assert {row["features"] for row in drawn} == set(map(";".join, permutations(groups)))


def test_each_update_has_its_own_order_of_the_same_features(tmp_path):
    table = write_table(tmp_path / "a.jsonl", inflections(tmp_path, 200, 0))
    corpus = prepared(["+recipe=inflection", f"data.train.path={table}"]).data.train
    as_read, first, second = (
        [example.ids["features"].tolist() for example in corpus.examples(range(50), seed)]
        for seed in ((), (1, 1, 0), (1, 2, 0))
    )
    assert as_read != first != second
    assert list(map(sorted, first)) == list(map(sorted, as_read))


@pytest.mark.slow
def test_two_ranks_shuffle_as_one_does(tmp_path, cli):
    table = write_table(tmp_path / "a.jsonl", inflections(tmp_path, 200, 0))
    job = ["+recipe=inflection", f"data.train.path={table}", "model.dim=16", "batch.tokens=200"]
    job += ["train.max_updates=4", "optim=sgd"]
    cli(*job, f"run.dir={tmp_path / 'one'}")
    finish(start(*job, f"run.dir={tmp_path / 'two'}", "parallel.devices=2"))
    assert_same_run(tmp_path / "two", tmp_path / "one", 1e-4)


@pytest.mark.slow
def test_new_characters_are_copied(tmp_path, cli):
    job = [
        "+recipe=inflection",
        f"data.train.path={write_table(tmp_path / 'a.jsonl', inflections(tmp_path, 600, 0))}",
    ]
    job += ["model.dim=48", "model.encoder_layers=1", "model.decoder_layers=1", "model.dropout=0"]
    cli(*job, "batch.tokens=400", "train.max_updates=400", "train.max_epochs=null", "run.dir=run")
    asked = [{"source": "bжl", "features": "V;PST"}, {"source": "ñim", "features": "N;PL"}]
    assert seqtrain.load("run").predict(asked) == ["bжlta", "ñimek"]
