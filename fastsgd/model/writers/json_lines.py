"""Tables as JSON Lines, spelled a column at a time."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.core.errors import DataError, quoted
from fastsgd.features.numbers import decoded
from fastsgd.io.columns import bytes_of, column_of, strings_of, validity, values_of
from fastsgd.io.jsonl import LINE
from fastsgd.io.kinds import is_list
from fastsgd.io.spelling import spell_durations

_TEXT = pa.large_string()
_ESCAPES = {chr(code): json.dumps(chr(code))[1:-1] for code in (*b'\\"', *range(32))}  # the backslash first


def spell_lines(batch: pa.RecordBatch) -> pa.Buffer:
    """An object for each row. The other columns are added to the column `LINE`, which is left as it is written."""
    if not batch.num_rows:
        return pa.py_buffer(b"")
    members: dict[str, pa.Array] = {}
    for name, values in zip(batch.schema.names, batch.columns, strict=True):
        try:
            if name != LINE:
                members[name] = _spell(values)
        except pa.ArrowException as error:
            raise DataError(
                f"Column {quoted(name)} cannot go in JSON Lines: {error}. Write Parquet instead."
            ) from error
    opening: list[pa.Array | str] = ["{"]
    if LINE in batch.schema.names:
        written = batch[LINE].cast(_TEXT)
        written = pc.coalesce(written, _scalar("{}")) if written.null_count else written
        is_empty = pc.match_substring_regex(written, r"^\s*\{\s*\}")
        opening = [_unclosed(written), pc.if_else(is_empty, _scalar(""), _scalar(", " if members else ""))]
    lines = _join(*opening, *_members(members), "}\n")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _unclosed(objects: pa.Array) -> pa.Array:
    """JSON objects without their last brace and the spaces after it."""
    text, edges = bytes_of(objects)
    stops = edges[1:] - 1
    while (is_space := text[stops] <= ord(" ")).any():
        stops -= is_space
    # Every second string of this array is an object's start, and those between are what is cut off.
    cuts = np.stack([edges[:-1], stops], axis=1).ravel()
    both = pa.Array.from_buffers(_TEXT, len(cuts) - 1, [None, pa.py_buffer(cuts), objects.buffers()[2]])
    return both.take(column_of(np.arange(0, len(cuts), 2))) if len(objects) > 1 else both


def _scalar(text: str) -> pa.Scalar:
    return strings_of([text]).cast(_TEXT)[0]


def _join(*pieces: pa.Array | str) -> pa.Array:
    """Each row's pieces end to end, or null if one of them is."""
    texts = (_scalar(piece) if isinstance(piece, str) else piece for piece in (*pieces, ""))
    return pc.binary_join_element_wise(*texts)


def _members(values: dict[str, pa.Array]) -> list[pa.Array | str]:
    pieces: list[pa.Array | str] = []
    for name, texts in values.items():
        pieces += [", " * bool(pieces) + json.dumps(name, ensure_ascii=False) + ": ", texts]
    return pieces


def _spell(values: pa.Array) -> pa.Array:
    """Each value as JSON text. Dates and times are strings, and NaN is null."""
    values = spell_durations(decoded(values))
    kind = values.type
    if pa.types.is_struct(kind):
        members = _members(dict(zip(kind.names, map(_spell, values.flatten()), strict=True)))
        texts = pc.if_else(values.is_valid(), _join("{", *members, "}"), _scalar("null"))
    elif pa.types.is_map(kind):
        pairs = values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
        keys, items = pairs.flatten().flatten()
        texts = _join("{", _items(pairs, _join(_spell(keys.cast(_TEXT)), ": ", _spell(items))), "}")
    elif is_list(kind):
        texts = _join("[", _items(values, _spell(values.flatten())), "]")
    elif pa.types.is_floating(kind):
        texts = pc.replace_substring_regex(values.cast(_TEXT), r"^-?\d+$", r"\0.0")
        texts = pc.replace_substring(pc.replace_substring(texts, "nan", "null"), "inf", "Infinity")
    elif pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind):
        texts = values.cast(_TEXT)
    else:
        texts = _join('"', _escape(values.cast(_TEXT)), '"')
    return pc.coalesce(texts, _scalar("null")) if texts.null_count else texts


def _items(lists: pa.Array, items: pa.Array) -> pa.Array:
    lengths = pc.list_value_length(lists).cast(pa.int64())
    offsets = np.append(0, np.cumsum(np.where(validity(lengths), values_of(lengths), 0)))
    return pc.binary_join(
        pa.LargeListArray.from_arrays(column_of(offsets), items, mask=lists.is_null()), _scalar(", ")
    )


def _escape(texts: pa.Array) -> pa.Array:
    """Only the characters that occur are searched for."""
    data, edges = bytes_of(texts)
    content = data[edges[0] : edges[-1]].tobytes()
    for character, escape in _ESCAPES.items():
        if character.encode() in content:
            texts = pc.replace_substring(texts, character, escape)
    return texts
