"""NumPy arrays as parts: a matrix, a single column, or a table of records."""

import functools
import math
from abc import abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError
from fastsgd.io.addressable import AddressablePart, Ranges, gather
from fastsgd.io.base import Chunk, Layout, Request
from fastsgd.io.columns import batch_of, column_of, requested


class NumpyPart(AddressablePart):
    """Rows of one NumPy type, wherever they are kept."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        if len(shape) not in (1, 2) or (dtype.names and shape[1:] not in ((), (1,))):
            remedy = "Reshape it, as with X.reshape(len(X), -1)." if shape else "It holds a single value."
            raise DataError(f"{name} has shape {shape}, not one row for each example. {remedy}")
        self.name, self.rows, self.width = name, shape[0], math.prod(shape[1:])
        self.dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
        self.row_bytes = self.width * dtype.itemsize

    def layout(self) -> Layout:
        return self._layout

    @functools.cached_property
    def _layout(self) -> Layout:
        if self.dtype.names is None:
            return Layout("matrix", width=self.width, dtype=self.dtype, named=False)
        # Only its values tell the type of a field of objects.
        sample = self._rows(np.array([0]), np.array([self.rows if self.dtype.hasobject else 0]), None)
        return Layout(
            "table", pa.schema({name: _field(sample[name][:, 0]).type for name in self.dtype.names})
        )

    def take(
        self, starts: Ranges, lengths: Ranges, request: Request, into: NDArray[Any] | None = None
    ) -> Chunk:
        origin = self.origin(starts, lengths)
        rows = self._rows(starts, lengths, into)
        if self.dtype.names is None:
            return Chunk(len(rows), origin, matrix=rows)
        names = requested(self.name, self.dtype.names, request)
        arrays = [_field(rows[name][:, 0]) for name in names]
        return Chunk(len(rows), origin, columns=batch_of(arrays, names, len(rows)))

    @abstractmethod
    def _rows(self, starts: Ranges, lengths: Ranges, into: NDArray[Any] | None) -> NDArray[Any]:
        """These ranges, as a 2-D array of `self.dtype`."""

    def _room(self, lengths: Ranges, into: NDArray[Any] | None) -> NDArray[Any]:
        shape = (int(lengths.sum()), self.width)
        if into is not None and (into.shape, into.dtype) == (shape, self.dtype) and into.flags.c_contiguous:
            return into
        return np.empty(shape, self.dtype)


def _field(values: NDArray[Any]) -> pa.Array:
    if isinstance(values, np.ma.MaskedArray):
        return (
            pa.array(values)
            if values.ndim == 1
            else column_of(np.ma.filled(values.astype(np.float64), np.nan))
        )
    return column_of(values)


def as_rows(array: NDArray[Any]) -> NDArray[Any]:
    """A 2-D view, in which a 1-D array is one column."""
    return array[:, None] if array.ndim == 1 else array


class ArrayPart(NumpyPart):
    """An array in RAM. Masked numbers read as NaN, and masked text as None."""

    in_memory = True

    def __init__(self, array: Any, name: str = "the array") -> None:
        mask = np.ma.getmask(array) if isinstance(array, np.ma.MaskedArray) else np.False_
        self._mask = as_rows(np.asarray(mask)) if mask.dtype.names or mask.any() else None
        values = _plain(array, name)
        dtype = values.dtype
        if self._mask is not None and dtype.kind not in "fV":
            dtype = np.dtype(np.float64 if dtype.kind in "biu" else object)
        super().__init__(name, values.shape, dtype)
        self._values = as_rows(values)

    def _rows(self, starts: Ranges, lengths: Ranges, into: NDArray[Any] | None) -> NDArray[Any]:
        rows = gather(self._values, starts, lengths, into).astype(self.dtype, copy=False)
        if self._mask is None:
            return rows
        mask = gather(self._mask, starts, lengths)
        if self.dtype.names:
            return np.ma.MaskedArray(rows, mask)
        return np.where(mask, np.array(np.nan if self.dtype.kind == "f" else None, self.dtype), rows)


def _plain(array: Any, name: str) -> NDArray[Any]:
    """An ordinary array of anything like one. A matrix of Python objects becomes float64."""
    try:
        values = np.asarray(array)
    except ValueError as error:
        raise DataError(f"The rows of {name} differ in length. Give every row the same columns.") from error
    if values.dtype.kind == "U" and isinstance(array, list | tuple):
        objects = np.array(array, object)  # NumPy would spell the numbers among the strings as text.
        if values.ndim == 1 or not set(map(type, objects.flat)) <= {str, np.str_}:
            values = objects
    if values.dtype != object or values.ndim != 2 or values.shape[1] == 1:
        return values
    try:
        return values.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise DataError(
            f"Not every value of {name} is a number ({error}). Pass mixed columns as a data frame or table."
        ) from error
