"""Numeric columns of any type, as one row-major matrix with NaN for what is missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray

from fastsgd._jit import bare_kernel
from fastsgd.errors import DataError, option, quoted
from fastsgd.features.faults import Faults
from fastsgd.features.kinds import is_list, kind_of
from fastsgd.rows import frozen
from fastsgd.sources.columns import as_mask, values_of

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"
_u = np.uint64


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
    lengths = pc.list_value_length(decoded(column)).cast(pa.int64())
    return np.where(as_mask(lengths.is_valid()), values_of(lengths), 0)


def as_floats(column: pa.Array, name: str, faults: Faults) -> NDArray[Any]:
    """One number a row, as float32 if the column is, else float64. Dates and times are UTC seconds."""
    column = decoded(column)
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
    single = kind in (pa.float16(), pa.float32())
    column = column.cast(pa.float32() if single else pa.float64(), safe=False)
    values = values_of(column)
    if unit != 1:
        values = values / unit if unit > 1 else values * round(1 / unit)
    return np.where(as_mask(column.is_valid()), values, np.nan) if column.null_count else values


def _parsed(column: pa.Array, name: str, faults: Faults) -> pa.Array:
    text = pc.ascii_trim_whitespace(column.cast(pa.large_binary()).view(pa.large_string()))
    number = pc.match_substring_regex(text, _NUMBER)
    word = pc.and_not(pc.match_substring_regex(text, "."), number)
    remedy = f"(to treat the column as categories, train with {option('categorical', [name])})"
    faults.flag(
        as_mask(pc.and_kleene(word.is_valid(), word)),
        lambda row: (f"{quoted(column[row].as_py())} is not a number {remedy}", name),
    )
    return pc.if_else(number, text, pa.nulls(len(text), text.type))


def _as_block(column: pa.Array, name: str, length: int, faults: Faults) -> NDArray[Any]:
    """A column of lists, as (rows, length). A null list is a row of missing values."""
    column = decoded(column)
    if pa.types.is_null(column.type):
        return np.full((len(column), length), np.nan, np.float32)
    if not is_list(column.type):
        raise DataError(
            f"{faults.origin.name}, column {quoted(name)} holds {column.type}, not lists of {length:,} numbers."
        )
    lengths = list_lengths(column)
    remedy = f"(to leave the column out, train with {option('ignore', [name])})"
    faults.flag(
        (lengths != length) & as_mask(column.is_valid()),
        lambda row: (f"the list has {lengths[row]:,} numbers, where {length:,} are expected {remedy}", name),
    )
    values, whole = as_floats(column.flatten(), name, faults), lengths == length
    if whole.all():
        return values.reshape(len(column), length)
    block = np.full((len(column), length), np.nan, values.dtype)
    block[whole] = values[np.repeat(whole, lengths)].reshape(-1, length)
    return block


@bare_kernel
def _transpose(columns: NDArray[Any], out: NDArray[Any], at: int) -> None:
    # Sixteen rows at a time use up a cache line of each column while the output's lines are still at hand.
    for first in range(0, len(out), 16):
        for column in range(len(columns)):
            for row in range(first, min(first + 16, len(out))):
                out[_u(row), _u(at + column)] = columns[_u(column), _u(row)]


def transpose(columns: NDArray[Any], out: NDArray[Any], at: int = 0) -> None:
    """Write an array of shape (columns, rows) into `out`, from column `at`."""
    _transpose(frozen(columns.astype(out.dtype, copy=False)), out, at)


def table_matrix(
    table: pa.RecordBatch, columns: Sequence[tuple[str | None, int | None]], dtype: DTypeLike, faults: Faults
) -> NDArray[Any]:
    """These columns side by side. Each is a name, or None for one that is absent, and a length for lists."""
    out = np.empty((table.num_rows, sum(1 if length is None else length for _, length in columns)), dtype)
    plain, types = pa.from_numpy_dtype(dtype), dict(zip(table.schema.names, table.schema.types, strict=True))
    if out.size and all(length is None and types.get(name) == plain for name, length in columns):
        tensor = table.select([name for name, _ in columns]).to_tensor(null_to_nan=True, row_major=False)
        transpose(tensor.to_numpy().T, out)
        return out
    at, run = 0, list[NDArray[Any]]()
    for name, length in [*columns, (None, 0)]:
        if length is None:
            run.append(np.full(len(out), np.nan) if name is None else as_floats(table[name], name, faults))
            continue
        if run:
            transpose(np.stack(run, dtype=dtype, casting="same_kind"), out, at)
            at, run = at + len(run), []
        out[:, at : at + length] = np.nan if name is None else _as_block(table[name], name, length, faults)
        at += length
    return out
