"""A penalty for each column, learned on the sample by maximising the evidence (MacKay, 1992).

The penalty of a group of weights is the precision of their Gaussian prior. Between a few solver passes it is
set to the number of weights that the rows determine, over their squared length.
"""

import functools
import itertools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import LogLoss
from fastsgd.solve.lbfgs.preconditioner import Preconditioner
from fastsgd.solve.lbfgs.search import Problem, Search, advanced, proposed
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Curvature, Sketch, sums_bytes
from fastsgd.solve.objective.sample import Numbered, Sample
from fastsgd.solve.penalty import PenaltyFactors

_MOST_OUTPUTS = 6
_ROUNDS, _PASSES, _STEPS = 8, 4, 5
_LARGEST_MOVE, _SETTLED, _ROUGHLY = 4.0, 0.1, 0.4
_ROUGH_RANK = 32
_RANGE = 1e-4, 1e6
_WORTH_A_PRIOR = 0.05
_AMPLE, _FAINT = 1000, 0.01  # rows a weight, and the precision that they get


class Prior(NamedTuple):
    """Precisions: penalties on the summed log loss of `rows` rows."""

    dense: float
    fields: Floats
    common: float  # of the sparse weights as one group, or else the dense
    rows: float


class _Fit(NamedTuple):
    search: Search
    determined: Floats
    variances: list[Floats]  # by tile
    left_out: float  # the loss that each row would have if it were left out, from those variances


def learn_prior(sample: Sample, objective: Objective, words: NDArray[np.bool_]) -> Prior:
    """`words` marks the fields of text. The evidence would penalise those far too much, so they keep a prior of 1."""
    if not objective.coupled:
        some = np.unique(np.linspace(0, len(objective.signs) - 1, _MOST_OUTPUTS).round().astype(int))
        objective = replace(objective, signs=objective.signs[some], rates=objective.rates[some])
    objective = replace(objective, loss=LogLoss, l1=0.0)
    in_all = _effective_rows(sample, objective)[1]
    everything = in_all * objective.rates @ (1 - objective.rates)
    if not sample.is_whole and _is_ample(sample, objective, in_all):
        return Prior(_FAINT, np.ones(len(words)), _FAINT, in_all)
    if objective.fit_intercept and not sample.is_whole:
        # Drawing rows by their label moves only the intercept, so they need no weights, which would add noise.
        sample, mass = (
            replace(sample, stands_for=np.ones(len(sample.stands_for))),
            objective.weights(sample.rows),
        )
        rates = (objective.signs > 0)[:, sample.rows.codes] @ mass / mass.sum()
        objective = replace(objective, rates=np.clip(rates, 1e-9, 1 - 1e-9))
    in_sample = _effective_rows(sample, objective)[0]
    objective = replace(sample.weighed(objective), l2=1 / in_sample)
    sketch = sample.sketch(len(objective.signs))
    # Group 0 is the dense weights with their indicators. The intercept has a group of its own, with no penalty.
    groups, precisions = _groups(sample, len(words)), np.ones(1 + len(words))
    sizes = np.bincount(groups, minlength=2 + len(words))[:-1]
    precisions[0] = max(1.0, sizes[0] / 10)
    precisions[1:] = np.where(words, 1, max(1, np.count_nonzero(~words) / 2))
    learned = np.append(True, ~words) & (sizes > 0)
    categories = learned & (np.arange(len(sizes)) > 0)

    def fit(precisions: Floats, before: _Fit | None) -> _Fit:
        return _fit(
            sample, Problem.of(objective, np.append(precisions, 0)[groups], sketch, _STEPS), in_sample, before
        )

    fitted, common = None, 1.0
    seen = min(1.0, float(in_sample * objective.rates @ (1 - objective.rates) / everything))
    # A dense prior from a small share of the rows is loosened several times over, so it need not be exact.
    is_rough = seen < 0.1 and not categories.any() and len(sample.rows.indices) == 0
    settled = _ROUGHLY if is_rough else _SETTLED
    if is_rough and sketch.rank < sketch.head:
        sketch = sketch._replace(rank=min(sketch.rank, _ROUGH_RANK))
    for _ in range(_ROUNDS if learned.any() else 0):
        fitted, used = fit(precisions, fitted), precisions
        counts, squares = (
            np.bincount(groups, each.sum(axis=1), len(sizes) + 1)[:-1]
            for each in (fitted.determined, fitted.search.point**2)
        )
        # A column with little to go on leans towards the others, as if it had two more weights like theirs.
        pooled = categories if categories.any() else learned
        common = (counts[pooled].sum() + 0.5) / (squares[pooled].sum() + 1e-3)
        wanted = (counts + 2) / (squares + 2 / common)
        wanted[0] = max(counts[0] - 1, counts[0] / 2, 0.1) / (
            squares[0] + 1e-4
        )  # A flat prior on their spread.
        moves = np.where(
            learned, np.clip(np.clip(wanted, *_RANGE) / precisions, 1 / _LARGEST_MOVE, _LARGEST_MOVE), 1
        )
        precisions = precisions * moves
        if np.average(np.abs(np.log(moves)), weights=counts * learned + 1e-9) < settled:
            break
    # The mode of a skewed posterior lies nearer zero than its mean, so rare categories can seem too weak.
    if fitted is not None and categories.any():
        relaxed = fit(np.where(categories, used / 2, used), fitted)
        if (fitted.left_out - relaxed.left_out) * in_sample > 1:
            precisions, common = np.where(categories, precisions / 2, precisions), common / 2
    if fitted is not None:
        gain = objective.baseline - fitted.left_out / (1 if objective.coupled else len(objective.rates))
        precisions[0] *= _allowance(seen, sizes[0] / (2 * in_all * max(float(gain), 1e-12)))
    return Prior(precisions[0], precisions[1:], float(np.clip(common, *_RANGE)), in_all)


