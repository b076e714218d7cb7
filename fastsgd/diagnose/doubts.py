"""Running the checks of columns on the training sample, before the first update."""

import contextlib
import itertools
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, listing, warn
from fastsgd.core.rows import Rows
from fastsgd.diagnose.checks import ColumnSample, Doubt, find_doubts, pick_by_class
from fastsgd.features.classes import object_to_none
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.spec import Features
from fastsgd.io.columns import column_of
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.columns import MatchedColumns
from fastsgd.stream.reading.reader import Reader

_SPELLED_OUT = 3  # messages of one kind
_LEAK_ACCURACY = 0.99  # Honest columns reach 98%, which `inspect` reports since it was asked to look.


def check_columns(
    reader: Reader,
    sample: Rows,
    rows: int,
    executor: Executor,
    budget: Budget,
    class_by_code: NDArray[np.int64],
    quiet: bool,
) -> None:
    """Refuse the doubtful columns that no option settles, or warn of them unless `quiet`.

    `class_by_code` pools labels into classes.
    """
    features = reader.features
    classes = class_by_code[sample.codes]
    strings = executor.call(_read_strings, reader, budget) if features.categorical else {}
    numbers = {name: features.dense_places[name] for name, length in features.numeric if length is None}
    whole = ColumnSample(
        rows, classes, _LEAK_ACCURACY, numbers, sample.dense, features.dates, strings=strings
    )
    doubts = find_doubts(whole)
    if (features.categorical or features.kind == "indexed") and len(picks := pick_by_class(classes, 1000)):
        some = ColumnSample(rows, classes[picks], _LEAK_ACCURACY)
        doubts += find_doubts(_add_entries(some, sample.take(picks), features))
    if not doubts:
        return
    columns = MatchedColumns(reader.parts, reader.roles)
    # Where a column is all that the model has, to predict the label is its purpose.
    doubts = [doubt for doubt in doubts if doubt.kind != "leak" or len(features.used) != 1]
    doubts = sorted(
        (doubt for doubt in doubts if not is_settled(doubt, columns)), key=lambda doubt: doubt.kind
    )
    if refused := [doubt for doubt in doubts if doubt.refuses]:
        raise DataError(" ".join(_spell_out(refused)))
    if quiet:
        return
    for _, alike in itertools.groupby(doubts, lambda doubt: doubt.kind):
        for message in _spell_out(list(alike)):
            warn(message)


def _spell_out(doubts: list[Doubt]) -> list[str]:
    messages = [doubt.message for doubt in doubts[:_SPELLED_OUT]]
    if others := [doubt.column for doubt in doubts[_SPELLED_OUT:]]:
        messages[-1] += f" The like goes for {listing(others)}."
    return messages


def is_settled(doubt: Doubt, columns: MatchedColumns) -> bool:
    """Whether an option or a type has said what the column is. No role says that it is known before the label."""
    name = doubt.column
    if doubt.kind == "stored_as_text":
        coded = name in columns.marked("categories") or any(map(pa.types.is_dictionary, columns.types[name]))
        return coded or name in columns.given
    return doubt.kind != "leak" and name in (columns.asked_for if doubt.kind == "id_like" else columns.given)


def _add_entries(sample: ColumnSample, rows: Rows, features: Features) -> ColumnSample:
    """Add sparse features, or columns of categories, whose codes are their places in the dictionary."""
    if features.kind == "indexed":
        indices, codes = np.unique(rows.indices, return_inverse=True)
        owners = np.repeat(np.arange(len(rows)), np.diff(rows.indptr))
        return replace(sample, entries=(owners, codes, column_of(indices)))
    fields = rows.fields[rows.indices]
    columns = {name: rows.indices[fields == at] for at, name in enumerate(features.categorical)}
    # A column of lists has no one value a row.
    return replace(sample, categories={name: own for name, own in columns.items() if len(own) == len(rows)})


def _read_strings(reader: Reader, budget: Budget) -> dict[str, tuple[pa.Array, NDArray[Any]]]:
    kept = reader.first_strings
    if not kept.rows and not any(part.once for part in reader.parts):  # Other processes read them.
        with contextlib.closing(
            reader.scan(budget.for_heads(), LabelEncoder(object_to_none), reader.refs[:1])
        ) as chunks:
            next(chunks, None)
    return kept.gather()
