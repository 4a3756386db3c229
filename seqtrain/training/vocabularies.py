"""Turn the `vocab.*` keys into a vocabulary: a new one, a ready one, or an extended one."""

import functools
import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from seqtrain.components import code_fingerprint
from seqtrain.config.schema import Config
from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.selection import Selection, sample_rows
from seqtrain.errors import UserError
from seqtrain.progress import Progress, log
from seqtrain.store.cache import cached
from seqtrain.store.kinds import find_model
from seqtrain.vocab.config import VocabConfig
from seqtrain.vocab.subwords import SizeTooLow
from seqtrain.vocab.tokenizer import Tokenizer
from seqtrain.vocab.vocabulary import Vocabulary

_SAMPLE_BYTES = 60_000_000  # of both sides together
_NOT_LEARNT = ("sampling", "max_unknown_rate", "path")


def text_bytes(selections: Sequence[Selection]) -> int:
    names = _text_fields(selections[0].fields)
    return sum(int(s.texts.column(name).offsets[-1]) for s in selections for name in names)


def _text_fields(fields: FieldSet) -> list[str]:
    return [name for name, field in fields.types.items() if field.is_text]


def _groups(fields: FieldSet, shared: object) -> dict[tuple[str, ...], list[str]]:
    """The fields that each tokenizer learns from, by the sides that it serves."""
    names = _text_fields(fields)
    sources = [name for name in names if name in fields.inputs]
    if shared or sources == names:
        return {("source", "target"): names}
    if not sources:
        return {("target", "source"): names}
    return {("source",): sources, ("target",): [name for name in names if name not in sources]}


def sized_vocab(config: Config, train: Sequence[Selection]) -> VocabConfig:
    return config.vocab.sized_for(text_bytes(train))


def build_vocabulary(config: Config, train: Sequence[Selection], tags: Sequence[str]) -> Vocabulary:
    vocab = sized_vocab(config, train)
    ready = _ready(config)
    ready = ready and ready.trusting(vocab.code)
    markers = config.augment.markers
    may_grow = config.vocab.size == "auto"  # it rises if the text needs more
    if config.model.brings_vocabulary:
        own = ready if ready and config.train.init_from else config.model.own_vocabulary(config.job)
        fields = train[0].fields

        def sample(side: str) -> list[str]:
            names = [name for name in _text_fields(fields) if fields.side(name) == side]
            return _sample(train, names, config.seed)

        fitted = config.model.fitted(config.job, own, sample, vocab.extend)
        return _extended_alike(own, train, config) if vocab.extend and fitted is own else fitted
    if ready and vocab.extend is None:
        if missing := sorted(set(tags) - set(ready["source"].tags)):
            raise UserError(
                f"the vocabulary has no tag {missing[0]!r}. Add it with vocab.extend=0."
            )
        return ready

    def learn_side(side: str, texts: list[str], tags: Sequence[str]) -> Tokenizer:
        if ready and config.train.init_from:
            return ready[side].extended_for_a_model(texts, vocab.extend or 0, tags)
        if ready:
            return ready[side].extended(texts, vocab.extend or 0, tags)
        try:
            return vocab.learn(side, texts, tags, vocab.size_of(side) - len(markers))
        except SizeTooLow as error:
            if not may_grow:
                raise SizeTooLow(vocab.size_of(side), error.minimum + len(markers)) from None
            return vocab.learn(side, texts, tags, error.minimum + vocab.size_of(side))

    def learn(folder: Path) -> None:
        tokenizers: dict[str, Tokenizer] = {}
        with Progress("building the vocabulary"):
            for sides, names in _groups(train[0].fields, (ready or vocab).shared).items():
                texts = _sample(train, names, config.seed)
                tokenizer = learn_side(sides[0], texts, tags if "source" in sides else [])
                if markers:
                    tokenizer = tokenizer.with_symbols(markers)
                tokenizers |= dict.fromkeys(sorted(sides), tokenizer)
        Vocabulary(tokenizers).save(folder)

    rows = [[s.texts.folder.name, hashlib.sha256(s.chosen.data).hexdigest()] for s in train]
    settings = {name: value for name, value in asdict(vocab).items() if name not in _NOT_LEARNT}
    seed = config.seed if text_bytes(train) > _SAMPLE_BYTES else None
    origin = ready and [ready.digests, bool(config.train.init_from)]
    code = vocab.code and code_fingerprint(vocab.import_path)
    key = [rows, settings, list(tags), seed, may_grow, origin, markers, code]
    vocabulary = Vocabulary.load(cached("vocab", key, learn)).trusting(vocab.code)
    if ready and vocab.extend and config.train.init_from and ready.digests == vocabulary.digests:
        log.warning(
            "vocab.extend has added nothing, because the model's vocabulary covers this text."
        )
    if ready or may_grow:
        return vocabulary
    for side, tokenizer in vocabulary.items():
        found = len(tokenizer)
        size = vocab.size_of(side)
        if found < size and not (vocabulary.shared and side == "target"):
            log.info("the text gives only %d of the %d entries that vocab.size allows", found, size)
    return vocabulary


def _extended_alike(own: Vocabulary, train: Sequence[Selection], config: Config) -> Vocabulary:
    """Both sides get the same new ids, since a published model usually has one table for them."""
    texts = _sample(train, _text_fields(train[0].fields), config.seed)
    with Progress("extending the vocabulary"):
        extend = functools.cache(lambda t: t.extended(texts, config.vocab.extend, []))
        extended = Vocabulary({side: extend(tokenizer) for side, tokenizer in own.items()})
    if extended.digests == own.digests:
        log.warning("vocab.extend has added nothing, because the tokenizer loses no character.")
    return extended


def check_markers(config: Config, vocabulary: Vocabulary) -> None:
    """Refuse `augment.copy` and `augment.hints` with tokenizers that would lose their markers."""
    markers = config.augment.markers
    if markers and not all(tokenizer.can_write(markers[::-1]) for tokenizer in vocabulary.values()):
        raise UserError(
            "the vocabulary cannot hold the markers of augment.copy and augment.hints. Use "
            "vocab=sentencepiece, add them to an existing one with vocab.extend=0, or set "
            "augment.copy=0 augment.hints=0 decode.protect=false."
        )


def _ready(config: Config) -> Vocabulary | None:
    supplied = Vocabulary.supplied(Path(config.vocab.path)) if config.vocab.path else None
    if not config.train.init_from:
        return supplied
    own = Vocabulary.load(find_model(Path(config.train.init_from), "train.init_from"))
    if supplied and supplied.digests != own.digests:
        raise UserError(
            "vocab.path is not the vocabulary that train.init_from was trained with, so its ids "
            "would mean other things. Remove vocab.path; vocab.extend adds entries."
        )
    return own


def _sample(train: Sequence[Selection], fields: Sequence[str], seed: int) -> list[str]:
    """Every corpus has the same room, so that a small language gets its pieces too."""
    texts: list[str] = []
    for selection in train:
        share = min(1, _SAMPLE_BYTES / len(train) / max(1, text_bytes([selection])))
        rows = sample_rows(selection, max(1, round(share * len(selection.texts))), seed).tolist()
        for field in fields:
            texts += selection.fields.types[field].vocabulary_texts(
                selection.texts.read(field, rows)
            )
    if not fields:  # a job without any text still has a vocabulary, which nothing uses
        return ["a"]
    if not texts:
        raise UserError(
            f"{train[0].texts.files.paths[0]}: every example has a blank side. Check the files."
        )
    return texts
