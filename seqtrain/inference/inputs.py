"""Turn raw inputs into examples, just as training has turned its own."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from seqtrain.config.corpora import too_long
from seqtrain.config.fields import input_fields, input_limits
from seqtrain.config.schema import Config
from seqtrain.config.sources import source_tag
from seqtrain.data.audio import MELS, BadAudio, log_mel, read_audio
from seqtrain.data.corpus import Example
from seqtrain.data.encode import cut_items, encode_items
from seqtrain.data.fields import AUDIO, Fields, join_items, normalize, side_of, split_items
from seqtrain.data.ragged import Array
from seqtrain.data.recordings import locate
from seqtrain.errors import UserError
from seqtrain.vocab.vocabulary import Vocabulary


class Inputs:
    """`file` is where the inputs come from, if anywhere. Those that are cut are counted."""

    def __init__(self, config: Config, vocabulary: Vocabulary, counts: Counter[str]) -> None:
        self.config, self.vocabulary, self.counts = config, vocabulary, counts
        self.fields, self.limits = input_fields(config), input_limits(config, vocabulary)
        self.file: Path | None = None

    def origin(self, index: int) -> str:
        return f"{self.file}, line {index + 1}" if self.file else f"input {index + 1}"

    def _clean(self, text: str) -> str:
        return normalize(text) if self.config.data.normalize else text

    def encode(self, field: str, text: str) -> tuple[Array, int | None]:
        """Return the ids, and the limit that they have been cut to, if any."""
        side = side_of(field)
        tokenizer, limit = self.vocabulary[side], self.limits.get(field) or self.limits[side]
        if field == AUDIO:
            ids = np.zeros((0, MELS), np.float32)
            if path := self._clean(text):
                ids = log_mel(*read_audio(locate(path, self.file))).astype(np.float32)
            kept = ids[:limit].copy()
        elif field in self.config.data.lists:
            items = join_items([self._clean(item) for item in split_items(text)])
            ids = np.array(encode_items(items, tokenizer.encode, tokenizer.eos_id), np.int64)
            kept = cut_items(ids, tokenizer.eos_id, limit)
        else:
            ids = np.array(tokenizer.encode(self._clean(text)), np.int64)
            kept = ids[:limit]
        return kept, limit if len(kept) < len(ids) else None

    def examples(self, rows: Sequence[Fields], first: int = 0) -> list[Example]:
        tag = self.vocabulary.tag_ids(source_tag(self.config, None, "decode.tag"))
        return [self._example(index, row, tag) for index, row in enumerate(rows, first)]

    def _example(self, index: int, row: Fields, tag: list[int]) -> Example:
        decode, first = self.config.decode, self.fields[0]
        try:
            encoded = {field: self.encode(field, text) for field, text in row.items()}
        except (BadAudio, ValueError) as error:
            raise UserError(f"{self.origin(index)}: {error}.") from None
        if limit := next((limit for _, limit in encoded.values() if limit), None):
            if decode.too_long == "refuse":
                raise too_long(self.origin(index), limit)
            self.counts["truncated"] += 1
            self.counts.setdefault("first truncated", index)
            self.counts.setdefault("first limit", limit)
        ids = {field: tokens for field, (tokens, _) in encoded.items()}
        if tag:
            ids[first] = np.append(tag, ids[first])
        spelling = []
        if decode.replace_unk:
            spelling = [""] * len(tag) + self.vocabulary["source"].spell(self._clean(row[first]))
        return Example(index, ids, spelling)
