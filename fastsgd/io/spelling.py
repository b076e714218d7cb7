"""UUIDs and pandas' intervals as the text that a CSV file would hold, so that they mean the same by every route."""

import dataclasses
import datetime as dt
import functools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.io.base import Chunk, Deferred, Part, Request
from fastsgd.io.columns import batch_of, column_of, strings_of, validity, values_of, with_nulls
from fastsgd.io.kinds import is_list
from fastsgd.io.marks import marked, with_marks
from fastsgd.io.wrapped import WrappedPart

Speller = Callable[[pa.Array], pa.Array]
_BRACKETS = {"left": "[)", "right": "(]", "both": "[]", "neither": "()"}
_HEX = np.frombuffer(bytes(range(256)).hex().encode(), np.uint16)
_DIGIT_PLACES = np.delete(np.arange(36), [8, 13, 18, 23])


def spelled(part: Part) -> Part:
    """A part that has no such columns, as it is."""
    schema = part.layout().schema
    if schema is None or not (any(_columns(schema, str(marked(schema, "uuid")))) or marked(schema, "int96")):
        return part
    return SpelledPart(part)


def innermost(kind: pa.DataType) -> pa.DataType:
    """The type under dictionaries and lists."""
    return innermost(kind.value_type) if pa.types.is_dictionary(kind) or is_list(kind) else kind


@functools.lru_cache(maxsize=8)
def _columns(schema: Any, marks: str) -> tuple[list[str], list[str]]:
    """Those of UUIDs, and those that may be intervals. `marks` keeps equal schemas apart in the cache."""
    kinds = {name: innermost(kind) for name, kind in zip(schema.names, schema.types, strict=True)}
    uuids = [name for name, kind in kinds.items() if kind == pa.uuid()]
    uuids += [name for name in marked(schema, "uuid") if kinds[name] == pa.binary(16)]
    nested = [name for name, kind in kinds.items() if isinstance(kind, pa.StructType | pa.BaseExtensionType)]
    return uuids, [name for name in nested if _brackets(schema.field(name))]


def _brackets(field: pa.Field) -> str | None:
    """Of an interval. Until pandas has registered the type, its name is in the field's metadata."""
    kind, metadata = innermost(field.type), field.metadata or {}
    if getattr(kind, "extension_name", None) == "pandas.interval":
        return _BRACKETS[kind.closed]
    if metadata.get(b"ARROW:extension:name") == b"pandas.interval":
        return _BRACKETS[json.loads(metadata[b"ARROW:extension:metadata"])["closed"]]
    return None


class SpelledPart(WrappedPart):
    def __init__(self, inner: Part) -> None:
        super().__init__(inner)
        schema: Any = inner.layout().schema
        self._uuids, intervals = _columns(schema, str(marked(schema, "uuid")))
        self._int96 = marked(schema, "int96")
        self._spellers: dict[str, Speller] = dict.fromkeys(self._uuids, _uuids)
        for name in intervals:
            self._spellers[name] = functools.partial(_intervals, _brackets(schema.field(name)) or "")
        for name in self._spellers:
            at, kind = schema.get_field_index(name), schema.field(name).type
            schema = schema.set(
                at, pa.field(name, pa.large_list(pa.string()) if is_list(kind) else pa.string())
            )
        schema = with_marks(schema, {"respelled": self._uuids + self._int96, "categories": intervals})
        self._layout = dataclasses.replace(inner.layout(), schema=schema)

    def _finish(self, deferred: Deferred, request: Request) -> Chunk:
        chunk = deferred()
        assert chunk.columns is not None
        names, arrays = chunk.columns.schema.names, chunk.columns.columns
        for at, name in enumerate(names):
            if name in self._spellers and not (request.first_spelling and name in self._uuids):
                arrays[at] = _spell(arrays[at], self._spellers[name])
            elif (
                request.first_spelling
                and name in self._int96
                and (request.columns or {}).get(name) == "string"
            ):
                arrays[at] = _spell(arrays[at], _in_nanoseconds)
        return dataclasses.replace(chunk, columns=batch_of(arrays, names, chunk.rows))


