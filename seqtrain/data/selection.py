"""Choose rows of a set of texts by seed: the held-out ones, and a sample for the vocabulary."""

from dataclasses import dataclass

import numpy as np

from seqtrain.data.ragged import Array
from seqtrain.data.texts import BLANK, Texts
from seqtrain.errors import UserError


@dataclass(frozen=True)
class Selection:
    """Some rows of a set of texts, under the name that reports give them."""

    name: str
    texts: Texts
    chosen: Array  # [rows], bool
    tag: str | None = None

    @classmethod
    def whole(cls, name: str, texts: Texts, tag: str | None = None) -> "Selection":
        return cls(name, texts, np.ones(len(texts), bool), tag)

    def blank(self) -> Array:
        """Which rows lack their target or all their sources. With no target, the first two."""
        blank = {field: self.texts.hashes(field) == BLANK for field in self.texts.fields}
        if "target" not in blank:
            return np.asarray(np.logical_or.reduce(list(blank.values())[:2]))
        target = blank.pop("target")
        return np.asarray(target | np.logical_and.reduce(list(blank.values()) or [target]))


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
    return (
        Selection(selection.name, texts, selection.chosen & ~held, selection.tag),
        Selection("valid", texts, held, selection.tag),
    )


def sample_rows(selection: Selection, wanted: int, seed: int) -> Array:
    rows = np.flatnonzero(selection.chosen & ~selection.blank())
    if len(rows) <= wanted:
        return rows
    return rows[np.sort(np.random.default_rng(seed).choice(len(rows), wanted, replace=False))]
