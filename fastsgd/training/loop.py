"""The epoch loop: rounds over buffers, a record for each epoch, and the reasons to stop."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastsgd.errors import option
from fastsgd.kernels import workspace as ws
from fastsgd.model.linear import Linear
from fastsgd.render.progress import Progress
from fastsgd.settings import Settings
from fastsgd.training.job import Job, Trial
from fastsgd.training.learner import State, to_linear
from fastsgd.training.position import Best, Course, Position
from fastsgd.training.rounds import Rounds
from fastsgd.training.validation import Validation, ranking
from fastsgd.transforms.scaling import Scaling

# No loss here starts above 1, so a mean this large over a whole buffer is no passing excursion.
_DIVERGED_LOSS = 1e4


def linear_of(job: Job, trial: Trial, states: Sequence[State], scaling: Scaling) -> Linear:
    """Learning from a share of the negatives raises the odds by its inverse, which the intercept takes back."""
    shift = math.log(trial.settings.negative_rate)
    return to_linear(trial.learners[0].rule, job.work.shape, scaling, states, shift)


def mean_loss(states: Sequence[State], before: Sequence[State] = ()) -> float:
    loss, mass = sum(state.tally[[ws.LOSS, ws.MASS]] for state in states) - sum(  # type: ignore[misc]
        state.tally[[ws.LOSS, ws.MASS]] for state in before
    )
    return float(loss / mass) if mass else 0.0


def divergence(trial: Trial, step: float, epoch: int, loss: float, size: float = 1.0) -> str:
    """`size` bounds the length of a row as the kernel sees it."""
    shown = f"the loss reached {loss:.3g}" if _DIVERGED_LOSS < loss < np.inf else "the numbers overflowed"
    # A loss that is bounded in slope grows in proportion to the step; others grow without limit.
    smaller = step / (10 ** math.ceil(math.log10(loss)) if _DIVERGED_LOSS < loss < 1e12 else 100)
    if not trial.settings.scale:  # Where the loss has curvature, a step past 2 / size^2 overshoots.
        smaller = min(smaller, 1 / size**2)
    scale = "" if trial.settings.scale else f", or leave out {option('scale', False)}"
    return (
        f"Training diverged in epoch {epoch + 1} with a step size of {step:g}: {shown}. "
        f"Try {option('learning_rate', float(f'{min(smaller, 0.01):.1g}'))}{scale}."
    )


class Loop:
    """`position` is always a point that the run can go on from."""

    def __init__(
        self,
        job: Job,
        position: Position,
        rounds: Rounds,
        validation: Validation | None,
        callback: Callable[[dict[str, Any]], object] | None,
        progress: Progress,
    ) -> None:
        self.position = position
        self._job, self._rounds, self._validation = job, rounds, validation
        self._callback, self._progress = callback, progress

    def run(self, reached: Callable[[Position], None]) -> Position:
        """`reached` is called at each new position."""
        work, self._reached = self._job.work, reached
        done = self.position.epoch * work.plan.rows + work.plan.start(self.position.buffer)
        self._progress.stage("Training", work.epochs * work.plan.rows, done)
        while self.position.epoch < work.epochs and self.position.running:
            if self.position.buffer < work.plan.buffers:
                self._progress.name = f"Epoch {self.position.epoch + 1}/{work.epochs}"
                self._learn()
            else:
                self._close_epoch()
        return self.position

    def _learn(self) -> None:
        """Go on to the end of the epoch, or until a trial diverges."""
        job, running, epoch = self._job, self.position.running, self.position.epoch
        learners = [
            replace(learner, step=self.position.courses[at].step)
            for at in running
            for learner in job.trials[at].learners
        ]
        outputs = len(learners) // len(running)
        states = [state for at in running for state in self.position.courses[at].states]
        steps = self._rounds.run(learners, (self.position.buffer, states, self.position.scaling), epoch)
        with contextlib.closing(steps):
            for buffer, states, scaling in steps:
                courses = list(self.position.courses)
                for number, at in enumerate(running):
                    new = tuple(states[number * outputs : (number + 1) * outputs])
                    courses[at] = self._checked(job.trials[at], courses[at], new)
                rows = job.work.plan.start(buffer) - job.work.plan.start(self.position.buffer)
                self.position = replace(self.position, buffer=buffer, scaling=scaling, courses=tuple(courses))
                self._progress.advance(rows, min(mean_loss(courses[at].states) for at in running))
                if self.position.running != running:
                    return
                self._reached(self.position)

    def _checked(self, trial: Trial, course: Course, states: tuple[State, ...]) -> Course:
        loss, head = mean_loss(states, course.states), self._job.work.shape.head
        if loss <= _DIVERGED_LOSS and all(np.isfinite(state.table[:head, 0]).all() for state in states):
            return replace(course, states=states)
        job = self._job
        size = (
            states[0].tally[ws.PEAK] * job.work.shape.dense**0.5
            + job.survey.largest * (job.survey.nonzeros / job.survey.rows) ** 0.5
        )
        failure = divergence(trial, course.step, self.position.epoch, loss, max(1.0, size))
        return replace(course, stopped=True, failure=failure)

    def _close_epoch(self) -> None:
        position, job = self.position, self._job
        courses, running = list(position.courses), position.running
        records = [
            {
                "epoch": position.epoch + 1,
                "rows": int(courses[at].states[0].tally[ws.ROWS]),
                "loss": mean_loss(courses[at].states),
            }
            for at in running
        ]
        if self._validation is not None:
            models = [
                (
                    job.trials[at].settings,
                    linear_of(job, job.trials[at], courses[at].states, position.scaling),
                )
                for at in running
            ]
            for record, measured in zip(records, self._validate(self._validation, models), strict=True):
                record |= measured
        missing = position.missing if position.epoch else int(courses[running[0]].states[0].tally[ws.MISSING])
        for at, record in zip(running, records, strict=True):
            states = tuple(state.with_totals_cleared() for state in courses[at].states)
            course = replace(courses[at], states=states, history=(*courses[at].history, record))
            courses[at] = self._with_patience(job.trials[at], course, position.scaling)
        self.position = Position(position.epoch + 1, 0, position.scaling, tuple(courses), missing)
        self._reached(self.position)
        for at, record in zip(running, records, strict=True) if self._callback else ():
            assert self._callback is not None
            self._callback({**record, "trial": at} if len(job.trials) > 1 else dict(record))

    def _validate(
        self, validation: Validation, models: list[tuple[Settings, Linear]]
    ) -> list[dict[str, Any]]:
        if validation.feed is self._job.feed:
            return self._rounds.near_data(validation.measure, models)
        return validation.measure(models)

    def _with_patience(self, trial: Trial, course: Course, scaling: Scaling) -> Course:
        if trial.settings.patience is None:
            return course
        epoch = len(course.history)
        _, [score] = ranking(course.history[-1:], by_loss=trial.settings.loss != "perceptron")
        if course.best is None or score < course.best.score:
            return replace(course, best=Best(epoch, score, course.states, scaling))
        return replace(course, stopped=epoch - course.best.epoch >= trial.settings.patience)
