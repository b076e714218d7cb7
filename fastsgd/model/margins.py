"""Margins in float64. A row's sum is always taken in the same order, whatever its batch, thread or layout.

Its dense terms go to four sums in turn, and those left over to the first. A row with a missing value has one sum.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.columns import number_at
from fastsgd.core.simd.quad import quad_sums

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
Floats = NDArray[np.float64]
BAND = 4096  # rows of columns that are summed together: enough for the processor to fetch each column ahead


@bare_kernel
def add_dense_margins(
    matrix: NDArray[Any], centre: Floats, weights: Floats, if_missing: Floats, margins: Floats, output: int
) -> int:
    """Add (value - centre) . weights to one column of `margins`, and return how many values are missing."""
    width, missing = matrix.shape[1], 0
    for row in range(len(matrix)):
        a, b, c, d = quad_sums(matrix, row * width, centre, weights, width // 4)
        for at in range(width - width % 4, width):
            a += (matrix[row, _u(at)] - centre[_u(at)]) * weights[_u(at)]
        margin = (a + b) + (c + d)
        if margin != margin:
            margin = 0.0
            for at in range(width):
                value, usual = matrix[row, at], if_missing[at]
                term = (value - centre[at]) * weights[at]
                missing += value != value
                margin += usual if value != value else term
        margins[row, _u(output)] += margin
    return missing


@bare_kernel
def add_column_margins(
    addresses: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    centre: Floats,
    weights: Floats,
    if_missing: Floats,
    margins: Floats,
    output: int,
    sums: Floats,
) -> int:
    """`add_dense_margins` for columns where they lie. `sums` is scratch, of shape (4, `BAND`)."""
    width, missing = len(addresses), 0
    for first in range(0, len(margins), BAND):
        rows, gaps = min(BAND, len(margins) - first), 0
        sums[:, :rows] = 0.0
        for at in range(width):
            total = sums[at % 4 if at < width - width % 4 else 0]
            _add_column(total, addresses[at], kinds[at], first, rows, centre[at], weights[at], None)
        whole, patched = sums[0], sums[1]
        for row in range(_u(rows)):
            whole[row] = (whole[row] + patched[row]) + (sums[2, row] + sums[3, row])
            gaps += whole[row] != whole[row]
        if gaps:
            patched[:rows] = 0.0
            for at in range(width):
                missing += _add_column(
                    patched, addresses[at], kinds[at], first, rows, centre[at], weights[at], if_missing[at]
                )
        for row in range(rows):
            margins[_u(first + row), _u(output)] += (
                whole[_u(row)] if whole[_u(row)] == whole[_u(row)] else patched[_u(row)]
            )
    return missing


@inline
def _add_column(
    sums: Floats,
    address: int,
    kind: int,
    first: int,
    rows: int,
    centre: float,
    weight: float,
    if_missing: float | None,
) -> int:
    missing = 0
    for known in range(4):  # Unrolled, this gives each type a loop of its own, which vectorises.
        if kind == known:
            for row in range(rows):
                value = number_at(address, np.uint8(known), first + row)
                term = (value - centre) * weight
                if if_missing is not None:
                    term = term if value == value else if_missing
                    missing += value != value
                sums[_u(row)] += term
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
