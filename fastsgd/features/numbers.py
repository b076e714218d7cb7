"""Numeric columns of any type, as one row-major matrix with NaN for what is missing."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.columnar import Columns
from fastsgd.core.errors import DataError, option, quoted
from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import frozen, look_up
from fastsgd.core.simd.transpose import transpose
from fastsgd.features.faults import RowFaults
from fastsgd.features.values import CLOCK, CLOCK_SECONDS, NUMBER, TRUTHS
from fastsgd.features.vectors import vector_matrix, vector_sizes
from fastsgd.io.columns import as_mask, validity, values_of, with_nulls
from fastsgd.io.csv.cells import NO_VALUE
from fastsgd.io.csv.dates import parse_dates
from fastsgd.io.kinds import is_list, is_vector, kind_of
from fastsgd.io.roles import Held

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_PLAIN = {pa.FloatArray, pa.DoubleArray, pa.Int32Array, pa.Int64Array}


def decoded(column: pa.Array) -> pa.Array:
    """The same values, with no dictionary, run-end encoding or extension type around them."""
    if isinstance(column, pa.DictionaryArray):
        values = decoded(column.dictionary)
        viewed = values.type in (pa.string_view(), pa.binary_view())  # which `take` does not know
        return (values.cast(pa.large_string()) if viewed else values).take(column.indices)
    if isinstance(column, pa.RunEndEncodedArray):
        return decoded(pc.run_end_decode(column))
    return decoded(column.storage) if isinstance(column, pa.ExtensionArray) else column


def list_lengths(column: pa.Array) -> NDArray[np.int64]:
    """The length of each list, and 0 for a null."""
    if is_vector(column.type):
        return vector_sizes(column)
    lengths = pc.list_value_length(decoded(column)).cast(pa.int64())
    return np.where(validity(lengths), values_of(lengths), 0)


def as_floats(column: pa.Array, name: str, faults: RowFaults) -> NDArray[Any]:
    """One number a row, as float32 if the column is, else float64. Dates and times are UTC seconds."""
    unit = 1.0
    if not isinstance(column, pa.FloatArray | pa.DoubleArray):
        column, unit = _cast(decoded(column), name, faults)
    values = values_of(column)
    if column.null_count:
        stored, values = frozen(values), np.empty_like(values)
        _with_nans(stored, validity(column), values)
    if unit != 1:
        values = values / unit if unit > 1 else values * round(1 / unit)
    return values


def _cast(column: pa.Array, name: str, faults: RowFaults) -> tuple[pa.Array, float]:
    """The column as floats, and how many of them make one."""
    kind, unit = column.type, 1.0
    if kind_of(kind) == "string":
        column = _parsed(column, name, faults)
    elif kind_of(kind) not in ("number", "null"):
        raise DataError(
            f"{faults.origin.name}, column {quoted(name)} holds {kind}, where a number is expected."
        )
    elif pa.types.is_temporal(kind):
        dates = {pa.date32(): 1 / 86400, pa.date64(): 1000}
        unit = dates.get(kind) or _PER_SECOND[kind.unit]
        column = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
        # They would be rounded twice, and then differ from the same time in microseconds.
        if unit == _PER_SECOND["ns"]:
            micro, nano = np.divmod(values_of(column), 1000)
            return with_nulls(micro + nano / 1000, ~validity(column)), _PER_SECOND["us"]
    single = kind in (pa.float16(), pa.float32())
    return column.cast(pa.float32() if single else pa.float64(), safe=False), unit


def parse_times(column: pa.Array, held: Held | None, day_first: bool | None) -> NDArray[np.float64]:
    """Read strings as the seconds of dates, or else of times of day and durations. NaN is what is none."""
    text = pc.ascii_trim_whitespace(column.cast(pa.string()))
    if held == "date":
        times = parse_dates(text, day_first).view(pa.int64())
        return np.where(validity(times), values_of(times) / 10**6, np.nan)
    clock, seconds = pc.extract_regex(text, CLOCK), np.zeros(len(text))
    for name, unit in CLOCK_SECONDS.items():
        seconds += values_of(pc.ascii_lpad(clock.field(name), 1, "0").cast(pa.float64())) * unit
    return np.where(validity(clock) & (values_of(pc.binary_length(text)) > 0), seconds, np.nan)


def _parsed(column: pa.Array, name: str, faults: RowFaults) -> pa.Array:
    text = pc.ascii_trim_whitespace(column.cast(pa.large_binary()).view(pa.large_string()))
    with contextlib.suppress(pa.ArrowInvalid):
        return text.cast(pa.float64())
    for word, digit in TRUTHS.items():
        text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
    number = pc.match_substring_regex(text, NUMBER)
    word = pc.invert(pc.or_(number, pc.is_in(pc.ascii_lower(text), NO_VALUE.cast(text.type))))
    remedy = f"(to treat the column as categories, train with {option('categorical', [name])})"
    faults.flag(
        as_mask(pc.and_kleene(word.is_valid(), word)),
        lambda row: (f"{quoted(column[row].as_py())} is not a number {remedy}", name),
    )
    return pc.if_else(number, text, pa.nulls(len(text), text.type))


def _as_block(column: pa.Array, name: str, length: int, faults: RowFaults) -> NDArray[Any]:
    """A column of lists, as (rows, length). A null list is a row of missing values."""
    column = decoded(column)
    if pa.types.is_null(column.type):
        return np.full((len(column), length), np.nan, np.float32)
    if not (is_list(column.type) or is_vector(column.type)):
        raise DataError(
            f"{faults.origin.name}, column {quoted(name)} holds {column.type}, not lists of {length:,} numbers."
        )
    lengths = list_lengths(column)
    remedy = f"(to leave the column out, train with {option('ignore', [name])})"
    faults.flag(
        (lengths != length) & validity(column),
        lambda row: (f"the list has {lengths[row]:,} numbers, where {length:,} are expected {remedy}", name),
    )
    if is_vector(column.type):
        matrix, damaged = vector_matrix(column, length)
        faults.flag(damaged, lambda row: ("the vector's indices do not fit its size and values", name))
        return matrix
    items, whole = column.flatten(), lengths == length
    stored = (pa.types.is_integer(items.type) or pa.types.is_floating(items.type)) and not items.null_count
    if stored and whole.all():  # The caller's one copy converts them.
        return values_of(items).reshape(len(column), length)
    values = as_floats(items, name, faults)
    if whole.all():
        return values.reshape(len(column), length)
    block = np.full((len(column), length), np.nan, values.dtype)
    block[whole] = values[np.repeat(whole, lengths)].reshape(-1, length)
    return block


@bare_kernel
def _with_nans(values: NDArray[Any], valid: NDArray[np.bool_], out: NDArray[Any]) -> None:
    for at in range(np.uint64(len(values))):
        value = values[at]
        out[at] = value if valid[at] else np.nan


@functools.cache
def _halves() -> NDArray[np.float32]:
    return np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def as_matrix(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Give the values in C order and this type, with one copy at most. NumPy is slow to widen float16."""
    if values.dtype != np.float16:
        return np.ascontiguousarray(values, dtype)
    out = np.empty(values.shape, dtype)
    look_up(_halves(), np.ascontiguousarray(values).view(np.uint16).reshape(-1), out.reshape(-1))
    return out


