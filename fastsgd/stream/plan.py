"""The plan of a run. It follows from the data, the settings and the resources, and never from a timing."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fastsgd.stream.order import STRETCHES, Ranges, Runs, Strata, derive

# Where buffers come from: rows in memory; blocks of the source, or of the cache; or the source, as it comes.
Route = Literal["memory", "blocks", "cache", "direct"]
# From the first row of a buffer and its end: the rows that will be used. A feed may read the others too.
Wanted = Callable[[int, int], Ranges]

WINDOW_ROWS = 8192
ROW_OVERHEAD = 24  # bytes beside each buffered row: its place in the order, its step size, its number
# Rows that come mixed need no room to mix in. This much stays in the processor's cache between reading and learning.
SMALL_BUFFER_BYTES, FEW_STRETCHES = 16_000_000, 16
LANE_BUFFER_BYTES = 32_000_000  # Lanes that read for themselves vie for the interpreter at each buffer.
_MIN_BLOCK_BYTES = 16_000
_MAX_KERNEL_BATCH = 65_536
_BLOCKS, _WINDOWS = 1, 2


def round_rows(rows: int, readers: int) -> int:
    """The most rows in a buffer for which each of so many readers still gets four an epoch."""
    return -(-rows // (4 * readers))


@dataclass(frozen=True)
class Plan:
    route: Route
    rows: int
    batch: int
    buffers: int  # an epoch
    buffer_rows: int  # at most
    stretches: int
    lanes: int
    shuffle: bool
    seed: int
    window: int = WINDOW_ROWS  # rows that are shuffled together
    run: int = 1  # adjacent rows that stay together, where single rows are not shuffled
    in_place: bool = False  # whether buffers may hold `Columns`, with no look for infinities
    # Each reader fills buffers of its own, which its `lanes` split. They are threads, or a cluster's workers.
    readers: int = 1
    round_buffers: int = 1  # that a reader learns from in a round
    on_cluster: bool = False

    @classmethod
    def make(
        cls,
        route: Route,
        rows: int,
        row_bytes: float,
        buffer_bytes: int,
        batch: int,
        lanes: int,
        shuffle: bool,
        seed: int,
    ) -> "Plan":
        batch = min(batch, rows)
        capacity = min(rows, max(1, int(buffer_bytes / (row_bytes + ROW_OVERHEAD))))
        batches = -(-rows // batch)
        if batch > min(capacity, _MAX_KERNEL_BATCH):
            pieces = -(-batch // capacity)
            size = -(-batch // pieces)
            buffers = (batches - 1) * pieces + -(-(rows - (batches - 1) * batch) // size)
        else:
            buffers = -(-batches // (batches if capacity == rows else capacity // batch))
            size = -(-batches // buffers) * batch
        stretches = int(np.clip(size * row_bytes // _MIN_BLOCK_BYTES, STRETCHES // 4, STRETCHES))
        return cls(route, rows, batch, buffers, min(size, rows), stretches, lanes, shuffle, seed)

    @property
    def batches(self) -> int:
        """Updates an epoch."""
        return -(-self.rows // self.batch)

    @property
    def accumulates(self) -> bool:
        """Whether a batch's gradient is summed in float64, over lanes and buffers, before each update."""
        return self.batch > min(self.buffer_rows, _MAX_KERNEL_BATCH)

    def start(self, buffer: int) -> int:
        """Where a buffer begins in the epoch's order. Buffers are of equal size, and split no batch that fits."""
        if buffer >= self.buffers:
            return self.rows
        if not self.accumulates:
            return buffer * self.batches // self.buffers * self.batch
        batch, piece = divmod(buffer, -(-self.batch // self.buffer_rows))
        return batch * self.batch + piece * self.buffer_rows

    @property
    def reads_locally(self) -> bool:
        """Whether several threads of this process each read for themselves."""
        return self.readers > 1 and not self.on_cluster

    def deal_rounds(self, done: int) -> list[list[range]]:
        """Deal out the rest of an epoch, of which `done` buffers are learned: for each round, each reader's buffers.

        A reader goes through its own part of the epoch; but the buffers of one large batch are shared out.
        """
        if not self.accumulates:
            part = self.buffers // self.readers
            return [
                [
                    range(reader * part + first, reader * part + min(part, first + self.round_buffers))
                    for reader in range(self.readers)
                ]
                for first in range(done // self.readers, part, self.round_buffers)
            ]
        rounds, pieces = [], -(-self.batch // self.buffer_rows)
        while done < self.buffers:
            last = min(self.buffers, done + self.round_buffers * self.readers, (done // pieces + 1) * pieces)
            cuts = [done + reader * (last - done) // self.readers for reader in range(self.readers + 1)]
            rounds.append([range(low, high) for low, high in itertools.pairwise(cuts) if low < high])
            done = last
        return rounds

    def strata(self, epoch: int) -> Strata:
        """The order of an epoch's blocks."""
        return Strata.of(
            self.rows, -(-self.rows // self.buffers), derive(self.seed, _BLOCKS, epoch), self.stretches
        )

    def find_ranges(self, start: int, stop: int) -> Ranges:
        """The rows to read for a buffer that is not shuffled."""
        return np.array([start]), np.array([stop - start])

    def in_memory(self, epoch: int) -> Strata | Runs:
        """The order of an epoch's rows, where all are in view."""
        return self._order(self.rows, derive(self.seed, _BLOCKS, epoch))

    def windows(self, epoch: int, buffer: int) -> Strata | Runs:
        """The order within a buffer."""
        return self._order(
            self.start(buffer + 1) - self.start(buffer), derive(self.seed, _WINDOWS, epoch, buffer)
        )

    def _order(self, rows: int, seed: int) -> Strata | Runs:
        if 1 < self.run < rows:
            return Runs.of(rows, self.run, self.batch, seed)
        return Strata.of(rows, self.window, seed)

    def block_order(self, epoch: int, count: int) -> NDArray[np.uint32]:
        """The order in which a source's own blocks are streamed."""
        if not self.shuffle:
            return np.arange(count, dtype=np.uint32)
        together = max(2, -(-count // self.buffers))
        return Strata.of(count, together, derive(self.seed, _BLOCKS, epoch), together).shuffled(0, count)


@dataclass(frozen=True)
class StoredPlan(Plan):
    """For rows in their stored order, in buffers between these edges."""

    edges: Sequence[int] = ()
    wanted: Wanted | None = None

    def start(self, buffer: int) -> int:
        return self.edges[buffer]

    def find_ranges(self, start: int, stop: int) -> Ranges:
        return (self.wanted or super().find_ranges)(start, stop)
