"""Margins in float64. A row's sum is always taken in the same order, whatever its batch or thread."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._jit import bare_kernel

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
Floats = NDArray[np.float64]


@bare_kernel
def add_dense_margins(
    matrix: NDArray[Any], centre: Floats, weights: Floats, if_missing: Floats, margins: Floats, output: int
) -> int:
    """Add (value - centre) . weights to one column of `margins`, and return how many values are missing."""
    width, missing = matrix.shape[1], 0
    for row in range(len(matrix)):
        a = b = c = d = 0.0
        for at in range(0, width - 3, 4):
            a += (matrix[row, _u(at)] - centre[_u(at)]) * weights[_u(at)]
            b += (matrix[row, _u(at + 1)] - centre[_u(at + 1)]) * weights[_u(at + 1)]
            c += (matrix[row, _u(at + 2)] - centre[_u(at + 2)]) * weights[_u(at + 2)]
            d += (matrix[row, _u(at + 3)] - centre[_u(at + 3)]) * weights[_u(at + 3)]
        for at in range(width - width % 4, width):
            a += (matrix[row, _u(at)] - centre[_u(at)]) * weights[_u(at)]
        margin = (a + b) + (c + d)
        if margin != margin:
            margin = 0.0
            for at in range(width):
                value = matrix[row, at]
                missing += value != value
                margin += if_missing[at] if value != value else (value - centre[at]) * weights[at]
        margins[row, _u(output)] += margin
    return missing


@bare_kernel
def add_sparse_margins(
    indptr: NDArray[np.int64],
    indices: NDArray[np.uint32],
    values: NDArray[Any],
    weights: Floats,
    margins: Floats,
    output: int,
) -> int:
    """Add values . weights to one column of `margins`, and return how many indices have no weight."""
    unseen = 0
    for row in range(len(margins)):
        margin = 0.0
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            if indices[at] >= len(weights):
                unseen += 1
            else:
                margin += weights[indices[at]] * values[at] if len(values) else weights[indices[at]]
        margins[row, _u(output)] += margin
    return unseen
