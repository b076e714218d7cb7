"""Learning the numbers' prior on all the rows, where their signal is too faint for a sample to measure."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastsgd.solve.lbfgs.search import Search, Subproblem, advanced, proposed
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Derivatives, Sketch
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.evidence import RANGE, STEPS

ReadAll = Callable[[Query], Derivatives]  # a pass over all the rows
_PASSES, _UPDATES = 8, 3  # at most; and of the precision after each
_AMPLE = 0.92  # of the weights: if the rows determine so many, any faint prior serves
_SETTLED = 0.25  # the change in the precision's logarithm
_CONVERGED = 0.05  # nats for each weight that the rows determine, that a further step would gain


def maximise_whole_evidence(
    read_all: ReadAll, sample: Sample, objective: Objective, precisions: Floats
) -> Floats:
    """Move the first of the sample's precisions, unless it matters little or the passes do not settle.

    The objective has one output, and its `l2` is 1 over the rows that the data is worth.
    """
    coordinates, tried = sample.coordinates, precisions.copy()
    dense, nonzeros = slice(1, coordinates.dense), len(sample.rows.indices) / len(sample.rows)
    sketch = Sketch.of(
        coordinates, int(sample.stands_for[sample.rows.codes].sum()), nonzeros, 1, sample.room / 2
    )

    def pose() -> Subproblem:
        return Subproblem.of(objective, np.append(tried, 0)[sample.groups], sketch, STEPS)

    problem, search = (
        pose(),
        Search.start(np.pad(objective.constants[None], ((0, coordinates.size - 1), (0, 0)))),
    )
    for _ in range(_PASSES):
        found = read_all(Query(objective, coordinates, search.proposal, search.wanted(problem), 0))
        search, before = advanced(problem, search, found), tried[0]
        gap = search.gap.sum() / objective.l2
        for _ in range(_UPDATES):
            assert search.inverse is not None
            determined = np.sum(1 - search.inverse.head_variances()[dense] * problem.l2[dense])
            tried[0] = np.clip(determined / (np.square(search.proposal[dense]).sum() + 1e-300), *RANGE)
            search = proposed(problem := pose(), replace(search, decreases=search.decreases[:0]))

        if not determined < _AMPLE * (coordinates.dense - 1):
            break
        if abs(np.log(tried[0] / before)) < _SETTLED and gap < _CONVERGED * determined + 1:
            return tried
    return precisions
