"""The sparse part of a batch, at a cost that follows its non-zeros and not the size of the table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._jit import inline
from fastsgd._simd import WIDTH
from fastsgd.kernels.dispatch import idle, update
from fastsgd.kernels.memory import gather, load, prefetch, scatter, splat, store
from fastsgd.kernels.workspace import AHEAD, GRADIENT, MARGIN, SLOPE, TILE, WEIGHT, A, B, Scratch, SparseInput
from fastsgd.optimizers.base import Tick

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_MARK = 3


@inline
def enlist(
    sparse: SparseInput,
    order: NDArray[np.uint32],
    first: int,
    count: int,
    marks: NDArray[np.int32],
    head: int,
    used: int,
    scratch: Scratch,
) -> int:
    """Give each slot that these rows touch a cell, unless the batch already has; returns the cells in use.

    `marks` is the table seen as integers. A slot in the batch is marked with the complement of its cell,
    which is negative, where a clock reading never is.
    """
    indptr, indices, values, inverse = sparse
    # Masks stand in for branches: an array of one scale, or of no values, is always read at 0.
    each_slot = _u(-1) if len(inverse) > 1 else _u(0)
    end, filled = len(order) - 1, _u(0)
    for row in range(count):
        at = first + row
        prefetch(indptr, order[_u(min(at + 2 * AHEAD, end))])
        later = _u(order[_u(min(at + AHEAD, end))])
        for k in range(indptr[later], indptr[later + _u(1)] + 15, 16):
            prefetch(indices, k)
            prefetch(values, k if len(values) else 0)
        soon = _u(order[_u(min(at + 2, end))])
        for k in range(_u(indptr[soon]), _u(indptr[soon + _u(1)])):
            prefetch(marks, (indices[k] + head) * 4)
        this = _u(order[_u(at)])
        for k in range(_u(indptr[this]), _u(indptr[this + _u(1)])):
            slot = _u(indices[k]) + _u(head)
            mark = marks[slot, _MARK]
            fresh = mark >= 0
            cell = used if fresh else ~mark
            scratch.slots[_u(used)] = slot
            scratch.marks[_u(used)] = mark
            marks[slot, _MARK] = ~cell
            used += fresh
            scratch.cell_of[filled] = cell
            scale = inverse[_u(indices[k]) & each_slot]
            scratch.value_of[filled] = values[k] * scale if len(values) else scale
            filled += _u(1)
        scratch.ends[_u(row + 1)] = filled
    for spare in range(used, used + WIDTH):  # The last vector is filled out with a padding row of the head.
        scratch.slots[_u(spare)] = head - 1
        scratch.marks[_u(spare)] = 0
    return used


@inline
def fetch(
    rule: Any, table: NDArray[np.float32], start: int, stop: int, now: float, tick: Tick, scratch: Scratch
) -> None:
    """Copy newly enlisted slots to their cells, with the penalty they owe since they were last used."""
    cells, stride = scratch.cells, scratch.cells.shape[1]
    for cell in range(start, stop, WIDTH):
        weight, a, b, _ = gather(table, scratch.slots, cell)
        weight, a, b = idle(rule, weight, a, b, now - load(scratch.marks, cell), tick)
        store(cells, WEIGHT * stride + cell, weight)
        store(cells, A * stride + cell, a)
        store(cells, B * stride + cell, b)
        store(cells, GRADIENT * stride + cell, splat(0))


@inline
def sparse_margins(count: int, scratch: Scratch) -> None:
    cells, cell_of, value_of = scratch.cells, scratch.cell_of, scratch.value_of
    for row in range(count):
        k, stop = _u(scratch.ends[_u(row)]), _u(scratch.ends[_u(row + 1)])
        even = odd = np.float32(0)
        while k + _u(1) < stop:
            even += cells[WEIGHT, cell_of[k]] * value_of[k]
            odd += cells[WEIGHT, cell_of[k + _u(1)]] * value_of[k + _u(1)]
            k += _u(2)
        if k < stop:
            even += cells[WEIGHT, cell_of[k]] * value_of[k]
        scratch.rows[MARGIN // TILE, _u(row)] += even + odd


@inline
def sparse_gradient(count: int, scratch: Scratch) -> None:
    for row in range(count):
        slope = scratch.rows[SLOPE // TILE, _u(row)]
        for k in range(_u(scratch.ends[_u(row)]), _u(scratch.ends[_u(row + 1)])):
            scratch.cells[GRADIENT, scratch.cell_of[k]] += slope * scratch.value_of[k]


@inline
def put_back(
    rule: Any, table: NDArray[np.float32], start: int, stop: int, now: float, tick: Tick, scratch: Scratch
) -> None:
    """Update the batch's slots and return them to the table, marked with the clock."""
    cells, stride = scratch.cells, scratch.cells.shape[1]
    for cell in range(start, stop, WIDTH):
        weight, a, b = update(
            rule,
            load(cells, WEIGHT * stride + cell),
            load(cells, A * stride + cell),
            load(cells, B * stride + cell),
            load(cells, GRADIENT * stride + cell),
            tick,
        )
        scatter(table, scratch.slots, cell, (weight, a, b, splat(now)))
