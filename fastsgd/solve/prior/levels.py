"""Learning the priors of categories on all the rows, where a sample meets too few of their levels twice.

One pass sums each level's errors under a fit that knows only the common levels. The sums spread by chance and by
the levels' effects, and the excess over chance tells how large those are.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.solve.lbfgs.search import Subproblem
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Derivatives, Sketch
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.evidence import RANGE, STEPS, find_least, fit_sample
from fastsgd.solve.prior.faint import ReadAll

_WORTH_A_PASS = 0.03  # of the gain, that priors which are out by a factor of e would cost
_KNOWN = 4.0  # the summed curvature in the sample, from which a level is fitted
_PASSES, _TOL = 15, 0.01  # of that fit
_MOVES, _MOVE_VARIANCE = np.linspace(-6, 6, 25), 3.0  # of a precision's logarithm
_WEIGHTS, _PAIRS = 20_000, 2000  # of a column, that its spread is measured on; and its overlap
_SATURATION = 0.1  # More makes the priors of large effects too tight, and less leaves them to a few outliers.
_LEAST_SLOPE, _ROUNDS = 0.3, 20
_SEED = 0x1E7E_15A1_1D07  # No small one, which generated data may share.


def find_say(
    sample: Sample,
    objective: Objective,
    precisions: Floats,
    wanted: NDArray[np.bool_],
    more: float,
    gain: float,
) -> Floats:
    """Find how much all the rows should count against the sample in each `wanted` prior: 0 if no pass is worth it.

    The objective's `l2` is 1 over the rows that the sample is worth, and the data has `more` times as many.
    """
    # The pass would take a column's overlap with itself for larger effects.
    uses = sample.count_uses() * np.append(wanted & sample.find_single(), False)[sample.groups]
    priors = np.append(precisions, 1.0)[sample.groups]
    once, twice = (sample.sum_groups(uses == count) for count in (1, 2))
    # The other rows of a row's level, which for a level seen once is Good and Turing's estimate.
    others = np.where(uses > 1, uses - 1, np.append(2 * twice / once.clip(1), 0)[sample.groups])
    curvature = objective.curvatures.mean() / len(sample.rows)
    here, there = (1 - priors / (priors + others * curvature / objective.l2 * times) for times in (1, more))
    # What a level's weight would gain if it were known, of which the rows determine those shares.
    worth = uses * curvature / priors / 2 * objective.outputs / objective.problems
    known, knowable = (sample.sum_groups(uses * share) for share in (here, there))
    say = (1 - (known / knowable.clip(1e-300)) ** 4).clip(0) * (knowable > 0)
    stake = say @ sample.sum_groups(worth * there * np.square(1 - there))
    return say * (stake > _WORTH_A_PASS * (np.maximum(gain, 0) + worth @ (there - here)))


def measure_levels(
    read_all: ReadAll, sample: Sample, objective: Objective, precisions: Floats, say: Floats, worth: float
) -> Floats:
    """Move each precision by its `say` to what the pass shows.

    The objective's `l2` is 1 over the rows that the data is worth, and the sample is `worth` so many.
    """
    coordinates, rng, copies = (
        sample.coordinates,
        np.random.default_rng(_SEED),
        sample.stands_for[sample.rows.codes],
    )
    # Levels that a favoured label brought into the sample would seem to differ more than others do.
    uniform = sample.subset(np.flatnonzero(rng.random(len(copies)) * copies.max() <= copies))
    uses, priors = uniform.count_uses(), np.append(precisions, 0)[sample.groups]
    curvatures = uses * objective.curvatures.mean()
    is_known = curvatures >= _KNOWN
    is_known[: coordinates.dense] = True
    common = sample.over(replace(coordinates, used=coordinates.used[is_known[coordinates.dense :]]))
    own = replace(sample.weighed(objective), l2=1 / worth)
    problem = Subproblem.of(own, priors[is_known], common.sketch(objective.outputs), STEPS)
    point = np.zeros((coordinates.size, objective.outputs))
    point[is_known] = fit_sample(common, problem, None, _PASSES, _TOL).point
    found = read_all(Query(objective, coordinates, point, Sketch(coordinates.dense, 1, 0.0, True), 0))

    variances = np.zeros(len(precisions))
    for group in np.flatnonzero(say):
        levels = rng.permutation(np.flatnonzero((sample.groups == group) & (uses > 0)))
        some = levels[: max(32, _WEIGHTS // objective.outputs)]
        variances[group] = _find_variance(found, objective, point, some, precisions[group])
    unfitted = sample.sum_groups(uses * np.where(is_known, priors / (curvatures + priors + 1e-300), 1))
    unfitted = np.minimum(unfitted / len(uniform.rows), 1)
    # A level's errors hold the unfitted effects of other columns too, as far as its rows share their levels.
    leaks, spreads = _measure_overlap(uniform.rows, say > 0, rng) * unfitted, variances.copy()
    for _ in range(_ROUNDS):
        variances *= spreads / (variances + leaks @ variances + 1e-300)
    # Effects that a logistic fit leaves out flatten all the others.
    assert found.curvature is not None
    slope = max(_LEAST_SLOPE, 1 - found.curvature.diagonal[0].mean() * variances @ unfitted)
    return precisions ** (1 - say) * np.clip(slope**2 / (variances + 1e-300), *RANGE) ** say


def _find_variance(
    found: Derivatives, objective: Objective, point: Floats, levels: NDArray[np.int64], precision: float
) -> float:
    """Find the variance of these levels' effects that has the most evidence, each taken on its own."""
    assert found.curvature is not None
    diagonal, means = found.curvature.diagonal, found.curvature.cross[levels] / found.curvature.diagonal[0]
    curvatures = np.maximum(diagonal[levels] - np.square(means) * diagonal[0], 0) / objective.l2
    errors = (means * found.gradient[0] - found.gradient[levels]) / objective.l2
    fitted = curvatures * point[levels]
    # Towards a rare class the curvature grows, so a level's weight moves less than Newton's step says.
    growth = np.maximum(_SATURATION * (1 - 2 * objective.rates) * errors * curvatures, 0)

    def cost(move: float) -> float:
        stiffness = curvatures + (tried := precision * np.exp(move))
        excess = growth / np.square(stiffness) + 1e-9
        gains = (fitted + errors) * (fitted + errors * np.log1p(excess) / excess) / stiffness
        return float(np.sum(np.log(stiffness / tried) - gains) + move**2 / _MOVE_VARIANCE)

    costs = [cost(move) for move in _MOVES]
    at = int(np.clip(np.argmin(costs), 1, len(costs) - 2))
    move = _MOVES[at] + find_least(costs[at - 1 : at + 2], 1) * (_MOVES[1] - _MOVES[0])
    # Under softmax a class's errors hold a share of the other classes' effects.
    return float((1 - objective.coupled / objective.outputs) / precision / np.exp(move))


def _measure_overlap(rows: Rows, groups: NDArray[np.bool_], rng: np.random.Generator) -> Floats:
    """Find how often, beyond chance, two rows with the same level in one of these groups have the same in another."""
    levels = np.tile(-1 - np.arange(len(rows), dtype=np.int32), (len(groups), 1))
    levels[rows.fields[rows.indices] + 1, np.repeat(np.arange(len(rows)), np.diff(rows.indptr))] = (
        rows.indices
    )
    order = rng.permutation(len(rows))
    chances, overlap = (levels == levels[:, order]).mean(axis=1), np.zeros((len(groups), len(groups)))
    for group in np.flatnonzero(groups):
        ranked = order[np.argsort(levels[group, order])]
        firsts = rng.permutation(np.flatnonzero(np.diff(levels[group, ranked]) == 0))[:_PAIRS]
        if len(firsts):
            agreed = (levels[:, ranked[firsts]] == levels[:, ranked[firsts + 1]]).mean(axis=1)
            overlap[group] = np.maximum(agreed - chances, 0) / (1 - chances[group] + 1e-9)
    np.fill_diagonal(overlap, 0)
    return overlap