def _is_ample(sample: Sample, objective: Objective, rows: float) -> bool:
    """Whether there are only dense weights, with so many rows of every class for each that no prior could help."""
    rarest = rows * np.minimum(objective.rates, 1 - objective.rates).min()
    return not len(sample.rows.indptr) and rarest >= _AMPLE * sample.coordinates.dense


def _allowance(seen: float, at_stake: float) -> float:
    """How far to loosen a prior that was learned on the share `seen` of the data.

    More rows find signal in directions too faint for the sample, which a tight prior would shrink without
    limit. Too loose a one costs at most `at_stake`: the share of the gain that an unpenalised fit loses to noise.
    """
    return seen**0.5 * float(np.clip(at_stake / _WORTH_A_PRIOR, seen**0.5, 1))


def _fit(sample: Sample, problem: Problem, rows: float, before: _Fit | None) -> _Fit:
    """A few passes towards this problem's optimum, and what the posterior looks like there."""
    objective = problem.objective
    if before is None:
        point = np.zeros((len(problem.l2), len(objective.constants)))
        point[0] = objective.constants
        search = Search.start(point)
    else:
        search = proposed(problem, replace(before.search, decreases=before.search.decreases[:0]))
    for _ in range(_PASSES + 2 * (before is None)):
        search = advanced(
            problem, search, sample.derivatives(objective, search.proposal, search.wanted(problem), 0)
        )
        if search.has_converged(problem, 0.002):
            break
    scale = rows / objective.weights(sample.rows).sum()
    weights = [objective.weights(tile)[:, None] * scale for tile in sample.tiles()]
    margins = [tile.times(search.point) for tile in sample.tiles()]
    codes = [tile.codes for tile in sample.tiles()]
    terms = list(map(objective.terms, codes, margins))
    curvatures = [weight * each[2] for weight, each in zip(weights, terms, strict=True)]
    variances = before.variances if before else _posterior(sample, problem, rows, curvatures)[1]
    # A row's curvature is damped by its margin's variance, or wide data would count more weights than it has rows.
    damped = [each / (1 + each * variance) for each, variance in zip(curvatures, variances, strict=True)]
    determined, found = _posterior(sample, problem, rows, damped)
    variances = [(new + old) / 2 for new, old in zip(found, variances, strict=True)]
    if objective.coupled:  # Adding the same to every class's weight changes nothing.
        determined *= 1 - 1 / determined.shape[1]
    left_out = sum(
        (weight * objective.terms(own, margin + weight * each[1] * variance)[0]).sum()
        for weight, own, margin, each, variance in zip(weights, codes, margins, terms, found, strict=True)
    )
    return _Fit(search, determined, variances, left_out / rows)


