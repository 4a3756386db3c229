import bz2
import csv
import functools
import gzip
import io
import json
import lzma
import tracemalloc
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqtrain.data import lines
from seqtrain.data.files import Files, Format, Reading, expand
from seqtrain.data.reader import normalize, read_rows
from seqtrain.errors import UserError

# Without the time in it, so that every worker collects the same tests.
gzipped = functools.partial(gzip.compress, mtime=0)
FIELDS = ("source", "target")
PAIRS = [
    ("Tea, please.", "Tee, bitte schön."),
    ("Ten m² of room", "Zehn m² Fläche"),
    ("None", "007"),
]
SOURCE, TARGET = ("".join(f"{text}\n" for text in side) for side in zip(*PAIRS, strict=True))
TSV = "".join(f"{source}\t{target}\n" for source, target in PAIRS)


def as_bytes(content):
    return content.encode() if isinstance(content, str) else content


def aligned(folder, source, target, reading=None, **format):
    paths = folder / "a.en", folder / "a.de"
    for path, content in zip(paths, (source, target), strict=True):
        path.write_bytes(as_bytes(content))
    files = Files(FIELDS, aligned=tuple((path,) for path in paths))
    return [tuple(row.texts) for row in read_rows(files, Format(**format), reading)]


def table(folder, content, **format):
    (folder / "a.dat").write_bytes(as_bytes(content))
    return [
        tuple(r.texts)
        for r in read_rows(Files(FIELDS, tables=(folder / "a.dat",)), Format(**format))
    ]


