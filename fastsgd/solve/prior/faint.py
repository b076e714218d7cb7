"""Learning the prior on all the rows, where the numbers' signal is too faint for a sample to measure."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.lbfgs.search import Subproblem, advanced
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Derivatives
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.evidence import RANGE, STEPS, find_common, start_search

ReadAll = Callable[[Query], Derivatives]  # a pass over all the rows
_WORTH_PASSES = 0.01  # of the gain, that the wrong prior might cost
_PASSES, _UPDATES = 8, 3  # at most; and of the precisions after each
_AMPLE = 0.92  # of the weights: if the rows determine so many, any faint prior serves
_SETTLED = 0.25  # the change in a precision's logarithm
_CONVERGED = 0.05  # nats for each weight, that a further step would gain


def share_noise(sample: Sample, objective: Objective, rows: float, gain: float) -> float:
    """Find the share of this gain that the numbers would lose without a prior, which is half a nat a weight."""
    weights = (sample.coordinates.dense - 1) * (objective.outputs - 1 if objective.coupled else 1)
    return weights / (2 * rows * np.maximum(gain, 1e-12))


def bound_gain(sample: Sample, objective: Objective, rows: float) -> float:
    """Find cheaply the least that numbers gain over a constant, on a sample that is worth so many `rows`.

    That is the gain of one step downhill, less twice what noise would add.
    """
    objective, point = sample.weighed(objective), objective.place_constants(sample.coordinates.size)
    step = -sample.derivatives(objective, point, None, 0).gradient
    step[0] = 0
    weights = objective.weights(sample.rows)
    spread = weights @ np.square(sample.measure_margins(step)) / weights.sum()
    gains = np.square(np.square(step).sum(axis=0)) / (2 * objective.curvatures * spread + 1e-300)
    return float(np.sum(gains - len(step) / rows) / objective.problems)


def is_faint(sample: Sample, objective: Objective, rows: float, gain: float) -> bool:
    """Tell whether the prior may cost much of this gain, if the data tells as much as so many `rows` like the sample's.

    The right one saves all that is lost to noise where the gain comes from slots, and otherwise only the share
    that the loss is of the gain.
    """
    lost = share_noise(sample, objective, rows, gain)
    return bool((lost if len(sample.rows.indices) else lost**2) > _WORTH_PASSES)


def maximise_whole_evidence(
    read_all: ReadAll, sample: Sample, objective: Objective, precisions: Floats, words: NDArray[np.bool_]
) -> Floats:
    """Move the precisions of the numbers and of common levels, unless they matter little or no fit converges.

    The objective's `l2` is 1 over the rows that the data is worth.
    """
    coordinates, tried = sample.coordinates, precisions
    sketch = sample.sketch(objective.outputs, count=sample.count_data())
    # Words overlap, so the evidence misjudges those whose curvature is only a diagonal.
    movable = np.append(True, ~words) | (sketch.rank == coordinates.size)

    def pose() -> Subproblem:
        return Subproblem.of(objective, np.append(tried, 0)[sample.groups], sketch, STEPS)

    search, free = start_search(problem := pose()), objective.free_share
    for _ in range(_PASSES):
        found = read_all(Query(objective, coordinates, search.proposal, search.wanted(problem), 0))
        search, before = advanced(problem, search, found), tried
        nats = search.gap.mean() * objective.problems / objective.l2
        for _ in range(_UPDATES):
            assert search.inverse is not None
            assert search.curvature is not None
            variances = np.vstack([search.inverse.head_variances(), search.inverse.tail])
            shares = 1 - variances * problem.l2
            # Softmax has one class's weights too many, and that much more curvature along the others.
            determined = sample.sum_groups(shares * free / (free + (1 - free) * shares))
            is_common = find_common(sample.groups, search.curvature.diagonal / objective.l2, len(tried))
            # Slots that overlap shorten the proposal, which would pass for weak weights.
            best = search.point - objective.centre(
                search.inverse(search.gradient + problem.l2 * search.point)
            )
            wanted = np.clip(determined / (sample.sum_groups(np.square(best)) + 1e-300), *RANGE)
            tried = np.where(is_common & movable, wanted, tried)
            search = start_search(problem := pose(), search)
        if not determined[0] < _AMPLE * free * objective.outputs * np.count_nonzero(sample.groups == 0):
            break
        if nats < 1 + _CONVERGED * determined.sum():
            precisions = tried
            if np.abs(np.log(tried / before)).max() < _SETTLED:
                break
    return precisions
