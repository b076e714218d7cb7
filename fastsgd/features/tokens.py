"""The byte strings that a column stands for: a category's canonical text, or the words of a text."""

import functools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import frozen
from fastsgd.features.alphabet import (
    CHARACTERS,
    UNSPACED_BLOCKS,
    is_word_character,
)
from fastsgd.features.numbers import decoded, list_lengths
from fastsgd.io.columns import column_of, validity, values_of
from fastsgd.io.kinds import is_list, is_string

SEPARATOR, LETTER, UNSPACED = 0, 1, 2
_u = np.uint64


class Tokens(NamedTuple):
    """Byte ranges of `data`, and which belong to each row."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    indptr: NDArray[np.int64] | None = None  # None where every row has exactly one


def _as_text(column: pa.Array) -> pa.Array:
    column = decoded(column)
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float32()) if column.type == pa.float16() else column
        values = values_of(column)
        with np.errstate(invalid="ignore"):
            whole = (np.abs(values) < 2.0**63) & (values == np.floor(values))
            integers = column_of(values.astype(np.int64)).cast(pa.large_string())
        text = pc.if_else(column_of(whole), integers, column.cast(pa.large_string()))
        return pc.if_else(column.is_null(nan_is_null=True), pa.nulls(len(text), text.type), text)
    if column.type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return column
    return column.cast(pa.large_binary() if is_string(column.type) else pa.large_string())


def is_ascii(text: pa.Array) -> bool:
    if not len(text) or text.buffers()[2] is None:
        return True
    _, offsets, data = text.buffers()
    edges = np.frombuffer(
        offsets,
        np.int32 if text.type in (pa.string(), pa.binary()) else np.int64,
        text.offset + len(text) + 1,
    )
    return bool(np.frombuffer(data, np.uint8)[edges[text.offset] : edges[-1]].max(initial=0) < 128)


def strings(column: pa.Array) -> Tokens:
    """Each row's value as bytes, which are not copied if it has them. A null is the empty string."""
    column = _as_text(column)
    if column.type in (pa.string(), pa.large_string()) and not is_ascii(column):
        column = pc.utf8_normalize(column, "NFC")
    return byte_ranges(column)


def byte_ranges(column: pa.Array) -> Tokens:
    """The bytes of a column of strings, which are not copied. A null is the empty string."""
    _, offsets, data = column.buffers()
    if not len(column):
        none = frozen(np.empty(0, np.int64))
        return Tokens(frozen(np.empty(0, np.uint8)), none, none)
    large = column.type in (pa.large_string(), pa.large_binary())
    edges = np.frombuffer(offsets, np.int64 if large else np.int32, column.offset + len(column) + 1)
    edges = edges[column.offset :].astype(np.int64, copy=False)
    stops = np.where(validity(column), edges[1:], edges[:-1]) if column.null_count else edges[1:]
    return Tokens(frozen(np.frombuffer(data or b"", np.uint8)), frozen(edges[:-1]), frozen(stops))


def categories(column: pa.Array) -> Tokens:
    """One token a row, or one an item for a column of lists."""
    coded = isinstance(column, pa.DictionaryArray) and is_string(column.type.value_type)
    if coded and len(column.dictionary) <= len(column):  # Long values are not copied for each row.
        data, starts, stops, _ = strings(column.dictionary)
        picks = np.where(validity(column.indices), values_of(column.indices).astype(np.int64), len(starts))
        return Tokens(data, *(frozen(np.append(edges, 0)[picks]) for edges in (starts, stops)))
    column = decoded(column)
    if not is_list(column.type):
        return strings(column)
    return strings(column.flatten())._replace(indptr=np.append(0, np.cumsum(list_lengths(column))))


@functools.cache
def _character_kinds(count: int) -> NDArray[np.uint8]:
    kinds = np.array([is_word_character(code) for code in range(count)], np.uint8)
    for low, high in UNSPACED_BLOCKS:
        kinds[low : high + 1] *= UNSPACED
    return kinds


def words(column: pa.Array) -> Tokens:
    """The lower-cased words of each row. Raises `pa.ArrowInvalid` for bytes that are not UTF-8."""
    column = decoded(column)
    if is_list(column.type):
        found = words(column.flatten())
        assert found.indptr is not None
        return found._replace(indptr=found.indptr[np.append(0, np.cumsum(list_lengths(column)))])
    text = _as_text(column).cast(pa.large_string())
    plain = is_ascii(text)
    # Not `ascii_lower`, which gives the wrong bytes once a slice has been cast (pyarrow 27).
    data, starts, stops, _ = strings(pc.utf8_lower(text if plain else pc.utf8_normalize(text, "NFKC")))
    # A word and the space after it take two bytes; an unspaced character takes three, and gives two tokens.
    room = int((stops - starts).sum()) * 2 // 3 + len(starts) + 1
    ranges, indptr = np.empty((2, room), np.int64), np.zeros(len(starts) + 1, np.int64)
    _split(data, starts, stops, _character_kinds(128 if plain else CHARACTERS), ranges, indptr)
    return Tokens(data, frozen(ranges[0, : indptr[-1]]), frozen(ranges[1, : indptr[-1]]), indptr)


@bare_kernel
def _split(
    data: NDArray[np.uint8],
    starts: NDArray[np.int64],
    stops: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    ranges: NDArray[Any],
    indptr: NDArray[np.int64],
) -> None:
    """Words are runs of letters, marks and digits. An unspaced script gives its characters and their pairs."""
    found = 0
    for row in range(len(starts)):
        at, before, previous = starts[row], 0, SEPARATOR
        while at < stops[row]:
            code = np.int64(data[_u(at)])
            size = 1 if code < 0xC0 else 2 if code < 0xE0 else 3 if code < 0xF0 else 4
            size = min(size, stops[row] - at)
            if size > 1:
                code &= 0x7F >> size
                for more in range(at + 1, at + size):
                    code = code << 6 | data[_u(more)] & 0x3F
            kind = kinds[code] if code < len(kinds) else SEPARATOR
            if kind == LETTER and previous == LETTER:
                ranges[1, found - 1] = at + size
            elif kind != SEPARATOR:
                if kind == UNSPACED and previous == UNSPACED:
                    ranges[0, found], ranges[1, found] = before, at + size
                    found += 1
                ranges[0, found], ranges[1, found] = at, at + size
                found += 1
            before, at, previous = at, at + size, kind
        indptr[row + 1] = found
