"""The weighted total of a value over rows, and that total's sampling variance."""

import math

import numpy as np


class StratifiedTotal:
    """Each row is one observation, whatever its weight. Strata are independent samples."""

    def __init__(self, strata: int = 1) -> None:
        self._sums = np.zeros((6, strata))

    def add(self, values: np.ndarray, weights: np.ndarray | None, strata: np.ndarray | None = None) -> None:
        def total(terms: np.ndarray | None) -> np.ndarray | float:
            if strata is not None:
                return np.bincount(strata, terms, self._sums.shape[1])
            return len(values) if terms is None else terms.sum()

        if weights is None:
            count, first = total(None), total(values)
            sums = [count, count, first, count, first, total(values * values)]
        else:
            weighted = weights * values
            terms = (
                weights > 0,
                weights,
                weighted,
                weights * weights,
                weights * weighted,
                weighted * weighted,
            )
            sums = [total(each) for each in terms]
        self._sums += np.array(sums).reshape(self._sums.shape)

    @property
    def total(self) -> float:
        """Of weight times value."""
        return float(self._sums[2].sum())

    @property
    def variance(self) -> float:
        """Of `total`. NaN if a stratum has only one row."""
        rows, mass, first, squares, crossed, second = self._sums[:, self._sums[0] > 0]
        if not len(rows) or rows.min() < 2:
            return math.nan
        mean = first / mass
        spread = np.maximum(second - 2 * mean * crossed + mean * mean * squares, 0)
        return float((spread * rows / (rows - 1)).sum())
