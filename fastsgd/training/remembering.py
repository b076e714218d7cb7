"""The memory of earlier rows: how a run adds its own at the end, and how the next one starts from it."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.model.fitted import Fitted
from fastsgd.solve.gap import measure_slots
from fastsgd.solve.intercept import fit_shift, score_earlier
from fastsgd.solve.kernels.workspace import CLOCK
from fastsgd.solve.memory import (
    Hessian,
    Memory,
    add_hessians,
    head_rows,
    limit_growth,
    limit_pull,
    measure_hessian,
    recall,
)
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.optimizers import OPTIMIZERS, whitens
from fastsgd.solve.position import TrialState
from fastsgd.solve.problem import Past, Problem, Trial, Units
from fastsgd.solve.sgd.state import CLOCKS, State
from fastsgd.solve.sgd.updater import Updater
from fastsgd.training.carrying import Carried
from fastsgd.training.defaults import find_boost

_SHIFT_MARGINS, _NO_DOUBT = 250_000, 1e-4


def remember_curvature(
    problem: Problem, trial: Trial, sample: Sample, state: State, weights: Floats
) -> Hessian:
    """Add the curvature of this run's rows to that of the earlier ones."""
    objective, dense = trial.objective, state.shape.dense
    if not objective.loss.ranks_models:  # The perceptron has none.
        return Hessian(np.zeros(weights.shape, np.float32), np.empty((0, dense + 1, dense + 1)))
    squares = None if sample.is_whole else measure_slots(problem, trial, state)
    hessian = measure_hessian(sample, objective, weights, state.index, roughly=squares is not None)
    if squares is not None:
        # The sample lacks the rare slots, but has the total. Unequal row weights, or another loss, put the squares out.
        slots = hessian.diagonal[2 * dense + 1 :]
        slots[:] = squares * float(slots.sum(dtype=np.float64) / (squares.sum(dtype=np.float64) + 1e-300))
    return add_hessians(trial.memory.hessian, hessian, dense) if trial.memory else hessian


def remember_gradient(trial: Trial, own: TrialState, weights: Floats) -> NDArray[np.float32]:
    """Find the gradient of all the rows' summed loss at each weight that L1 holds at 0, which the weight cannot tell.

    Evidence that was too slight in every run would otherwise never add up.
    """
    state, memory, mass = own.state, trial.memory, trial.objective.mass
    # Under every rule, a weight that stays at 0 sums its steps times its gradients in its third number.
    sums, clock = state.shape.pack(state.cells[:, 2], np.float64), state.tally[CLOCK]
    if memory:
        sums[: len(memory.cells)] -= memory.cells[:, 2]
    sums[2 * state.shape.dense + 1 :] /= trial.updater.rule.sparse_ratio
    gradient = sums * (mass / trial.units.own / (clock - (memory.clock if memory else 0) or np.inf))
    if memory:
        known = slice(len(memory.point))
        gradient[known] += memory.gradient + memory.hessian.diagonal * (weights[known] - memory.point)
    if own.iterate and np.isfinite(own.iterate.search.loss).all():
        gradient[own.iterate.coordinates.find_rows(state.index)] = own.iterate.search.gradient * mass
    return np.where(weights == 0, gradient, 0).astype(np.float32)


def restore_optimizer(
    state: State, updater: Updater, earlier: Fitted, carried: Carried, fading: float
) -> None:
    """Another optimizer than the earlier one starts afresh, as does one whose sparse steps have changed."""
    before, known = earlier.settings, len(carried.cells)
    was_whitened = whitens(before["optimizer"], before["alpha"] * before["l1_ratio"])
    was = (
        type(OPTIMIZERS[before["optimizer"]]),
        was_whitened,
        1 if was_whitened else find_boost(earlier.features),
    )
    if was != (type(updater.rule), bool(updater.mixing), updater.boost):
        return
    cells = state.shape.pack(state.cells)
    cells[:known], state.tally[CLOCKS] = carried.cells, earlier.state["optimizer/clocks"]
    if fading < 1 and updater.rule.sums_squares:
        cells[:known, 1] = 1 + (cells[:known, 1] - 1) * fading
    state.shape.unpack(cells, state.cells)


def restore_memory(
    state: State, updater: Updater, carried: Carried, past: Past, units: Units, sample: Sample, finishes: bool
) -> Memory:
    """Give the state the earlier weights too. The run `finishes` if passes will weigh its rows against the memory."""
    objective, shape, known = updater.objective, state.shape, len(carried.weights)
    point, share = carried.weights.copy(), past.fading * units.earlier * units.gain
    point[2 * shape.dense] += units.shift - objective.shift
    is_smooth = objective.loss.ranks_models and not objective.loss.has_kink
    if carried.doubt > _NO_DOUBT and objective.fit_intercept and is_smooth:
        # A lost field's spread raised a rare label's rate, by how much only the new rows can tell.
        margins = score_earlier(few := sample.thinned(_SHIFT_MARGINS // objective.outputs), point, state)
        masses = few.weighed(objective).weights(few.rows)
        point[2 * shape.dense] += fit_shift(objective, few.rows.codes, margins, masses, carried.doubt**-2)
    hessian = carried.hessian._replace(diagonal=carried.hessian.diagonal * np.float32(share))
    gradient, weights = carried.gradient * share, np.zeros((shape.packed, shape.outputs))
    weights[:known] = point
    if finishes:  # A slot that this run never meets moves only with the prior and the fading.
        slots = slice(2 * shape.dense + 1, known)
        factors = state.pack_factors(updater)[:known, None] * past.rows_seen
        remembered = point[slots], gradient[slots], hessian.diagonal[slots]
        penalties = objective.l1 * factors[slots], objective.l2 * factors[slots]
        limit_growth(*remembered, *penalties, _find_usual_values(sample, carried.fields))
        weights[slots] = recall(*remembered, *penalties)
        if 2 * (objective.l1 + objective.l2) * past.rows_seen < carried.strength * share:
            head = head_rows(shape.dense)
            limit_pull(
                point, gradient, hessian, head, objective.l1 * factors[head], objective.l2 * factors[head]
            )
    if past.fading < 1 or not np.array_equal(weights, state.read_weights(updater.rule)):
        state.place_weights(updater, weights)
    gradient *= past.repeats.remembered
    np.multiply(hessian.diagonal, np.float32(past.repeats.remembered), out=hessian.diagonal)
    rows = past.rows_seen * (1 - past.own_share) * units.earlier
    found = shape.pack(state.cells)[:known], state.tally[CLOCK]
    return Memory(rows, objective.centre(point), gradient, hessian, *found)


def _find_usual_values(sample: Sample, fields: NDArray[np.uint16]) -> Floats:
    """Give for slots of these fields the size of their scaled values; or one for all, if there are no fields."""
    uses, squares = map(sample.sum_groups, sample.sum_powers(0, 2))
    sizes = np.append(np.sqrt((squares[1:] + 1) / (uses[1:] + 1)), 1)
    return sizes.take(fields if len(fields) else [0], mode="clip")[:, None]
