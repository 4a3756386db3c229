"""Tell the user what would make a run fit in memory."""

from collections.abc import Iterator
from contextlib import contextmanager

from seqtrain.config.schema import Config
from seqtrain.distributed.failures import DoesNotFit, ExampleDoesNotFit, WeightsDoNotFit
from seqtrain.errors import UserError, is_out_of_memory
from seqtrain.store.run_folder import RunFolder


@contextmanager
def out_of_memory_as(refusal: DoesNotFit) -> Iterator[None]:
    """Before the first update, memory that runs out will do so every time."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise refusal from None
        raise


@contextmanager
def advice_on_memory(config: Config, folder: RunFolder, ranks: int) -> Iterator[None]:
    try:
        yield
    except DoesNotFit as error:
        ways = ", or ".join(_ways_to_make_room(error, config, ranks))
        advice = f"To make room, {ways}."
        if folder.checkpoints():
            advice += f" For more than parallel.*, choose {folder.elsewhere}."
        raise UserError(f"{error} {advice}") from None


def _ways_to_make_room(error: DoesNotFit, config: Config, ranks: int) -> Iterator[str]:
    if isinstance(error, ExampleDoesNotFit):
        if not config.parallel.activation_checkpointing:
            yield "set parallel.activation_checkpointing=true"
        yield (
            "lower data.max_length.*" if config.fields("train").inputs else "lower data.block_size"
        )
    if ranks > 1 and config.parallel.kind != "fsdp":
        yield "set parallel=fsdp"
    can_train_less = not (isinstance(error, WeightsDoNotFit) or config.train.init_from)
    if can_train_less and (advice := config.model.advice_to_train_less()):
        yield advice
    if config.train.init_from:
        yield "give a smaller model as train.init_from"
    else:
        yield config.model.advice_to_shrink()
