"""The dense part of a tile: scale it, find its margins, and add up its gradient.

Memory sets the pace, so later rows are fetched all along. A run of them is fetched in order, half beside the margins
and half beside the gradient. Of scattered rows, the ends of those later still are fetched in one burst, in which the
processor looks up their pages side by side.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._jit import inline
from fastsgd.kernels.workspace import AHEAD, GRADIENT, MARGIN, SLOPE, TILE, DenseInput, Scratch
from fastsgd.simd.memory import (
    any_set,
    load,
    load_scaled,
    mask_first,
    prefetch,
    prefetch_at,
    splat,
    store,
    total,
    totals,
)
from fastsgd.simd.vector import WIDTH, Vec, maximum, where

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_UNROLLED = 16


@inline
def dense_margins(
    dense: DenseInput, order: NDArray[np.uint32], first: int, count: int, scratch: Scratch, peak: Vec
) -> tuple[Vec, int]:
    """Copy the rows to the tile, scaled, and set their margins.

    Returns `peak` raised to the largest scaled magnitude, and how many values are missing.
    """
    matrix, scaling, tile, cells = dense.matrix, dense.scaling, scratch.tile, scratch.cells
    width, pad, stride = matrix.shape[1], scaling.shape[1], tile.shape[1]
    whole, elements = width - width % WIDTH, mask_first(width % WIDTH)
    last, end = first + count - 1, len(order) - 1
    in_runs = _note_runs(matrix, order, first + AHEAD, count, scratch)
    for row in range(first + 2 * AHEAD, first + 2 * AHEAD + count * (not in_runs)):
        far = np.int64(order[_u(min(row, end))]) * width
        prefetch(matrix, far)
        prefetch(matrix, far + width - 1)
    # Two rows at a time share the loads of weights and scaling. An odd row out is simply worked twice.
    for row in range(0, count, 2):
        at = first + row
        one, two = np.int64(order[_u(at)]) * width, np.int64(order[_u(min(at + 1, last))]) * width
        next_one = np.int64(order[_u(min(at + AHEAD, end))]) * width
        next_two = np.int64(order[_u(min(at + AHEAD + 1, end))]) * width
        if in_runs:
            next_one = next_two = next_one - (row % _UNROLLED >> 1) * width
        out = row * stride
        sum_one = sum_two = splat(0)
        column = 0
        while column < whole:
            prefetch(matrix, next_one + column)
            prefetch(matrix, next_two + column)
            x = load_scaled(matrix, one + column, scaling, column, pad, None)
            y = load_scaled(matrix, two + column, scaling, column, pad, None)
            weight = load(cells, column)
            store(tile, out + column, x)
            store(tile, out + stride + column, y)
            sum_one, sum_two = sum_one + x * weight, sum_two + y * weight
            peak = maximum(maximum(peak, abs(x)), abs(y))
            column += WIDTH
        if whole < width:
            prefetch(matrix, next_one + whole)
            x = load_scaled(matrix, one + whole, scaling, whole, pad, elements)
            y = load_scaled(matrix, two + whole, scaling, whole, pad, elements)
            weight = load(cells, whole)
            store(tile, out + whole, x)
            store(tile, out + stride + whole, y)
            sum_one, sum_two = sum_one + x * weight, sum_two + y * weight
            peak = maximum(maximum(peak, abs(x)), abs(y))
        store(scratch.sums, row * WIDTH, sum_one)
        store(scratch.sums, row * WIDTH + WIDTH, sum_two)
    # A missing value shows as a NaN margin, so complete rows pay nothing for the chance of one.
    missing = 0
    if _add_up(scratch, count):
        missing = _fill_missing(dense, count, scratch)
        _add_up(scratch, count)
    return peak, missing


@inline
def _note_runs(
    matrix: NDArray[Any], order: NDArray[np.uint32], first: int, count: int, scratch: Scratch
) -> bool:
    """Whether the rows from `first` look like runs. If so, `dense_gradient` is left the second half of each."""
    in_runs = count % _UNROLLED == 0 and first + count <= len(order)
    for run in range(count // _UNROLLED * in_runs):
        start = np.int64(order[_u(first + run * _UNROLLED)])
        in_runs &= order[_u(first + (run + 1) * _UNROLLED - 1)] == start + _UNROLLED - 1
        scratch.coming[_u(run)] = np.int64(matrix.ctypes.data) + (start + _UNROLLED // 2) * matrix.strides[0]
    scratch.coming[-1] = _UNROLLED // 2 * matrix.itemsize * in_runs
    return in_runs


@inline
def tile_margins(columns: int, count: int, scratch: Scratch) -> None:
    """Set the margins from the first `columns` columns of a tile that `dense_margins` has filled."""
    tile, stride = scratch.tile, scratch.tile.shape[1]
    for row in range(0, count, 4):
        a = b = c = d = splat(0)
        for column in range(0, columns, WIDTH):
            weight, at = load(scratch.cells, column), row * stride + column
            a, b = a + load(tile, at) * weight, b + load(tile, at + stride) * weight
            c, d = c + load(tile, at + 2 * stride) * weight, d + load(tile, at + 3 * stride) * weight
        store(scratch.sums, row * WIDTH, a)
        store(scratch.sums, (row + 1) * WIDTH, b)
        store(scratch.sums, (row + 2) * WIDTH, c)
        store(scratch.sums, (row + 3) * WIDTH, d)
    _add_up(scratch, count)


@inline
def _add_up(scratch: Scratch, count: int) -> bool:
    any_nan = False
    for row in range(0, count, WIDTH):
        margins = where(mask_first(count - row), totals(scratch.sums, row * WIDTH), 0)
        store(scratch.rows, MARGIN + row, margins)
        any_nan |= any_set(margins != margins)
    return any_nan


@inline
def _fill_missing(dense: DenseInput, count: int, scratch: Scratch) -> int:
    tile, cells, pad = scratch.tile, scratch.cells, dense.scaling.shape[1]
    missing = splat(0)
    for row in range(count):
        out, margin = row * tile.shape[1], splat(0)
        for column in range(0, pad, WIDTH):
            x = load(tile, out + column)
            indicator = where(x != x, 1, splat(0))
            x = where(x != x, load(dense.fill, column), x)
            store(tile, out + column, x)
            store(tile, out + pad + column, indicator)
            missing = missing + indicator
            margin = margin + (x * load(cells, column) + indicator * load(cells, pad + column))
        store(scratch.sums, row * WIDTH, margin)
    return int(total(missing))


@inline
def dense_gradient(columns: int, count: int, scratch: Scratch) -> None:
    """Add slope * value, over the tile's rows, to the gradient of its first `columns` columns."""
    tile, cells, slopes = scratch.tile, scratch.cells, scratch.rows
    stride, gradient = tile.shape[1], GRADIENT * cells.shape[1]
    for first in range(0, count, _UNROLLED):
        coming, pace = scratch.coming[_u(first // _UNROLLED)], scratch.coming[-1]
        for column in range(0, columns, WIDTH):
            even, odd, at = load(cells, gradient + column), splat(0), first * stride + column
            if first + _UNROLLED <= count:  # A constant count unrolls, and keeps the slopes in registers.
                for line in range(4 if pace else 0):
                    prefetch_at(coming + (column + 2 * line) * pace)
                for row in range(0, _UNROLLED, 2):
                    even = even + load(tile, at + row * stride) * slopes[SLOPE // TILE, _u(first + row)]
                    odd = (
                        odd + load(tile, at + (row + 1) * stride) * slopes[SLOPE // TILE, _u(first + row + 1)]
                    )
            else:
                for row in range(count - first):
                    even = even + load(tile, at + row * stride) * slopes[SLOPE // TILE, _u(first + row)]
            store(cells, gradient + column, even + odd)
