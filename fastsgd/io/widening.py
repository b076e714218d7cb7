"""One schema for batches whose types differ, as when a column of integers gains a fraction."""

import contextlib
from collections.abc import Sequence

import pyarrow as pa

from fastsgd.core.errors import DataError, quoted, warn
from fastsgd.io.kinds import is_list, is_string, kind_of


def plain(kind: pa.DataType) -> pa.DataType:
    """The type that holds the same values, and that every writer and every kernel of Arrow's takes."""
    if pa.types.is_dictionary(kind):
        return plain(kind.value_type)
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(plain(kind.value_type), kind.list_size)
    if is_list(kind):
        return pa.large_list(plain(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(plain(field.type)) for field in kind])
    if kind in (pa.large_string(), pa.string_view()):
        return pa.string()
    return pa.binary() if kind in (pa.large_binary(), pa.binary_view()) else kind


def _wider(name: str, old: pa.DataType, new: pa.DataType) -> pa.DataType:
    kinds = {kind_of(old), kind_of(new)}
    if old == new:
        return old
    if kinds == {"number", "string"}:
        return old if is_string(old) else new
    if kinds == {"number"} and not (pa.types.is_temporal(old) or pa.types.is_temporal(new)):
        whole = all(pa.types.is_integer(kind) or kind == pa.bool_() for kind in (old, new))
        return pa.int64() if whole else pa.float64()
    if kinds == {"number"} and pa.types.is_date(old) != pa.types.is_date(new):
        stamps = [kind for kind in (old, new) if pa.types.is_timestamp(kind)]
        if stamps:
            return stamps[0]
    try:
        both = [pa.schema([(name, kind)]) for kind in (old, new)]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    except pa.ArrowException:
        raise DataError(
            f"Column {quoted(name)} is {old} in the first rows but {new} later. Give it one type in every file."
        ) from None


def widened(old: pa.Schema, new: pa.Schema) -> pa.Schema:
    """A schema that holds the values of both. Columns are matched by position."""
    if old == new:
        return old
    pairs = zip(old.names, old.types, new.types, strict=True)
    return pa.schema([(name, _wider(name, first, second)) for name, first, second in pairs])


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
        if not (pa.types.is_integer(column.type) and pa.types.is_floating(field.type)):
            return column.cast(field.type)
        with contextlib.suppress(pa.ArrowInvalid):
            return column.cast(field.type)
        warn(f"Column {quoted(field.name)} also holds fractions, so its integers past 2^53 are rounded.")
        return column.cast(field.type, safe=False)
    except pa.ArrowException as error:
        raise DataError(
            f"Column {quoted(field.name)} is {column.type} in some rows but {field.type} in others ({error}). "
            "Give it one type in every file."
        ) from error
