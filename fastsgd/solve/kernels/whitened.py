"""The training loop of `whitened`: dense weights move once a batch, decorrelated, and sparse ones once a row."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.memory import any_set, load, splat, store, total
from fastsgd.core.simd.vector import WIDTH
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.columns import column_gradient, column_margins
from fastsgd.solve.kernels.dense import dense_gradient, dense_margins, drop_far
from fastsgd.solve.kernels.head import load_head, save_head
from fastsgd.solve.kernels.slopes import add_slopes, add_to_tally, spread_labels
from fastsgd.solve.kernels.slots import slot_margins, update_slots
from fastsgd.solve.kernels.sparse import copy_rows
from fastsgd.solve.kernels.workspace import (
    ColumnInput,
    Constants,
    DenseInput,
    Labels,
    Mixing,
    Scratch,
    SparseInput,
)
from fastsgd.solve.optimizers.whitened import damped_move, used

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_f: Any = np.float32


@bare_kernel
def learn_whitened(
    constants: Constants,
    factors: NDArray[np.float32],
    mixing: Mixing,
    dense: DenseInput | None,
    columns: ColumnInput | None,
    sparse: SparseInput | None,
    targets: Labels,
    order: NDArray[np.uint32],
    steps: NDArray[np.float64],
    table: NDArray[np.float32],
    tally: NDArray[np.float64],
    scratch: Scratch,
) -> None:
    """Make an update for each of `steps`, changing `table` and `tally`. `factors` are the dense columns'."""
    head, peak, slots = constants.head, splat(0), table[constants.head :]
    pad, has_indicators = (head - WIDTH) // 2, load_head(table, head, factors, scratch)
    for batch in range(len(steps)):
        start, step = batch * constants.batch, steps[_u(batch)]
        stop = min(start + constants.batch, len(order))
        sums, sparse_step = (splat(0), splat(0), splat(0)), _f(step * mixing.sparse_ratio)
        for first in range(start, stop, ws.TILE):
            count, missing = min(ws.TILE, stop - first), 0
            for row in range(0, ws.TILE, WIDTH):
                store(scratch.rows, ws.MARGIN + row, splat(0))
            if dense is not None:
                peak, missing = dense_margins(dense, order, first, count, scratch, peak)
            if columns is not None:
                peak, missing = column_margins(columns, order, first, count, scratch, peak)
            if any_set(peak > constants.limit):
                drop_far(
                    constants.limit, count, columns is not None, missing, targets.far, first, pad, scratch
                )
                peak = splat(0)
            if sparse is not None:
                copy_rows(sparse, order, first, count, scratch)
            spread_labels(targets, first, count, scratch)
            for row in range(0, count, WIDTH):
                end = min(row + WIDTH, count)
                if sparse is not None:
                    slot_margins(slots, row, end, scratch)
                sums = add_slopes(constants, row, end - row, sums, scratch)
                if sparse is not None:
                    for each in range(row, end):
                        later = order[_u(min(first + each + ws.ROWS_AHEAD, len(order) - 1))]
                        now = _f(tally[ws.CLOCK] + (first - start + each + 1))
                        update_slots(constants, mixing, slots, each, sparse_step, now, sparse, later, scratch)
            if missing:
                has_indicators = True
                tally[ws.MISSING] += missing
            if dense is not None:
                dense_gradient(2 * pad if missing else pad, count, scratch)
            if columns is not None:
                column_gradient(2 * pad if missing else pad, count, scratch)
        add_to_tally(constants, sums, tally, scratch)
        update_head(constants, mixing, _f(step), stop - start, has_indicators, tally, scratch)
    save_head(table, head, peak, tally, scratch)


@inline
def update_head(
    constants: Constants,
    mixing: Mixing,
    step: float,
    rows: int,
    indicators: bool,
    tally: NDArray[np.float64],
    scratch: Scratch,
) -> None:
    """At the end of a batch."""
    pad, due = (constants.head - WIDTH) // 2, _f(rows * constants.l2)
    tally[ws.CLOCK] += rows
    _update_dense(mixing, pad, step, rows, due, scratch)
    if indicators:
        _update_indicators(pad, step, due, scratch)


@inline
def _update_dense(mixing: Mixing, pad: int, step: float, rows: int, due: float, scratch: Scratch) -> None:
    """The dense weights and the intercept. Only their other two numbers belong to the whitened coordinates."""
    cells, stride, size, mixed = scratch.cells, scratch.cells.shape[1], pad + WIDTH, scratch.mixed
    least, curvature = _f(mixing.least_share), _f((rows + mixing.width) * mixing.curvature)
    for at in range(0, size, WIDTH):
        cell = at if at < pad else 2 * pad
        penalty = load(cells, cell) * load(cells, ws.FACTOR * stride + cell) * (due if at < pad else _f(0))
        store(mixed, at, (load(cells, ws.GRADIENT * stride + cell) + penalty) * load(mixing.diagonal, at))
        store(cells, ws.GRADIENT * stride + cell, splat(0))
    _mix(mixing, size, mixed)
    for at in range(0, size, WIDTH):
        cell = at if at < pad else 2 * pad
        squares, travelled = load(cells, ws.A * stride + cell), load(cells, ws.B * stride + cell)
        move, squares = damped_move(squares, travelled, load(mixed, size + at), step, least, curvature)
        store(cells, ws.A * stride + cell, squares)
        store(cells, ws.B * stride + cell, travelled - move)
        store(mixed, at, move)
    _mix(mixing, size, mixed)
    for at in range(0, size, WIDTH):
        cell = at if at < pad else 2 * pad
        store(cells, cell, load(cells, cell) - load(mixed, size + at) * load(mixing.diagonal, at))


@inline
def _mix(mixing: Mixing, size: int, mixed: NDArray[np.float32]) -> None:
    """Set the second row of `mixed` to the first, stretched along each of the directions by its gain."""
    directions, gains = mixing.directions, mixing.gains
    for at in range(0, size, WIDTH):
        store(mixed, size + at, load(mixed, at))
    for k in range(0, len(gains), 4):
        p, q, r, s = k * size, (k + 1) * size, (k + 2) * size, (k + 3) * size
        a = b = c = d = splat(0)
        for at in range(0, size, WIDTH):
            x = load(mixed, at)
            a, b = a + x * load(directions, p + at), b + x * load(directions, q + at)
            c, d = c + x * load(directions, r + at), d + x * load(directions, s + at)
        a, b = splat(total(a) * gains[_u(k)]), splat(total(b) * gains[_u(k + 1)])
        c, d = splat(total(c) * gains[_u(k + 2)]), splat(total(d) * gains[_u(k + 3)])
        for at in range(0, size, WIDTH):
            x = load(mixed, size + at) + a * load(directions, p + at) + b * load(directions, q + at)
            store(mixed, size + at, x + c * load(directions, r + at) + d * load(directions, s + at))


@inline
def _update_indicators(pad: int, step: float, due: float, scratch: Scratch) -> None:
    cells, stride = scratch.cells, scratch.cells.shape[1]
    for cell in range(pad, 2 * pad, WIDTH):
        gradient, factor = load(cells, ws.GRADIENT * stride + cell), load(cells, ws.FACTOR * stride + cell)
        weight, squares = used(
            load(cells, cell), load(cells, ws.A * stride + cell), gradient, step, factor * due, _f(0), _f(1)
        )
        store(cells, cell, weight)
        store(cells, ws.A * stride + cell, squares)
        store(cells, ws.GRADIENT * stride + cell, splat(0))
