"""Choose the settings that were left at `auto`, from the size of the corpus."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqtrain.config.schema import Config
from seqtrain.config.stored import Stored
from seqtrain.config.tree import flatten, put, to_config, to_tree
from seqtrain.data.alignment import lopsided
from seqtrain.data.corpus import Corpus
from seqtrain.data.plan import Plan
from seqtrain.errors import UserError
from seqtrain.generation.config import EXTRA_LENGTH
from seqtrain.models.sizes import Scale
from seqtrain.store.kinds import find_model
from seqtrain.vocab.vocabulary import Vocabulary

# On 300 pairs, the rate and the epochs of a new model took a trained one from 40.2 to 12.6 BLEU.
_FINE_TUNING_SLOWDOWN, _FINE_TUNING_EPOCHS = 20, 3
_TEACHER_WEIGHT = 0.5


def resolve_auto(stored: Stored, values: dict[str, Any]) -> Stored:
    """Fill in those of `values` whose keys are `auto`."""
    tree = to_tree(stored.config)
    flat = flatten(tree)
    chosen = [key for key in values if flat.get(key) == "auto"]
    for key in chosen:
        put(tree, key, values[key])
    all_chosen = list(dict.fromkeys([*stored.chosen, *chosen]))
    return replace(stored, config=to_config(tree), chosen=all_chosen)


def for_corpus(config: Config, corpus: Corpus, flops: float | None) -> dict[str, Any]:
    """The model and its training. `flops` is what a time budget buys, if there is one."""
    scale = Scale(int(corpus.sizes.sum()), flops, is_student=bool(config.task.teachers))
    scale = replace(scale, epochs=_typed_epochs(config, corpus, scale))
    values: dict[str, Any] = {"train.max_epochs": scale.size.epochs}
    values["batch.tokens"] = max(scale.batch_tokens(), int(16 * np.median(corpus.sizes)))
    values["decode.max_input_length"] = input_length(config)
    if config.decode.max_length_ratio == "auto":
        values["decode.max_length_ratio"] = _length_ratio(corpus)
    values["decode.extra_length"] = EXTRA_LENGTH
    own = config.model.automatic(config, scale)
    values = own | {key: value for key, value in values.items() if key not in own}
    if config.train.init_from and not config.model.brings_vocabulary:
        values["train.max_epochs"] = _FINE_TUNING_EPOCHS
        if "optim.lr" in values:
            values["optim.lr"] /= _FINE_TUNING_SLOWDOWN
    if config.train.max_updates or config.train.max_minutes:
        values["train.max_epochs"] = None
    return values


def _typed_epochs(config: Config, corpus: Corpus, scale: Scale) -> float | None:
    """The passes over the corpus that `train.max_epochs` and `train.max_updates` allow."""
    train, batch, limits = config.train, config.batch, []
    if isinstance(train.max_epochs, int):
        limits.append(float(train.max_epochs))
    if train.max_updates and batch.sentences:
        limits.append(train.max_updates * batch.sentences / len(corpus.sizes))
    elif train.max_updates:
        tokens = scale.batch_tokens() if batch.tokens == "auto" else batch.tokens
        limits.append(train.max_updates * tokens / scale.tokens)
    return min(limits, default=None)


def for_teacher(config: Config, vocabulary: Vocabulary) -> dict[str, Any]:
    """A teacher's distribution can be used only where the ids mean the same."""
    if not config.task.teachers:
        return {}
    theirs = Vocabulary.load(find_model(Path(config.task.teachers[0]), "task.teacher"))
    can_compare = theirs.digests == vocabulary.digests and config.model.has_plain_loss
    if not can_compare and config.task.arguments()["teacher_weight"] not in ("auto", 0):
        raise UserError(
            "task.teacher_weight needs the teacher's vocabulary, and model=transformer or "
            "model=lstm. Remove the vocab keys, or set task.teacher_weight=0."
        )
    return {"task.teacher_weight": _TEACHER_WEIGHT if can_compare else 0.0}


def input_length(config: Config) -> int:
    limits = [field.input_limit for field in config.field_types.values()]
    return max([*limits, *config.data.max_length.values()])


def _length_ratio(corpus: Corpus) -> float:
    """How much longer than its source a target gets, among a spread of examples."""
    lengths = [
        (sum(map(len, e.sources)), len(e.ids.get("target", ()))) for e in corpus.spread(5000)
    ]
    sources, targets = np.array(lengths).T
    if not sources.any():  # plain text
        return 4.0
    usual = ~lopsided(sources, targets)
    sources, targets = sources[usual].clip(min=1), targets[usual]
    # The ratio of a very short source says little, since the cap has some tokens to spare.
    needed = np.where(sources < 5, targets - EXTRA_LENGTH, targets) / sources
    ratio = max(np.quantile(needed, 0.995), np.median(targets / sources), 0.01)
    return round(float(ratio), 2)


def usual_length(corpus: Corpus) -> int | None:
    """The length that 99% of the training sources stay within, if they are single texts."""
    if not corpus.parts[0].fields.is_text_pair:
        return None
    return int(np.quantile([len(e.sources[0]) for e in corpus.spread(5000)], 0.99))


def planned_updates(config: Config, plan: Plan) -> int | None:
    """About how many updates the run will have, unless only the clock or patience ends it."""
    limits = [config.train.max_updates] if config.train.max_updates else []
    if isinstance(config.train.max_epochs, int):
        limits.append(config.train.max_epochs * len(plan.epoch(1)))
    return min(limits, default=None)


def for_plan(config: Config, plan: Plan) -> dict[str, Any]:
    total = planned_updates(config, plan)
    return {
        "train.valid_every": min(5000, max(200, math.ceil(total / 600) * 100)) if total else 1000
    }
