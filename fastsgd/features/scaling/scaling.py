"""The centre and scale of every feature. They are settled before the first update, and never change in a run."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen

Floats = NDArray[np.float64]
Slots = NDArray[np.uint32]
# Beyond this, a raw value's square leaves float32 no room to sum gradients.
RAW_LIMIT = 1e15
TAILED = 6.0  # scales from the centre, where a tail begins
OUTLYING = 32.0  # scales from the centre, up to which no value is taken for a sentinel
FAR = 256.0  # scales from the centre, which no standardised value of a sample can be
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


def _no_slots() -> Slots:
    return np.empty(0, np.uint32)


@dataclass(frozen=True)
class Scaling:
    """A dense value is learned as `(value - centre) / scale`, and a sparse one as its value over its slot's scale.

    In sparse data, the dense values are those of `dense_slots`, which `transform` spells out.
    """

    mean: Floats  # stands in for a missing value; NaN for a column that has shown none
    centre: Floats
    scale: Floats
    sparse_scale: float = 1.0
    own_slots: Slots = field(default_factory=_no_slots)  # ascending: those that have a scale of their own
    own_scales: Floats = field(default_factory=lambda: np.empty(0))
    dense_slots: Slots = field(default_factory=_no_slots)  # ascending

    @property
    def fill(self) -> Floats:
        return np.nan_to_num(self.mean)

    def scales_at(self, slots: NDArray[np.integer]) -> Floats:
        """Give the scale of each of these slots, or a single one that serves them all."""
        if not len(self.own_slots):
            return np.array([self.sparse_scale])
        return np.append(self.own_scales, self.sparse_scale)[_find(self.own_slots, slots)]

    def measure_distances(self, matrix: NDArray[Any], columns: Any = slice(None)) -> Floats:
        """Measure how many scales each cell lies from its centre. A missing one lies at 0."""
        with np.errstate(over="ignore"):
            return np.fmax(np.abs(matrix[:, columns] - self.centre[columns]) / self.scale[columns], 0)

    def transform(self, rows: Rows) -> Rows:
        """Give the rows as solvers see them, before any centre or scale is applied."""
        if not len(self.dense_slots):
            return rows
        is_coded = len(rows.slots) or not len(rows.indices)  # Rows without any entry have no dictionary.
        known = rows.slots if is_coded else np.arange(int(self.dense_slots[-1]) + 2, dtype=np.uint32)
        dense, indptr = np.zeros((len(rows), len(self.dense_slots)), np.float32), np.zeros_like(rows.indptr)
        indices, values = np.empty_like(rows.indices), np.empty(len(rows.indices), np.float32)
        given = rows.indptr, rows.indices, frozen(rows.values.astype(np.float32, copy=False))
        _spell_out(*given, _find(self.dense_slots, known), dense, indptr, indices, values)
        return replace(
            rows, dense=dense, indptr=indptr, indices=indices[: indptr[-1]], values=values[: indptr[-1]]
        )


def far_limit(rows: float, scaled: bool) -> float:
    """The largest scaled value that SGD learns from. Any beyond it is *far*."""
    return max(2 * FAR, math.sqrt(rows)) if scaled else RAW_LIMIT


def _find(known: Slots, slots: NDArray[np.integer]) -> NDArray[np.int64]:
    places = np.searchsorted(known, slots).clip(max=len(known) - 1)
    return np.where(known[places] == slots, places, -1)


@bare_kernel
def _spell_out(
    indptr: NDArray[np.int64],
    indices: Slots,
    values: NDArray[np.float32],
    columns: NDArray[np.int64],
    dense: NDArray[np.float32],
    new_indptr: NDArray[np.int64],
    new_indices: Slots,
    new_values: NDArray[np.float32],
) -> None:
    """`columns` has each index's dense column, or -1; its last entry serves all later indices."""
    end = 0
    for row in range(len(dense)):
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            value = values[at] if len(values) else np.float32(1)
            column = columns[min(_u(indices[at]), _u(len(columns) - 1))]
            if column >= 0:
                dense[row, _u(column)] += value
            else:
                new_indices[_u(end)], new_values[_u(end)] = indices[at], value
                end += 1
        new_indptr[row + 1] = end
