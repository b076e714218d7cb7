"""The position that a run starts from: its scaling, first states and first steps."""

import numpy as np

from fastsgd.errors import DataError, option, quoted, warn
from fastsgd.model.fitted import Fitted
from fastsgd.optimizers import OPTIMIZERS
from fastsgd.rows import Rows
from fastsgd.training import calibration
from fastsgd.training.job import RAW_LIMIT, Job, Trial
from fastsgd.training.learner import CLOCKS, State, unpack
from fastsgd.training.position import Course, Position
from fastsgd.training.step_search import search_step
from fastsgd.transforms.scaling import Scaling


def first_position(job: Job, init: Fitted | None) -> Position:
    work = job.work
    if not work.scales and job.survey.largest > RAW_LIMIT:
        raise _too_large(job)
    sample = calibration.training_sample(job.feed, work, job.sample_rows)
    if init is None:
        scaling = calibration.first_scaling(job.feed, work, sample, job.survey.largest)
    else:
        scaling = calibration.continued_scaling(init.scaling, work, sample)
    for column in calibration.swamped_columns(scaling, sample) if work.scales and init is None else []:
        values = sample.dense[:, column]
        outlier = values[np.nanargmax(np.abs(values - scaling.centre[column]))]
        warn(
            f"Column {quoted(job.features.dense_names[column])} has one value, {outlier:g}, "
            "so far from the rest that little can be learned from it. If that value is a mistake, make it missing."
        )
    return Position(
        0, 0, scaling, tuple(_first_course(job, trial, scaling, sample, init) for trial in job.trials)
    )


def _too_large(job: Job) -> DataError:
    for load in job.feed.everything(job.work.plan):
        if (found := np.flatnonzero(np.abs(load.rows.values) > RAW_LIMIT)).size:
            row = np.searchsorted(load.rows.indptr, found[:1], "right") - 1
            place = job.place(int(load.numbers(row.astype(np.uint32))[0]))
            return DataError(
                f"{place}: the value {load.rows.values[found[0]]:g} at index {load.rows.indices[found[0]]} "
                f"is too large to train on. Correct it, or leave out {option('scale', False)}."
            )
    return DataError(f"{job.reader.name} changed while in use. Run again once nothing is writing to it.")


def _first_course(job: Job, trial: Trial, scaling: Scaling, sample: Rows, init: Fitted | None) -> Course:
    shape, rule = job.work.shape, trial.learners[0].rule
    states = tuple(State.start(rule, shape, constant) for constant in trial.constants)
    step = trial.learners[0].step
    if not step:
        # One step serves every class, so that it can be stated as a setting.
        tried = list(zip(trial.learners, states, strict=True))[:: -(-len(states) // 4)]
        step = min(search_step(sample, *each, shape, scaling, job.work.plan.batch) for each in tried)
    for output, state in enumerate(states if init else ()):
        assert init is not None
        _continue(state, job, trial, init, output)
    return Course(step, states)


def _continue(state: State, job: Job, trial: Trial, init: Fitted, output: int) -> None:
    """Set a fresh state to an earlier model's. Another optimizer keeps the weights alone."""
    shape, rule, packed = job.work.shape, trial.learners[0].rule, init.state[output]
    earlier = OPTIMIZERS[init.settings["optimizer"]]
    if earlier is rule:
        state.tally[CLOCKS] = init.clocks[output]
    else:
        packed = np.transpose(rule.start(earlier.result(*packed.T)))
    unpack(shape, packed, state.table[:, :3])
    if change := np.log(init.settings["negative_rate"] / trial.settings.negative_rate):
        state.table[shape.intercept, :3] = rule.start(rule.result(*state.table[shape.intercept, :3]) + change)
