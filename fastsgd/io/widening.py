"""One schema for batches whose types differ, as when a column of integers gains a fraction."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.core.errors import DataError, quoted
from fastsgd.io.kinds import is_list, is_string, kind_of

_FLOAT_DIGITS = 15  # Any decimal of so many digits comes back from a float64 unchanged.


def plain(kind: pa.DataType, coded: bool = False) -> pa.DataType:
    """The type that holds the same values, and that every writer and kernel takes. It may stay `coded`."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, plain(kind.value_type)) if coded else plain(kind.value_type)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_type, coded), kind.list_size)
    if is_list(kind):
        return pa.large_list(plain(kind.value_type, coded))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain(field.type, coded)) for field in kind])
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.binary() if kind in (pa.large_binary(), pa.binary_view()) else kind


def as_plain(column: pa.Array) -> pa.Array:
    """It takes two steps, since Arrow cannot decode a dictionary of views."""
    kind = plain(column.type)
    return column if kind == column.type else column.cast(plain(column.type, coded=True)).cast(kind)


def _wider(name: str, old: pa.DataType, new: pa.DataType) -> pa.DataType:
    if old == new or pa.types.is_null(new):
        return old
    if pa.types.is_null(old):
        return new
    pair = plain(old), plain(new)
    whole = [pa.types.is_integer(kind) or kind == pa.bool_() for kind in pair]
    stamps = [kind for kind in pair if pa.types.is_timestamp(kind)]
    if all(whole):
        return (
            pa.int64()
            if any(map(pa.types.is_signed_integer, pair)) or pa.uint64() not in pair
            else pa.uint64()
        )
    if any(map(pa.types.is_floating, pair)) and all(_is_plain_number(kind) for kind in pair):
        is_long = any(getattr(kind, "precision", 0) > _FLOAT_DIGITS for kind in pair)
        return pa.string() if is_long else pa.float64()
    if stamps and any(map(pa.types.is_date, pair)):
        return stamps[0]
    with contextlib.suppress(pa.ArrowException):
        both = [pa.schema([(name, kind)]) for kind in pair]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    if {kind_of(old), kind_of(new)} <= {"number", "string"}:
        return next(filter(is_string, pair), pa.string())
    raise DataError(
        f"Column {quoted(name)} is {old} in the first rows but {new} later. Give it one type in every file."
    )


def _is_plain_number(kind: pa.DataType) -> bool:
    return kind_of(kind) == "number" and not pa.types.is_temporal(kind)


def widened(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    """A schema for the values of both, if they are in its range. Columns are matched by position."""
    if old == new:
        return old
    pairs = zip(old.names, old.types, new.types, strict=True)
    return pa.schema([(name, _wider(name, first, second)) for name, first, second in pairs])


class CommonSchema:
    """The schema that holds every value of some batches exactly. A column that no other type holds is text."""

    def __init__(self, first: pa.Schema) -> None:
        self._widest = first
        self._extremes: dict[tuple[int, pa.DataType], pa.Array] = {}  # by column and type

    def add(self, batch: pa.RecordBatch) -> "CommonSchema":
        self._widest = widened(self._widest, batch.schema)
        for at, values in enumerate(batch.columns):
            kind = plain(values.type)
            if pa.types.is_timestamp(kind) or pa.types.is_date(kind) or kind in (pa.int64(), pa.uint64()):
                seen = [values.cast(kind), self._extremes.get((at, kind), pa.nulls(0, kind))]
                ends = pc.min_max(pa.chunked_array(seen)).values()
                self._extremes[at, kind] = pa.concat_arrays([pa.repeat(end, 1) for end in ends])
        return self

    def schema(self) -> pa.Schema:
        schema = self._widest
        for (at, _), extremes in self._extremes.items():
            try:
                extremes.cast(schema.field(at).type)
            except pa.ArrowInvalid:
                schema = schema.set(at, schema.field(at).with_type(pa.string()))
        return schema


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    if batch.schema == schema:
        return batch
    arrays = [_cast(column, field) for field, column in zip(schema, batch.columns, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def joined(batches: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.RecordBatch:
    alike = [conformed(batch, schema) for batch in batches]
    return pa.concat_batches(alike) if alike[1:] else alike[0]


def _cast(column: pa.Array, field: pa.Field) -> pa.Array:
    try:
        if pa.types.is_null(column.type):
            return pa.nulls(len(column), field.type)
        if pa.types.is_decimal(column.type) and pa.types.is_floating(field.type):
            column = column.cast(pa.string())  # pyarrow's direct cast may miss the nearest float.
        return column.cast(field.type)
    except pa.ArrowException as error:
        raise DataError(
            f"Column {quoted(field.name)} is {column.type} in some rows but {field.type} in others ({error}). "
            "Give it one type in every file."
        ) from error
