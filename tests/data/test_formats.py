"""Files in each format, written with a library or as their tools publish them."""

import csv
import datetime
import gzip
import json
import tracemalloc
import zipfile
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import openpyxl
import polib
import pytest
from hypothesis import given
from hypothesis import strategies as st
from odf import opendocument, table, text
from xopen import xopen

from seqtrain.data import lines
from seqtrain.data.files import Files, Format, Reading
from seqtrain.data.formats import workbook_size
from seqtrain.data.reader import read_rows, with_references
from seqtrain.data.strings import normalize
from seqtrain.errors import UserError
from tests.data.test_reader import FIELDS, PAIRS, SAVED_AS, SOURCE, TARGET, TSV, aligned, as_bytes


def read(content, reading=None, fields=FIELDS, **format):
    Path("file").write_bytes(as_bytes(content))
    files = with_references(Files(fields, tables=(Path("file"),)), Format(**format))
    return [tuple(row.texts) for row in read_rows(files, Format(**format), reading)]


def element(parent, tag, content=None, **attributes):
    child = ElementTree.SubElement(parent, tag, attributes)
    child.text, child.tail = content, "\n" if content is None else None
    return child


def xml(root):
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, "unicode") + "\n"


def as_tmx(pairs):
    root = ElementTree.Element("tmx", version="1.4")
    element(root, "header", srclang="en-US")
    body = element(root, "body")
    for pair in pairs:
        unit = element(body, "tu")
        for code, content in zip(("DE-de", "en-US"), pair[::-1], strict=True):
            element(element(unit, "tuv", **{"xml:lang": code}), "seg", content)
    return xml(root)


def as_xliff1(pairs):
    root = ElementTree.Element("xliff", xmlns="urn:oasis:names:tc:xliff:document:1.2")
    languages = {"source-language": "en-US", "target-language": "de"}
    body = element(element(root, "file", **languages), "body")
    for pair in pairs:
        unit = element(body, "trans-unit")
        for side, content in zip(FIELDS, pair, strict=True):
            element(unit, side, content)
    return xml(root)


def as_xliff2(pairs):
    root = ElementTree.Element("xliff", version="2.0", srcLang="en", trgLang="de-DE")
    unit = element(element(root, "file"), "unit")
    for pair in pairs:
        segment = element(unit, "segment")
        for side, content in zip(FIELDS, pair, strict=True):
            element(segment, side, content)
    return xml(root)


def as_po(pairs):
    catalog = polib.POFile()
    catalog.metadata = {"Language": "de_DE", "Content-Type": "text/plain; charset=UTF-8"}
    for number, (source, target) in enumerate(pairs):
        catalog.append(polib.POEntry(msgctxt=str(number), msgid=source, msgstr=target))
    return str(catalog)


def as_wmt(pairs):
    root = ElementTree.Element("dataset")
    document = element(root, "doc")
    for tag, texts in zip(("src", "ref"), zip(*pairs, strict=True), strict=True):
        paragraph = element(element(document, tag), "p")
        for number, content in enumerate(texts):
            element(paragraph, "seg", content, id=str(number))
    return xml(root)


def as_array(pairs, indent=1):
    records = [dict(zip(FIELDS, pair, strict=True)) for pair in pairs]
    return json.dumps(records, indent=indent, ensure_ascii=False) + "\n"


WRITERS = [as_tmx, as_xliff1, as_xliff2, as_po, as_wmt, as_array]
texts = st.text("ab é<>&\"'\\\t\n{}],😀\u2028", min_size=1, max_size=12).map(normalize).filter(bool)


@pytest.mark.parametrize("write", WRITERS)
def test_any_way_of_saving_gives_the_same_examples(write, subtests):
    for how, save in SAVED_AS.items():
        if not how.startswith("joined"):  # these formats have a start and an end
            with subtests.test(how):
                assert read(save(write(PAIRS))) == PAIRS


@pytest.mark.parametrize("write", WRITERS)
def test_what_a_library_writes_is_read_back(write, monkeypatch):
    monkeypatch.setattr(lines, "_CHUNK", 200)

    @given(st.lists(st.tuples(texts, texts), min_size=1, max_size=5))
    def check(pairs):
        assert read(write(pairs)) == pairs

    check()


