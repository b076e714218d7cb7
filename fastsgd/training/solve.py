"""Running each solver in turn, with a record of every pass."""

import contextlib
import copy
from collections.abc import Callable, Generator
from dataclasses import replace

from fastsgd.solve.lbfgs.solver import LBFGSSolver
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.position import Best, Position, Records, Solver, TrialState, read_linear
from fastsgd.solve.problem import Problem, Trial
from fastsgd.solve.sgd.solver import SGDSolver
from fastsgd.training.checkpoint import Checkpoint
from fastsgd.training.heap import release_between_rounds
from fastsgd.training.options import Callback, Options
from fastsgd.training.scan import Context
from fastsgd.training.validation import Validation, ranking


def solve(
    problem: Problem,
    sample: Sample,
    start: Position,
    validation: Validation | None,
    checkpoint: Checkpoint,
    options: Options,
    context: Context,
    release: Callable[[], None],
) -> Position:
    """In the position that this gives, every trial that has not diverged has its `ending`.

    `release` gives back the memory that the passes so far have freed.
    """
    solvers: list[Solver] = [
        SGDSolver(problem, context.executor, context.budget.threads, context.progress),
        LBFGSSolver(problem, sample, context.executor, context.budget, context.progress, not options.quiet),
    ]
    with contextlib.closing(
        _positions(problem, solvers, start, validation, options.callback, release)
    ) as positions:
        return checkpoint.follow(release_between_rounds(positions, release, context.budget))


def _positions(
    problem: Problem,
    solvers: list[Solver],
    position: Position,
    validation: Validation | None,
    callback: Callback | None,
    release: Callable[[], None],
) -> Generator[Position, None, None]:
    """Yield every point that the run can go on from."""
    yield position
    for solver in solvers:
        yield (position := _validate_grown(problem, solver.begin(position), validation))
        while solver.find_running(position):
            release()
            position, records = yield from solver.make_pass(position)
            yield (position := _close_pass(problem, position, records, validation))
            for at in records if callback else ():
                callback(
                    position.trials[at].history[-1] | ({"trial": at} if len(position.trials) > 1 else {})
                )  # type: ignore[misc]


def _validate_grown(problem: Problem, position: Position, validation: Validation | None) -> Position:
    """The last record must be that of the model, whose weights may have grown since the pass."""
    grown = {at: own for at, own in enumerate(position.trials) if own.growth}
    if validation is None or not grown:
        return position
    models = [(problem.trials[at].settings, read_linear(problem, at, own)) for at, own in grown.items()]
    for (at, own), measures in zip(list(grown.items()), validation.measure(models), strict=True):
        grown[at] = replace(own, history=(*own.history[:-1], own.history[-1] | measures))
    return position.updated(grown)


def _close_pass(
    problem: Problem, position: Position, records: Records, validation: Validation | None
) -> Position:
    closed, measures = {}, [{}] * len(records)  # type: ignore[var-annotated]
    if validation is not None and records:
        measures = validation.measure(
            [(problem.trials[at].settings, read_linear(problem, at, position.trials[at])) for at in records]
        )
    for (at, record), more in zip(records.items(), measures, strict=True):
        own = position.trials[at]
        history = (*own.history, {"epoch": position.epoch + 1, **record, **more})
        closed[at] = _with_patience(problem.trials[at], replace(own, history=history))
    return position.updated(closed, epoch=position.epoch + 1, buffer=0)


def _with_patience(trial: Trial, own: TrialState) -> TrialState:
    if trial.settings.patience is None:
        return own
    epoch = len(own.history)
    _, [score] = ranking(own.history[-1:], by_loss=trial.objective.loss.ranks_models)
    if own.best is None or score < own.best.score:
        return replace(own, best=Best(epoch, score, copy.deepcopy(own.state)))
    return replace(own, stopped=epoch - own.best.epoch >= trial.settings.patience)
