"""What is taken from a sample of the data before the first update: the scaling."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from fastsgd.rows import Rows
from fastsgd.stream.feeds import Feed
from fastsgd.training.round import BadCell, Work
from fastsgd.transforms.scaling import Entries, Scaling, fit_scaling, fit_sparse_scale, peaks, widen

_ENTRIES = 1 << 18


def training_sample(feed: Feed, work: Work, count: int) -> Rows:
    """Rows that training will learn from, spread over all the data."""
    load = feed.sample(count)
    order = work.selection.training_rows(load, load.order())
    order = order if len(order) else load.order()
    rows = load.rows if len(order) == len(load.rows) else load.rows.take(order)
    infinite = np.isinf(rows.dense)
    if infinite.any():
        row, column = np.unravel_index(infinite.argmax(), infinite.shape)
        raise BadCell(int(load.numbers(order[[row]])[0]), int(column), float(rows.dense[row, column]))
    return rows


def first_scaling(feed: Feed, work: Work, sample: Rows, largest: float) -> Scaling:
    scaling = fit_scaling(sample, scale=work.scales, centred=work.centred)
    if work.scales and len(sample.indices):
        if not len(sample.values):
            sample = dataclasses.replace(
                sample, values=np.ones(len(sample.indices) if largest > 1 else 1, np.float32)
            )
        scaling = fit_sparse_scale(scaling, sample, work.shape.sparse, largest, lambda: _entries(feed, work))
    return scaling


def _entries(feed: Feed, work: Work) -> Iterator[Entries]:
    """Every stored sparse value with its index, a few at a time."""
    for load in feed.everything(work.plan):
        rows = load.rows
        stop = min(len(rows.values), rows.indptr[load.stop])
        for first in range(rows.indptr[load.start], stop, _ENTRIES):
            some = slice(first, min(stop, first + _ENTRIES))
            yield rows.indices[some], rows.values[some]


def continued_scaling(scaling: Scaling, work: Work, sample: Rows) -> Scaling:
    """An earlier model's scaling, with room for new sparse indices and for columns that have outgrown it."""
    sparse_scale = scaling.sparse_scale
    if len(sparse_scale) > 1:
        sparse_scale = np.pad(sparse_scale, (0, work.shape.sparse - len(sparse_scale)), "median")
    scaling = dataclasses.replace(scaling, sparse_scale=sparse_scale)
    picks = np.arange(len(sample), dtype=np.uint32)
    return (
        widen(scaling, sample, picks, work.limit, work.centred)
        if work.scales and work.shape.dense
        else scaling
    )


def swamped_columns(scaling: Scaling, sample: Rows) -> list[int]:
    """The columns in which one value accounts for nearly all of the spread."""
    if len(sample) < 400 or not len(scaling.scale):
        return []
    sizes = peaks(scaling, sample, np.arange(len(sample), dtype=np.uint32))
    return np.flatnonzero((sizes > 0.99 * np.sqrt(len(sample))) | np.isinf(scaling.scale)).tolist()
