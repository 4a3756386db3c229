"""Automatic limits follow the data, and lose next to nothing."""

from pathlib import Path

import pytest

import seqtrain
from seqtrain.data.report import describe_report, warnings
from seqtrain.tasks.metrics import find_metrics
from tests.support import prepared, rows, toy_pairs, write_lines, write_split
from tests.tiny_models import tiny_model

ARTICLES = [(f"Fox runs {n}. " * (10 * n), "FOX") for n in range(1, 31)]


def test_long_sources_are_kept_and_taken_whole(tmp_path, job):
    ready = prepared([*job, *write_split(tmp_path, "train", ARTICLES)])
    config = ready.stored.config
    assert (ready.report["train"]["used"], config.data.max_length) == (30, {"source": 900})
    assert not config.decode.split_sentences and config.decode.too_long == "refuse"


def test_an_outlier_does_not_set_the_limit(tmp_path, job):
    pairs = [*toy_pairs(500), ("fox " * 3000, "FOX")]
    ready = prepared([*job, *write_split(tmp_path, "train", pairs)])
    assert (ready.report["train"]["used"], ready.stored.config.data.max_length) == (500, {})


@pytest.mark.slow
def test_past_a_models_positions_a_large_loss_has_to_be_asked_for(tmp_path, refused):
    keys = ["+recipe=finetune_seq2seq", f"model.name={tiny_model(tmp_path, 'bart')}"]
    keys += write_split(tmp_path, "train", toy_pairs(30) + ARTICLES)
    assert "% of the examples are too long" in refused(*keys)
    assert prepared([*keys, "data.too_long=truncate"]).stored.config.decode.too_long == "truncate"


def test_the_report_has_lengths_before_dropping_and_lines_with_their_file(job):
    for name, pairs in (("a.tsv", toy_pairs(9)), ("b.tsv", ARTICLES[:1])):
        write_lines(Path(name), map("\t".join, pairs))
    keys = ["data.train.source=null", "data.train.target=null", "data.train.path=[a.tsv,b.tsv]"]
    text = "\n".join(describe_report(prepared([*job, *keys, "data.max_length.source=9"]).report))
    assert "longest 30 (limit 9)" in text and "source too long: 1 (b.tsv line 1)" in text


def test_the_cap_leaves_room_and_references_beyond_it_are_counted(tmp_path, job):
    for times, is_beyond in ((24, False), (90, True)):
        test = write_split(tmp_path, "test", [("red fox owl bee now", "FOX " * times)])
        found = warnings(prepared([*job, *test]).report)
        assert any("longer than any output" in line for line in found) == is_beyond


def test_only_real_examples_are_held_out(tmp_path, job):
    keys = [key for key in job if not key.startswith("data.")]
    for name in ("real", "bt", "other"):
        keys += write_split(tmp_path, f"corpora.{name}", toy_pairs(60, len(name)))
    valid = prepared([*keys, "data.corpora.other.synthetic=true"]).data.valid[None]
    assert [part.name for part in valid.parts] == ["valid/real"]


def test_patience_starts_after_the_warm_up(job, cli):
    keys = ["train.patience=1", "train.valid_every=1", "optim.lr=1e-12", "train.best_by=loss"]
    cli(*job, *keys, "schedule.warmup_updates=4", "train.max_updates=20", "run.dir=run")
    assert rows("run", "valid")[-1]["update"] == 5


def test_ter_refuses_what_would_take_hours():
    with pytest.raises(seqtrain.UserError, match="up to 500 words"):
        find_metrics(["ter"], "auto")[0].function(["x"], ["a"], [["a " * 501]])


def test_training_from_python_gives_pythons_warnings(job):
    with pytest.warns(UserWarning, match="dropped as too long"):
        seqtrain.train("translation", [*job[1:], "data.max_length.source=2", "train.max_updates=1"])
