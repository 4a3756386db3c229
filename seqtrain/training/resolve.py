"""Choose the settings that were left at `auto`, all at once, from the data that has been read."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from seqtrain.config.checks import can_hold_rate, check_config
from seqtrain.config.schema import Config
from seqtrain.config.tree import keys_of, to_config
from seqtrain.data.alignment import lopsided
from seqtrain.data.corpus import Corpus
from seqtrain.data.plan import Plan
from seqtrain.data.selection import Selection
from seqtrain.distributed.devices import Hardware, starts_in_bfloat16
from seqtrain.engine.plateau import CEILING
from seqtrain.errors import UserError
from seqtrain.keys import Keys, flatten
from seqtrain.models.sizes import Scale
from seqtrain.store.config_file import read_config_file
from seqtrain.store.kinds import find_model
from seqtrain.text.sentences import sentence_starts
from seqtrain.training.corpora import plan_of
from seqtrain.training.vocabularies import sized_vocab
from seqtrain.vocab.vocabulary import Vocabulary

_SPARE_TOKENS = 10
_LEAST_EXTRA_LENGTH = 20
_MOST_PARAGRAPHS = 0.2  # of the sources of a corpus of sentences
# On 300 pairs, the rate and the epochs of a new model took a trained one from 40.2 to 12.6 BLEU.
_FINE_TUNING_SLOWDOWN = 20
_FINE_TUNING_EPOCHS = 3
_TEACHER_WEIGHT = 0.5
_SMALL_CORPUS = 1e6  # tokens


def resolve(
    config: Config, given: Sequence[Selection], corpus: Corpus, languages: Keys, hardware: Hardware
) -> tuple[Config, list[str], Plan]:
    """Return the final config, the keys that have been chosen, and the plan of the updates.

    `given` are the training texts before any teacher's work.
    """
    values = {
        **languages,
        "decode.split_sentences": config.decode.split_sentences == "auto"
        and _has_sentences(corpus),
        **flatten({"vocab": sized_vocab(config, given).arguments()}),
        **_for_teacher(config, corpus.parts[0].vocabulary),
        **for_corpus(config, corpus, hardware),
    }
    keys = keys_of(config)
    chosen = {key: value for key, value in values.items() if keys.get(key) == "auto"}
    keys |= chosen
    plan = plan_of(config, corpus, keys["batch.tokens"])
    if keys["train.valid_every"] == "auto":
        updates = planned_updates(config.train.max_updates, keys["train.max_epochs"], plan)
        chosen["train.valid_every"] = _valid_every(updates, keys["train.until_plateau"])
    resolved = to_config(keys | chosen)
    check_config(resolved)
    return resolved, list(chosen), plan


def for_corpus(config: Config, corpus: Corpus, hardware: Hardware) -> Keys:
    """The model and its training. What the model's own config asks for comes first."""
    tokens = int(corpus.sizes.sum())
    minutes = config.own_minutes
    scale = Scale(
        corpus.parts[0].vocabulary,
        tokens,
        minutes * 60 * hardware.flops if minutes else None,
        is_student=bool(config.distillation),
        runs_in_bfloat16=starts_in_bfloat16(config.parallel.precision, hardware),
    )
    scale = replace(scale, epochs=_allowed_epochs(config, corpus, scale))
    controls = {c for part in corpus.parts for c in part.texts.controls.get("target", "")}
    values: Keys = {
        "train.max_epochs": scale.size.epochs,
        "batch.tokens": max(scale.batch_tokens(), int(16 * np.median(corpus.sizes))),
        **for_inputs(config),
        **_length_cap(corpus),
        "decode.control_characters": "".join(sorted({*controls, *config.model.control_characters})),
    }
    own = config.model.automatic(config.job, scale)
    values = own | {key: value for key, value in values.items() if key not in own}
    if config.train.init_from:
        values |= _no_less_than_the_start(config.train.init_from, values)
    if config.decode.max_length_ratio != "auto":
        values["decode.extra_length"] = _SPARE_TOKENS
    if config.train.init_from and not config.model.brings_vocabulary:
        values["train.max_epochs"] = _FINE_TUNING_EPOCHS
        if "optim.lr" in values:
            values["optim.lr"] /= _FINE_TUNING_SLOWDOWN
    values["train.until_plateau"] = _trains_until_plateau(config, tokens)
    if values["train.until_plateau"]:
        values["train.max_epochs"] *= CEILING
    if _has_budget(config):
        values["train.max_epochs"] = None
    return values


def _has_budget(config: Config) -> bool:
    """One that the run is to use up. Of the minutes, later stages use what it leaves."""
    train = config.train
    return bool(train.max_updates or (train.max_minutes and not train.in_stages))


def _trains_until_plateau(config: Config, tokens: int) -> bool:
    train = config.train
    if train.until_plateau != "auto":
        return train.until_plateau
    has_limit = _has_budget(config) or train.max_epochs != "auto"
    is_new = not (train.init_from or config.model.brings_vocabulary)
    is_free = not (has_limit or train.patience) and can_hold_rate(config)
    return is_new and is_free and tokens <= _SMALL_CORPUS


