"""The steps decide by the syntax of a message, by the language, and by the corpus."""

import random

import pytest

from seqtrain.data.casing import Casing
from seqtrain.text.learning import learn_for_real_text
from seqtrain.text.sentences import sentence_starts
from seqtrain.vocab.conventions import Conventions
from tests.text.engines import Engine, sources, translated

MENUS = [(text, text) for text in ("_Open", "_Save all", "E_xit", "Always ask", "the folder")]
TURKISH = [("ışık hazır", "the light is ready"), ("bilet yeni", "the ticket is new")]
BITS = [
    "Datei", "файл", "文件", "ملف", "Τι", "როგორ", "İş", "Open", "_Open", "&Save", "&&", "JPEG",
    "%s", "%d.%d", "%folder%", "{0}", "{two words}", "<b>", "</b>", "😀", "🇩🇪", "https://a.org/b",
    "a.txt", "283,82 €", "5-year-old", "{n, plural, one {# a} other {# b. C {x}}}", "Mio.",
    " ", " ", " ", "  ", "\n", "\r\n", "\t", ".", ". ", "。", "? ", "%", "#", "{", "}", "«", "⓶",
]  # fmt: skip


@pytest.mark.parametrize("corpus", [(), MENUS, TURKISH])
def test_a_model_that_copies_gives_every_string_back(corpus):
    chance = random.Random(0)
    for _ in range(400):
        text = "".join(chance.choices(BITS, k=chance.randint(0, 14)))
        assert translated(text, str, corpus=corpus) == text


@pytest.mark.parametrize(
    "text",
    [
        "Version %d.%d", "Only *.PNG files", "Open System.Xml now", "<p>Open the file.</p>",
        "Save as report.%s", "彼は「はい。そうです。」と言った。",
    ],
)  # fmt: skip
def test_a_stop_without_a_space_ends_no_sentence(text):
    assert len(sources(text)) == 1
    assert translated(text, lambda source: source.replace(".⓵", ". ⓵")) == text


@pytest.mark.parametrize(
    "sentences",
    [
        ["Τι κάνεις;", "Είμαι καλά."],
        ["როგორ ხარ?", "კარგად ვარ."],
        ["<b>Open it.</b>", "Then go."],
    ],
)
def test_sentences_end_as_their_language_has_it(sentences):
    assert sentence_starts(" ".join(sentences)) == [len(sentences[0]) + 1]


def test_a_long_text_has_the_same_sentences_in_every_window():
    sentence = "The red fox runs, and Dr. Owl sings. "
    assert sentence_starts(sentence * 300) == [len(sentence) * n for n in range(1, 300)]


def test_abbreviations_come_from_the_language_or_the_corpus():
    assert len(sources("Он живёт на ул. Ленина. Да.", languages=("ru", "en"))) == 2
    corpus = [(f"Es kostet {n} Euro inkl. Steuer. Gut.", "") for n in range(5)]
    corpus += [("Ali geldi. Yemek yedi. Sonra uyudu.", "")] * 3
    assert learn_for_real_text(corpus).abbreviations == ["inkl"]
    text = "Es sind 8 Euro inkl. Steuer. Das ist viel."
    assert len(sources(text)) == 3
    assert sources(text, corpus=corpus) == ["Es sind 8 Euro inkl. Steuer.", "Das ist viel."]


def test_acronyms_are_not_shouting():
    corpus = [("Cancel the IMAP and NTFS jobs", "")]
    for text in ("JPEG", "ISO C99", "IMAP NTFS", "JPEG PNG", "他在学习HTML和JSON。"):
        assert sources(text, corpus=corpus) == [text]
    assert sources("CANCEL", corpus=corpus) == ["cancel"]
    assert sources("CANCEL THE IMAP JOBS", corpus=corpus) == ["cancel the IMAP jobs"]


def test_capitals_are_the_languages_own():
    assert sources("IŞIK İYİ", corpus=TURKISH) == ["ışık iyi"]
    assert sources("IŞIK İYİ", languages=("tr", "en")) == ["ışık iyi"]
    to_turkish = [pair[::-1] for pair in TURKISH]
    assert translated("THE LIGHT", lambda _: "ışık iyi", corpus=to_turkish) == "IŞIK İYİ"
    to_german = {"corpus": to_turkish, "languages": ("en", "de")}
    assert translated("THE LIGHT", lambda _: "das Licht", **to_german) == "DAS LICHT"
    assert translated("STRAßE IST ZU", str) == "STRAßE IST ZU"
    assert translated("THE BOOK", lambda _: "το βιβλίο είναι εδώ") == "ΤΟ ΒΙΒΛΙΟ ΕΙΝΑΙ ΕΔΩ"
    assert Casing().upper("τσάι ή café") == "ΤΣΑΪ Ή CAFÉ"
    assert sources("ΕΙΝΑΙ ΕΔΩ", corpus=[("είναι εδώ", "")]) == ["είναι εδώ"]


