"""The parts of an exact pass that NumPy cannot do: scaling rows into a tile, and products with its sparse part.

Weights have a row for each coordinate and a column for each output, so that a non-zero touches one stretch.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.memory import prefetch

Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]
Values = NDArray[np.float32]  # Their products are worked out in float64.
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_AHEAD = 256  # non-zeros. A tile pushes the weights out of the cache, and so many trips to memory overlap.
_ROWS_AHEAD, _LINE = 8, 8  # non-zeros likewise, for several outputs; weights in a line of the cache


@inline
def _coming(indices: Indices, at: int, ahead: int) -> np.uint64:
    return _u(indices[min(_u(at) + _u(ahead), _u(len(indices) - 1))])


@inline
def _prefetch_row(table: Floats, indices: Indices, at: int) -> None:
    first = np.int64(_coming(indices, at, _ROWS_AHEAD)) * table.shape[1]
    for offset in range(first, first + table.shape[1] + _LINE - 1, _LINE):
        prefetch(table, offset)


@bare_kernel
def scale_dense(
    matrix: NDArray[Any], centre: Floats, inverse: Floats, fill: Floats, largest: float, out: NDArray[Any]
) -> int:
    """Fill all but the first column of `out`. Returns how many values are missing."""
    missing = 0
    for row in range(len(matrix)):
        for at in range(_u(len(centre))):
            raw, usual = (matrix[row, at] - centre[at]) * inverse[at], fill[at]
            value = largest if raw > largest else raw
            value = -largest if value < -largest else value
            out[row, at + _u(1)] = value if raw == raw else usual
            missing += raw != raw
    return missing


@bare_kernel
def square_dense(dense: NDArray[Any], squares: NDArray[Any], peaks: Floats) -> None:
    """Square the values, and raise `peaks` to each column's largest square."""
    for row in range(len(dense)):
        for at in range(_u(len(peaks))):
            square, peak = dense[row, at] * dense[row, at], peaks[at]
            squares[row, at], peaks[at] = square, square if square > peak else peak


@bare_kernel
def add_sparse_moments(
    indptr: NDArray[np.int64], indices: Indices, values: Values, by_row: Floats, out: Floats
) -> None:
    """out += [X.T @ by_row, (X**2).T @ by_row], side by side so that one trip to memory serves both."""
    outputs = _u(by_row.shape[1])
    for row in range(len(by_row)):
        if outputs == 1:
            factor = by_row[row, 0]
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                prefetch(out, _u(2) * _coming(indices, at, _AHEAD))
                index, value = indices[at], np.float64(values[at])
                out[index, 0] += value * factor
                out[index, 1] += value * value * factor
            continue
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            index, value = indices[at], np.float64(values[at])
            _prefetch_row(out, indices, at)
            for output in range(outputs):
                out[index, output] += value * by_row[row, output]
            for output in range(outputs):
                out[index, outputs + output] += value * value * by_row[row, output]


@bare_kernel
def list_entries(
    missing: NDArray[np.bool_],
    indicators: Indices,
    indptr: NDArray[np.int64],
    indices: Indices,
    values: Values,
    ends: NDArray[np.int64],
    kept: Indices,
    kept_values: Values,
) -> None:
    """List each row's sparse values, and then an entry for each missing value. Those of coordinate 0 are left out."""
    filled = _u(0)
    for row in range(len(ends) - 1):
        if len(indptr):
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                coordinate = indices[at]
                kept[filled], kept_values[filled] = coordinate, values[at]
                filled += _u(coordinate > 0)
        for column in range(missing.shape[1]):
            if missing[row, column]:
                kept[filled], kept_values[filled] = indicators[column], 1
                filled += _u(indicators[column] > 0)
        ends[row + 1] = filled


@bare_kernel
def add_products(
    indptr: NDArray[np.int64], indices: Indices, values: Values, weights: Floats, out: Floats
) -> None:
    """out += X @ weights"""
    for row in range(len(out)):
        if out.shape[1] == 1:
            total = 0.0
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                prefetch(weights, _coming(indices, at, _AHEAD))
                total += values[at] * weights[indices[at], 0]
            out[row, 0] += total
            continue
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            index, value = indices[at], np.float64(values[at])
            _prefetch_row(weights, indices, at)
            for output in range(_u(out.shape[1])):
                out[row, output] += value * weights[index, output]


@bare_kernel
def add_transposed(
    indptr: NDArray[np.int64], indices: Indices, values: Values, by_row: Floats, out: Floats
) -> None:
    """out += X.T @ by_row"""
    for row in range(len(by_row)):
        if out.shape[1] == 1:
            factor = by_row[row, 0]
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                prefetch(out, _coming(indices, at, _AHEAD))
                out[indices[at], 0] += values[at] * factor
            continue
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            index, value = indices[at], np.float64(values[at])
            _prefetch_row(out, indices, at)
            for output in range(_u(out.shape[1])):
                out[index, output] += value * by_row[row, output]


@bare_kernel
def spread_head(
    indptr: NDArray[np.int64], indices: Indices, values: Values, picks: NDArray[np.int64], out: Floats
) -> None:
    """Add to `out` those entries of the rows picked that it has a column for."""
    for row in range(len(picks)):
        for at in range(_u(indptr[picks[row]]), _u(indptr[picks[row] + 1])):
            if indices[at] < out.shape[1]:
                out[row, indices[at]] += values[at]


@bare_kernel
def add_pairs(
    indptr: NDArray[np.int64],
    indices: Indices,
    values: Values,
    picks: NDArray[np.int64],
    dense: Floats,
    by_row: Floats,
    kept: NDArray[np.int64],
    out: Floats,
) -> None:
    """out[k] += X.T @ (by_row[:, k] * X) over the rows picked, but for the products of two of their `dense` values.

    Entries that `out` has no column for are left out. `kept` has room for all of a row's.
    """
    for row in range(len(picks)):
        count = 0
        for at in range(indptr[picks[row]], indptr[picks[row] + 1]):
            kept[_u(count)] = at
            count += indices[_u(at)] < out.shape[1]
        for output in range(len(out)):
            for one in range(_u(count)):
                index, factor = indices[_u(kept[one])], values[_u(kept[one])] * by_row[row, output]
                for column in range(_u(dense.shape[1])):
                    out[output, index, column] += factor * dense[row, column]
                    out[output, column, index] += factor * dense[row, column]
                for other in range(_u(count)):
                    out[output, index, indices[_u(kept[other])]] += factor * values[_u(kept[other])]
