"""Files come back as the same kind, with their structure and without losing a mark."""

import csv
import io
import random
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import openpyxl
import polib
import pytest
from lxml import etree

import seqtrain
from seqtrain.data.files import Format, Reading
from seqtrain.data.formats.source import Source
from seqtrain.documents.formats import format_of
from seqtrain.documents.translator import Translator
from seqtrain.documents.units import Job, Mark
from seqtrain.errors import UserError
from seqtrain.progress import log
from seqtrain.text.accelerators import Accelerators
from seqtrain.text.output import Output
from seqtrain.text.review import Review
from tests.support import ROOT


def shouting(text):
    """A translator that keeps its tags."""
    return re.sub(r"</?g\d+>|(\w+)", lambda found: found[0].upper() if found[1] else found[0], text)


def translator(model, protects=True):
    return Translator(lambda texts: [Output(model(text)) for text in texts], protects)


def translated(name, content, model=shouting, language="de", protects=True):
    path = Path(name)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    source = Source(path, ("source",), Format(), Reading())
    engine = translator(model, protects)
    written = format_of(path)(Job(source, ("en", language), engine, engine.count_as_left))
    return written if isinstance(content, bytes) else written.decode()


@pytest.mark.parametrize("protects", [True, False])
def test_a_model_that_copies_gives_every_string_back(protects):
    bits = [
        "Datei",
        "файл",
        "文件",
        "ملف",
        "İ",
        "%s",
        "%d.%d",
        "{0}",
        "{name}",
        "<b>",
        "</b>",
        "<g1>",
    ]
    bits += [" ", "  ", "\n", "\t", ".", "%", "#", "{", "}", "😀", "https://a.org/b", "283,82 €"]
    bits += ["{n, plural, one {# a} other {# b {x}}}"]
    chance = random.Random(0)
    texts = ["".join(chance.choices(bits, k=chance.randint(0, 9))) for _ in range(1000)]
    results = translator(str, protects)([[text] for text in texts])
    assert [result.text for result in results] == texts


@pytest.mark.parametrize(
    ("model", "expected", "flags"),
    [
        (shouting, " COPY %s TO %d.%d\n  NOW ", ()),
        (
            lambda text: shouting(text).replace("{2}", ""),
            " COPY %s TO %d.%d\n  NOW ",
            ("translated in pieces",),
        ),
        (
            lambda text: " ".join(reversed(text.split())),
            " copy %s to %d.%d\n  now ",
            ("translated in pieces",),
        ),
        (lambda text: f"{text} 5", " copy %s to %d.%d 5\n  now 5 ", ("changed digits",)),
        (lambda text: "%", " copy %s to %d.%d\n  now ", ("not translated", "translated in pieces")),
    ],
)
def test_no_output_loses_moves_or_adds_a_placeholder(model, expected, flags):
    (result,) = translator(model)([[" copy %s to %d.%d\n  now "]])
    assert (result.text, result.flags) == (expected, flags)


def test_a_model_gets_a_whole_sentence_and_each_branch_of_a_plural():
    seen = []
    start = Mark("**", opens=True)
    units = [["a ", start, "red", Mark("**", closes=start), " fox"]]
    units.append(["{n, plural, =0 {no file} other {# files in {folder}}}"])
    results = translator(lambda text: seen.append(text) or shouting(text))(units)
    assert seen == ["a <g1>red</g1> fox", "no file", "{1} files in {2}"]
    assert results[1].text == "{n, plural, =0 {NO FILE} other {# FILES IN {folder}}}"


CATALOGUE = r"""msgid ""
msgstr ""
"Project-Id-Version: a 1\n"
"PO-Revision-Date: 2020-01-01 00:00+0000\n"
"Last-Translator: a <a@b.org>\n"
"Language-Team: a\n"
"MIME-Version: 1.0\n"
"Content-Type: text/plain; charset=CHARSET\n"
"Content-Transfer-Encoding: 8bit\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

# by a person
msgid "_Open"
msgstr "_Auf"

#. for translators
msgctxt "menu"
msgid "Save _As"
msgstr ""

msgid "_Quit"
msgstr ""

#, c-format
msgid "one file\n"
msgid_plural "%d files\n"
msgstr[0] ""
msgstr[1] ""
"""


