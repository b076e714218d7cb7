"""How far a model lies above the optimum, as far as the sample can tell."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.slot_index import SlotIndex
from fastsgd.solve.lbfgs.preconditioner import Preconditioner
from fastsgd.solve.lbfgs.search import Search, Subproblem, advanced
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Curvature, Derivatives, sums_bytes
from fastsgd.solve.objective.sample import Numbered, Sample
from fastsgd.solve.problem import Problem, Trial
from fastsgd.solve.sgd.state import State

_MOST_PASSES = 60
_HEAD_SLOTS = 96  # that are judged, where not all can be
_NARROW = 0.004
# The most that SGD was seen to lack, as a share of what noise costs the optimum.
_SHORTFALL, _NEWTON_SHORTFALL = 0.35, 0.06
_FEWEST_ROWS = 10  # of the rarest class, for each weight, for a sample's optimism to be known


class Gap(NamedTuple):
    """As shares of the optimum's gain over a constant."""

    estimate: float
    error: float  # the standard error that comes of sampling
    # Otherwise it covers only the dense weights and the commonest slots, and the gap may be wider.
    is_complete: bool

    @property
    def least(self) -> float:
        """What chance cannot explain. A heavy tail skews the error, so two of them are often exceeded."""
        return max(0.0, float(self.estimate - 3 * self.error))


def telling_rows(dense: int) -> int:
    """How many rows measure the gap of a model with a fair gain to about a tenth of a point."""
    return int(5000 * dense**0.5)


def measure_gap(
    sample: Sample,
    objective: Objective,
    weights: Floats,
    factors: NDArray[np.float32],
    index: SlotIndex | None,
) -> Gap | None:
    """Measure it for packed weights with these penalty factors, whose slots have this index.

    Part of the sample serves, where that leaves no doubt that the gap is narrow.
    """

    def measure(part: Sample) -> Gap | None:
        rows = part.coordinates.find_rows(index)
        sketch, few = part.sketch(part.outputs), part.coordinates.dense + _HEAD_SLOTS
        if not part.is_whole and few < sketch.rank < part.coordinates.size:
            sketch = sketch._replace(head=few, rank=few)
        problem = Subproblem.of(part.weighed(objective), factors[rows].astype(np.float64), sketch)
        return _gap_on(part, problem, weights[rows])

    if len(sample.coordinates.used) and sample.outputs > sample.count_affordable(0.5):
        sample = replace(sample, is_whole=False)  # Only the head is judged.
    enough = telling_rows(sample.coordinates.dense)
    if not sample.is_whole and len(sample.rows) > 1.5 * enough and not len(sample.rows.indices):
        gap = measure(sample.thinned(enough))
        if gap is not None and gap.is_complete and gap.estimate + 2 * gap.error <= _NARROW:
            return gap
    return measure(sample)


def measure_slots(problem: Problem, trial: Trial, state: State) -> NDArray[np.float32] | None:
    """Estimate the curvature that this run's rows give each slot, from the squared gradients that AdaGrad sums.

    It gives None under a rule that sums none.
    """
    if not trial.updater.rule.sums_squares or problem.plan.accumulates:
        return None
    squares, first = state.cells[state.shape.slots, 1] - 1, 2 * state.shape.dense + 1
    if trial.memory:
        squares[: len(trial.memory.cells) - first] -= trial.memory.cells[first:, 1] - 1
    mixing, plan = trial.updater.mixing, problem.plan
    # A mean over the lanes has left a share of each one's sum.
    lanes, unit = 1 if mixing and mixing.newton else plan.lanes * plan.readers, mixing.unit if mixing else 1
    return np.maximum(squares, 0) * np.float32(lanes * unit / problem.epochs)


def estimate_shortfall(
    problem: Problem, trial: Trial, state: State, history: Sequence[dict[str, Any]], sample: Sample
) -> float:
    """Estimate generously, without reading a row, what share of the optimum's gain on new rows SGD's slots lack.

    It holds only for slots that do not overlap.
    """
    curvatures, objective = measure_slots(problem, trial, state), trial.objective
    gain = objective.baseline - history[0]["loss"]
    if (
        curvatures is None
        or not gain > 0
        or not {"optimizer", "learning_rate", "schedule"} <= set(trial.chosen)
    ):
        return np.inf
    priors = state.factors(trial.updater)[state.shape.slots, None] * np.float32(objective.l2 * problem.rows)
    freedom = (curvatures / (curvatures + priors + np.float32(1e-30))).sum(dtype=np.float64)
    is_newton = trial.updater.mixing is not None and trial.updater.mixing.newton == 1
    share = _NEWTON_SHORTFALL if is_newton else _SHORTFALL
    # Lanes learn nothing from each other within a round, which tells once they outnumber the rounds.
    plan = problem.plan
    share *= max(1, (plan.lanes * plan.readers - 1) / (len(plan.deal_rounds(0)) * problem.epochs))
    rows = min(problem.rows, sample.count_effective_rows(objective)[1])
    return share * freedom / (2 * objective.problems * rows * gain)


