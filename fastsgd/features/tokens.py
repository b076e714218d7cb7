"""The byte strings that a column stands for: each value's text, as ranges of Arrow's own buffer."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.rows import frozen
from fastsgd.features.numbers import decoded, list_lengths
from fastsgd.io.columns import bytes_of, column_of, validity, values_of
from fastsgd.io.kinds import is_list, is_string

_BYTES = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()


class Tokens(NamedTuple):
    """Byte ranges of `data`, and which belong to each row."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    indptr: NDArray[np.int64] | None = None  # None where every row has exactly one


def _as_text(column: pa.Array) -> pa.Array:
    column = decoded(column)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        values = values_of(column)
        with np.errstate(invalid="ignore"):
            whole = (np.abs(values) < 2.0**63) & (values == np.floor(values))
            integers = column_of(values.astype(np.int64)).cast(pa.large_string())
        text = pc.if_else(column_of(whole), integers, column.cast(pa.large_string()))
        return pc.if_else(column.is_null(nan_is_null=True), pa.nulls(len(text), text.type), text)
    if column.type in _BYTES:
        return column
    return column.cast(pa.large_binary() if is_string(column.type) else pa.large_string())


def is_ascii(text: pa.Array) -> bool:
    data, edges = bytes_of(text)
    return bool(data[edges[0] : edges[-1]].max(initial=0) < 128)


def strings(column: pa.Array) -> Tokens:
    """Each row's value as bytes, in Unicode's form NFC if it is a string."""
    column = _as_text(column)
    if column.type in (pa.string(), pa.large_string()) and not is_ascii(column):
        column = pc.utf8_normalize(column, "NFC")
    return byte_ranges(column)


def byte_ranges(column: pa.Array) -> Tokens:
    """The bytes of a column of strings, which are not copied. A null is the empty string."""
    data, edges = bytes_of(column)
    edges = edges.astype(np.int64, copy=False)
    stops = np.where(validity(column), edges[1:], edges[:-1]) if column.null_count else edges[1:]
    return Tokens(frozen(data), frozen(edges[:-1]), frozen(stops))


def categories(column: pa.Array) -> Tokens:
    """One token a row, or one an item for a column of lists."""
    coded = isinstance(column, pa.DictionaryArray) and is_string(column.type.value_type)
    if coded and len(column.dictionary) <= len(column):  # Long values are not copied for each row.
        data, starts, stops, _ = strings(column.dictionary)
        picks = np.where(validity(column.indices), values_of(column.indices).astype(np.int64), len(starts))
        return Tokens(data, *(frozen(np.append(edges, 0)[picks]) for edges in (starts, stops)))
    text, indptr = list_texts(column)
    return strings(text)._replace(indptr=indptr)


def list_texts(column: pa.Array) -> tuple[pa.Array, NDArray[np.int64] | None]:
    """Give each value as text, and for a column of lists which of them belong to each row."""
    if column.type in _BYTES:
        return column, None
    if not is_list((column := decoded(column)).type):
        return _as_text(column), None
    return _as_text(column.flatten()), np.append(0, np.cumsum(list_lengths(column)))
