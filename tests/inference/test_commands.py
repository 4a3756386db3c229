import json
import os
import select
import subprocess

import pytest
import sacrebleu

from seqtrain.inference import streaming
from tests.support import finish, rows, start, toy_pairs, write_lines

SOURCES, TARGETS = map(list, zip(*toy_pairs(30, seed=9), strict=True))


@pytest.fixture
def files(tmp_path):
    write_lines(tmp_path / "source", SOURCES)
    write_lines(tmp_path / "target", TARGETS)
    return ["--source=source", "--target=target"]


def test_one_output_line_for_each_input_line_in_order(tmp_path, trained, cli, monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_ROWS", 3)
    write_lines(tmp_path / "in", ["", "red fox runs", "owl\u2028😀", " ", "bee", "", ""])
    cli("predict", trained, "--input=in", "--output=out", "batch.valid_tokens=7")
    lines = (tmp_path / "out").read_text().splitlines()
    assert lines.pop(2).strip()
    assert lines == ["", "RED FOX RUNS", "", "BEE", "", ""]


def test_capped_outputs_are_counted_and_line_breaks_never_shift_lines(tmp_path, trained, cli):
    write_lines(tmp_path / "in", ["red fox runs", "owl"])
    assert (
        "1 output reached the length cap"
        in cli("predict", trained, "--input=in", "decode.max_length=2").err
    )
    result = cli("predict", trained, "--input=in", "decode.prefix=A\nB")
    assert [line[:3] for line in result.out.splitlines()] == ["A B", "A B"]
    assert "2 outputs had line breaks" in result.err


def test_a_failure_leaves_the_old_output(tmp_path, trained, refused, monkeypatch):
    monkeypatch.setattr(streaming, "_WINDOW_ROWS", 1)
    write_lines(tmp_path / "in", ["fox", "red fox runs"])
    write_lines(tmp_path / "out", ["old"])
    keys = ["decode.max_input_length=2", "decode.too_long=refuse"]
    assert "in, line 2" in refused("predict", trained, "--input=in", "--output=out", *keys)
    assert "also an input" in refused("predict", trained, "--input=out", "--output=out")
    assert "no effect" in refused("predict", trained, "--input=in", "model.dropout=0.5")
    assert sorted(os.listdir()) == ["in", "out"]
    assert (tmp_path / "out").read_text() == "old\n"


@pytest.mark.slow
def test_it_answers_line_by_line_and_leaves_quietly_when_its_reader_does(trained):
    process = start("predict", trained, stdin=subprocess.PIPE)
    for source in ("red fox", "owl"):
        print(source, file=process.stdin, flush=True)
        assert select.select([process.stdout], [], [], 120)[0]
        assert process.stdout.readline() == f"{source.upper()}\n"
    process.stdout.close()
    print("bee", file=process.stdin, flush=True)
    assert process.wait(120) == 141
    assert all(line.startswith("predicting") for line in process.stderr)


def test_n_best_lines_agree_with_score(tmp_path, trained, files, cli):
    found = [
        json.loads(line)
        for line in cli("predict", trained, "--input=source", "decode.n_best=2").out.splitlines()
    ]
    assert [record["source"] for record in found] == SOURCES
    write_lines(tmp_path / "target", [record["hypotheses"][1]["text"] for record in found])
    scores = [float(line) for line in cli("score", trained, *files).out.splitlines()]
    assert scores == pytest.approx(
        [record["hypotheses"][1]["log_prob"] for record in found], abs=1e-4
    )


def test_evaluate_repeats_the_runs_own_test(trained, cli):
    printed = json.loads(cli("evaluate", trained).out)
    assert printed == pytest.approx({key: rows(trained, "test")[0][key] for key in printed})


def test_evaluate_takes_several_references(tmp_path, trained, files, cli):
    references = [[f"{t} TOO" for t in TARGETS], [f"SO {t}" for t in TARGETS]]
    for name, lines in zip(("target", "second"), references, strict=True):
        write_lines(tmp_path / name, lines)
    outputs = cli("predict", trained, "--input=source").out.splitlines()
    printed = json.loads(
        cli("evaluate", trained, *files, "--target=second", "task.bleu_tokenizer=char").out
    )
    assert printed["bleu"] == sacrebleu.corpus_bleu(outputs, references, tokenize="char").score
    assert printed["bleu_signature"].startswith("nrefs:2|case:mixed|eff:no|tok:char")


def test_the_bootstrap_tells_a_real_difference_from_none(trained, files, job, cli):
    cli(*job, "train.max_updates=1", "run.dir=poor")
    worse = json.loads(cli("evaluate", trained, *files, "--compare=poor").out)
    assert worse["compared"]["bleu"] < worse["bleu"]
    assert worse["p_value"]["bleu"] < 0.01
    same = json.loads(cli("evaluate", trained, *files, "--compare", trained).out)
    assert same["p_value"] == dict.fromkeys(["bleu", "chrf", "loss", "ppl", "accuracy"], 1.0)


def test_help_lists_recipes_without_importing_torch():
    process = start("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "quickstart" in process.stdout.read()
    assert "torch" not in finish(process)


def test_runs_with_the_same_references_but_other_sources_are_not_compared(
    tmp_path, job, cli, refused
):
    for run, source in (("a", "fox"), ("b", "owl")):
        (tmp_path / f"{run}.tsv").write_text(f"{source}\tFOX\n")
        aligned = ["data.valid.source=null", "data.valid.target=null"]
        cli(*job, *aligned, f"data.valid.path={run}.tsv", "train.max_updates=1", f"run.dir={run}")
    assert "different data" in refused("evaluate", "a", "--compare", "b")
