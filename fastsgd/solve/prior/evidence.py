"""The first guess at a prior: the one that makes the sample likeliest (MacKay, 1992).

Between a few solver passes, each group's precision is set to the number of its weights that the rows determine,
over their squared length.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import frozen
from fastsgd.features.scaling.scaling import RAW_LIMIT
from fastsgd.solve.lbfgs.preconditioner import Preconditioner
from fastsgd.solve.lbfgs.search import Search, Subproblem, advanced, proposed
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.objective.derivatives import Curvature, Sketch, sums_bytes
from fastsgd.solve.objective.sample import Sample

RANGE = 1e-4, 1e6  # of a precision
STEPS = 5  # that L-BFGS keeps
_ROUNDS, _PASSES = 8, 4
_LARGEST_MOVE, _MOST_STRETCH = np.log(4.0), 4.0  # of a precision's logarithm; and of MacKay's move
_COMMON = 8.0  # the summed curvature of a weight that has plenty of rows


def find_common(groups: NDArray[np.int64], curvatures: NDArray[np.floating], count: int) -> NDArray[np.bool_]:
    """Mark the groups whose weights mostly have plenty of rows. The evidence misjudges the others."""
    return np.bincount(groups, curvatures.mean(axis=1).clip(max=_COMMON) - _COMMON / 2, count + 1)[:count] > 0


def find_least(losses: Sequence[float], reach: float) -> float:
    """Find the lowest point of the parabola through three losses a step apart, within `reach` steps."""
    if not np.isfinite(losses).all():
        return 0.0
    low, middle, high = losses
    bend = max(low - 2 * middle + high, 1e-12 * middle) + 1e-300
    return float(np.clip((low - high) / (2 * bend), -reach, reach))


def start_search(problem: Subproblem, before: Search | None = None) -> Search:
    """Begin at the best constant, or go on from a search under another penalty."""
    if before is not None:
        return proposed(problem, replace(before, decreases=before.decreases[:0]))
    return Search.start(problem.objective.place_constants(len(problem.l2)))


def fit_sample(
    sample: Sample,
    problem: Subproblem,
    before: Search | None,
    passes: int,
    tol: float = 0.002,
    share: float | None = None,
) -> Search:
    """Make up to this many passes, until the gap is within `tol` of the gain and any `share` of the objective."""
    search = start_search(problem, before)
    for _ in range(passes):
        found = sample.derivatives(problem.objective, search.proposal, search.wanted(problem), search.width)
        search = advanced(problem, search, found)
        own = share * float(np.mean(search.value(problem))) / problem.objective.baseline if share else tol
        if search.has_converged(problem, min(tol, own)):
            break
    return search


def maximise_evidence(
    sample: Sample,
    objective: Objective,
    sketch: Sketch,
    precisions: Floats,
    learned: NDArray[np.bool_],
    settled: float,
) -> tuple[Floats, float]:
    """Move the `learned` groups from these precisions, until their logarithms change by less than `settled`.

    The objective's `l2` is 1 over the rows that the sample is worth. The number that comes with the precisions
    is what the fit would gain over a constant on new rows, by Akaike's estimate.
    """
    groups, search, variances, gain = sample.groups, None, None, 0.0
    categories = learned & (np.arange(len(learned)) > 0)
    # The very maximum misleads on a part of the rows, and where a row's several values may overlap.
    is_exact = categories & (sample.is_whole and sample.find_single(sample.sum_powers(0)[0]))
    moves, limits = np.zeros(len(learned)), np.where(is_exact, _MOST_STRETCH, 1)
    for _ in range(_ROUNDS if learned.any() else 0):
        problem = Subproblem.of(objective, np.append(precisions, 0)[groups], sketch, STEPS)
        search = fit_sample(sample, problem, search, _PASSES + 2 * (search is None))
        variances = variances or _find_posterior(sample, problem, search.point, None)[1]
        determined, found = _find_posterior(sample, problem, search.point, variances)
        variances = [(new + old) / 2 for new, old in zip(found, variances, strict=True)]
        determined *= objective.free_share
        counts, squares = sample.sum_groups(determined), sample.sum_groups(search.point**2)
        gain = float(
            objective.baseline - search.loss.mean() - counts.sum() * objective.l2 / objective.problems
        )
        # A column with little to go on leans towards the others, as if it had two more weights like theirs.
        common = (counts[categories].sum() + 0.5) / (squares[categories].sum() + 1e-3)
        wanted = (counts + 2) / (squares + 2 / common)
        # a flat prior on their spread
        wanted[0] = max(counts[0] - 1, counts[0] / 2, 0.1) / (squares[0] + 1e-4)
        moves, before = np.log(np.clip(wanted, *RANGE) / precisions) * learned, moves
        # That goes only the share of the way that the rows determine of a weight. Fisher's scoring goes all of it.
        limits = np.where(moves * before < 0, np.maximum(limits / 2, 1), limits)
        moves *= np.clip((counts + 2) / (sample.sum_groups(determined**2) + 2), 1, limits)
        moves = np.clip(moves, -_LARGEST_MOVE, _LARGEST_MOVE)
        precisions = np.where(learned, np.clip(precisions * np.exp(moves), *RANGE), precisions)
        if np.average(np.abs(moves), weights=counts * learned + 1e-9) < settled:
            break
    return precisions, gain


def _find_posterior(
    sample: Sample, problem: Subproblem, point: Floats, variances: list[Floats] | None
) -> tuple[Floats, list[Floats]]:
    """Find the share of each weight that the rows determine, and by tile the variance of each row's margins.

    The dense weights have their whole covariance, and the slots are taken as independent. A row's curvature is
    damped by its earlier `variances`, or wide data would count more weights than it has rows.
    """
    dense, precisions = sample.coordinates.dense, problem.l2 / problem.objective.l2
    curvature = _sum_curvature(sample, problem, point, variances)
    inverse, sparse = Preconditioner(curvature, precisions), 1 / (curvature.diagonal + precisions + 1e-300)
    sparse[:dense] = 0
    determined = curvature.diagonal * sparse
    determined[:dense] = np.clip(1 - inverse.head_variances() * precisions[:dense], 0, 1)
    # One variance a row serves all the outputs, so that memory does not grow with rows times classes.
    shares = curvature.diagonal.sum(axis=0) + 1e-300
    mean = sparse @ (shares := shares[:, None] / shares.sum())

    def by_row(tile: Tile) -> Floats:
        squared = tile._replace(values=frozen(np.square(tile.values.clip(-RAW_LIMIT, RAW_LIMIT))))
        return squared.times(mean) + inverse.row_variances(tile.dense) @ shares

    return determined, sample.by_tile(by_row, sums_bytes(point, _dense_part(sample, problem)))


def imply_precision(held_out: Sample, problem: Subproblem, point: Floats) -> float:
    """Find the precision that the length of these dense weights implies, with the curvature of new rows.

    A fit may separate its own rows, which leaves them none. The weights' length still tells how large true ones are.
    """
    curvature, dense = _sum_curvature(held_out, problem, point, None), slice(1, held_out.coordinates.dense)
    squares, precisions = np.square(point[dense]).sum() + 1e-300, problem.l2 / problem.objective.l2
    determined = point[dense].size / 3
    for _ in range(2):  # The count changes far less than the precision does.
        precisions[dense] = precision = np.clip(determined / squares, *RANGE)
        determined = np.sum(1 - Preconditioner(curvature, precisions).head_variances()[dense] * precision)
    return float(np.clip(determined / squares, *RANGE))


def _dense_part(sample: Sample, problem: Subproblem) -> Sketch:
    dense = sample.coordinates.dense
    return problem.sketch._replace(head=dense, rank=min(dense, problem.sketch.rank))


def _sum_curvature(
    sample: Sample, problem: Subproblem, point: Floats, variances: list[Floats] | None
) -> Curvature:
    """Of the loss summed over as many rows as the penalty was set for."""
    objective, sketch = problem.objective, _dense_part(sample, problem)
    scale = 1 / objective.l2 / objective.weights(sample.rows).sum()

    def by_row(at: int, tile: Tile) -> Floats:
        own = objective.differentiate(
            tile.codes, tile.times(point), objective.weights(tile) * scale
        ).curvatures
        return own / (1 + own * variances[at]) if variances else own

    return sample.sum_curvature(point, sketch, by_row)
