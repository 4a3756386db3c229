"""Tokenizers whose symbols a pattern finds, or a class of the user's."""

import copy
import functools
import json
from collections.abc import Sequence
from typing import Any, Self

import regex

from seqtrain.components import factory_of
from seqtrain.errors import UserError
from seqtrain.vocab.symbols import Symbols


class ByPattern(Symbols):
    """What the pattern does not match becomes single characters, so no text is lost."""

    def spell(self, text: str) -> list[str]:
        symbols: list[str] = []
        done = 0
        for match in regex.finditer(self.rule["pattern"], text):
            if match[0]:
                symbols += [*text[done : match.start()], match[0]]
                done = match.end()
        return [*symbols, *text[done:]]

    def join(self, symbols: Sequence[str]) -> str:
        return "".join(symbols)


class ByPlugIn(Symbols):
    """Its file names a class, which runs only once a trusted config has named the same."""

    is_trusted = False

    def trusting(self, keys: dict[str, Any]) -> Self:
        trusted = copy.copy(self)
        trusted.is_trusted = keys == self.rule["keys"]
        return trusted

    def extended(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> Self:
        return super().extended(texts, limit, tags).trusting(self.rule["keys"])

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_splitter"}

    @functools.cached_property
    def _splitter(self) -> Any:
        keys = self.rule["keys"]
        if not self.is_trusted:
            named = " ".join(f"vocab.{name}={value}" for name, value in keys.items())
            raise UserError(f"this vocabulary needs code to split texts. If you trust it: {named}")
        splitter = factory_of(keys, "vocab")()
        if not all(hasattr(splitter, name) for name in ("tokenize", "detokenize")):
            raise UserError(
                f"vocab._target_: {keys['_target_']} needs tokenize(text) and detokenize(tokens)."
            )
        return splitter

    def spell(self, text: str) -> list[str]:
        symbols = list(self._splitter.tokenize(text))
        if not all(isinstance(symbol, str) for symbol in symbols):
            raise UserError(
                "vocab._target_: tokenize has to return strings. seqtrain numbers them."
            )
        return symbols

    def join(self, symbols: Sequence[str]) -> str:
        return str(self._splitter.detokenize(list(symbols)))


def symbols_from_bytes(content: bytes) -> Symbols:
    fields = json.loads(content)
    return {"regex": ByPattern, "own": ByPlugIn}.get(fields["kind"], Symbols)(**fields)
