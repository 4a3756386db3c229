"""Choose rows of a set of texts by seed: the held-out ones, and a sample for the vocabulary."""

from dataclasses import dataclass, replace

import numpy as np

from seqtrain.data.fields.field_type import FieldSet
from seqtrain.data.ragged import Array
from seqtrain.data.texts import BLANK, Texts
from seqtrain.errors import UserError


@dataclass(frozen=True)
class Selection:
    """Some rows of a set of texts, under the name that reports give them."""

    name: str
    texts: Texts
    fields: FieldSet
    chosen: Array  # [rows], bool
    tag: str | None = None
    is_held_out: bool = False  # of the training data

    @classmethod
    def whole(
        cls, name: str, texts: Texts, fields: FieldSet, tag: str | None = None
    ) -> "Selection":
        return cls(name, texts, fields, np.ones(len(texts), bool), tag)

    def blank(self) -> Array:
        """Which rows lack a label, a required input, or all their inputs."""
        blank = {name: self.texts.hashes(name) == BLANK for name in self.fields.names}
        inputs = self.fields.inputs
        may_be_silent = any(field.may_be_silent for field in inputs.values())
        labels = [name for name in self.fields.labels if not may_be_silent or blank[name].all()]
        needed = [*labels, *(name for name in inputs if inputs[name].required)]
        causes = [blank[name] for name in needed]
        if inputs:
            causes.append(np.logical_and.reduce([blank[name] for name in inputs]))
        return np.asarray(np.logical_or.reduce(causes))

    def refuse_blank_field(self) -> None:
        """Name the cause if a field leaves no example to train on."""
        files = self.texts.files
        blank = [name for name in self.fields.names if not self.texts.hashes(name).any()]
        if blank and self.blank().all():
            if not files.tables:
                path = files.aligned[files.fields.index(blank[0])][0]
                raise UserError(f"{path} has only blank lines. Check the file.")
            raise UserError(
                f"{files.paths[0]}: the {blank[0]} column is empty in every row "
                f"({self.texts.notes[0].partition(': ')[2]}). Check data.columns.{blank[0]} and "
                "data.delimiter, which also takes a string such as '|||'."
            )


def shuffle_hashes(hashes: Array, seed: int) -> Array:
    """Map 64-bit hashes one to one onto others, in an order that depends on the seed."""
    first, second = np.random.SeedSequence(seed).generate_state(2, np.uint64)
    mixed = (hashes ^ first) * (second | np.uint64(1))
    mixed ^= mixed >> np.uint64(32)
    mixed *= first | np.uint64(1)
    return mixed


def draw_groups(hashes: Array, usable: Array, wanted: int, seed: int) -> Array:
    """Mark about `wanted` of the usable rows, taking equal hashes together, but never all."""
    keys = shuffle_hashes(hashes, seed)
    groups, sizes = np.unique(keys[usable], return_counts=True)
    if len(groups) < 2:
        return np.zeros_like(usable)
    small = sizes <= max(wanted, sizes.min())  # one very common source must not take it all
    taken = np.searchsorted(np.cumsum(sizes[small]), wanted, side="right")
    return np.asarray(usable & np.isin(keys, groups[small][: np.clip(taken, 1, len(groups) - 1)]))


def hold_out(selection: Selection, wanted: int, seed: int) -> tuple[Selection, Selection]:
    """Split off about `wanted` rows for validation. Rows with the same source stay together."""
    texts = selection.texts
    usable = selection.chosen & ~selection.blank()
    held = draw_groups(texts.hashes(texts.fields[0]), usable, wanted, seed)
    if not held.any():
        raise UserError(
            f"{texts.files.paths[0]} has too few different examples to hold any out. Give "
            "validation data with data.valid.*."
        )
    rest = replace(selection, chosen=selection.chosen & ~held)
    return rest, replace(selection, chosen=held, is_held_out=True)


def sample_rows(selection: Selection, wanted: int, seed: int) -> Array:
    rows = np.flatnonzero(selection.chosen & ~selection.blank())
    if len(rows) <= wanted:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), wanted, replace=False))]
