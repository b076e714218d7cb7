"""The centre and scale of every feature, taken from a sample and widened if the data outgrows them."""

import dataclasses
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd._jit import kernel
from fastsgd.rows import Rows, frozen

# The scale of a column that has shown one value only. Any other value then stands out, and widens it.
CONSTANT = 1e-30
_SPARSE_SAMPLE = 100_000  # non-zeros, which are plenty for one root mean square
_OUTLIER = 16  # A sparse value this many times the common scale gets its slot a scale of its own.

# Beyond this, a raw value's square leaves float32 no room to sum gradients.
RAW_LIMIT = 1e15

Entries = tuple[NDArray[np.uint32], NDArray[Any]]  # sparse indices and their values


@dataclass(frozen=True)
class Scaling:
    """A dense value is learned as `(value - centre) / scale`, and a sparse one as `value / sparse_scale`."""

    mean: NDArray[np.float64]  # stands in for a missing value; NaN for a column that has shown none
    centre: NDArray[np.float64]
    scale: NDArray[np.float64]
    sparse_scale: NDArray[np.float32]  # one for all slots, or one for each

    @property
    def fill(self) -> NDArray[np.float64]:
        return np.nan_to_num(self.mean)

    def transform(self, rows: Rows) -> Rows:
        """A slice of rows as solvers see them, before the scales are applied."""
        return rows

    def sparse_offset(self, sparse: NDArray[np.float64]) -> NDArray[np.float64] | float:
        """The margin that these raw weights, a row for each output, give at the centres of the sparse columns."""
        return 0.0

    def widened(self, other: "Scaling") -> "Scaling":
        """The wider of two scalings that grew from the same one."""
        unseen = np.isnan(self.mean)
        mean, centre = np.where(unseen, other.mean, self.mean), np.where(unseen, other.centre, self.centre)
        return Scaling(mean, centre, np.maximum(self.scale, other.scale), self.sparse_scale)


@kernel
def _moments(
    matrix: NDArray[Any], picks: NDArray[np.uint32], about: NDArray[np.float64]
) -> tuple[NDArray[np.float64], ...]:
    """For each column, of the differences from `about`: count, count not 0, sum, sum of squares, largest."""
    width = matrix.shape[1]
    # Five arrays that are known to be apart, and choices in place of branches, let the inner loop vectorise.
    count, other, total, squares, peak = (
        np.zeros(width),
        np.zeros(width),
        np.zeros(width),
        np.zeros(width),
        np.zeros(width),
    )
    for pick in picks:
        for column in range(width):
            raw = matrix[pick, column] - about[column]
            difference = raw if raw == raw else 0.0
            count[column] += 1.0 if raw == raw else 0.0
            other[column] += 1.0 if difference != 0 else 0.0
            total[column] += difference
            squares[column] += difference * difference
            peak[column] = abs(difference) if abs(difference) > peak[column] else peak[column]
    return count, other, total, squares, peak


def _spread(count: Any, other: Any, squares: Any, centre: Any) -> NDArray[np.float64]:
    """The root mean square; but a column that is nearly always one value goes by its other values.

    Standardising a flag set once in 10,000 rows would make it 100, and each update of it a wild one.
    """
    spread = np.sqrt(squares / np.maximum(np.minimum(count, 16 * other), 1))
    # Differences near the last digits of the centre are rounding, and are not blown up into a signal.
    return np.maximum(np.maximum(spread, np.abs(centre) * 2.0**-44), CONSTANT)


