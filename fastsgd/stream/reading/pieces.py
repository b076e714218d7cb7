"""Cutting up a chunk that would swell once it is worked on: repeated long strings, crosses, sparse vectors."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import listing
from fastsgd.features.binding import Binding
from fastsgd.features.hashing import column_of_field, hash_column
from fastsgd.features.ngrams import Ngrams
from fastsgd.features.numbers import decoded, list_lengths
from fastsgd.io.allowance import check_fits
from fastsgd.io.base import Chunk, Request
from fastsgd.io.columns import validity, values_of
from fastsgd.io.kinds import is_list, is_string, is_vector, plain_type

Sizes = NDArray[np.float64]
# Sizes are in bytes of text, each of which takes about this many while it is split and hashed.
_SWELLING = 8
_PAIR = 8  # the size of one combination in a cross
_WORD = 3  # bytes, at least on average
_RUNS = 3  # what each length of character runs adds to the size of a byte


def table_pieces(chunk: Chunk, request: Request, names: Sequence[str] | None = None) -> list[Chunk]:
    """For work on the values of these columns, or of all."""
    if (table := chunk.columns) is None:
        return [chunk]
    columns = (
        table.columns if names is None else [table[name] for name in names if name in table.schema.names]
    )
    coded = [column for column in columns if isinstance(column, pa.DictionaryArray)]
    return _cut(chunk, sum(map(measure_texts, coded), np.zeros(chunk.rows)), request) if coded else [chunk]


def feature_pieces(chunk: Chunk, binding: Binding, request: Request) -> list[Chunk]:
    """For hashing. A single row whose crosses do not fit is refused."""
    features, table = binding.features, chunk.columns
    if table is None or not chunk.rows:
        return [chunk]
    listed = any(length for _, length in features.numeric)
    spread = float(features.dense) if listed and any(map(is_vector, table.schema.types)) else 0.0
    if not (features.text or features.cross):
        return _cut(chunk, np.full(chunk.rows, 4 * spread), request) if spread else [chunk]
    hashed = [
        binding.columns[name][0]
        for name in (*features.text, *features.categorical)
        if name in binding.columns
    ]
    if not set(hashed) <= set(table.schema.names):  # Only the labels are being read.
        return [chunk]
    sizes = {name: measure_texts(column_of_field(table, binding, name)) for name in features.text}

    def tokens(name: str) -> Sizes | float:
        if name in features.text:
            return np.ceil(sizes[name] / _WORD)
        if name in features.dense_places:
            return 1.0
        column = column_of_field(table, binding, name)
        return list_lengths(column).astype(np.float64) if is_list(plain_type(column.type)) else 1.0

    pairs = _pairs(features.cross, tokens) + np.zeros(chunk.rows)
    if pairs.max() > request.chunk_bytes / _PAIR:
        row = int(pairs.argmax())

        def counted(name: str) -> float:
            if name in features.dense_places:
                return 1
            column = column_of_field(table, binding, name).slice(row, 1)
            return len(hash_column(column, name, binding, chunk.origin, crossed=True).entries)

        what = f"{chunk.origin.place(row)}: crossing {listing(dict.fromkeys(sum(features.cross, ())))}"
        size = float(_pairs(features.cross, counted)) * _PAIR * _SWELLING
        check_fits(size, request, what, "cross shorter texts")
    for ngrams in features.ngrams:
        if ngrams.column in sizes:
            sizes[ngrams.column] *= count_swelling(ngrams)
    return _cut(chunk, sum(sizes.values(), _PAIR * pairs + 4 * spread), request)


def count_swelling(ngrams: Ngrams) -> int:
    """How many bytes of words take the room that one byte takes under these rules."""
    return 1 + (_RUNS * (ngrams.characters[1] - ngrams.characters[0] + 1) if ngrams.characters else 0)


def _pairs(crosses: Sequence[Sequence[str]], tokens: Callable[[str], Sizes | float]) -> Sizes | float:
    return sum(math.prod(map(tokens, names)) for names in crosses)


def measure_texts(column: pa.Array) -> Sizes:
    """Count the bytes of each row's strings, with no dictionary decoded."""
    if isinstance(column, pa.DictionaryArray):
        sizes = np.append(measure_texts(column.dictionary), 0)
        return sizes.take(
            np.where(validity(column.indices), values_of(column.indices), len(sizes) - 1), mode="clip"
        )
    column = decoded(column)
    if is_list(column.type):
        ends = np.append(0, np.cumsum(measure_texts(column.flatten())))[np.cumsum(list_lengths(column))]
        return np.diff(ends, prepend=0)
    if not is_string(column.type):
        return np.zeros(len(column))
    viewed = column.type in (pa.string_view(), pa.binary_view())
    lengths = pc.binary_length(column.cast(pa.large_binary()) if viewed else column)
    return np.where(validity(lengths), values_of(lengths), 0.0)


def _cut(chunk: Chunk, sizes: Sizes, request: Request) -> list[Chunk]:
    if sizes.sum() <= 2 * max(request.chunk_bytes, request.block_bytes):
        return [chunk]
    starts = np.unique((np.cumsum(sizes) - sizes) // request.chunk_bytes, return_index=True)[1].tolist()
    return [_slice(chunk, slice(*ends)) for ends in zip(starts, [*starts[1:], chunk.rows], strict=True)]


def _slice(chunk: Chunk, rows: slice) -> Chunk:
    origin, bad = chunk.origin, chunk.bad
    if origin.offsets is None:
        origin = replace(origin, first=origin.first + rows.start)
    else:
        origin = replace(origin, offsets=origin.offsets[rows])
    parts = {name: getattr(chunk, name) for name in ("columns", "labels", "weights", "dense")}
    return replace(
        chunk,
        rows=rows.stop - rows.start,
        origin=origin,
        bad=bad._replace(mask=bad.mask[rows]) if bad and bad.mask[rows].any() else None,
        **{name: part[rows] for name, part in parts.items() if part is not None},
    )
