"""The sparse part of a batch, at a cost that follows its non-zeros and not the size of the table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.indexed import flat_integers, gather, scatter
from fastsgd.core.simd.memory import load, load_some, mask_first, prefetch, splat, store
from fastsgd.core.simd.vector import WIDTH
from fastsgd.solve.kernels.dispatch import idle, update
from fastsgd.solve.kernels.workspace import (
    AHEAD,
    FACTOR,
    GRADIENT,
    MARGIN,
    SLOPE,
    SLOTS_AHEAD,
    TILE,
    WEIGHT,
    A,
    B,
    Scratch,
    SparseInput,
)
from fastsgd.solve.optimizers.base import Tick, with_factor

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_MARK = 3


@inline
def copy_rows(
    sparse: SparseInput, order: NDArray[np.uint32], first: int, count: int, scratch: Scratch
) -> int:
    """Lay the tile's non-zeros end to end, scaled, so that the loops after this one are flat. Returns their count."""
    indptr, indices, values, inverse = sparse
    end, filled = len(order) - 1, 0
    for row in range(count):
        at = first + row
        prefetch(indptr, order[_u(min(at + 2 * AHEAD, end))])
        later, this = _u(order[_u(min(at + AHEAD, end))]), _u(order[_u(at)])
        source, coming = indptr[this], indptr[later]
        length, done = indptr[this + _u(1)] - source, 0
        while done < length:
            elements = mask_first(length - done)
            prefetch(indices, coming + done)
            store(scratch.cell_of, filled + done, load_some(indices, source + done, elements))
            scaled = splat(inverse[0] if len(inverse) == 1 else 1)
            if len(values):
                prefetch(values, coming + done)
                scaled = scaled * load_some(values, source + done, elements)
            store(scratch.value_of, filled + done, scaled)
            done += WIDTH
        prefetch(indices, indptr[later + _u(1)] - 1)
        prefetch(values, indptr[later + _u(1)] - 1 if len(values) else 0)
        filled += length
        scratch.ends[_u(row + 1)] = filled
    # A vector that overhangs the last row must find slots that exist.
    store(scratch.cell_of, filled, splat(0))
    if len(inverse) > 1:
        for k in range(filled):
            scratch.value_of[_u(k)] *= inverse[scratch.cell_of[_u(k)]]
    return filled


@inline
def enlist(table: NDArray[np.float32], filled: int, head: int, used: int, scratch: Scratch) -> int:
    """Turn the tile's indices into cells, giving a slot a new one unless the batch has; returns the cells in use.

    A slot in the batch is marked with the complement of its cell, which is negative, where a clock reading
    never is. No step of this depends on a branch.
    """
    marks, cell_of, slots, found = flat_integers(table), scratch.cell_of, scratch.slots, scratch.marks
    for k in range(SLOTS_AHEAD):
        prefetch(table, 4 * (cell_of[_u(k)] + head))
    for k in range(filled):
        prefetch(table, 4 * (cell_of[_u(k + SLOTS_AHEAD)] + head))
        slot = cell_of[_u(k)] + head
        mark = marks[_u(4 * slot + _MARK)]
        slots[_u(used)], found[_u(used)] = slot, mark
        cell = used if mark >= 0 else ~mark
        marks[_u(4 * slot + _MARK)], cell_of[_u(k)] = ~cell, cell
        used += mark >= 0
    for spare in range(used, used + WIDTH):  # The last vector is filled out with a padding row of the head.
        slots[_u(spare)], found[_u(spare)] = head - 1, 0
    return used


@inline
def fetch(
    rule: Any,
    table: NDArray[np.float32],
    factors: NDArray[np.float32],
    head: int,
    start: int,
    stop: int,
    now: float,
    tick: Tick,
    scratch: Scratch,
) -> None:
    """Copy newly enlisted slots to their cells, with the penalty they owe since they were last used."""
    cells, stride = scratch.cells, scratch.cells.shape[1]
    if len(factors):
        for cell in range(start, stop + WIDTH):
            cells[FACTOR, _u(cell)] = factors[_u(max(int(np.int64(scratch.slots[_u(cell)])) - head, 0))]
    for cell in range(start, stop, WIDTH):
        factor = load(cells, FACTOR * stride + cell) if len(factors) else splat(1)
        weight, a, b, _ = gather(table, scratch.slots, cell)
        weight, a, b = idle(rule, weight, a, b, now - load(scratch.marks, cell), with_factor(tick, factor))
        store(cells, FACTOR * stride + cell, factor)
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
            with_factor(tick, load(cells, FACTOR * stride + cell)),
        )
        scatter(table, scratch.slots, cell, (weight, a, b, splat(now)))