@pytest.mark.parametrize("write", [*WRITERS, lambda pairs: TSV.replace("Tea", '"Tea"')])
def test_a_damaged_file_gives_examples_or_one_error(write):
    whole = write(PAIRS).encode()
    junk = st.sampled_from([b"", b"<", b">", b'"', b"\n", b"\r", b"&", b"]", b"{", b"\xff", b"\\"])

    @given(st.lists(st.tuples(st.integers(0, len(whole)), st.integers(0, 30), junk), max_size=3))
    def check(edits):
        content = whole
        for start, length, inserted in edits:
            content = content[:start] + inserted + content[start + length :]
        try:
            assert all(len(row) >= 2 for row in read(content))
        except UserError as error:
            assert str(error).startswith("file")

    check()


@pytest.mark.parametrize("write", [as_tmx, as_xliff1, as_xliff2, as_po])
def test_languages_are_chosen_by_code(write):
    assert read(write(PAIRS), columns={"source": "de", "target": "EN"}) == [p[::-1] for p in PAIRS]
    with pytest.raises(UserError, match=r"data\.columns.*de"):
        read(write(PAIRS), columns={"source": "en", "target": "fr"})


@pytest.mark.parametrize("write", [as_tmx, as_xliff1, as_xliff2, as_po])
def test_untranslated_units_are_counted_and_can_be_predicted(write):
    reading, content = Reading(), write([("new", ""), *PAIRS])
    assert read(content, reading) == PAIRS
    assert reading.counts["untranslated units skipped"] == 1
    assert read(content, fields=("source",))[0] == ("new",)


def test_a_memory_of_three_languages_needs_a_choice():
    content = as_tmx(PAIRS).replace("<tu>", '<tu><tuv xml:lang="fr"><seg>thé</seg></tuv>', 1)
    with pytest.raises(UserError, match=r"fr, de-de, en-us\. Choose with data\.columns"):
        read(content)
    assert read(content, columns={"target": "fr"}) == [(PAIRS[0][0], "thé")]


@pytest.mark.parametrize(
    ("write", "inline"),
    [
        (as_tmx, '<bpt i="1">&lt;b&gt;</bpt>Hi<ept i="1">&lt;/b&gt;</ept> <ph>%s</ph><ph x="2"/>'),
        (
            as_xliff1,
            '<bpt>&lt;b&gt;</bpt>Hi<ept>&lt;/b&gt;</ept> <x equiv-text="%s"/><x id="2"/>',
        ),
        (
            as_xliff2,
            '<pc dispStart="&lt;b>" dispEnd="&lt;/b>">H<cp hex="69"/></pc> '
            '<ph dataRef="d"/><ph id="2"/>',
        ),
    ],
)
def test_inline_tags_keep_their_text_and_placeholders(write, inline):
    content = write([("INLINE", "x")]).replace("INLINE", inline)
    content = content.replace("<unit>", '<unit><originalData><data id="d">%s</data></originalData>')
    assert read(content) == [("<b>Hi</b> %s{2}", "x")]


def test_fuzzy_units_and_plurals():
    reading = Reading()
    content = as_xliff1(PAIRS).replace("<target>", '<target state="needs-review-translation">', 1)
    assert read(content, reading) == PAIRS[1:]
    content = (
        'msgid ""\nmsgstr "Plural-Forms: nplurals=3; plural=n==0 ? 0 : n==1 ? 1 : 2;\\n"\n\n'
        '#, fuzzy\nmsgid "a"\nmsgstr "b"\n\nmsgid "cat"\nmsgid_plural "cats"\n'
        'msgstr[0] "none"\nmsgstr[1] "one"\nmsgstr[2] "many"\n\n#~ msgid "old"\n#~ msgstr "alt"\n'
    )
    assert read(content, reading) == [("cat", "one"), ("cats", "none"), ("cats", "many")]
    assert +reading.counts == {"fuzzy units skipped": 2, "obsolete units skipped": 1}


@pytest.mark.parametrize("write", [as_tmx, as_po])
def test_a_declared_encoding_is_used(write):
    assert read(write(PAIRS).replace("UTF-8", "ISO-8859-1").encode("latin-1")) == PAIRS


@pytest.mark.parametrize(
    ("before", "inside", "message"),
    [
        ('<!DOCTYPE tmx [<!ENTITY e SYSTEM "secret">]>', "&e;", "line 2: the entity e"),
        ('<!DOCTYPE tmx [<!ENTITY e "ha">]>', "&e;", "the entity e"),
        ('<!DOCTYPE tmx SYSTEM "secret">', "&e;", "the entity e"),
        ("", "<hi>" * 200 + "</hi>" * 200, "nested deeper"),
        ("", "x" * 11_000_000, "limit of 10,000,000"),
        ("", "a & b", r"line \d+: broken XML"),
    ],
    ids=range(6),
)
def test_xml_expands_nothing_and_has_limits(before, inside, message):
    Path("secret").write_text('<!ENTITY e "fetched">')
    content = as_tmx([("HERE", "x")]).replace("HERE", inside).replace("<tmx", before + "<tmx")
    with pytest.raises(UserError, match=message):
        read(content)


