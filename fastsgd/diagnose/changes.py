"""Checking the rows that a model is continued on against that model, since nothing takes back what they teach."""

from dataclasses import replace

import numpy as np

from fastsgd.core.errors import option, warn
from fastsgd.core.losses import LogLoss
from fastsgd.model.fitted import Fitted
from fastsgd.model.novelty import find_shift, word_changes
from fastsgd.model.sizes import Sizes
from fastsgd.solve.intercept import fit_shift
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.position import Position, read_weights
from fastsgd.solve.problem import Problem

_LEAST_ROWS = 100  # rows, that tell what is usual
_THEN = "the earlier runs"
_ROWS, _MARGINS, _LEAST_CLASS_ROWS = 8192, 250_000, 10
_SHARE, _CHANCE = 0.25, 4.0  # of what a model expects to tell, short of which it fails; and standard errors
_HEAVIER, _COUNT = 10, 0.999  # times the earlier rows' mean weight; and the least mean of counts


def check_changes(earlier: Fitted, problem: Problem, sample: Sample, start: Position, source: str) -> None:
    """Refuse indices that are one off, and warn of numbers or labels that have changed their meaning.

    New categories, words and dates are no such change: they are what a continued run is for.
    """
    features, scaling, rows = problem.features, problem.scaling, sample.rows
    if earlier.training["rows_seen"] < _LEAST_ROWS:
        return
    shift = find_shift(earlier, rows, source) if earlier.seen.index_shares and len(rows.indices) else 0
    sizes = Sizes(features, scaling, earlier.carry_seen(features, scaling).ranges)
    counts = sizes.count(rows)
    kinds = sizes.find_empty(counts, _THEN), sizes.find_rescaled(counts, _THEN)
    for message in (messages := word_changes(earlier, source, kinds, shift)):
        warn(message)
    objective, units, own = problem.trials[0].objective, problem.trials[0].units, start.trials[0]
    # A day's counts are rightly far below those of a history.
    ratio, may_be_counts = units.own / units.earlier, units.own * units.mean_weight > _COUNT
    if problem.rows >= _LEAST_ROWS and (ratio > _HEAVIER or (ratio < 1 / _HEAVIER and not may_be_counts)):
        warn(
            f"{source}: these rows weigh {ratio:.3g} times as much as the earlier ones, on average, and count "
            "accordingly. If only the unit of the weights has changed, restore it."
        )
    # Without one of its columns, a model is not what it was.
    if messages or not objective.loss.ranks_models or set(earlier.features.used) - set(features.used):
        return
    sample = sample.thinned(max(256, min(_ROWS, _MARGINS // objective.outputs)))
    point = read_weights(problem, 0, own)[sample.coordinates.find_rows(own.state.index)]
    if _fails(sample, objective, point):
        warn(
            f"{source}: the earlier model can hardly tell the classes of these rows apart, or has them the wrong "
            "way round. If labels, categories or sparse indices were numbered anew, or columns have changed places, "
            f"restore them. If the data has truly changed so much, train a new model, or give a short "
            f"{option('half_life')}."
        )


def _fails(sample: Sample, objective: Objective, point: Floats) -> bool:
    """Tell whether the margins at this point go with the labels far less than with their own probabilities.

    The classes may have become more or less common, so the intercepts are fitted first.
    """
    objective, codes = replace(sample.weighed(objective), loss=LogLoss), sample.rows.codes
    if sample.count_rarer(objective) < _LEAST_CLASS_ROWS:
        return False
    weights = objective.weights(sample.rows)
    margins = sample.measure_margins(point).clip(-30, 30)
    margins += fit_shift(objective, codes, margins, weights, 1e-30)
    errors = objective.differentiate(codes, margins, weights).slopes
    centred = margins - weights @ margins / weights.sum()
    level = objective.with_rates(sample.rows).constants + np.zeros_like(margins)
    misses = objective.differentiate(codes, level, weights).slopes
    told, overstated = -np.einsum("ik,ik->i", centred, misses), np.einsum("ik,ik->i", centred, errors)
    lacking = _SHARE * (told + overstated) - told
    return bool(lacking.sum() > _CHANCE * np.linalg.norm(lacking - lacking.mean()))
