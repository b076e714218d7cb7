"""The arguments of the training kernel, and the layout of the arrays it works in.

A model's state is a *table* of float32 with a row for each weight: the weight, its optimizer's two numbers,
and a mark that only the kernel uses. First comes the *head*: the dense weights and then their missing-value
indicators, each padded to whole vectors, and one vector whose first element is the intercept. The sparse slots
follow. While a batch is worked, the head and the slots that the batch touches are copied to `Scratch.cells`,
column by column, so that one vectorised update serves both. With many outputs a row is longer: see `classes`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.simd.vector import WIDTH

TILE = 32  # rows worked at a time; a batch is any number of tiles
AHEAD = 32  # how many rows early a row is fetched
SLOTS_AHEAD = 96  # and how many non-zeros early a slot is
ROWS_AHEAD = 16  # or how many rows early, where slots are updated a row at a time

# The rows of `Scratch.cells`.
WEIGHT, A, B, GRADIENT, FACTOR = range(5)
# The entries of a lane's tally, in float64. The first three are state; the others are totals for the round.
CLOCK, L1_DUE, L2_DUE, ROUND_CLOCK, LOSS, MASS, MISSING, ROWS, PENDING_ROWS, REFUSED, PEAK = range(11)
TALLY_SIZE = 11


def padded(count: int) -> int:
    return -(-count // WIDTH) * WIDTH


class Shape(NamedTuple):
    """Where each kind of weight lies in a table."""

    dense: int
    sparse: int
    outputs: int = 1

    @property
    def cell(self) -> int:
        """The length of a row of the table."""
        return 4 if self.outputs == 1 else 3 * padded(self.outputs)

    @property
    def indicators(self) -> slice:
        return slice(padded(self.dense), padded(self.dense) + self.dense)

    @property
    def intercept(self) -> int:
        return 2 * padded(self.dense)

    @property
    def head(self) -> int:
        return self.intercept + WIDTH

    @property
    def size(self) -> int:
        return self.head + padded(self.sparse)

    @property
    def slots(self) -> slice:
        return slice(self.head, self.head + self.sparse)

    @property
    def mixed_rows(self) -> NDArray[np.int64]:
        """The rows that a whitening mixes."""
        return np.append(np.arange(padded(self.dense)), np.arange(self.intercept, self.head))

    @property
    def packed(self) -> int:
        return 2 * self.dense + 1 + self.sparse

    def pack(self, rows: NDArray[Any], dtype: DTypeLike | None = None) -> NDArray[Any]:
        """Copy the rows of a table, or of anything laid out like it, without the padding."""
        parts = slice(self.dense), self.indicators, slice(self.intercept, self.intercept + 1), self.slots
        return np.concatenate([rows[part] for part in parts], dtype=dtype)

    def unpack(self, packed: NDArray[Any], rows: NDArray[Any]) -> None:
        """Reverse `pack`."""
        dense = self.dense
        rows[:dense], rows[self.indicators] = packed[:dense], packed[dense : 2 * dense]
        rows[self.intercept], rows[self.slots] = packed[2 * dense], packed[2 * dense + 1 :]


class DenseInput(NamedTuple):
    matrix: NDArray[Any]  # raw values, NaN where missing
    scaling: NDArray[Any]  # (2, padded columns) in the matrix's dtype: centres, and inverse scales
    fill: NDArray[np.float32]  # the scaled value that stands in for a missing one


class ColumnInput(NamedTuple):
    """The same from `Columns`."""

    addresses: NDArray[np.int64]
    kinds: NDArray[np.uint8]
    starts: NDArray[np.int64]
    scaling: NDArray[np.float64]  # with a third row: the scaled error of each centre in float32
    fill: NDArray[np.float32]


class SparseInput(NamedTuple):
    indptr: NDArray[np.int64]
    indices: NDArray[np.uint32]
    values: NDArray[np.float32]  # empty where every value is 1
    inverse: NDArray[np.float32]  # the inverse scale: one for all slots, or one for each


class Labels(NamedTuple):
    """In the order in which the rows are visited: fetched beside each row, they would cost a fifth more time."""

    codes: NDArray[np.uint16]  # each row's label
    weights: NDArray[np.float64]  # empty where every weight is 1
    signs: NDArray[np.float32]  # -1 or +1 for each code
    factors: NDArray[np.float64]  # what each code's row weights are multiplied by
    far: NDArray[np.bool_]  # The kernel marks here the rows that have a far cell.


class WeightFactors(NamedTuple):
    """The multiple of the penalty that each weight pays."""

    dense: NDArray[np.float32]  # for each column, and its indicator; empty if all are 1
    slots: NDArray[np.float32]  # empty if all are 1


class Mixing(NamedTuple):
    """A whitening, over the padded dense weights and the intercept's vector."""

    diagonal: NDArray[np.float32]
    directions: NDArray[np.float32]  # a multiple of four rows
    gains: NDArray[np.float32]  # each less 1
    width: int  # of the dense weights and the intercept, without padding
    least_share: float  # of the step, that a coordinate takes
    curvature: float  # of one row's loss
    sparse_ratio: float
    prior: float  # the L2 penalty on the summed loss of an epoch
    unit: float  # the mean square of a word's value; 1 without text
    newton: float  # the share of Newton's step that a slot takes at least; 0 if any row is met twice

    def stretch(self, matrix: NDArray[Any]) -> NDArray[Any]:
        """Stretch each column along the directions by their gains, in place."""
        if len(self.gains):
            matrix += self.directions.T @ (self.directions @ matrix * self.gains[:, None])
        return matrix