@pytest.mark.slow
@pytest.mark.parametrize("write", [as_tmx, as_xliff1, lambda pairs: as_array(pairs, None)])
def test_memory_is_flat_at_ten_times_the_size(write, monkeypatch):
    monkeypatch.setattr(lines, "_CHUNK", 4096)
    peaks = []
    for times in (100, 1000):
        Path("file").write_text(write(PAIRS * times))
        tracemalloc.start()
        assert (
            sum(1 for _ in read_rows(Files(FIELDS, tables=(Path("file"),)), Format())) == 3 * times
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


def test_an_array_names_the_line_and_is_never_taken_half():
    with pytest.raises(UserError, match="line 6: no key 'target'"):
        read(as_array(PAIRS).replace('"target": "Zehn', '"other": "Zehn'))
    for cut in (3, 12):
        with pytest.raises(UserError, match=r"cut short|not a whole"):
            read(as_array(PAIRS)[:-cut])


def sgml(kind, *versions):
    documents = "".join(
        f'<DOC sysid="{number}" docid="a">\n<p>\n'
        + "".join(f'<seg id="{n}">{content}</seg>\n' for n, content in enumerate(version))
        + "</p>\n</DOC>\n"
        for number, version in enumerate(versions)
    )
    return f'<{kind} setid="test">\n{documents}</{kind}>\n'


def test_wmt_files_give_their_segments_and_all_references(tmp_path):
    source, target = sgml("srcset", ["A & B <i>", "c"]), sgml("refset", ["x", "&quot;y"], "zw")
    assert aligned(tmp_path, source, target) == [("A & B <i>", "x"), ("c", '"y')]
    files = Files(FIELDS, aligned=((tmp_path / "a.en",), (tmp_path / "a.de",)))
    found = list(read_rows(with_references(files, Format()), Format()))
    assert [(row.line, row.texts[1:]) for row in found] == [(4, ["x", "z"]), (5, ['"y', "w"])]

    both = as_wmt(PAIRS).replace("</doc>", '<ref><p><seg id="1">more</seg></p></ref></doc>')
    assert aligned(tmp_path, both, both) == PAIRS
    assert [row[2] for row in read(both)] == ["", "more", ""]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return Path("book.xlsx").read_bytes()


def test_cells_of_a_workbook_become_the_text_that_they_show():
    cells = ["007", 42, 0.1 + 0.2, True, datetime.date(2024, 3, 1), " a\nb", "1e5"]
    rows = [[], [None, "My list"], [None, "Source", "TARGET"], *([None, "x", c] for c in cells)]
    found = list(read(workbook(only=rows), normalize=False))
    assert [cell for _, cell in found] == ["007", "42", "0.3", "TRUE", "2024-03-01", " a\nb", "1e5"]
    with pytest.raises(UserError, match="line 5: 3 columns"):
        read(workbook(only=[[], FIELDS, *PAIRS[:2], ["a", "b", "c"]]))
    assert (
        read(workbook(only=[[None, *p] for p in PAIRS]), columns={"source": "2", "target": "3"})
        == PAIRS
    )


def test_the_choice_of_sheet():
    content = workbook(Empty=[], Train=PAIRS, Notes=[["Reviewed"]], Test=PAIRS[:1])
    with pytest.raises(UserError, match=r"Train, Test\. Set data\.sheet"):
        read(content)
    assert read(content, sheet="all") == PAIRS + PAIRS[:1]
    assert read(content, allow=("sheets",)) == PAIRS
    assert read(content, sheet="test") == read(content, sheet="4") == PAIRS[:1]
    assert read(workbook(About=[("a", "b")], Data=[FIELDS, *PAIRS])) == PAIRS
    with pytest.raises(UserError, match="one of: Empty, Train, Notes, Test"):
        read(content, sheet="valid")


def test_an_ods_workbook():
    document, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="Pairs")
    for pair in PAIRS:
        row = table.TableRow(parent=sheet)
        for content in pair:
            text.P(text=content, parent=table.TableCell(valuetype="string", parent=row))
    table.TableCell(parent=table.TableRow(numberrowsrepeated=1_000_000, parent=sheet))
    document.spreadsheet.addElement(sheet)
    document.save("book.ods")
    assert read(Path("book.ods").read_bytes()) == PAIRS