def _posterior(
    sample: Sample, problem: Problem, rows: float, curvatures: list[Floats]
) -> tuple[Floats, list[Floats]]:
    """The share of each weight that the rows determine, and the variance of each row's margin.

    The dense weights have their whole covariance, and the slots are taken as independent.
    """
    dense, precisions = sample.coordinates.dense, problem.l2 * rows
    sketch = Sketch(dense, min(dense, problem.sketch.rank), problem.sketch.share)
    point = np.empty((len(precisions), curvatures[0].shape[1]))

    def summed(tiles: Numbered) -> Curvature:
        total = Curvature.zeros(point, dense, sketch)
        for at, tile in tiles:
            total.add(tile, curvatures[at], sketch)
        return total

    curvature = functools.reduce(Curvature.merge, sample.in_lanes(summed, sums_bytes(point, sketch)))
    inverse, sparse = Preconditioner(curvature, precisions), 1 / (curvature.diagonal + precisions + 1e-300)
    sparse[:dense] = 0
    determined = curvature.diagonal * sparse
    determined[:dense] = np.clip(1 - inverse.head_variances() * precisions[:dense], 0, 1)

    def of_rows(tiles: Numbered) -> list[tuple[int, Floats]]:
        squared = ((at, tile._replace(values=np.square(tile.values))) for at, tile in tiles)
        return [(at, tile.times(sparse) + inverse.row_variances(tile.dense)) for at, tile in squared]

    variances = dict(itertools.chain(*sample.in_lanes(of_rows, sums_bytes(point, sketch))))
    return determined, [variances[at] for at in range(len(variances))]


def _effective_rows(sample: Sample, objective: Objective) -> tuple[float, float]:
    """How many rows of weight 1 would tell as much as the sample does, and as all the data.

    Unequal weights tell less than their sum, by the ratio of the loss's curvature to its gradient's variance.
    Weights that count repeats of a row tell as much as the rows that they stand for.
    """
    rows, rates = sample.rows, objective.rates
    weights, copies = objective.weights(rows), sample.stands_for[rows.codes]
    errors = np.square((objective.signs.T > 0) - rates).sum(axis=1)[rows.codes]
    known = (weights * copies).sum() * (weights * copies) @ errors
    noise = weights * copies * errors * (weights / rows.weights if _are_counts(sample) else weights)
    return known / (noise @ copies), known / noise.sum()


def _are_counts(sample: Sample) -> bool:
    """Whether the weights are whole numbers, and rows share their features only where their labels differ."""
    rows = sample.rows
    if not len(rows.weights) or (rows.weights % 1).any() or not rows.weights.all():
        return False
    direction = np.random.default_rng(0).integers(1, 2**20, (sample.coordinates.size, 1)).astype(np.float64)
    keys = np.concatenate([tile.times(direction)[:, 0] for tile in sample.tiles()]).round(3)
    return len(np.unique(keys)) < 0.95 * len(rows) <= 0.95 / 0.99 * len(np.unique(keys + 1j * rows.codes))


def _groups(sample: Sample, fields: int) -> NDArray[np.int64]:
    coordinates = sample.coordinates
    numbers = PenaltyFactors(np.zeros(coordinates.dense - 1), np.arange(1.0, fields + 1))
    return coordinates.spread(numbers.dense, sample.claimed(numbers), fields + 1).astype(np.int64)