def test_only_what_the_corpus_copies_is_protected():
    percentages = [(f"Fiyatlar %{n} arttı.", f"Prices rose by {n}%.") for n in range(5)]
    assert sources("Satışlar %50 düştü.") == ["Satışlar ⓵ düştü."]
    assert sources("Satışlar %50 düştü.", corpus=percentages) == ["Satışlar %50 düştü."]
    products = [(f"Buy the Model-{n}x", f"Kauf das Model-{n}x") for n in range(5)]
    assert sources("A Series-9 car") == ["A Series-9 car"]
    assert sources("A Series-9 car", corpus=products) == ["A ⓵ car"]


def test_spans_in_text_without_spaces():
    assert sources("请发邮件到help@example.com了解详情。") == ["请发邮件到⓵了解详情。"]
    assert sources("请看 https://example.org/wiki/长城 。") == ["请看 ⓵ 。"]
    assert sources("请看https://example.org/a了解。") == ["请看⓵了解。"]


def test_digits_never_change():
    def careless(source):
        return source.replace("Das kostet", "It costs").replace("1.044,50", "22")

    assert translated("Gut. Das kostet 1.044,50 €.", careless) == "Gut. It costs 1.044,50 €."
    amounts = [(f"Das kostet {n},50 €.", f"It costs €{n}.50.") for n in range(10, 15)]
    assert translated("Das kostet 1.044,50 €.", careless, corpus=amounts) == "It costs 1,044.50 €."
    text = "Python 3.11 kostet 1.044,50"
    assert translated(text, careless, corpus=amounts) == "Python 3.11 kostet 1,044.50"
    assert translated("Take 1.5 mg", lambda text: text.replace("1.5", "5,1")) == "Take 1.5 mg"
    assert translated("At -5 degrees", lambda text: text.replace("-", "")) == "At -5 degrees"
    spelt_out = [(f"{n} men", "viele Männer") for n in range(5)]
    assert translated("2 men", lambda _: "zwei Männer", corpus=spelt_out) == "zwei Männer"


def test_white_space_and_the_syntax_of_messages_stay():
    text = " Left: %d\nright \n{n, plural, one {# file} other {# files}} {some words} {x y=1} "
    expected = " LEFT: %d\nRIGHT \n{n, plural, one {# FILE} other {# FILES}} {SOME WORDS} {x y=1} "
    assert translated(text, str.upper) == expected
    assert sources("no file | {n} files {{ a | b }}") == ["no file", "⓵ files ⓶"]
    assert translated("A <b>red</b> fox", lambda _: "Ein ⓵ rot ⓶ x") == "Ein <b>rot</b> x"
    assert translated("<p>A fox</p>", lambda _: "⓵ Fuchs ⓶") == "<p>Fuchs</p>"
    plural = "{n, plural, one {a} other {b}}"
    assert translated(plural, lambda text: text + "}#") == plural


def test_an_accelerator_is_taken_out_and_put_back():
    def german(source):
        return {"Save all": "Alle _speichern", "Always ask": "Immer fragen", "A ⓵ B": "A ⓵ B"}[
            source
        ]

    texts = ["Sa_ve all", "&Save all", "Save all", "Always as_k", "A && B"]
    assert [translated(text, german, corpus=MENUS) for text in texts] == [
        "_Alle speichern", "Alle &speichern", "Alle speichern", "_Immer fragen", "A && B",
    ]  # fmt: skip
    assert translated("Research", lambda _: "F&E", corpus=MENUS) == "F&E"


def test_a_term_wins_over_a_guess_and_loses_inside_a_file_name():
    terms = {"AB-12345": "Typ A", "file": "Dokument", "folder": "Verzeichnis", "US": "USA"}
    assert sources("An AB-12345 helps us", terms=terms) == ["An⦃ AB-12345⦙ Typ A⦄ helps us"]
    assert sources("Edit file.txt or /etc/file/a", terms=terms) == ["Edit ⓵ or ⓶"]
    assert sources("THE US", terms=terms, corpus=[("the us", "")]) == ["the⦃ US⦙ USA⦄"]
    assert sources("The f_older", terms=terms, corpus=MENUS) == ["The⦃ folder⦙ Verzeichnis⦄"]


def test_the_work_of_forcing_grows_with_the_terms():
    work = []
    for terms in (24, 240):
        engine = Engine(lambda _: "etwas")
        output = translated(", ".join(["dog"] * terms), engine, terms={"dog": "Köter"})
        assert output.count("Köter") == terms
        work.append(engine.scored_tokens)
    assert work[1] < 12 * work[0]


def test_conventions_are_stored_and_a_new_corpus_adds_to_them(tmp_path):
    learnt = learn_for_real_text(MENUS)
    learnt.save(tmp_path)
    assert Conventions.load(tmp_path) == learnt
    both = learn_for_real_text([("Привет мир", "Hello")]).after(learnt)
    assert both.accelerator_mark == "_" and both.scripts == ["CYRILLIC", "LATIN"]
