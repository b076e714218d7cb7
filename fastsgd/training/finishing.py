"""After the epochs of SGD: measure each trial's gap, and make finishing passes until it is within `tol`."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from fastsgd.solve.base import Ending, Position, Setup, Solver, Trial, TrialState
from fastsgd.solve.gap import measure_gap
from fastsgd.solve.lbfgs.solver import LBFGS, Iterate
from fastsgd.solve.objective.passes import FullPass
from fastsgd.solve.objective.sample import Sample
from fastsgd.stream.plan import Plan
from fastsgd.training.epochs import announce
from fastsgd.training.options import Options
from fastsgd.training.training_set import Context
from fastsgd.training.validation import Validation

_BUFFER_BYTES = 16_000_000  # Stored order needs no room to mix rows in.


def finishing(
    setup: Setup,
    solver: Solver,
    sample: Sample,
    position: Position,
    validation: Validation | None,
    options: Options,
    context: Context,
) -> Generator[Position, None, None]:
    """The positions after each pass. In the last, every trial that has not diverged has its `ending`."""
    sample = sample.over(replace(sample.coordinates, scaling=position.scaling))
    lbfgs = _lbfgs(setup, sample, context)
    begun = {
        at: _begun(setup.trials[at], each, solver, lbfgs, sample, position, options)
        for at, each in enumerate(position.trials)
        if each.failure is None and each.ending is None and each.iterate is None
    }
    if begun:
        yield (position := position.updated(begun))
    while going := {at: each for at, each in enumerate(position.trials) if each.iterate and not each.ending}:
        context.progress.stage(f"Finishing pass {position.epoch + 1 - setup.epochs}", setup.plan.rows)
        iterates = lbfgs.step(
            [(setup.trials[at].objective, each.iterate) for at, each in going.items() if each.iterate]
        )
        records = [
            {"epoch": position.epoch + 1, "rows": each.rows, "loss": float(np.mean(each.search.seen_loss))}
            for each in iterates
        ]
        if validation is not None:
            trials = [setup.trials[at] for at in going]
            models = [
                (trial.settings, each.linear(trial.objective))
                for trial, each in zip(trials, iterates, strict=True)
            ]
            records = [
                record | more for record, more in zip(records, validation.measure(models), strict=True)
            ]
        for (at, each), iterate, record in zip(going.items(), iterates, records, strict=True):
            history = (*each.history, record)
            ending = _ending(setup.trials[at], lbfgs, iterate, len(history), sample.is_whole)
            going[at] = replace(each, iterate=iterate, history=history, ending=ending)
        context.progress.advance(setup.plan.rows, min(record["loss"] for record in records))
        del iterates, each
        yield (position := position.updated(going, epoch=position.epoch + 1))
        announce(position, list(going), options.callback)


def _lbfgs(setup: Setup, sample: Sample, context: Context) -> LBFGS:
    feed, budget, workers = setup.feed, context.budget, setup.workers or 1
    size = min(
        budget.buffer_bytes() // 4,
        _BUFFER_BYTES * max(1, setup.plan.lanes // 2),
        int(feed.rows * feed.row_bytes / workers) + 10**6,
    )
    plan = Plan.make(feed.route, feed.rows, feed.row_bytes, size, 1, max(2, setup.plan.lanes), False, 0)
    full_pass = FullPass(feed, plan, setup.selection, workers, budget.threads)
    room = (budget.working - feed.held_bytes - 2 * size * (not feed.in_memory)) * 0.8 / len(setup.trials)
    return LBFGS(full_pass, sample, context.executor, room)


def _begun(
    trial: Trial,
    state: TrialState,
    solver: Solver,
    lbfgs: LBFGS,
    sample: Sample,
    position: Position,
    options: Options,
) -> TrialState:
    """With its ending, where the sample vouches for the model or no pass may follow; else ready for a pass."""
    settings, objective = trial.settings, trial.objective
    may_go_on = settings.tol is not None and len(state.history) < (settings.epochs or 0)
    # The optimum of new rows alone is not what a continued model aims at, and the perceptron's is zero.
    if (
        options.quiet
        or state.best
        or not objective.loss.ranks_models
        or (options.init and settings.tol is None)
    ):
        return replace(state, ending=Ending())
    linear = solver.weights(trial, state.states, position.scaling)
    if not linear.is_finite:
        return replace(state, ending=Ending())
    has_tail = sample.sketch(sample.outputs).head < sample.coordinates.size
    # The sample lacks some of the far cells, and overstates the others.
    misleads = len(position.scaling.far) > 0 and not sample.is_whole
    gap = (
        None
        if misleads or (may_go_on and (sample.is_whole or has_tail))
        else measure_gap(sample, objective, linear)
    )
    vouched = gap is not None and gap.is_complete and gap.estimate + 2 * gap.error <= (settings.tol or 0)
    ending = Ending.of(gap, sample.is_whole)
    if vouched or not may_go_on:
        return replace(state, ending=ending)
    iterate = lbfgs.start(objective, linear, position.scaling)
    if shortage := lbfgs.shortage(iterate):
        return replace(state, ending=ending._replace(shortage=shortage))
    return replace(state, iterate=iterate)


def _ending(trial: Trial, lbfgs: LBFGS, iterate: Iterate, passes: int, cheap: bool) -> Ending | None:
    """The gap is an estimate, so the aim is below `tol`; and well below it where passes are `cheap`."""
    problem, search, settings = lbfgs.problem(trial.objective, iterate), iterate.search, trial.settings
    done = (
        search.has_converged(
            problem, (settings.tol or 0) / (10 if cheap and not trial.objective.loss.has_kink else 2)
        )
        or search.is_stuck
    )
    if not (done or passes >= (settings.epochs or 0) or lbfgs.shortage(iterate)):
        return None
    gap = search.relative_gap(problem)
    return Ending(gap, "all rows") if np.isfinite(gap) else Ending(shortage=lbfgs.shortage(iterate))
