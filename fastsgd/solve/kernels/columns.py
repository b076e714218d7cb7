"""The dense part of a tile, from columns in place. The tile holds each column's values side by side."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.columns import load_run, number_at, prefetch_run
from fastsgd.core.simd.memory import any_set, load, splat, store, store_four, total, totals
from fastsgd.core.simd.vector import WIDTH, Vec, maximum, where
from fastsgd.solve.kernels.workspace import AHEAD, GRADIENT, MARGIN, SLOPE, TILE, WEIGHT, ColumnInput, Scratch

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_f: Any = np.float32


@inline
def _piece_of(starts: NDArray[np.int64], row: np.int64) -> int:
    low, count = 0, len(starts) - 1
    while count > 1:
        half = count >> 1
        low, count = low + half * (starts[_u(low + half)] <= row), count - half
    return low


@inline
def column_margins(
    columns: ColumnInput, order: NDArray[np.uint32], first: int, count: int, scratch: Scratch, peak: Vec
) -> tuple[Vec, int]:
    """As `dense_margins`."""
    addresses, kinds, starts, scaling, _ = columns
    tile, width = scratch.tile, addresses.shape[1]
    row, later = np.int64(order[_u(first)]), np.int64(order[_u(min(first + AHEAD, len(order) - 1))])
    piece, coming = _u(_piece_of(starts, row)), _u(_piece_of(starts, later))
    strays = np.uint32(count < TILE or row + TILE > starts[piece + _u(1)])
    for at in range(count):
        strays |= order[_u(first + at)] ^ np.uint32(row + at)
    if strays:
        _pick(columns, order, first, count, scratch)
    row, later = row - starts[piece], later - starts[coming]
    a = b = c = d = splat(0)
    for column in range(width):
        j, out = _u(column), column * TILE
        if strays:
            p, q = load(tile, out), load(tile, out + WIDTH)
            r, s = load(tile, out + 2 * WIDTH), load(tile, out + 3 * WIDTH)
        else:
            prefetch_run(addresses[coming, j], kinds[coming, j], later)
            p, q, r, s = load_run(
                addresses[piece, j], kinds[piece, j], row, scaling[0, j], scaling[1, j], scaling[2, j]
            )
            store_four(tile, out, p, q, r, s)
        weight = splat(scratch.cells[WEIGHT, j])
        a, b, c, d = a + p * weight, b + q * weight, c + r * weight, d + s * weight
        # One at a time: in a tree of maxima, a missing value would hide its neighbour.
        peak = maximum(maximum(maximum(maximum(peak, abs(p)), abs(q)), abs(r)), abs(s))
    store_four(scratch.rows, MARGIN, a, b, c, d)
    every = (a + b) + (c + d)
    return peak, _fill_missing(columns, scratch) if any_set(every != every) else 0


@inline
def _pick(columns: ColumnInput, order: NDArray[np.uint32], first: int, count: int, scratch: Scratch) -> None:
    """Fill the tile a value at a time, from rows that are not adjacent, with the very bits of `load_run`."""
    addresses, kinds, starts, scaling, _ = columns
    for at in range(TILE):
        row = np.int64(order[_u(first + min(at, count - 1))])
        piece = _u(_piece_of(starts, row))
        for column in range(addresses.shape[1]):
            j = _u(column)
            value = number_at(addresses[piece, j], kinds[piece, j], row - starts[piece])
            if kinds[piece, j]:
                scaled = _f((value - scaling[0, j]) * scaling[1, j])
            else:
                scaled = (_f(value) - _f(scaling[0, j])) * _f(scaling[1, j]) + _f(scaling[2, j])
            scratch.tile[0, _u(column * TILE + at)] = scaled if at < count else 0


@inline
def _fill_missing(columns: ColumnInput, scratch: Scratch) -> int:
    tile, cells, pad = scratch.tile, scratch.cells, columns.scaling.shape[1]
    missing = splat(0)
    for row in range(0, TILE, WIDTH):
        margin = splat(0)
        for column in range(columns.addresses.shape[1]):
            x = load(tile, column * TILE + row)
            indicator = where(x != x, 1, splat(0))
            x = where(x != x, columns.fill[_u(column)], x)
            store(tile, column * TILE + row, x)
            store(tile, (pad + column) * TILE + row, indicator)
            missing = missing + indicator
            margin = margin + (x * cells[WEIGHT, _u(column)] + indicator * cells[WEIGHT, _u(pad + column)])
        store(scratch.rows, MARGIN + row, margin)
    return int(total(missing))


@inline
def column_gradient(columns: int, count: int, scratch: Scratch) -> None:
    """As `dense_gradient`."""
    tile, slopes, gradient = scratch.tile, scratch.rows, GRADIENT * scratch.cells.shape[1]
    for row in range(count + -count % WIDTH, TILE, WIDTH):
        store(slopes, SLOPE + row, splat(0))
    a, b = load(slopes, SLOPE), load(slopes, SLOPE + WIDTH)
    c, d = load(slopes, SLOPE + 2 * WIDTH), load(slopes, SLOPE + 3 * WIDTH)
    for column in range(0, columns, WIDTH):
        for each in range(WIDTH):
            at = (column + each) * TILE
            near = load(tile, at) * a + load(tile, at + WIDTH) * b
            far = load(tile, at + 2 * WIDTH) * c + load(tile, at + 3 * WIDTH) * d
            store(scratch.sums, each * WIDTH, near + far)
        store(
            scratch.cells, gradient + column, load(scratch.cells, gradient + column) + totals(scratch.sums, 0)
        )
