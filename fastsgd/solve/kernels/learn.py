"""The training loop: mini-batch updates over rows taken in a given order.

It minimises  sum(s_i * loss(y_i * (w . x_i + b))) / sum(s_i) + sum(f_j * (l1 * |w_j| + l2 / 2 * w_j^2)),
where the caller has brought the row weights s to a mean of 1.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.indexed import gather, scatter
from fastsgd.core.simd.memory import any_set, load, load_some, mask_first, splat, store
from fastsgd.core.simd.vector import WIDTH
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.dense import dense_gradient, dense_margins, drop_far
from fastsgd.solve.kernels.dispatch import advance, idle, update
from fastsgd.solve.kernels.head import load_head, save_head
from fastsgd.solve.kernels.slopes import add_slopes, add_to_tally, spread_labels
from fastsgd.solve.kernels.sparse import (
    copy_rows,
    enlist,
    fetch,
    put_back,
    sparse_gradient,
    sparse_margins,
)
from fastsgd.solve.kernels.workspace import Constants, DenseInput, Labels, Scratch, SparseInput, WeightFactors
from fastsgd.solve.optimizers.base import Tick, with_factor

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_f: Any = np.float32


@bare_kernel
def learn(
    rule: Any,
    constants: Constants,
    factors: WeightFactors,
    dense: DenseInput | None,
    sparse: SparseInput | None,
    targets: Labels,
    order: NDArray[np.uint32],
    steps: NDArray[np.float64],
    table: NDArray[np.float32],
    tally: NDArray[np.float64],
    pending: NDArray[np.float64],
    scratch: Scratch,
) -> None:
    """Make an update for each of `steps`, changing `table` and `tally`. Call `settle` before using the table.

    If `pending` is not empty, the gradient is added to it instead, and the steps must be zero.
    """
    head = constants.head
    intercept = head - WIDTH
    active = intercept if load_head(table, head, factors.dense, scratch) else intercept // 2
    peak = splat(0)

    for batch in range(len(steps)):
        start = batch * constants.batch
        stop = min(start + constants.batch, len(order))
        used = head
        for first in range(start, stop, ws.TILE):
            count = min(ws.TILE, stop - first)
            missing = 0
            if dense is not None:
                peak, missing = dense_margins(dense, order, first, count, scratch, peak)
                if any_set(peak > constants.limit):
                    drop_far(
                        constants.limit, count, False, missing, targets.far, first, intercept // 2, scratch
                    )
                    peak = splat(0)
                if missing:
                    active = intercept
                    tally[ws.MISSING] += missing
            else:
                for row in range(0, ws.TILE, WIDTH):
                    store(scratch.rows, ws.MARGIN + row, splat(0))
            if sparse is not None:
                used = batch_margins(
                    rule, constants, factors, sparse, order, first, count, used, table, tally, scratch
                )
            spread_labels(targets, first, count, scratch)
            sums = splat(0), splat(0), splat(0)
            for row in range(0, count, WIDTH):
                sums = add_slopes(constants, row, count - row, sums, scratch)
            add_to_tally(constants, sums, tally, scratch)
            if dense is not None:
                dense_gradient(intercept if missing else intercept // 2, count, scratch)
            if sparse is not None:
                sparse_gradient(count, scratch)

        update_batch(
            rule, constants, steps[_u(batch)], stop - start, active, used, table, tally, pending, scratch
        )

    save_head(table, head, peak, tally, scratch)


@inline
def batch_margins(
    rule: Any,
    constants: Constants,
    factors: WeightFactors,
    sparse: SparseInput,
    order: NDArray[np.uint32],
    first: int,
    count: int,
    known: int,
    table: NDArray[np.float32],
    tally: NDArray[np.float64],
    scratch: Scratch,
) -> int:
    """Bring a tile's slots into the batch, which has `known` cells, and add their margins. Returns its cells now."""
    head = constants.head
    used = enlist(table, copy_rows(sparse, order, first, count, scratch), head, known, scratch)
    tick = _tick(0.0, 1, 0.0, constants.l2, tally, rule.sparse_ratio)
    fetch(rule, table, factors.slots, head, known, used, _f(tally[ws.ROUND_CLOCK]), tick, scratch)
    sparse_margins(count, scratch)
    return used


