"""The centre and scale of every feature, taken from a sample and widened if the data outgrows them."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.features.scaling.centring import centred
from fastsgd.features.scaling.moments import Floats, Moments
from fastsgd.features.scaling.tails import winsorised

# The scale of a column that has shown one value only. Any other value then stands out, and widens it.
CONSTANT = 1e-30
# Beyond this, a raw value's square leaves float32 no room to sum gradients.
RAW_LIMIT = 1e15
FAR = 256.0  # scales from the centre, which no standardised value of a sample can be
_PIECE_BYTES = 2_000_000

Picks = NDArray[np.uint32]


@dataclass(frozen=True)
class Scaling:
    """A dense value is learned as `(value - centre) / scale`, and a sparse one as `value / sparse_scale`.

    The *columns* are the dense ones; or, in sparse data, the `centred_slots`, which are treated as if they were.
    """

    mean: Floats  # stands in for a missing value; NaN for a column that has shown none
    centre: Floats
    scale: Floats
    sparse_scale: NDArray[np.float32]  # one for all slots, or one for each
    centred_slots: NDArray[np.uint32] = field(default_factory=lambda: np.empty(0, np.uint32))  # ascending
    sparse_centre: Floats = field(default_factory=lambda: np.empty(0))  # of each of those
    # Empty until the run meets a far cell. Then for each column such a cell's value, or NaN; and how hard, in raw
    # units, those that the model got wrong pull on the mean gradient.
    far: Floats = field(default_factory=lambda: np.empty((0, 2)))

    @property
    def fill(self) -> Floats:
        return np.nan_to_num(self.mean)

    @property
    def columns(self) -> "Scaling":
        """The scaling of the columns, as dense ones."""
        if not len(self.centred_slots):
            return self
        scale = self.sparse_scale[self.centred_slots].astype(np.float64)
        return Scaling(self.sparse_centre, self.sparse_centre, scale, np.ones(1, np.float32))

    def matrix(self, rows: Rows) -> NDArray[Any]:
        """The raw values of the columns."""
        if not len(self.centred_slots):
            return rows.dense
        spelled = centred(rows, every(rows), self.centred_slots, 0 * self.sparse_centre)[0]
        return spelled.values[spelled.indptr[:-1, None] + np.arange(len(self.centred_slots))]

    def pieces(self, rows: Rows, picks: Picks) -> Iterator[tuple[Picks, NDArray[Any]]]:
        """These rows, a few at a time, with their `matrix`."""
        rows = rows if len(self.centred_slots) else Rows(rows.dense)  # so that nothing else is copied
        step = max(16, int(_PIECE_BYTES * len(rows) / max(rows.nbytes, 1)))
        for first in range(0, len(picks), step):
            some = picks[first : first + step]
            adjacent = bool((np.diff(some) == 1).all())
            yield (
                some,
                self.matrix(rows.slice(int(some[0]), int(some[-1]) + 1) if adjacent else rows.take(some)),
            )

    def centred(self, rows: Rows, picks: Picks) -> tuple[Rows, float]:
        """A copy of these sparse rows with the centres taken off, and the largest scaled value in the columns."""
        found, peaks = centred(rows, picks, self.centred_slots, self.sparse_centre)
        return found, float((peaks / self.columns.scale).max())

    def transform(self, rows: Rows) -> Rows:
        """Rows as solvers see them, before the scales and the dense centres are applied."""
        return self.centred(rows, every(rows))[0] if len(self.centred_slots) else rows

    def sparse_offset(self, sparse: Floats) -> Floats:
        """The margin that these raw weights, a row for each output, give at the centres of the sparse columns."""
        return sparse[:, self.centred_slots] @ self.sparse_centre

    def widened(self, other: "Scaling") -> "Scaling":
        """The wider of two scalings that grew from the same one."""
        unseen = np.isnan(self.mean)
        return replace(
            self.noting(other.far),
            mean=np.where(unseen, other.mean, self.mean),
            centre=np.where(unseen, other.centre, self.centre),
            scale=np.maximum(self.scale, other.scale),
            sparse_scale=np.maximum(self.sparse_scale, other.sparse_scale),
        )

    def noting(self, far: Floats) -> "Scaling":
        """With these far cells too. Of two in a column, the one that pulls harder is kept."""
        if len(far) and len(self.far):
            far = np.where(np.isnan(self.far[:, :1]) | (far[:, 1:] > self.far[:, 1:]), far, self.far)
        return replace(self, far=far) if len(far) else self

    def forgetting(self) -> "Scaling":
        """Far cells belong to a run, and not to its model."""
        return replace(self, far=np.empty((0, 2)))

    def differs(self, other: "Scaling") -> bool:
        """Whether the same weights would mean something else."""
        mine, theirs = self.columns, other.columns
        return not (np.array_equal(mine.scale, theirs.scale) and np.array_equal(mine.centre, theirs.centre))


def every(rows: Rows) -> Picks:
    return np.arange(len(rows), dtype=np.uint32)


def _spread(found: Moments, other: Floats, centre: Floats) -> Floats:
    """The root mean square; but a column that is nearly always one value goes by its other values.

    Standardising a flag set once in 10,000 rows would make it 100, and each update of it a wild one.
    """
    spread = np.sqrt(found.squares / np.maximum(np.minimum(found.present, 16 * other), 1))
    spread = np.where(np.isinf(spread), found.peak, spread)
    # Differences near the last digits of the centre are rounding, and are not blown up into a signal.
    return np.maximum(np.maximum(spread, np.abs(centre) * 2.0**-44), CONSTANT)


def _means(matrix: NDArray[Any]) -> tuple[Floats, Floats]:
    """Each column's mean, and how many of its values are not 0."""
    first = np.nan_to_num(matrix[0].astype(np.float64), posinf=0, neginf=0)
    found = Moments.of(matrix, np.zeros(matrix.shape[1]))
    with np.errstate(all="ignore"):
        constant = np.abs(found.total - found.present * first) <= 1e-6 * np.abs(found.total)
        if constant.any():  # A sum would miss a constant's value by a rounding error.
            constant = Moments.of(matrix, first).other == 0
        return np.where(constant & (found.present > 0), first, found.total / found.present), found.other


