"""Settling the scaling of a run, and refusing raw values that none could hold."""

from collections.abc import Iterator

import numpy as np

from fastsgd.core.errors import DataError, option
from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings
from fastsgd.features.scaling.dense import cover_tails, fit_scaling
from fastsgd.features.scaling.scaling import RAW_LIMIT, Scaling, far_limit
from fastsgd.features.scaling.sparse import Entries, fit_sparse_scaling
from fastsgd.stream.cells import place_of
from fastsgd.stream.plan import Plan
from fastsgd.training.carrying import Carried
from fastsgd.training.origin import RunOrigin
from fastsgd.training.scan import Context, TrainingSet

_ENTRIES = 1 << 18


def settle_scaling(
    data: TrainingSet, plan: Plan, sample: Rows, origin: RunOrigin, carried: Carried | None, context: Context
) -> Scaling:
    settings = origin.candidates[0]
    if not settings.scale and data.counts.largest > RAW_LIMIT:
        raise context.executor.call(_find_too_large, data, plan)
    settled = origin.scaling or (carried.scaling if carried else None)
    return settled or context.executor.call(_fit_scaling, data, plan, sample, settings)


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
