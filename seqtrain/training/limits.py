"""How long each field may be: in training, outside it, and as an output."""

from seqtrain.config.schema import Config
from seqtrain.errors import UserError
from seqtrain.models.config import PositionLimit
from seqtrain.vocab.vocabulary import Vocabulary


def _fitted(config: Config, position_limits: list[PositionLimit]) -> dict[str, int]:
    """Defaults give way to a model's positions. What the user has set is refused if it is over."""
    given = config.data.max_length
    limits = {name: given.get(name, f.training_limit) for name, f in config.field_types.items()}
    for group in position_limits:
        unset = [name for name in group.fields if name not in given]
        left = group.tokens - sum(given.get(name, 0) for name in group.fields)
        if left < len(unset):
            keys = [f"data.max_length.{n}={given[n]}" for n in group.fields if n in given]
            raise UserError(
                f"{' with '.join(keys) or 'model.prompt'} is too long: the model has positions for "
                f"{max(0, group.tokens)} tokens of {' and '.join(group.fields)}. Lower it."
            )
        limits |= {name: min(limits[name], left // len(unset)) for name in unset}
    return limits


def training_limits(config: Config, vocabulary: Vocabulary) -> dict[str, int]:
    return _fitted(config, config.model.position_limits(config.job, vocabulary))


def input_limits(config: Config, vocabulary: Vocabulary) -> dict[str, int]:
    """The limits outside training. Positions that training leaves free are shared equally."""
    position_limits = config.model.position_limits(config.job, vocabulary)
    in_training = _fitted(config, position_limits)
    most = int(config.decode.max_input_length)
    limits = dict.fromkeys(in_training, most)
    for group in position_limits:
        free = group.tokens - sum(in_training[name] for name in group.fields)
        spare = free // len(group.fields)
        limits |= {name: min(most, in_training[name] + spare) for name in group.fields}
    return limits


def max_output_positions(config: Config, vocabulary: Vocabulary) -> int | None:
    """The longest output that the model has positions for, if it has such a limit."""
    if not any("target" in g.fields for g in config.model.position_limits(config.job, vocabulary)):
        return None
    most = input_limits(config, vocabulary)["target"]
    decode = config.decode
    prefix = vocabulary["target"].encode(decode.prefix or "")
    for key, length in (("max_length", decode.max_length or 0), ("prefix", len(prefix))):
        if length > most:
            raise UserError(f"decode.{key} is too long: an output can have {most} tokens.")
    return most


def too_long(place: str, limit: int) -> UserError:
    return UserError(
        f"{place}: longer than the limit of {limit} tokens. Raise decode.max_input_length if the "
        "model has the positions, or set decode.too_long=truncate."
    )
