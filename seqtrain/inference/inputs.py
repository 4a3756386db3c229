"""Turn raw inputs into examples, just as training has turned its own."""

import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from seqtrain.data.example import Example
from seqtrain.data.fields.field_type import Origin
from seqtrain.data.fields.text import Text
from seqtrain.data.ragged import Array
from seqtrain.data.strings import Fields
from seqtrain.errors import InputTooLong, UserError
from seqtrain.inference.findings import Findings
from seqtrain.text.capitals import Capitals
from seqtrain.training.limits import input_limits
from seqtrain.training.sources import source_tag
from seqtrain.training.trained import Trained

_FAR_LONGER = 1.5


class Inputs:
    """`file` is where the inputs come from, if anywhere."""

    def __init__(self, loaded: Trained) -> None:
        self.config = config = loaded.config
        self.vocabulary = vocabulary = loaded.vocabulary
        self.usual_length = loaded.record.usual_length
        self.findings = Findings()
        self.types = config.fields("predict").inputs
        self.fields = tuple(self.types)
        self.limits = input_limits(config, vocabulary)
        self._labels = config.fields("evaluate").labels
        self._is_text_pair = config.fields("evaluate").is_text_pair
        self.file: Path | None = None
        self.places: Mapping[int, str] = {}  # of the current rows of a table, by their index
        self.audio_dir = config.data.audio_dir

    def origin(self, index: int) -> str:
        if index in self.places:
            return self.places[index]
        return f"{self.file}, line {index + 1}" if self.file else f"input {index + 1}"

    def _clean(self, name: str, text: str) -> str:
        field = self.types.get(name, Text())
        if not self.config.data.normalize:
            return text
        ends_a_word = name == "prefix" and text.strip() and text.endswith(" ")
        return field.normalize(text) + (" " if ends_a_word else "")

    def encode(self, name: str, text: str) -> tuple[Array, int | None]:
        """Return a value, and the limit that it has been cut to, if any.

        Beside the inputs, a row may have the texts `target` and `prefix`.
        """
        side = "source" if name in self.types else "target"
        limit = self.limits[name if name in self.types else "target"]
        field = {**self._labels, **self.types}.get(name, Text())
        origin = Origin(self.file, self.audio_dir)
        values, cut = field.encode(self._clean(name, text), self.vocabulary[side], limit, origin)
        return values, limit if cut else None

    def weight(self, row: Fields) -> int:
        return sum(self.types.get(name, Text()).weight(text) for name, text in row.items())

    def examples(self, rows: Sequence[Fields], first: int = 0) -> list[Example]:
        tag = self.vocabulary.tag_ids(source_tag(self.config, None, "decode.tag"))
        return [self._example(index, row, tag) for index, row in enumerate(rows, first)]

    def _example(self, index: int, row: Fields, tag: list[int]) -> Example:
        decode = self.config.decode
        first = self.fields[0]
        try:
            encoded = {field: self.encode(field, text) for field, text in row.items()}
        except ValueError as error:
            raise UserError(f"{self.origin(index)}: {error}.") from None
        is_split = decode.split_sentences and "target" not in row  # then its sentences have limits
        if not is_split and (limit := next((n for _, n in encoded.values() if n), None)):
            if decode.too_long == "refuse":
                raise InputTooLong(self.origin(index), index, limit)
            self.findings.truncated.add(f"{self.origin(index)}, to {limit}")
        ids = {field: tokens for field, (tokens, _) in encoded.items()}
        if "target" not in row:
            self.note_length(index, len(ids[first]), row[first])
            self._note_unknown(index, ids[first])
        if tag:
            ids[first] = np.append(tag, ids[first])
        spelling = []
        if decode.needs_spelling:
            spelling = [""] * len(tag) + self.vocabulary["source"].spell(
                self._clean(first, row[first])
            )
        text = self._for_steps(first, row[first]) if decode.steps or self._is_text_pair else None
        labels = {"target", "prefix"} - set(self.fields)
        return Example(index, ids, spelling, label_names=labels, text=text)

    def _for_steps(self, name: str, text: str) -> str:
        """A message keeps the white space at its ends, which its program may rely on."""
        if not (self.config.decode.protect and self.config.data.normalize):
            return self._clean(name, text)
        return unicodedata.normalize("NFC", text)

    def _note_unknown(self, index: int, ids: Array) -> None:
        decode = self.config.decode
        if decode.protect or decode.needs_spelling or not self.types[self.fields[0]].is_plain_text:
            return  # the first two carry what is unknown over
        if np.isin(ids, self.vocabulary["source"].fallback_ids).sum() > len(ids) / 2:
            self.findings.unknown.add(self.origin(index))

    def note_length(self, index: int, tokens: int, text: str | None) -> None:
        decode = self.config.decode
        usual = self.usual_length
        if not usual or decode.split_sentences:
            return
        capitals = Capitals(spellings=self.vocabulary.conventions.spellings)
        if decode.fold_capitals and text and capitals.are_all_of(text):  # they take more tokens
            tokens = len(self.encode(self.fields[0], capitals.folded(text))[0])
        if tokens > max(_FAR_LONGER * usual, usual + 10):
            self.findings.far_longer.add(self.origin(index))
