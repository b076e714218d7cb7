"""Sums over the columns of a matrix, missing values left out."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import kernel
from fastsgd.core.rows import frozen

Floats = NDArray[np.float64]


class Moments(NamedTuple):
    """For each column, of the differences from some value."""

    present: Floats
    other: Floats  # how many are not 0
    total: Floats
    squares: Floats
    fourths: Floats
    peak: Floats

    @classmethod
    def of(cls, matrix: NDArray[Any], about: Floats) -> "Moments":
        return cls(*_sums(frozen(matrix), frozen(about)))

    def merged(self, more: "Moments") -> "Moments":
        sums = np.add(self[:-1], more[:-1])
        return Moments._make([*sums, np.maximum(self.peak, more.peak)])


@kernel
def _sums(matrix: NDArray[Any], about: Floats) -> tuple[Floats, ...]:
    width = matrix.shape[1]
    # Arrays that are known to be apart, and choices in place of branches, let the inner loop vectorise.
    count, other, total = np.zeros(width), np.zeros(width), np.zeros(width)
    squares, fourths, peak = np.zeros(width), np.zeros(width), np.zeros(width)
    for row in range(len(matrix)):
        for column in range(width):
            raw = matrix[row, column] - about[column]
            difference = raw if raw == raw else 0.0
            square = difference * difference
            count[column] += 1.0 if raw == raw else 0.0
            other[column] += 1.0 if difference != 0 else 0.0
            total[column] += difference
            squares[column] += square
            fourths[column] += square * square
            peak[column] = abs(difference) if abs(difference) > peak[column] else peak[column]
    return count, other, total, squares, fourths, peak
