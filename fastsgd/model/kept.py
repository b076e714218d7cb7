"""A column that is copied to the scores, with one name and one type in every batch."""

import contextlib

import pyarrow as pa

from fastsgd.core.errors import DataError, option, quoted
from fastsgd.io.base import Origin
from fastsgd.io.kinds import plain_type
from fastsgd.io.roles import Column
from fastsgd.stream.reading.reader import Reader


def _common(kinds: set[pa.DataType]) -> pa.DataType:
    with contextlib.suppress(pa.ArrowException):
        schemas = [pa.schema([("", kind)]) for kind in sorted(kinds, key=str)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    return pa.string()


class KeptColumn:
    def __init__(self, reader: Reader, column: Column) -> None:
        names = [reader.find(part, column, "keep") for part in range(len(reader.parts))]
        schemas = [part.layout().schema for part in reader.parts]
        self.name = names[0]
        self._declared = {
            plain_type(schema.field(name).type) for schema, name in zip(schemas, names, strict=True) if schema
        }
        self._type: pa.DataType | None = None

    def conform(self, values: pa.Array, origin: Origin) -> pa.Array:
        if self._type is None:
            # Text is read as its role says, which need not be the type that its first rows suggest.
            self._type = _common({values.type, *self._declared}) if len(self._declared) > 1 else values.type
        try:
            return values if values.type == self._type else values.cast(self._type)
        except pa.ArrowException as error:
            raise DataError(
                f"{origin.place(0)}: from about here the kept column {quoted(self.name)} no longer fits its type, "
                f"{self._type} ({error}). Give it one type; in a text file, with {option('numeric', [self.name])} "
                f"or {option('categorical', [self.name])}."
            ) from error
