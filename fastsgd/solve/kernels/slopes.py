"""From a tile's margins to its losses and slopes."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.memory import load, load_codes, mask_first, prefetch, splat, store, total
from fastsgd.core.simd.vector import WIDTH, Vec, where
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.dispatch import value_and_slope
from fastsgd.solve.kernels.workspace import Constants, Labels, Scratch

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
_LABELS_AHEAD = 1024  # rows
Sums = tuple[Vec, Vec, Vec]  # of the weighted losses, the weights, and the weighted slopes


def in_order(
    codes: NDArray[np.uint16], weights: NDArray[np.float64], order: NDArray[np.uint32]
) -> tuple[NDArray[np.uint16], NDArray[np.float64]]:
    """The labels and any weights of these rows, for `Labels`. The labels are padded by a vector."""
    picked, weighed = np.zeros(len(order) + WIDTH, np.uint16), np.empty(len(order) if len(weights) else 0)
    _pick_labels(codes, weights, order, picked, weighed)
    return picked, weighed


@bare_kernel
def _pick_labels(
    codes: NDArray[np.uint16],
    weights: NDArray[np.float64],
    order: NDArray[np.uint32],
    picked: NDArray[np.uint16],
    weighed: NDArray[np.float64],
) -> None:
    for first in range(0, len(order), ws.TILE):
        prefetch(codes, order[_u(min(first + _LABELS_AHEAD, len(order) - 1))])
        for at in range(_u(first), _u(min(first + ws.TILE, len(order)))):
            picked[at] = codes[order[at]]
    for at in range(len(weighed)):
        weighed[at] = weights[order[at]]


@inline
def spread_labels(targets: Labels, first: int, count: int, scratch: Scratch) -> None:
    """Set each row's sign and weight."""
    rows, codes, signs, factors = scratch.rows, targets.codes, targets.signs, targets.factors
    if len(signs) == 2 and not len(targets.weights):  # A choice between two vectorises; a look-up does not.
        for row in range(0, count, WIDTH):
            is_first = load_codes(codes, first + row) == 0
            store(rows, ws.SIGN + row, where(is_first, signs[0], signs[1]))
            store(rows, ws.ROW_WEIGHT + row, where(is_first, factors[0], factors[1]))
        return
    for row in range(count):
        index = _u(first + row)
        weight = factors[codes[index]]
        rows[ws.SIGN // ws.TILE, _u(row)] = signs[codes[index]]
        rows[ws.ROW_WEIGHT // ws.TILE, _u(row)] = (
            weight * targets.weights[index] if len(targets.weights) else weight
        )


@inline
def add_slopes(constants: Constants, row: int, count: int, sums: Sums, scratch: Scratch) -> Sums:
    """Turn up to a vector of margins into weighted slopes. Each row's loss counts before it is learned."""
    rows = scratch.rows
    sign = load(rows, ws.SIGN + row)
    weights = where(mask_first(count), load(rows, ws.ROW_WEIGHT + row), 0)
    margin = load(rows, ws.MARGIN + row) + scratch.cells[ws.WEIGHT, _u(constants.head - WIDTH)]
    value, slope = value_and_slope(constants.loss, sign * margin)
    slope = slope * sign * weights
    store(rows, ws.SLOPE + row, slope)
    return sums[0] + value * weights, sums[1] + weights, sums[2] + slope


@inline
def add_to_tally(constants: Constants, sums: Sums, tally: NDArray[np.float64], scratch: Scratch) -> None:
    tally[ws.LOSS] += total(sums[0])
    tally[ws.MASS] += total(sums[1])
    if constants.fit_intercept:
        at = ws.GRADIENT * scratch.cells.shape[1] + constants.head - WIDTH
        store(scratch.cells, at, load(scratch.cells, at) + where(mask_first(1), splat(total(sums[2])), 0))
