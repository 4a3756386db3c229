"""The plan that a run prints before its first update."""

from collections.abc import Iterator

import numpy as np

from seqtrain.config.stored import Stored
from seqtrain.config.tree import keys_of
from seqtrain.data.corpus import Corpus
from seqtrain.data.languages import described
from seqtrain.engine.trainer import Trainer
from seqtrain.progress import count
from seqtrain.training.corpora import Data
from seqtrain.training.resolve import planned_updates

_TRIED_FOR_CHANGES = 500
_SHOWN_CHANGES = 6


def describe_plan(stored: Stored, data: Data, trainer: Trainer) -> Iterator[str]:
    config = stored.config
    plan = data.plan
    vocabulary = data.vocabulary
    values = keys_of(config)
    shown = [key for key in stored.record.chosen if values.get(key) is not None]
    shown = [key for key in shown if values[key] != "" and not key.endswith("_language")]
    if config.has_ready_vocabulary:
        shown = [key for key in shown if not key.startswith("vocab.")]
    chosen = [f"{key}={_short(values[key])}" for key in shown]
    if chosen:
        yield f"chosen for this corpus: {' '.join(chosen)}"
    if any(config.data.languages):
        yield f"languages: {described(config.data.languages)}"
    if config.decode.steps:
        yield f"steps on text: {', '.join(config.decode.steps)}"
    sizes = ", ".join(f"{side} {len(tokenizer):,}" for side, tokenizer in vocabulary.items())
    yield f"vocabulary: {sizes}{' (shared)' if vocabulary.shared else ''}"

    parameters = list(trainer.replica.task.parameters())
    frozen = sum(parameter.numel() for parameter in parameters if not parameter.requires_grad)
    total = count(sum(parameter.numel() for parameter in parameters), "parameter")
    origin = f"; first weights from {config.train.init_from}" if config.train.init_from else ""
    yield f"model: {total}" + (f", {frozen:,} of them frozen" if frozen else "") + origin
    yield from trainer.notes
    yield from config.model.describe()

    epoch = plan.epoch(trainer.state.epoch)
    sentences = len(epoch.order) / len(epoch)
    budget = (
        f"batch.sentences={plan.sentences}" if plan.sentences else f"batch.tokens={plan.tokens}"
    )
    per_epoch = count(len(epoch), "update")
    yield f"updates: {sentences:,.1f} sentences per update ({budget}), {per_epoch} per epoch"
    if len(plan.shares) > 1:
        for part, share in zip(data.train.parts, plan.shares, strict=True):
            passes = share.drawn / share.examples
            yield f"  {part.name}: {share.drawn:,} examples per epoch, {passes:.2f} passes"

    minutes = config.own_minutes
    updates = planned_updates(config.train.max_updates, config.train.max_epochs, plan)
    ends = []
    if updates:
        ends += [f"{updates / len(epoch):,.1f} epochs in all, about {count(updates, 'update')}"]
    if minutes:
        ends.append(f"{minutes:g} minutes")
    direction = "higher" if trainer.selector.maximizes else "lower"
    best_by = f"{config.train.best_by} ({direction} is better)"
    ceiling = "while validation gains, and at most " if config.train.until_plateau else ""
    yield f"length: {ceiling}{', or '.join(ends) or 'no limit'}; best model by {best_by}"

    parallel = trainer.parallel
    token_limits = trainer.step.token_limits
    precision = trainer.step.precision
    if trainer.fast_paths:
        in_use = ", ".join(str(path) for path in trainer.fast_paths if path.is_on)
        yield f"fast paths: {in_use or 'none'}"
    yield (
        f"hardware: {count(parallel.world_size, 'rank')} on {parallel.device.type}, "
        f"{config.parallel.kind}, {precision}; batch.micro_tokens={token_limits.micro_tokens} "
        f"batch.valid_tokens={token_limits.valid_tokens}"
    )


def describe_transforms(train: Corpus, seed: int) -> Iterator[str]:
    """Yield a few examples of each corpus as the transforms change them."""
    for part in train.parts:
        random = np.random.default_rng(seed)
        shown = 0
        for row in random.choice(part.rows, _TRIED_FOR_CHANGES if part.policy.transforms else 0):
            original = part.read(int(row))
            if (changed := part.transform(original, random)) != original:
                yield f"transformed, from {part.texts.origin(int(row))}:"
                yield from (f"  {name}: {text[:200]!r}" for name, text in changed.items())
                if (shown := shown + 1) == _SHOWN_CHANGES:
                    break


def _short(value: object) -> str:
    if isinstance(value, str) and not value.isprintable():
        return repr(value)
    return f"{value:.3g}" if isinstance(value, float) else str(value).lower()
