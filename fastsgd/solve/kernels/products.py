"""The parts of an exact pass that NumPy cannot do: scaling rows into a tile, and products with its sparse part.

Weights have a row for each coordinate and a column for each output, so that a non-zero touches one stretch.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel

Floats = NDArray[np.float64]
Indices = NDArray[np.uint32]
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_LARGEST = 1e100  # of a scaled value, so that sums of squares stay finite


@bare_kernel
def scale_dense(matrix: NDArray[Any], centre: Floats, inverse: Floats, fill: Floats, out: Floats) -> int:
    """Fill all but the first column of `out`. Returns how many values are missing."""
    missing = 0
    for row in range(len(matrix)):
        for at in range(_u(len(centre))):
            raw, usual = (matrix[row, at] - centre[at]) * inverse[at], fill[at]
            value = _LARGEST if raw > _LARGEST else raw
            value = -_LARGEST if value < -_LARGEST else value
            out[row, at + _u(1)] = value if raw == raw else usual
            missing += raw != raw
    return missing


@bare_kernel
def add_dense_squares(dense: Floats, by_row: Floats, sums: Floats, peaks: Floats) -> None:
    """sums += by_row.T @ dense**2, with a row for each output; and raise `peaks` to each column's largest square."""
    for row in range(len(dense)):
        for output in range(len(sums)):
            factor = by_row[row, output]
            for at in range(_u(len(peaks))):
                square, peak = dense[row, at] * dense[row, at], peaks[at]
                sums[output, at] += factor * square
                peaks[at] = square if square > peak else peak


@bare_kernel
def add_sparse_moments(
    indptr: NDArray[np.int64], indices: Indices, values: Floats, by_row: Floats, first: Floats, second: Floats
) -> None:
    """first += X.T @ by_row, and second += (X**2).T @ by_row"""
    for row in range(len(by_row)):
        for output in range(by_row.shape[1]):
            factor = by_row[row, output]
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                first[indices[at], output] += values[at] * factor
                second[indices[at], output] += values[at] * values[at] * factor


@bare_kernel
def list_entries(
    missing: NDArray[np.bool_],
    indptr: NDArray[np.int64],
    indices: Indices,
    values: NDArray[np.float32],
    scale: NDArray[np.float32],
    ends: NDArray[np.int64],
    slots: Indices,
    scaled: Floats,
) -> None:
    """Each row's sparse values, scaled, and then an entry for each missing value, in a slot after all others.

    `slots` counts from the end for those: the indicator of column j is `~j`, as an unsigned number.
    """
    filled = 0
    for row in range(len(ends) - 1):
        if len(indptr):
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                slots[_u(filled)] = indices[at]
                scaled[_u(filled)] = (values[at] if len(values) else 1.0) / scale[
                    indices[at] if len(scale) > 1 else 0
                ]
                filled += 1
        for column in range(missing.shape[1]):
            if missing[row, column]:
                slots[_u(filled)], scaled[_u(filled)] = ~column, 1.0
                filled += 1
        ends[row + 1] = filled


@bare_kernel
def add_products(
    indptr: NDArray[np.int64], indices: Indices, values: Floats, weights: Floats, out: Floats
) -> None:
    """out += X @ weights"""
    for row in range(len(out)):
        if out.shape[1] == 1:
            total = 0.0
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                total += values[at] * weights[indices[at], 0]
            out[row, 0] += total
            continue
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            index, value = indices[at], values[at]
            for output in range(out.shape[1]):
                out[row, output] += value * weights[index, output]


@bare_kernel
def add_transposed(
    indptr: NDArray[np.int64], indices: Indices, values: Floats, by_row: Floats, out: Floats
) -> None:
    """out += X.T @ by_row"""
    for row in range(len(by_row)):
        if out.shape[1] == 1:
            factor = by_row[row, 0]
            for at in range(_u(indptr[row]), _u(indptr[row + 1])):
                out[indices[at], 0] += values[at] * factor
            continue
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            index, value = indices[at], values[at]
            for output in range(out.shape[1]):
                out[index, output] += value * by_row[row, output]


@bare_kernel
def spread_head(
    indptr: NDArray[np.int64], indices: Indices, values: Floats, picks: NDArray[np.int64], out: Floats
) -> None:
    """Add to `out` those entries of the rows picked that it has a column for."""
    for row in range(len(picks)):
        for at in range(_u(indptr[picks[row]]), _u(indptr[picks[row] + 1])):
            if indices[at] < out.shape[1]:
                out[row, indices[at]] += values[at]


@bare_kernel
def softmax_terms(
    margins: Floats, classes: NDArray[np.int64], value: Floats, slope: Floats, curvature: Floats
) -> None:
    """Each row's cross-entropy, with its first and second derivative with respect to each margin."""
    for row in range(len(margins)):
        top, total = margins[row, 0], 0.0
        for at in range(_u(margins.shape[1])):
            top = max(top, margins[row, at])
        for at in range(_u(margins.shape[1])):
            slope[row, at] = math.exp(max(margins[row, at] - top, -60.0))
            total += slope[row, at]
        for at in range(_u(margins.shape[1])):
            slope[row, at] = probability = slope[row, at] / total
            curvature[row, at] = probability * (1 - probability)
        slope[row, classes[row]] -= 1
        value[row, 0] = math.log(total) + top - margins[row, classes[row]]
