"""The outcomes at every threshold that the bins can tell apart, as curves and as DeLong's interval."""

import math
from collections.abc import Iterable, Iterator
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from fastsgd.metrics.areas import Areas
from fastsgd.metrics.bins import LOW, NEGATIVE, POSITIVE

Curve = tuple[np.ndarray, np.ndarray, np.ndarray]


class Points(NamedTuple):
    """Some bins, with the positive and the negative mass at or above the lowest score of each."""

    table: np.ndarray
    tp: np.ndarray
    fp: np.ndarray


def sweep(chunks: Iterable[np.ndarray]) -> Iterator[Points]:
    """Lower the threshold through all bins."""
    above = np.zeros(2)
    for table in chunks:
        masses = np.stack([table[:, POSITIVE], table[:, NEGATIVE]])
        masses[:, 0] += above  # One running sum, so that it ends at exactly the totals of `Areas`.
        masses.cumsum(axis=1, out=masses)
        above = masses[:, -1].copy()
        yield Points(table, masses[0], masses[1])


def roc_curve(chunks: Iterable[np.ndarray], areas: Areas, max_points: int) -> Curve:
    tp, fp, thresholds = _thinned(chunks, areas, max_points)
    fp /= areas.negatives or np.nan
    tp /= areas.positives or np.nan
    return fp, tp, thresholds


def pr_curve(chunks: Iterable[np.ndarray], areas: Areas, max_points: int) -> Curve:
    tp, precision, thresholds = _thinned(chunks, areas, max_points)
    precision += tp
    np.divide(tp[1:], precision[1:], out=precision[1:])
    precision[0] = 1.0
    tp[1:] /= areas.positives or np.nan
    return precision[::-1], tp[::-1], thresholds[:0:-1]


def largest_gap(chunks: Iterable[np.ndarray], areas: Areas) -> float:
    """The Kolmogorov-Smirnov statistic: the most that the two classes' distributions of scores differ."""
    if not (areas.positives and areas.negatives):
        return np.nan
    return max(
        float(np.abs(tp / areas.positives - fp / areas.negatives).max()) for _, tp, fp in sweep(chunks)
    )


def interpolated_pr_area(chunks: Iterable[np.ndarray], areas: Areas) -> float:
    """Between two points, false positives grow in step with true ones; this integrates that precision."""
    area = 0.0
    for table, tp, fp in sweep(chunks):
        has = table[:, POSITIVE] > 0
        p, n = table[has, POSITIVE], table[has, NEGATIVE]
        hits, share = tp[has] - p, p / (p + n)
        above = hits + (fp[has] - n)
        growth = np.log1p(np.divide(p + n, above, out=np.zeros(len(p)), where=above > 0))
        area += float((share * (p + (hits - above * share) * growth)).sum())
    return area / (areas.positives or np.nan)


def _thinned(chunks: Iterable[np.ndarray], areas: Areas, max_points: int) -> Curve:
    """True positives, false positives and thresholds, starting from the point that flags nothing.

    Too many points are thinned to even steps along the ROC curve, so rare positives keep their detail.
    """
    tp, fp, thresholds = np.zeros((3, min(areas.bins + 1, max_points)))
    thresholds[0], count, seen, step = np.inf, 1, 0, 0.0
    classes = (areas.positives > 0) + (areas.negatives > 0)
    for points in sweep(chunks):
        seen += len(points.tp)
        keep: slice | np.ndarray = slice(None)
        if areas.bins >= max_points:
            way = (points.tp / (areas.positives or 1) + points.fp / (areas.negatives or 1)) / classes
            steps = np.minimum(np.floor(way * (max_points - 1)), max_points - 2)
            if seen == areas.bins:
                steps[-1] = max_points - 1
            keep, step = np.diff(steps, prepend=step) > 0, steps[-1]
        kept = slice(count, count + len(points.tp[keep]))
        tp[kept], fp[kept], thresholds[kept] = points.tp[keep], points.fp[keep], points.table[keep, LOW]
        count = kept.stop
    return tp[:count], fp[:count], thresholds[:count]


def auc_variance(chunks: Iterable[np.ndarray], areas: Areas) -> float:
    """A row's placement is the share of the other class that it is rightly ordered with, ties counting half.

    The variance of AUC is the sum, over both classes, of the placements' sample variance over their number.
    """
    positives, negatives, auc = areas.positives, areas.negatives, areas.roc_auc
    if min(positives, negatives) <= 1:
        return math.nan
    of_positives = of_negatives = 0.0
    for table, tp, fp in sweep(chunks):
        p, n = table[:, POSITIVE], table[:, NEGATIVE]
        of_positives += float((p * (1 - (fp - n / 2) / negatives - auc) ** 2).sum())
        of_negatives += float((n * ((tp - p / 2) / positives - auc) ** 2).sum())
    return of_positives / (positives - 1) / positives + of_negatives / (negatives - 1) / negatives


def auc_interval(areas: Areas, variance: float, level: float) -> tuple[float, float]:
    """The normal interval, which also takes in any error from merged bins."""
    if math.isnan(variance):
        return math.nan, math.nan
    reach, (low, high) = -NormalDist().inv_cdf((1 - level) / 2) * math.sqrt(variance), areas.roc_auc_bounds
    return max(0.0, low - reach), min(1.0, high + reach)
