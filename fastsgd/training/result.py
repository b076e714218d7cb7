"""From a finished trial to a model, and the warnings that it has earned."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastsgd.errors import DivergenceError, option, warn
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Linear
from fastsgd.model.weights import crowding
from fastsgd.reading.budget import Budget
from fastsgd.solvers.base import Position, Setup, Solver
from fastsgd.solvers.sgd.solver import divergence
from fastsgd.training.training_set import Context, TrainingSet
from fastsgd.training.transform import training_sample


def outcome(
    data: TrainingSet, setup: Setup, solver: Solver, position: Position, at: int
) -> Fitted | DivergenceError:
    trial, end, plan = setup.trials[at], position.trials[at], setup.plan
    if end.failure is not None:
        return DivergenceError(end.failure)
    states, scaling = (end.best.states, end.best.scaling) if end.best else (end.states, position.scaling)
    epoch = end.best.epoch if end.best else len(end.history)
    linear = solver.weights(trial, states, scaling)
    if not all(
        np.isfinite(each).all() for each in (linear.numeric, linear.indicator, linear.sparse, linear.offset)
    ):
        return DivergenceError(divergence(trial, end.step, epoch - 1, math.inf))
    settings = replace(trial.settings, learning_rate=end.step).to_json()
    settings["validation"] = setup.selection.held_out or None
    if settings["patience"] and not settings["validation"] and settings["schedule"] != "linear":
        settings |= {"patience": None, "epochs": epoch}  # The same model, without the validation data.
    targets = data.targets
    training = {
        "rows": data.counts.rows,
        "positives": None
        if targets.classes.positive is None
        else int(targets.counts[targets.numbers == 1].sum()),
        "rows_seen": setup.rows_seen,
        "missing_values": position.missing,
        "skipped_rows": data.counts.skipped,
        "kept_epoch": epoch,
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
    return Fitted(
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
    )


def judge(setup: Setup, outcomes: Sequence[Fitted | DivergenceError], context: Context) -> None:
    if not isinstance(fitted := outcomes[0], Fitted):
        return
    # Progressive loss includes the noise of early steps, so it can only raise the question.
    progressive = fitted.history[fitted.training["kept_epoch"] - 1]["loss"]
    if len(outcomes) == 1 and 0 < setup.trials[0].objective.baseline <= progressive * (1 + 1e-6):
        model, constant = context.executor.call(_sample_losses, setup, fitted.linear, context.budget)
        if model > 1.001 * constant:
            step = float(f"{fitted.settings['learning_rate'] / 10:.1g}")
            warn(
                f"The model is worse than a constant prediction: its training loss is {model:.4g}, against "
                f"{constant:.4g}. Try a smaller step, such as {option('learning_rate', step)}, or more epochs."
            )
    if (crowd := crowding(fitted)) and crowd.warning:
        warn(crowd.warning)


def _sample_losses(setup: Setup, linear: Linear, budget: Budget) -> list[float]:
    """The model's loss, and the best constant's."""
    sample, objective = training_sample(setup, budget), setup.trials[0].objective
    return [
        float(np.average(objective.losses(sample, margins), weights=objective.weights(sample) + 1e-300))
        for margins in (linear.score(sample).margins - objective.shift, objective.constants)
    ]
