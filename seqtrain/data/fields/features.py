"""A field of features such as `V;PST;3;SG`, of which each is one token in a `vocab=char`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from seqtrain.data.fields.field_type import Column, Origin, Variation
from seqtrain.data.fields.text import Text, Tokens
from seqtrain.data.ragged import Array
from seqtrain.data.texts import Texts
from seqtrain.vocab.symbols import as_one_symbol, text_of
from seqtrain.vocab.tokenizer import Tokenizer

_FEATURE = re.compile(r"[^;,()\s]+\(?|[()]")  # brackets group features, as in `NOM(3,SG)`


def _as_symbols(text: str) -> str:
    return "".join(map(as_one_symbol, _FEATURE.findall(text)))


def feature_groups(text: str) -> list[str]:
    """What brackets hold stays with the feature before them, as in `DAT(PL;PSS(1,SG))`."""
    spans: list[list[int]] = []
    depth = 0
    for match in _FEATURE.finditer(text):
        feature = match[0]
        if spans and (depth or feature == "("):
            spans[-1][1] = match.end()
        else:
            spans.append([match.start(), match.end()])
        depth = max(0, depth + feature.count("(") - feature.count(")"))
    return [text[start:end] for start, end in spans]


@dataclass(frozen=True)
class Features(Text):
    is_plain_text: ClassVar[bool] = False

    def column(self, texts: Texts, name: str, tokenizer: Tokenizer, variation: Variation) -> Column:
        return _FeatureTokens(texts, name, tokenizer)

    def encode(
        self, text: str, tokenizer: Tokenizer, limit: int, origin: Origin
    ) -> tuple[Array, bool]:
        return super().encode(_as_symbols(text), tokenizer, limit, origin)

    def vocabulary_texts(self, texts: Iterable[str]) -> Iterable[str]:
        return map(_as_symbols, texts)


class _FeatureTokens(Tokens):
    @staticmethod
    def encode(lines: list[str], tokenizer: Tokenizer) -> list[list[int]]:
        return [tokenizer.encode(_as_symbols(line)) for line in lines]

    def _items(self, texts: Iterable[str]) -> Iterable[str]:
        return map(_as_symbols, texts)

    def unknowns(self, rows: Array) -> tuple[int, list[tuple[str, int]]]:
        total, commonest = super().unknowns(rows)
        return total, [(text_of(symbol), count) for symbol, count in commonest]
