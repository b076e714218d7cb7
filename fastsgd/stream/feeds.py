"""The three ways in which buffers of rows reach the kernel."""

import bisect
import contextlib
import functools
import itertools
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError
from fastsgd.core.rows import Rows, row_numbers
from fastsgd.features.labels import LabelEncoder
from fastsgd.io.addressable import batches_of_ranges
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.cache import Cache
from fastsgd.stream.dictionary import Dictionary, Folding
from fastsgd.stream.order import STRETCHES, Ranges, Runs, Strata
from fastsgd.stream.plan import ROW_OVERHEAD, Plan, Route, StoredPlan, Wanted
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.pipeline import ahead, in_order
from fastsgd.stream.reading.ranges import Numbers, split_ranges
from fastsgd.stream.reading.reader import EncodedChunk, Reader
from fastsgd.stream.reading.vocabulary import Vocabulary

_STEP_BYTES = 32_000_000  # read between two looks at whether the run was stopped
_ENTRY_BYTES = 8  # that a sparse value takes in a buffer, at most twice over


@dataclass(frozen=True)
class BufferView:
    """One buffer: positions `start` to `stop` of an order over `rows`. Valid until the next is asked for."""

    rows: Rows
    strata: Strata | Runs | None  # None for the order in which the rows lie
    start: int
    stop: int
    ranges: Ranges | None = None  # which of the dataset's rows these are, if not all
    shared: Numbers | None = None  # as `Dictionary.shared`

    def order(self, start: int = 0, stop: int | None = None) -> NDArray[np.uint32]:
        """The rows to visit, from position `start` to `stop` of this buffer."""
        start, stop = self.start + start, self.stop if stop is None else self.start + stop
        if self.strata is None or start >= stop:
            return np.arange(start, stop, dtype=np.uint32)
        return self.strata.shuffled(start, stop)

    def numbers(self, order: NDArray[np.uint32]) -> Numbers:
        """Each row's number in the dataset."""
        if self.ranges is None:
            return order.astype(np.int64)
        starts, lengths = self.ranges
        ends = np.cumsum(lengths)
        return np.add((starts + lengths - ends)[np.searchsorted(ends, order, "right")], order)


def sample_rows(budget: Budget, row_bytes: float) -> int:
    """How many rows the sample has."""
    fewest = int(np.clip(12_000_000 / row_bytes, 8, 64))  # Work on it takes several times its size.
    return max(fewest, min(65_536, int(min(8_000_000, budget.memory / 8) / row_bytes)))


