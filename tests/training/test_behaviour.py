"""A model carries its behaviour, and a run depends on the content of what it uses."""

import importlib
import json
import shutil
import sys
from pathlib import Path

import pytest

import seqtrain
from seqtrain.config.compose import compose
from seqtrain.config.stored import read_config
from tests.support import TINY, rows, toy_job, toy_pairs, write_lines, write_split

pytestmark = pytest.mark.slow
SMALL = [*TINY, "train.max_updates=2"]


@pytest.fixture(scope="module")
def robust(tmp_path_factory):
    folder = tmp_path_factory.mktemp("robust")
    terms = write_lines(folder / "terms.tsv", ["fox\tOWL"])
    keys = [*toy_job(folder)[2:], f"decode.glossary={terms}", "decode.length_penalty=0.7"]
    keys += ["data.source_language=en", "data.target_language=de", "train.max_updates=2"]
    run = seqtrain.train("robust_translation", [*keys, f"run.dir={folder / 'run'}"]).dir
    terms.unlink()
    return run


@pytest.fixture(scope="module")
def tagged(tmp_path_factory):
    """It writes capitals under one tag, and copies under the other."""
    folder, pairs = tmp_path_factory.mktemp("tagged"), toy_pairs(600)
    keys = [
        *write_split(folder, "corpora.copy", [(source, source) for source, _ in pairs]),
        *write_split(folder, "corpora.upper", pairs),
        "data.corpora.copy.tag=copy", "data.corpora.upper.tag=upper", "vocab=word", *TINY,
        "model.dim=32", "batch.tokens=300", "optim.lr=1e-2", "train.max_updates=120",
    ]  # fmt: skip
    return seqtrain.train("translation", [*keys, f"run.dir={folder / 'run'}"]).dir


def data(job):
    return [key for key in job if key.startswith("data.")]


@pytest.mark.parametrize("key", ["train.init_from", "task.teacher"])
def test_it_is_handed_on_unless_another_is_chosen(robust, job, cli, key):
    keys = ["+recipe=translation", f"{key}={robust}", *data(job), "vocab.max_unknown_rate=1"]
    cli(*keys, "train.max_updates=1", "run.dir=heir")
    before, after = (read_config(Path(run)).config for run in (robust, "heir"))
    assert (after.augment, after.decode.steps) == (before.augment, before.decode.steps)
    assert (after.decode.length_penalty, after.data.languages) == (0.7, ("en", "de"))
    assert "https://a.org/b" in seqtrain.load("heir").predict("fox https://a.org/b")
    other = compose([*keys, "augment=none", "decode.length_penalty=1"]).config
    assert (other.decode.protect, other.decode.length_penalty) == (False, 1)


def test_the_glossary_goes_with_the_model(robust, cli):
    shutil.copytree(robust / "model", "model")
    assert "OWL" in seqtrain.load("model").predict("fox")
    cli("export", "model", "--format=ctranslate2", "--output=export")
    stored = json.loads(Path("export/seqtrain.json").read_text())
    assert (stored["data"]["target_language"], stored["decode"]["protect"]) == ("de", True)
    assert "OWL" in Path("export", stored["decode"]["glossary"]).read_text()


def test_an_edited_glossary_is_refused_and_a_lost_one_is_not(job, cli, refused):
    terms = write_lines(Path("terms.tsv"), ["fox\tOWL"])
    keys = [*job[2:], "decode.glossary=terms.tsv", "train.max_updates=1", "run.dir=run"]
    cli("+recipe=robust_translation", *keys)
    assert "also an input" in refused(
        "predict", "run", "--input=valid.source", "decode.glossary=terms.tsv", "--output=terms.tsv"
    )
    write_lines(terms, ["fox\tBEE"])
    assert "no longer has the terms" in refused("resume", "run", "train.max_updates=2")
    terms.unlink()
    cli("resume", "run", "train.max_updates=2")


@pytest.mark.parametrize("key", ["train.init_from", "task.teacher"])
def test_a_tag_has_to_be_chosen(tagged, job, refused, key):
    message = refused("+recipe=translation", f"{key}={tagged}", *data(job))
    assert "data.train.tag" in message and "copy, upper" in message


