"""Columns whose standard deviation comes from a few of their values, and says little of the rest."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.scaling.moments import Floats, Moments

# A tail is heavy if drawing the values in to this quantile divides the standard deviation by this much.
_CUTS = (0.75, 256), (0.95, 2)
_LEAST_KURTOSIS = 2  # Even a quarter of the values, if they make all the variance, give more.
_FEWEST = 20
_GLANCE, _GLANCE_VALUES = 1024, 131_072  # rows, and all that they may hold


def winsorised(matrix: NDArray[Any], mean: Floats) -> NDArray[Any]:
    """With every heavy tail drawn in. It is a copy only if there is one."""
    found, given = Moments.of(matrix, np.nan_to_num(mean)), matrix
    with np.errstate(all="ignore"):
        kurtosis = found.fourths * found.present / found.squares**2
        # Short of a kurtosis of 8, only the first cut can apply: most values then crowd far from the mean.
        rows = int(np.clip(_GLANCE_VALUES / matrix.shape[1], _GLANCE / 8, _GLANCE))
        glance = np.sort(matrix[:: -(-len(matrix) // rows)], axis=0)
        width = np.diff(glance[[len(glance) * 3 // 8, len(glance) * 5 // 8]].astype(float), axis=0)[0]
        crowded = (kurtosis > _LEAST_KURTOSIS) & ~(width > np.sqrt(found.squares / found.present) / 64)
    for column in np.flatnonzero((~(kurtosis < 8) | crowded) & (found.other >= _FEWEST)).tolist():
        if (limits := _limits(matrix[:, column].astype(np.float64))) is not None:
            matrix = matrix.copy() if matrix is given else matrix
            matrix[:, column] = np.clip(matrix[:, column], *limits)
    return matrix


def _limits(values: Floats) -> tuple[float, float] | None:
    """The quantiles are of the values that differ from the median, for a column may be mostly one value."""
    values = np.sort(values[~np.isnan(values)])
    median = values[len(values) // 2]
    with np.errstate(all="ignore"):
        distances = np.sort(np.abs(values[values != median] - median))
        if len(distances) < _FEWEST:
            return None
        for quantile, ratio in _CUTS:
            reach = distances[int(quantile * (len(distances) - 1))]
            if not (values - median).std() < ratio * np.clip(values - median, -reach, reach).std():
                return median - reach, median + reach
    return None