class Feed(ABC):
    route: Route
    rows: int
    row_bytes: float  # on average, once encoded
    held_bytes = 0  # of the memory budget, for as long as it is open
    in_memory = False  # whether every buffer is a view of all the rows
    is_mixed = False  # whether even small buffers of few blocks are fair samples
    is_sorted = False  # whether not even large ones are, which only passes that need no order make up for
    has_columns = False  # whether it can keep them in place
    decodes = False  # whether each epoch decodes whole blocks of the source again
    on_any_thread = False  # whether several threads may each read buffers
    unchecked = False  # whether a matrix may come as it is stored, with no look for infinities
    folding = Folding()

    def fold(self, folding: Folding) -> None:
        """Settle the slots of hashed rows. That is done once, before any buffer is asked for."""
        self.folding = folding

    @abstractmethod
    def buffers(
        self, plan: Plan, epoch: int, buffers: range, merged: bool = True
    ) -> Generator[BufferView, None, None]:
        """These buffers of an epoch. Unless `merged`, rows may have a slot twice in their dictionary, or have none."""

    @abstractmethod
    def sample(self, count: int) -> BufferView:
        """About `count` rows, spread over all the data and the same every time."""

    def everything(
        self, plan: Plan, merged: bool = True, buffers: range | None = None, wanted: Wanted | None = None
    ) -> Generator[BufferView, None, None]:
        """All rows, or those of these buffers, in the order in which they are stored.

        Long rows may lie together, so a buffer of those comes in pieces.
        """
        stored = replace(plan, shuffle=False, in_place=False, readers=1)
        buffers = buffers or range(plan.buffers)
        edges = np.array([plan.start(number) for number in range(buffers.start, buffers.stop + 1)])
        usual = plan.buffer_rows * (self.row_bytes + ROW_OVERHEAD)
        pieces = np.minimum(_ENTRY_BYTES * np.diff(self._find_offsets(edges)) // usual, np.diff(edges))
        steps = np.append(0, np.cumsum(pieces.clip(1)))
        edges = np.interp(np.arange(steps[-1] + 1), steps, edges).astype(np.int64)
        stored = StoredPlan(**vars(stored), edges=edges.tolist(), wanted=wanted)
        return self.buffers(stored, 0, range(len(edges) - 1), merged)

    def _find_offsets(self, rows: Numbers) -> Numbers:
        """Count the sparse values before each of these rows. They are 0 where only reading the rows would tell."""
        return np.zeros_like(rows)

    def _sample_ranges(self, count: int, rows: int | None = None) -> Ranges:
        strata = Strata.of(rows or self.rows, count, 0, STRETCHES // 4 if self.is_mixed else STRETCHES)
        return strata.ranges(0, int(strata.offsets[1]))


class MemoryFeed(Feed):
    """Rows that are all in memory. Nothing is copied: a buffer is a stretch of the order."""

    route = "memory"
    in_memory = unchecked = True

    def __init__(self, rows: Rows, held_bytes: int) -> None:
        self.rows, self.held = len(rows), rows
        self._shared: Numbers | None = None
        self.row_bytes, self.held_bytes = rows.nbytes / len(rows), held_bytes

    def fold(self, folding: Folding) -> None:
        """The codes are rewritten in place. They are never the caller's own."""
        if len(self.held.slots):
            dictionary, codes = Dictionary(folding), self.held.indices.view()
            codes.flags.writeable = True
            dictionary.recode(self.held, codes)
            self.held, self._shared = dictionary.applied_to(self.held), dictionary.shared

    def buffers(
        self, plan: Plan, epoch: int, buffers: range, merged: bool = True
    ) -> Generator[BufferView, None, None]:
        strata = plan.in_memory(epoch) if plan.shuffle else None
        for number in buffers:
            yield BufferView(
                self.held, strata, plan.start(number), plan.start(number + 1), shared=self._shared
            )

    def sample(self, count: int) -> BufferView:
        ranges = self._sample_ranges(count)
        rows = self.held if count >= self.rows else self.held.take(row_numbers(*ranges))
        return BufferView(rows, None, 0, len(rows), ranges)


class _BufferedFeed(Feed):
    """Fills one buffer on another thread while the one before it is learned from, unless lanes read their own."""

    def __init__(self, reader: Reader, rows: int, row_bytes: float, budget: Budget) -> None:
        self.rows, self.row_bytes, self._budget = rows, row_bytes, budget
        self._width, self._dtype, self.has_columns = reader.features.dense, reader.dtype, reader.has_columns
        self._hashed = reader.features.hashed

    def _buffer(self, in_place: bool = False, merges: bool = True) -> Buffer:
        return Buffer(self._width, self._dtype, self._budget.buffer_bytes(), in_place, self.folding, merges)

    @abstractmethod
    def _fill(
        self, plan: Plan, epoch: int, buffers: Sequence[tuple[int, Buffer]], stop: threading.Event
    ) -> Generator[Ranges, None, None]:
        """Fill each buffer in turn, and give the ranges of rows that it holds."""

    def buffers(
        self, plan: Plan, epoch: int, buffers: range, merged: bool = True
    ) -> Generator[BufferView, None, None]:
        overlaps = self._overlaps() and not plan.reads_locally
        in_turn = [self._buffer(plan.in_place, merged) for _ in range(1 if plan.reads_locally else 2)]
        numbered = list(zip(buffers, itertools.cycle(in_turn)))
        stop = threading.Event()
        filled = self._fill(plan, epoch, numbered, stop)
        with contextlib.closing(ahead(filled, stop) if overlaps else filled) as all_ranges:
            for ranges, (number, buffer) in zip(all_ranges, numbered, strict=True):
                windows = plan.windows(epoch, number) if plan.shuffle else None
                shared = buffer.dictionary.shared if buffer.dictionary else None
                yield BufferView(buffer.view(), windows, 0, buffer.rows, ranges, shared)

    def _overlaps(self) -> bool:
        """One thread still hides the wait for a disk, but is given no second core's work."""
        return self._budget.threads > 1 or not self._hashed


class Store(Protocol):
    """Rows that can be read in any ranges."""

    rows: int

    def load(self, starts: Numbers, lengths: Numbers, buffer: Buffer) -> None: ...


class PartStore:
    """An addressable part of the source itself."""

    def __init__(self, reader: Reader, number: int, encoder: LabelEncoder, budget: Budget) -> None:
        self._reader, self._encoder = reader, encoder
        first, stop = (
            bisect.bisect_left(reader.refs, at, key=lambda ref: ref.part) for at in (number, number + 1)
        )
        self._ref = reader.refs[min(first, len(reader.refs) - 1)]  # A part with no rows may have no block.
        self._part, self._request = reader.parts[number], reader.request(number, budget)
        self.rows = sum(ref.block.rows or 0 for ref in reader.refs[first:stop])
        layout = self._part.layout()
        whole = layout.kind == "matrix" and not reader.features.slots and reader.features.kind == "columns"
        self._as_stored = (
            whole and layout.dtype == reader.dtype and reader.bindings[number].takes_all(layout.width or 0)
        )

    def load(self, starts: Numbers, lengths: Numbers, buffer: Buffer) -> None:
        most = max(
            1,
            int(
                (_STEP_BYTES if buffer.in_place else self._request.chunk_bytes)
                / max(getattr(self._part, "row_bytes", 8), buffer.width, 8)
            ),
        )
        for _, *ranges in batches_of_ranges(starts, lengths, int(lengths.sum()) if self._as_stored else most):
            into = None
            if self._as_stored:
                into = buffer.room("dense", int(ranges[1].sum()) * buffer.width).reshape(-1, buffer.width)
            chunk = self._part.take(ranges[0], ranges[1], self._request, into)
            in_place = into is not None and chunk.matrix is into
            # The kernel notices an infinity, so rows read in place need no pass of their own.
            encoded = self._reader.encode(self._ref, chunk, not in_place, buffer.in_place)
            self._reader.label(encoded, self._encoder, ranges[0] + (self._ref.first or 0), ranges[1])
            buffer.append(replace(encoded.rows, dense=into) if in_place else encoded.rows)


class BlockFeed(_BufferedFeed):
    """Each buffer holds one block from every stretch of the data."""

    def __init__(
        self, route: Route, stores: Sequence[Store], reader: Reader, row_bytes: float, budget: Budget
    ) -> None:
        super().__init__(reader, sum(store.rows for store in stores), row_bytes, budget)
        self.route, self._stores, self.unchecked = route, stores, route == "blocks"
        self.has_columns &= route == "blocks"
        self.on_any_thread = True
        self._step = max(1, int(min(_STEP_BYTES, budget.memory / 16) / max(row_bytes, 64)))

    def _find_offsets(self, rows: Numbers) -> Numbers:
        offsets = np.zeros_like(rows)
        for store in self._stores:
            if isinstance(store, Cache):
                offsets += store.find_offsets(rows.clip(0, store.rows))
                rows = rows - store.rows
        return offsets

    def _read(self, ranges: Ranges, buffer: Buffer, stop: threading.Event) -> None:
        buffer.clear()
        for number, *own in split_ranges([store.rows for store in self._stores], *ranges):
            for _, starts, lengths in batches_of_ranges(own[0], own[1], self._step):
                if not stop.is_set():
                    self._stores[number].load(starts, lengths, buffer)

    def _fill(
        self, plan: Plan, epoch: int, buffers: Sequence[tuple[int, Buffer]], stop: threading.Event
    ) -> Generator[Ranges, None, None]:
        strata = plan.strata(epoch)
        for number, buffer in buffers:
            start, end = plan.start(number), plan.start(number + 1)
            ranges = (strata.ranges if plan.shuffle else plan.find_ranges)(start, end)
            self._read(ranges, buffer, stop)
            yield ranges

    def sample(self, count: int) -> BufferView:
        ranges, buffer = self._sample_ranges(count), self._buffer()
        self._read(ranges, buffer, threading.Event())
        return BufferView(buffer.view(), None, 0, buffer.rows, ranges)


class DirectFeed(_BufferedFeed):
    """The source's own blocks, such as row groups, decoded one after another in a shuffled order."""

    route = "direct"
    decodes = True
    HEADS = 8

    def __init__(
        self,
        reader: Reader,
        encoder: LabelEncoder,
        block_rows: Sequence[int],
        row_bytes: float,
        budget: Budget,
        vocabulary: Vocabulary | None = None,
    ) -> None:
        """The `vocabulary` is shown the heads that are read for the sample."""
        super().__init__(reader, sum(block_rows), row_bytes, budget)
        self._vocabulary = vocabulary
        self._reader, self._encoder, self._sizes = reader, encoder, np.array(block_rows)
        self._firsts = np.cumsum(self._sizes) - self._sizes
        self._samples: dict[int, BufferView] = {}
        # Each thread gets only its share of the memory for reading, which a large block might need all of.
        fits = self._sizes.max() * row_bytes * budget.threads <= budget.memory / 4
        self.on_any_thread = bool(self._overlaps() and fits and budget.decoders == budget.threads)

    def _overlaps(self) -> bool:
        return self._budget.threads > 1 and all(part.file is not None for part in self._reader.parts)

    def _chunks(
        self, blocks: Sequence[int], budget: Budget, in_place: bool = False
    ) -> Generator[tuple[int, Rows, EncodedChunk], None, None]:
        """The good rows of each chunk of these blocks, after the number of the first and before the chunk itself."""
        refs = {block: self._reader.refs[block] for block in blocks if self._sizes[block]}
        if not self._reader.skip_bad:
            refs = {block: ref._replace(first=int(self._firsts[block])) for block, ref in refs.items()}
        numbers = {id(ref): block for block, ref in refs.items()}
        left = {block: int(self._sizes[block]) for block in refs}
        with contextlib.closing(
            self._reader.scan(budget, self._encoder, list(refs.values()), in_place=in_place)
        ) as chunks:
            for encoded in chunks:
                block, rows = numbers[id(encoded.ref)], encoded.good()
                if len(rows) > left[block]:
                    break
                yield int(self._firsts[block] + self._sizes[block]) - left[block], rows, encoded
                left[block] -= len(rows)
            else:
                if not any(left.values()):
                    return
        raise DataError(
            f"{self._reader.name} gave other rows than on its first read. It must give the same each time."
        )

    def _fill(
        self, plan: Plan, epoch: int, buffers: Sequence[tuple[int, Buffer]], stop: threading.Event
    ) -> Generator[Ranges, None, None]:
        if not buffers:
            return
        order = plan.block_order(epoch, len(self._sizes))
        ends = np.cumsum(self._sizes[order])
        position = plan.start(buffers[0][0])
        first = int(np.searchsorted(ends, position, "right"))
        last = int(np.searchsorted(ends, plan.start(buffers[-1][0] + 1), "left"))
        used = position - int(ends[first] - self._sizes[order[first]])  # A read cannot start inside a block.
        number, rows = 0, Rows(np.empty((0, 0)))
        budget = self._budget.for_one_of(plan.readers) if plan.reads_locally else self._budget
        with contextlib.closing(
            self._chunks(order[first : last + 1].tolist(), budget, plan.in_place)
        ) as chunks:
            for index, buffer in buffers:
                buffer.clear()
                ranges = []
                while (
                    wanted := plan.start(index + 1) - plan.start(index) - buffer.rows
                ) and not stop.is_set():
                    if used >= len(rows):
                        used -= len(rows)
                        number, rows = next(chunks)[:2]
                        continue
                    count = min(wanted, len(rows) - used)
                    buffer.append(
                        rows if count == len(rows) else rows.slice(used, used + count, in_place=True)
                    )
                    ranges.append((number + used, count))
                    used += count
                if plan.start(index + 1) == self.rows and not stop.is_set():
                    next(chunks, None)  # This checks that no rows are left over.
                starts, lengths = np.array(ranges, np.int64).reshape(-1, 2).T
                yield starts, lengths

    def sample(self, count: int) -> BufferView:
        """The heads of blocks spread over the data; or, with too few blocks for that, rows from a whole pass."""
        if count not in self._samples:
            filled = np.flatnonzero(self._sizes)
            spread = np.unique(filled[np.linspace(0, len(filled) - 1, self.HEADS).round().astype(int)])
            if len(spread) < self.HEADS // 2 or count > self._sizes[spread].sum():
                view = self._draw(filled, count)
            else:
                view = self._read_heads(spread, count)
                # A column that has one value in every head may come alive further on.
                if not np.less(*view.rows.extremes).all():
                    view = self._draw(spread, count)
            self._samples[count] = view
        return self._samples[count]

    def fold(self, folding: Folding) -> None:
        self.folding, self._samples = folding, {}

    def _read_heads(self, blocks: Numbers, count: int) -> BufferView:
        buffer, numbers, budget = self._buffer(), [], self._budget.for_heads(self._reader.features.hashed)

        def read(block: int) -> list[tuple[int, Rows, EncodedChunk]]:
            head, wanted = [], count // len(blocks) + 1
            with contextlib.closing(self._chunks([block], budget)) as chunks:
                for first, rows, encoded in chunks:
                    head.append((first, rows.slice(0, min(len(rows), wanted)), encoded))
                    if (wanted := wanted - len(rows)) <= 0:
                        break
            return head

        tasks = (functools.partial(read, block) for block in blocks.tolist())
        threads = min(2, self._budget.threads) if self.on_any_thread else 1
        for done, head in enumerate(in_order(tasks, threads), 1):
            for first, rows, encoded in head:
                if self._vocabulary:
                    self._vocabulary.note_head(encoded, done / len(blocks))
                buffer.append(rows)
                numbers.append(first + np.arange(len(rows)))
        return _view_of(buffer, numbers)

    def _draw(self, blocks: Numbers, count: int) -> BufferView:
        """Read these blocks through, for rows from all over them."""
        buffer, numbers, passed = self._buffer(), [], 0
        wanted = row_numbers(*self._sample_ranges(count, int(self._sizes[blocks].sum())))
        for first, rows, _ in self._chunks(blocks.tolist(), self._budget):
            picks = wanted[slice(*np.searchsorted(wanted, [passed, passed + len(rows)]))] - passed
            buffer.append(rows.take(picks))
            numbers.append(first + picks)
            passed += len(rows)
        return _view_of(buffer, numbers)


def _view_of(buffer: Buffer, numbers: list[Numbers]) -> BufferView:
    ranges = np.concatenate(numbers), np.ones(buffer.rows, np.int64)
    return BufferView(buffer.view(), None, 0, buffer.rows, ranges)
