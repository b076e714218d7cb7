"""Epochs of SGD, behind the solver interface."""

import contextlib
import math
from collections.abc import Generator
from dataclasses import replace

import numpy as np

from fastsgd.core.errors import option
from fastsgd.render.progress import Progress
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.position import Position, Records, TrialState
from fastsgd.solve.problem import Problem, Trial
from fastsgd.solve.sgd.round import run_rounds
from fastsgd.solve.sgd.state import TOTALS
from fastsgd.stream.executors.base import Executor

# No loss here starts above 1, so a mean this large over a whole round is no passing excursion.
_DIVERGED_LOSS = 1e4


class SGDSolver:
    def __init__(self, problem: Problem, executor: Executor, threads: int, progress: Progress) -> None:
        self._problem, self._executor, self._progress = problem, executor, progress
        trials = tuple(replace(trial, memory=None) for trial in problem.trials)  # Workers have no use for it.
        self._shared = executor.share(replace(problem, trials=trials), threads)

    def begin(self, position: Position) -> Position:
        plan = self._problem.plan
        done = position.epoch * plan.rows + plan.start(position.buffer)
        self._progress.stage("Training", self._problem.epochs * plan.rows, done)
        return position

    def find_running(self, position: Position) -> list[int]:
        running = [at for at, trial in enumerate(position.trials) if not trial.stopped]
        return running if position.epoch < self._problem.epochs else []

    def make_pass(self, position: Position) -> Generator[Position, None, tuple[Position, Records]]:
        problem, plan = self._problem, self._problem.plan
        self._progress.name = f"Epoch {position.epoch + 1}/{problem.epochs}"
        while position.buffer < plan.buffers and (running := self.find_running(position)):
            states = [position.trials[at].state for at in running]
            tallies = [state.tally.copy() for state in states]
            rounds = run_rounds(
                problem, self._shared, running, states, position.epoch, position.buffer, self._executor
            )
            with contextlib.closing(rounds):
                for done in rounds:
                    checked = {
                        at: self._check(position, at, then) for at, then in zip(running, tallies, strict=True)
                    }
                    tallies = [state.tally.copy() for state in states]
                    self._progress.advance(
                        plan.start(done) - plan.start(position.buffer), min(map(_mean_loss, tallies))
                    )
                    yield (position := position.updated(checked, buffer=done))
                    if self.find_running(position) != running:
                        break

        records, cleared = {}, {}
        for at in self.find_running(position):
            trial = position.trials[at]
            tally = trial.state.tally.copy()
            records[at] = {"rows": int(tally[ws.ROWS]), "loss": _mean_loss(tally)}
            if not position.epoch:
                position = replace(position, missing=int(tally[ws.MISSING]), refused=int(tally[ws.REFUSED]))
            tally[TOTALS] = 0
            cleared[at] = replace(trial, state=replace(trial.state, tally=tally))
        return position.updated(cleared), records

    def _check(self, position: Position, at: int, before: np.ndarray) -> TrialState:
        """Stop a trial that has diverged since its tally stood at `before`."""
        trial, counts = position.trials[at], self._problem.counts
        state = trial.state
        loss = _mean_loss(state.tally - before)
        if loss <= _DIVERGED_LOSS and np.isfinite(state.cells[: state.shape.head, 0]).all():
            return trial
        size = (
            state.tally[ws.PEAK] * state.shape.dense**0.5
            + counts.largest * (counts.nonzeros / counts.rows) ** 0.5
        )
        failure = describe_divergence(self._problem.trials[at], position.epoch, loss, max(1.0, size))
        return replace(trial, stopped=True, failure=failure)


def _mean_loss(tally: np.ndarray) -> float:
    return float(tally[ws.LOSS] / tally[ws.MASS]) if tally[ws.MASS] else 0.0


def describe_divergence(trial: Trial, epoch: int, loss: float, size: float = 1.0) -> str:
    """`size` bounds the length of a row as the kernel sees it."""
    step = trial.updater.step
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
