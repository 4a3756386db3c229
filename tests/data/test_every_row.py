"""Every row of a file is an example, or is skipped for a reason."""

import csv
import io
import json
import struct
import zipfile
from dataclasses import replace
from pathlib import Path

import openpyxl
import polib
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from odf import opendocument, table, text
from xopen import xopen

from seqtrain.data.files import Files, Format, Reading
from seqtrain.data.formats import markup, workbook_size
from seqtrain.data.reader import every_row
from seqtrain.errors import UserError
from tests.data.test_formats import as_array, as_po, as_tmx, as_xliff1, as_xliff2, read, workbook
from tests.data.test_reader import FIELDS, as_bytes


def as_delimited(delimiter):
    def write(pairs):
        stream = io.StringIO()
        csv.writer(stream, delimiter=delimiter).writerows([FIELDS, *pairs])
        return stream.getvalue()

    return write


def as_json_lines(pairs):
    records = (dict(zip(FIELDS, pair, strict=True)) for pair in pairs)
    return "".join((json.dumps(r) if any(r.values()) else "") + "\n" for r in records)


def as_parquet(pairs):
    stream = io.BytesIO()
    pa.parquet.write_table(
        pa.table(dict(zip(FIELDS, zip(*pairs, strict=True), strict=True))), stream
    )
    return stream.getvalue()


def as_ods(pairs, repeated=1):
    document, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Pairs")
    for pair in [FIELDS, *pairs]:
        row = table.TableRow(parent=sheet, numberrowsrepeated=1 if pair is FIELDS else repeated)
        for content in pair:
            cell = table.TableCell(parent=row, **({"valuetype": "string"} if content else {}))
            text.P(text=content, parent=cell)
    document.spreadsheet.addElement(sheet)
    stream = io.BytesIO()
    document.write(stream)
    return stream.getvalue()


def as_xlsx(pairs):
    return workbook(only=[FIELDS, *pairs])


WRITERS = {
    "csv": as_delimited(","), "semicolons": as_delimited(";"), "tsv": as_delimited("\t"),
    "jsonl": as_json_lines, "json": as_array, "parquet": as_parquet, "xlsx": as_xlsx, "ods": as_ods,
    "tmx": as_tmx, "xliff1": as_xliff1, "xliff2": as_xliff2, "po": as_po,
}  # fmt: skip
cells = st.sampled_from(["", "", "dog", "a, b", 'say "x"', "süß; so", "two\nlines"])


def rows_of(content, reading=None, fields=FIELDS, **format):
    Path("file").write_bytes(as_bytes(content))
    files = Files(fields, tables=(Path("file"),))
    return list(every_row(files, Format(**format), reading or Reading()))


@pytest.mark.parametrize("name", WRITERS)
def test_rows_read_and_rows_skipped_are_the_rows_written(name):
    @settings(max_examples=20)
    @given(st.lists(st.tuples(cells, cells), max_size=30))
    def check(pairs):
        pairs = [*pairs, ("last", "Letzte")]
        reading = Reading()
        rows = rows_of(WRITERS[name](pairs), reading)
        assert len(rows) == len(pairs)
        assert reading.counts.total() == sum(bool(row.skipped) for row in rows)
        assert [row.line for row in rows] == sorted(row.line for row in rows)
        for row, pair in zip(rows, pairs, strict=True):
            assert not all(pair) if row.skipped else tuple(row.texts) == pair

    check()


def xliff(*units, languages='source-language="en" target-language="de"'):
    return f'<xliff version="1.2"><file {languages}><body>{"".join(units)}</body></file></xliff>'


def segmented(*pairs, after=""):
    sides = (
        " ".join(f'<mrk mtype="seg" mid="{n}">{text}</mrk>' for n, text in enumerate(side))
        for side in zip(*pairs, strict=True)
    )
    return (
        '<trans-unit id="u"><source>whole</source><seg-source><x id="9"/>{}</seg-source>'
        f'<target><x id="9"/>{{}}</target>{after}</trans-unit>'
    ).format(*sides)


def test_segments_pair_up_by_mid_and_unfinished_ones_are_skipped():
    tracked = 'Hund <mrk mtype="x-sdl-deleted">geht</mrk><mrk mtype="x-sdl-added">rennt</mrk>'
    unit = segmented(("Dog runs", tracked), ("Cat", ""), ("Owl", '<x id="1"/>'), ("Bee", "Biene"))
    assert [(row.id, row.skipped or tuple(row.texts)) for row in rows_of(xliff(unit))] == [
        ("u/0", ("Dog runs", "Hund rennt")),
        ("u/1", "untranslated units"),
        ("u/2", "untranslated units"),
        ("u/3", ("Bee", "Biene")),
    ]


