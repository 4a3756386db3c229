"""Say what a finished run has gained, and why it has probably not learnt."""

from collections.abc import Iterator

from seqtrain.engine.schedule import fitting_warmup
from seqtrain.engine.selector import Selector
from seqtrain.engine.state import Validations

_NOTABLE_COST = 0.2  # BLEU or chrF


def diagnose(selector: Selector, updates: int, warmup: int | None) -> Iterator[str]:
    seen, best_by = selector.seen, selector.best_by
    if warmup and updates < warmup:
        yield (
            f"the run ended inside its warm-up, at {updates / warmup:.0%} of optim.lr. Start "
            f"again with schedule.warmup_updates={fitting_warmup(updates)}."
        )
    if selector.is_at_floor():
        yield (
            f"{best_by} never left its floor ({seen.best:.3g}), so the model has not learnt. "
            "Train for longer with train.max_updates or train.max_epochs, or try another optim.lr."
        )
    if seen.capped_share > 0.5:
        yield (
            f"{seen.capped_share:.0%} of the last validation's outputs hit the length cap. Train "
            "for longer, or raise decode.max_length if the references are that long."
        )
    if lowered := [name for name, gain in seen.steps_gain.items() if gain < -_NOTABLE_COST]:
        yield (
            f"the steps on text lower the validation's {lowered[0]}. To find the one, run "
            "seqtrain evaluate with decode.split_sentences, protect or fold_capitals set to false."
        )
    first = seen.first
    if seen.before and seen.best == seen.before.get(best_by):
        kept = "is the starting model" if seen.best_update == 0 else "is no better"
        yield (
            f"training did not help: no validation beat the starting model's {best_by} of "
            f"{seen.best:.4g}, so the saved model {kept}. Try another optim.lr or more data, and "
            "check that the validation data is like the training data."
        )
    elif first and seen.best_update == first["update"] and (seen.last_loss or 0) > first["loss"]:
        yield (
            f"validation got worse from the start: the loss rose from {first['loss']:.3g} to "
            f"{seen.last_loss:.3g}. Lower optim.lr or raise model.dropout, and check that the "
            "validation data is like the training data."
        )


def before_and_after(seen: Validations) -> Iterator[str]:
    """Yield a line for each validation set, if the run has started from a trained model."""
    sets: dict[str, list[str]] = {}
    for key, before in seen.before.items():
        name, _, metric = key.rpartition("/")
        if key in seen.after:
            sets.setdefault(name, []).append(f"{metric} {before:.4g} to {seen.after[key]:.4g}")
    for name, changes in sets.items():
        label = f"valid/{name}" if name else "valid"
        if name or changes not in list(sets.values())[1:]:  # the first set has both names
            yield f"{label}, before and after update {seen.after['update']}: {', '.join(changes)}"


def with_and_without_steps(seen: Validations) -> Iterator[str]:
    if seen.steps_gain:
        changes = ", ".join(f"{name} {gain:+.2f}" for name, gain in seen.steps_gain.items())
        yield f"valid, with the steps on text against without: {changes}"
