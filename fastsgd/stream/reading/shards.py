"""The one scan under every command: a dataset's blocks, read in order and decoded on several threads."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import NamedTuple, TypeVar

from fastsgd.core.errors import DataError
from fastsgd.features.faults import RowFaults
from fastsgd.io.alignment import check_indexes, check_order
from fastsgd.io.base import Block, Chunk, Deferred, Part, Request
from fastsgd.io.dataset import Dataset
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.idle import warn_of_reading_options
from fastsgd.stream.reading.pieces import table_pieces
from fastsgd.stream.reading.pipeline import Subtasks, Task, ahead, in_order
from fastsgd.stream.reading.separate import SeparateValues, name_of

T = TypeVar("T")


class BlockRef(NamedTuple):
    """A block, among all the parts."""

    part: int
    block: Block
    first: int | None  # rows of the whole dataset before it, where that is known without reading


Decoded = tuple[BlockRef, int, T]  # a chunk's block, its rows, and what was made of it


class Shards:
    """A dataset's parts as one run of rows, with any separate labels and weights if it is `labelled`.

    `Reader` decodes their chunks to a model's rows, and `TableReader` to tables.
    """

    def __init__(self, data: Dataset, parts: Sequence[Part], labelled: bool) -> None:
        self.parts, self.name, self.skip_bad = list(parts), name_of(parts), data._skip_bad
        self._labels, self._weights = (
            SeparateValues(found) if labelled and (found := find()) else None
            for find in (data._open_labels, data._open_weights)
        )
        self.refs: list[BlockRef] = []
        self.rows: int | None = 0
        for number, part in enumerate(parts):
            for block in part.blocks():
                self.refs.append(BlockRef(number, block, self.rows))
                self.rows = None if self.rows is None or block.rows is None else self.rows + block.rows
        if self.rows is not None:
            self.check_lengths(self.rows)
        warn_of_reading_options(data, parts)
        for given, values, noun in (
            (data._y, self._labels, "labels"),
            (data._weights, self._weights, "weights"),
        ):
            if values is not None:
                check_indexes(data._source, given, noun)
                check_order(parts, values.parts, noun)

    @property
    def has_separate_values(self) -> bool:
        return self._labels is not None or self._weights is not None

    @property
    def all_parts(self) -> list[Part]:
        """The parts of the features, then those of separate labels and weights."""
        separate = (values for values in (self._labels, self._weights) if values)
        return [*self.parts, *(part for values in separate for part in values.parts)]

    def check_lengths(self, rows: int, more: bool = False) -> None:
        """Separate labels and weights must number `rows`, or at least that if there may be `more` rows."""
        for values, noun in ((self._labels, "labels"), (self._weights, "weights")):
            if values is not None and (values.rows < rows or (values.rows > rows and not more)):
                count = f"over {values.rows:,}" if more else f"{rows:,}"
                raise DataError(
                    f"{self.name} has {count} rows, but {values.name} has {values.rows:,} {noun}. Give one a row."
                )

    def _faults(self, chunk: Chunk) -> RowFaults:
        faults = RowFaults(chunk.origin, self.skip_bad)
        if chunk.bad is not None:
            faults.mark(*chunk.bad)
        return faults

    def _read(self, ref: BlockRef, request: Request) -> Iterator[Deferred]:
        return self.parts[ref.part].read(ref.block, request)

    def _scan(
        self,
        budget: Budget,
        request_for: Callable[[int], Request],
        decode: Callable[[BlockRef, Chunk], T],
        refs: Sequence[BlockRef] | None = None,
        read: Callable[[BlockRef, Request], Iterator[Deferred]] | None = None,
        cut: Callable[[BlockRef, Chunk, Request], list[Chunk]] | None = None,
    ) -> Generator[tuple[int, T], None, None]:
        """Each chunk of these blocks that has rows, decoded, after the number of its first row in the dataset."""
        chosen = self.refs if refs is None else refs

        def finish(ref: BlockRef, piece: Chunk) -> Decoded[T]:
            return ref, piece.rows, decode(ref, piece)

        def begin(ref: BlockRef, request: Request, deferred: Deferred) -> Decoded[T] | Subtasks[Decoded[T]]:
            pieces = cut(ref, deferred(), request) if cut else table_pieces(deferred(), request)
            if len(pieces) == 1:
                return finish(ref, pieces.pop())
            return Subtasks(functools.partial(finish, ref, piece) for piece in pieces)

        def tasks() -> Generator[Task[Decoded[T]], None, None]:
            part = None
            for ref in chosen:
                if ref.part != part:
                    part, request = ref.part, request_for(ref.part)
                with contextlib.closing((read or self._read)(ref, request)) as chunks:  # type: ignore[type-var]
                    for deferred in chunks:
                        yield functools.partial(begin, ref, request, deferred)

        # A user's iterator stays on the caller's thread, which a database cursor insists on.
        overlap = budget.decoders > 1 and all(part.file is not None for part in self.parts)
        # A block of known size may come whole, as several chunks' worth, which takes up the spare room.
        spare = budget.spare_chunks if overlap and all(ref.block.rows is None for ref in chosen) else 0
        # Ranges of rows are read by the tasks themselves, which then take no time to make.
        overlap &= not all(part.addressable for part in self.parts)
        current, first = None, 0
        with contextlib.closing(
            in_order(ahead(tasks()) if overlap else tasks(), budget.decoders, spare)
        ) as done:
            for ref, count, decoded in done:
                if ref is not current:
                    current, first = ref, first if ref.first is None else ref.first
                if count:
                    self.check_lengths(first + count, more=True)
                    yield first, decoded
                    first += count
        if refs is None:
            self.check_lengths(first if self.rows is None else self.rows)
