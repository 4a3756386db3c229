import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from seqtrain.errors import UserError
from seqtrain.vocab.subwords import Subwords
from seqtrain.vocab.symbols import Symbols
from tests.support import prepared, toy_pairs

MARKS = "<s> </s> <unk> <pad> <tag:de> <0x0A>"
TEXTS = [source for source, _ in toy_pairs(100)] + [MARKS] * 20
SUBWORDS = [Subwords.train(TEXTS, algorithm, 400, ["de"]) for algorithm in ("bpe", "unigram")]
SYMBOLS = [Symbols.empty(kind).trained(TEXTS, 400, ["de"]) for kind in ("char", "word")]


@pytest.mark.parametrize("tokenizer", SUBWORDS)
@given(text=st.text() | st.text(" ▁a\t\n"))
@example(text="10 m² ½，Ａ 😀")
@example(text=MARKS)
def test_subwords_give_back_any_text(tokenizer, text):
    ids = tokenizer.encode(text)
    assert tokenizer.decode(ids) == text
    assert not set(ids) & set(tokenizer.control_ids)


@pytest.mark.parametrize("tokenizer", SYMBOLS)
def test_marks_in_text_stay_text(tokenizer):
    ids = tokenizer.encode(MARKS)
    assert not set(ids) & {tokenizer.unk_id, *tokenizer.control_ids}
    assert tokenizer.decode(ids) == MARKS


@given(st.text())
def test_characters_come_back_or_become_unk(text):
    known = set("".join(TEXTS))
    assert SYMBOLS[0].decode(SYMBOLS[0].encode(text)) == "".join(
        c if c in known else "\ufffd" for c in text
    )


@pytest.mark.parametrize("tokenizer", SUBWORDS + SYMBOLS)
def test_an_unseen_emoji_is_named(tokenizer):
    assert tokenizer.unknown("red 😀 fox") == ["😀"]


def test_hangul_can_be_split_inside_the_tokenizer():
    tokenizer = Symbols.empty("char", True).trained(["가", "논"], 99, [])
    assert tokenizer.decode(tokenizer.encode("난")) == "난"


@pytest.mark.parametrize("size", [1, 100, 270])
def test_a_size_that_is_too_low_names_a_minimum_that_works(size):
    with pytest.raises(UserError, match=f"vocab.size={size} ") as error:
        Subwords.train(TEXTS, "bpe", size, [])
    minimum = int(re.search(r"minimum is (\d+)", str(error.value))[1])
    assert len(Subwords.train(TEXTS, "bpe", minimum, [])) == minimum


def test_a_size_that_is_too_high_is_a_ceiling(job, cli):
    result = cli("check", *job, "vocab=sentencepiece", "vocab.size=30000")
    assert re.search(r"gives only \d+ of the 30000", result.err)


def test_very_long_lines_are_learnt_from():
    assert "▁zebra" in Subwords.train(["zebra " * 2000], "bpe", 300, []).pieces


def test_the_sides_may_differ_in_kind(job):
    vocabulary = prepared([*job, "vocab=char", "vocab.target_kind=word"]).data.vocabulary
    assert [len(vocabulary[f].encode(t)) for f, t in (("source", "fox"), ("target", "FOX"))] == [
        3,
        1,
    ]


@pytest.mark.parametrize("tokenizer", SUBWORDS + SYMBOLS)
def test_extending_keeps_every_id_and_covers_the_new_text(tokenizer):
    extended = tokenizer.extended(["лиса спит", "сова спит"] * 20, 30, ["de", "ru"])
    assert extended.pieces[: len(tokenizer)] == tokenizer.pieces
    assert len(extended) <= len(tokenizer) + 31
    assert list(extended.tags) == ["de", "ru"]
    assert not extended.unknown("лиса спит")
    assert extended.encode("red fox") == tokenizer.encode("red fox")
