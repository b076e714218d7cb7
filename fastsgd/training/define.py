"""Settling the problem from the sample: the slots, the scaling, the plan, the prior, and where each trial starts."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastsgd.core.pool import Pool
from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import measure_squares
from fastsgd.features.scaling.scaling import far_limit
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.objective.derivatives import Derivatives
from fastsgd.solve.objective.passes import FullPass, Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.position import Position, TrialState
from fastsgd.solve.problem import Problem
from fastsgd.stream.dictionary import Folding, merge_dictionary
from fastsgd.stream.feeds import sample_rows
from fastsgd.training import defaults
from fastsgd.training.heap import release_freed_memory
from fastsgd.training.origin import RunOrigin
from fastsgd.training.past import weigh_past
from fastsgd.training.planning import make_plan
from fastsgd.training.redrawing import draw_shuffled
from fastsgd.training.sample import Drawn
from fastsgd.training.scaling import settle_scaling
from fastsgd.training.scan import Context, TrainingSet
from fastsgd.training.slots import size_table
from fastsgd.training.trials import TrialMaker, measure_worth


def define(
    data: TrainingSet, drawn: Drawn, origin: RunOrigin, context: Context
) -> tuple[Problem, Sample, Position]:
    settings, budget, earlier = origin.candidates[0], context.budget, origin.earlier
    data, drawn, most_slots, folding = _settle_slots(data, drawn, origin, context)
    features, targets, outputs = data.features, data.targets, data.footprint.outputs
    helper = context.cleanup.enter_context(Pool(1, "fastsgd-sample"))
    # The prior needs only the sample, so the rows are folded meanwhile, unless the scaling has to read them.
    folded = helper.submit(data.feed.fold, folding)
    if budget.threads == 1 or features.kind != "columns" or not settings.scale:
        folded.result()
    plan = make_plan(origin, data, budget, context.executor.workers)
    rows = max(1.0, float((targets.counts * targets.kept(settings)).sum()) * (1 - origin.held_out))

    uniform = _thin(drawn.uniform, sample_rows(budget, data.feed.row_bytes))
    scaling, carried = settle_scaling(data, plan, uniform, rows, origin, context)
    coordinates = Coordinates.of(drawn.rows, scaling, settings.fit_intercept)
    sizes = outputs, max(1, len(features.fields)), budget.memory / 4, budget.threads
    sample = Sample(drawn.rows, drawn.numbers, drawn.stands_for, drawn.is_whole, coordinates, *sizes, helper)
    if earlier:
        folded.result()
    worth = measure_worth(settings, data, sample, rows)
    problem = Problem(
        features=features,
        scaling=scaling,
        squares=measure_squares(scaling, uniform, far_limit(rows, settings.scale)),
        feed=data.feed,
        counts=data.counts,
        plan=plan,
        selection=data.selection,
        rows=rows,
        past=weigh_past(data, drawn, plan, rows, coordinates.size * outputs, origin, context),
        outputs=outputs,
        epochs=origin.epochs or defaults.sgd_epochs(settings, data, budget, earlier is not None, worth),
        most_slots=most_slots,
    )

    @contextlib.contextmanager
    def making_pass() -> Iterator[None]:
        helper.submit(folded.result).result()  # A pass needs the rows folded, and every thread.
        release_freed_memory(data, budget)
        context.progress.stage("Learning the penalty", plan.rows)
        yield
        context.progress.advance(plan.rows)

    @making_pass()
    def read_all(query: Query) -> Derivatives:
        return FullPass.of(problem, budget).answer([query], context.executor)[0]

    @making_pass()
    def redraw(unit: float) -> Sample:
        drawn = draw_shuffled(data, sample, context, unit)
        release_freed_memory(data, budget)
        return drawn

    maker = TrialMaker(data, problem, sample, uniform, origin, carried, read_all, redraw)
    trials, states = zip(*map(maker.make, origin.candidates), strict=True)
    whitening = maker.start_whitening().result() if any(trial.updater.mixing for trial in trials) else None
    folded.result()
    return (
        replace(problem, whitening=whitening, trials=trials),
        replace(sample),  # without the tiles that it kept for the prior
        Position(0, 0, tuple(map(TrialState, states))),
    )


def _settle_slots(
    data: TrainingSet, drawn: Drawn, origin: RunOrigin, context: Context
) -> tuple[TrainingSet, Drawn, int, Folding]:
    features = data.features
    if not features.hashed:
        return data, drawn, features.slots, Folding()
    table = size_table(data, drawn.uniform, origin.candidates[0].hash_bits, origin.earlier, context)
    folding = Folding(features.hashed_slots, 2**table.bits)
    if folding.kept < folding.read:
        uniform = merge_dictionary(drawn.uniform, folding)
        rows = uniform if drawn.rows is drawn.uniform else merge_dictionary(drawn.rows, folding)
        drawn = replace(drawn, uniform=uniform, rows=rows)
    features = replace(features, slots=folding.kept + features.reserved)
    footprint = replace(data.footprint, slots=table.expected)
    return replace(data, features=features, footprint=footprint), drawn, table.most, folding


def _thin(rows: Rows, count: int) -> Rows:
    """Keep `count` of the rows, or up to twice as many, evenly spread."""
    return rows.take(np.arange(0, len(rows), step)) if (step := len(rows) // count) > 1 else rows
