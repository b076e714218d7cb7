"""Fitting the centre and scale of each dense column on a sample, whatever its tails."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.features.scaling.scaling import FAR, RAW_LIMIT, TAILED, Floats, Scaling, far_limit

# A tail is heavy if drawing the values in to this quantile divides the standard deviation by this much.
_CUTS = (0.75, 256), (0.95, 2)
_LEAST_KURTOSIS = 2  # Even a quarter of the values, if they make all the variance, give more.
_FEWEST = 20
_RARE_SQUARE = 16  # the most that a column's rare values have as their mean square, once scaled
_RARE_SQUARES = 1024  # and that all such columns have together
_FEWEST_COMPONENTS, _IN_ORDER, _STEEP = 32, 0.95, 8
_PLAIN = 8  # standard errors, by which a column's usual values must tell the labels
_STRAY = 0.002  # of the rows: so few far cells may be mistakes
_OUTGROWN = 2  # times its scale, that a column's spread over all the rows must be for it to get another
_SORTED, _SORTED_VALUES = 1024, 131_072  # rows, and all that they may hold


class Moments(NamedTuple):
    """For each column, of the differences from some value."""

    present: Floats
    other: Floats  # how many are not 0
    total: Floats
    squares: Floats
    fourths: Floats
    peak: Floats

    @classmethod
    def of(cls, matrix: NDArray[Any], about: Floats) -> "Moments":
        return cls(*_sums(frozen(matrix), frozen(about)))


@kernel
def _sums(matrix: NDArray[Any], about: Floats) -> tuple[Floats, ...]:
    width = matrix.shape[1]
    # Arrays that are known to be apart, and choices in place of branches, let the inner loop vectorise.
    count, other, total = np.zeros(width), np.zeros(width), np.zeros(width)
    squares, fourths, peak = np.zeros(width), np.zeros(width), np.zeros(width)
    for row in range(len(matrix)):
        for column in range(width):
            raw = matrix[row, column] - about[column]
            difference = raw if raw == raw else 0.0
            square = difference * difference
            count[column] += 1.0 if raw == raw else 0.0
            other[column] += 1.0 if difference != 0 else 0.0
            total[column] += difference
            squares[column] += square
            fourths[column] += square * square
            peak[column] = abs(difference) if abs(difference) > peak[column] else peak[column]
    return count, other, total, squares, fourths, peak


def fit_scaling(matrix: NDArray[Any], *, scale: bool, centred: bool) -> Scaling:
    """A column with a heavy tail is measured with the tail drawn in. The values that are learned from never are."""
    if not (width := matrix.shape[1]):
        return Scaling(*np.empty((3, 0)))
    mean, nonzero = _means(matrix)
    if not scale:
        return Scaling(mean, np.zeros(width), np.ones(width))
    if (drawn_in := _winsorise(matrix, mean)) is not matrix:
        mean, nonzero = _means(drawn_in)
    # The kernel subtracts in the data's own precision, so the centre must be exact in it.
    centre = np.nan_to_num(mean).astype(matrix.dtype).astype(np.float64) * centred
    found = Moments.of(drawn_in, centre)
    return Scaling(mean, centre, _spread(found, np.minimum(nonzero, found.other), centre))


def _spread(found: Moments, other: Floats, centre: Floats) -> Floats:
    """The root mean square; but a column that is nearly always one value goes by its other values.

    Standardising a flag set once in 10,000 rows would make it 100, and each update of it a wild one. Hundreds of
    such columns, as a rectifier leaves in an embedding, must weigh less still, or their noise drowns the others.
    """
    rare = int(np.count_nonzero((other > 0) & (other < found.present / 2)))
    square = np.clip(_RARE_SQUARES / max(rare, 1), 1, _RARE_SQUARE)
    spread = np.sqrt(found.squares / np.maximum(np.minimum(found.present, square * other), 1))
    spread = np.where(np.isinf(spread), found.peak, spread)
    # Differences near the last digits of the centre are rounding, and are not blown up into a signal.
    spread = np.maximum(spread, np.maximum(np.abs(centre) * 2.0**-44, 1e-30))
    # A constant has no spread to go by.
    return np.where(found.other > 0, spread, np.maximum(np.abs(centre), 1))


def _means(matrix: NDArray[Any]) -> tuple[Floats, Floats]:
    """Each column's mean, and how many of its values are not 0."""
    first = np.nan_to_num(matrix[0].astype(np.float64), posinf=0, neginf=0)
    found = Moments.of(matrix, np.zeros(matrix.shape[1]))
    with np.errstate(all="ignore"):
        constant = np.abs(found.total - found.present * first) <= 1e-6 * np.abs(found.total)
        if constant.any():  # A sum would miss a constant's value by a rounding error.
            constant = Moments.of(matrix, first).other == 0
        return np.where(constant & (found.present > 0), first, found.total / found.present), found.other