@pytest.mark.parametrize(
    ("states", "is_used"),
    [
        ('conf="Translated" origin="mt"', True),
        ('conf="RejectedSignOff"', False),
        ('conf="Draft"', False),
        ('origin="tm" percent="82"', False),
        ('origin="tm" percent="100"', True),
        ('origin="source"', False),
    ],
)
def test_the_states_of_trados(states, is_used):
    unit = segmented(("a", "b"), after=f'<sdl:seg-defs><sdl:seg id="0" {states}/></sdl:seg-defs>')
    assert bool(read(xliff(unit))) == is_used


@pytest.mark.parametrize(
    ("of_unit", "of_target", "is_used"),
    [
        ('mq:status="ManuallyConfirmed"', "", True),
        ('mq:status="PreTranslated" mq:percent="75"', "", False),
        ('mq:status="Rejected"', "", False),
        ("", 'state-qualifier="fuzzy-match"', False),
        ("", 'state="final" state-qualifier="fuzzy-match"', True),
        ('approved="no"', "", False),
    ],
)
def test_the_states_of_memoq_and_of_the_standard(of_unit, of_target, is_used):
    unit = f"<trans-unit {of_unit}><source>a</source><target {of_target}>b</target></trans-unit>"
    assert bool(read(xliff(unit))) == is_used


def test_each_inline_tag_has_a_placeholder_of_its_own():
    content = as_xliff1([("INLINE", "x")]).replace("INLINE", '<g id="2">Hi</g><ph/><ph/>')
    assert read(content)[0][0] == "<g2>Hi</g2>{1}{3}"
    assert read(as_tmx([("INLINE", "x")]).replace("INLINE", "a<ph/><ph/>"))[0][0] == "a{1}{2}"


def test_an_embedded_original_does_not_count_as_a_unit(monkeypatch):
    monkeypatch.setattr(markup, "MAX_RECORD", 300_000)
    header = f"<header><internal-file>{'QUJD' * 300_000}</internal-file></header><body>"
    assert read(xliff(segmented(("a", "b"))).replace("<body>", header)) == [("a", "b")]


def test_all_that_gettext_accepts():
    content = '#By me\nmsgid ""\nmsgstr ""\n\n#,fuzzy\nmsgid "a"\nmsgstr "b"\n\n#:x.c:1\n'
    content += 'msgid "c" "d"\nmsgstr"s\\303\\274\\xc3\\x9f \\\\101 \\"e\\""\n'
    assert read(content) == [("cd", 'süß \\101 "e"')]


def test_what_cannot_be_read_is_named():
    catalog = polib.POFile()
    catalog.append(polib.POEntry(msgid="a", msgstr="b"))
    with pytest.raises(UserError, match="msgunfmt"):
        read(catalog.to_binary())
    for new in (pa.ipc.new_file, pa.ipc.new_stream):
        stream = io.BytesIO()
        new(stream, pa.schema({"source": pa.string()})).close()
        with pytest.raises(UserError, match="is an Arrow table"):
            read(stream.getvalue())


def test_pzstd_starts_with_a_frame_to_skip():
    with xopen("frame.zst", "w") as stream:
        stream.write("a\tb\n")
    frame = Path("frame.zst").read_bytes()
    assert read(struct.pack("<III", 0x184D2A50, 4, len(frame)) + frame) == [("a", "b")]


def test_a_far_cell_with_nothing_but_a_style_does_not_count():
    book = openpyxl.Workbook()
    book.active.append(["a", "b"])
    book.active["AZ1048576"].font = openpyxl.styles.Font(bold=True)
    book.save("styled.xlsx")
    assert read(Path("styled.xlsx").read_bytes()) == [("a", "b")]


def test_repeats_count_towards_the_limits_of_a_workbook(monkeypatch):
    with pytest.raises(UserError, match="over the limit"):
        read(as_ods([("word " * 1000, "Wort")], repeated=1_000_000))
    monkeypatch.setattr(workbook_size, "LIMITS", replace(workbook_size.LIMITS, characters=50_000))
    shared = as_xlsx([("word " * 1000, "Wort")] * 20)
    assert sum(m.file_size for m in zipfile.ZipFile(io.BytesIO(shared)).infolist()) < 150_000
    with pytest.raises(UserError, match="over the limit"):
        read(shared)


def test_paragraphs_are_read_as_the_first_release_did():
    unit = segmented(("a", '<g id="1">Hund</g>'), ("b", "Eule"))
    assert read(xliff(unit), allow=("paragraphs",)) == [("whole", "{9}Hund Eule")]