@pytest.mark.parametrize(("tag", "is_upper"), [("copy", False), ("upper", True)])
def test_a_teacher_writes_under_its_tag(tagged, job, cli, tag, is_upper):
    keys = [f"task.teacher={tagged}", f"decode.tag={tag}", *data(job), *SMALL, "run.dir=run"]
    cli("+recipe=distill", *keys)
    (table,) = Path("run").glob("teacher-outputs-*")
    written = [json.loads(line)["target"] for line in table.read_text().splitlines()]
    assert {text.isupper() for text in written} == {is_upper}
    cli("+recipe=distill", *keys, "train.max_updates=3")


def test_further_sources_join_each_language(tagged, cli):
    write_lines(Path("more"), ["fox owl"] * 7)
    cli("+recipe=distill", f"task.teacher={tagged}", "task.source_only=more", *SMALL, "run.dir=run")
    tables = list(Path("run").glob("teacher-outputs-*"))
    assert [path.read_text().count('"source": "fox owl"') >= 7 for path in tables] == [True, True]


def test_scoring_a_teacher_does_not_strand_its_student(tmp_path, job, cli):
    cli(*job, "train.max_updates=2", "run.dir=teacher")
    cli("+recipe=distill", "task.teacher=teacher", *SMALL, "run.dir=student")
    cli("resume", "teacher", *write_split(tmp_path, "test", toy_pairs(3, 5)))
    cli("resume", "student", "train.max_updates=3")
    assert rows("student", "train")[-1]["update"] == 3


def test_a_module_that_was_edited_and_not_reloaded_is_refused(job, monkeypatch):
    def train():
        seqtrain.train("translation", [*job[1:], "task._target_=stale.Task", "train.max_updates=1"])

    monkeypatch.syspath_prepend(Path.cwd())
    code = "import seqtrain\nSCALE = {}\nclass Task(seqtrain.Seq2Seq): pass"
    Path("stale.py").write_text(code.format(1))
    module = importlib.import_module("stale")
    train()
    Path("stale.py").write_text(code.format(222))
    with pytest.raises(seqtrain.UserError, match=r"importlib.reload\(stale\)"):
        train()
    importlib.reload(module)
    train()


def test_edited_code_is_refused_until_it_is_accepted(job, cli, refused, monkeypatch, tmp_path):
    def write(text):
        Path("edited.py").write_text(f"import seqtrain\n{text}\nclass Task(seqtrain.Seq2Seq): pass")
        sys.modules.pop("edited", None)

    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write("WEIGHT = 1")
    cli(*job, "task._target_=edited.Task", "train.max_updates=1", "run.dir=run")
    write("WEIGHT = 1  # only a comment")
    cli("resume", "run", "--trust", "train.max_updates=2")
    write("WEIGHT = 0.5")
    assert "code of edited.Task has changed" in refused("resume", "run", "--trust")
    cli("resume", "run", "--trust", "train.max_updates=3", "run.code_may_change=true")
    write("WEIGHT = 0.25")
    assert "has changed" in refused("resume", "run", "--trust", "train.max_updates=4")


def test_each_model_of_a_comparison_gets_the_keys_that_apply(tagged, trained, job, cli):
    files = ["--source=valid.source", "--target=valid.target", "decode.tag=upper"]
    for ours, theirs in ((tagged, trained), (trained, tagged)):
        result = json.loads(cli("evaluate", ours, *files, "--compare", theirs).out)
        assert min(result["chrf"], result["compared"]["chrf"]) > 30


def test_an_ensemble_has_the_steps_of_all_members_or_is_refused(robust, job, cli):
    keys = [*job[2:], f"vocab.path={robust}", "train.max_updates=1"]
    cli("+recipe=translation", *keys, "run.dir=plain")
    cli("+recipe=translation", *keys, "augment=robust", "run.dir=prepared")
    assert "{name}" in seqtrain.load(["prepared", robust]).predict("owl {name}")
    with pytest.raises(seqtrain.UserError, match="plain has not been trained for"):
        seqtrain.load([robust, "plain"])


