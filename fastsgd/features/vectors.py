"""Spark ML's vectors, which Parquet holds as structs. One column mixes dense (`type` 1) and sparse (`type` 0) rows."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.io.columns import as_mask, column_of, validity, values_of


def _counts(column: pa.Array) -> NDArray[np.int64]:
    column = column.cast(pa.int64())
    return np.where(validity(column), values_of(column), 0)


def _is_sparse(column: pa.Array) -> NDArray[np.bool_]:
    return validity(column) & (_counts(pc.struct_field(column, "type")) == 0)


def vector_sizes(column: pa.Array) -> NDArray[np.int64]:
    """0 for a null."""
    stored = _counts(pc.list_value_length(pc.struct_field(column, "values")))
    return np.where(_is_sparse(column), _counts(pc.struct_field(column, "size")), stored)


def vector_matrix(column: pa.Array, size: int) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """A row for each vector, NaN where it is null or of another size; and which have indices that do not fit."""
    whole, sparse = vector_sizes(column) == size, _is_sparse(column)
    values, indices = (pc.struct_field(column, name) for name in ("values", "indices"))
    lengths = _counts(pc.list_value_length(values))
    damaged = sparse & (_counts(pc.list_value_length(indices)) != lengths)
    rows = np.repeat(np.arange(len(column)), lengths)
    places = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    listed = sparse & ~damaged
    places[listed[rows]] = _counts(indices.filter(column_of(listed)).flatten())
    damaged[rows[sparse[rows] & ((places < 0) | (places >= size))]] = True
    numbers = values.flatten().cast(pa.float64())
    matrix, kept = np.zeros((len(column), size)), (whole & ~damaged)[rows]
    matrix[~whole] = np.nan
    matrix[rows[kept], places[kept]] = np.where(as_mask(numbers.is_valid()), values_of(numbers), np.nan)[kept]
    return matrix, damaged & whole