@pytest.mark.parametrize(
    ("language", "forms"),
    [("de", ["ONE FILE\n", "%d FILES\n"]), ("ru", ["%d FILES\n"] * 3), ("ja", ["%d FILES\n"])],
)
def test_a_catalogue_gets_only_its_empty_entries_filled(language, forms):
    written = translated("a.pot", CATALOGUE, language=language)
    by_hand, save, _, files = catalogue = polib.pofile(written)
    assert (by_hand.msgstr, by_hand.fuzzy, by_hand.tcomment) == ("_Auf", False, "by a person")
    assert (save.msgstr, save.fuzzy, save.msgctxt, save.comment) == (
        "S_AVE AS",
        True,
        "menu",
        "for translators",
    )
    assert list(files.msgstr_plural.values()) == forms and "c-format" in files.flags
    assert catalogue.metadata["Language"] == language
    if shutil.which("msgfmt"):
        command = ["msgfmt", "--check", "--use-fuzzy", "--check-accelerators=_", "-o", "a.mo", "-"]
        subprocess.run(command, input=written.encode(), check=True)
    with pytest.raises(UserError, match="the model writes fr"):
        translated("a.po", written, language="fr")


def test_xliff_keeps_ids_segments_and_inline_tags():
    units = """
      <trans-unit id="1"><source>a <g id="1">red</g> <ph id="2">&lt;br&gt;</ph> %s fox</source>
      </trans-unit>
      <trans-unit id="2"><source>owl</source><target>Eule</target></trans-unit>
      <trans-unit id="3" translate="no"><source>bee</source></trans-unit>
      <trans-unit id="4"><source>a. b.</source><seg-source><mrk mtype="seg" mid="1">a.</mrk> <mrk mtype="seg" mid="2">b.</mrk></seg-source></trans-unit>"""  # noqa: E501
    namespace = 'xmlns="urn:oasis:names:tc:xliff:document:1.2"'
    written = translated(
        "a.xlf", f'<xliff version="1.2" {namespace}><file><body>{units}</body></file></xliff>'
    )
    state = '<target state="needs-review-translation">'
    assert f'{state}A <g id="1">RED</g> <ph id="2">&lt;br&gt;</ph> %s FOX</target>' in written
    assert f'{state}<mrk mtype="seg" mid="1">A.</mrk> <mrk mtype="seg" mid="2">B.</mrk>' in written
    assert "<target>Eule<" in written and "BEE" not in written and 'target-language="de"' in written

    unit = '<unit id="u"><segment id="s"><source>a <pc id="1">fox</pc></source></segment></unit>'
    root = etree.fromstring(
        translated("b.xlf", f'<xliff version="2.0"><file>{unit}</file></xliff>'.encode())
    )
    assert etree.tostring(root.find(".//target")) == b'<target>A <pc id="1">FOX</pc></target>'
    assert (root.get("trgLang"), root.find(".//segment").get("state")) == ("de", "initial")


def test_a_table_gets_a_column_and_no_formula():
    table = 'id;source;note\r\n1;"a; fox";"two\nlines"\r\n\r\n2;=owl\r\n'
    written = translated("a.csv", table)
    assert (
        written == 'id;source;note;de\r\n1;"a; fox";"two\nlines";"A; FOX"\r\n\r\n2;=owl;;\'=OWL\r\n'
    )
    assert list(csv.reader(io.StringIO(written), delimiter=";"))[1][3] == "A; FOX"

    book = openpyxl.Workbook()
    for row in (["source", "sum"], ["fox", "=1+1"], [], ["owl", 2]):
        book.active.append(row)
    book.save(saved := io.BytesIO())
    sheet = openpyxl.load_workbook(
        io.BytesIO(translated("a.xlsx", saved.getvalue(), "={}".format))
    ).active
    assert list(sheet.values) == [
        ("source", "sum", "de"),
        ("fox", "=1+1", "=fox"),
        (None,) * 3,
        ("owl", 2, "=owl"),
    ]
    assert [cell.data_type for cell in sheet[2]] == ["s", "f", "s"]


def test_json_keeps_all_but_its_messages():
    text = '{ "b" : {"message": "a \\"fox\\"", "description": "for you"},\n'
    text += '"@b": "note", "a": [1.10, "owl"]}'
    assert translated("a.json", text) == text.replace("a \\", "A \\").replace("fox", "FOX").replace(
        "owl", "OWL"
    )


def test_html_keeps_its_markup_and_what_is_not_to_be_translated():
    page = (
        "<!doctype html><html lang=en><title>{}</title><script>if (a<b) c()</script>\n"
        '<p class="a">\n  {} <a href="x?a&amp;b" title="{}">{}</a> '
        "<code>ls -l</code> &amp; &lt;b&gt;<br>\n"
        '<p translate="no">Acme <b>one</b><p>{} <span translate="no">Acme</span><pre>as is</pre>'
    )
    words = ["fox", "a", "go", "red", "owl"]
    expected = page.format(*map(str.upper, words)).replace("lang=en", 'lang="de"')
    assert translated("a.html", page.format(*words)) == expected


