"""Revising the prior of a model that is continued, as its rows add up.

The memory tells where each weight would lie under another prior, and this run's rows, which the model has not
seen, tell whether that is better.
"""

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.copies import key_rows, score_gain
from fastsgd.solve.prior.evidence import RANGE, find_common
from fastsgd.solve.prior.held_out import DOUBT, Family, Hint, judge_as_predicted, weigh_judges

_FACTORS = 2.0 ** np.arange(-6, 7)
_WEIGHTS = 2000  # of a group, that the evidence is measured on
_TELLING = 30  # rows outside the commonest class, that it takes for a standard error to hold
_FULL_SAY = 0.03  # of all the rows
_NATS = 1.0  # of evidence, short of which a precision stays


def revise_prior(
    sample: Sample,
    objective: Objective,
    precisions: Floats,
    words: NDArray[np.bool_],
    remembered: tuple[Floats, NDArray[np.floating], NDArray[np.int64]],
    rows: NDArray[np.int64],
    share: float,
) -> Floats:
    """`remembered` has the packed weights, their curvatures and their groups; `rows`, each coordinate's place there.

    This run's rows are that `share` of all. A small one has less say, or chance would lead the prior astray in the end.
    """
    say, objective = min(1.0, share / _FULL_SAY), judge_as_predicted(objective)
    point, diagonal, groups = remembered
    known = rows < len(point)
    rows, keys, weights = np.where(known, rows, 0), key_rows(sample), weigh_judges(sample.rows, objective)
    own, stiffness, before = groups[rows], diagonal[rows], np.append(precisions, 1.0)

    def measure(tried: Floats) -> Floats:
        shrink = (stiffness + before[own, None]) / (stiffness + np.append(tried, 1.0)[own, None])
        return sample.measure_losses(objective, point[rows] * shrink * known[:, None]) * weights

    likeliest = _find_likeliest(point, diagonal, groups, precisions, objective.free_share)
    numbers = np.arange(len(precisions))
    categories, common = np.append(False, ~words), find_common(groups, diagonal, len(precisions))
    trials = [(family, likeliest, 0.0) for family in (categories & common, numbers == 0)]
    trials.append((categories & ~common, likeliest, DOUBT / 2))
    # Words overlap, so one day's rows soon favour a looser prior by mistake.
    for field in np.flatnonzero(words):
        trials += [(numbers == field + 1, precisions * factor**say, DOUBT) for factor in (2, 0.5**0.5)]
    losses = measure(precisions)
    for family, wanted, doubt in trials:
        if (wanted != precisions)[family].any():
            found = measure(tried := np.where(family, np.clip(wanted, *RANGE), precisions))
            if score_gain(losses - found, weights, keys) > doubt:
                precisions, losses = tried, found
    if not categories.any() or sample.count_rarer(objective) < _TELLING:
        return precisions
    # The evidence is too tight for strong columns of rare levels, so the new rows have the last word.
    levels = Family(categories, 0)
    low, high = (measure(levels.move(precisions, moves)) for moves in (-0.5, 0.5))
    hint = Hint.of(low, losses, high, weights, keys)
    return levels.move(precisions, say * hint.trust * hint.least)


def _find_likeliest(
    point: Floats, diagonal: NDArray[np.floating], groups: NDArray[np.int64], precisions: Floats, free: float
) -> Floats:
    """Find for each group the multiple of its precision under which the remembered rows are likeliest."""
    count, outputs = len(precisions), point.shape[1]
    chances = np.minimum(1, max(32, _WEIGHTS / outputs) / np.bincount(groups, minlength=count + 1).clip(1))
    picks = np.flatnonzero(np.random.default_rng(0).random(len(groups), np.float32) < chances[groups])
    own, stiffness = groups[picks], diagonal[picks]
    before = np.append(precisions, 1.0)[own, None]
    pulls = np.square((stiffness + before) * point[picks])
    evidence = np.array(
        [
            np.bincount(
                own, (pulls / (stiffness + tried) - free * np.log1p(stiffness / tried)).sum(axis=1), count + 1
            )
            / 2
            for tried in before * _FACTORS[:, None, None]
        ]
    )[:, :count]
    evidence[len(_FACTORS) // 2] += _NATS
    return precisions * _FACTORS[evidence.argmax(axis=0)]
