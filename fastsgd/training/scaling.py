"""Settling the scaling of a run, and refusing raw values that none could hold."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastsgd.core.errors import DataError, option
from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings
from fastsgd.features.scaling.dense import cover_luck, cover_tails, fit_scaling, level_components
from fastsgd.features.scaling.scaling import FAR, RAW_LIMIT, Scaling, far_limit
from fastsgd.features.scaling.sparse import (
    FEWEST_ROWS,
    WIDENED_PEAK,
    Entries,
    cover_outliers,
    find_spared,
    fit_sparse_scaling,
)
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.stream.cells import place_of
from fastsgd.stream.plan import Plan
from fastsgd.training.carrying import Carried, carry
from fastsgd.training.origin import RunOrigin
from fastsgd.training.scan import Context, TrainingSet

_ENTRIES = 1 << 18


def settle_scaling(
    data: TrainingSet, plan: Plan, sample: Rows, rows: float, origin: RunOrigin, context: Context
) -> tuple[Scaling, Carried | None]:
    """Give too what an earlier model leaves to this run of so many rows, in the units of that scaling."""
    settings, earlier, call = origin.candidates[0], origin.earlier, context.executor.call
    if not settings.scale and data.counts.largest > RAW_LIMIT:
        raise call(_find_too_large, data, plan)
    if earlier is None:
        return origin.scaling or call(_fit_scaling, data, plan, sample, settings), None
    scaling = earlier.scaling
    if settings.scale and data.features.kind != "columns":
        usual = _follow_slots(earlier, data.features, sample)
        usual = _scale_new_slots(usual, earlier, sample) if len(sample) >= FEWEST_ROWS else usual
        scaling = call(_cover_far_values, data, plan, usual, sample, far_limit(rows, True))
    carried = carry(earlier, data.features, scaling, sample, rows)
    return origin.scaling or carried.scaling, carried


def _follow_slots(earlier: Fitted, features: Features, sample: Rows) -> Scaling:
    """With more hash bits, a slot's own scale goes to all its copies, and a dense column to its feature's."""
    old, step = earlier.scaling, earlier.features.hashed_slots
    if not step or (copies := features.hashed_slots // step) == 1:
        return old
    named = np.fromiter(earlier.names, np.uint32) % np.uint32(features.hashed_slots)
    commonest = np.concatenate([named, sample.slots[np.argsort(~sample.count_uses())], old.dense_slots])
    parents, firsts = np.unique(commonest % np.uint32(step), return_index=True)
    return replace(
        old,
        own_slots=(old.own_slots + step * np.arange(copies, dtype=np.uint32)[:, None]).ravel(),
        own_scales=np.tile(old.own_scales, copies),
        dense_slots=np.sort(commonest[firsts[np.searchsorted(parents, old.dense_slots)]]),
    )


def _scale_new_slots(scaling: Scaling, earlier: Fitted, sample: Rows) -> Scaling:
    """A slot that has no weight yet gets the scale of its own, or the dense column, that a first run would give it."""
    fresh = fit_sparse_scaling(sample, 0, (), earlier.settings["fit_intercept"])
    is_new, is_new_dense = (
        ~earlier.linear.weights_at(earlier.find_parents(slots)).any(axis=0)
        for slots in (fresh.own_slots, fresh.dense_slots)
    )
    scaling = replace(scaling, dense_slots=np.union1d(scaling.dense_slots, fresh.dense_slots[is_new_dense]))
    slots, picks = np.unique(np.append(fresh.own_slots[is_new], scaling.own_slots), return_index=True)
    return replace(
        scaling, own_slots=slots, own_scales=np.append(fresh.own_scales[is_new], scaling.own_scales)[picks]
    )


def _cover_far_values(data: TrainingSet, plan: Plan, usual: Scaling, sample: Rows, limit: float) -> Scaling:
    """A wider scale costs a slot most of what it has learned, so only a far value brings one."""
    widened = cover_outliers(usual, _list_entries(data, plan), data.counts.largest, FAR / 2)
    before, scales = usual.scales_at(widened.own_slots), widened.own_scales
    return replace(
        widened,
        own_scales=np.where(scales * WIDENED_PEAK > limit * before, scales, before),
        dense_slots=np.union1d(usual.dense_slots, find_spared(usual, widened, sample)),
    )


def _fit_scaling(data: TrainingSet, plan: Plan, sample: Rows, settings: Settings) -> Scaling:
    """The sparse values that columns give are scaled already."""
    if not settings.scale:
        return fit_scaling(sample.dense, scale=False, centred=settings.fit_intercept)
    if data.features.kind != "columns":
        entries = _list_entries(data, plan)
        return fit_sparse_scaling(sample, data.counts.largest, entries, settings.fit_intercept)
    scaling = fit_scaling(sample.dense, scale=True, centred=settings.fit_intercept)
    scaling = level_components(scaling, [length for _, length in data.features.numeric])
    signs = 2.0 * data.targets.numbers[sample.codes] - 1 if data.footprint.outputs == 1 else None
    scaling = cover_tails(scaling, sample, signs, far_limit(data.feed.rows, True))
    return cover_luck(scaling, sample, data.feed.rows)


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
