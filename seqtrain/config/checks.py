"""Refuse settings that contradict each other or would have no effect."""

import codecs
import re
from collections.abc import Collection

from seqtrain.config.fields import embeds, evaluation_fields, training_fields
from seqtrain.config.schema import (
    Config,
    ConformerConfig,
    DataConfig,
    DeliberationConfig,
    LSTMConfig,
    Plugin,
    PretrainedConfig,
    SentencePieceConfig,
    Split,
    TransformerConfig,
)
from seqtrain.data.fields import AUDIO, RESERVED
from seqtrain.errors import UserError, suggestion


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
    _check_fields(config)
    _check_model(config)
    vocab, decode, train = config.vocab, config.decode, config.train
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


def _check_fields(config: Config) -> None:
    data, sources = config.data, config.data.sources
    _refuse(
        not sources
        or len(set(sources)) < len(sources)
        or not all(re.fullmatch(r"\w+", name) and name not in RESERVED for name in sources),
        f"data.sources=[{','.join(sources)}]: give different names of letters, digits and _, and "
        f"none of {', '.join(RESERVED)}.",
    )
    known = list(dict.fromkeys([*sources, *training_fields(config), *evaluation_fields(config)]))
    named = {
        **{f"data.columns.{name}": name for name in data.columns},
        **{f"data.max_length.{name}": name for name in data.max_length},
        **{f"{key}.files.{n}": n for key, split in splits(data).items() for n in split.files},
    }
    for key, name in named.items():
        _refuse(
            name not in known,
            f"unknown field in {key}. {suggestion(name, known)} data.sources adds fields.",
        )
    _refuse(
        set(data.lists) - (set(sources) - {AUDIO}) or (data.lists and embeds(config)),
        "data.lists may name only text fields of data.sources, and none with task=contrastive.",
    )
    _refuse(
        embeds(config) and len(sources) > 3,
        "data.sources: task=contrastive takes an anchor, and maybe a positive and a negative.",
    )
    _refuse(
        any(not 0.5 <= speed <= 2 for speed in data.speeds), "data.speeds must lie from 0.5 to 2."
    )
    tagged = config.decode.tag or any(split.tag for split in splits(data).values())
    _refuse(
        tagged
        and (AUDIO in sources or embeds(config) or isinstance(config.model, PretrainedConfig)),
        "a tag does not go with audio, task=contrastive or a pretrained model. Remove it.",
    )
    _refuse(
        AUDIO in sources and data.too_long == "truncate",
        "data.too_long=truncate would part audio from its text. Raise data.max_length.audio.",
    )


def _check_model(config: Config) -> None:
    model, sources = config.model, config.data.sources
    dim = getattr(model, "dim", None)
    if isinstance(model, TransformerConfig) and isinstance(dim, int):
        _refuse(
            dim % (2 * (model.heads if isinstance(model.heads, int) else 1)),
            f"model.dim={dim} must be a multiple of twice model.heads={model.heads}, because "
            "rotary positions turn pairs of channels.",
        )
    if isinstance(model, LSTMConfig) and isinstance(dim, int):
        _refuse(model.bidirectional and dim % 2, f"model.dim={dim}: two directions need it even.")
    if isinstance(model, ConformerConfig):
        _refuse(sources != [AUDIO], "model=conformer needs data.sources=[audio].")
        _refuse(model.kernel % 2 == 0, f"model.kernel={model.kernel}: it must be odd.")
    elif not isinstance(model, Plugin):
        _refuse(AUDIO in sources, f"model={model.kind} cannot hear audio. Use model=conformer.")
    _refuse(
        isinstance(model, DeliberationConfig) and len(sources) > 2,
        "data.sources: model=deliberation reads turns, and maybe passages, but nothing more.",
    )
    _refuse(
        embeds(config) and isinstance(model, ConformerConfig | DeliberationConfig),
        "task=contrastive needs model=pretrained, transformer or lstm.",
    )
    if isinstance(model, PretrainedConfig):
        _refuse(not model.name, "model.name is missing. Give a hub name or a folder.")
        _refuse(embeds(config) and model.decoder, "model.decoder has no use in task=contrastive.")
    _refuse(
        config.data.block_size and (embeds(config) or not isinstance(model, PretrainedConfig)),
        "data.block_size needs a causal language model, as in +recipe=finetune_lm.",
    )
    _refuse(
        config.data.block_size and getattr(config.task, "metrics", None),
        "data.block_size leaves no outputs to score. Set task.metrics=[], and go by ppl.",
    )
    target_kind = config.vocab.target_kind or config.vocab.kind
    _refuse(
        config.decode.replace_unk and not (isinstance(model, LSTMConfig) and len(sources) == 1),
        "decode.replace_unk needs model=lstm, and one source field.",
    )
    _refuse(
        config.decode.replace_unk and (config.data.lists or target_kind == "sentencepiece"),
        "decode.replace_unk needs targets in vocab=word or vocab=char, and no data.lists.",
    )


def _check_data(data: DataConfig) -> None:
    for key, split in splits(data).items():
        _refuse(
            split.path and (split.source or split.target or split.files),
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


def ignores_dataset(config: Config) -> bool:
    """Of the user's own jobs, only embeddings borrow a public set's validation and test data."""
    data = config.data
    own = data.train.given or bool(data.corpora)
    return own and (data.valid.given or bool(data.valid_sets) or not embeds(config))


def check_typed(config: Config, typed: Collection[str]) -> None:
    """A recipe may hold keys that do not apply, but what the user typed has to take effect."""
    data, decode = config.data, config.decode
    own_files = (data.train.given or bool(data.corpora)) and not embeds(config)
    no_tables = not any(split.path for split in splits(data).values())
    sampling_keys = ("decode.temperature", "decode.top_k", "decode.top_p", "decode.seed")
    table_keys = ("data.columns.", "data.delimiter", "data.header", "data.quoting")
    building_keys = tuple(
        f"vocab.{name}" for name in ("kind", "size", "shared", "target_", "algorithm", "decompose")
    )
    model, pretrained = config.model, isinstance(config.model, PretrainedConfig)
    own_vocab_keys = (*building_keys, "vocab.path", "vocab.extend", "vocab.sampling")
    input_keys = ("decode.max_input_length", "decode.too_long")
    search_keys = tuple(k for k in typed if k.startswith("decode.") and k not in input_keys)
    idle: list[tuple[object, tuple[str, ...], str]] = [
        (pretrained, own_vocab_keys, "on a pretrained model, which has its own tokenizer"),
        (not getattr(model, "lora_rank", 1), ("model.lora_a", "model.lora_m"), "without a rank"),
        (embeds(config), search_keys, "with task=contrastive"),
        (not getattr(model, "ctc_weight", 0), ("decode.ctc_weight",), "without a CTC loss"),
        (AUDIO not in data.sources, ("data.speeds",), "without audio"),
        (data.block_size, ("data.too_long", "model.separator"), "with data.block_size"),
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
