"""Say what a finished run has gained, and why it has probably not learnt."""

from collections.abc import Iterator

from seqtrain.engine.schedule import fitting_warmup
from seqtrain.engine.state import State


def diagnose(state: State, warmup: int | None, best_by: str, at_floor: bool) -> Iterator[str]:
    """`at_floor` says that the best score is still that of an untrained model."""
    if warmup and state.update < warmup:
        yield (
            f"the run ended inside its warm-up, at {state.update / warmup:.0%} of optim.lr. Start "
            f"again with schedule.warmup_updates={fitting_warmup(state.update)}."
        )
    if at_floor:
        yield (
            f"{best_by} never left its floor ({state.best:.3g}), so the model has not learnt. "
            "Train for longer with train.max_updates or train.max_epochs, or try another optim.lr."
        )
    if state.capped_share > 0.5:
        yield (
            f"{state.capped_share:.0%} of the last validation's outputs hit the length cap. Train "
            "for longer, or raise decode.max_length if the references are that long."
        )
    first = state.first_validation
    if state.before and state.best == state.before.get(best_by):
        kept = "is the starting model" if state.best_update == 0 else "is no better"
        yield (
            f"training did not help: no validation beat the starting model's {best_by} of "
            f"{state.best:.4g}, so the saved model {kept}. Try another optim.lr or more data, and "
            "check that the validation data is like the training data."
        )
    elif first and state.best_update == first["update"] and (state.last_loss or 0) > first["loss"]:
        yield (
            f"validation got worse from the start: the loss rose from {first['loss']:.3g} to "
            f"{state.last_loss:.3g}. Lower optim.lr or raise model.dropout, and check that the "
            "validation data is like the training data."
        )


def before_and_after(state: State) -> Iterator[str]:
    """Yield a line for each validation set, if the run has started from a trained model."""
    sets: dict[str, list[str]] = {}
    for key, before in state.before.items():
        name, _, metric = key.rpartition("/")
        if key in state.after:
            sets.setdefault(name, []).append(f"{metric} {before:.4g} to {state.after[key]:.4g}")
    for name, changes in sets.items():
        label = f"valid/{name}" if name else "valid"
        if name or changes not in list(sets.values())[1:]:  # the first set has both names
            yield f"{label}, before and after update {state.after['update']}: {', '.join(changes)}"
