"""The columns that `curves="auto"` gives a curve."""

import numpy as np
from numpy.typing import NDArray

_ROWS = 4096  # are plenty to tell a column's shape
_ROWS_A_CURVE = 10
_MOST = 256
_EMBEDDING = 64  # bell-shaped columns


def worth_a_curve(sample: NDArray[np.floating], rows: int) -> list[int]:
    """Columns of the sample, which was drawn from data of `rows` rows.

    A flag has nothing to bend. Many bell-shaped columns are an embedding or a projection, in which classes lie
    apart linearly. Wide data has too few rows to tell a bend from noise.
    """
    if not len(sample):
        return []
    with np.errstate(invalid="ignore"):
        ends = np.fmin.reduce(sample), np.fmax.reduce(sample)
        found = np.flatnonzero(((sample > ends[0]) & (sample < ends[1])).any(axis=0))
    thinned = sample[:: -(-len(sample) // _ROWS)]
    oddness = np.array([_oddness(thinned[:, at]) for at in found])
    if np.count_nonzero(oddness < 1) >= _EMBEDDING:
        found, oddness = found[oddness >= 2], oddness[oddness >= 2]
    if len(found) * _ROWS_A_CURVE > rows:
        return []
    return sorted(found[np.argsort(-oddness, kind="stable")[:_MOST]].tolist())


def _oddness(values: NDArray[np.floating]) -> float:
    """How far a column is from a bell's shape, by its skew, its tails and its repeats. Below 1 it is one."""
    values = values[~np.isnan(values)].astype(np.float64)
    if len(values) < 2 or values.min() == values.max():
        return np.inf
    values = values / np.abs(values).max()
    scores, counts = (values - values.mean()) / values.std(), np.unique(values, return_counts=True)[1]
    return float(
        max(2 * abs(np.mean(scores**3)), abs(np.mean(scores**4) - 3), 10 * counts.max() / len(values))
    )
