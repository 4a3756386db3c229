import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqtrain.data.files import Format
from seqtrain.errors import UserError
from seqtrain.text import forcing
from seqtrain.text.capitals import Capitals
from seqtrain.text.glossary import Glossary, times_used
from seqtrain.text.glossary_file import read_glossary
from seqtrain.text.segments import joined
from seqtrain.text.spans import Protection
from tests.text.engines import segments

find_spans = Protection().spans


@pytest.mark.parametrize(
    "item",
    [
        "https://a.example/b_(c)?d=1&e=%20#f", "www.a-b.org/c", "domowina.de", "a.b+c@d.co.uk",
        "%s", "%-5.2f", "%1$s", "%(count)d", "%lld", "%%", "%1", "{}", "{0:>5}", "{{ name }}",
        "${HOME}", "$HOME", "&nbsp;", '<a href="x.y">', "</b>", "<br/>", "<1>", "👩🏽‍💻", "🇪🇺", "1️⃣",
        "AB-12345", "x7k9p2", "550e8400-e29b-41d4", "1234567", "1,234,567.89", "⓵",
        "{n, plural, one {# file. Yes} other {# files}}",
        "%d.%d", "{name}.{ext}", "%q", "%+v", "%S", "%folder%", "[X6X]", "&&", "`make test`",
        "/etc/app/settings.conf", "~/a.b", "file.txt", "*.PNG", "page.php?Id=3", "--dry-run",
        "%H:%M:%S", "%Y-%m-%d", "%OB", "%<num>d", "<%= name %>", "[[link]]", "System.Xml",
    ],
)  # fmt: skip
def test_an_item_is_found_whole_and_without_the_punctuation_around_it(item):
    for text in (f"see ({item}).", f"{item}, or not", f"见{item}。" if item[0] in "h{<%" else item):
        assert [text[start:end] for start, end in find_spans(text)] == [item]


@pytest.mark.parametrize(
    "text",
    [
        "50 % der, 50%ige", "in the 1990s", "100-lětny 20-year", "a < b > c", "z.B. 3.14 in 2020",
        "a 5-year-old in his mid-20s plays 1-on-1", "and/or in/out/up", "`a' and `b'",
        "/Help/Manual",
    ],
)  # fmt: skip
def test_ordinary_text_has_no_items(text):
    assert not find_spans(text)


def test_sentences_part_at_their_ends_and_in_each_branch_but_not_at_ordinals():
    text = (
        "Am 3. Mai kam er bzw. sie.  Gut?\n{n, select, a {Ja. Nein} other {Ja}} Ende. 你好。再见。"
    )
    assert [segment.source for segment in segments(text)] == [
        "Am 3. Mai kam er bzw. sie.",
        "Gut?", "Ja.", "Nein", "Ja", "Ende.", "你好。", "再见。",
    ]  # fmt: skip
    assert joined(segments("你好。再见。"), ["Hello.", "Bye."]) == "Hello. Bye."


def test_capitals_are_folded_around_their_items_and_a_new_letter_keeps_its_word():
    (segment,) = segments("SEE https://a.example/Ab NOW")
    assert segment.source == "see ⓵ now"
    assert segment.restored("siehe ⓵jetzt") == "SIEHE https://a.example/Ab JETZT"
    assert segments("Hi Łukasz, ok")[0].items == {"⓵": "Łukasz"}


PIECES = [
    "fox",
    "Owl",
    " ",
    " ",
    ". ",
    "%s",
    "%d",
    "<b>",
    "</b>",
    "{a}",
    "😀",
    "⓶",
    "⦃",
    "\n",
    "%",
    "Ł",
]
texts = st.lists(st.sampled_from(PIECES), max_size=40).map("".join)


@given(texts)
def test_a_model_that_copies_gives_back_the_input(text):
    found = segments(text, fold_capitals=False)
    assert joined(found, [segment.restored(segment.source) for segment in found]) == text


@given(texts, st.text("ab %<⓵⓶⓷⓸⓹⓺⓻⓼⦄", max_size=20), st.randoms())
def test_any_output_can_be_given_each_item_once_and_arguments_in_order(text, output, random):
    for segment in filter(lambda segment: segment.source, segments(text)):
        mended = segment.cleaned(output)
        for placeholder in segment.missing_items(mended):
            mended = random.choice(forcing.with_item(segment, mended, placeholder))
        items = [segment.items[char] for char in mended if char in "⓵⓶⓷⓸⓹⓺⓻⓼⦄"]
        assert sorted(items) == sorted(segment.items.values())
        ours, theirs = (
            re.findall("%%|%[sd]", " ".join(i)) for i in (items, segment.items.values())
        )
        assert [found for found in ours if found != "%%"] == [f for f in theirs if f != "%%"]


