"""The epoch loop: a solver's steps, a record for each epoch, and the reasons to stop."""

import contextlib
from collections.abc import Generator
from dataclasses import replace
from typing import Any

from fastsgd.features.scaling.dense import Scaling
from fastsgd.render.progress import Progress
from fastsgd.solve.base import Best, Position, Setup, Solver, Trial, TrialState
from fastsgd.training.options import Callback
from fastsgd.training.validation import Validation, ranking


def positions(
    setup: Setup,
    solver: Solver,
    position: Position,
    validation: Validation | None,
    callback: Callback | None,
    progress: Progress,
) -> Generator[Position, None, None]:
    """Every point that the run can go on from, from `position` to the end."""
    plan = setup.plan
    progress.stage(
        "Training", setup.epochs * plan.rows, position.epoch * plan.rows + plan.start(position.buffer)
    )
    yield position
    while position.epoch < setup.epochs and (running := position.running):
        if position.buffer < plan.buffers:
            progress.name, done = f"Epoch {position.epoch + 1}/{setup.epochs}", plan.start(position.buffer)
            with contextlib.closing(solver.steps(position)) as steps:
                for position in steps:
                    loss = min(solver.totals(position.trials[at].states).loss for at in running)
                    progress.advance(plan.start(position.buffer) - done, loss)
                    done = plan.start(position.buffer)
                    yield position
            continue
        position = _close_epoch(setup, solver, position, validation)
        yield position
        announce(position, running, callback)


def announce(position: Position, trials: list[int], callback: Callback | None) -> None:
    """Give the caller the latest record of each of these trials."""
    if callback is not None:
        for at in trials:
            callback(position.trials[at].history[-1] | ({"trial": at} if len(position.trials) > 1 else {}))


def _close_epoch(setup: Setup, solver: Solver, position: Position, validation: Validation | None) -> Position:
    running = {at: position.trials[at] for at in position.running}
    totals = [solver.totals(each.states) for each in running.values()]
    records: list[dict[str, Any]] = [
        {"epoch": position.epoch + 1, "rows": each.rows, "loss": each.loss} for each in totals
    ]
    if validation is not None:
        models = [
            (setup.trials[at].settings, solver.weights(setup.trials[at], each.states, position.scaling))
            for at, each in running.items()
        ]
        records = [record | more for record, more in zip(records, validation.measure(models), strict=True)]
    for (at, each), record in zip(running.items(), records, strict=True):
        closed = replace(each, states=solver.next_epoch(each.states), history=(*each.history, record))
        running[at] = _with_patience(setup.trials[at], closed, position.scaling)
    missing = position.missing if position.epoch else totals[0].missing
    return position.updated(running, epoch=position.epoch + 1, buffer=0, missing=missing)


def _with_patience(trial: Trial, state: TrialState, scaling: Scaling) -> TrialState:
    if trial.settings.patience is None:
        return state
    epoch = len(state.history)
    _, [score] = ranking(state.history[-1:], by_loss=trial.objective.loss.ranks_models)
    if state.best is None or score < state.best.score:
        return replace(state, best=Best(epoch, score, state.states, scaling))
    return replace(state, stopped=epoch - state.best.epoch >= trial.settings.patience)
