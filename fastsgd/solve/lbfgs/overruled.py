"""Making up for a weight that far cells hold at 0."""

import numpy as np

from fastsgd.features.scaling.dense import find_near_rows
from fastsgd.solve.lbfgs.search import Search, Subproblem
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.position import Iterate
from fastsgd.solve.prior.evidence import fit_sample
from fastsgd.solve.problem import Problem, Trial
from fastsgd.solve.sgd.state import State

_ROWS_A_COLUMN, _PASSES, _TOL = 20, 30, 1e-4
_SHARES = (0.0, 0.25, 1.0)
_PINNED = 1e6  # a penalty that leaves nothing of a weight


def make_up(problem: Problem, trial: Trial, state: State, sample: Sample, weights: Floats) -> Iterate | None:
    """SGD fitted the other weights beside such a one. Move them as the sample's optimum moves when it is lost."""
    coordinates = sample.coordinates
    if not state.far.any() or len(sample.rows) < _ROWS_A_COLUMN * coordinates.dense:
        return None
    rows = coordinates.find_rows(state.index)
    point = weights[rows]
    lost = state.read_weights(trial.updater.rule)[rows].any(axis=1) & ~point.any(axis=1)
    if not lost.any():
        return None
    if (near := find_near_rows(problem.scaling, sample.rows)) is not None:
        sample = sample.subset(near)
    factors = state.pack_factors(trial.updater)[rows] * (problem.rows / len(sample.rows))
    free = Subproblem.of(
        sample.weighed(trial.objective), factors.astype(float), sample.sketch(sample.outputs)
    )
    pinned = free._replace(l2=np.where(np.reshape(lost, (-1, 1)), _PINNED, free.l2))
    before, after = (fit_sample(sample, own, None, _PASSES, _TOL).point for own in (free, pinned))
    # A part of the data cannot judge the slots.
    judged = np.arange(len(rows)) < (len(rows) if sample.is_whole else coordinates.dense)
    move, masses = (after - before) * (point != 0) * judged[:, None], free.objective.weights(sample.rows)
    # Where the classes nearly separate, the sample's optima lie anywhere, and only a part of the move may help.
    losses = [
        (masses @ sample.measure_losses(free.objective, point + share * move)).sum() for share in _SHARES
    ]
    return Iterate(coordinates, Search.start(point + _SHARES[int(np.argmin(losses))] * move))
