"""Unfolding *frequency weights*, which count the rows that were grouped by their features and label.

Other weights make rows tell less than their number. These stand for rows that were really seen, and call for
the prior of those.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.copies import key_rows

_LOWEST, _ROUNDING = 32, 0.02  # distinct weights, that must be whole; and in units, how nearly
_MOST_UNITS, _MOST_COUNT = 1000, 100_000  # between the nearest two of them; and in the least
_FEWEST_PAIRS = 5  # of equal rows with different labels
_UNGROUPED = 0.1  # equal rows with the same label, for each of those
_MOSTLY = 0.75  # of the rows
_SURE = 7.0  # roots of its degrees of freedom, by which chance lifts a chi-square about once in 400 times
_FEWEST_WEIGHTS = 8  # distinct ones, that are worth a pass
# Draws the sample again, shuffled: from the rows that the weights count in this unit, unless it is 0.
Redraw = Callable[[float], Sample]


def unfold_frequencies(sample: Sample, redraw: Redraw) -> Sample:
    """Draw rows of equal weight from those that are counted, in a random order. Give any other sample as it is."""
    unit, weights = _find_unit(sample.rows.weights), sample.rows.weights
    if not (
        unit and (_is_grouped(sample) if sample.is_whole else len(np.unique(weights)) >= _FEWEST_WEIGHTS)
    ):
        return sample
    drawn = redraw(unit)
    # A part of the data lacks most rows' counterparts. But this one favours heavy rows, whose counterparts are heavy.
    if not (sample.is_whole or _is_grouped(drawn.subset(np.unique(drawn.numbers, return_index=True)[1]))):
        return sample
    count = len(drawn.rows)
    return replace(drawn, rows=replace(drawn.rows, weights=np.full(count, unit)), numbers=np.arange(count))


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

    Rows that were drawn by their weights are paired by them too. Those may be prices, if both of a pair have the same.
    """
    order = np.lexsort((sample.rows.codes, keys := key_rows(sample)))
    is_equal, differs = np.diff(keys[order]) == 0, np.diff(sample.rows.codes[order]) != 0
    pairs, weights = np.flatnonzero(is_equal & differs), sample.rows.weights[order]
    if len(pairs) < min(_FEWEST_PAIRS, len(keys) / 3) or is_equal.sum() > (1 + _UNGROUPED) * len(pairs):
        return False
    if not sample.is_whole and np.mean(weights[pairs] == weights[pairs + 1]) > _MOSTLY:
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