def fit_scaling(sample: Rows, *, scale: bool, centred: bool) -> Scaling:
    """The dense scaling from a sample, with sparse values left as they are.

    A column with a heavy tail is measured with the tail drawn in. The values that are learned from never are.
    """
    matrix, ones = sample.dense, np.ones(1, np.float32)
    if not (width := matrix.shape[1]):
        return Scaling(np.empty(0), np.empty(0), np.empty(0), ones)
    mean, nonzero = _means(matrix)
    if not scale:
        return Scaling(mean, np.zeros(width), np.ones(width), ones)
    if (matrix := winsorised(matrix, mean)) is not sample.dense:
        mean, nonzero = _means(matrix)
    centre = _centre(mean, matrix.dtype, centred)
    found = Moments.of(matrix, centre)
    return Scaling(mean, centre, _spread(found, np.minimum(nonzero, found.other), centre), ones)


def _centre(mean: Floats, dtype: np.dtype[Any], centred: bool) -> Floats:
    # The kernel subtracts in the data's own precision, so the centre must be exact in it.
    return np.nan_to_num(mean).astype(dtype).astype(np.float64) * centred


def largest_scaled(rows: float, scale: bool) -> float:
    """The largest scaled value that SGD learns from as it is."""
    return max(2 * FAR, math.sqrt(rows)) if scale else RAW_LIMIT


def moments(scaling: Scaling, rows: Rows, picks: Picks, about: Floats, which: Any = slice(None)) -> Moments:
    """Of some of the columns of these rows."""
    pieces = scaling.pieces(rows, picks)
    return functools.reduce(Moments.merged, (Moments.of(each[:, which], about[which]) for _, each in pieces))


def widen(
    scaling: Scaling, rows: Rows, picks: Picks, outgrown: NDArray[np.bool_], limit: float, centred: bool
) -> Scaling:
    """Make room for these rows in the `outgrown` columns, with no value near `limit`."""
    columns, at = scaling.columns, np.flatnonzero(outgrown)
    mean, centre, scale = columns.mean.copy(), columns.centre.copy(), columns.scale.copy()
    found = moments(scaling, rows, picks, centre, at)
    if (unseen := np.isnan(mean[at])).any():
        mean[at] = np.where(unseen, found.total / np.maximum(found.present, 1), mean[at])
        centre[at] = np.where(unseen, _centre(mean[at], rows.dense.dtype, centred), centre[at])
        found = moments(scaling, rows, picks, centre, at)
    scale[at] = np.maximum(_spread(found, found.other, centre[at]), found.peak * (4 / limit))
    if not len(scaling.centred_slots):
        return replace(scaling, mean=mean, centre=centre, scale=scale)
    sparse_scale = scaling.sparse_scale.copy()
    sparse_scale[scaling.centred_slots] = scale
    return replace(scaling, sparse_scale=sparse_scale)
