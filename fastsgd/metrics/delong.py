"""DeLong's sampling interval for ROC AUC, from the bins."""

import math
from collections.abc import Iterable
from statistics import NormalDist

import numpy as np

from fastsgd.metrics.areas import Areas
from fastsgd.metrics.bins import NEGATIVE, POSITIVE
from fastsgd.metrics.curves import sweep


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
