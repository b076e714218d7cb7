"""From a finished course to a model, and the warnings that it has earned."""

import math
from dataclasses import replace

import numpy as np

from fastsgd.errors import DivergenceError, option, warn
from fastsgd.losses import LOSSES
from fastsgd.model.fitted import Fitted
from fastsgd.training.calibration import training_sample
from fastsgd.training.job import Job, Trial
from fastsgd.training.learner import CLOCKS, pack
from fastsgd.training.loop import divergence, linear_of
from fastsgd.training.position import Position


def fitted_of(job: Job, position: Position, at: int) -> Fitted:
    trial, course, plan = job.trials[at], position.courses[at], job.work.plan
    if course.failure is not None:
        raise DivergenceError(course.failure)
    states, scaling = (
        (course.best.states, course.best.scaling) if course.best else (course.states, position.scaling)
    )
    epoch = course.best.epoch if course.best else len(course.history)
    linear = linear_of(job, trial, states, scaling)
    if not all(
        np.isfinite(each).all() for each in (linear.numeric, linear.indicator, linear.sparse, linear.offset)
    ):
        raise DivergenceError(divergence(trial, course.step, epoch - 1, math.inf))
    settings = replace(trial.settings, learning_rate=course.step).to_json()
    settings["validation"] = job.work.selection.held_out or None
    if settings["patience"] and not settings["validation"] and settings["schedule"] != "linear":
        settings |= {"patience": None, "epochs": epoch}  # The same model, without the validation data.
    census = job.census
    training = {
        "rows": job.survey.rows,
        "positives": None
        if census.classes.positive is None
        else int(census.counts[census.numbers == 1].sum()),
        "rows_seen": job.rows_seen,
        "missing_values": position.missing,
        "skipped_rows": job.survey.skipped,
        "kept_epoch": epoch,
        "chosen": list(trial.chosen),
        "plan": {
            "route": plan.route,
            "buffers": plan.buffers,
            "buffer_rows": plan.buffer_rows,
            "lanes": plan.lanes * (job.work.workers or 1),
            "workers": job.work.workers,
        },
    }
    tables = [pack(job.work.shape, state.table[:, :3]) for state in states]
    return Fitted(
        job.features,
        census.classes,
        linear,
        scaling,
        (tables[0][None] if len(tables) == 1 else np.stack(tables)).astype(np.float32, copy=False),
        np.stack([state.tally[CLOCKS] for state in states]),
        settings,
        list(course.history),
        training,
        job.names,
    )


def loses_to_constant(job: Job, trial: Trial, fitted: Fitted) -> tuple[float, float]:
    """The model's loss and the best constant's, on a sample of the training rows."""
    sample = training_sample(job.feed, job.work, job.sample_rows)
    margins = fitted.linear.score(sample).margins - math.log(trial.settings.negative_rate)
    signs = np.transpose([learner.signs for learner in trial.learners])[sample.codes]
    weights = (trial.learners[0].factors * job.census.kept(trial.settings))[sample.codes]
    weights = weights * (sample.weights if len(sample.weights) else 1) + 1e-300
    value = LOSSES[trial.settings.loss].value
    model, constant = (
        np.average(value(signs * each).mean(axis=1), weights=weights)
        for each in (margins, np.array(trial.constants))
    )
    return float(model), float(constant)


def is_suspect(trial: Trial, fitted: Fitted) -> bool:
    """Progressive loss includes the noise of early steps, so it can only raise the question."""
    return 0 < trial.baseline <= fitted.history[fitted.training["kept_epoch"] - 1]["loss"] * (1 + 1e-6)


def warn_of_loss(fitted: Fitted, model: float, constant: float) -> None:
    if model > 1.001 * constant:
        step = float(f"{fitted.settings['learning_rate'] / 10:.1g}")
        warn(
            f"The model is worse than a constant prediction: its training loss is {model:.4g}, against "
            f"{constant:.4g}. Try a smaller step, such as {option('learning_rate', step)}, or more epochs."
        )
