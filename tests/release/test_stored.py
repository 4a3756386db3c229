"""What a release has stored keeps working."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from seqtrain.config.checks import with_values
from seqtrain.config.compose import Request
from seqtrain.config.stored import read_config
from seqtrain.config.tree import keys_of
from seqtrain.store.config_file import read_config_file
from seqtrain.store.files import FORMAT, remove
from seqtrain.store.run_folder import RunFolder
from seqtrain.training.resume import continued
from tests.release import runs
from tests.support import rows

STORED = sorted(Path(__file__).parent.glob("format-*/*"))


def test_the_current_format_has_a_run_of_each_kind():
    assert {path.name for path in STORED if path.parent.name == f"format-{FORMAT}"} == set(
        runs.KINDS
    )


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_predicts_and_resumes_as_it_did(tmp_path, cli, stored):
    shutil.copytree(stored, tmp_path, dirs_exist_ok=True)
    name, expected = stored.name, json.loads((stored / "expected.json").read_text())
    if name == "supervised":
        np.testing.assert_allclose(runs.outputs("run", name), expected["outputs"], atol=1e-4)
    elif stored.match("format-1/transformer"):  # today's search writes whole characters
        assert all("\ufffd" in text for text in expected["outputs"])
        assert runs.outputs("run", name) == ["    \\", "    \\"]
    else:
        assert runs.outputs("run", name) == expected["outputs"]
    moved = [f"data.{split}.path={name}.{split}.jsonl" for split in ("train", "valid")]
    assert "resuming after update 6" in cli("resume", "run", *moved, "train.max_updates=8").err
    assert [row["loss"] for row in rows("run", "train")] == pytest.approx(
        expected["losses"], rel=1e-2, abs=1e-4
    )


@pytest.mark.parametrize("stored", STORED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_stored_run_has_todays_keys_so_that_it_compares_with_new_ones(stored):
    keys, _ = read_config_file(stored / "run")
    assert keys.keys() >= keys_of(read_config(stored / "run").config).keys()


def migrated(tmp_path, name, change=lambda tree: None):
    """The config of a run in format 1, after a change to its file."""
    run = shutil.copytree(Path(__file__).parent / "format-1" / name / "run", tmp_path / name)
    tree = yaml.safe_load((run / "config.yaml").read_text())
    change(tree)
    (run / "config.yaml").write_text(yaml.safe_dump(tree))
    return read_config(run).config


@pytest.mark.parametrize(
    ("dropout", "varies", "is_on"), [(0.0, None, False), (0.2, None, True), (0.0, True, True)]
)
def test_what_a_dropout_of_0_had_switched_off_stays_off(tmp_path, dropout, varies, is_on):
    def change(tree):
        tree["model"]["dropout"] = dropout
        tree.update({"varies": True} if varies else {})

    def with_sampling(tree):
        change(tree)
        tree["vocab"].update(algorithm="unigram", sampling=0.1)

    assert bool(migrated(tmp_path, "transformer", with_sampling).vocab.sampling) == is_on
    speech = migrated(tmp_path, "speech", change)
    assert (bool(speech.data.speeds), speech.model.spec_augment) == (is_on, bool(dropout))


def test_a_run_on_blocks_becomes_a_language_model(tmp_path):
    def change(tree):
        tree["data"]["block_size"] = 8
        tree["task"].update(kind="seq2seq", metrics=[])
        tree["train"]["best_by"] = "loss"

    assert migrated(tmp_path, "lora", change).task.kind == "language_model"


def test_a_model_of_the_first_release_gets_todays_search(tmp_path):
    assert migrated(tmp_path, "transformer").decode.stopping == "early"


def test_a_finished_run_of_the_first_release_scores_new_test_data(tmp_path, cli):
    shutil.copytree(Path(__file__).parent / "format-1/transformer", tmp_path, dirs_exist_ok=True)
    files = [f"data.{split}.path=transformer.{split}.jsonl" for split in ("train", "valid")]
    cli("resume", "run", *files, "data.test.path=transformer.valid.jsonl")
    assert len(rows("run", "test")) == 1


def test_a_command_that_asked_for_what_had_no_effect_can_be_repeated(tmp_path):
    def change(tree):
        tree["vocab"].update(algorithm="unigram", sampling=0.1)

    config = migrated(tmp_path, "transformer", change)
    asked = Request(with_values(config, {"vocab.sampling": 0.1}), frozenset({"vocab.sampling"}))
    run = RunFolder(tmp_path / "transformer")
    assert continued(read_config(run.path), asked, run).config.vocab.sampling is None


def test_a_stored_export_predicts_and_stored_stages_go_on(tmp_path, cli):
    shutil.copytree(Path(__file__).parent / "format-2/staged", tmp_path, dirs_exist_ok=True)
    expected = json.loads(Path("expected.json").read_text())
    assert runs.outputs("export", "staged") == expected["outputs"]
    start = rows("run", "valid")[0]["loss"]
    for entry in Path("run").iterdir():  # as if it had stopped before its last stage
        if entry.name != "stages":
            remove(entry)
    assert "back-translation" in cli("resume", "run").err
    assert rows("run", "valid")[0]["loss"] == pytest.approx(start, rel=1e-4)
