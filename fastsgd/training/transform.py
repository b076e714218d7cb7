"""Fitting the transforms on a sample of the data, before the first update."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from fastsgd.core.errors import DataError, option
from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import RAW_LIMIT, Scaling, every, fit_scaling, largest_scaled, widen
from fastsgd.features.scaling.far import distances, reaching
from fastsgd.features.scaling.sparse import Entries, fit_sparse_scale
from fastsgd.solve.base import Setup
from fastsgd.stream.cells import BadCell, place_of
from fastsgd.stream.feeds import sample_rows
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import Reader

_ENTRIES = 1 << 18


def training_sample(setup: Setup, budget: Budget) -> Rows:
    """Rows that training will learn from, spread over all the data."""
    view = setup.feed.sample(sample_rows(budget, setup.feed.row_bytes))
    order = setup.selection.training_rows(view, view.order())
    order = order if len(order) else view.order()
    rows = view.rows if len(order) == len(view.rows) else view.rows.take(order)
    if np.isinf(rows.dense).any():
        raise BadCell.largest(view, order)
    return rows


def fit_transforms(
    setup: Setup, reader: Reader, budget: Budget, earlier: Scaling | None
) -> tuple[Rows, Scaling]:
    """The sample, and the scaling. `earlier` is that of a model that is being continued."""
    settings, largest = setup.settings, setup.counts.largest
    if not settings.scale and largest > RAW_LIMIT:
        raise _too_large(setup, reader)
    sample = training_sample(setup, budget)
    if earlier is not None:
        return sample, _continued(earlier, setup, sample)
    scaling = fit_scaling(sample, scale=settings.scale, centred=settings.fit_intercept)
    if not settings.scale:
        return sample, scaling
    if setup.features.expanded:  # Their sparse values are scaled already.
        return sample, scaling
    valued = sample
    if len(sample.indices) and not len(sample.values):
        valued = dataclasses.replace(
            sample, values=np.ones(len(sample.indices) if largest > 1 else 1, np.float32)
        )
    return sample, fit_sparse_scale(
        scaling, valued, setup.features.slots, largest, _entries(setup), settings.fit_intercept
    )


def _entries(setup: Setup) -> Iterator[Entries]:
    """Every stored sparse value with its index, a few at a time."""
    for view in setup.feed.everything(setup.plan):
        rows = view.rows
        stop = min(len(rows.values), rows.indptr[view.stop])
        for first in range(rows.indptr[view.start], stop, _ENTRIES):
            some = slice(first, min(stop, first + _ENTRIES))
            yield rows.indices[some], rows.values[some]


def _continued(scaling: Scaling, setup: Setup, sample: Rows) -> Scaling:
    """With room for new sparse indices, and for columns most of whose values have outgrown it."""
    if (known := len(scaling.sparse_scale)) > 1:
        padded = np.pad(scaling.sparse_scale, (0, setup.features.slots - known), "median")
        scaling = dataclasses.replace(scaling, sparse_scale=padded)
    scaling, columns = scaling.forgetting(), scaling.columns
    if not (setup.settings.scale and len(columns.scale)):
        return scaling
    limit, matrix = largest_scaled(setup.rows, True), scaling.matrix(sample)
    which, outgrown = reaching(columns, matrix, limit / 2), np.zeros(len(columns.scale), bool)
    outgrown[which] = np.median(distances(columns, matrix, which), axis=0) > limit / 2
    if not outgrown.any():
        return scaling
    return widen(scaling, sample, every(sample), outgrown, limit, setup.settings.fit_intercept)


def _too_large(setup: Setup, reader: Reader) -> DataError:
    for view in setup.feed.everything(setup.plan):
        if (found := np.flatnonzero(np.abs(view.rows.values) > RAW_LIMIT)).size:
            row = np.searchsorted(view.rows.indptr, found[:1], "right") - 1
            place = place_of(reader, setup.counts, int(view.numbers(row.astype(np.uint32))[0]))
            return DataError(
                f"{place}: the value {view.rows.values[found[0]]:g} at index {view.rows.indices[found[0]]} "
                f"is too large to train on. Correct it, or leave out {option('scale', False)}."
            )
    return DataError(f"{reader.name} changed while in use. Run again once nothing is writing to it.")
