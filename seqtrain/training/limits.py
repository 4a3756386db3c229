"""How long each field may be: in training, outside it, and as an output.

Each kind of field has a usual limit. Unless the user has set one, it rises to what the corpus
needs, and then gives way to the positions of the model, which several fields may have to share.
Outside training the limits are wider, since nothing may be dropped there.
"""

from collections.abc import Collection, Sequence

import numpy as np

from seqtrain.config.schema import Config
from seqtrain.data.corpus import Corpus
from seqtrain.data.fields.field_type import Variation
from seqtrain.data.fields.text import Stream
from seqtrain.data.selection import Selection
from seqtrain.errors import UserError
from seqtrain.models.config import PositionLimit
from seqtrain.vocab.vocabulary import Vocabulary

MOST_LOST = 0.01  # of a corpus, under limits that nobody has set
_HEADROOM = 2
_MOST_AUTOMATIC = 32  # times a field's usual limit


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


def fitting_limits(
    config: Config, train: Sequence[Selection], vocabulary: Vocabulary
) -> dict[str, int]:
    """Higher limits for the fields that have none, where the data needs them and the model can."""
    position_limits = config.model.position_limits(config.job, vocabulary)
    usual = _fitted(config, position_limits)
    given = config.data.max_length
    fields = train[0].fields
    unset = [n for n, f in fields.types.items() if n not in given and not isinstance(f, Stream)]
    needs = {name: _needed(name, train, vocabulary, usual[name]) for name in unset}
    if config.data.too_long == "truncate" or all(needs[name] <= usual[name] for name in needs):
        return {}
    limits = {name: max(needs[name], fields.types[name].training_limit) for name in needs}
    for group in position_limits:
        shared = sorted((name for name in group.fields if name in needs), key=needs.__getitem__)
        left = group.tokens - sum(usual[name] for name in group.fields if name not in needs)
        if sum(limits[name] for name in shared) > left:
            for number, name in enumerate(shared):  # the shorter leave room for the longer
                limits[name] = min(needs[name], left // (len(shared) - number))
                left -= limits[name]
    return {name: limit for name, limit in limits.items() if limit != usual[name]}


def _needed(name: str, train: Sequence[Selection], vocabulary: Vocabulary, usual: int) -> int:
    """All but the outliers, which are at most 1% of any corpus and cost far more memory."""
    needed = 1
    for selection in train:
        tokenizer = vocabulary[selection.fields.side(name)]
        column = selection.fields.types[name].column(selection.texts, name, tokenizer, Variation())
        lengths = column.lengths()
        is_long = column.cut_lengths(usual)[1]
        common = int(np.quantile(lengths, 1 - MOST_LOST / 2, method="higher"))
        kept = lengths[~is_long | (lengths <= _HEADROOM * common)]
        longest = int(kept.max(initial=1))
        needed = max(needed, longest if is_long.any() else min(longest, usual))
    return min(needed, _MOST_AUTOMATIC * train[0].fields.types[name].training_limit)


def refuse_large_loss(config: Config, corpus: Corpus, typed: Collection[str]) -> None:
    """Only a limit of the user's or of a recipe may drop much."""
    for part in corpus.parts:
        lost = {name: part.dropped.get(f"{name} too long", part.rows[:0]) for name in part.columns}
        lost = {name: rows for name, rows in lost.items() if name not in typed and len(rows)}
        total = sum(map(len, lost.values()))
        if total > MOST_LOST * len(part.texts):
            name = max(lost, key=lambda name: len(lost[name]))
            limit = part.policy.max_length[name]
            can_cut = part.fields.types[name].is_text
            raise UserError(
                f"{part.name}: {total / len(part.texts):.1%} of the examples are too long, such as "
                f"{part.texts.origin(lost[name][0])}. The longest {name} has "
                f"{part.columns[name].lengths().max():,} {part.fields.types[name].unit}s, and the "
                f"limit is {limit:,}. Set data.max_length.{name}={limit} to drop them, or higher "
                "if the model has the positions."
                + (" data.too_long=truncate cuts them instead." if can_cut else "")
            )


def input_limits(config: Config, vocabulary: Vocabulary) -> dict[str, int]:
    """The limits outside training. Positions that training leaves free are shared equally."""
    position_limits = config.model.position_limits(config.job, vocabulary)
    in_training = _fitted(config, position_limits)
    most = int(config.decode.max_input_length)
    limits = dict.fromkeys(in_training, most)
    for group in (group for group in position_limits if not group.only_in_training):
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
