"""Settling the problem from the sample: the slots, the scaling, the plan, the prior, and where each trial starts."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastsgd.core.errors import DataError, option
from fastsgd.core.pool import Pool
from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings
from fastsgd.features.scaling.dense import cover_tails, fit_scaling, measure_squares
from fastsgd.features.scaling.scaling import RAW_LIMIT, Scaling, far_limit
from fastsgd.features.scaling.sparse import Entries, fit_sparse_scaling
from fastsgd.model.fitted import Fitted
from fastsgd.solve.fingerprints import Fingerprints, hash_feed
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.objective.derivatives import Derivatives
from fastsgd.solve.objective.passes import FullPass, Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.position import Position, TrialState
from fastsgd.solve.problem import Problem
from fastsgd.solve.repeats import Repeats, find_repeats
from fastsgd.stream.cells import place_of
from fastsgd.stream.dictionary import Folding, merge_dictionary
from fastsgd.stream.feeds import sample_rows
from fastsgd.stream.plan import Plan
from fastsgd.training import defaults
from fastsgd.training.carrying import carry
from fastsgd.training.heap import release_freed_memory
from fastsgd.training.origin import RunOrigin
from fastsgd.training.planning import make_plan
from fastsgd.training.sample import Drawn
from fastsgd.training.scan import Context, TrainingSet
from fastsgd.training.slots import size_table
from fastsgd.training.trials import TrialMaker

_ENTRIES = 1 << 18
_FINGERPRINTS_A_WEIGHT, _FINGERPRINTS = 8, (512, 16_384)  # Repeats harm a model of many weights most.


def define(
    data: TrainingSet, drawn: Drawn, origin: RunOrigin, context: Context
) -> tuple[Problem, Sample, Position]:
    settings, budget, earlier = origin.candidates[0], context.budget, origin.earlier
    data, drawn, most_slots, folding = _settle_slots(data, drawn, origin, context)
    helper = context.cleanup.enter_context(Pool(1, "fastsgd-sample"))
    # The prior needs only the sample, so the rows are folded meanwhile, unless the scaling has to read them.
    folded = helper.submit(data.feed.fold, folding)
    if budget.threads == 1 or data.features.kind != "columns" or not settings.scale:
        folded.result()
    features, targets = data.features, data.targets
    plan = make_plan(origin, data, budget, context.executor.workers)
    rows = max(1.0, float((targets.counts * targets.kept(settings)).sum()) * (1 - origin.held_out))

    uniform = drawn.uniform
    if (step := len(uniform) // sample_rows(budget, data.feed.row_bytes)) > 1:
        uniform = uniform.take(np.arange(0, len(uniform), step))
    if not settings.scale and data.counts.largest > RAW_LIMIT:
        raise context.executor.call(_find_too_large, data, plan)
    carried = carry(earlier, features, uniform, rows) if earlier else None
    scaling = (
        origin.scaling
        or (carried and carried.scaling)
        or context.executor.call(_fit_scaling, data, plan, uniform, settings)
    )
    coordinates = Coordinates.of(drawn.rows, scaling, settings.fit_intercept)
    sizes = data.footprint.outputs, max(1, len(features.fields)), budget.memory / 4, budget.threads
    sample = Sample(drawn.rows, drawn.numbers, drawn.stands_for, drawn.is_whole, coordinates, *sizes, helper)

    most = int(np.clip(_FINGERPRINTS_A_WEIGHT * coordinates.size * sample.outputs, *_FINGERPRINTS))
    fingerprints = Fingerprints.draw(
        drawn.uniform, drawn.uniform_numbers, features, targets.numbers, data.feed.rows, most
    )
    repeats, fading, rows_seen = Repeats(), 1.0, rows
    if earlier:
        folded.result()
        repeats, known = context.executor.call(_recognise, data, plan, earlier, fingerprints, budget.threads)
        fingerprints = known.followed_by(fingerprints, most)
        fading = 0.5 ** (rows * (1 - repeats.share) / (settings.half_life or np.inf))
        rows_seen = rows * repeats.worth + earlier.training["rows_seen"] * fading * repeats.remembered
    epochs = origin.epochs or defaults.sgd_epochs(settings, data, budget, remembers=earlier is not None)
    problem = Problem(
        features,
        scaling,
        measure_squares(scaling, uniform, far_limit(rows, settings.scale)),
        None,
        data.feed,
        data.counts,
        plan,
        data.selection,
        rows,
        rows_seen,
        repeats,
        fingerprints,
        data.footprint.outputs,
        epochs,
        most_slots,
        (),
    )

    def read_all(query: Query) -> Derivatives:
        helper.submit(folded.result).result()  # A pass needs the rows folded, and every thread.
        release_freed_memory(data, budget)
        context.progress.stage("Learning the penalty", plan.rows)
        [found] = FullPass.of(problem, budget).answer([query], context.executor)
        context.progress.advance(plan.rows)
        return found

    maker = TrialMaker(data, problem, sample, uniform, origin, carried, fading, read_all)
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
        drawn = replace(
            drawn,
            uniform=merge_dictionary(drawn.uniform, folding),
            rows=merge_dictionary(drawn.rows, folding),
        )
    features = replace(features, slots=folding.kept + features.reserved)
    footprint = replace(data.footprint, slots=table.expected)
    return replace(data, features=features, footprint=footprint), drawn, table.most, folding


def _recognise(
    data: TrainingSet, plan: Plan, earlier: Fitted, own: Fingerprints, threads: int
) -> tuple[Repeats, Fingerprints]:
    if not len((known := Fingerprints.from_arrays(earlier.state)).keys):
        return Repeats(), known
    with contextlib.closing(hash_feed(data.feed, plan, data.features, data.targets.numbers, threads)) as keys:
        return find_repeats(known, own, keys, data.feed.rows, earlier.training["rows_seen"])


def _fit_scaling(data: TrainingSet, plan: Plan, sample: Rows, settings: Settings) -> Scaling:
    """The sparse values that columns give are scaled already."""
    if not settings.scale:
        return fit_scaling(sample.dense, scale=False, centred=settings.fit_intercept)
    if data.features.kind != "columns":
        entries = _list_entries(data, plan)
        return fit_sparse_scaling(sample, data.counts.largest, entries, settings.fit_intercept)
    scaling = fit_scaling(sample.dense, scale=True, centred=settings.fit_intercept)
    signs = 2.0 * data.targets.numbers[sample.codes] - 1 if data.footprint.outputs == 1 else None
    return cover_tails(scaling, sample, signs, far_limit(data.feed.rows, True))


def _list_entries(data: TrainingSet, plan: Plan) -> Iterator[Entries]:
    """List every stored sparse value with its slot, a few at a time."""
    for view in data.feed.everything(plan):
        rows = view.rows
        stop = min(len(rows.values), rows.indptr[view.stop])
        for first in range(rows.indptr[view.start], stop, _ENTRIES):
            some = slice(first, min(stop, first + _ENTRIES))
            yield rows.slots_of(rows.indices[some]), rows.values[some]


def _find_too_large(data: TrainingSet, plan: Plan) -> DataError:
    for view in data.feed.everything(plan):
        rows = view.rows
        if (found := np.flatnonzero(np.abs(rows.values) > RAW_LIMIT)[:1]).size:
            row = np.searchsorted(rows.indptr, found, "right") - 1
            place = place_of(data.reader, data.counts, int(view.numbers(row.astype(np.uint32))[0]))
            return DataError(
                f"{place}: the value {rows.values[found][0]:g} at index {rows.slots_of(rows.indices[found])[0]} "
                f"is too large to train on. Correct it, or leave out {option('scale', False)}."
            )
    return DataError(f"{data.reader.name} changed while in use. Run again once nothing is writing to it.")
