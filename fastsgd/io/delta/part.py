"""One file of a Delta table, with the table's columns and without its deleted rows."""

import dataclasses
import functools
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from fastsgd.core.errors import DataError
from fastsgd.io.base import Chunk, Deferred, Layout, Part, Request
from fastsgd.io.columns import as_mask, batch_of, column_of
from fastsgd.io.datasets import FragmentPart
from fastsgd.io.delta.log import Entry
from fastsgd.io.files import File
from fastsgd.io.kinds import is_list
from fastsgd.io.parquet import ParquetPart
from fastsgd.io.wrapped import WrappedPart

# In each mode of column mapping: the metadata that identifies a field in the log, and in a file.
_IDENTITIES = {
    "name": (b"delta.columnMapping.physicalName", None),
    "id": (b"delta.columnMapping.id", b"PARQUET:field_id"),
}


def delta_part(file: File) -> Part:
    entry: Entry = file.entry
    stored: Any = (
        _Current(file, entry) if entry.mapping != "none" or entry.kept is not None else ParquetPart(file)
    )
    keys = [ds.field(key) == value for key, value in entry.keys.items() if value is not None]
    return FragmentPart(stored, entry.schema, functools.reduce(operator.and_, keys, ds.scalar(True)), None)


def _match(stored: Iterable[pa.Field], declared: Iterable[pa.Field], mapping: str) -> dict[str, pa.Field]:
    """By its name in the file, each stored field that the table still has, with the table's names throughout."""
    in_log, in_file = _IDENTITIES.get(mapping, (None, None))

    def identify(field: pa.Field, key: bytes | None) -> bytes | None:
        return field.name.encode() if key is None else (field.metadata or {}).get(key)

    def rename(field: pa.Field, model: pa.DataType) -> pa.Field:
        kind = field.type
        if pa.types.is_struct(kind) and pa.types.is_struct(model):
            matched = _match(kind, model, mapping)
            # A field that was dropped keeps a name that no new field can have.
            kind = pa.struct(matched.get(child.name, child.with_name(f" {child.name}")) for child in kind)
        elif pa.types.is_map(kind) and pa.types.is_map(model):
            kind = pa.map_(rename(kind.key_field, model.key_type), rename(kind.item_field, model.item_type))
        elif isinstance(kind, pa.ListType | pa.LargeListType) and is_list(model):
            items = rename(kind.value_field, model.value_type)
            kind = pa.list_(items) if pa.types.is_list(kind) else pa.large_list(items)
        return field.with_type(kind)

    known = {identify(field, in_log): field for field in declared}
    pairs = ((field, known.get(identify(field, in_file) or b"")) for field in stored)
    return {
        field.name: rename(field, own.type).with_name(own.name) for field, own in pairs if own is not None
    }


class _Current(WrappedPart):
    """The stored columns that the table still has, under their present names, and the rows that remain."""

    def __init__(self, file: File, entry: Entry) -> None:
        super().__init__(ParquetPart(file))
        self._kept, self._drops_rows = entry.kept, entry.kept is not None
        schema: Any = self.inner.layout().schema
        matched = _match(schema, entry.schema, entry.mapping)
        self._stored_as = {field.name: stored for stored, field in matched.items()}
        if not self._stored_as:
            raise DataError(
                f"{self.name} names its columns unlike its Delta table. Export the rows to Parquet."
            )
        self._schema = pa.schema(matched.values())
        self._layout = Layout("table", self._schema)

    def _stored(self, request: Request) -> Request:
        uses: Any = dict.fromkeys(self._stored_as, "any") if request.columns is None else request.columns
        return dataclasses.replace(
            request, columns={self._stored_as[name]: use for name, use in uses.items()}
        )

    def _finish(self, deferred: Deferred, request: Request) -> Chunk:
        chunk: Any = deferred()
        names = list(self._stored_as if request.columns is None else request.columns)
        arrays = [chunk.columns[self._stored_as[name]] for name in names]
        for at, name in enumerate(names):
            if (kind := self._schema.field(name).type).num_fields:
                arrays[at] = arrays[at].view(kind)
        if self._kept is None:
            return dataclasses.replace(chunk, columns=batch_of(arrays, names, chunk.rows))
        kept, marks = np.ones(chunk.rows, np.bool_), self._kept[chunk.origin.first :][: chunk.rows]
        kept[: len(marks)] = as_mask(marks)
        rows = np.flatnonzero(kept)
        columns = batch_of([array.take(column_of(rows)) for array in arrays], names, len(rows))
        return Chunk(len(rows), dataclasses.replace(chunk.origin, offsets=rows), columns=columns)
