"""Going on with a run, and starting a new one from it."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from seqtrain.models import sizes
from seqtrain.store.run_folder import RunFolder
from tests.support import assert_same_run, final_weights, rows, snapshot, toy_pairs, write_split

KEYS = [
    "model.dropout=0.2",
    "train.max_updates=12",
    "train.save_every=1",
    "train.valid_every=4",
    "train.log_every=2",
]


@pytest.fixture
def job(job):
    return [*job, *KEYS]


@pytest.mark.parametrize(
    "keys",
    [
        ["optim=muon"],
        ["optim=adamw", "parallel.precision=float16"],
        ["optim=sgd", "vocab=sentencepiece", "vocab.algorithm=unigram", "vocab.sampling=0.1"],
    ],
)
@pytest.mark.slow
def test_a_run_that_stops_after_every_update_is_bit_identical(job, cli, crash, keys):
    job = [*job, *keys, "batch.sentences=20"]  # so that some stops fall between epochs
    cli(*job, "run.dir=unbroken")
    for update in range(1, 12):
        crash(update, *job, "run.dir=run")
    cli("resume", "run")
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_rows_after_the_checkpoint_are_written_once(job, cli, crash):
    job = [*job, "train.save_every=null"]
    cli(*job, "run.dir=unbroken")
    crash(7, *job, "run.dir=run")
    assert rows("run")[-1]["update"] == 6
    assert "resuming after update 4" in cli(*job, "run.dir=run").err
    assert_same_run("run", "unbroken")
    board = EventAccumulator("run/tensorboard").Reload()
    assert [event.step for event in board.Scalars("train/loss")] == [2, 4, 6, 8, 10, 12]


@pytest.mark.parametrize("name", ["model.safetensors", "optimizer.safetensors", "state.json"])
@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-9] + bytes(c ^ 1 for c in b[-9:])]
)
@pytest.mark.slow
def test_a_damaged_checkpoint_is_skipped(tmp_path, job, cli, crash, name, damage):
    cli(*job, "run.dir=unbroken")
    crash(7, *job, "run.dir=run")
    path = tmp_path / "run/checkpoints/update-00000007" / name
    path.write_bytes(damage(path.read_bytes()))
    assert f"warning: skipping a checkpoint: {path}" in cli("resume", "run").err
    assert_same_run("run", "unbroken")


def test_a_run_with_only_damaged_or_newer_checkpoints_is_left_alone(tmp_path, job, crash, refused):
    crash(1, *job, "run.dir=run")
    path = tmp_path / "run/checkpoints/update-00000001/state.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "Upgrade seqtrain" in refused("resume", "run")
    path.write_text("")
    assert "every checkpoint" in refused("resume", "run")
    assert path.exists()


def test_the_clock_saves_too(tmp_path, job, crash):
    crash(3, *job, "train.save_every=null", "train.save_every_minutes=1e-9", "run.dir=run")
    assert list(RunFolder(tmp_path / "run").checkpoints()) == [2, 3]


@pytest.mark.slow
@pytest.mark.parametrize(
    "key", ["optim.lr=0.5", "seed=2", "batch.tokens=61", "train.max_updates=4", "optim=sgd"]
)
def test_another_run_is_refused_by_key_and_changes_nothing(tmp_path, job, crash, refused, key):
    crash(5, *job, "run.dir=run")
    before = snapshot(tmp_path / "run")
    assert key.partition("=")[0] in refused(*job, key, "run.dir=run")
    assert key.partition("=")[0] in refused("resume", "run", key)
    assert snapshot(tmp_path / "run") == before


def test_a_folder_with_other_peoples_files_is_refused(tmp_path, job, refused):
    (tmp_path / "run/model").mkdir(parents=True)
    assert "not a run's" in refused(*job, "run.dir=run")


@pytest.mark.slow
def test_a_start_that_was_refused_does_not_block_the_corrected_one(job, cli, refused):
    refused(*job, "run.dir=run", "train.best_by=blue")
    cli(*job, "run.dir=run", "train.best_by=bleu")


@pytest.mark.slow
def test_changed_data_is_refused_but_moved_data_is_not(tmp_path, job, cli, crash, refused):
    crash(5, *job, "run.dir=run")
    shutil.copy(tmp_path / "train.source", tmp_path / "moved")
    (tmp_path / "train.source").write_text((tmp_path / "moved").read_text().replace("fox", "owl"))
    assert "data.train is not the data" in refused("resume", "run")
    cli("resume", "run", "data.train.source=moved")


@pytest.mark.slow
def test_a_finished_run_says_so_and_can_be_made_longer_from_anywhere(
    tmp_path, job, cli, monkeypatch
):
    cli(*job, "data.train.source=train.source", "run.dir=run")
    before = snapshot(tmp_path / "run")
    monkeypatch.chdir("/")
    assert "is finished" in cli("resume", tmp_path / "run").err
    assert snapshot(tmp_path / "run") == before
    cli(
        "resume",
        tmp_path / "run/model",
        "train.max_updates=14",
        "batch.micro_tokens=9",
        "train.log_every=1",
    )
    assert [row["update"] for row in rows(tmp_path / "run", "train")] == [
        2,
        4,
        6,
        8,
        10,
        12,
        13,
        14,
    ]


@pytest.mark.slow
def test_corpora_and_validation_sets_keep_their_stored_order(tmp_path, job, cli, crash, refused):
    job = [key for key in job if not key.startswith("data.")]
    named = [
        write_split(tmp_path, f"{section}.{name}", toy_pairs(size, size))
        for section in ("corpora", "valid_sets")
        for name, size in (("z", 9), ("a", 14))
    ]
    forwards, backwards = (
        [key for keys in order for key in keys] for order in (named, named[::-1])
    )
    cli(*job, *forwards, "run.dir=unbroken")
    crash(5, *job, *forwards, "run.dir=run")
    assert "data.corpora [a, z], not [a]" in refused(*job, *forwards[2:], "run.dir=run")
    cli(*job, *backwards, "run.dir=run")
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_a_retuned_shipped_recipe_yields_but_the_users_own_does_not(
    tmp_path, job, cli, crash, refused, monkeypatch
):
    shipped, own = tmp_path / "shipped/translation.yaml", tmp_path / "recipes/mine.yaml"
    for path, text in ((shipped, "optim: {lr: 0.01}"), (own, "defaults: [translation]\nseed: 3")):
        path.parent.mkdir()
        path.write_text(text)
    monkeypatch.setattr("seqtrain.config.recipes.RECIPES", shipped.parent)
    job = ["+recipe=mine", *job[1:]]
    cli(*job, "run.dir=unbroken")
    crash(5, *job, "run.dir=run")
    shipped.write_text("defaults: [{override /optim: sgd}]\ntrain: {max_epochs: 1, best_by: bleu}")
    own.write_text("defaults: [translation]\nseed: 4")
    assert "seed=3, not 4" in refused(*job, "run.dir=run")
    assert "holds a run with" in refused("+recipe=translation", *job[1:], "run.dir=run")
    own.write_text("defaults: [translation]\nseed: 3")
    cli(*job, "run.dir=run")
    assert_same_run("run", "unbroken")


@pytest.mark.slow
def test_sampling_stays_on_without_dropout_be_that_chosen_or_typed(job, cli, crash, monkeypatch):
    monkeypatch.setattr(sizes, "SIZES", [replace(sizes.SIZES[0], dropout=0.0)])
    job = [key for key in job if not key.startswith("model.dropout")]
    job += ["vocab=sentencepiece", "vocab.algorithm=unigram"]
    cli(*job, "run.dir=plain")
    job.append("vocab.sampling=0.1")
    assert "model.dropout=0 " in cli(*job, "run.dir=unbroken").err
    assert rows("unbroken")[0]["target_tokens"] != rows("plain")[0]["target_tokens"]
    crash(5, *job, "run.dir=run")
    cli("resume", "run")
    assert_same_run("run", "unbroken")
    cli(*job, "model.dropout=0", "run.dir=typed")
    assert_same_run("typed", "unbroken")


@pytest.mark.slow
def test_a_limit_changes_to_anything_not_yet_passed_and_one_kind_replaces_another(
    job, cli, crash, refused
):
    def last():
        return rows("run", "train")[-1]

    crash(5, *job, "train.max_updates=40000", "run.dir=run")
    assert "train.max_updates=5 or more" in refused(*job, "train.max_updates=4", "run.dir=run")
    cli(*job, "train.max_updates=7", "run.dir=run")
    assert last()["update"] == 7
    cli("resume", "run", "train.max_epochs=3")
    assert last()["examples"] == 180
    assert "already passed train.max_epochs=2" in refused("resume", "run", "train.max_epochs=2")
    cli("resume", "run", "train.max_updates=20", "train.max_epochs=4")
    cli("resume", "run", "train.max_updates=23")  # both limits were reached
    assert last()["update"] == 23


@pytest.mark.slow
def test_new_test_data_is_scored_once_and_an_early_stop_says_why_nothing_trains(tmp_path, job, cli):
    job = [*job, "optim.lr=0", "train.patience=1", "run.dir=run"]
    cli(*job)
    for number, size in enumerate((3, 4), 1):
        test = write_split(tmp_path, "test", toy_pairs(size, 3))
        for _ in range(2):
            cli(*job, *test)
        assert [row["examples"] for row in rows("run", "test")] == [3, 4][:number]
    before = rows("run")
    assert "stopped early, at train.patience=1" in cli("resume", "run", "train.max_updates=99").err
    assert rows("run") == before


@pytest.mark.slow
@pytest.mark.parametrize("command", ["repeated", "resume"])
def test_a_project_that_has_moved_resumes(tmp_path, job, cli, crash, monkeypatch, command):
    cli(*job, "train.max_updates=1", "run.dir=old/parent")
    for path in tmp_path.glob("*.*"):
        path.rename(tmp_path / "old" / path.name)
    job = [key.replace(f"{tmp_path}/", "") for key in job if key != "vocab=word"]
    job += ["vocab.path=parent/vocab", "train.init_from=parent", "run.dir=run"]
    monkeypatch.chdir("old")
    crash(5, *job)
    monkeypatch.chdir((tmp_path / "old").rename(tmp_path / "new"))
    shutil.rmtree("parent")
    assert (
        "resuming after update 5" in cli(*(job if command == "repeated" else ["resume", "run"])).err
    )


@pytest.fixture
def tuning(tmp_path, trained):
    data = write_split(tmp_path, "train", toy_pairs(30, 7))
    return [
        "+recipe=translation",
        *data,
        f"train.init_from={trained}",
        "train.max_updates=2",
        "run.dir=run",
    ]


def test_fine_tuning_keeps_the_tokenizer_and_the_frozen_parts(tmp_path, trained, tuning, cli):
    assert f"weights from {trained}" in cli(*tuning, "train.freeze=[encoder,*embedding]").err
    assert (tmp_path / "run/model/shared.spm").read_bytes() == (
        trained / "model/shared.spm"
    ).read_bytes()
    before, after = load_file(trained / "model/model.safetensors"), final_weights("run")
    for name, tensor in before.items():
        assert torch.equal(tensor, after[name]) != name.startswith("decoder")


def test_fine_tuning_refuses_another_shape_or_vocabulary(tuning, cli, refused):
    assert "model.dim=64 differs" in refused(*tuning, "model.dim=64")
    assert "vocab.kind=char differs" in refused(*tuning, "vocab=char")
    cli("tool", "build_vocab", "--source=train.source", "--target=train.target", "--output=other")
    assert "not the vocabulary" in refused(*tuning, "vocab.path=other")


def test_a_new_script_is_refused_until_the_vocabulary_is_extended(
    tmp_path, trained, tuning, cli, refused
):
    write_split(tmp_path, "train", [(f"{s} лиса", f"{t} ЛИСА") for s, t in toy_pairs(30)])
    assert "unknown (commonest: 'л'" in refused(*tuning)
    cli(*tuning, "vocab.extend=30", "optim.lr=0")
    name = "target_embedding.weight"
    before, after = load_file(trained / "model/model.safetensors")[name], final_weights("run")[name]
    assert len(before) < len(after) <= len(before) + 30
    assert torch.equal(after[: len(before)], before)


def test_an_option_that_has_no_effect_is_named(tuning, job, cli, refused):
    assert "model=transformer_big has no effect" in refused(*tuning, "model=transformer_big")
    assert "data=multi30k has no effect" in refused(*job, "data=multi30k")
    flat = [key for key in job if not key.startswith("model.")]
    flat += ["model._target_=tests.programs.faulty.Flat", "parallel.compile=true"]
    assert "warning: parallel.compile has no effect" in cli("check", *flat).err
