"""Samples from all over the data, drawn before any row is encoded for training, that decide its features.

They leave out rows of weight 0, and are the same for any number of threads and any size of chunk.
"""

import contextlib
from collections.abc import Callable, Generator, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import row_numbers
from fastsgd.features.encode import table_of
from fastsgd.features.hashing import column_of_field
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.namespaces import choose_namespaces
from fastsgd.features.ngrams import Ngrams
from fastsgd.features.text import hash_text
from fastsgd.io.addressable import batches_of_ranges
from fastsgd.io.columns import column_of
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import EncodedChunk, Reader
from fastsgd.stream.reading.shards import BlockRef

_ROWS = 65_536
_BLOCKS = 64  # Of more blocks than this, so many are read, from the first to the last.
_RUNS = 2_048  # of adjacent rows, where any can be had
_HEADS, _HEAD_ROWS = 4, 256  # blocks whose first rows show how long the texts are, or the namespaces
_MOST_TERMS, _STRIDE = 1000, 31  # of such a row; and the rows that each stands for
# Distinct words and pairs: of an average cell with about 8 words, 40 and 80; and that any cell counts for.
_BRIEF, _SHORT, _MIDDLING, _LONGEST = 16, 80, 150, 4_000
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Survey(NamedTuple):
    values: NDArray[Any]  # (rows of the sample, columns)
    rows: int  # that the data has at least


class _AnyLabels(LabelEncoder):
    """Lets rows be read with their weights before the classes are known."""

    def __init__(self) -> None:
        pass

    def encode(self, labels: Any, column: str | None, faults: Any) -> NDArray[np.uint16]:
        return np.zeros(len(labels), np.uint16)


def choose_ngrams(reader: Reader, columns: list[str], budget: Budget) -> list[Ngrams]:
    """Choose for each text column by the length of its cells. In long ones, pairs and runs cost too much."""
    sizes, cells = np.zeros((2, len(columns)), np.int64)
    with contextlib.closing(_read_heads(reader, budget, _HEAD_ROWS)) as heads:
        for encoded, picks in heads:
            binding = reader.bindings[encoded.ref.part]
            table = table_of(encoded.chunk, list(binding.uses())).slice(0, picks.max(initial=0) + 1)
            for at, name in enumerate(columns):
                found = hash_text(column_of_field(table, binding, name), 0, 3, Ngrams(name, 2))
                counts = np.diff(found.indptr)[picks].clip(max=_LONGEST)
                sizes[at], cells[at] = sizes[at] + counts.sum(), cells[at] + np.count_nonzero(counts)
            if (sizes > _MIDDLING * _HEADS * _HEAD_ROWS).all():
                return [Ngrams(name) for name in columns]
    return [
        Ngrams(name, 2 if length <= _MIDDLING else 1, _choose_runs(length))
        for name, length in zip(columns, sizes / cells.clip(1), strict=True)
    ]


def _choose_runs(length: float) -> tuple[int, ...]:
    """A few words may all be new, and then their letters still tell. Any sentence has most of the letters."""
    return (1, 4) if length <= _BRIEF else (3, 5) if length <= _SHORT else ()