def test_whole_pairs_of_tags_may_swap_but_not_cross():
    (segment,) = segments("<b>a</b> <i>b</i>")
    assert segment.cleaned("⓷y⓸ ⓵x⓶") == "⓷y⓸ ⓵x⓶"
    assert segment.faults("⓶x⓵ ⓷y⓸") == segment.faults("⓵x⓷ ⓶y⓸") == 1


def test_the_longest_term_matches_whole_words_in_any_case_unless_it_is_in_capitals():
    glossary = Glossary({"red": "rot", "Red Fox": "Rotfuchs", ".NET": "DotNet", "狐": "fox"})
    text = "RED fox, reddish red foxes in .NET or .net 红狐"
    found = [(text[start:end], term) for (start, end), term in glossary.find(text)]
    assert found == [("RED fox", "Rotfuchs"), ("red", "rot"), (".NET", "DotNet"), ("狐", "fox")]
    assert times_used("Haus", "Hauses, haus, Rathaus") == 2


@pytest.mark.parametrize(
    "content",
    [
        "fox\tFuchs\nred owl\tEule, rot\n",
        "English\tGerman\nfox\tFuchs\nred owl\tEule, rot\n",
        "en\tde\tRemark\nfox\tFuchs\t\nred owl\tEule, rot\trare\n",
        '\ufeffSource;Target\r\n\r\nfox;Fuchs\r\nred owl;"Eule, rot"\r\n',
        '{"en": "fox", "de": "Fuchs"}\n{"en": "red owl", "de": "Eule, rot"}\n',
        'msgid "fox"\nmsgstr "Fuchs"\n\nmsgid "red owl"\nmsgstr "Eule, rot"\n',
    ],
)
def test_a_glossary_is_a_table_in_any_format(tmp_path, content):
    (tmp_path / "terms").write_bytes(content.encode())
    found = read_glossary(str(tmp_path / "terms"), Format()).find("a red owl, a fox")
    assert [term for _, term in found] == ["Eule, rot", "Fuchs"]


def test_a_term_with_two_translations_is_refused(tmp_path):
    (tmp_path / "terms").write_text("fox\tFuchs\nowl\tEule\nfox\tFähe\n")
    with pytest.raises(UserError, match=r"line 3: 'fox' has another translation on line 1"):
        read_glossary(str(tmp_path / "terms"), Format())


def test_any_kind_of_space_in_a_term_matches_any_other():
    glossary = Glossary({"big\xa0house": "Villa", "red fox": "Rotfuchs"})
    found = list(glossary.find("a big house, a red\u202ffox"))
    assert found == [((2, 11), "Villa"), ((15, 22), "Rotfuchs")]
    assert times_used("großes\xa0Haus", "ein großes Haus") == 1


@pytest.mark.parametrize(
    "content",
    [
        "en,fr,de\nfox,renard,Fuchs\n",
        "ID,English,German\n1,fox,Fuchs\n",
        "English (US),French (France),German (Germany)\nfox,renard,Fuchs\nowl,hibou,\n",
        "de-DE\ten-US\nFuchs\tfox\n",
        "Our terms\n\nGerman;French;English\nFuchs;renard;fox\n",
        '{"fr": "renard", "de": "Fuchs", "en": "fox"}\n',
        '<tmx><header srclang="de"/><body><tu>'
        '<tuv xml:lang="de"><seg>Fuchs</seg></tuv><tuv xml:lang="fr"><seg>renard</seg></tuv>'
        '<tuv xml:lang="en"><seg>fox</seg></tuv></tu></body></tmx>',
    ],
)
def test_a_glossarys_columns_go_by_the_models_languages(tmp_path, content):
    (path := tmp_path / "terms").write_text(content)
    assert read_glossary(str(path), Format(), ("en", "de")).terms == {"fox": "Fuchs"}
    with pytest.raises(UserError, match="the model is en to it"):
        read_glossary(str(path), Format(), ("en", "it"))


@pytest.mark.parametrize("content", ["en,fr,de\nfox,renard,Fuchs\n", "1,fox,Fuchs\n2,owl,Eule\n"])
def test_unclear_columns_of_a_glossary_are_refused(tmp_path, content):
    (path := tmp_path / "terms.csv").write_text(content)
    with pytest.raises(UserError, match="source and target"):
        read_glossary(str(path), Format())


@pytest.mark.parametrize("text", ["...", "-", "(%s)"])
def test_punctuation_alone_does_not_go_to_the_model(text):
    assert not any(segment.needs_model for segment in segments(text))


def test_a_glossarys_acronym_changes_nothing_for_a_model_without_spellings():
    capitals = Capitals(acronyms={"NATO"})
    assert capitals.are_all_of("TWO PEOPLE MEET NATO")
    assert capitals.folded("TWO PEOPLE MEET NATO") == "two people meet NATO"
