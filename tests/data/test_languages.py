"""Languages are found, stored with the model, and never mixed unasked."""

from pathlib import Path

import pytest

from seqtrain.data.languages import language_of_file, named_language, same_language
from seqtrain.errors import UserError
from tests.data.test_every_row import xliff
from tests.data.test_formats import as_po, as_tmx, read
from tests.support import TINY, prepared, toy_pairs, write_lines

JOB = ["+recipe=translation", "vocab=word", *TINY]


def test_names_of_files_and_columns():
    names = ["train.de", "news.pt_br.gz", "a.hsb.txt", "a.src", "a.tgt", "a.txt", "a.source"]
    assert [language_of_file(Path(n)) for n in names] == ["de", "pt-BR", "hsb", *[None] * 4]
    assert [named_language(n) for n in ("German", "deutsch", "deu", "text")] == [*["de"] * 3, None]
    assert same_language("de", "de-DE") and same_language("sr@latin", "sr-Latn")
    assert not same_language("zh-CN", "zh-TW") and not same_language("sr", "sr-Latn")


def test_one_file_with_several_pairs_needs_a_choice():
    def file(source, target):
        unit = f"<trans-unit><source>{source}!</source><target>{target}!</target></trans-unit>"
        return xliff(unit, languages=f'source-language="{source}" target-language="{target}"')

    content = (file("en", "de") + file("en", "fr") + file("de", "en")).replace(
        '</xliff><xliff version="1.2">', ""
    )
    with pytest.raises(UserError, match=r"en to fr, but .* en to de\. Choose"):
        read(content)
    assert read(content, columns={"source": "en", "target": "de"}) == [("en!", "de!")] * 2
    assert len(read(content, allow=("languages",))) == 3


def test_scripts_of_one_language_are_kept_apart():
    content = (
        as_tmx([("a", "软"), ("b", "軟")]).replace("DE-de", "zh-CN", 1).replace("DE-de", "zh-TW")
    )
    with pytest.raises(UserError, match="zh-TW, but"):
        read(content)
    assert read(content, columns={"target": "zh-TW"}) == [("b", "軟")]


def aligned(split, source, target):
    sides = zip((source, target), zip(*toy_pairs(30), strict=True), strict=True)
    paths = [write_lines(Path(f"{split}.{ending}"), texts) for ending, texts in sides]
    return [f"data.{split}.source={paths[0]}", f"data.{split}.target={paths[1]}"]


def languages(*keys):
    return prepared([*JOB, *keys]).stored.config.data.languages


def test_where_they_are_found(cli):
    assert "languages: en to de" in cli("check", *JOB, *aligned("train", "en", "de")).out
    assert languages(*aligned("train", "src", "tgt")) == (None, None)
    Path("a.tmx").write_text(as_tmx(toy_pairs(30)))
    assert languages("data.train.path=a.tmx") == ("en-US", "de-DE")
    write_lines(Path("a.tsv"), ["English\tFrench", *map("\t".join, toy_pairs(30))])
    columns = ["data.columns.source=French", "data.columns.target=English"]
    assert languages("data.train.path=a.tsv", *columns) == ("fr", "en")


def test_typed_languages_choose_the_sides():
    Path("a.tmx").write_text(as_tmx(toy_pairs(30)))
    keys = ["data.train.path=a.tmx", "data.source_language=de", "data.target_language=en"]
    assert next(prepared([*JOB, *keys]).data.train.texts())["source"].isupper()


def test_data_in_other_languages_is_refused(refused):
    swapped = [*aligned("train", "en", "de"), *aligned("valid", "de", "en")]
    assert "valid.de is de to en, but the run is en to de" in refused(*JOB, *swapped)
    assert languages(*swapped, "data.allow=[languages]") == ("en", "de")
    Path("de.po").write_text(as_po(toy_pairs(30)))
    Path("fr.po").write_text(as_po(toy_pairs(30)).replace("de_DE", "fr"))
    assert "en to fr, but" in refused(*JOB, "data.train.path=*.po")
    corpora = ["data.corpora.de.path=de.po", "data.corpora.fr.path=fr.po"]
    assert "with a tag" in refused(*JOB, *corpora)
    assert languages(*corpora, "data.corpora.de.tag=de", "data.corpora.fr.tag=fr") == ("en", None)
