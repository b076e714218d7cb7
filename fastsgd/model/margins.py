"""The margins of dense rows, in float64. A row's bits never depend on its batch, position, thread or layout.

With one output, a row's terms go to four sums in turn, and those left over to the first; a row with a missing
value has one sum. With several, the margins are a matrix product. BLAS picks its kernels by shape, so every
product of a model has the same shape: a whole tile of rows, padded if need be.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.blas import one_blas_thread
from fastsgd.core.columnar import Columns
from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.rows import frozen
from fastsgd.core.simd.columns import number_at
from fastsgd.core.simd.quad import quad_sums

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.
Floats = NDArray[np.float64]
_BAND = 4096  # rows of columns that are summed together: enough for the processor to fetch each column ahead
_KERNEL_ROWS = 48  # a multiple of the rows of every BLAS kernel, so that no row of a tile is at a ragged edge
_TILE_CELLS = 1 << 20
_CACHED_CELLS = 1 << 16


def dense_margins(
    dense: Any, centre: Floats, fill: Floats, weights: Floats, indicator: Floats, offset: Floats
) -> tuple[Floats, int]:
    """Compute offset + (value - centre) . weights + is_missing . indicator, and count the missing values.

    `dense` is a matrix or `Columns`. A missing value counts as `fill`. `weights` and `indicator` have a row
    for each output.
    """
    if len(offset) > 1 and len(centre):
        return _multiply_tiles(dense, frozen(centre), fill - centre, weights, indicator, offset)
    margins = np.full((len(dense), len(offset)), offset)
    if not len(centre):
        return margins, 0
    terms = frozen(centre), frozen(weights[0]), (fill - centre) * weights[0] + indicator[0]
    if not isinstance(dense, Columns):
        return margins, _add_rows(dense, *terms, margins.ravel())
    pieces = zip(dense.addresses, dense.kinds, np.split(margins.ravel(), dense.starts[1:-1]), strict=True)
    sums = np.empty((4, _BAND))
    return margins, sum(
        _add_columns(addresses, kinds, *terms, piece, sums) for addresses, kinds, piece in pieces
    )


def tile_rows(outputs: int, width: int) -> int:
    """Give the rows of one matrix product. Scoring a multiple of this many wastes no work."""
    return _KERNEL_ROWS * min(4, max(1, _TILE_CELLS // (_KERNEL_ROWS * max(outputs, width))))


def _multiply_tiles(
    dense: Any, centre: Floats, centred_fill: Floats, weights: Floats, indicator: Floats, offset: Floats
) -> tuple[Floats, int]:
    outputs, width = weights.shape
    tile, missing = tile_rows(outputs, width), 0
    margins = np.empty((-(-len(dense) // tile), tile, outputs))
    # Narrow tiles go to NumPy several at a time. It still makes one product of each.
    step = max(1, _CACHED_CELLS // (tile * max(outputs, width)))
    scratch = np.empty((step, tile, width))
    with one_blas_thread(), np.errstate(over="ignore", invalid="ignore"):
        for first in range(0, len(margins), step):
            values = frozen(dense[first * tile : (first + step) * tile])
            products = margins[first : first + step]
            tiles = scratch[: len(products)]
            rows = tiles.reshape(-1, width)
            rows[len(values) :] = 0
            gaps = _centre_rows(values, centre, centred_fill, rows)
            np.matmul(tiles, weights.T, out=products)
            products += offset
            if gaps:  # This adds exactly zero to a complete row.
                rows[: len(values)] = np.isnan(values)
                products += tiles @ indicator.T
                missing += gaps
    return margins.reshape(-1, outputs)[: len(dense)], missing


@bare_kernel
def _centre_rows(values: NDArray[Any], centre: Floats, centred_fill: Floats, centred: Floats) -> int:
    missing = 0
    for row in range(len(values)):
        for at in range(values.shape[1]):
            value, usual = values[row, at], centred_fill[at]
            difference = value - centre[at]
            centred[row, at] = difference if value == value else usual
            missing += value != value
    return missing


@bare_kernel
def _add_rows(
    matrix: NDArray[Any], centre: Floats, weights: Floats, if_missing: Floats, margins: Floats
) -> int:
    """Add (value - centre) . weights to `margins`, and return how many values are missing."""
    width, missing = matrix.shape[1], 0
    for row in range(len(matrix)):
        a, b, c, d = quad_sums(matrix, row * width, centre, weights, width // 4)
        for at in range(width - width % 4, width):
            a += (matrix[row, _u(at)] - centre[_u(at)]) * weights[_u(at)]
        margin = (a + b) + (c + d)
        if margin != margin:
            margin = 0.0
            for at in range(width):
                value, usual = matrix[row, at], if_missing[at]
                term = (value - centre[at]) * weights[at]
                missing += value != value
                margin += usual if value != value else term
        margins[row] += margin
    return missing


@bare_kernel
def _add_columns(
    addresses: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    centre: Floats,
    weights: Floats,
    if_missing: Floats,
    margins: Floats,
    sums: Floats,
) -> int:
    """`_add_rows` for columns where they lie. `sums` is scratch, of shape (4, `_BAND`)."""
    width, missing = len(addresses), 0
    for first in range(0, len(margins), _BAND):
        rows, gaps = min(_BAND, len(margins) - first), 0
        sums[:, :rows] = 0.0
        for at in range(width):
            total = sums[at % 4 if at < width - width % 4 else 0]
            _add_column(total, addresses[at], kinds[at], first, rows, centre[at], weights[at], None)
        whole, patched = sums[0], sums[1]
        for row in range(_u(rows)):
            whole[row] = (whole[row] + patched[row]) + (sums[2, row] + sums[3, row])
            gaps += whole[row] != whole[row]
        if gaps:
            patched[:rows] = 0.0
            for at in range(width):
                missing += _add_column(
                    patched, addresses[at], kinds[at], first, rows, centre[at], weights[at], if_missing[at]
                )
        for row in range(rows):
            margins[_u(first + row)] += (
                whole[_u(row)] if whole[_u(row)] == whole[_u(row)] else patched[_u(row)]
            )
    return missing


@inline
def _add_column(
    sums: Floats,
    address: int,
    kind: int,
    first: int,
    rows: int,
    centre: float,
    weight: float,
    if_missing: float | None,
) -> int:
    missing = 0
    for known in range(4):  # Unrolled, this gives each type a loop of its own, which vectorises.
        if kind == known:
            for row in range(rows):
                value = number_at(address, np.uint8(known), first + row)
                term = (value - centre) * weight
                if if_missing is not None:
                    term = term if value == value else if_missing
                    missing += value != value
                sums[_u(row)] += term
    return missing