def _gap_on(sample: Sample, problem: Subproblem, point: Floats) -> Gap | None:
    """Solve the sample's own problem from the model, and take off what that gains by fitting the sample's noise."""
    if sample.is_whole:
        return _solved(sample, problem, point, None)
    head, sketch = problem.sketch.head, problem.sketch
    rarest = np.bincount(sample.rows.codes).min(
        initial=len(sample.rows), where=np.bincount(sample.rows.codes) > 0
    )
    if sketch.rank < head or sketch.shared or rarest < _FEWEST_ROWS * sample.coordinates.dense:
        return None
    return _solved(
        sample, problem._replace(l1=problem.l1[:head], l2=problem.l2[:head]), point[:head], point[head:]
    )


def _solved(sample: Sample, problem: Subproblem, start: Floats, held: Floats | None) -> Gap | None:
    """`held` are the weights after the head, which a part of the data cannot judge; None for all of the data."""
    objective, size = problem.objective, len(start)

    def whole(point: Floats) -> Floats:
        return point if held is None else np.vstack([point, held])

    def derivatives(search: Search) -> Derivatives:
        found = sample.derivatives(objective, whole(search.proposal), search.wanted(problem), search.width)
        if curvature := found.curvature:  # A view would keep the sums of every slot alive.
            found.curvature = replace(
                curvature, diagonal=curvature.diagonal[:size].copy(), cross=curvature.cross[:size].copy()
            )
        return replace(found, gradient=found.gradient[:size].copy())

    def value(point: Floats) -> float:
        losses = objective.weights(sample.rows) @ sample.measure_losses(objective, whole(point))
        return float(np.mean(losses / objective.weights(sample.rows).sum() + problem.penalty(point)))

    search, first = Search.start(start), np.nan
    for _ in range(_MOST_PASSES):
        search = advanced(problem, search, derivatives(search))
        now = value(search.point) if objective.loss.has_kink else float(np.mean(search.value(problem)))
        first = now if np.isnan(first) else first
        least = now - float(np.mean(search.gap + search.slack))
        gain = max(objective.baseline - least, 1e-6 * objective.baseline)
        if search.has_converged(
            problem, max(0.1 * (first - now) / gain, 0.01 if problem.is_newton else 0.001)
        ):
            break
    else:
        return Gap((first - now) / gain, 0.0, False) if held is None and np.isfinite(first) else None
    if held is None:
        return Gap((first - least) / gain, 0.0, True)
    optimism, spread = _optimism(sample, problem, search, whole(search.point))
    gap, gain = first - least - optimism, max(gain - optimism, 1e-6 * objective.baseline)
    error = np.sqrt(spread**2 * (1 + 2 * max(gap, 0) / max(optimism, 1e-300)))
    return Gap(max(gap, 0) / gain, float(error) / gain, not len(held))


def _optimism(sample: Sample, problem: Subproblem, search: Search, point: Floats) -> tuple[float, float]:
    """The mean and the spread of what a sample gains over all the data: half the trace of H^-1 J (Takeuchi, 1976)."""
    assert search.curvature is not None
    objective, outputs = problem.objective, point.shape[1]
    mass = objective.weights(sample.rows).sum()

    def summed(tiles: Numbered) -> Floats:
        noise = Curvature.zeros(point, sample.coordinates.dense, problem.sketch)
        for _, tile in tiles:
            unseen = np.maximum(1 - 1 / sample.stands_for[tile.codes], 0)
            weights = objective.weights(tile) / mass * np.sqrt(unseen)
            slopes = objective.differentiate(tile.codes, tile.times(point), weights, search.width).slopes
            noise.add(tile, np.square(slopes), problem.sketch)
        return noise.settle().head

    noise = sum(sample.in_lanes(summed, sums_bytes(point, problem.sketch)))
    free = (search.point != 0) | (problem.l1 == 0)
    inverse = Preconditioner(search.curvature, problem.l2, free).inverse
    assert inverse is not None
    ratio = inverse @ noise
    # Each output has its own objective, of which the mean counts; or they share one, and one output is redundant.
    share = (outputs - 1) / outputs if objective.coupled else 1 / outputs
    return share * np.einsum("kii->", ratio) / 2, np.sqrt(share * np.einsum("kij,kji->", ratio, ratio) / 2)
