"""ROC AUC and average precision from bins, with bounds that hold whatever the order inside each bin.

A bin has positive mass p and negative mass n, with T and F above it, out of totals P and N. Its p n pairs
may be in any order, which moves AUC by at most p n / (2 P N) from the trapezoid. Its positives have the most
precision tied above its negatives, and the least spread out below them.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from fastsgd.core.jit import bare_kernel
from fastsgd.metrics.bins import HIGH, LOW, NEGATIVE, POSITIVE

_ROUNDING = 4e-13


@dataclass(frozen=True)
class Areas:
    bins: int
    exact: bool
    positives: float
    negatives: float
    roc_auc: float
    roc_auc_bounds: tuple[float, float]
    average_precision: float
    average_precision_bounds: tuple[float, float]

    @property
    def bound_widths(self) -> list[float]:
        return [high - low for low, high in (self.roc_auc_bounds, self.average_precision_bounds)]


def measure_areas(chunks: Iterable[np.ndarray], mass: float) -> Areas:
    """Scan bins from the top score down. `mass`, roughly their total, keeps products from overflowing."""
    scale = math.ldexp(1.0, min(1000, -math.frexp(mass)[1]))
    above, sums, lost, count = np.zeros(2), np.zeros(6), np.zeros(6), 0
    for chunk in chunks:
        term = np.array(_scan(chunk, scale, above)) - lost  # Kahan's sum, as there may be millions of chunks.
        total = sums + term
        sums, lost, count = total, (total - sums) - term, count + len(chunk)
    positives, negatives = above.tolist()
    ordered, unsure, precision, less, more, merged = sums.tolist()
    pairs = (positives * scale) * (negatives * scale) or math.nan
    auc, ap = ordered / pairs, precision / (positives or math.nan)
    return Areas(
        count,
        not merged,
        positives,
        negatives,
        _clipped(auc),
        _bounds(auc, unsure / pairs, unsure / pairs),
        _clipped(ap),
        _bounds(ap, less / (positives or math.nan), more / (positives or math.nan)),
    )


def _clipped(value: float) -> float:
    return value if math.isnan(value) else min(1.0, max(0.0, value))


def _bounds(value: float, less: float, more: float) -> tuple[float, float]:
    return _clipped(value - less - _ROUNDING), _clipped(value + more + _ROUNDING)


@bare_kernel
def _scan(table: np.ndarray, scale: float, above: np.ndarray) -> tuple[float, ...]:
    tp, fp = above[0], above[1]
    ordered = unsure = precision = less = more = merged = 0.0
    for b in range(len(table)):
        p, n = table[b, POSITIVE], table[b, NEGATIVE]
        ordered += (n * scale) * ((tp + p / 2) * scale)
        tied = p * ((tp + p) / (tp + p + fp + n))
        precision += tied
        if table[b, LOW] != table[b, HIGH]:
            merged = 1.0
            unsure += (n * scale) * (p * scale) / 2
            more += p * ((tp + p) / (tp + p + fp)) - tied if p > 0 else 0.0
            if fp + n > 0:
                x = p / (tp + fp + n)
                # The series is never below log(1 + x), so the bound holds; it spares most bins a logarithm.
                log = x * (1 - x * (1 / 2 - x * (1 / 3))) if x < 1e-3 else math.log1p(x)
                less += tied - (p - (fp + n) * log)
        tp, fp = tp + p, fp + n
    above[0], above[1] = tp, fp
    return ordered, unsure, precision, less, more, merged