def find_namespaces(reader: Reader, budget: Budget) -> tuple[str, ...]:
    """Add to those that the reader's features have."""
    names, passed = list[str](), 0
    with contextlib.closing(_read_heads(reader, budget, _HEAD_ROWS * _STRIDE)) as heads:
        for encoded, counted in heads:
            terms, picks = encoded.chunk.terms, counted[-passed % _STRIDE :: _STRIDE]
            assert terms is not None
            entries = row_numbers(terms.indptr[picks], np.diff(terms.indptr)[picks].clip(max=_MOST_TERMS))
            names += terms.names.take(column_of(entries)).to_pylist()
            passed += len(counted)
    return choose_namespaces(names, -(-passed // _STRIDE), reader.features.namespaces)


def _read_heads(
    reader: Reader, budget: Budget, rows: int
) -> Generator[tuple[EncodedChunk, NDArray[np.int64]], None, None]:
    """Give the chunks at the start of a few blocks, each with the rows of it that are among their first `rows`."""
    for ref in _spread(reader, _HEADS)[: 1 if reader.rows is None and reader.has_separate_values else _HEADS]:
        wanted = rows
        with contextlib.closing(reader.scan(budget.for_heads(), _AnyLabels(), [ref])) as chunks:
            for encoded in chunks:
                yield encoded, (picks := _counted(encoded)[:wanted])
                if not (wanted := wanted - len(picks)):
                    break


def survey(
    reader: Reader, columns: list[str], budget: Budget, advance: Callable[[int], None] | None
) -> Survey:
    """Sample these numeric columns. A row's number decides whether it is kept."""
    places = [reader.features.dense_places[name] for name in columns]
    most = max(256, min(_ROWS, budget.memory // 16 // (reader.dtype.itemsize * len(columns))))
    anywhere = all(part.addressable for part in reader.parts) and (reader.rows or 0) > 4 * most
    kept, draws = [np.empty((0, len(columns)), reader.dtype)], [np.empty(0, np.uint64)]
    read, seen, count, limit = 0, 0, 0, np.uint64(2**64 - 1)
    for encoded in _runs(reader, budget, most * 7 // 8) if anywhere else _blocks(reader, budget):
        dense, read = encoded.rows.dense[_counted(encoded)], read + encoded.chunk.rows
        draw = np.arange(seen, seen + len(dense), dtype=np.uint64) * _GOLDEN
        picks = np.flatnonzero(draw <= limit)
        kept.append(dense[np.ix_(picks, np.array(places, np.intp))])
        draws.append(draw[picks])
        seen, count = seen + len(dense), count + len(picks)
        while count > most:
            limit >>= np.uint64(1)
            for at, draw in enumerate(draws):
                kept[at], draws[at] = kept[at][draw <= limit], draw[draw <= limit]
            count = sum(map(len, draws))
        if advance is not None:
            advance(encoded.chunk.rows)
    return Survey(np.concatenate(kept), (reader.rows or read) * seen // max(read, 1))


def _counted(encoded: EncodedChunk) -> NDArray[np.int64]:
    """The rows that are good, and have weight."""
    weights, bad = encoded.rows.weights, encoded.faults.bad
    counts = weights > 0 if len(weights) else np.ones(encoded.chunk.rows, bool)
    return np.flatnonzero(counts if bad is None else counts & ~bad)


def _spread(reader: Reader, count: int) -> list[BlockRef]:
    """So many blocks from the first to the last; or all, where none can be passed over."""
    refs, in_turn = reader.refs, reader.rows is None and reader.has_separate_values
    if len(refs) <= count or in_turn or any(part.once for part in reader.parts):
        return refs
    return [refs[at] for at in np.linspace(0, len(refs) - 1, count).round().astype(int)]


def _blocks(reader: Reader, budget: Budget) -> Iterator[EncodedChunk]:
    with contextlib.closing(reader.scan(budget, _AnyLabels(), _spread(reader, _BLOCKS))) as chunks:
        yield from chunks


def _runs(reader: Reader, budget: Budget, count: int) -> Iterator[EncodedChunk]:
    length = max(1, count // _RUNS)
    spread = np.linspace(0, (reader.rows or 0) - length, count // length).astype(np.int64)
    for ref in reader.refs:
        part, request, rows = reader.parts[ref.part], reader.request(ref.part, budget), ref.block.rows or 0
        starts = spread - (ref.first or 0)
        starts = starts[(starts >= 0) & (starts < rows)]
        step = max(1, int(request.chunk_bytes / max(getattr(part, "row_bytes", 8), 8)))
        for _, first, lengths in batches_of_ranges(starts, np.minimum(length, rows - starts), step):
            encoded = reader.encode(ref, part.take(ref.block.first + first, lengths, request))
            reader.label(encoded, _AnyLabels(), (ref.first or 0) + first, lengths)
            yield encoded
