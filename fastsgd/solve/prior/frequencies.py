"""Unfolding *frequency weights*, which count the rows that were grouped by their features and label.

Other weights make rows tell less than their number. These stand for rows that were really seen, and call for
the prior of those.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.solve.objective.sample import Sample, shares
from fastsgd.solve.prior.copies import key_rows

_LOWEST, _ROUNDING = 32, 0.02  # distinct weights, that must be whole; and in units, how nearly
_MOST_UNITS, _MOST_COUNT = 1000, 100_000  # between the nearest two of them; and in the least
_FEWEST_PAIRS = 5  # of equal rows with different labels
_UNGROUPED = 0.1  # equal rows with the same label, for each of those
_MOSTLY = 0.75  # of the rows
_SURE = 7.0  # roots of its degrees of freedom, by which chance lifts a chi-square about once in 400 times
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
    tried = np.diff(lowest).min() / np.arange(1, _MOST_UNITS + 1)
    tried = tried[weights.max() < 2**53 * tried]  # Larger counts would not be exact.
    counts = lowest / tried[:, None]
    is_whole = (np.abs(counts - np.rint(counts)) < _ROUNDING).all(axis=1) & (counts[:, 1] < _MOST_COUNT)
    return float(tried[is_whole].max(initial=0))


def _is_grouped(sample: Sample) -> bool:
    """Tell whether equal rows come once for each label.

    Part of the data will do only if they are neighbours. It would else lack most rows' counterparts, and take
    their labels for certain.
    """
    order = np.lexsort((sample.rows.codes, keys := key_rows(sample)))
    is_equal, differs = np.diff(keys[order]) == 0, np.diff(sample.rows.codes[order]) != 0
    is_near = sample.is_whole | (np.abs(np.diff(sample.numbers[order])) < len(sample.stands_for))
    pairs = np.flatnonzero(is_equal & differs & is_near)
    if len(pairs) < min(_FEWEST_PAIRS, len(keys) / 3) or is_equal.sum() > (1 + _UNGROUPED) * len(pairs):
        return False
    return _weigh_otherwise(sample.rows, np.union1d(order[pairs], order[pairs + 1]))


def _weigh_otherwise(rows: Rows, paired: NDArray[np.int64]) -> bool:
    """Tell whether these rows weigh more or less than the others of their labels, unless there are few others.

    A row that came often has likely had another label too, which took a part of its count. Weights that were
    given to rows after their copies were dropped show no such thing.
    """
    codes, sizes = rows.codes, np.log(np.maximum(rows.weights, 1e-300))
    counts, own = np.bincount(codes).clip(1), np.bincount(codes[paired], minlength=codes.max() + 1)
    sizes -= (np.bincount(codes, sizes) / counts)[codes]
    by_chance = np.bincount(codes, sizes**2) / counts * own * (1 - own / counts) + 1e-6
    scores = np.bincount(codes[paired], sizes[paired], len(counts)) ** 2 / by_chance
    return len(paired) >= _MOSTLY * len(rows) or bool(np.mean(scores) > 1 + _SURE / len(scores) ** 0.5)
