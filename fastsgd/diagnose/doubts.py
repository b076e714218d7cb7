"""Warnings, before the first update, about columns that seem to be in the wrong role."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np

from fastsgd.core.errors import listing, warn
from fastsgd.core.rows import Rows
from fastsgd.features.classes import object_to_none
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.spec import Features
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.columns import MatchedColumns
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.suspects import (
    LEAST_ROWS,
    Doubt,
    doubt_numbers,
    doubt_strings,
    is_named_as_a_code,
)

_SPELLED_OUT = 3  # warnings of one kind


def warn_of_doubts(reader: Reader, sample: Rows, rows: int, executor: Executor, budget: Budget) -> None:
    """An option that names a column settles the doubt."""
    doubts = list(_of_numbers(reader.features, sample, rows))
    if reader.features.categorical:
        doubts += executor.call(_of_strings, reader, rows, budget)
    if not doubts:
        return
    columns = MatchedColumns(reader.parts, reader.roles)
    standing = sorted((doubt for doubt in doubts if not columns.settles(doubt)), key=lambda doubt: doubt.kind)
    for _, alike in itertools.groupby(standing, lambda doubt: doubt.kind):
        found = list(alike)
        for doubt in found[: _SPELLED_OUT - 1] if found[_SPELLED_OUT:] else found:
            warn(doubt.message)
        if found[_SPELLED_OUT:]:
            others = listing(doubt.column for doubt in found[_SPELLED_OUT:])
            warn(f"{found[_SPELLED_OUT - 1].message} The like goes for {others}.")


def _of_numbers(features: Features, sample: Rows, rows: int) -> Iterator[Doubt]:
    if len(sample) < LEAST_ROWS or not features.dense:
        return
    head = np.sort(sample.dense[:LEAST_ROWS], axis=0)
    with np.errstate(invalid="ignore"):
        whole = ~(head > np.floor(head)).any(axis=0)
    apart = ~(head[1:] == head[:-1]).any(axis=0)
    places = itertools.accumulate(
        (1 if length is None else length for _, length in features.numeric), initial=0
    )
    for (name, length), at in zip(features.numeric, places, strict=False):
        if length is not None or not whole[at] or name in features.dates:
            continue
        if (apart[at] or is_named_as_a_code(name)) and (
            doubt := doubt_numbers(name, sample.dense[:, at], rows)
        ):
            yield doubt


def _of_strings(reader: Reader, rows: int, budget: Budget) -> list[Doubt]:
    if not reader.glance.rows and not any(part.once for part in reader.parts):  # Other processes read them.
        with contextlib.closing(
            reader.scan(budget.for_heads(), LabelEncoder(object_to_none), reader.refs[:1])
        ) as chunks:
            next(chunks, None)
    found = (doubt_strings(name, *kept, rows) for name, kept in reader.glance.columns().items())
    return [doubt for doubt in found if doubt]
