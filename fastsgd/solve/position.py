"""Where a run stands, and the interface of the solvers that move it on."""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from fastsgd.model.linear import Linear
from fastsgd.solve.growth import Growth
from fastsgd.solve.lbfgs.search import Search
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.objective.weights import to_linear
from fastsgd.solve.problem import Problem
from fastsgd.solve.sgd.state import State

Records = dict[int, dict[str, Any]]  # of one pass, by trial
# Why training ended: the passes asked for or allowed were made, validation ceased to gain, the gap was within
# `tol`, further passes would gain too little on new rows, or `memory` had no room for them.
Reason = Literal["epochs", "patience", "tol", "gain", "memory"]


class Best(NamedTuple):
    """The epoch with the best validation so far."""

    epoch: int
    score: float
    state: State


class Ending(NamedTuple):
    """Why a trial ended, and how near the optimum."""

    reason: Reason = "epochs"
    gap: float | None = None
    measured_on: str | None = None
    least: float = 0.0  # what the gap is known to exceed, where it is unknown
    shortage: float = 0.0  # bytes that finishing passes lacked


class Iterate(NamedTuple):
    """Where the finishing passes stand."""

    coordinates: Coordinates
    search: Search
    shortage: float = 0.0  # bytes that they lack to move every weight


@dataclass(frozen=True)
class TrialState:
    state: State
    history: tuple[dict[str, Any], ...] = ()
    best: Best | None = None
    stopped: bool = False  # whether it takes no more epochs
    failure: str | None = None  # why it diverged
    iterate: Iterate | None = None
    ending: Ending | None = None
    growth: Growth | None = None  # of the weights that SGD has left


@dataclass(frozen=True)
class Position:
    """Where a run stands between two rounds, which a checkpoint saves. It holds until the next round ends."""

    epoch: int  # passes made, of any solver
    buffer: int
    trials: tuple[TrialState, ...]
    missing: int = 0  # values, in the first epoch
    refused: int = 0  # how often in that epoch a new slot found no room

    def updated(self, trials: Mapping[int, TrialState], **changes: Any) -> "Position":
        return replace(
            self, trials=tuple(trials.get(*numbered) for numbered in enumerate(self.trials)), **changes
        )


class Solver(Protocol):
    def begin(self, position: Position) -> Position:
        """Take over from the solver before, or from a checkpoint."""

    def find_running(self, position: Position) -> list[int]:
        """List the trials that want another pass."""

    def make_pass(self, position: Position) -> Generator[Position, None, tuple[Position, Records]]:
        """Yield the positions within the rest of a pass, and return the one after it, with each trial's record."""


def read_weights(problem: Problem, at: int, trial: TrialState) -> NDArray[np.float64]:
    """Give a trial's packed weights as they stand, whichever solver has moved them last."""
    updater, state = problem.trials[at].updater, trial.state
    # A row's curvature is about a third of its loss.
    curvature = np.clip(trial.history[0]["loss"] / 3 if trial.history else np.inf, 1e-4, 0.1)
    weights = state.read_weights(updater.rule, curvature * problem.squares * problem.past.rows_seen)
    weights = updater.objective.centre(weights)
    if trial.growth:
        trial.growth.apply(weights, 2 * state.shape.dense)
    if trial.iterate:
        rows = trial.iterate.coordinates.find_rows(state.index)
        weights[rows] = trial.iterate.search.point
        if rule := problem.trials[at].intercept:
            rule.apply(weights, rows, state, 1 - problem.past.own_share)
    return weights


def read_linear(problem: Problem, at: int, trial: TrialState) -> Linear:
    shift = problem.trials[at].objective.shift
    return to_linear(read_weights(problem, at, trial), trial.state.slots, problem.scaling, shift)
