"""A SentencePiece tokenizer that gives back exactly the text that it was given."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any, Self

import numpy as np
import sentencepiece

from seqtrain.errors import UserError
from seqtrain.vocab.tokenizer import Tokenizer, tag_piece

_SPACE_MARK = "\u2581"
_TRAINING_LINE = 1000  # characters; the trainer silently skips lines of over 4,192 bytes
_SEGMENTATIONS = 16


class SizeTooLow(UserError):
    def __init__(self, size: int, minimum: int) -> None:
        super().__init__(
            f"vocab.size={size} is too low for this text. The minimum is {minimum}: 256 bytes, "
            "the special tokens and its common characters."
        )
        self.minimum = minimum


class Subwords(Tokenizer):
    suffix = ".spm"

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor(model_proto=model)
        ids = range(processor.get_piece_size())
        self.pieces = [processor.id_to_piece(id) for id in ids]
        self.unk_id = processor.unk_id()
        self.eos_id = processor.eos_id()
        self.bos_id = processor.bos_id() if processor.bos_id() >= 0 else self.eos_id
        self._bytes = {int(self.pieces[id][1:-1], 16): id for id in ids if processor.is_byte(id)}
        self.fallback_ids = [self.unk_id, *self._bytes.values()]
        self.control_ids = [id for id in ids if processor.is_control(id)]
        if self._bytes:
            self.control_ids.append(self.unk_id)

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return type(self), (self._model,)

    @classmethod
    def train(cls, texts: Sequence[str], algorithm: str, size: int, tags: Sequence[str]) -> Self:
        model = io.BytesIO()
        try:
            sentencepiece.SentencePieceTrainer.train(
                # A generator would run the handler of a signal where its error is swallowed.
                sentence_iterator=iter(list(_short_lines(texts))),
                model_writer=model,
                model_type=algorithm,
                vocab_size=max(size, 4 + len(tags)),
                hard_vocab_limit=False,
                byte_fallback=True,
                character_coverage=0.99995,
                normalization_rule_name="identity",
                remove_extra_whitespaces=False,
                allow_whitespace_only_pieces=True,
                control_symbols=[tag_piece(tag) for tag in tags],
                num_threads=8,  # fixed, because a unigram vocabulary depends on it
                minloglevel=2,
            )
        except (RuntimeError, ValueError) as error:
            if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
                raise SizeTooLow(size, int(needed[1])) from None
            if size < 260 + len(tags):  # too low even to count the characters
                cls.train(texts, algorithm, 260 + len(tags), tags)
            raise UserError(
                f"SentencePiece cannot learn from this text ({error}). Try vocab=char."
            ) from None
        return cls(model.getvalue())

    def to_bytes(self) -> bytes:
        return self._model

    def _proto(self) -> Any:
        from sentencepiece import sentencepiece_model_pb2

        return sentencepiece_model_pb2.ModelProto.FromString(self._model)  # type: ignore[attr-defined]

    @property
    def algorithm(self) -> str:
        return "unigram" if self._proto().trainer_spec.model_type == 1 else "bpe"

    @property
    def can_sample(self) -> bool:
        return self.algorithm == "unigram"

    def extended(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> Self:
        return self._with_pieces(texts, limit, tags, is_wanted=bool)

    def extended_for_a_model(self, texts: Sequence[str], limit: int, tags: Sequence[str]) -> Self:
        """A piece of known characters would take known words away from their trained rows."""
        known = set(self.pieces)
        return self._with_pieces(texts, limit, tags, lambda piece: not known.issuperset(piece))

    def with_symbols(self, symbols: str) -> Self:
        model = self._proto()
        for symbol in symbols:
            if symbol not in self.pieces:
                model.pieces.add(piece=symbol, type=type(model.pieces[0]).USER_DEFINED)
        return type(self)(model.SerializeToString())

    def _with_pieces(
        self,
        texts: Sequence[str],
        limit: int,
        tags: Sequence[str],
        is_wanted: Callable[[str], bool],
    ) -> Self:
        model = self._proto()
        kinds = type(model.pieces[0])
        for tag in tags:
            if tag not in self.tags:
                model.pieces.add(piece=tag_piece(tag), type=kinds.CONTROL)
        size = len(self) + limit + len(set().union(*texts))
        known = set(self.pieces)
        learnt = self.train(texts, self.algorithm, size + 260, [])._proto().pieces
        new = [piece for piece in learnt if piece.type == kinds.NORMAL and piece.piece not in known]
        new = [piece for piece in new if is_wanted(piece.piece)]
        new.sort(key=lambda piece: len(piece.piece) > 1)  # longer pieces are built from characters
        lowest = min(piece.score for piece in model.pieces)
        for rank, piece in enumerate(new[:limit], 1):
            # A BPE score is a rank, and new merges come last. A unigram score is a log-probability.
            score = lowest - rank if self.algorithm == "bpe" else piece.score
            model.pieces.add(piece=piece.piece, score=score)
        return type(self)(model.SerializeToString())

    @cached_property
    def _continuation(self) -> Any:
        """The same model, but without the space that it puts before a text."""
        model = self._proto()
        model.normalizer_spec.add_dummy_prefix = False
        return sentencepiece.SentencePieceProcessor(model_proto=model.SerializeToString())

    def encode(self, text: str) -> list[int]:
        if _SPACE_MARK not in text or not self._bytes:
            return list(self._processor.encode(text))
        # SentencePiece would read its own mark for a space as a space, so spell it in bytes.
        first, *others = text.split(_SPACE_MARK)
        ids = list(self._processor.encode(first))
        for part in others:
            ids += [self._bytes[byte] for byte in _SPACE_MARK.encode()]
            ids += self._continuation.encode(part)
        return ids

    def sample(self, text: str, alpha: float, random: np.random.Generator) -> list[int]:
        # SentencePiece's own sampling differs between processes even when it is seeded.
        if _SPACE_MARK in text:
            return self.encode(text)
        choices = self._processor.nbest_encode(text, nbest_size=_SEGMENTATIONS)
        scores = np.array([self._scores[ids].sum() for ids in choices])
        return list(choices[np.argmax(alpha * scores + random.gumbel(size=len(choices)))])

    @cached_property
    def _scores(self) -> np.ndarray:
        return np.array([self._processor.get_score(id) for id in range(len(self))])

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._processor.decode([int(id) for id in ids]))

    def token_bytes(self) -> list[bytes]:
        tokens = [piece.replace(_SPACE_MARK, " ").encode() for piece in self.pieces]
        for byte, id in self._bytes.items():
            tokens[id] = bytes([byte])
        for id in (*self.control_ids, self.unk_id):
            tokens[id] = b""
        return tokens

    def unknown(self, text: str) -> list[str]:
        if not self._bytes:
            pieces = self._processor.encode(text, out_type=str)
            return [piece for piece in pieces if self._processor.piece_to_id(piece) == self.unk_id]
        runs = groupby(self.encode(text), key=self._processor.is_byte)
        return [char for is_byte, ids in runs if is_byte for char in self.decode(list(ids))]


def _short_lines(texts: Sequence[str]) -> Iterator[str]:
    for text in texts:
        for start in range(0, len(text), _TRAINING_LINE):
            yield text[start : start + _TRAINING_LINE]
