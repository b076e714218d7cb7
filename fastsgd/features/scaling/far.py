"""Finding the cells that lie far from their column's centre."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.features.scaling.dense import FAR, Picks, Scaling, every
from fastsgd.features.scaling.moments import Floats, Moments


def distances(columns: Scaling, matrix: NDArray[Any], which: Any = slice(None)) -> Floats:
    """From the centre, in scales, for each cell of these columns. A missing one has 0."""
    with np.errstate(over="ignore"):
        return np.fmax(np.abs(matrix[:, which] - columns.centre[which]) / columns.scale[which], 0)


def reaching(columns: Scaling, matrix: NDArray[Any], distance: float) -> NDArray[np.int64]:
    """The columns that have a cell beyond it."""
    return np.flatnonzero(Moments.of(matrix, columns.centre).peak / distance > columns.scale)


def far_rows(scaling: Scaling, rows: Rows, picks: Picks, distance: float) -> Picks:
    """Those of these rows that have a cell beyond it."""
    found, columns = [picks[:0]], scaling.columns
    for some, matrix in scaling.pieces(rows, picks) if len(columns.scale) else ():
        found.append(
            some[_is_beyond(frozen(matrix), frozen(columns.centre), frozen(columns.scale), distance)]
        )
    return np.concatenate(found)


@kernel
def _is_beyond(matrix: NDArray[Any], centre: Floats, scale: Floats, distance: float) -> NDArray[np.bool_]:
    found, reach = np.empty(len(matrix), np.bool_), scale * distance
    for row in range(len(matrix)):
        beyond = False
        for column in range(matrix.shape[1]):
            beyond |= abs(matrix[row, column] - centre[column]) > reach[column]
        found[row] = beyond
    return found


def without_far_rows(scaling: Scaling, rows: Rows) -> Rows:
    """For what is learned on a sample, where one far cell would outweigh all the others."""
    far = far_rows(scaling, rows, every(rows), FAR)
    return rows.take(np.delete(every(rows), far)) if 0 < len(far) < len(rows) / 2 else rows
