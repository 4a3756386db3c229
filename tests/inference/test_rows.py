"""Prediction gives one output for each row, and loses none of its text."""

import json
from pathlib import Path

import pandas as pd
import pytest

import seqtrain
from tests.data.test_formats import as_po, workbook
from tests.support import TINY, toy_pairs, write_lines


def records(cli, *arguments):
    return list(map(json.loads, cli("predict", *arguments, "--jsonl").out.splitlines()))


def test_an_empty_row_keeps_its_place(trained, cli):
    Path("a.xlsx").write_bytes(workbook(only=[["Title"], ["English"], ["fox"], [], ["red fox"]]))
    arguments = [trained, "--path=a.xlsx", "data.columns.source=English"]
    assert cli("predict", *arguments).out == "FOX\n\nRED FOX\n"
    found = [(r["row"], r.get("skipped")) for r in records(cli, *arguments)]
    assert found == [(3, None), (4, "empty rows"), (5, None)]


def test_a_skipped_row_has_no_score(trained, cli):
    write_lines(Path("a.tsv"), ["fox\tFOX", "", "owl\tOWL", ""])
    lines = cli("score", trained, "--path=a.tsv").out.splitlines()
    assert list(map(bool, lines)) == [True, False, True]


def test_lines_with_commas_are_not_cut(trained, refused, cli):
    write_lines(Path("a.txt"), ["fox, owl", "bee, red"])
    assert "data.delimiter" in refused("predict", trained, "--path=a.txt")
    assert records(cli, trained, "--path=a.txt", "data.delimiter=,")[0]["source"] == "fox"


def test_a_message_keeps_its_line_break_and_its_id(trained, cli):
    Path("a.po").write_text(as_po([("fox\n", "")]))
    (record,) = records(cli, trained, "--path=a.po")
    assert (record["source"], record["id"]) == ("fox\n", "0")


def test_a_header_of_training_is_skipped_only_where_it_stands(cli):
    pairs = list(map("\t".join, toy_pairs(30)))
    write_lines(Path("a.tsv"), ["Klein\tGroß", *pairs])
    keys = ["data.train.path=a.tsv", "data.header=true", "train.max_updates=1", "run.dir=run"]
    cli("+recipe=translation", "vocab=word", *TINY, *keys)
    for lines in (pairs[:3], ["Klein\tGroß", *pairs[:3]]):
        assert len(records(cli, "run", f"--path={write_lines(Path('b.tsv'), lines)}")) == 3


def test_a_frame_gives_its_rows(trained):
    model = seqtrain.load(trained)
    frame = pd.DataFrame({"id": [1, 2, 3], "Source": ["fox", None, "red fox"]})
    assert model.predict(frame) == model.predict(frame[["Source"]]) == ["FOX", "", "RED FOX"]
    with pytest.raises(seqtrain.UserError, match="needs the columns source"):
        model.predict(frame.rename(columns={"Source": "text"}))


def test_an_input_that_the_vocabulary_lacks_is_counted(trained):
    with pytest.warns(UserWarning, match="1 input was mostly unknown .*input 2"):
        seqtrain.load(trained).predict(["fox", "лиса бежит"])


def test_a_translator_takes_each_sentence(trained):
    model = seqtrain.load(trained)
    sentences = ["Red fox runs.", "Owl sleeps here."]
    assert model.predict(" ".join(sentences)) == " ".join(model.predict(sentences))
