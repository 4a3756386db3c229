"""Which fields a job's examples have, and how long each may be."""

from dataclasses import dataclass

from seqtrain.config.schema import Config, ContrastiveConfig, PretrainedConfig
from seqtrain.data.fields import AUDIO, SCORED_PAIR
from seqtrain.errors import UserError
from seqtrain.vocab.pretrained import Pretrained
from seqtrain.vocab.vocabulary import Vocabulary

_DEFAULT_TOKENS, DEFAULT_FRAMES = 256, 3000


def embeds(config: Config) -> bool:
    return isinstance(config.task, ContrastiveConfig)


def input_fields(config: Config) -> tuple[str, ...]:
    """What a prediction is made from."""
    return tuple(config.data.sources[: 1 if embeds(config) else None])


def training_fields(config: Config) -> tuple[str, ...]:
    if config.data.block_size:
        return ("target",)
    return tuple(config.data.sources) if embeds(config) else (*config.data.sources, "target")


def evaluation_fields(config: Config) -> tuple[str, ...]:
    return SCORED_PAIR if embeds(config) else training_fields(config)


@dataclass(frozen=True)
class _Room:
    """Fields that share a pretrained model's positions, and how many their texts can have."""

    fields: tuple[str, ...]
    tokens: int


def _rooms(config: Config, vocabulary: Vocabulary) -> list[_Room]:
    model, source, target = config.model, vocabulary["source"], vocabulary["target"]
    if not isinstance(model, PretrainedConfig):
        return []
    assert isinstance(source, Pretrained) and isinstance(target, Pretrained)
    sources, opening = tuple(config.data.sources), len(source.opening + source.encode(model.prompt))
    needs: list[tuple[tuple[str, ...], Pretrained, int]]  # the last is the number of marks
    if embeds(config):
        needs = [((field,), source, opening + 1) for field in (*sources, *SCORED_PAIR[:2])]
    elif is_causal(model, vocabulary):
        marks = opening + 1 + len(sources) * len(source.encode(model.separator))
        needs = [((*sources, "target"), source, marks)]
    else:
        needs = [
            (sources, source, opening + len(sources)),
            (("target",), target, len(target.decoder_opening)),
        ]
    if source.positions and config.data.lists:
        raise UserError("data.lists: a list may have any length, which this model cannot take.")
    return [_Room(names, t.positions - marks) for names, t, marks in needs if t.positions]


def is_causal(model: PretrainedConfig, vocabulary: Vocabulary) -> bool:
    source = vocabulary["source"]
    return isinstance(source, Pretrained) and not (
        model.decoder or source.config.is_encoder_decoder
    )


def _text_limits(config: Config, rooms: list[_Room]) -> dict[str, int]:
    """Defaults give way to a model's positions. What the user has set is refused if it is over."""
    given = config.data.max_length
    fields = (*config.data.sources, *(SCORED_PAIR[:2] if embeds(config) else ["target"]))
    limits = {f: given.get(f, DEFAULT_FRAMES if f == AUDIO else _DEFAULT_TOKENS) for f in fields}
    for room in rooms:
        unset = [field for field in room.fields if field not in given]
        left = room.tokens - sum(given.get(field, 0) for field in room.fields)
        if left < len(unset):
            keys = [f"data.max_length.{f}={given[f]}" for f in room.fields if f in given]
            raise UserError(
                f"{' with '.join(keys) or 'model.prompt'} is too long: the model has positions for "
                f"{max(0, room.tokens)} tokens of {' and '.join(room.fields)}. Lower it."
            )
        limits |= {field: min(limits[field], left // len(unset)) for field in unset}
    return limits


def training_limits(config: Config, vocabulary: Vocabulary) -> dict[str, int]:
    size, target = config.data.block_size, vocabulary["target"]
    if not size:
        return _text_limits(config, _rooms(config, vocabulary))
    assert isinstance(config.model, PretrainedConfig) and isinstance(target, Pretrained)
    if not is_causal(config.model, vocabulary):
        raise UserError("data.block_size needs a causal language model, such as GPT-2.")
    opening = len(target.opening + target.encode(config.model.prompt))
    if target.positions and size > (most := target.positions - max(0, opening - 1)):
        raise UserError(f"data.block_size={size} is too long: the model has {most} positions.")
    return {"target": size}


def input_limits(config: Config, vocabulary: Vocabulary) -> dict[str, int]:
    """The limits outside training. Positions that training leaves free are shared equally."""
    rooms, most = _rooms(config, vocabulary), int(config.decode.max_input_length)
    in_training = _text_limits(config, rooms)
    limits = dict.fromkeys(in_training, most)
    for room in rooms:
        spare = (room.tokens - sum(in_training[field] for field in room.fields)) // len(room.fields)
        limits |= {field: min(most, in_training[field] + spare) for field in room.fields}
    return limits


def output_room(config: Config, vocabulary: Vocabulary) -> int | None:
    """The longest output that the model has positions for, if it has such a limit."""
    if not any("target" in room.fields for room in _rooms(config, vocabulary)):
        return None
    room, decode = input_limits(config, vocabulary)["target"], config.decode
    prefix = vocabulary["target"].encode(decode.prefix or "")
    for key, length in (("max_length", decode.max_length or 0), ("prefix", len(prefix))):
        if length > room:
            raise UserError(f"decode.{key} is too long: an output has room for {room} tokens.")
    return room