def test_markdown_keeps_code_links_and_structure():
    page = (
        "---\ntitle: a\n---\n# {0}\n\n> - {0} **{0}** `a*b` "
        "[{0} _{0}_](http://a.org/b_(c)) [ref]  \n>   {0}\n\n"
        "```sh\nls fox\n```\n\n| {0} | `a\\|b` |\n|---|---|\n| ![{0}](a.png) | {0} |\n\n"
        "<div>{0}</div>\n\n[ref]: http://a.org\n"
    )
    assert translated("a.md", page.format("fox")) == page.format("FOX")
    assert translated("b.md", "> a red\n> fox\n") == "> A RED FOX\n"
    assert translated("c.md", "fox\n", lambda _: "1. *a*") == "1\\. \\*a\\*\n"


@pytest.mark.parametrize("page", ["README.md", "docs/fine-tuning.md", "docs/extending.md"])
def test_the_manual_keeps_its_code_and_links(page, caplog):
    from markdown_it import MarkdownIt

    def fixed(text):
        tokens = MarkdownIt().enable("table").parse(text)
        every = [each for token in tokens for each in (token, *(token.children or ()))]
        return [
            (
                t.type,
                t.attrs.get("href"),
                t.content if "code" in t.type or t.type == "fence" else "",
            )
            for t in every
            if t.type not in ("text", "softbreak")
        ]

    text = (ROOT / page).read_text()
    assert translated("a.md", text, str) == text
    written = translated("a.md", text)
    assert fixed(written) == fixed(text) and written.count(" THE ") > 0.9 * text.count(" the ") - 10


def test_plain_text_keeps_its_paragraphs_and_indentation():
    text = "Title\r\n\r\n  - one\r\n    a sentence that is long enough to have been\r\n"
    text += "    wrapped here\r\n"
    seen = []
    assert translated("a.txt", text, lambda line: seen.append(line) or line.upper()) == text.upper()
    assert seen[-1].endswith("have been wrapped here")


def test_the_command_takes_files_and_folders(trained, cli, refused):
    Path("site/deep").mkdir(parents=True)
    Path("site/deep/a.md").write_text("# red fox\n\nowl `x` bee\n")
    Path("site/b.json").write_text('{"a": "owl"}')
    Path("site/c.png").write_bytes(b"")
    said = cli("translate", trained, "site", "--output=out").err
    model = seqtrain.load(trained)
    title, owl, bee = model.predict(["red fox", "owl", "bee"])
    assert Path("out/deep/a.md").read_text() == f"# {title}\n\n{owl} `x` {bee}\n"
    assert "translated 3 units in 2 files; 1 to review" in said and "robust_translation" in said
    assert model.translate_file("site/b.json", "b.json").units == 1
    assert Path("b.json").read_text() == f'{{"a": "{owl}"}}'
    assert "is also an input" in refused("translate", trained, "b.json", "--output=b.json")
    Path("site/z.json").write_text("{")
    assert "z.json, line 1" in refused("translate", trained, "site", "--output=other")
    assert "cannot write .png" in refused("translate", trained, "site/c.png", "--output=c.png")
    assert "seqtrain translate" in refused("predict", trained, "--input=b.json", "--output=a.po")


def xliff(source, target=""):
    unit = f'<trans-unit id="1"><source>{source}</source>{target}</trans-unit>'
    return f'<xliff version="1.2"><file><body>{unit}</body></file></xliff>'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.md",
            "> [!NOTE]\n> FOX\n\n[^1]: FOX\n[^2]: FOX\n\n::: tip\nFOX\n:::\n\n$$\n\\alpha\n$$\n",
        ),
        ("a.md", '<div translate="no">\n\nAcme\n\n</div>\n\n- FOX\n\n  <div>FOX</div>\n'),
        ("a.md", "---\n# note\ntitle: a\n---\n<div>\n<pre>\nls a\n\nls b\n</pre>\n</div>\n\nFOX\n"),
        ("a.html", "<p>{% if a > b %}FOX{% endif %} <?php echo $a->b; ?> FOX</p>"),
        ("a.html", "<p translate=no>Acme<div>FOX</div><dt translate=no>Acme<dd>FOX"),
        ("a.html", '<meta name="description" content="FOX"><input type=submit value="FOX">'),
        ("a.md", "# FOX {#id}\n"),
        ("a.txt", "FOX _exit FOX user_id, &value FOX\n"),
        ("a.json", '["FOX %n %#@n@ $t(common.ok) %folder%"]'),
    ],
)
def test_only_the_prose_changes(name, text):
    assert translated(name, text.replace("FOX", "fox")) == text


