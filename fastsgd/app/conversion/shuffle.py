"""A uniform shuffle of any number of rows, in bounded memory.

Rows that fit in memory are permuted there. Otherwise each goes to a pile on disk, chosen independently and
uniformly, and the piles are shuffled in turn by the same rule. Every order is equally likely.
"""

import contextlib
import math
from collections.abc import Generator, Iterable

import numpy as np
import pyarrow as pa

from fastsgd.io.columns import column_of
from fastsgd.io.spool import Spool
from fastsgd.io.widening import CommonSchema, joined

_MOST_PILES = 48  # at each level; macOS allows 256 open files
_ORDER_BYTES = 8  # a row's place in the permutation
_OUT_BYTES, _OUT_COLUMN_BYTES = 1_000_000, 8_000


def _size(batch: pa.RecordBatch) -> int:
    return int(batch.nbytes + _ORDER_BYTES * batch.num_rows)


class Shuffler:
    """Holds `room` bytes of rows, and for a moment twice that. All that it gives has one schema."""

    def __init__(self, room: int, seed: int, temp_dir: str | None) -> None:
        self._room, self._random, self._temp_dir = room, np.random.default_rng(seed), temp_dir
        self._common: CommonSchema | None = None

    def shuffled(
        self, batches: Iterable[pa.RecordBatch], size: int | None = None
    ) -> Generator[pa.RecordBatch, None, None]:
        """`size`, if it is known, saves making more piles than are needed."""
        count = _MOST_PILES if size is None else min(_MOST_PILES, math.ceil(1.5 * size / self._room) + 1)
        with contextlib.ExitStack() as stack:
            piles: list[Spool] = []
            held: list[pa.RecordBatch] = []
            sizes, filled, rows = np.zeros(count, np.int64), 0, 0
            for batch in (batch for batch in batches if batch.num_rows):
                self._common = (self._common or CommonSchema(batch.schema)).add(batch)
                held.append(batch)
                filled, rows = filled + _size(batch), rows + batch.num_rows
                if filled > self._room and rows > 1:
                    piles = piles or [
                        stack.enter_context(contextlib.closing(Spool(self._temp_dir))) for _ in range(count)
                    ]
                    sizes, filled = sizes + self._deal(held, piles), 0
            if held and piles:
                sizes += self._deal(held, piles)
            elif held:
                yield from self._permuted(held)
            for at, pile in enumerate(piles):
                yield from self.shuffled(pile.batches(), int(sizes[at]))

    def _taken(self, held: list[pa.RecordBatch]) -> tuple[pa.RecordBatch, pa.Array]:
        """The rows as one batch, and a random order for them. It empties `held`."""
        assert self._common is not None
        batch = joined(held, self._common.schema())
        held.clear()
        return batch, column_of(self._random.permutation(batch.num_rows))

    def _deal(self, held: list[pa.RecordBatch], piles: list[Spool]) -> list[int]:
        """Multinomial counts of a random order are the same as a pile drawn for each row."""
        (batch, order), start, sizes = self._taken(held), 0, []
        counts = self._random.multinomial(len(order), np.full(len(piles), 1 / len(piles)))
        for pile, count in zip(piles, counts.tolist(), strict=True):
            sizes.append(0)
            for rows in self._slices(batch, order.slice(start, count)):
                pile.add(rows)
                sizes[-1] += _size(rows)
            start += count
        return sizes

    def _permuted(self, held: list[pa.RecordBatch]) -> Iterable[pa.RecordBatch]:
        return self._slices(*self._taken(held))

    def _slices(self, batch: pa.RecordBatch, order: pa.Array) -> Iterable[pa.RecordBatch]:
        size = min(self._room, max(_OUT_BYTES, _OUT_COLUMN_BYTES * batch.num_columns))
        step = max(1, batch.num_rows * size // _size(batch))
        return (batch.take(order.slice(start, step)) for start in range(0, len(order), step))
