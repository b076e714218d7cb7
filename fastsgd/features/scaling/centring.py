"""Sparse rows in which a few columns are centred, and so are in every row."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen

_u = np.uint64


def centred(
    rows: Rows, picks: NDArray[np.uint32], slots: NDArray[np.uint32], centres: NDArray[Any]
) -> tuple[Rows, NDArray[np.float32]]:
    """A copy of these rows, which each begin with `slots`, ascending; and the largest magnitude in each of those."""
    size = int((rows.indptr[1:][picks] - rows.indptr[picks]).sum()) + len(picks) * len(slots)
    places = np.full(int(slots[-1]) + 2, -1, np.int32)
    places[slots] = np.arange(len(slots))
    out = np.zeros(len(picks) + 1, np.int64), np.empty(size, np.uint32), np.empty(size, np.float32)
    values, peaks = frozen(rows.values.astype(np.float32, copy=False)), np.zeros(len(slots), np.float32)
    _centre(
        rows.indptr,
        rows.indices,
        values,
        frozen(picks),
        places,
        frozen(slots),
        (-centres).astype(np.float32),
        *out,
        peaks,
    )
    labels, (indptr, indices, values) = (
        Rows(rows.dense, codes=rows.codes, weights=rows.weights).take(picks),
        out,
    )
    return replace(labels, indptr=indptr, indices=indices[: indptr[-1]], values=values[: indptr[-1]]), peaks


@bare_kernel
def _centre(
    indptr: NDArray[np.int64],
    indices: NDArray[np.uint32],
    values: NDArray[np.float32],
    picks: NDArray[np.uint32],
    places: NDArray[np.int32],
    slots: NDArray[np.uint32],
    absent: NDArray[np.float32],
    new_indptr: NDArray[np.int64],
    new_indices: NDArray[np.uint32],
    new_values: NDArray[np.float32],
    peaks: NDArray[np.float32],
) -> None:
    """`places` has each slot's place among `slots`, or -1; its last entry serves all later slots."""
    end = 0
    for row in range(len(picks)):
        first = end
        for place in range(len(slots)):
            new_indices[_u(first + place)], new_values[_u(first + place)] = slots[place], absent[place]
        end += len(slots)
        for at in range(indptr[picks[row]], indptr[picks[row] + 1]):
            index, value = indices[_u(at)], values[_u(at)] if len(values) else np.float32(1)
            place = places[min(_u(index), _u(len(places) - 1))]
            if place >= 0:
                new_values[_u(first + place)] += value
            else:
                new_indices[_u(end)], new_values[_u(end)] = index, value
                end += 1
        for place in range(len(slots)):
            peaks[place] = max(peaks[place], abs(new_values[_u(first + place)]))
        new_indptr[row + 1] = end
