"""From a finished trial to a model."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsgd.core.errors import DivergenceError, warn
from fastsgd.diagnose.hints import hint
from fastsgd.diagnose.verdict import objections, useless_columns
from fastsgd.model.fitted import Fitted
from fastsgd.model.model import Model
from fastsgd.model.seen import Seen
from fastsgd.solve.base import Ending, Position, Setup, Solver
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.sgd.solver import divergence
from fastsgd.stream.reading.budget import Budget
from fastsgd.training.training_set import TrainingSet


class Result(NamedTuple):
    fitted: Fitted
    warnings: list[str]

    def model(self) -> Model:
        """Hand the model over, with the warnings that it has earned."""
        for message in self.warnings:
            warn(message)
        return Model(self.fitted)


def outcome(
    data: TrainingSet,
    setup: Setup,
    solver: Solver,
    position: Position,
    at: int,
    sample: Sample | None,
    seen: Seen,
    budget: Budget,
) -> Result | DivergenceError:
    """The model is judged on the `sample`, if one is given."""
    trial, end, plan = setup.trials[at], position.trials[at], setup.plan
    if end.failure is not None:
        return DivergenceError(end.failure)
    states, scaling = (end.best.states, end.best.scaling) if end.best else (end.states, position.scaling)
    epoch = end.best.epoch if end.best else len(end.history)
    linear = solver.weights(trial, states, scaling)
    if end.iterate is not None:
        linear = end.iterate.linear(trial.objective)
        states = solver.moved_to(trial, states, linear, scaling)
    if not linear.is_finite:
        return DivergenceError(divergence(trial, end.step, epoch - 1, math.inf))
    settings = replace(trial.settings, learning_rate=end.step).to_json()
    if settings["tol"] is not None:  # `epochs` was only a limit.
        settings["epochs"] = epoch
    settings["validation"] = setup.selection.held_out or None
    if settings["patience"] and not settings["validation"] and settings["schedule"] != "linear":
        settings |= {"patience": None, "epochs": epoch}  # The same model, without the validation data.
    targets, ending = data.targets, end.ending or Ending()
    training = {
        "rows": data.counts.rows,
        "positives": None
        if targets.classes.positive is None
        else int(targets.counts[targets.numbers == 1].sum()),
        "rows_seen": setup.rows_seen,
        "missing_values": position.missing,
        "skipped_rows": data.counts.skipped,
        "kept_epoch": epoch,
        "convergence": {"gap": ending.gap, "measured_on": ending.measured_on, "passes": len(end.history)},
        "finishing_passes": max(0, len(end.history) - setup.epochs),
        "useless": useless_columns(setup.features, trial, linear, sample) if sample else [],
        "hint": hint(setup.features, trial, linear, sample) if sample else {},
        "chosen": list(trial.chosen),
        "plan": {
            "route": plan.route,
            "buffers": plan.buffers,
            "buffer_rows": plan.buffer_rows,
            "lanes": plan.lanes * (setup.workers or 1),
            "workers": setup.workers,
        },
    }
    arrays = solver.arrays(states)
    fitted = Fitted(
        setup.features,
        targets.classes,
        linear,
        scaling,
        arrays["state"],
        arrays["clocks"],
        settings,
        list(end.history),
        training,
        data.names,
        slot_factors=arrays.get("slot_factors", np.empty(0, np.float32)),
        whitening={name: array for name, array in arrays.items() if name.startswith("whitening/")},
    )
    found = objections(fitted, trial, ending, sample, budget) if sample else []
    used = linear.sparse.any(axis=0) | (setup.features.kind == "indexed")
    linear = replace(linear, sparse=linear.sparse[:, used], slots=linear.slots[used])
    fitted = replace(
        fitted,
        linear=linear,
        seen=seen,
        field_means=np.zeros((len(linear.offset), len(setup.features.fields))),
    )
    return Result(fitted, found)
