"""Learning the prior on all the rows, where the numbers' signal is too faint for a sample to measure."""

from collections.abc import Callable

import numpy as np

from fastsgd.solve.lbfgs.search import Subproblem, advanced
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Derivatives, Sketch
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.evidence import RANGE, STEPS, find_common, start_search

ReadAll = Callable[[Query], Derivatives]  # a pass over all the rows
_WORTH_PASSES = 0.01  # of the gain, that the wrong prior might cost
_PASSES, _UPDATES = 8, 3  # at most; and of the precisions after each
_AMPLE = 0.92  # of the weights: if the rows determine so many, any faint prior serves
_SETTLED = 0.25  # the change in a precision's logarithm
_CONVERGED = 0.05  # nats for each weight, that a further step would gain


def is_faint(sample: Sample, rows: float, gain: float) -> bool:
    """Tell whether the prior may cost much of this gain, if the data tells as much as so many `rows` like the sample's.

    Without a prior a fit loses half a nat a weight. The right one saves all of that where the gain comes from
    slots, and otherwise only the share that the loss is of the gain.
    """
    lost = (sample.coordinates.dense - 1) / (2 * rows * max(gain, 1e-12))
    return bool((lost if len(sample.rows.indices) else lost**2) > _WORTH_PASSES)


def maximise_whole_evidence(
    read_all: ReadAll, sample: Sample, objective: Objective, precisions: Floats
) -> Floats:
    """Move the precisions of the numbers and of common levels, unless they matter little or no fit converges.

    The objective has one output, and its `l2` is 1 over the rows that the data is worth.
    """
    coordinates, tried, rows = sample.coordinates, precisions, sample.rows
    count = int(sample.stands_for[rows.codes].sum())
    sketch = Sketch.of(coordinates, count, len(rows.indices) / len(rows), 1, sample.room / 2)

    def pose() -> Subproblem:
        return Subproblem.of(objective, np.append(tried, 0)[sample.groups], sketch, STEPS)

    def by_group(values: Floats) -> Floats:
        return np.asarray(np.bincount(sample.groups, values[:, 0], len(tried) + 1)[:-1], np.float64)

    search = start_search(problem := pose())
    for _ in range(_PASSES):
        found = read_all(Query(objective, coordinates, search.proposal, search.wanted(problem), 0))
        search, before = advanced(problem, search, found), tried
        nats = search.gap.sum() / objective.l2
        for _ in range(_UPDATES):
            assert search.inverse is not None
            assert search.curvature is not None
            variances = np.vstack([search.inverse.head_variances(), search.inverse.tail])
            determined = by_group(1 - variances * problem.l2)
            is_common = find_common(sample.groups, search.curvature.diagonal / objective.l2, len(tried))
            wanted = np.clip(determined / (by_group(np.square(search.proposal)) + 1e-300), *RANGE)
            tried = np.where(is_common, wanted, tried)
            search = start_search(problem := pose(), search)
        if not determined[0] < _AMPLE * np.count_nonzero(sample.groups == 0):
            break
        if nats < 1 + _CONVERGED * (determined[0] + len(coordinates.used)):
            precisions = tried
            if np.abs(np.log(tried / before)).max() < _SETTLED:
                break
    return precisions
