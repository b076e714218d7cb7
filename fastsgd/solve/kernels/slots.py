"""Sparse weights that are updated a row at a time, straight in the table.

A row's non-zeros are taken eight at a time from where `copy_rows` laid them. The elements past its end are other
slots of the table, which count for nothing and are put back as they were. `slots` is the table without its head.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.indexed import gather, gather_weights, has_repeat, prefetch_rows, scatter
from fastsgd.core.simd.memory import load, mask_first, splat, store, totals
from fastsgd.core.simd.vector import WIDTH, maximum, where
from fastsgd.solve.kernels.workspace import MARGIN, SLOPE, TILE, Constants, Mixing, Scratch, SparseInput
from fastsgd.solve.optimizers.whitened import used_once

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_f: Any = np.float32


@inline
def slot_margins(slots: NDArray[np.float32], start: int, stop: int, scratch: Scratch) -> None:
    """Add to the margins of up to a vector of the tile's rows, and set their `strides`."""
    for row in range(start, stop):
        k, end = np.int64(scratch.ends[_u(row)]), np.int64(scratch.ends[_u(row + 1)])
        terms, repeats = splat(0), False
        while k < end:
            repeats |= has_repeat(scratch.cell_of, k, mask_first(end - k))
            values = where(mask_first(end - k), load(scratch.value_of, k), 0)
            terms = terms + gather_weights(slots, scratch.cell_of, k) * values
            k += WIDTH
        store(scratch.sums, (row - start) * WIDTH, terms)
        # Of two updates of one slot in a vector, one would be lost. Told apart while updating, they cost a fifth more.
        scratch.strides[_u(row)] = 1 if repeats else WIDTH
    more = where(mask_first(stop - start), totals(scratch.sums, 0), 0)
    store(scratch.rows, MARGIN + start, load(scratch.rows, MARGIN + start) + more)


@inline
def update_slots(
    constants: Constants,
    mixing: Mixing,
    slots: NDArray[np.float32],
    row: int,
    step: float,
    now: float,
    sparse: SparseInput,
    later: int,
    scratch: Scratch,
) -> None:
    """Learn from one row of the tile, and meanwhile fetch the slots of the row `later` of `sparse`.

    A slot's fourth number is its penalty factor.
    """
    k, end = np.int64(scratch.ends[_u(row)]), np.int64(scratch.ends[_u(row + 1)])
    slope, l2, prior = scratch.rows[SLOPE // TILE, _u(row)], _f(constants.l2), _f(mixing.prior)
    unit, newton = _f(mixing.unit), _f(mixing.newton)
    stride, coming = np.int64(scratch.strides[_u(row)]), sparse.indptr[_u(later)]
    last = min(sparse.indptr[_u(later) + _u(1)], len(sparse.indices) - WIDTH)
    while k < end:
        if coming < last:  # In one burst they would stall the processor.
            prefetch_rows(slots, sparse.indices, coming)
            coming += WIDTH
        elements = mask_first(min(end - k, stride))
        weight, squares, then, factor = gather(slots, scratch.cell_of, k)
        gradient, at = where(elements, load(scratch.value_of, k) * slope, 0), where(elements, now, then)
        due = maximum(at - then, 0) * factor * l2
        weight, squares = used_once(weight, squares, gradient, step, due, factor * prior, unit, newton)
        scatter(slots, scratch.cell_of, k, (weight, squares, at, factor))
        k += stride
    while coming < last:
        prefetch_rows(slots, sparse.indices, coming)
        coming += WIDTH
