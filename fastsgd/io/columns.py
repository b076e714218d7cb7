"""Arrow columns as readers hand them out: chosen by name, sized, and made from NumPy arrays.

pyarrow imports pandas, at a cost of 50 MB, to convert anything from or to Python or NumPy: in `pa.array`,
`to_numpy`, and a compute function given a plain value. These helpers do without.
"""

import collections
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, quoted, suggestion
from fastsgd.io.base import Chunk, Deferred, Request
from fastsgd.io.marks import Mark, with_marks

_DTYPES = {
    getattr(pa, f"{name}Array"): np.dtype(dtype)
    for name, dtype in {
        "HalfFloat": "f2",
        "Float": "f4",
        "Double": "f8",
        **{f"{sign}Int{bits}": f"{sign.lower()}int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)},
    }.items()
}


def check_names(name: str, columns: Sequence[str]) -> None:
    for column, count in collections.Counter(columns).items():
        if count > 1:
            raise DataError(f"{name} has {count} columns named {quoted(column)}. Give each its own name.")


def stored_schema(name: str, schema: pa.Schema, *marks: Mapping[Mark, Iterable[str]]) -> pa.Schema:
    """A file's columns. The nameless index that pandas saves is hidden. Equal schemas share one object."""
    check_names(name, schema.names)
    indexes = [column for column in schema.names if re.fullmatch(r"__index_level_\d+__", column)]
    fields = sorted(schema, key=lambda field: field.name in indexes)
    schema = with_marks(pa.schema(fields, schema.metadata), *marks, {"outer key": indexes})
    return _shared(schema, schema.serialize().to_pybytes())


@functools.lru_cache(maxsize=8)
def _shared(schema: pa.Schema, serialized: bytes) -> pa.Schema:
    """Schemas compare equal whatever their metadata, and their bytes do not."""
    return schema


def requested(name: str, columns: Sequence[str], request: Request) -> list[str]:
    """The names of the columns to read, in the order in which they are stored."""
    if request.columns is None:
        return list(columns)
    known = set(columns)
    for column in request.columns:
        if column not in known:
            raise DataError(f"{name} has no column {quoted(column)}. {suggestion(column, columns)}")
    return [column for column in columns if column in request.columns]


def batch_of(arrays: Sequence[pa.Array], names: Sequence[str], rows: int) -> pa.RecordBatch:
    """A record batch that knows its rows even if it has no columns."""
    if not arrays:
        return pa.RecordBatch.from_arrays([pa.nulls(rows)], [""]).select([])
    return pa.RecordBatch.from_arrays(list(arrays), list(names))


def ready(chunk: Chunk) -> Deferred:
    """A chunk on which no work is left."""
    return lambda: chunk


def value_bytes(kind: pa.DataType) -> float:
    """What one value of this type takes in memory; a guess, where that varies."""
    if pa.types.is_fixed_size_list(kind):
        return kind.list_size * value_bytes(kind.value_type)
    try:
        return kind.bit_width / 8
    except ValueError:
        return 32


def column_of(values: NDArray[Any]) -> pa.Array:
    """An Arrow column of an array's rows. Rows of several values become fixed-length lists."""
    rows, kind = len(values), values.dtype.kind
    if values.ndim > 1:
        size = math.prod(values.shape[1:])
        items = column_of(values.reshape(-1))
        return pa.Array.from_buffers(pa.list_(items.type, size), rows, [None], children=[items])
    if kind == "O":
        return pa.array(values, from_pandas=True)
    if kind == "b":
        return pa.Array.from_buffers(pa.bool_(), rows, [None, _bits(values)])
    if kind in "SU":
        return _text_column(values)
    dtype = values.dtype.newbyteorder("=")
    if kind == "f" and dtype.itemsize > 8:
        dtype = np.dtype(np.float64)
    elif kind in "Mm" and np.datetime_data(dtype)[0] not in ("s", "ms", "us", "ns"):
        dtype = np.dtype(f"{kind}8[s]")
    values = np.require(values, dtype, ["C", "A"])
    data = pa.py_buffer(values.view(np.uint8))
    if kind not in "iufMm":  # Complex numbers and nested records: a type that no feature accepts.
        opaque = pa.opaque(pa.binary(dtype.itemsize), str(dtype), "numpy")
        return pa.Array.from_buffers(opaque, rows, [None, data])
    valid = _bits(~np.isnat(values)) if kind in "Mm" else None
    return pa.Array.from_buffers(pa.from_numpy_dtype(dtype), rows, [valid, data])


def strings_of(values: Sequence[str]) -> pa.Array:
    encoded = [value.encode(errors="replace") for value in values]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.Array.from_buffers(
        pa.string(), len(encoded), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    )


def with_nulls(values: NDArray[Any], missing: NDArray[np.bool_]) -> pa.Array:
    """A column of numbers that is null where `missing` is set."""
    column = column_of(values)
    return pa.Array.from_buffers(column.type, len(column), [_bits(~missing), column.buffers()[1]])


def values_of(column: pa.Array) -> NDArray[Any]:
    """A view of a column of integers or floats, with anything at all where it is null."""
    dtype = _DTYPES[type(column)]
    if not len(column):
        return np.empty(0, dtype)
    return np.frombuffer(column.buffers()[1], dtype, len(column), column.offset * dtype.itemsize)


def bytes_of(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    """Give a view of the bytes of strings or binaries, and where each value begins and the last ends."""
    if not len(text):
        return np.empty(0, np.uint8), np.zeros(1, np.int64)
    _, offsets, data = text.buffers()
    width = np.int32 if text.type in (pa.string(), pa.binary()) else np.int64
    edges = np.frombuffer(offsets, width, text.offset + len(text) + 1)
    return np.frombuffer(data or b"", np.uint8), edges[text.offset :]


def join_alike(arrays: Mapping[str, pa.Array]) -> Iterator[tuple[pa.Array, dict[str, slice]]]:
    """Lay the arrays of each type end to end, and tell where each one lies.

    A call costs as much as thousands of values, and holds the interpreter's lock. One then serves all of a type.
    """
    groups: dict[pa.DataType, list[str]] = {}
    for name, array in arrays.items():
        groups.setdefault(array.type, []).append(name)
    for names in groups.values():
        alike = [arrays[name] for name in names]
        edges = itertools.pairwise(itertools.accumulate(map(len, alike), initial=0))
        places = dict(zip(names, itertools.starmap(slice, edges), strict=True))
        yield pa.concat_arrays(alike) if len(alike) > 1 else alike[0], places


def validity(column: pa.Array) -> NDArray[np.bool_]:
    """Which rows are not null, in a column that has no dictionary."""
    if not column.null_count or (bits := column.buffers()[0]) is None:
        return np.full(len(column), not column.null_count)
    first, skip = divmod(column.offset, 8)
    flags = np.unpackbits(np.frombuffer(bits, np.uint8)[first:], count=skip + len(column), bitorder="little")
    return flags[skip:].view(np.bool_)


def as_mask(flags: pa.Array) -> NDArray[np.bool_]:
    """A boolean column as an array, in which a null is false."""
    mask = values_of(flags.cast(pa.uint8())).view(np.bool_)
    return mask & validity(flags) if flags.null_count else mask


def _bits(flags: NDArray[Any]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _text_column(values: NDArray[Any]) -> pa.Array:
    text = values.dtype.kind == "U"
    encoded = np.ascontiguousarray(np.strings.encode(values, "utf-8", "replace") if text else values)
    lengths = np.strings.str_len(encoded)
    offsets = np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)
    used = np.arange(encoded.itemsize) < lengths[:, None]
    data = encoded.view(np.uint8).reshape(used.shape)[used]
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.large_string() if text else pa.large_binary(), len(values), buffers)
