"""Notice from lengths alone that pairs do not belong together, or have slipped out of line."""

import numpy as np

from seqtrain.data.ragged import Array

_SHORT = 5  # added to both lengths, so that "No." may become "Auf keinen Fall."
_WINDOW = 24
_WINDOWS_IN_A_STRETCH = 10
_BLOCK = _WINDOW * _WINDOWS_IN_A_STRETCH * 1000
_SHIFTS = (1, -1, 2, -2, 3, -3)


def lopsided(source_lengths: Array, target_lengths: Array) -> Array:
    """Which pairs have a ratio of lengths far from their corpus's own. At most 5% on each side."""
    ratios = np.add(target_lengths, _SHORT, dtype=np.float32)
    ratios /= np.add(source_lengths, _SHORT, dtype=np.float32)
    sample = np.log(ratios[:: 1 + len(ratios) // 100_000])
    lowest, lower, upper, highest = np.percentile(sample, [5, 25, 75, 95])
    margin = max(3 * (upper - lower), np.log(2))
    least, most = np.exp([min(lower - margin, lowest), max(upper + margin, highest)])
    return np.asarray((ratios < least * 0.999) | (ratios > most * 1.001))


def find_slip(source_lengths: Array, target_lengths: Array) -> int | None:
    """Return the row near which the lengths of the two sides stop going together, if they do."""
    for start in range(0, len(source_lengths), _BLOCK):
        rows = slice(max(0, start - _WINDOW * _WINDOWS_IN_A_STRETCH), start + _BLOCK)
        source, target = np.log1p(source_lengths[rows]), np.log1p(target_lengths[rows])
        if len(source) < _WINDOW:
            break
        row = _small_slip(source, target)
        row = _collapse(source, target) if row is None else row
        if row is not None:
            return int(rows.start + row)
    return None


def _correlations(source: Array, target: Array, window: int) -> Array:
    whole = len(source) // window * window
    x, y = (side[:whole].reshape(-1, window) for side in (source, target))
    x = x - x.mean(1, keepdims=True)
    y = y - y.mean(1, keepdims=True)
    return np.asarray((x * y).sum(1) / (np.sqrt((x * x).sum(1) * (y * y).sum(1)) + 1e-9))


def _small_slip(source: Array, target: Array) -> int | None:
    """Look for windows in which each source fits a neighbour's target far better than its own."""
    aligned = _correlations(source, target, _WINDOW)
    found = []
    for shift in _SHIFTS:
        shifted = np.roll(target, shift)
        slipped = (_correlations(source, shifted, _WINDOW) > 0.75) & (aligned < 0.45)
        if len(slipped) > 20:  # among many windows, a single one can be chance
            slipped = slipped[:-1] & slipped[1:]
        if slipped.any():
            end = (int(slipped.argmax()) + 1) * _WINDOW
            rows = slice(max(0, end - 10 * _WINDOW), end)
            gain = _misfit(source[rows], shifted[rows]) - _misfit(source[rows], target[rows])
            found.append(rows.start + int(np.argmax(np.cumsum(gain))))
    return min(found, default=None)


def _collapse(source: Array, target: Array) -> int | None:
    """A slip by many lines shows only as a long stretch without the usual correlation."""
    size = _WINDOW * _WINDOWS_IN_A_STRETCH
    stretches = _correlations(source, target, size)
    spread = source[: len(stretches) * size].reshape(-1, size).std(1)
    is_telling = spread > spread.max(initial=0) / 3  # lines of one length say nothing
    broken = (stretches < 0.2) & is_telling & (np.maximum.accumulate(stretches) > 0.7)
    if not broken.any():
        return None
    end = (int(broken.argmax()) + 1) * size
    rows = slice(max(0, end - 3 * size), end)
    misfit = _misfit(source[rows], target[rows])
    return int(rows.start + np.argmin(np.cumsum(misfit - misfit.mean())))


def _misfit(source: Array, target: Array) -> Array:
    ratio = source - target
    return np.asarray(np.abs(ratio - np.median(ratio)))