def test_workbooks_have_limits(monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1000000"] = "x"
    book.save("corner.xlsx")
    with pytest.raises(UserError, match="over the limit"):
        read(Path("corner.xlsx").read_bytes())
    with zipfile.ZipFile("other.zip", "w") as archive:
        archive.writestr("pairs.tsv", TSV)
    with pytest.raises(UserError, match="Unpack it"):
        read(Path("other.zip").read_bytes())
    monkeypatch.setattr(workbook_size, "LIMITS", replace(workbook_size.LIMITS, unpacked_bytes=1000))
    with pytest.raises(UserError, match="over the limit"):
        read(workbook(only=PAIRS))


def test_compression_goes_by_the_content(tmp_path):
    with xopen("pairs.zst", "wt", threads=0) as stream:
        stream.write(TSV)
    assert read(Path("pairs.zst").read_bytes()) == PAIRS
    for name, content in (("plain.gz", TSV.encode()), ("gzip.xz", gzip.compress(TSV.encode()))):
        Path(name).write_bytes(content)
        assert list(lines.read_lines(Path(name))) == TSV.splitlines()


@pytest.mark.parametrize("delimiter", ["|||", "=>", "OUT:", " -> "])
def test_any_string_separates(delimiter):
    content = TSV.replace("\t", f" {delimiter} ")
    assert read(content, delimiter=delimiter, normalize=False) == PAIRS


def test_three_bars_are_found_without_being_named():
    assert read(TSV.replace("\t", " ||| ")) == PAIRS


def test_a_quotation_over_several_whole_rows_is_rows():
    reading, content = Reading(), '"one\teins\ntwo\tzwei\nthree"\tdrei\n'
    assert read(content, reading) == [('"one', "eins"), ("two", "zwei"), ('three"', "drei")]
    assert "line 1" in reading.warnings[0] and "data.quoting=true" in reading.warnings[0]
    assert read(content, quoting=True) == [("one\teins\ntwo\tzwei\nthree", "drei")]


def test_spaces_and_returns_around_quotes_and_very_long_cells():
    assert read('a, "b, c" \n"d\re",f\rg\n') == [("a", "b, c"), ("d\re", "f\rg")]
    assert read('  a,"b"\n  c,"d"\n', normalize=False) == [("  a", "b"), ("  c", "d")]
    limit = csv.field_size_limit()
    assert read(f'a,"{"x" * 500_000}"\n')[0][1] == "x" * 500_000
    assert csv.field_size_limit() == limit


def test_the_encoding_is_named_and_can_be_forced(tmp_path):
    reading, gbk = Reading(), "hello 谢谢\n".encode("gbk")
    assert aligned(tmp_path, "x\n", gbk, reading, encoding="gbk") != [("x", "hello 谢谢")]
    assert "a.de: lines of text, utf-8" in reading.notes
    found = aligned(tmp_path, "x\n", gbk, encoding="gbk", force_encoding=True)
    assert found == [("x", "hello 谢谢")]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TSV, "separated by '\\t'"),
        ("source,target\na,b\nc,d\n", "a table with a header"),
        ('{"text": "a"}\n' * 3, "JSON Lines"),
        ("{'text': 'a'}\n" * 3, "Python dicts"),
    ],
)
def test_a_table_that_is_given_as_lines_gets_a_warning(tmp_path, content, cause):
    reading = Reading()
    aligned(tmp_path, SOURCE, TARGET, reading)
    assert not reading.warnings
    aligned(tmp_path, SOURCE, content, reading)
    assert cause in reading.warnings[0] and ".path" in reading.warnings[0]


def test_what_cannot_be_text_or_a_table_is_refused_by_name(tmp_path):
    with pytest.raises(UserError, match=r"is TMX.*\.path"):
        aligned(tmp_path, SOURCE, as_tmx(PAIRS))
    with pytest.raises(UserError, match="Python dicts"):
        read("{'en': 'a', 'de': 'b'}\n")
    with pytest.raises(UserError, match="code fence"):
        read(f"```json\n{as_array(PAIRS)}```")
    for one_column in ("source\na\nb\n", workbook(only=[["source"], ["a"]])):
        with pytest.raises(UserError, match="1 column, but source and target need 2"):
            read(one_column)
    with pytest.raises(UserError, match="is XML, but not"):
        read('<?xml version="1.0"?>\n<corpus/>')
