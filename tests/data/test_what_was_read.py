"""What the commands say of files, and that all of them read the same formats."""

import json
from pathlib import Path

import pytest

from tests.data.test_formats import as_tmx, sgml, workbook
from tests.support import TINY, toy_pairs, write_lines

PAIRS = toy_pairs(8, 3)
CHECK = ["check", "+recipe=translation", "vocab=word", *TINY]


def test_the_plan_shows_how_each_file_was_read_and_its_first_example(cli):
    write_lines(Path("pairs.csv"), ["en;nld", *map(";".join, PAIRS)])
    plan = cli(*CHECK, "data.train.path=pairs.csv").out
    assert "pairs.csv: delimited text, utf-8, separated by ';', no quoted cells, no header" in plan
    assert "first example, on line 1: source 'en', target 'nld'" in plan


def test_an_empty_column_is_named_and_the_advice_works(cli, refused):
    write_lines(Path("pairs"), map(" ||| ".join, PAIRS))
    job = [*CHECK, "data.train.path=pairs", "data.columns.source=1", "data.columns.target=2"]
    assert "target column is empty in every row" in refused(*job)
    assert "8 lines read" in cli(*job, "data.delimiter=|||").out


@pytest.mark.parametrize(("odd", "cause"), [("a\rb", "carriage return"), ("un@@ do", "subwords")])
def test_odd_text_gets_a_warning_with_its_lines(cli, odd, cause):
    write_lines(Path("pairs"), map("\t".join, [*PAIRS[:2], (odd, "X"), *PAIRS[2:], ("x", odd)]))
    (warning,) = (w for w in cli(*CHECK, "data.train.path=pairs").err.split("\n") if cause in w)
    assert "line 3, 10" in warning


def test_predict_gives_one_output_for_each_row_of_a_table(trained, cli, refused):
    sources = [source for source, _ in PAIRS]
    expected = cli("predict", trained, "--input", write_lines(Path("lines"), sources)).out
    tables = {
        "header.csv": "\n".join(map(",".join, [("Source", "target"), *PAIRS])).encode(),
        "bare.tsv": "\n".join(map("\t".join, PAIRS)).encode(),
        "objects.jsonl": "\n".join(json.dumps({"source": s}) for s in sources).encode(),
        "book.xlsx": workbook(only=[("id", "source"), *enumerate(sources)]),
        "memory.tmx": as_tmx(PAIRS).encode(),
    }
    for name, content in tables.items():
        Path(name).write_bytes(content)
        assert cli("predict", trained, "--path", name).out == expected, name
        if name != "bare.tsv":
            assert "--path" in refused("predict", trained, "--input", name)
    assert "--path" in cli("predict", trained, "--input", "bare.tsv").err
    write_lines(Path("other"), ["A => Text", *(f"x => {source}" for source in sources)])
    keys = ["data.columns.source=text", "data.delimiter==>"]
    assert cli("predict", trained, "--path", "other", *keys).out == expected


def test_a_table_may_lack_its_answer_column(cli):
    write_lines(Path("train"), (f"{s}\t{t}\tN" for s, t in PAIRS))
    columns = [f"data.columns.{f}={n}" for n, f in enumerate(("source", "target", "tags"), 1)]
    keys = ["data.train.path=train", "data.sources=[source,tags]", "train.max_updates=1"]
    cli(*CHECK[1:], *keys, *columns, "run.dir=run")
    write_lines(Path("test"), ["red\tN"])
    for typed in ([], ["data.columns.tags=2"]):
        found = json.loads(cli("predict", "run", "--path=test", "--jsonl", *typed).out)
        assert found["source"] == {"source": "red", "tags": "N"}


def test_wmt_files_score_as_their_segments_do(trained, cli):
    sources, targets = zip(*PAIRS, strict=True)
    wrong = ["NOW"] * len(targets)
    Path("src.sgm").write_text(sgml("srcset", sources))
    Path("ref.sgm").write_text(sgml("refset", wrong, targets))
    files = [write_lines(Path(str(n)), lines) for n, lines in enumerate((sources, wrong, targets))]
    expected = cli("evaluate", trained, "--source=0", "--target=1", "--target=2").out
    assert cli("evaluate", trained, "--source=src.sgm", "--target=ref.sgm").out == expected
    assert "nrefs:2" in expected
    outputs = [cli("predict", trained, "--input", path).out for path in (files[0], "src.sgm")]
    assert outputs[0] == outputs[1]
