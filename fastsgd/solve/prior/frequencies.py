"""Unfolding *frequency weights*, which count the rows that were grouped by their features and label.

Other weights make rows tell less than their number. These stand for rows that were really seen, and call for
the prior of those.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.objective.sample import Sample, shares
from fastsgd.solve.prior.copies import key_rows

_LOWEST, _MOST_UNITS, _ROUNDING = 100, 10_000, 0.02  # distinct weights, that must be whole; in units
_FEWEST_PAIRS = 5  # of equal rows with different labels
_UNGROUPED = 0.1  # equal rows with the same label, for each of those
_ROWS, _VALUES = 65_536, 2_000_000
_SEED = 0x7A11_1E5C_0DE5  # No small one, which generated data may share.


def unfold_frequencies(sample: Sample) -> Sample:
    """Draw rows of equal weight from those that are counted, in a random order. Give any other sample as it is."""
    rows, rng = sample.rows, np.random.default_rng(_SEED)
    if not (unit := _find_unit(rows.weights)) or not _is_grouped(sample):
        return sample
    counts, labels = np.rint(rows.weights / unit), len(sample.stands_for)
    affordable = min(_VALUES, sample.room / 32) / (sample.coordinates.dense + len(rows.indices) / len(rows))
    totals = np.bincount(rows.codes, counts, labels)
    chances = shares(totals, max(len(rows), int(min(_ROWS, affordable))))
    drawn = rng.binomial(counts.astype(np.int64), chances[rows.codes])
    unfolded = sample.narrowed(rng.permutation(np.repeat(np.arange(len(rows)), drawn)))
    return replace(
        unfolded,
        rows=replace(unfolded.rows, weights=np.full(len(unfolded.rows), unit)),
        numbers=np.arange(len(unfolded.rows)),
        stands_for=sample.stands_for * totals.clip(1) / np.bincount(rows.codes, drawn, labels).clip(1),
        is_whole=sample.is_whole and bool((drawn == counts).all()),
    )


def _find_unit(weights: NDArray[np.floating]) -> float:
    """Find the weight of which the others are whole multiples, or 0."""
    lowest = np.unique(np.append(0, weights))[:_LOWEST]
    if len(lowest) < 3:
        return 0.0
    units = lowest / (unit := np.diff(lowest).min())
    is_whole = (
        units[1] < _MOST_UNITS and np.abs(units - np.rint(units))[units < _MOST_UNITS].max() < _ROUNDING
    )
    return float(unit) if is_whole and weights.max() < 2**53 * unit else 0.0


def _is_grouped(sample: Sample) -> bool:
    """Tell whether equal rows come once for each label.

    Part of the data will do only if they are neighbours. It would else lack most rows' counterparts, and take
    their labels for certain.
    """
    order = np.lexsort((sample.rows.codes, keys := key_rows(sample)))
    is_equal, differs = np.diff(keys[order]) == 0, np.diff(sample.rows.codes[order]) != 0
    is_near = sample.is_whole | (np.abs(np.diff(sample.numbers[order])) < len(sample.stands_for))
    pairs = np.count_nonzero(is_equal & differs & is_near)
    return bool(pairs >= _FEWEST_PAIRS and is_equal.sum() <= (1 + _UNGROUPED) * pairs)