def test_evaluating_says_that_the_runs_data_has_changed(tmp_path, job, cli, refused):
    cli(*job, "train.max_updates=1", "run.dir=given")
    cli(
        *(key for key in job if not key.startswith("data.valid")),
        "train.max_updates=1",
        "run.dir=held",
    )
    write_split(tmp_path, "valid", toy_pairs(7, 8))
    write_split(tmp_path, "train", toy_pairs(60, 9))
    assert "data.valid has changed" in cli("evaluate", "given").err
    assert "data.train has changed" in refused("evaluate", "held")


def table(name, header, pairs):
    return write_lines(Path(name), ["\t".join(row) for row in [header, *pairs]])


def test_every_reading_of_a_table_takes_the_same_columns(cli):
    table("train.tsv", ("en", "de"), toy_pairs(60))
    table("valid.tsv", ("de", "en"), [pair[::-1] for pair in toy_pairs(9, 3)])
    keys = ["data.train.path=train.tsv", "data.valid.path=valid.tsv", "data.header=true"]
    cli("+recipe=translation", *keys, *SMALL, "run.dir=run")
    loss = json.loads(cli("evaluate", "run").out)["loss"]
    assert loss == pytest.approx(rows("run", "valid")[-1]["loss"], rel=1e-4)


def test_a_glossary_does_not_follow_into_another_language(robust, job, cli, refused):
    keys = ["+recipe=translation", f"train.init_from={robust}", *data(job)]
    keys += ["data.target_language=fr", "train.max_updates=1", "vocab.max_unknown_rate=1"]
    assert "decode.glossary=null" in refused(*keys)
    cli(*keys, "decode.glossary=null")


def test_a_run_cannot_lose_its_glossary(robust, refused):
    shutil.copytree(robust, "run")
    assert "would change the training" in refused("resume", "run", "decode.glossary=null")


def test_a_models_own_choice_of_tag_does_not_label_new_data(tmp_path, job, cli, refused):
    keys = [k for tag in "ab" for k in write_split(tmp_path, f"corpora.{tag}", toy_pairs(40))]
    keys += ["data.corpora.a.tag=a", "data.corpora.b.tag=b", "decode.tag=a", *SMALL]
    cli("+recipe=translation", *keys, "run.dir=two")
    assert "data.train.tag" in refused("+recipe=translation", "train.init_from=two", *data(job))


def test_a_teacher_cuts_no_source_unless_it_is_asked_to(tmp_path, job, cli, refused):
    cli(*job, "train.max_updates=1", "decode.max_input_length=30", "run.dir=teacher")
    pairs = [*toy_pairs(20), (" ".join(["fox owl"] * 40), "FOX")]
    keys = ["+recipe=distill", "task.teacher=teacher", *write_split(tmp_path, "train", pairs)]
    keys += [*write_split(tmp_path, "valid", toy_pairs(3)), *SMALL]
    assert "line 21" in refused(*keys)
    cli(*keys, "decode.too_long=truncate")


def test_a_reference_too_long_for_ter_is_refused_at_the_start(tmp_path, job, refused):
    test = write_split(tmp_path, "test", [*toy_pairs(3), ("fox", "A " * 501)])
    assert "line 4: ter takes" in refused(*job, *test, "task.metrics=[bleu,ter]")


def test_auto_is_refused_in_prediction(trained, job, refused):
    message = refused("predict", trained, "--input=valid.source", "decode.too_long=auto")
    assert "only to training" in message


def test_a_comparison_does_not_replace_the_data(job, cli, refused):
    cli(*job, "train.max_updates=1", "run.dir=run")
    assert "also an input" in refused("compare", "run", "--output=train.source")


def test_the_glossary_of_training_is_no_place_for_outputs(job, cli, refused):
    write_lines(Path("terms.tsv"), ["fox\tOWL"])
    keys = [*job[2:], "decode.glossary=terms.tsv", "train.max_updates=1", "run.dir=run"]
    cli("+recipe=robust_translation", *keys)
    assert "also an input" in refused(
        "predict", "run", "--input=valid.source", "--output=terms.tsv"
    )
