"""Refuse settings that contradict each other or would have no effect."""

import codecs
import re
from collections.abc import Collection

from seqtrain.config.schema import Config, DataConfig, SentencePieceConfig, Split, TransformerConfig
from seqtrain.errors import UserError, suggestion

FIELDS = ("source", "target")


def splits(data: DataConfig) -> dict[str, Split]:
    """Every set of files that the config can name, by its key."""
    return {
        "data.train": data.train,
        **{f"data.corpora.{name}": corpus for name, corpus in data.corpora.items()},
        "data.valid": data.valid,
        **{f"data.valid_sets.{name}": split for name, split in data.valid_sets.items()},
        "data.test": data.test,
    }


def _refuse(wrong: object, message: str) -> None:
    if wrong:
        raise UserError(message)


def check_config(config: Config) -> None:
    _check_data(config.data)
    model, vocab, decode, train = config.model, config.vocab, config.decode, config.train
    if isinstance(model, TransformerConfig) and isinstance(model.dim, int):
        heads = model.heads if isinstance(model.heads, int) else 1
        _refuse(
            model.dim % (2 * heads),
            f"model.dim={model.dim} must be a multiple of twice model.heads={heads}, because "
            "rotary positions turn pairs of channels.",
        )
    _refuse(
        vocab.shared is True and (vocab.target_kind not in (None, vocab.kind) or vocab.target_size),
        "vocab.shared=true leaves no room for vocab.target_kind or vocab.target_size.",
    )
    _refuse(
        vocab.extend is not None and not (vocab.path or train.init_from),
        "vocab.extend needs a vocabulary to extend. Set train.init_from or vocab.path.",
    )
    if isinstance(vocab, SentencePieceConfig) and not vocab.path:
        _refuse(
            vocab.sampling and vocab.algorithm != "unigram",
            "vocab.sampling needs vocab.algorithm=unigram.",
        )
    _refuse(
        config.schedule.kind in ("linear", "cosine")
        and not (train.max_updates or train.max_epochs or train.max_minutes),
        f"schedule={config.schedule.kind} needs an end to anneal towards. Set train.max_updates, "
        "train.max_epochs or train.max_minutes, or choose schedule=inverse_sqrt.",
    )
    _refuse(
        decode.mbr and decode.n_best > decode.mbr,
        f"decode.n_best={decode.n_best} is more than the decode.mbr={decode.mbr} candidates.",
    )


def _check_data(data: DataConfig) -> None:
    for key, split in splits(data).items():
        _refuse(
            split.path and (split.source or split.target),
            f"{key}.path and {key}.source are two ways to give the same data. Keep one.",
        )
        _refuse(
            key.count(".") > 1 and not split.given,
            f"{key} has no files. Set {key}.source and {key}.target, or {key}.path.",
        )
    for name in [*data.corpora, *data.valid_sets]:
        _refuse(
            not re.fullmatch(r"[\w-]+", name),
            f"data: {name!r} is not a name. Use letters, digits, - and _.",
        )
    _refuse(
        data.corpora and (data.train.given or data.train.limit or data.train.tag),
        "data.corpora takes the place of data.train. Make that one of the corpora too.",
    )
    weighted = [name for name, corpus in data.corpora.items() if corpus.weight]
    for name in data.corpora.keys() - weighted if weighted else ():
        raise UserError(
            f"data.corpora.{name}.weight is missing. Give all corpora a weight, or none."
        )
    _refuse(
        data.temperature != 1 and (weighted or len(data.corpora) < 2),
        "data.temperature needs several data.corpora, and none with a weight.",
    )
    for section, names in (("columns", data.columns), ("max_length", data.max_length)):
        for name in names.keys() - set(FIELDS):
            raise UserError(f"unknown field in data.{section}.{name}. {suggestion(name, FIELDS)}")
    for name, column in data.columns.items():
        _refuse(
            column.isdecimal() and not int(column), f"data.columns.{name}=0: columns count from 1."
        )
    _refuse(
        data.delimiter not in (None, "tab", "\\t") and len(data.delimiter or "") != 1,
        f"data.delimiter={data.delimiter}: expected one character, or tab.",
    )
    try:
        codecs.lookup(data.encoding)
        "a".encode(data.encoding)
    except LookupError:
        raise UserError(
            f"data.encoding={data.encoding} is unknown. Try cp1252 or utf-16."
        ) from None


def check_typed(config: Config, typed: Collection[str]) -> None:
    """A recipe may hold keys that do not apply, but what the user typed has to take effect."""
    data, decode = config.data, config.decode
    own_files = data.train.given or bool(data.corpora)
    no_tables = not any(split.path for split in splits(data).values())
    sampling_keys = ("decode.temperature", "decode.top_k", "decode.top_p", "decode.seed")
    table_keys = ("data.columns.", "data.delimiter", "data.header", "data.quoting")
    building_keys = (
        "vocab.kind",
        "vocab.size",
        "vocab.shared",
        "vocab.target_",
        "vocab.algorithm",
        "vocab.decompose",
    )
    idle: list[tuple[object, tuple[str, ...], str]] = [
        (not decode.sample, sampling_keys, "without decode.sample=true"),
        (decode.sample, ("decode.beam_size",), "with decode.sample=true"),
        (
            decode.beam_size < (decode.mbr or decode.n_best),
            ("decode.beam_size",),
            "below decode.n_best or decode.mbr",
        ),
        (decode.max_length, ("decode.max_length_ratio",), "beside decode.max_length"),
        (config.vocab.path, building_keys, "on the ready vocabulary of vocab.path"),
        (no_tables, table_keys, "unless a table is given, as in data.train.path"),
        (own_files or not data.dataset, ("data.language",), "without a public data set"),
        (own_files and data.dataset, ("data.dataset",), "beside your own training files"),
        (
            not data.test.given and (own_files or not data.dataset),
            ("data.test.limit", "data.test.tag"),
            "without test files",
        ),
    ]
    for applies, keys, when in idle:
        for key in typed:
            _refuse(applies and key.startswith(keys), f"{key} has no effect {when}. Remove it.")
