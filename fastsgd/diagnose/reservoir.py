"""A random sample of rows in bounded memory, in which a rare label has as much room as a common one."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.features.labels import MAX_LABELS
from fastsgd.features.numbers import decoded
from fastsgd.io.columns import column_of
from fastsgd.io.widening import as_plain

_MOST_ROWS = 50_000


class Reservoir:
    """Each row draws a key, and each label keeps the rows with its least keys."""

    def __init__(self, room: int) -> None:
        self._room, self._random = room, np.random.default_rng(0)
        self._limits = np.ones(MAX_LABELS + 1)  # by code; the last is for rows with no label
        self._batches: list[pa.RecordBatch] = []
        self._keys, self.codes = np.empty(0), np.empty(0, np.int64)
        self._bytes = 0

    def add(self, batch: pa.RecordBatch, codes: NDArray[np.int64]) -> None:
        keys = self._random.random(len(codes))
        picks = np.flatnonzero(keys < self._limits[codes])
        step = 256  # few at first: decoded, a dictionary's rows may be far larger than they seem
        while len(picks):
            some, picks = picks[:step], picks[step:]
            taken = _rows(batch, some)
            self._batches.append(taken)
            self._keys, self.codes = np.append(self._keys, keys[some]), np.append(self.codes, codes[some])
            self._bytes += taken.nbytes
            step = max(1, self._room * len(some) // (4 * taken.nbytes + 1))
            if self._bytes > self._room or len(self._keys) > 2 * _MOST_ROWS:
                self._thin()
                picks = picks[keys[picks] < self._limits[codes[picks]]]

    def _thin(self) -> None:
        order = np.lexsort((self._keys, self.codes))
        codes = self.codes[order]
        ranks = np.arange(len(order)) - np.searchsorted(codes, codes)
        rows = min(_MOST_ROWS, len(order) * self._room // (2 * self._bytes + 1), len(order) - 1)
        quota = max(1, np.sort(ranks)[rows])
        self._limits[codes[ranks == quota]] = self._keys[order[ranks == quota]]
        keep = self._keys < self._limits[self.codes]
        edges = np.cumsum([batch.num_rows for batch in self._batches])[:-1]
        kept: list[pa.RecordBatch] = []
        for batch, mine in zip(self._batches, np.split(keep, edges), strict=True):
            rest = batch.filter(column_of(mine))
            joins = kept and kept[-1].schema == rest.schema
            kept.append(pa.concat_batches([kept.pop(), rest]) if joins else rest)
        self._batches, self._keys, self.codes = kept, self._keys[keep], self.codes[keep]
        self._bytes = sum(batch.nbytes for batch in kept)

    def arrays(self, name: str) -> list[pa.Array]:
        """A column, in arrays whose types may differ."""
        return [batch[name] for batch in self._batches if batch.num_rows]


def _rows(batch: pa.RecordBatch, picks: NDArray[np.int64]) -> pa.RecordBatch:
    columns, which = [], column_of(picks)
    for column in batch.columns:
        if isinstance(column, pa.DictionaryArray):
            columns.append(as_plain(decoded(column.take(which))))
        else:
            columns.append(as_plain(decoded(column)).take(which))
    return pa.RecordBatch.from_arrays(columns, batch.schema.names)