def table_columns(
    table: pa.RecordBatch, names: Sequence[str | None], dtype: DTypeLike, faults: RowFaults
) -> Columns:
    """These columns, each in its own type unless that is wider than `dtype`. None stands for one that is absent."""

    def values(name: str | None) -> NDArray[Any]:
        if name is None:
            return np.full(table.num_rows, np.nan, np.float32)
        column = table.column(name)
        plain = type(column) in _PLAIN and not column.null_count
        return values_of(column) if plain else as_floats(column, name, faults)

    return Columns.of(list(map(values, names)), table.num_rows, dtype)


def table_matrix(
    table: pa.RecordBatch,
    columns: Sequence[tuple[str | None, int | None]],
    dtype: DTypeLike,
    faults: RowFaults,
) -> NDArray[Any]:
    """These columns side by side. Each is a name, or None for one that is absent, and a length for lists."""
    if len(columns) == 1 and (name := columns[0][0]) and (length := columns[0][1]):
        return as_matrix(_as_block(table[name], name, length, faults), dtype)
    out = np.empty((table.num_rows, sum(1 if length is None else length for _, length in columns)), dtype)
    at, run = 0, list[NDArray[Any]]()
    for name, length in [*columns, (None, 0)]:
        if length is None:
            run.append(np.full(len(out), np.nan) if name is None else as_floats(table[name], name, faults))
            continue
        if run:
            transpose(run, out, at)
            at, run = at + len(run), []
        block = np.array(np.nan) if name is None else _as_block(table[name], name, length, faults)
        out[:, at : at + length] = as_matrix(block, dtype) if block.dtype == np.float16 else block
        at += length
    return out
