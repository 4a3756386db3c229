"""Turn the `vocab.*` keys into a vocabulary: a new one, a ready one, or an extended one."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from seqtrain.config.schema import Config, PretrainedConfig, VocabConfig
from seqtrain.data.cache import cached
from seqtrain.data.fields import AUDIO, split_items
from seqtrain.data.selection import Selection, sample_rows
from seqtrain.errors import UserError
from seqtrain.folders.kinds import find_model
from seqtrain.progress import Progress, log
from seqtrain.vocab.pretrained import Pretrained
from seqtrain.vocab.subwords import SizeTooLow, Subwords
from seqtrain.vocab.symbols import Symbols
from seqtrain.vocab.tokenizer import Tokenizer
from seqtrain.vocab.vocabulary import Vocabulary

_SAMPLE_BYTES = 60_000_000  # of both sides together
_NOT_LEARNT = ("sampling", "max_unknown_rate", "path")


def text_bytes(selections: Sequence[Selection]) -> int:
    return sum(int(s.texts.column(f).offsets[-1]) for s in selections for f in _fields(selections))


def _fields(selections: Sequence[Selection]) -> list[str]:
    return [field for field in selections[0].texts.fields if field != AUDIO]


def _groups(fields: list[str], shared: object) -> dict[tuple[str, ...], list[str]]:
    """The fields that each tokenizer learns from, by the sides that it serves."""
    sources = [field for field in fields if field != "target"]
    if shared or sources == fields:
        return {("source", "target"): fields}
    if not sources:
        return {("target", "source"): fields}
    return {("source",): sources, ("target",): ["target"]}


def _pretrained(model: PretrainedConfig) -> Vocabulary:
    with Progress("fetching the tokenizer"):
        source = target = Pretrained.fetch(str(model.name), "model.name")
        if model.decoder:
            target = Pretrained.fetch(model.decoder, "model.decoder")
        elif source.config.is_encoder_decoder:
            target = Pretrained.fetch(str(model.name), "model.name", "text_target")
    return Vocabulary({"source": source, "target": target})


def build_vocabulary(
    config: Config, train: Sequence[Selection], tags: Sequence[str], may_grow: bool
) -> Vocabulary:
    """`may_grow` lets a size that seqtrain chose itself rise to what the text needs."""
    vocab, ready = config.vocab, _ready(config)
    if isinstance(config.model, PretrainedConfig):
        return ready if ready and config.train.init_from else _pretrained(config.model)
    if ready and vocab.extend is None:
        for tag in set(tags) - set(ready["source"].tags):
            raise UserError(f"the vocabulary has no tag {tag!r}. Add it with vocab.extend=0.")
        return ready

    def learn(folder: Path) -> None:
        tokenizers: dict[str, Tokenizer] = {}
        with Progress("building the vocabulary"):
            for sides, fields in _groups(_fields(train), (ready or vocab).shared).items():
                texts = _sample(train, fields, config.seed)
                own_tags = tags if "source" in sides else []
                if ready:
                    tokenizer = ready[sides[0]].extended(texts, vocab.extend or 0, own_tags)
                else:
                    tokenizer = _learn(vocab, sides[0], texts, own_tags, may_grow)
                tokenizers |= dict.fromkeys(sorted(sides), tokenizer)
        Vocabulary(tokenizers).save(folder)

    rows = [[s.texts.folder.name, hashlib.sha256(s.chosen.data).hexdigest()] for s in train]
    settings = {name: value for name, value in asdict(vocab).items() if name not in _NOT_LEARNT}
    seed = config.seed if text_bytes(train) > _SAMPLE_BYTES else None
    key = [rows, settings, list(tags), seed, may_grow, ready and ready.digests]
    vocabulary = Vocabulary.load(cached("vocab", key, learn))
    for side, tokenizer in vocabulary.items() if not (ready or may_grow) else ():
        found, size = len(tokenizer), _size(vocab, side)
        if found < size and not (vocabulary.shared and side == "target"):
            log.info("the text gives only %d of the %d entries that vocab.size allows", found, size)
    return vocabulary


def uses_existing_vocab(config: Config) -> bool:
    """Whether the vocabulary is given, and not learnt from this corpus."""
    pretrained = isinstance(config.model, PretrainedConfig)
    return bool(pretrained or config.vocab.path or config.train.init_from)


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
            found = selection.texts.read(field, rows)
            if field in selection.texts.lists:  # a passage counts once, however often it is given
                texts += dict.fromkeys(item for text in found for item in split_items(text))
            else:
                texts += found
    if not texts:
        raise UserError(
            f"{train[0].texts.files.paths[0]}: every example has a blank side. Check the files."
        )
    return texts


def _size(vocab: VocabConfig, side: str) -> int:
    return int((side == "target" and vocab.target_size) or vocab.size)


def _learn(
    vocab: VocabConfig, side: str, texts: list[str], tags: Sequence[str], may_grow: bool
) -> Tokenizer:
    kind, size = (side == "target" and vocab.target_kind) or vocab.kind, _size(vocab, side)
    if kind != "sentencepiece":
        return Symbols.train(texts, kind, size, tags, getattr(vocab, "decompose", False))
    algorithm = getattr(vocab, "algorithm", "bpe")
    try:
        return Subwords.train(texts, algorithm, size, tags)
    except SizeTooLow as error:
        if not may_grow:
            raise
        return Subwords.train(texts, algorithm, error.minimum + size, tags)
