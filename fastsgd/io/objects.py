"""The part for an object that holds all its rows: an array, a matrix, a table, or one with its labels."""

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import DataError
from fastsgd.io.addressable import AddressablePart, Ranges
from fastsgd.io.alignment import check_indexes
from fastsgd.io.arrays import ArrayPart
from fastsgd.io.base import Chunk, Layout, Request
from fastsgd.io.kinds import is_string
from fastsgd.io.memmap import MemmapPart, mapping_of
from fastsgd.io.sparse import SparsePart
from fastsgd.io.tables import TablePart, arrow_part, object_column, pandas_part, polars_part


def is_a(value: object, module: str, *classes: str) -> bool:
    """`isinstance` that imports nothing: no object is of a class whose module was never loaded."""
    loaded = sys.modules.get(module)
    return any(isinstance(value, getattr(loaded, name, ())) for name in classes)


def dimensions(value: Any) -> int:
    """0 for a single value, 1 for a column, 2 for rows of columns."""
    if isinstance(value, list | tuple):
        return 1 + (dimensions(value[0]) if value else 0)
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return 1
    return len(getattr(value, "shape", ()))


def is_pair(value: object) -> bool:
    """Whether this is `(X, y)` or `(X, y, weight)`."""
    if not isinstance(value, list | tuple) or len(value) not in (2, 3) or dimensions(value[0]) != 2:
        return False
    columns = [dimensions(other) == 1 or getattr(other, "shape", ())[1:] == (1,) for other in value[1:]]
    if isinstance(value, list):  # A list of one-column matrices is a list of parts.
        return all(dimensions(other) == 1 for other in value[1:])
    return columns[0] and (columns[-1] or value[-1] is None)


def open_object(value: Any, name: str | None = None) -> AddressablePart | None:
    """None if the object is of no such kind."""
    named = () if name is None else (name,)
    if isinstance(value, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray):
        return arrow_part(value, *named)
    if is_a(value, "pandas", "DataFrame", "Series"):
        return pandas_part(value, *named)
    if is_a(value, "polars", "DataFrame", "Series"):
        return polars_part(value, *named)
    if is_a(value, "scipy.sparse", "spmatrix", "sparray"):
        return SparsePart(value, *named)
    if (mapping := mapping_of(value)) is not None and not isinstance(value, np.ma.MaskedArray):
        return MemmapPart(value, mapping)
    if is_pair(value):
        return LabelledPart(value, name or "the (X, y) pair")
    if isinstance(value, tuple) and value and dimensions(value[0]) >= 2:
        raise DataError(
            f"{name or 'The tuple'} is not (X, y) or (X, y, weight), with one label for each row."
        )
    if (part := _open_objects(value, name or "the array")) is not None:
        return part
    if isinstance(value, list | tuple | range):
        return ArrayPart(value, name or "the list")
    if hasattr(value, "__array__") and not hasattr(value, "__arrow_c_stream__"):
        return ArrayPart(value, *named)
    return None


def _open_objects(rows: Any, name: str) -> AddressablePart | None:
    """Read rows of Python objects as a matrix if floats can stand for them all, and otherwise as a table."""
    if isinstance(rows, list | tuple) and dimensions(rows) == 2:
        with contextlib.suppress(ValueError):
            rows = rows if np.asarray(rows).dtype.kind in "biuf" else np.array(rows, object)
    if type(rows) is not np.ndarray or rows.dtype != object or rows.ndim != 2 or rows.shape[1] < 2:
        return None
    columns = [object_column(values) for values in rows.T]
    if all(map(_holds_floats, columns)):
        floats = [column.cast(pa.float64()).to_numpy(zero_copy_only=False) for column in columns]
        return ArrayPart(np.column_stack(floats), name)
    return TablePart(name, None, columns, len(rows))


def _holds_floats(column: pa.Array) -> bool:
    """Tell whether floats hold the values exactly. Digits with a leading zero are a code."""
    with contextlib.suppress(pa.ArrowException):
        column.cast(pa.float64())
        return not (
            is_string(column.type) and pc.match_substring_regex(column, r"^0\d+$|^\d{16,}$").true_count
        )
    return False


def text_column(texts: Any) -> pa.Array:
    """Make a list, array or series of strings one column without a name. None and NaN are missing."""
    try:
        if is_a(texts, "polars", "Series"):
            return pa.chunked_array(texts)
        return pa.array(texts, pa.large_string(), from_pandas=True)
    except (pa.ArrowException, UnicodeError) as error:
        raise DataError(f"The texts are not all strings of valid Unicode ({error}).") from error


class LabelledPart(AddressablePart):
    """Features with their labels, and perhaps their weights, as separate objects."""

    def __init__(self, pair: Sequence[Any], name: str) -> None:
        self.name = name
        self._features = self._member(pair[0], "X")
        self.rows, self.row_bytes = self._features.rows, self._features.row_bytes + 16
        self.in_memory = self._features.in_memory
        self._labels = self._column(pair[1], "labels")
        self._weights = self._column(pair[2], "weights") if pair[2:] and pair[2] is not None else None
        for values, noun in zip(pair[1:], ("labels", "weights"), strict=False):
            check_indexes(pair[0], values, noun)

    def _member(self, value: object, role: str) -> AddressablePart:
        part = open_object(value, self.name)
        if part is None:
            raise DataError(f"{self.name} has a {type(value).__name__} for its {role}. Give an array.")
        return part

    def _column(self, value: object, role: str) -> AddressablePart:
        part = self._member(value, role)
        layout = part.layout()
        if layout.kind == "sparse" or (layout.width if layout.schema is None else len(layout.schema)) != 1:
            raise DataError(f"The {role} of {self.name} are not one dense column. Give one value a row.")
        if part.rows != self.rows:
            raise DataError(f"{self.name} has {self.rows:,} rows but {part.rows:,} {role}. Give one a row.")
        return part

    def layout(self) -> Layout:
        return dataclasses.replace(self._features.layout(), labelled=True)

    def take(
        self, starts: Ranges, lengths: Ranges, request: Request, into: NDArray[Any] | None = None
    ) -> Chunk:
        labels = _only_column(self._labels.take(starts, lengths, Request()))
        weights = None
        if self._weights is not None:
            weights = np.asarray(_only_column(self._weights.take(starts, lengths, Request())))
        chunk = self._features.take(starts, lengths, request, into)
        return dataclasses.replace(chunk, labels=labels, weights=weights)


def _only_column(chunk: Chunk) -> Any:
    return chunk.columns.column(0) if chunk.columns is not None else np.asarray(chunk.matrix)[:, 0]
