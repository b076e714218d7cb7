"""What each Arrow type can be used as."""

from typing import Literal

import pyarrow as pa
from pyarrow import types

from fastsgd.io.roles import Held

Kind = Literal["number", "numbers", "string", "strings", "null", "unusable"]


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type of the values, under any encoding."""
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and not isinstance(kind, pa.OpaqueType):
        return plain_type(kind.storage_type)
    return kind


def is_list(kind: pa.DataType) -> bool:
    return isinstance(
        kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.ListViewType | pa.LargeListViewType
    )


def is_vector(kind: pa.DataType) -> bool:
    """Whether it is a Spark ML vector."""
    return bool(
        types.is_struct(kind)
        and kind.names == ["type", "size", "indices", "values"]
        and all(types.is_integer(each.type) for each in kind.fields[:2])
        and all(kind_of(each.type) == "numbers" and is_list(each.type) for each in kind.fields[2:])
    )


_TEXTS = pa.string(), pa.large_string(), pa.string_view()
_STRINGS = {kind.id for kind in (*_TEXTS, pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(1))}


def is_string(kind: pa.DataType) -> bool:
    return kind.id in _STRINGS


def kind_of(kind: pa.DataType) -> Kind:
    if is_string(kind := plain_type(kind)):
        return "string"
    if types.is_floating(kind) or types.is_integer(kind) or types.is_decimal(kind) or types.is_boolean(kind):
        return "number"
    if types.is_null(kind):
        return "null"
    if is_vector(kind):
        return "numbers"
    if is_list(kind):
        lists: dict[Kind, Kind] = {"number": "numbers", "string": "strings", "null": "strings"}
        return lists.get(kind_of(kind.value_type), "unusable")
    return "number" if types.is_temporal(kind) and not types.is_interval(kind) else "unusable"


def is_date(kind: pa.DataType) -> bool:
    return bool(types.is_timestamp(plain_type(kind)) or types.is_date(plain_type(kind)))


def is_time(kind: pa.DataType) -> bool:
    return bool(types.is_time(plain_type(kind)))


def held_by_type(kind: pa.DataType) -> Held | None:
    """Tell what kind of number a type holds, under any encoding or list."""
    kind = plain_type(kind)
    if is_list(kind):
        return held_by_type(kind.value_type)
    if kind_of(kind) != "number":
        return None
    if types.is_temporal(kind):
        return "date" if is_date(kind) else "time" if is_time(kind) else "duration"
    return "flag" if kind == pa.bool_() else "float32" if kind == pa.float32() else "number"


def zone_of(kind: pa.DataType) -> str | None:
    return getattr(plain_type(kind), "tz", None)


def fits_float32(kind: pa.DataType) -> bool:
    kind = plain_type(kind)
    if is_list(kind):
        return fits_float32(kind.value_type)
    small = types.is_integer(kind) and kind.bit_width <= 16
    return small or kind in (pa.float16(), pa.float32(), pa.bool_(), pa.null())
