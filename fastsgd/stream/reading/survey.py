"""A sample of the numeric columns from all over the data, drawn before any row is encoded for training."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.io.addressable import batches_of_ranges
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.reader import Reader

_ROWS = 65_536
_BLOCKS = 64  # Of more blocks than this, so many are read, from the first to the last.
_RUNS = 2_048  # of adjacent rows, where any can be had
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


class Survey(NamedTuple):
    values: NDArray[Any]  # (rows of the sample, columns)
    rows: int  # that the data has at least


def survey(
    reader: Reader, columns: list[str], budget: Budget, advance: Callable[[int], None] | None
) -> Survey:
    """The same for any number of threads and any size of chunk, since a row's number decides whether it is kept."""
    places = [reader.features.dense_places[name] for name in columns]
    most = max(256, min(_ROWS, budget.memory // 16 // (reader.dtype.itemsize * len(columns))))
    anywhere = all(part.addressable for part in reader.parts) and (reader.rows or 0) > 4 * most
    kept, draws = [np.empty((0, len(columns)), reader.dtype)], [np.empty(0, np.uint64)]
    seen, count, limit = 0, 0, np.uint64(2**64 - 1)
    for dense in _runs(reader, budget, most * 7 // 8) if anywhere else _blocks(reader, budget):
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
            advance(len(dense))
    return Survey(np.concatenate(kept), reader.rows or seen)


def _blocks(reader: Reader, budget: Budget) -> Iterator[NDArray[Any]]:
    refs = reader.refs
    if len(refs) > _BLOCKS and not any(part.once for part in reader.parts):
        refs = [refs[at] for at in np.linspace(0, len(refs) - 1, _BLOCKS).round().astype(int)]
    with contextlib.closing(reader.scan(budget, None, refs)) as chunks:
        for encoded in chunks:
            yield encoded.good().dense


def _runs(reader: Reader, budget: Budget, count: int) -> Iterator[NDArray[Any]]:
    length = max(1, count // _RUNS)
    spread = np.linspace(0, (reader.rows or 0) - length, count // length).astype(np.int64)
    for ref in reader.refs:
        part, request, rows = reader.parts[ref.part], reader.request(ref.part, budget), ref.block.rows or 0
        starts = spread - (ref.first or 0)
        starts = starts[(starts >= 0) & (starts < rows)]
        step = max(1, int(request.chunk_bytes / max(getattr(part, "row_bytes", 8), 8)))
        for _, first, lengths in batches_of_ranges(starts, np.minimum(length, rows - starts), step):
            yield reader.encode(ref, part.take(ref.block.first + first, lengths, request)).good().dense
