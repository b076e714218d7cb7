"""Moving the head of a table to the cells that a kernel works in, and back."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.memory import store
from fastsgd.core.simd.vector import WIDTH, Vec
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.workspace import Scratch


@inline
def load_head(table: NDArray[np.float32], head: int, factors: NDArray[np.float32], scratch: Scratch) -> bool:
    """Returns whether any indicator has moved. Until one is set they stay at zero, and can be skipped."""
    cells, pad, moved = scratch.cells, (head - WIDTH) // 2, False
    for slot in range(head):
        for field in range(3):
            cells[field, slot] = table[slot, field]
        cells[ws.GRADIENT, slot], cells[ws.FACTOR, slot] = 0, 1
        moved |= pad <= slot < 2 * pad and (table[slot, 0] != 0 or table[slot, 2] != 0)
    for column in range(len(factors)):
        cells[ws.FACTOR, column] = cells[ws.FACTOR, pad + column] = factors[column]
    return moved


@inline
def save_head(
    table: NDArray[np.float32], head: int, peak: Vec, tally: NDArray[np.float64], scratch: Scratch
) -> None:
    for slot in range(head):
        for field in range(3):
            table[slot, field] = scratch.cells[field, slot]
    store(scratch.sums, 0, peak)
    for element in range(WIDTH):
        tally[ws.PEAK] = max(tally[ws.PEAK], scratch.sums[0, element])
