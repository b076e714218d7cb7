"""The training loop of multinomial logistic regression. All the classes learn from one tile of rows.

Each class has a table of its own, and is updated as in `learn_whitened` if `mixings` is given, else as in `learn`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.indexed import array_at
from fastsgd.core.simd.memory import load, mask_first, splat, store
from fastsgd.core.simd.vector import WIDTH, Vec, exp, log1p, maximum, sqrt, where
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.dense import dense_gradient, dense_margins, tile_margins
from fastsgd.solve.kernels.head import load_head, save_head
from fastsgd.solve.kernels.learn import batch_margins, update_batch
from fastsgd.solve.kernels.slopes import add_to_tally, spread_labels
from fastsgd.solve.kernels.slots import slot_margins, update_slots
from fastsgd.solve.kernels.sparse import copy_rows, sparse_gradient
from fastsgd.solve.kernels.whitened import update_head
from fastsgd.solve.kernels.workspace import (
    Constants,
    DenseInput,
    Labels,
    Mixing,
    Scratch,
    SparseInput,
    WeightFactors,
)

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_f: Any = np.float32


class ByClass(NamedTuple):
    """What each class has of its own. The last three take the place of the first three in `Scratch`."""

    tables: NDArray[np.int64]  # their addresses
    pendings: NDArray[np.int64]  # likewise
    table: NDArray[np.float32]  # the first, which gives their shape
    pending: NDArray[np.float64]
    tallies: NDArray[np.float64]
    cells: NDArray[np.float32]
    marks: NDArray[np.int32]
    rows: NDArray[np.float32]


class Mixings(NamedTuple):
    """The first class's `Mixing`, and the fields in which the classes differ."""

    first: Mixing
    diagonals: NDArray[np.float32]
    gains: NDArray[np.float32]
    curvatures: NDArray[np.float64]
    sparse_ratios: NDArray[np.float64]


@bare_kernel
def learn_softmax(
    rule: Any,
    mixings: Mixings | None,
    constants: Constants,
    factors: WeightFactors,
    dense: DenseInput | None,
    sparse: SparseInput | None,
    targets: Labels,
    order: NDArray[np.uint32],
    steps: NDArray[np.float64],
    own: ByClass,
    scratch: Scratch,
) -> None:
    """Make an update for each of `steps`. In `targets`, a label's sign is the number of its class."""
    head, classes, tallies, peak = constants.head, len(own.tables), own.tallies, splat(0)
    pad, has_indicators = (head - WIDTH) // 2, False
    for k in range(classes):
        has_indicators |= load_head(
            array_at(own.tables[k], own.table), head, factors.dense, _scratch(own, k, scratch)
        )
    lead = _scratch(own, 0, scratch)
    for batch in range(len(steps)):
        start, step, used = batch * constants.batch, steps[_u(batch)], head
        stop = min(start + constants.batch, len(order))
        for first in range(start, stop, ws.TILE):
            count, missing, known = min(ws.TILE, stop - first), 0, used
            if dense is not None:
                peak, missing = dense_margins(dense, order, first, count, lead, peak)
            has_indicators |= missing > 0
            columns = 2 * pad if missing else pad
            for k in range(classes):
                mine = _scratch(own, k, scratch)
                if k or not pad:
                    tile_margins(columns, count, mine)
                if sparse is not None:  # noqa: SIM102 (Numba prunes only a plain test of an argument.)
                    if rule is not None:
                        table, tally = array_at(own.tables[k], own.table), tallies[k]
                        used = batch_margins(
                            rule, constants, factors, sparse, order, first, count, known, table, tally, mine
                        )
            spread_labels(targets, first, count, lead)
            loss = mass = splat(0)
            for row in range(0, count, WIDTH):
                end = min(row + WIDTH, count)
                if sparse is not None:  # noqa: SIM102
                    if mixings is not None:
                        if not row:
                            copy_rows(sparse, order, first, count, scratch)
                        for k in range(classes):
                            slots = array_at(own.tables[k], own.table)[head:]
                            slot_margins(slots, row, end, _scratch(own, k, scratch))
                losses, weights = _set_slopes(own, head, row, end - row)
                loss, mass = loss + losses * weights, mass + weights
                if sparse is not None:  # noqa: SIM102
                    if mixings is not None:
                        _learn_slots(
                            constants,
                            mixings,
                            sparse,
                            order[first:],
                            row,
                            end,
                            step,
                            first - start,
                            own,
                            scratch,
                        )
            for k in range(classes):
                mine, slope = _scratch(own, k, scratch), splat(0)
                for row in range(0, count, WIDTH):
                    slope = slope + load(mine.rows, ws.SLOPE + row)
                add_to_tally(constants, (loss, mass, slope), tallies[k], mine)
                tallies[k, ws.MISSING] += missing
                dense_gradient(columns, count, mine)
                if sparse is not None:  # noqa: SIM102
                    if rule is not None:
                        sparse_gradient(count, mine)
        for k in range(classes):
            mine, rows, tally = _scratch(own, k, scratch), stop - start, tallies[k]
            if mixings is not None:
                update_head(constants, _mixing(mixings, k), _f(step), rows, has_indicators, tally, mine)
            if rule is not None:
                pending = array_at(own.pendings[k], own.pending)
                active = 2 * pad if has_indicators else pad
                update_batch(
                    rule,
                    constants,
                    step,
                    rows,
                    active,
                    used,
                    array_at(own.tables[k], own.table),
                    tally,
                    pending,
                    mine,
                )
    for k in range(classes):
        save_head(array_at(own.tables[k], own.table), head, peak, tallies[k], _scratch(own, k, scratch))