def _allowed_epochs(config: Config, corpus: Corpus, scale: Scale) -> float | None:
    """The passes over the corpus that `train.max_epochs` and `train.max_updates` allow."""
    train = config.train
    batch = config.batch
    limits = []
    if isinstance(train.max_epochs, int):
        limits.append(float(train.max_epochs))
    if train.max_updates and batch.sentences:
        limits.append(train.max_updates * batch.sentences / len(corpus.sizes))
    elif train.max_updates:
        tokens = scale.batch_tokens() if batch.tokens == "auto" else batch.tokens
        limits.append(train.max_updates * tokens / scale.tokens)
    return min(limits, default=None)


def _for_teacher(config: Config, vocabulary: Vocabulary) -> Keys:
    """A teacher's distribution can be used only where the ids mean the same."""
    if not config.distillation:
        return {}
    theirs = Vocabulary.load(find_model(Path(config.distillation.teachers[0]), "task.teacher"))
    can_compare = theirs.digests == vocabulary.digests and config.model.has_plain_loss
    if not can_compare and config.distillation.teacher_weight not in ("auto", 0):
        raise UserError(
            "task.teacher_weight needs the teacher's vocabulary, and model=transformer or "
            "model=lstm. Remove the vocab keys, or set task.teacher_weight=0."
        )
    return {"task.teacher_weight": _TEACHER_WEIGHT if can_compare else 0.0}


def for_inputs(config: Config) -> Keys:
    limits = [field.input_limit for field in config.field_types.values()]
    is_cutting = config.data.too_long == "truncate"
    room = 1 if is_cutting else 2
    return {
        "decode.max_input_length": max(
            *limits, 0, *(room * n for n in config.data.max_length.values())
        ),
        "decode.too_long": "truncate" if is_cutting else "refuse",
    }


def _no_less_than_the_start(init_from: str, values: Keys) -> Keys:
    """A few new examples must not narrow what a model can read and write."""
    before, _ = read_config_file(find_model(Path(init_from), "train.init_from"))
    lengths = ("decode.max_input_length", "decode.max_length_ratio", "decode.extra_length")
    controls = {*values["decode.control_characters"], *before["decode.control_characters"]}
    keys: Keys = {key: max(values[key], before[key]) for key in lengths}
    return keys | {"decode.control_characters": "".join(sorted(controls))}


def _length_cap(corpus: Corpus) -> Keys:
    """Far more than any training target needs, so that it stops only outputs that never end."""
    lengths = [
        (sum(map(len, e.sources)), len(e.ids.get("target", ()))) for e in corpus.spread(5000)
    ]
    sources, targets = np.array(lengths).T
    if not sources.any():  # plain text
        return {"decode.max_length_ratio": 4.0, "decode.extra_length": _LEAST_EXTRA_LENGTH}
    usual = ~lopsided(sources, targets)
    sources, targets = sources[usual].clip(min=1), targets[usual]
    # The ratio of a very short source says little, since the cap has tokens to spare.
    needed = np.where(sources < 5, targets - _SPARE_TOKENS, targets) / sources
    ratio = max(np.quantile(needed, 0.995), np.median(targets / sources), 0.01)
    return {
        "decode.max_length_ratio": round(2 * float(ratio), 2),
        "decode.extra_length": max(_LEAST_EXTRA_LENGTH, int(np.quantile(targets, 0.995))),
    }


def _has_sentences(corpus: Corpus) -> bool:
    """Whether the model learns to rewrite one sentence at a time, and would lose any further ones.

    A label or an answer does not grow with its source, so those jobs take an input whole.
    """
    if not corpus.parts[0].fields.is_text_pair:
        return False
    rows = [
        (part, row) for part in corpus.parts for row in part.rows[:: 1 + len(part.rows) // 1000]
    ]
    sources, targets = zip(*(part.read(int(row)).values() for part, row in rows), strict=True)
    abbreviations = set(corpus.parts[0].vocabulary.conventions.abbreviations)
    paragraphs = np.mean([any(sentence_starts(s[:2000], None, abbreviations)) for s in sources])
    lengths = np.log([list(map(len, sources)), list(map(len, targets))])
    goes_along = lengths.std(1).all() and np.corrcoef(lengths)[0, 1] > 0.5
    is_translation = any(part.texts.languages for part in corpus.parts)
    return bool(paragraphs <= _MOST_PARAGRAPHS and (goes_along or is_translation))


def usual_length(corpus: Corpus) -> int | None:
    """The length that 99% of the training sources stay within, if they are single texts."""
    if not corpus.parts[0].fields.is_text_pair:
        return None
    return int(np.quantile([len(e.sources[0]) for e in corpus.spread(5000)], 0.99))


def planned_updates(max_updates: int | None, max_epochs: object, plan: Plan) -> int | None:
    """About how many updates the run will have, unless only the clock or patience ends it."""
    by_epochs = max_epochs * len(plan.epoch(1)) if isinstance(max_epochs, int) else None
    return min(filter(None, [max_updates, by_epochs]), default=None)


def _valid_every(updates: int | None, until_plateau: bool) -> int:
    """About six validations in a run of the usual length."""
    if updates and until_plateau:
        return min(5000, math.ceil(updates / CEILING / 300) * 50)
    return min(5000, max(200, math.ceil(updates / 600) * 100)) if updates else 1000