def spreadsheet(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows(rows)
    return text.getvalue()


SAVED_AS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "joined files with boms": lambda text: "\ufeff" + text.replace("\n", "\n\ufeff"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "nfd": lambda text: unicodedata.normalize("NFD", text),
    "no final newline": lambda text: text[:-1],
    "blank lines at the end": lambda text: text + "\n \n",
    "spaces": lambda text: " " + text.replace("\n", " \n "),
    "gzip": lambda text: gzipped(text.encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}


@pytest.mark.parametrize("how", SAVED_AS)
def test_any_way_of_saving_gives_the_examples_of_the_clean_file(tmp_path, how):
    assert aligned(tmp_path, SOURCE, SAVED_AS[how](TARGET)) == PAIRS
    assert table(tmp_path, SAVED_AS[how](TSV)) == PAIRS


@pytest.mark.parametrize("mark", ["\r", "\u2028", "\x85", "\x0c", "\x0b", "\x1c"])
def test_only_lf_ends_a_line(tmp_path, mark):
    assert aligned(tmp_path, f"a{mark}b\nc\n", "x\ny\n") == [(f"a{mark}b", "x"), ("c", "y")]
    assert table(tmp_path, f"a{mark}b\tx\nc\ty\n") == [(f"a{mark}b", "x"), ("c", "y")]


def test_files_of_different_lengths_are_refused_with_both_counts(tmp_path):
    with pytest.raises(UserError, match=r"a\.en has 4 lines but .*a\.de has 3"):
        aligned(tmp_path, SOURCE + "more\n\n\n", TARGET)
    with pytest.raises(UserError, match=r"a\.en has 3 lines but .*a\.de has 5"):
        aligned(tmp_path, SOURCE, TARGET + "\nmore\n")


def test_blank_lines_inside_keep_their_place(tmp_path):
    found = aligned(tmp_path, "a\n\n\nd\ne\n", "w\n\ny\nz\n\n")
    assert found == [("a", "w"), ("", ""), ("", "y"), ("d", "z"), ("e", "")]


def test_a_legacy_encoding_is_refused_by_line_until_it_is_named(tmp_path):
    legacy = ("plain\n" + TARGET).encode("cp1252")
    with pytest.raises(UserError, match=r"a\.de, line 2: .*data\.encoding"):
        aligned(tmp_path, "plain\n" + SOURCE, legacy)
    # The source is UTF-8 and has to stay so.
    assert aligned(tmp_path, "plain\n" + SOURCE, legacy, encoding="cp1252")[1:] == PAIRS


def test_normalising_is_counted_and_can_be_switched_off(tmp_path):
    reading = Reading()
    assert aligned(tmp_path, "  x\n", "e\u0301\n", reading) == [("x", "é")]
    assert +reading.counts == {"source texts trimmed": 1, "target texts changed to NFC": 1}
    assert aligned(tmp_path, "  x\r\n", "e\u0301\n", normalize=False) == [("  x", "e\u0301")]


def test_an_endless_line_is_refused_without_being_read(tmp_path):
    path = tmp_path / "long.gz"
    path.write_bytes(gzipped(b"short\n" + b"x" * 60_000_000, 1))
    tracemalloc.start()
    with pytest.raises(UserError, match="line 2: longer than the limit"):
        list(lines.read_lines(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzipped(TSV.encode())[:-12], "cut short"),
        (b"PK\x03\x04rest", "save the sheet as CSV"),
        ("a\tb\nc\td\0\n", "line 2: a zero byte"),
        ("a\tb\nc\td\te\nf\tg\n", "line 2: 3 columns where the table has 2"),
        ("a\tb\nc\nf\tg\n", "line 2: 1 column where"),
        ('a,b\n"c,d\ne,f\n', "line 2: .*data.quoting=false"),
        ("a,b;c\nd,e;f\n", "data.delimiter"),
        ("1\ta\tb\n2\tc\td\n", "3 columns .*data.columns.source"),
        ("English\tGerman\n" + TSV, "line 1: .*looks like a header"),
        ("source\tsource\ttarget\na\tb\tc\n", "two columns are called"),
        ('{\n"data": [{"source": "a", "target": "b"}]}', "neither JSON Lines nor an array"),
        ('{"source": "a", "target": "b"}\n{"source": "a"}\n', "line 2: no key 'target'"),
        ('{"source": "a", "target": "b"}\n{"source": \n', "line 2: not one whole JSON object"),
        ('{"source": "a", "target": ["b"]}\n', "line 1: 'target' holds a list"),
        ('{"source": "\\ud800", "target": "b"}\n', "line 1: .*surrogate"),
        ('{"translation": {"en": "a", "de": "b"}}\n', "translation.en, translation.de"),
        (b"PAR1\x15 and no more", "not a whole Parquet file"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        table(tmp_path, content)


@pytest.mark.parametrize(
    "content",
    [
        spreadsheet(PAIRS),
        spreadsheet(PAIRS, delimiter="|"),
        spreadsheet(PAIRS, delimiter="\t", quoting=csv.QUOTE_ALL),
        spreadsheet(
            [("My phrases", ""), ("", ""), ("Source", " TARGET "), *PAIRS, ("", "")], delimiter=";"
        ),
        spreadsheet([("id", "target", "source"), *((n, t, s) for n, (s, t) in enumerate(PAIRS))]),
        spreadsheet([(*pair, "", "") for pair in PAIRS]),
        "sep=;\n" + spreadsheet(PAIRS, delimiter=";"),
        spreadsheet([FIELDS, PAIRS[0], FIELDS, *PAIRS[1:]]),
        "".join(json.dumps({"Source": s, "target": t}) + "\n\n" for s, t in PAIRS),
    ],
)
def test_tables_in_any_dialect_give_the_same_examples(tmp_path, content):
    assert table(tmp_path, content) == PAIRS


def test_columns_go_by_name_number_or_nested_key(tmp_path):
    assert table(tmp_path, "EN\tDE\n" + TSV, columns={"source": "en", "target": "de"}) == PAIRS
    assert table(tmp_path, "EN\tDE\n" + TSV, header=True) == PAIRS
    assert table(tmp_path, TSV, columns={"source": "2", "target": "1"}) == [p[::-1] for p in PAIRS]
    nested = {"source": "translation.en", "target": "translation.de"}
    records = [{"translation": {"en": source, "de": target}} for source, target in PAIRS]
    assert table(tmp_path, "\n".join(map(json.dumps, records)), columns=nested) == PAIRS
    stream = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), stream)
    assert table(tmp_path, stream.getvalue(), columns=nested) == PAIRS


def test_a_refusal_counts_a_named_column_that_is_empty(tmp_path):
    with pytest.raises(UserError, match="has 4 columns and no header"):
        table(tmp_path, "No;Ours;Theirs;Remark\n1;a;b;\n2;c;d;\n")


def test_numbers_in_json_stay_as_written(tmp_path):
    assert table(tmp_path, '{"source": 1.10, "target": true}') == [("1.10", "true")]


def test_quotes_in_a_tsv_are_text_unless_all_of_them_are_well_formed(tmp_path):
    assert table(tmp_path, '"Stop\t"Halt\nnow"\tjetzt"\n') == [
        ('"Stop', '"Halt'),
        ('now"', 'jetzt"'),
    ]
    assert table(tmp_path, '"Hi"\tx\na "b"\ty\n') == [('"Hi"', "x"), ('a "b"', "y")]
    assert table(tmp_path, '"a ""b""\nc"\tx\n') == [('a "b"\nc', "x")]


def test_globs_go_in_natural_order_and_an_exact_name_wins(tmp_path):
    folder = tmp_path / "set [1]"
    folder.mkdir()
    for name in ("part10", "part2", "part[2]"):
        (folder / name).touch()
    assert [path.name for path in expand(f"{folder}/part[0-9]*", "key")] == ["part2", "part10"]
    assert [path.name for path in expand(f"{folder}/part[2]", "key")] == ["part[2]"]
    with pytest.raises(UserError, match="2 times"):
        expand([f"{folder}/part2", f"{folder}/part?"], "key")


cells = st.text('ab é,;|"\t\n😀', min_size=1, max_size=12).map(normalize).filter(bool)


@given(
    st.lists(st.tuples(cells, cells), min_size=1, max_size=8),
    st.sampled_from(",;\t"),
    st.booleans(),
)
def test_whatever_the_csv_module_writes_is_read_back(tmp_path_factory, pairs, delimiter, quote_all):
    quoting = csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL
    content = spreadsheet([FIELDS, *pairs], delimiter=delimiter, quoting=quoting)
    folder = tmp_path_factory.getbasetemp()
    assert table(folder, content, quoting=True) == pairs
    if delimiter != "\t" or not any("\t" in cell for pair in pairs for cell in pair):
        assert table(folder, content) == pairs  # tabs in cells of several lines can look like rows


@given(
    st.lists(st.text("aé😀\u2028 ", max_size=9), min_size=1),
    st.sampled_from(["utf-8", "utf-16"]),
    st.integers(4, 9),
)
def test_lines_do_not_depend_on_where_chunks_end(texts, encoding, chunk):
    content = "".join(f"{text}\r\n" for text in texts).encode(encoding)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lines, "_CHUNK", chunk)
        assert list(lines.stream_lines(io.BufferedReader(io.BytesIO(content)), "x")) == texts
