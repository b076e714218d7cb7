"""From a finished trial to a model."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DivergenceError
from fastsgd.model.effects import fill_unseen_levels, measure_fields
from fastsgd.model.fitted import Fitted
from fastsgd.model.seen import Seen
from fastsgd.solve.memory import Hessian
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.objective.weights import sort_slots, to_linear
from fastsgd.solve.position import Ending, Position, TrialState, read_weights
from fastsgd.solve.problem import Problem, Trial
from fastsgd.solve.sgd.solver import describe_divergence
from fastsgd.solve.sgd.state import CLOCKS, State
from fastsgd.training.origin import RunOrigin
from fastsgd.training.past import pool_classes
from fastsgd.training.remembering import remember_curvature, remember_gradient
from fastsgd.training.scan import TrainingSet


def finalise(
    data: TrainingSet, problem: Problem, sample: Sample, end: Position, at: int, origin: RunOrigin
) -> Fitted | DivergenceError:
    trial, own, plan, features = problem.trials[at], end.trials[at], problem.plan, problem.features
    if own.failure is not None:
        return DivergenceError(own.failure)
    epoch, own = (own.best.epoch, replace(own, state=own.best.state)) if own.best else (len(own.history), own)
    weights, state, ending = read_weights(problem, at, own), own.state, own.ending or Ending()
    if not np.isfinite(weights).all():
        return DivergenceError(describe_divergence(trial, epoch - 1, math.inf))
    held = remember_gradient(trial, own, weights) if trial.objective.l1 else None
    if own.iterate or own.growth or state.far.any():
        state.place_weights(trial.updater, weights)
    hessian = remember_curvature(problem, trial, sample, state, weights)
    # The memory budget has no room for both kinds of weights beside the work before this, or after it.
    linear = to_linear(weights, state.slots, problem.scaling, trial.objective.shift)
    del weights
    if not linear.is_finite:
        return DivergenceError(describe_divergence(trial, epoch - 1, math.inf))
    if features.calendar:
        is_curved = hessian.diagonal[2 * state.shape.dense + 1 :].any(axis=1)
        fill_unseen_levels(features, linear, np.append(state.slots[is_curved], sample.rows.slots))
    targets, earlier = data.targets, origin.earlier

    means, variances = measure_fields(features, linear, sample.rows, earlier, problem.past.own_share)
    training = {
        "rows": data.counts.rows,
        "positives": None
        if targets.classes.positive is None
        else int(targets.counts[targets.numbers == 1].sum()),
        "rows_seen": problem.past.rows_seen,
        "class_shares": pool_classes(targets, problem.past, earlier).tolist(),
        "mean_weight": trial.units.mean_weight,
        "row_evidence": trial.evidence,
        "repeated_rows": round(problem.past.repeats.share * data.counts.rows),
        "missing_values": end.missing,
        "skipped_rows": data.counts.skipped,
        "kept_epoch": epoch,
        "convergence": {"gap": ending.gap, "measured_on": ending.measured_on, "passes": len(own.history)},
        "finishing_passes": max(0, len(own.history) - problem.epochs),
        "stopped": ending.reason,
        "field_variances": variances,
        "left_out": list(data.left_out),
        "chosen": list(trial.chosen),
        "plan": {
            "route": plan.route,
            "buffers": plan.buffers,
            "buffer_rows": plan.buffer_rows,
            "lanes": plan.lanes * plan.readers,
            "workers": plan.readers if plan.on_cluster else None,
        },
    }
    seen = earlier.carry_seen(features, problem.scaling) if earlier else Seen()
    return Fitted(
        features,
        targets.classes,
        linear,
        means,
        problem.scaling,
        _state_arrays(problem, trial, state, hessian, held),
        _state_settings(problem, trial, own, epoch),
        list(own.history),
        training,
        Seen.of(features, problem.scaling, sample.rows, seen),
        data.names,
        earlier.threshold if earlier else 0.0,
    )


def _state_settings(problem: Problem, trial: Trial, own: TrialState, epoch: int) -> dict[str, Any]:
    """State the settings that make this model again."""
    settings = trial.settings.to_json() | {"validation": problem.selection.held_out or None}
    if own.ending and own.ending.reason in ("gain", "memory") and "tol" in trial.chosen:
        settings |= {"tol": None, "epochs": None if own.iterate or own.growth or trial.memory else epoch}
    elif settings["tol"] is not None:  # `epochs` was only a limit.
        settings["epochs"] = epoch
    if settings["patience"] and not settings["validation"] and settings["schedule"] != "linear":
        settings |= {"patience": None, "epochs": epoch}  # The same model, without the validation data.
    for name, part in (("word_ngrams", "words"), ("char_ngrams", "characters")):
        if len(values := {getattr(ngrams, part) for ngrams in problem.features.ngrams}) == 1:
            settings[name] = list(value) if isinstance(value := values.pop(), tuple) else value
    return settings


def _state_arrays(
    problem: Problem, trial: Trial, state: State, hessian: Hessian, held: NDArray[np.float32] | None
) -> dict[str, Any]:
    """Give what training needs to go on, with the slots in the order of the model's."""
    first, order = 2 * state.shape.dense + 1, sort_slots(state.slots)
    rows = state.shape.pack(np.arange(len(state.cells), dtype=np.uint32))
    memory = {"memory/diagonal": hessian.diagonal} | ({} if held is None else {"memory/gradient": held})
    for array in (rows, *memory.values()) if len(order) else ():
        array[first:] = array[first:].take(order, axis=0)
    return {
        "optimizer/state": state.take_cells(rows),
        "optimizer/clocks": state.tally[CLOCKS].copy(),
        "optimizer/fields": state.fields.take(order),
        **memory,
        "memory/correlations": hessian.correlations,
        **problem.past.fingerprints.to_arrays(),
        **(problem.whitening.to_arrays() if problem.whitening and trial.updater.mixing else {}),
    }
