import shutil

import pytest

import seqtrain
from seqtrain.config.stored import read_config
from seqtrain.errors import Interrupted
from seqtrain.training import teacher as teaching
from tests.support import assert_same_run, prepared, rows, toy_pairs, write_lines, write_split

SMALL = ["model.dim=16", "model.encoder_layers=1", "train.max_updates=6", "train.log_every=1"]


@pytest.fixture
def lesson(tmp_path, trained):
    """The given targets are all wrong, so right ones can only come from the teacher."""
    data = write_split(tmp_path, "train", [(source, "owl") for source, _ in toy_pairs(30, 5)])
    data += write_split(tmp_path, "valid", toy_pairs(5, 6))
    return ["+recipe=distill", f"task.teacher={trained}", *SMALL, *data]


def training_pairs(arguments):
    return [(t["source"], t["target"]) for t in prepared(arguments).data.train.texts()]


@pytest.mark.slow
def test_one_command_takes_the_teachers_data_and_vocabulary(tmp_path, trained, cli):
    job = ["+recipe=distill", f"task.teacher=[{trained},{trained}]", *SMALL, "data.train.limit=40"]
    assert "train: 40 lines read" in cli(*job, "run.dir=run").err
    config, taught = (read_config(folder).config for folder in (tmp_path / "run", trained))
    assert config.data.test == taught.data.test and config.task.teacher_weight == 0.5
    assert config.model.decoder_layers == config.decode.beam_size == 1
    assert rows("run", "train")[0]["teacher"] > 0
    shutil.copytree("run/model", "alone")
    assert seqtrain.load(["alone", trained]).predict("fox")  # they share a vocabulary


def test_the_targets_are_the_teachers_outputs_and_an_interruption_loses_one_chunk(
    tmp_path, trained, lesson, monkeypatch
):
    more = ["bee sings", "now red"]
    lesson.append(f"task.source_only={write_lines(tmp_path / 'more.txt', more)}")
    written, write = [], teaching._outputs

    def counted(tasks, corpus, places):
        written.append(len(corpus))
        if len(written) == 2:
            raise Interrupted(2)
        return write(tasks, corpus, places)

    monkeypatch.setattr(teaching, "_CHUNK", 13)
    monkeypatch.setattr(teaching, "_outputs", counted)
    with pytest.raises(Interrupted):
        prepared(lesson)
    sources = [source for source, _ in toy_pairs(30, 5)] + more
    expected = list(zip(sources, seqtrain.load(trained).predict(sources), strict=True))
    assert training_pairs(lesson) == training_pairs(lesson) == expected
    assert written == [13, 13, 13, 4, 2]


@pytest.mark.slow
def test_a_student_resumes_exactly_and_only_with_its_teacher(trained, lesson, cli, crash, refused):
    shutil.copytree(trained / "model", "teacher")
    job = [*lesson, "task.teacher=teacher", "task.consistency=1", "train.save_every=2"]
    cli(*job, "run.dir=whole")
    crash(3, *job, "run.dir=run")
    assert "task.teacher is not the data" in refused("resume", "run", "task.teacher=whole")
    cli("resume", "run")
    assert_same_run("run", "whole")


def test_another_vocabulary_leaves_only_the_outputs(lesson, refused):
    own = [*lesson, "vocab=word"]
    assert prepared(own).stored.config.task.teacher_weight == 0
    assert "needs the teacher's vocabulary" in refused(*own, "task.teacher_weight=0.3")
    assert "has no effect" in refused(*own, "task.teacher_outputs=false")
    assert "task.teacher is missing" in refused("+recipe=distill")


def test_r_drop_refuses_a_typed_dropout_of_zero(job, refused):
    assert "model.dropout above 0" in refused(*job, "task.consistency=1")


def test_a_mistake_is_refused_and_a_check_ends_before_the_teacher_writes_the_corpus(
    lesson, cli, refused, monkeypatch
):
    written, write = [], teaching._outputs

    def counted(tasks, corpus, places):
        written.append(len(corpus))
        return write(tasks, corpus, places)

    monkeypatch.setenv("SEQTRAIN_CACHE", "empty")
    monkeypatch.setattr(teaching, "_outputs", counted)
    assert "Did you mean encoder?" in refused(*lesson, "train.freeze=[encodr]", "run.dir=run")
    assert "Did you mean bleu?" in refused(*lesson, "train.best_by=blue", "run.dir=run")
    cli("check", *lesson)
    assert 0 < sum(written) <= 5
    cli(*lesson, "run.dir=run")
    assert written[-1] == 30


@pytest.mark.slow
def test_another_host_takes_the_teachers_outputs_from_the_run(lesson, cli, crash, monkeypatch):
    crash(3, *lesson, "train.save_every=2", "run.dir=run")
    monkeypatch.setenv("SEQTRAIN_CACHE", "elsewhere")
    monkeypatch.setattr(teaching, "_outputs", pytest.fail)
    cli("resume", "run")