def map_values(column: pa.Array, change: Speller) -> pa.Array:
    """Change the plain values under a column's dictionary, lists or other encoding. If none changes, it is itself."""
    if isinstance(column, pa.DictionaryArray):
        values = map_values(dictionary := column.dictionary, change)
        same = values is dictionary
        return column if same else pa.DictionaryArray.from_arrays(column.indices, values, safe=False)
    if isinstance(column, pa.RunEndEncodedArray):
        return map_values(pc.run_end_decode(column), change)
    if isinstance(column, pa.ExtensionArray) and not isinstance(column.type, pa.OpaqueType):
        return map_values(column.storage, change)
    if column.type in (pa.string_view(), pa.binary_view()):  # Few kernels know these.
        return change(
            column.cast(pa.large_string() if column.type == pa.string_view() else pa.large_binary())
        )
    if not is_list(column.type):
        return change(column)
    if (changed := map_values(items := column.flatten(), change)) is items:
        return column
    lengths = pc.list_value_length(column).cast(pa.int64())
    offsets = np.append(0, np.cumsum(np.where(validity(lengths), values_of(lengths), 0)))
    return pa.LargeListArray.from_arrays(column_of(offsets), changed, mask=column.is_null())


def _spell(column: pa.Array, speller: Speller) -> pa.Array:
    def spell(values: pa.Array) -> pa.Array:
        if values.null_count == len(values):
            return pa.nulls(len(values), pa.string())
        # A stream's chunks may differ.
        return values if values.type in (pa.string(), pa.large_string()) else speller(values)

    spelled = map_values(column, spell)
    return spelled.dictionary_decode() if isinstance(spelled, pa.DictionaryArray) else spelled


def _uuids(column: pa.Array) -> pa.Array:
    rows = len(column)
    stored = np.frombuffer(column.buffers()[1], np.uint8, 16 * rows, 16 * column.offset)
    text = np.full((rows, 36), ord("-"), np.uint8)
    text[:, _DIGIT_PLACES] = _HEX[stored].view(np.uint8).reshape(rows, 32)
    offsets = np.arange(rows + 1, dtype=np.int32) * 36
    valid = column_of(validity(column)).buffers()[1] if column.null_count else None
    return pa.Array.from_buffers(pa.string(), rows, [valid, pa.py_buffer(offsets), pa.py_buffer(text)])


def _intervals(brackets: str, column: pa.Array) -> pa.Array:
    """As pandas prints them. Python spells each different interval once."""
    left, right = (side.dictionary_encode(null_encoding="encode") for side in column.flatten())
    pairs = values_of(left.indices).astype(np.int64) * len(right.dictionary) + values_of(right.indices)
    _, firsts, which = np.unique(pairs, return_index=True, return_inverse=True)
    ends = map(_ends, column.take(column_of(firsts)).flatten())
    texts = [f"{brackets[0]}{low}, {high}{brackets[1]}" for low, high in zip(*ends, strict=True)]
    return strings_of(texts).take(with_nulls(which, ~validity(column.flatten()[0])))


def _ends(side: pa.Array) -> list[Any]:
    """Give the values, with durations as pandas prints them: `0 days 04:00:00`, `-1 days +23:00:00`."""
    if not pa.types.is_duration(side.type):
        return side.to_pylist()
    spans = [span or dt.timedelta() for span in side.cast(pa.duration("us"), safe=False).to_pylist()]
    return [
        f"{span.days} days {'+' * (span.days < 0)}{(dt.datetime.min + span % dt.timedelta(1)).time()}"
        for span in spans
    ]


def spell_durations(column: pa.Array) -> pa.Array:
    """Spell them as pandas reads them, where Arrow would give a bare count. Other columns stay as they are."""
    if not pa.types.is_duration(column.type):
        return column
    unit = column.type.unit
    days, rest = np.divmod(
        values_of(column.view(pa.int64())), np.timedelta64(1, "D") // np.timedelta64(1, unit)
    )
    clock = rest.astype(np.int32) if unit in ("s", "ms") else rest
    times = column_of(clock).view((pa.time32 if unit in ("s", "ms") else pa.time64)(unit))
    joints = strings_of([" days ", " days +"]).take(column_of((days < 0).view(np.int8)))
    counts = with_nulls(days, ~validity(column))
    return pc.binary_join_element_wise(counts.cast(pa.string()), times.cast(pa.string()), joints)


def _in_nanoseconds(column: pa.Array) -> pa.Array:
    return column.cast(pa.timestamp("ns", column.type.tz), safe=False)
