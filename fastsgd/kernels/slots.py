"""Sparse weights that are updated a row at a time, straight in the table."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._jit import inline
from fastsgd.kernels.workspace import MARGIN, SLOPE, TILE, Constants, Mixing, Scratch, SparseInput
from fastsgd.optimizers.whitened import used
from fastsgd.simd.indexed import flat_floats, gather, list_slots, scatter
from fastsgd.simd.memory import load, mask_first, prefetch, splat
from fastsgd.simd.vector import WIDTH, maximum, where

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_f: Any = np.float32


@inline
def slot_margins(table: NDArray[np.float32], head: int, start: int, stop: int, scratch: Scratch) -> None:
    """Add to the margins of these rows of the tile."""
    index_of, value_of, base = scratch.cell_of, scratch.value_of, _u(head)
    weights = flat_floats(table)
    for row in range(start, stop):
        k, end = _u(scratch.ends[_u(row)]), _u(scratch.ends[_u(row + 1)])
        even = odd = _f(0)
        while k + _u(1) < end:
            even += weights[_u(4) * (index_of[k] + base)] * value_of[k]
            odd += weights[_u(4) * (index_of[k + _u(1)] + base)] * value_of[k + _u(1)]
            k += _u(2)
        if k < end:
            even += weights[_u(4) * (index_of[k] + base)] * value_of[k]
        scratch.rows[MARGIN // TILE, _u(row)] += even + odd


@inline
def prefetch_slots(sparse: SparseInput, table: NDArray[np.float32], head: int, row: int) -> None:
    for k in range(_u(sparse.indptr[_u(row)]), _u(sparse.indptr[_u(row) + _u(1)])):
        prefetch(table, 4 * (sparse.indices[k] + head))


@inline
def update_slots(
    constants: Constants,
    mixing: Mixing,
    table: NDArray[np.float32],
    row: int,
    step: float,
    now: float,
    scratch: Scratch,
) -> None:
    """Learn from one row of the tile. A slot's fourth number is its penalty factor."""
    k, end = np.int64(scratch.ends[_u(row)]), np.int64(scratch.ends[_u(row + 1)])
    slope = scratch.rows[SLOPE // TILE, _u(row)]
    while k < end:
        count = min(int(end - k), WIDTH)
        if list_slots(scratch.cell_of, k, scratch.listed, constants.head, mask_first(count)):
            count = 1  # Of two updates of one slot in a vector, the first would be lost.
            list_slots(scratch.cell_of, k, scratch.listed, constants.head, mask_first(1))
        weight, squares, then, factor = gather(table, scratch.listed, 0)
        gradient = where(mask_first(count), load(scratch.value_of, k) * slope, 0)
        due = maximum(now - then, 0) * factor * constants.l2
        weight, squares = used(weight, squares, gradient, step, due, factor * mixing.prior)
        scatter(table, scratch.listed, 0, (weight, squares, splat(now), factor))
        k += count
