"""Sparse rows and VW features in Arrow or Parquet, as `fastsgd convert` writes them: lists, side by side."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, listing, quoted
from fastsgd.io.base import MAX_SPARSE_INDEX, Chunk, Deferred, Layout, Part, Request, Sparse, Terms
from fastsgd.io.columns import column_of, values_of
from fastsgd.io.wrapped import WrappedPart

INDICES, NAMES, VALUES = "fastsgd.indices", "fastsgd.names", "fastsgd.values"
LABEL, WEIGHT = "label", "weight"


def lists_of(rows: Sparse | Terms) -> dict[str, pa.Array]:
    """The two list columns that hold these rows."""
    keys = {NAMES: rows.names} if isinstance(rows, Terms) else {INDICES: column_of(rows.indices)}
    offsets = column_of(rows.indptr)
    items = {**keys, VALUES: column_of(rows.values)}
    return {name: pa.LargeListArray.from_arrays(offsets, values) for name, values in items.items()}


def unpacked(part: Part) -> Part:
    """A table that has the list columns, as the rows that they hold. Any other part, as it is."""
    layout = part.layout()
    if layout.kind != "table" or layout.schema is None or layout.schema.get_field_index(VALUES) < 0:
        return part
    keys = [name for name in (INDICES, NAMES) if name in layout.schema.names]
    return PackedPart(part, layout.schema, keys[0]) if len(keys) == 1 else part


class PackedPart(WrappedPart):
    def __init__(self, inner: Part, schema: pa.Schema, key: str) -> None:
        super().__init__(inner)
        self.addressable, self._key = False, key
        self._own = [name for name in (key, VALUES, LABEL, WEIGHT) if name in schema.names]
        others = pa.schema([field for field in schema if field.name not in self._own])
        if key == INDICES and len(others):
            raise DataError(
                f"{self.name} holds sparse rows, which cannot have other columns. Remove {listing(others.names)}."
            )
        keys_fit = pa.types.is_integer if key == INDICES else (pa.string(), pa.large_string()).__contains__
        for name, fits in ((key, keys_fit), (VALUES, pa.types.is_floating)):
            kind = schema.field(name).type
            if not (isinstance(kind, pa.ListType | pa.LargeListType) and fits(kind.value_type)):
                raise DataError(f"{self.name}, column {quoted(name)} holds {kind}. Convert its source again.")
        labelled = LABEL in self._own
        self._layout = (
            Layout("sparse", labelled=labelled, weighted=WEIGHT in self._own)
            if key == INDICES
            else Layout("terms", others, labelled=labelled)
        )

    def _stored(self, request: Request) -> Request:
        return dataclasses.replace(request, columns=None)

    def _finish(self, deferred: Deferred, request: Request) -> Chunk:
        chunk = deferred()
        table: Any = chunk.columns
        (indptr, keys), (other, items) = (_flat(chunk, name) for name in (self._key, VALUES))
        if (uneven := indptr != other).any():
            problem = "the two lists differ in length. Convert the source again."
            raise chunk.origin.error(int(uneven.argmax()) - 1, problem, VALUES)
        values = values_of(items.cast(pa.float64()))
        targets = {"labels": LABEL, "weights": WEIGHT}
        found = {role: table[name] for role, name in targets.items() if name in self._own}
        if self._key == NAMES:
            terms = Terms(indptr, keys.cast(pa.string()), values)
            return Chunk(chunk.rows, chunk.origin, table.drop_columns(self._own), terms=terms, **found)
        indices = values_of(keys)
        if len(indices) and not 0 <= int(indices.min()) <= int(indices.max()) <= MAX_SPARSE_INDEX:
            entry = ((indices < 0) | (indices > MAX_SPARSE_INDEX)).argmax()
            problem = f"index {indices[entry]:,} is out of range. Indices run from 0 to {MAX_SPARSE_INDEX:,}."
            raise chunk.origin.error(int(np.searchsorted(indptr, entry, "right")) - 1, problem, INDICES)
        sparse = Sparse(indptr, indices.astype(np.uint32, copy=False), values)
        return Chunk(chunk.rows, chunk.origin, sparse=sparse, **found)


def _flat(chunk: Chunk, name: str) -> tuple[NDArray[np.int64], pa.Array]:
    """A list column's offsets, from 0, and its items."""
    assert chunk.columns is not None
    lists = chunk.columns[name]
    items = lists.flatten()
    if lists.null_count or items.null_count:
        raise DataError(f"{chunk.origin.name}, column {quoted(name)} holds nulls. Convert its source again.")
    offsets = values_of(lists.offsets).astype(np.int64)
    return offsets - offsets[0], items
