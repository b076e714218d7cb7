"""A chunk's features as `Rows`, checked."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.columnar import Columns
from fastsgd.core.errors import DataError, quoted
from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.core.simd.transpose import transpose
from fastsgd.features.binding import Binding
from fastsgd.features.dictionary import code_rows
from fastsgd.features.expand import expand
from fastsgd.features.faults import RowFaults
from fastsgd.features.hashing import Hashes, hash_columns, hash_terms
from fastsgd.features.namespaces import find_fields
from fastsgd.features.numbers import as_floats, as_matrix, table_columns, table_matrix
from fastsgd.io.base import Chunk, Sparse
from fastsgd.io.columns import batch_of, column_of


def column(chunk: Chunk, name: str) -> pa.Array | NDArray[Any]:
    """One column of a table or of a matrix."""
    if chunk.matrix is not None:
        return chunk.matrix[:, int(name[1:])]
    if chunk.columns is None or name not in chunk.columns.schema.names:
        raise DataError(f"{chunk.origin.place(0)}: the column {quoted(name)} is missing from here on.")
    return chunk.columns.column(name)


def table_of(chunk: Chunk, names: list[str]) -> pa.RecordBatch:
    """A table with at least these columns."""
    if chunk.columns is not None:
        return chunk.columns
    return batch_of([column_of(column(chunk, name)) for name in names], names, chunk.rows)


def encode(
    chunk: Chunk,
    binding: Binding,
    dtype: DTypeLike,
    values_dtype: DTypeLike,
    faults: RowFaults,
    in_place: bool = False,
) -> Rows:
    """Dense values get `dtype`, and sparse ones `values_dtype`. Bad rows are flagged, and still there."""
    features = binding.features
    with np.errstate(over="ignore"):  # What overflows is infinite, and is reported below.
        if features.kind != "columns":
            sparse, none = _sparse(chunk, features.slots), np.empty((chunk.rows, 0), dtype)
            values = _checked_values(sparse, values_dtype, faults)
            if not features.hashed:
                return Rows(none, sparse.indptr, sparse.indices, values)
            terms = Hashes(sparse.indices, sparse.indptr, values if len(values) else None)
            rows = code_rows(none, [terms], features.slots, values_dtype)
            if not (chunk.terms and features.namespaces):
                return rows
            return replace(rows, fields=find_fields(rows, chunk.terms.names, features.namespaces))
        dense = (_columns if in_place else _dense)(chunk, binding, dtype, faults)
    if isinstance(dense, np.ndarray):
        _check_dense(dense, binding, faults)
    if features.hashed:
        names = [name for name, use in binding.uses().items() if use == "string"]
        fields = hash_columns(table_of(chunk, names), binding, faults.origin)
        rows = code_rows(dense, fields, features.hashed_slots, values_dtype)
    else:
        rows = Rows(dense)
    if not features.expanded:
        return rows
    times = {name: _seconds(chunk, binding, name, faults) for name in features.times}
    return expand(rows, features, times, values_dtype, faults)


def _seconds(chunk: Chunk, binding: Binding, name: str, faults: RowFaults) -> NDArray[np.float64]:
    if name not in binding.columns:
        return np.full(chunk.rows, np.nan)
    [actual] = binding.columns[name]
    return as_floats(table_of(chunk, [actual]).column(actual), actual, faults).astype(np.float64, copy=False)


def _columns(chunk: Chunk, binding: Binding, dtype: DTypeLike, faults: RowFaults) -> Columns:
    names = [binding.columns.get(name, (None,))[0] for name, _ in binding.features.numeric]
    return table_columns(table_of(chunk, []), names, dtype, faults)


def _dense(chunk: Chunk, binding: Binding, dtype: DTypeLike, faults: RowFaults) -> NDArray[Any]:
    numeric = binding.features.numeric
    if chunk.dense is not None:
        return chunk.dense.astype(dtype, copy=False)
    if chunk.sparse is not None:
        out: NDArray[Any] = np.zeros((chunk.rows, binding.features.dense), dtype)
        indptr, indices, values = chunk.sparse
        np.add.at(out, (np.repeat(np.arange(chunk.rows), np.diff(indptr)), indices), values)
        return out
    if chunk.matrix is None or chunk.matrix.dtype.kind not in "biuf":
        names = [(binding.columns.get(name, (None,))[0], length) for name, length in numeric]
        return table_matrix(table_of(chunk, [name for name, _ in names if name]), names, dtype, faults)
    matrix = chunk.matrix
    if not binding.takes_all(matrix.shape[1]):
        matrix = matrix.take(binding.positions, axis=1)
    if matrix.strides[0] < matrix.strides[1]:
        out = np.empty(matrix.shape, dtype)
        transpose(matrix.T, out)
        return out
    return as_matrix(matrix, dtype)


def _sparse(chunk: Chunk, slots: int) -> Sparse:
    if chunk.terms is not None:
        return Sparse(
            chunk.terms.indptr, hash_terms(chunk.terms.names) & np.uint32(slots - 1), chunk.terms.values
        )
    if chunk.sparse is not None:
        return chunk.sparse
    matrix = np.asarray(chunk.matrix)
    rows, indices = np.nonzero(matrix)
    indptr = np.searchsorted(rows, np.arange(len(matrix) + 1))
    return Sparse(indptr, indices.astype(np.uint32), matrix[rows, indices].astype(np.float64))


@bare_kernel
def _has_infinity(values: NDArray[Any]) -> bool:
    count = np.int32(0)
    for at in range(len(values)):
        count |= np.int32(np.isinf(values[at]))
    return count != 0


def _check_dense(dense: NDArray[Any], binding: Binding, faults: RowFaults) -> None:
    if not dense.size or not _has_infinity(frozen(dense).reshape(-1)):
        return
    infinite = np.isinf(dense)

    def describe(row: int) -> tuple[str, str]:
        at = int(infinite[row].argmax())
        return "the value is infinite, where a number or a missing value is expected", binding.dense_names[at]

    faults.flag(infinite.any(axis=1), describe)


def _checked_values(sparse: Sparse, dtype: DTypeLike, faults: RowFaults) -> NDArray[Any]:
    """The values as `dtype`, or none at all if every one is 1."""
    low, high = np.array([sparse.values.min(initial=1), sparse.values.max(initial=1)]).astype(dtype)
    if low == high:
        return np.empty(0, dtype)
    values = sparse.values.astype(dtype, copy=False)
    if not (np.isfinite(low) and np.isfinite(high)):
        entries = np.flatnonzero(~np.isfinite(values))
        bad = np.zeros(len(sparse.indptr) - 1, bool)
        bad[np.searchsorted(sparse.indptr, entries, "right") - 1] = True
        value, index = sparse.values[entries[0]], sparse.indices[entries[0]]
        fault = "too large to train on" if np.isfinite(value) else "NaN" if np.isnan(value) else "infinite"
        faults.flag(bad, lambda row: (f"the value at index {index} is {fault} ({value:g})", None))
    return values
