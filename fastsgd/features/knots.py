"""Where a column's curve bends, from a sample of its values."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.effects import Curve

Floats = NDArray[np.float64]

_PIECES = {0: 8, 10_000: 12, 50_000: 16}  # from so many rows on
_TAILS = (0.05, 0.015, 0.004, 0.001)  # the shares of rows beyond a long tail's own knots
_TAIL_ROWS = 8  # A knot with fewer rows beyond it would learn nothing.
_SPIKES, _SPIKE_SHARE, _SPIKE_RATIO = 2, 0.02, 3
_LONGEST_STEP = 3  # of the input from knot to knot, in interquartile ranges


def fit_curve(column: str, sample: Floats, rows: int) -> Curve | None:
    """From a sample of data that has `rows` rows. None if it has fewer than two distinct values."""
    values, counts = np.unique(sample[~np.isnan(sample)], return_counts=True)
    if len(values) < 2:
        return None
    pieces = max(count for least, count in _PIECES.items() if rows * counts.sum() / len(sample) >= least)
    # A value that fills most rows counts as one piece, so that the other values get the other knots.
    weights = np.minimum(counts, max(1.0, (counts.sum() - counts.max()) / (pieces - 1)))
    shares = np.cumsum(weights) / weights.sum()

    def at(*quantiles: float) -> list[int]:
        return list(np.searchsorted(shares, quantiles).clip(max=len(values) - 1))

    picks = list(range(len(values)))
    if len(values) > pieces + 2:
        picks = [0, len(values) - 1, *at(*np.arange(1, pieces) / pieces), *_spikes(counts), *_gap(values)]
        middle = values[at(0.5)[0]]
        for end, side in ((values[0], lambda share: share), (values[-1], lambda share: 1 - share)):
            last = values[at(side(1 / pieces))[0]]
            for share in _TAILS:
                room = share < 0.7 / pieces and share * weights.sum() >= _TAIL_ROWS
                if room and abs(end - last) > abs(last - middle):
                    picks += at(side(share))
                    last = values[picks[-1]]
    knots, (low, high) = values[np.unique(picks)], values[at(0.25, 0.75)]
    steps = np.minimum(np.diff(knots), _LONGEST_STEP * (high - low or np.diff(knots).min()))
    # Counted from the middle, since a sentinel at either end may be too large to add a step to.
    inputs = np.append(0, np.cumsum(steps))
    return Curve(column, tuple(knots.tolist()), tuple((inputs - inputs[len(inputs) // 2]).tolist()))


def grow_curve(curve: Curve, sample: Floats) -> Curve:
    """Add knots where the sample passes an end by over half a usual piece. The line stays flat there."""
    piece, knots, inputs = float(np.median(np.diff(curve.knots))), [*curve.knots], [*curve.inputs]
    for sign, end in ((1, -1), (-1, 0)):
        beyond = np.sort((past := sign * (sample - knots[end]))[past > 0])
        if len(beyond) < max(2 * _TAIL_ROWS, _TAILS[1] * len(sample)) or beyond[-_TAIL_ROWS] < piece / 2:
            continue
        count = int(min(np.ceil(beyond[-_TAIL_ROWS] / piece), _PIECES[0], len(beyond) // _TAIL_ROWS))
        steps = beyond[(np.arange(1, count + 1) * (len(beyond) - _TAIL_ROWS)) // count]
        new = np.setdiff1d(knots[end] + sign * steps, knots).tolist()
        flat = [inputs[end]] * len(new)
        knots, inputs = (knots + new, inputs + flat) if sign > 0 else (new + knots, flat + inputs)
    return Curve(curve.column, tuple(knots), tuple(inputs))


def _spikes(counts: NDArray[np.int64]) -> list[int]:
    """A value far commoner than its neighbours often means "none" or "unknown". Knots on both sides set it free."""
    padded = np.pad(counts, 1)
    stands_out = counts > _SPIKE_RATIO * np.maximum(padded[:-2], padded[2:])
    found = np.flatnonzero(stands_out & (counts >= max(_TAIL_ROWS, _SPIKE_SHARE * counts.sum())))
    found = found[np.argsort(-counts[found], kind="stable")[:_SPIKES]]
    return list((found[:, None] + [-1, 0, 1]).clip(0, len(counts) - 1).ravel())


def _gap(values: Floats) -> list[int]:
    """Both sides of a gap that is most of the range, as before a sentinel."""
    widest = int(np.diff(values).argmax())
    is_wide = values[widest + 1] - values[widest] > 0.8 * (values[-1] - values[0])
    return [widest, widest + 1] if is_wide else []