class Constants(NamedTuple):
    loss: int
    batch: int
    l1: float
    l2: float
    fit_intercept: bool
    head: int
    limit: float  # of a scaled value, beyond which it is far


class Scratch(NamedTuple):
    cells: NDArray[np.float32]  # (5, head + touched slots)
    marks: NDArray[np.int32]  # each cell's mark as the batch found it: the bits of a clock reading
    rows: NDArray[np.float32]  # (4, TILE): margins, signs, weights and slopes
    slots: NDArray[np.uint32]  # the table row of each cell
    # Scaled values, then indicators. A row's room is an odd number of cache lines, or a column would share one set.
    tile: NDArray[np.float32]
    sums: NDArray[np.float32]  # (TILE, WIDTH): each row's margin, still as a vector
    mixed: NDArray[np.float32]  # (2, padded columns + WIDTH): a vector before and after `Mixing`
    cell_of: NDArray[np.uint32]  # for each non-zero of the tile
    value_of: NDArray[np.float32]
    ends: NDArray[np.uint32]  # where each row's non-zeros end in those two
    strides: NDArray[np.uint8]  # how many of each row's non-zeros can be learned from at once
    # The addresses of two stretches of dense rows to fetch, and the bytes for each column.
    coming: NDArray[np.int64]


MARGIN, SIGN, ROW_WEIGHT, SLOPE = (row * TILE for row in range(4))


def aligned(rows: int, columns: int) -> NDArray[np.float32]:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(rows * columns + 16, np.float32)
    start = -spare.ctypes.data % 64 // 4
    return spare[start : start + rows * columns].reshape(rows, columns)


def allocate(shape: Shape, batch: int, longest_row: int) -> Scratch:
    """Working arrays for one thread, for rows of at most `longest_row` non-zeros."""
    cells = shape.head + padded(min(shape.sparse, batch * longest_row)) + 3 * WIDTH
    slots = np.zeros(cells, np.uint32)
    slots[: shape.head] = np.arange(shape.head)
    return Scratch(
        aligned(5, cells),
        np.zeros(cells, np.int32),
        aligned(4, TILE),
        slots,
        aligned(TILE, shape.intercept | 16),
        aligned(TILE, WIDTH),
        aligned(2, padded(shape.dense) + WIDTH),
        np.zeros(TILE * longest_row + SLOTS_AHEAD, np.uint32),
        np.empty(TILE * longest_row + WIDTH, np.float32),
        np.zeros(TILE + 1, np.uint32),
        np.zeros(TILE, np.uint8),
        np.zeros(3, np.int64),
    )