@inline
def _set_slopes(own: ByClass, head: int, row: int, count: int) -> tuple[Vec, Vec]:
    """Turn up to a vector of each class's margins into weighted slopes. Returns the rows' losses and weights."""
    rows, classes, stride = own.rows, len(own.tables), 4 * ws.TILE
    label = load(rows, ws.SIGN + row)
    weights = where(mask_first(count), load(rows, ws.ROW_WEIGHT + row), 0)
    top, right, total = splat(-np.inf), splat(0), splat(0)
    for k in range(classes):
        margin = load(rows, k * stride + ws.MARGIN + row) + own.cells[_u(k), ws.WEIGHT, _u(head - WIDTH)]
        store(rows, k * stride + ws.SLOPE + row, margin)
        top, right = maximum(top, margin), where(label == _f(k), margin, right)
    for at in range(ws.SLOPE + row, classes * stride, stride):
        odds = exp(load(rows, at) - top)
        store(rows, at, odds)
        total = total + odds
    share = weights / total
    for k in range(classes):
        at = k * stride + ws.SLOPE + row
        store(rows, at, load(rows, at) * share - where(label == _f(k), weights, 0))
    # There are at most 2^16 classes, so the 16th root is within the reach of `log1p`.
    return 16 * log1p(sqrt(sqrt(sqrt(sqrt(total)))) - 1) + (top - right), weights


@inline
def _learn_slots(
    constants: Constants,
    mixings: Mixings,
    sparse: SparseInput,
    order: NDArray[np.uint32],
    start: int,
    stop: int,
    step: float,
    before: int,
    own: ByClass,
    scratch: Scratch,
) -> None:
    """From these rows of the tile, which follows `before` rows of its batch and begins the `order`."""
    for k in range(len(own.tables)):
        mixing, mine = _mixing(mixings, k), _scratch(own, k, scratch)
        slots, sparse_step = (
            array_at(own.tables[k], own.table)[constants.head :],
            _f(step * mixing.sparse_ratio),
        )
        for row in range(start, stop):
            later = order[_u(min(row + ws.ROWS_AHEAD, len(order) - 1))]
            now = _f(own.tallies[k, ws.CLOCK] + (before + row + 1))
            update_slots(constants, mixing, slots, row, sparse_step, now, sparse, later, mine)


@inline
def _scratch(own: ByClass, k: int, shared: Scratch) -> Scratch:
    cells, marks, rows = own.cells[_u(k)], own.marks[_u(k)], own.rows[_u(k)]
    return Scratch(cells, marks, rows, *shared[3:])


@inline
def _mixing(each: Mixings, k: int) -> Mixing:
    first, at = each.first, _u(k)
    return Mixing(
        each.diagonals[at],
        first.directions,
        each.gains[at],
        first.width,
        first.least_share,
        each.curvatures[at],
        each.sparse_ratios[at],
        first.prior,
    )
