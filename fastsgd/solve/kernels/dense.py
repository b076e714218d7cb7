"""The dense part of a tile: scale it, find its margins, and add up its gradient.

Rows are worked four at a time, a *group*, whose vectors alternate in the tile: so the loops need few addresses.

Later rows are fetched all along. A run of them is fetched in order, half beside the margins and half beside the
gradient. Of scattered rows, the ends of those later still are fetched in one burst, in which the processor looks up
their pages side by side.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.memory import (
    any_set,
    load,
    load_scaled,
    mask_first,
    prefetch,
    prefetch_at,
    splat,
    store,
    store_four,
    total,
    totals,
)
from fastsgd.core.simd.vector import WIDTH, Vec, maximum, where
from fastsgd.solve.kernels.workspace import AHEAD, GRADIENT, MARGIN, SLOPE, TILE, DenseInput, Scratch

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_GROUP, _UNROLLED = 4, 16


@inline
def dense_margins(
    dense: DenseInput, order: NDArray[np.uint32], first: int, count: int, scratch: Scratch, peak: Vec
) -> tuple[Vec, int]:
    """Copy the rows to the tile, scaled, and set their margins.

    Returns `peak` raised to the largest scaled magnitude, and how many values are missing.
    """
    matrix, scaling, tile, cells = dense.matrix, dense.scaling, scratch.tile, scratch.cells
    width, pad, stride = matrix.shape[1], scaling.shape[1], tile.shape[1]
    whole, elements, end = width - width % WIDTH, mask_first(width % WIDTH), len(order) - 1
    in_runs = _note_runs(matrix, order, first + AHEAD, count, scratch)
    other = peak  # Two chains of maxima overlap, where one would set the pace.
    for row in range(first + 2 * AHEAD, first + 2 * AHEAD + count * (not in_runs)):
        far = np.int64(order[_u(min(row, end))]) * width
        prefetch(matrix, far)
        prefetch(matrix, far + width - 1)
    for row in range(0, count, _GROUP):
        p, q, r, s = _starts(order, first + row, first + count - 1, width)
        coming = _starts(order, first + row + AHEAD, end, width)
        later, out = coming[0] - (row % _UNROLLED >> 1) * width, row * stride
        a = b = c = d = splat(0)
        column = 0
        while column < width:
            if in_runs:
                prefetch(matrix, later + 2 * column)
                if matrix.itemsize == 8:
                    prefetch(matrix, later + 2 * column + WIDTH)
            else:
                for start in coming:
                    prefetch(matrix, start + column)
            if column < whole:
                w, x, y, z = load_scaled(matrix, (p, q, r, s), scaling, column, pad, None)
            else:
                w, x, y, z = load_scaled(matrix, (p, q, r, s), scaling, column, pad, elements)
            store_four(tile, out + _GROUP * column, w, x, y, z)
            weight = load(cells, column)
            a, b, c, d = a + w * weight, b + x * weight, c + y * weight, d + z * weight
            peak = maximum(maximum(peak, abs(w)), abs(x))
            other = maximum(maximum(other, abs(y)), abs(z))
            column += WIDTH
        store_four(scratch.sums, row * WIDTH, a, b, c, d)
    # A missing value shows as a NaN margin, so complete rows pay nothing for the chance of one.
    missing = 0
    if _add_up(scratch, count):
        missing = _fill_missing(dense, count, scratch)
        _add_up(scratch, count)
    return maximum(peak, other), missing


@inline
def _starts(order: NDArray[np.uint32], at: int, last: int, width: int) -> tuple[Any, ...]:
    """Of a group's rows in the matrix. Those past the `last` are that row again."""
    return (
        np.int64(order[_u(min(at, last))]) * width,
        np.int64(order[_u(min(at + 1, last))]) * width,
        np.int64(order[_u(min(at + 2, last))]) * width,
        np.int64(order[_u(min(at + 3, last))]) * width,
    )


@inline
def _place(row: int, stride: int) -> int:
    """Of a row's first vector in the tile. That of a later `column` is `_GROUP * column` further on."""
    return (row & -_GROUP) * stride + (row & _GROUP - 1) * WIDTH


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
def drop_far(
    limit: float,
    count: int,
    by_column: bool,
    missing: int,
    far: NDArray[np.bool_],
    first: int,
    pad: int,
    scratch: Scratch,
) -> None:
    """Set each value of the tile that is past `limit` to 0, mark its row in `far`, and find the margins again.

    One update from such a value would drown all the others.
    """
    tile = scratch.tile
    for row in range(count):
        margin = np.float32(0)
        for column in range(2 * pad if missing else pad):
            at = _place(row, tile.shape[1]) + _GROUP * (column & -WIDTH) + (column & WIDTH - 1)
            at = column * TILE + row if by_column else at
            if abs(tile[0, _u(at)]) > limit:
                tile[0, _u(at)], far[_u(first + row)] = 0, True
            margin += tile[0, _u(at)] * scratch.cells[0, _u(column)]
        scratch.rows[MARGIN // TILE, _u(row)] = margin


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
        out, margin = _place(row, tile.shape[1]), splat(0)
        for column in range(0, pad, WIDTH):
            x = load(tile, out + _GROUP * column)
            indicator = where(x != x, 1, splat(0))
            x = where(x != x, load(dense.fill, column), x)
            store(tile, out + _GROUP * column, x)
            store(tile, out + _GROUP * (pad + column), indicator)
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
            even, odd = load(cells, gradient + column), splat(0)
            at = first * stride + _GROUP * column
            if first + _UNROLLED <= count:  # A constant count unrolls.
                for line in range(4 if pace else 0):
                    prefetch_at(coming + (column + 2 * line) * pace)
                for row in range(0, _UNROLLED, 2):
                    own = at + _place(row, stride)
                    even = even + load(tile, own) * slopes[SLOPE // TILE, _u(first + row)]
                    odd = odd + load(tile, own + WIDTH) * slopes[SLOPE // TILE, _u(first + row + 1)]
            else:
                for row in range(count - first):
                    own = at + _place(row, stride)
                    even = even + load(tile, own) * slopes[SLOPE // TILE, _u(first + row)]
            store(cells, gradient + column, even + odd)
