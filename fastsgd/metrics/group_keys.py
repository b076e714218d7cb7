"""The key of each row's group, from one column or from several."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, option
from fastsgd.metrics.checks import check_length

GroupColumns = Sequence[pa.Array | pa.ChunkedArray]


def group_columns(groups: Any, rows: int) -> GroupColumns:
    """A caller's column, or the columns of a dict, table or data frame, as Arrow arrays of `rows` values."""
    names = groups if isinstance(groups, Mapping) else None
    for attribute in ("columns", "column_names"):
        names = getattr(groups, attribute, names)
    columns = [_as_array(groups)] if names is None else [_as_array(groups[name]) for name in names]
    if not columns:
        raise DataError("groups has no columns. Give one or more, or leave it out.")
    for values in columns:
        check_length("the group column", values, rows)
    return columns


def _as_array(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str | bytes):
        raise DataError("groups takes a value for each row, not a column's name.")
    try:
        if hasattr(values, "to_arrow"):  # Polars
            return values.to_arrow()
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise DataError(
            f"groups is not a column of values of one type ({error}). Give several columns as a dict or a table."
        ) from error


def encoded_keys(columns: GroupColumns) -> tuple[list[Any], np.ndarray]:
    """The keys that occur, and each row's position among them. A key of several columns is a tuple."""
    coded = [_encoded(values) for values in columns]
    if len(coded) == 1:
        return coded[0]
    codes = coded[0][1].astype(np.int64)
    for values, more in coded[1:]:
        _, firsts, codes = np.unique(codes * len(values) + more, return_index=True, return_inverse=True)
    parts = ([values[at] for at in own[firsts].tolist()] for values, own in coded)
    return list(zip(*parts, strict=True)), codes


def _encoded(groups: pa.Array | pa.ChunkedArray) -> tuple[list[Any], np.ndarray]:
    if isinstance(groups, pa.ChunkedArray):
        groups = groups.combine_chunks()
    if pa.types.is_dictionary(groups.type):
        used = groups.indices.dictionary_encode(null_encoding="encode")
        values, codes = _encoded(_comparable(groups.dictionary).take(used.dictionary))
        return values, codes[np.from_dlpack(used.indices).astype(np.intp)]
    if pa.types.is_null(groups.type):
        return [None], np.zeros(len(groups), np.intp)
    try:
        encoded = _comparable(groups).dictionary_encode(null_encoding="encode")
    except pa.ArrowNotImplementedError as error:
        raise DataError(
            f"The {option('group_by')} column has type {groups.type}. Group by a column of single values."
        ) from error
    values = [None if value != value else value for value in encoded.dictionary.to_pylist()]
    return values, np.from_dlpack(encoded.indices)


def _comparable(values: pa.Array) -> pa.Array:
    """The same values in a type that all of Arrow's kernels take."""
    plain = {pa.string_view(): pa.string(), pa.binary_view(): pa.binary(), pa.float16(): pa.float32()}
    return next((values.cast(to) for kind, to in plain.items() if values.type == kind), values)


def in_order(keys: Iterable[Any]) -> list[Any]:
    """Sorted, with `None` last in each column."""
    parts = {key: key if isinstance(key, tuple) else (key,) for key in keys}
    try:
        return sorted(parts, key=lambda key: [(value is None, value) for value in parts[key]])
    except TypeError:
        return sorted(parts, key=lambda key: [(value is None, repr(value)) for value in parts[key]])
