"""Growing all the weights in proportion. A strong signal leaves SGD's too small, so that its model is too unsure."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.slot_index import SlotIndex
from fastsgd.solve.lbfgs.search import Search
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.objective.sample import Sample

_SHORT_STEP = 0.1
_FACTORS = 2 ** (np.arange(17) / 8)


class Growth(NamedTuple):
    factor: float
    pivots: list[float]  # by output: the margin that stays as it is

    def apply(self, weights: Floats, intercept: int) -> None:
        weights *= self.factor
        weights[intercept] -= (self.factor - 1) * np.array(self.pivots)


def measure_growth(
    sample: Sample,
    objective: Objective,
    weights: Floats,
    factors: NDArray[np.float32],
    index: SlotIndex | None,
) -> float:
    """Measure the part of the gap that growing would close, for packed weights with these penalty factors."""
    objective, point = sample.weighed(objective), weights[sample.coordinates.find_rows(index)]
    step = (point - objective.place_constants(len(point))) * _SHORT_STEP
    found = sample.derivatives(objective, point, None, Search.width)
    pulls = factors @ (objective.l2 * np.square(weights) + objective.l1 * np.abs(weights))
    slope = np.vdot(found.gradient, step) + pulls.sum() * _SHORT_STEP
    bend = sample.estimate_bend(objective, point, step).sum()
    gain = max(objective.baseline - found.loss.mean(), 0) * objective.problems
    return float(slope**2 / (2 * bend * gain + 1e-300))


def find_growth(
    sample: Sample,
    objective: Objective,
    weights: Floats,
    factors: NDArray[np.float32],
    index: SlotIndex | None,
    tol: float,
) -> Growth | None:
    """Find the least growth that leaves no more than `tol` of the gain to a further one.

    Where the rows are separated, the objective falls by next to nothing for a long way, along which new rows lose.
    """
    objective, point = sample.weighed(objective), weights[sample.coordinates.find_rows(index)]
    pivots, shares = _find_pivots(sample, objective, point), objective.weights(sample.rows)
    shares /= shares.sum()

    def measure(tile: Tile) -> Floats:
        margins = tile.times(point) - pivots
        return np.stack([objective.losses(tile.codes, pivots + each * margins) for each in _FACTORS], axis=1)

    losses = np.concatenate(sample.by_tile(measure))
    squares = np.einsum("i,ik,ik->", factors, weights, weights) * objective.l2 / 2
    sizes = (factors @ np.abs(weights)).sum() * objective.l1 if objective.l1 else 0
    values = shares @ losses + (squares * _FACTORS**2 + sizes * _FACTORS) / objective.problems
    if not sample.is_whole:  # A gain counts for what is left of it after one standard error.
        gains = losses[:, :1] - losses
        values += np.linalg.norm(shares[:, None] * (gains - shares @ gains), axis=0)
    steps = np.argmax(values <= values.min() + tol * (objective.baseline - values.min()))
    return Growth(float(_FACTORS[steps]), pivots.tolist()) if steps else None


def _find_pivots(sample: Sample, objective: Objective, point: Floats) -> Floats:
    """Find by output the margin that must stay, if the mean prediction is to: the mean one, weighted by curvature."""

    def add_up(tile: Tile) -> Floats:
        margins = tile.times(point)
        terms = objective.differentiate(tile.codes, margins, objective.weights(tile), Search.width)
        return np.stack([np.einsum("ik,ik->k", terms.curvatures, margins), terms.curvatures.sum(axis=0)])

    moments, masses = np.sum(sample.by_tile(add_up), axis=0)
    return np.asarray(moments / (masses + 1e-300) * objective.fit_intercept)