def test_further_habits_of_real_files():
    plural = '{n, plural, =0 {now} other {<x id="a"/> foxes}}'
    assert '=0 {NOW} other {<x id="a"/> FOXES}}</target>' in translated("a.xlf", xliff(plural))
    assert ">FOX<" in translated("a.xlf", xliff("fox", '<target state="new">fox</target>'))
    assert translated("a.csv", "source\nfox\n").lstrip("\ufeff") == "source,de\r\nfox,FOX\r\n"
    assert translated("a.md", "a **b** c\n", lambda _: "x<g1> y </g1>z") == "x **y** z\n"
    assert translated("a.csv", "en\nfox\n").lstrip("\ufeff") == "en,de\r\nfox,FOX\r\n"
    assert translated("a.csv", "key,English\na,fox\n") == "key,English,de\na,fox,FOX\n"
    assert translated("a.arb", '{"@@locale": "en"}') == '{"@@locale": "de"}'
    entry = '#, c-format\nmsgid "a % d fox"\nmsgstr ""\n'
    assert 'msgstr "A % d FOX"' in translated("a.po", entry)
    page = '<meta charset="windows-1251"><p>лиса'
    assert translated("a.html", page.encode("cp1251")).decode() == '<meta charset="utf-8"><p>ЛИСА'
    menu = Accelerators.of(["Sa_ve all", "_Open", "Zoom _1", "Invalid user_id"])
    found = map(menu.taken_out, ["Sa_ve all", "Zoom _1", "Invalid user_id"])
    assert [(text, accelerator and accelerator.letter) for text, accelerator in found] == [
        ("Save all", "v"),
        ("Zoom 1", "1"),
        ("Invalid user_id", None),
    ]


NOTE = "review: low confidence (confidence 20)"
SECOND_XLIFF = '<xliff version="2.0"><file><unit id="u">{}</unit></file></xliff>'


@pytest.mark.parametrize(
    ("name", "text", "marked"),
    [
        ("a.po", 'msgid "fox"\nmsgstr ""\n\nmsgid "owl"\nmsgstr ""\n',
         f'# {NOTE}\n#, fuzzy\nmsgid "fox"'),
        ("a.xlf", xliff("fox"), f"FOX</target><note>{NOTE}</note>"),
        (
            "a.xlf",
            SECOND_XLIFF.format("<segment><source>fox</source></segment>"),
            f'<unit id="u"><notes><note>{NOTE}</note></notes><segment',
        ),
        ("a.tsv", "source\tid\nfox\t1\nowl\t2\n",
         f"de\treview\nfox\t1\tFOX\t{NOTE}\nowl\t2\tOWL\t\n"),
        ("a.md", "# fox\n\nowl\n", f"# FOX<!-- {NOTE} -->\n\nOWL\n"),
        ("a.html", "<title>fox</title><p>fox<p>owl", f"FOX</title><p>FOX<!-- {NOTE} --><p>OWL"),
        ("a.json", '["fox", "owl"]', f"a.json, at 'fox': {NOTE}"),
    ],
)  # fmt: skip
def test_weak_units_are_marked_in_the_formats_own_way(name, text, marked, monkeypatch):
    def review(source, output):
        return Review((), 20 if source == "fox" else 70)

    said = []
    monkeypatch.setattr(log, "warning", lambda message, *values: said.append(message % values))
    Path(name).write_text(text)
    engine = replace(translator(shouting), review=review, review_below=50)
    source = Source(Path(name), ("source",), Format(), Reading())
    written = format_of(source.path)(Job(source, ("en", "de"), engine, engine.count_as_left, 50))
    assert marked in "".join([written.decode(), *said]) and b"70" not in written


def test_signs_that_cling_to_a_placeholder_stay_out_of_the_models_hands():
    def search(texts):
        return [Output(re.sub(r"\W", "", text).upper()) for text in texts]

    units = [["Try '%s': or -s, --quiet"], ["Datei »%s« fehlt"], ["-I think"]]
    found = Translator(search, protects=False)(units)
    texts = ["".join(getattr(part, "text", part) for part in each.parts) for each in found]
    assert texts == ["TRY '%s': OR -s, --quiet", "DATEI »%s« FEHLT", "ITHINK"]