def _winsorise(matrix: NDArray[Any], mean: Floats) -> NDArray[Any]:
    """Draw every heavy tail in. The result is a copy only if there is one."""
    found, given = Moments.of(matrix, np.nan_to_num(mean)), matrix
    with np.errstate(all="ignore"):
        kurtosis = found.fourths * found.present / found.squares**2
        # Short of a kurtosis of 8, only the first cut can apply: most values then crowd far from the mean.
        rows = int(np.clip(_SORTED_VALUES / matrix.shape[1], _SORTED / 8, _SORTED))
        ordered = np.sort(matrix[:: -(-len(matrix) // rows)], axis=0)
        width = np.diff(ordered[[len(ordered) * 3 // 8, len(ordered) * 5 // 8]].astype(float), axis=0)[0]
        crowded = (kurtosis > _LEAST_KURTOSIS) & ~(width > np.sqrt(found.squares / found.present) / 64)
    for column in np.flatnonzero((~(kurtosis < 8) | crowded) & (found.other >= _FEWEST)).tolist():
        if (limits := _limits(matrix[:, column].astype(np.float64))) is not None:
            matrix = matrix.copy() if matrix is given else matrix
            matrix[:, column] = np.clip(matrix[:, column], *limits)
    return matrix


def _limits(values: Floats) -> tuple[float, float] | None:
    """The quantiles are of the values that differ from the median, for a column may be mostly one value."""
    values = np.sort(values[~np.isnan(values)])
    median = values[len(values) // 2]
    with np.errstate(all="ignore"):
        distances = np.sort(np.abs(values[values != median] - median))
        if len(distances) < _FEWEST:
            return None
        for quantile, ratio in _CUTS:
            reach = distances[int(quantile * (len(distances) - 1))]
            if not (values - median).std() < ratio * np.clip(values - median, -reach, reach).std():
                return median - reach, median + reach
    return None


def level_components(scaling: Scaling, lengths: Sequence[int | None]) -> Scaling:
    """Give the later ones of some principal components one scale, since their own would inflate their noise.

    They show by a spread that falls from first to last, in a list of one of these `lengths` or in the single columns.
    """
    owners = np.array([at if length else -1 for at, length in enumerate(lengths)], np.int64)
    owners = owners.repeat([1 if length is None else length for length in lengths])
    scale = scaling.scale.copy()
    for owner in np.unique(owners):
        if len(own := scale[owners == owner]) >= _FEWEST_COMPONENTS:
            ranks, (middle, floor) = np.argsort(np.argsort(-own)), np.quantile(own, [0.5, 0.9])
            # Components of columns in unlike units fall far more steeply, and the small ones matter as much.
            if np.corrcoef(ranks, np.arange(len(own)))[0, 1] > _IN_ORDER and 1.1 < floor / middle < _STEEP:
                scale[owners == owner] = np.maximum(own, floor)
    return replace(scaling, scale=scale)


def find_rescaling(
    scaling: Scaling,
    is_silent: NDArray[np.bool_],
    fresh: Scaling,
    matrix: NDArray[Any],
    rows: float,
    earlier_rows: float,
) -> Floats:
    """Give the factor on each scale of an earlier model that new rows have outgrown, and 1 for the others.

    A column that hardly varied at first would otherwise pay next to no penalty. A few far cells do not count. One
    that `is_silent` has had no spread yet, and gets that of the new rows about its centre.
    """
    found, offsets = Moments.of(matrix, fresh.centre), np.abs(fresh.centre - scaling.centre)
    offsets *= (found.present > 0) & (offsets > np.abs(scaling.centre) * np.finfo(np.float32).eps)
    wider = np.hypot(fresh.scale * (found.other > 0), offsets) / scaling.scale
    columns, growth, limit = np.flatnonzero(wider > _OUTGROWN), np.ones(len(wider)), far_limit(rows, True)
    distances, share = scaling.measure_distances(matrix, columns), rows / (rows + earlier_rows)
    near = np.square(np.where(distances > limit, 0, distances)).mean(axis=0)
    pooled = np.sqrt(1 - share + share * np.minimum(wider[columns], limit) ** 2)
    has_grown = np.minimum(np.sqrt(1 - share + share * near), pooled) > _OUTGROWN
    has_left = np.median(distances, axis=0) > limit / 2
    growth[columns] = np.select([has_left, has_grown], [wider[columns], pooled], 1)
    return np.where(is_silent & (wider > 0), wider, growth)


def find_reaching(scaling: Scaling, rows: Rows, distance: float) -> NDArray[np.int64]:
    """Find the columns that have a cell more than this many scales from their centre."""
    with np.errstate(over="ignore"):
        return np.flatnonzero((np.abs(rows.extremes - scaling.centre) / distance > scaling.scale).any(axis=0))


def _square_tails(scaling: Scaling, rows: Rows, limit: float) -> tuple[NDArray[np.int64], Floats]:
    """Find the columns with a tail, and their cells' squared distances in scales, or 0 past `limit`."""
    tailed = find_reaching(scaling, rows, FAR / 8)
    distances = scaling.measure_distances(rows.dense, tailed)
    return tailed, np.square(np.where(distances > limit, 0, distances))


def cover_tails(scaling: Scaling, rows: Rows, signs: Floats | None, limit: float) -> Scaling:
    """Widen each column whose tail has rows that a weight of either sign gets wrong, for its weight must be small.

    `signs` are the rows' labels as 1 and -1; None for many classes. Cells past `limit` are left to be far.
    """
    tailed, squares = _square_tails(scaling, rows, limit)
    scale = scaling.scale.copy()
    if signs is None:
        wrong = squares.mean(axis=0) / 4
    else:
        agrees = (rows.dense[:, tailed] > scaling.centre[tailed]) == (signs[:, None] > 0)
        wrong = np.minimum((squares * agrees).mean(axis=0), (squares * ~agrees).mean(axis=0))
    scale[tailed] *= np.where(wrong > 1, 2 * np.sqrt(wrong), 1)
    return replace(scaling, scale=scale)


def cover_luck(scaling: Scaling, sample: Rows, rows: float) -> Scaling:
    """Widen each column whose farthest cell would outweigh all the `rows` if a new one like it had another label.

    Few rows have too few such cells to show that risk. A column whose usual values plainly tell is worth taking it.
    """
    near = max(np.sqrt(rows) / 4, TAILED)
    if not len(tailed := find_reaching(scaling, sample, near)):
        return scaling
    distances = scaling.measure_distances(sample.dense, tailed)
    usual = np.copysign(distances.clip(max=TAILED), sample.dense[:, tailed] - scaling.centre[tailed])
    usual -= usual.mean(axis=0)
    _, classes, sizes = np.unique(sample.codes, return_inverse=True, return_counts=True)
    sums = np.zeros((len(sizes), len(tailed)))
    np.add.at(sums, classes, usual)
    # This is chi-squared, with a degree of freedom for each class but one.
    is_plain = (sums**2 / sizes[:, None]).sum(axis=0) > (_PLAIN**2 + len(sizes)) * usual.var(axis=0)
    scale = scaling.scale.copy()
    # A mistake must not cost the column in all later runs.
    is_stray = np.count_nonzero(distances > far_limit(rows, True), axis=0) <= max(1, _STRAY * len(sample))
    reach = distances.max(axis=0).clip(max=np.where(is_stray, far_limit(rows, True), RAW_LIMIT))
    scale[tailed] *= np.where(is_plain, 1, reach / near)
    return replace(scaling, scale=scale)


def measure_squares(scaling: Scaling, rows: Rows, limit: float) -> Floats:
    """Measure each column's mean square in scales, without the cells past `limit`. A heavy tail takes it above 1."""
    squares = np.ones(len(scaling.scale))
    if len(squares):
        tailed, by_cell = _square_tails(scaling, scaling.transform(rows), limit)
        squares[tailed] = by_cell.mean(axis=0).clip(min=1)
    return squares


def find_near_rows(scaling: Scaling, rows: Rows) -> NDArray[np.int64] | None:
    """Find the rows to learn from on a sample, where one far cell would outweigh all the others. None for all."""
    if not len(scaling.scale):
        return None
    rows = scaling.transform(rows)
    far = (scaling.measure_distances(rows.dense, find_reaching(scaling, rows, FAR)) > FAR).any(axis=1)
    return np.flatnonzero(~far) if 0 < np.count_nonzero(far) < len(rows) / 2 else None
