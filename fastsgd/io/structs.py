"""The fields of struct columns, as columns of their own: `meta.source`."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.io.base import Chunk, Deferred, Part, Request
from fastsgd.io.columns import batch_of, requested
from fastsgd.io.kinds import is_vector
from fastsgd.io.marks import with_marks
from fastsgd.io.wrapped import WrappedPart

# For each field's column: the names that lead to it, and its type.
Fields = Mapping[str, tuple[tuple[str, ...], pa.DataType]]


@functools.lru_cache(maxsize=8)
def find_fields(schema: pa.Schema) -> Fields:
    """The fields of a table's structs, at any depth. A stored column wins over a field of the same name."""

    def descend(path: tuple[str, ...], kind: pa.DataType) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
        if isinstance(kind, pa.StructType) and not is_vector(kind):
            for field in kind:
                yield (*path, field.name), field.type
                yield from descend((*path, field.name), field.type)

    stored = set(schema.names)
    found = (
        field
        for name, kind in zip(schema.names, schema.types, strict=True)
        for field in descend((name,), kind)
    )
    return {name: (path, kind) for path, kind in found if (name := ".".join(path)) not in stored}


def with_hidden(schema: pa.Schema, columns: Mapping[str, pa.DataType]) -> pa.Schema:
    """The schema with more columns, which are there only where an option or a model names them."""
    added = {name: kind for name, kind in columns.items() if schema.get_field_index(name) < 0}
    return with_marks(pa.schema([*schema, *added.items()], schema.metadata), {"outer key": added})


def take_field(table: pa.RecordBatch, path: Sequence[str]) -> pa.Array:
    """The values at this path, which are null where a struct on the way is, or lacks the field."""
    values = table[path[0]]
    for name in path[1:]:
        at = values.type.get_field_index(name) if isinstance(values, pa.StructArray) else -1
        values = pa.nulls(len(values)) if at < 0 else pc.struct_field(values, [at])
    return values


def with_fields(part: Part) -> Part:
    """A table with a column for each field of its structs. Any other part, as it is."""
    layout = part.layout()
    if layout.kind != "table" or layout.schema is None:
        return part
    fields = find_fields(layout.schema)
    return _FieldsPart(part, fields) if fields else part


class _FieldsPart(WrappedPart):
    def __init__(self, inner: Part, fields: Fields) -> None:
        super().__init__(inner)
        self._fields, layout = fields, inner.layout()
        self._schema = with_hidden(layout.schema, {name: kind for name, (_, kind) in fields.items()})
        self._layout = dataclasses.replace(layout, schema=self._schema)

    def _stored(self, request: Request) -> Request:
        if request.columns is None:
            return request
        named = [name for name in requested(self.name, self._schema.names, request) if name in self._fields]
        structs: Any = {self._fields[name][0][0]: "any" for name in named}
        others = {name: use for name, use in request.columns.items() if name not in self._fields}
        return dataclasses.replace(request, columns=others | structs)

    def _finish(self, deferred: Deferred, request: Request) -> Chunk:
        chunk = deferred()
        if request.columns is None:
            return chunk
        names = requested(self.name, self._schema.names, request)
        paths = (self._fields[name][0] if name in self._fields else (name,) for name in names)
        arrays = [take_field(chunk.columns, path) for path in paths]
        return dataclasses.replace(chunk, columns=batch_of(arrays, names, chunk.rows))