@inline
def update_batch(
    rule: Any,
    constants: Constants,
    step: float,
    rows: int,
    active: int,
    used: int,
    table: NDArray[np.float32],
    tally: NDArray[np.float64],
    pending: NDArray[np.float64],
    scratch: Scratch,
) -> None:
    """Update the first `active` cells, the intercept, and the slots among the `used` cells."""
    cells, head = scratch.cells, constants.head
    if len(pending):
        for cell in range(used):
            pending[scratch.slots[cell]] += cells[ws.GRADIENT, cell]
            cells[ws.GRADIENT, cell] = 0
    gap = advance(rule, step, rows, constants.l2)
    tally[ws.CLOCK] += gap
    tally[ws.L1_DUE] += gap * constants.l1
    tally[ws.L2_DUE] += gap * constants.l2
    _update_cells(rule, 0, active, _tick(step, rows, gap, constants.l2, tally, 1.0), scratch)
    free = Tick(_f(step), _f(rows), _f(gap), _f(tally[ws.CLOCK]), _f(0), _f(0), _f(0), _f(1))
    _update_cells(rule, head - WIDTH, head, free, scratch)
    if len(table) > head:
        tally[ws.ROUND_CLOCK] += gap * rule.sparse_ratio
        tick = _tick(step, rows, gap, constants.l2, tally, rule.sparse_ratio)
        put_back(rule, table, head, used, _f(tally[ws.ROUND_CLOCK]), tick, scratch)


@bare_kernel
def settle(
    rule: Any,
    constants: Constants,
    factors: WeightFactors,
    table: NDArray[np.float32],
    tally: NDArray[np.float64],
    scratch: Scratch,
) -> None:
    """Make every sparse slot pay what it owes, and restart the round's clock, which float32 keeps short."""
    now, head = _f(tally[ws.ROUND_CLOCK]), constants.head
    tick = _tick(0.0, 1, 0.0, constants.l2, tally, rule.sparse_ratio)
    for first in range(head, len(table), WIDTH):
        for element in range(WIDTH):
            scratch.slots[_u(head + element)] = first + element
        weight, a, b, mark = gather(table, scratch.slots, head)
        left = len(factors.slots) - (first - head)
        factor = load_some(factors.slots, first - head, mask_first(left)) if left > 0 else splat(1)
        weight, a, b = idle(rule, weight, a, b, now - mark, with_factor(tick, factor))
        scatter(table, scratch.slots, head, (weight, a, b, splat(0)))
    tally[ws.ROUND_CLOCK] = 0


@inline
def _tick(step: float, rows: int, gap: float, l2: float, tally: NDArray[np.float64], ratio: float) -> Tick:
    return Tick(
        _f(step * ratio),
        _f(rows),
        _f(gap * ratio),
        _f(tally[ws.CLOCK] * ratio),
        _f(l2),
        _f(tally[ws.L1_DUE] * ratio),
        _f(tally[ws.L2_DUE] * ratio),
        _f(1),
    )


@inline
def _update_cells(rule: Any, start: int, stop: int, tick: Tick, scratch: Scratch) -> None:
    cells, stride = scratch.cells, scratch.cells.shape[1]
    for cell in range(start, stop, WIDTH):
        weight, a, b = update(
            rule,
            load(cells, ws.WEIGHT * stride + cell),
            load(cells, ws.A * stride + cell),
            load(cells, ws.B * stride + cell),
            load(cells, ws.GRADIENT * stride + cell),
            with_factor(tick, load(cells, ws.FACTOR * stride + cell)),
        )
        store(cells, ws.WEIGHT * stride + cell, weight)
        store(cells, ws.A * stride + cell, a)
        store(cells, ws.B * stride + cell, b)
        store(cells, ws.GRADIENT * stride + cell, splat(0))