def _means(
    matrix: NDArray[Any], picks: NDArray[np.uint32]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each column's mean, and how many of its values are not 0."""
    first = np.nan_to_num(matrix[picks[0]].astype(np.float64), posinf=0, neginf=0)
    count, nonzero, total, _, _ = _moments(matrix, picks, np.zeros(matrix.shape[1]))
    constant = np.abs(total - count * first) <= 1e-6 * np.abs(total)
    if constant.any():  # A sum would miss a constant's value by a rounding error.
        constant = _moments(matrix, picks, first)[1] == 0
    with np.errstate(invalid="ignore"):
        return np.where(constant & (count > 0), first, total / count), nonzero


def fit_scaling(sample: Rows, *, scale: bool, centred: bool) -> Scaling:
    """The dense scaling from a sample, with sparse values left as they are."""
    matrix, ones = sample.dense, np.ones(1, np.float32)
    width, picks = matrix.shape[1], frozen(np.arange(len(sample), dtype=np.uint32))
    if not width:
        return Scaling(np.empty(0), np.empty(0), np.empty(0), ones)
    mean, nonzero = _means(matrix, picks)
    if not scale:
        return Scaling(mean, np.zeros(width), np.ones(width), ones)
    centre = _centre(mean, matrix.dtype, centred)
    count, other, _, squares, _ = _moments(matrix, picks, centre)
    return Scaling(mean, centre, _spread(count, np.minimum(nonzero, other), squares, centre), ones)


def _centre(mean: NDArray[np.float64], dtype: np.dtype[Any], centred: bool) -> NDArray[np.float64]:
    # The kernel subtracts in the data's own precision, so the centre must be exact in it.
    return np.nan_to_num(mean).astype(dtype).astype(np.float64) * centred


def largest_scaled(rows: float, scale: bool) -> float:
    """The largest scaled value that is learned from as it is."""
    return max(512.0, math.sqrt(rows)) if scale else RAW_LIMIT


def peaks(scaling: Scaling, rows: Rows, picks: NDArray[np.uint32]) -> NDArray[np.float64]:
    """The largest scaled magnitude in each column."""
    with np.errstate(over="ignore"):
        return _moments(rows.dense, frozen(picks), scaling.centre)[4] / scaling.scale


def widen(scaling: Scaling, rows: Rows, picks: NDArray[np.uint32], limit: float, centred: bool) -> Scaling:
    """Make room for the columns in which these rows lie more than `limit` scales from the centre.

    No scale has room for an infinity, so with one nothing changes.
    """
    picks = frozen(picks)
    count, other, _, squares, peak = _moments(rows.dense, picks, scaling.centre)
    if np.isinf(peak).any():
        return scaling
    with np.errstate(over="ignore"):
        outgrown = peak / scaling.scale > limit / 2
    mean, centre = scaling.mean, scaling.centre
    if (unseen := outgrown & np.isnan(mean)).any():
        mean = np.where(unseen, _means(rows.dense, picks)[0], mean)
        centre = np.where(unseen, _centre(mean, rows.dense.dtype, centred), centre)
        count, other, _, squares, peak = _moments(rows.dense, picks, centre)
    wider = np.maximum(_spread(count, other, squares, centre), peak * 4 / limit)
    return Scaling(mean, centre, np.where(outgrown, wider, scaling.scale), scaling.sparse_scale)


def fit_sparse_scale(
    scaling: Scaling, sample: Rows, slots: int, largest: float, everything: Iterable[Entries]
) -> Scaling:
    """Add the sparse scale: one root mean square for all slots, since one a slot would inflate rare words.

    Two kinds of slot get their own. One present in most rows is a dense column in sparse clothes. One with a
    value far above the rest would swamp its rows; `largest` tells if there is any, and `everything` finds it.
    """
    if len(sample.values) > _SPARSE_SAMPLE:
        thinned = sample.take(np.arange(0, len(sample), len(sample.values) // _SPARSE_SAMPLE))
        sample = thinned if thinned.values.any() else sample
    sizes, indices = np.abs(sample.values), sample.indices
    if not sizes.any():
        return scaling
    low, high = sizes.min(), sizes.max()
    if high <= 2 * low and largest <= _OUTLIER * low:
        return dataclasses.replace(
            scaling, sparse_scale=np.full(1, np.sqrt(np.mean(np.square(sizes, dtype=float))), np.float32)
        )
    indices, sizes = indices[sizes > 0], sizes[sizes > 0].astype(np.float64)
    present, which, counts = np.unique(indices, return_inverse=True, return_counts=True)
    frequent = counts > len(sample) / 2
    rest = sizes if frequent.all() else sizes[~frequent[which]]
    common = np.sqrt(np.mean(rest[rest <= 100 * np.median(rest)] ** 2))
    own = np.sqrt(np.bincount(which, sizes**2) / counts)
    odd = frequent & ((own > 2 * common) | (own < common / 2))
    if not odd.any() and largest <= _OUTLIER * common:
        return dataclasses.replace(scaling, sparse_scale=np.full(1, common, np.float32))
    each = np.full(slots, common, np.float32)
    each[present[odd]] = own[odd]
    if largest > _OUTLIER * min(common, own[odd].min(initial=np.inf)):
        usual = each.copy()
        for indices, values in everything:
            far = np.abs(values) / _OUTLIER > usual[indices]
            np.maximum.at(each, indices[far], np.abs(values[far]) / (_OUTLIER / 2))
    return dataclasses.replace(scaling, sparse_scale=np.maximum(each, np.float32(CONSTANT)))
