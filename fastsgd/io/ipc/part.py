"""An Arrow IPC file or stream as a part. Where it is local and uncompressed, any rows can be taken from it."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, warn
from fastsgd.core.rows import row_numbers
from fastsgd.io.addressable import AddressablePart, Ranges
from fastsgd.io.allowance import check_fits
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Request
from fastsgd.io.columns import batch_of, ready, requested, stored_schema
from fastsgd.io.files import File
from fastsgd.io.ipc import messages
from fastsgd.io.ipc.assemble import Assembler, Pieces
from fastsgd.io.ipc.batches import Batches, Fetch, fetch_from, fetch_local
from fastsgd.io.ipc.dictionaries import Dictionaries
from fastsgd.io.ipc.fields import Node, fields_of

_KIND = "Arrow IPC"
_BLOCK_BYTES = 32_000_000
_SMALL_DICTIONARIES = 1_000_000  # as each `take` reads them anew
_VIEW_GAP = 64


class IpcPart(AddressablePart):
    def __init__(self, file: File) -> None:
        self.name, self.file = file.name, file
        with file.reading(_KIND), file.open() as stream:
            self._has_footer = stream.read_at(6, 0) == messages.FILE_MAGIC
            if self._has_footer:
                described = messages.read_footer(stream, file.size).table(1)
                schema = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).schema
            else:
                message = messages.expect_message(stream, 0, file.size, messages.SCHEMA)
                described = message.header
                schema = pa.ipc.read_schema(pa.py_buffer(messages.read_bytes(stream, 0, message.end)))
            if described.number(0, "<h"):
                raise DataError(f"{self.name} is big-endian. Read it with pyarrow and write it again.")
            self._schema = stored_schema(self.name, schema)
            self._fields = fields_of(schema, described.tables(1))

    def layout(self) -> Layout:
        return Layout("table", self._schema)

    @functools.cached_property
    def _index(self) -> messages.Index:
        with self.file.reading(_KIND), self.file.open() as stream:
            index = messages.read_index(stream, self.file.size, self._has_footer)
        if not index.closed:
            warn(
                f"{self.name} stops after {index.edges[-1]:,} rows without the marker that ends an Arrow stream. "
                "If its writer or a copy was cut short, rows are missing."
            )
        return index

    @property
    def rows(self) -> int:  # type: ignore[override]
        return int(self._index.edges[-1])

    @property
    def row_bytes(self) -> float:  # type: ignore[override]
        return self.file.size / max(self.rows, 1)

    @property
    def reads_per_range(self) -> int:
        return max(1, self._fields.buffers - self._fields.arrays)

    @functools.cached_property
    def addressable(self) -> bool:  # type: ignore[override]
        """A remote file is not: a request for each column of each range would cost more than it fetched."""
        batches, dictionaries = self._index.batches, self._index.dictionaries
        constant = self._has_footer or (dictionaries["body"][:, None] < batches["body"][:1]).all()
        return bool(
            type(self.file) is File
            and not (batches["codec"].any() or dictionaries["codec"].any())
            and all(node.sliceable for node in self._fields.columns)
            and constant
            and (dictionaries["end"] - dictionaries["body"]).sum() <= _SMALL_DICTIONARIES
        )

    @functools.cached_property
    def _cuts(self) -> Ranges:
        """The batch with which each block begins, and the number of batches."""
        bodies = self._index.batches["body"]
        if self.addressable:
            return np.append(np.flatnonzero(np.diff(bodies // _BLOCK_BYTES, prepend=-1)), len(bodies))
        # Where dictionaries are built up in many steps, each batch read alone would repeat them all.
        return (
            np.array([0, len(bodies)])
            if self._index.dictionaries["delta"].any()
            else np.arange(len(bodies) + 1)
        )

    def blocks(self) -> list[Block]:
        edges = itertools.pairwise(self._index.edges[self._cuts].tolist())
        return [Block(number, first, stop - first) for number, (first, stop) in enumerate(edges)]

    def _nodes(self, request: Request) -> dict[str, Node]:
        return {name: self._fields.named[name] for name in requested(self.name, self._schema.names, request)}

    @contextlib.contextmanager
    def _opened(self, scattered: bool = False) -> Iterator[tuple[pa.NativeFile, Fetch]]:
        with self.file.reading(_KIND), self.file.open() as stream:
            local = type(self.file) is File
            yield stream, fetch_local(stream, scattered) if local else fetch_from(stream)

    def take(
        self, starts: Ranges, lengths: Ranges, request: Request, into: NDArray[Any] | None = None
    ) -> Chunk:
        if not self.addressable:
            raise NotImplementedError
        origin, nodes, edges = self.origin(starts, lengths), self._nodes(request), self._index.edges
        starts, stops = starts[lengths > 0], (starts + lengths)[lengths > 0]
        firsts = np.searchsorted(edges, starts, "right") - 1
        counts = np.searchsorted(edges, stops) - firsts
        batch = row_numbers(firsts, counts)
        low, high = (
            np.clip(np.repeat(each, counts), edges[batch], edges[batch + 1]) for each in (starts, stops)
        )
        touched, within = np.unique(batch, return_inverse=True)
        pieces = Pieces(within, low - edges[batch], high - edges[batch])
        with self._opened(scattered=len(starts) > 1) as (_, fetch):
            batches = Batches(fetch, self._index.batches[touched], self._fields)
            dictionaries = Dictionaries(self.name, fetch, self._index.dictionaries, request)
            assembler = Assembler(batches, dictionaries.values, _VIEW_GAP)
            arrays = assembler.columns(nodes, pieces)
        rows = int(lengths.sum())
        return Chunk(rows, origin, columns=batch_of(arrays, list(nodes), rows))

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        numbers = range(*self._cuts[block.number : block.number + 2])
        if self.addressable:
            for start, stop in itertools.pairwise(self._chunk_edges(numbers, request)):
                yield functools.partial(self.take_range, start, stop - start, request)
        elif len(numbers) == 1 and block.rows and self._is_small(numbers, request):
            yield functools.partial(self._whole, numbers, request)
        else:
            with contextlib.closing(self._slices(numbers, request)) as chunks:
                yield from map(ready, chunks)

    def _chunk_edges(self, numbers: range, request: Request) -> list[int]:
        """The rows at which to cut these batches into chunks of equal size."""
        edges, nodes = (
            self._index.edges[numbers.start : numbers.stop + 1],
            list(self._nodes(request).values()),
        )
        if all(node.width for node in nodes):
            sizes = np.diff(edges) * sum(node.width for node in nodes)
        else:
            with self._opened() as (_, fetch):
                sizes = Batches(fetch, self._index.batches[numbers], self._fields).bytes_of(nodes)
        ends = np.append(0, np.cumsum(np.maximum(sizes, 8 * np.diff(edges))))
        even = np.linspace(0, ends[-1], 1 - (-ends[-1] // request.range_bytes))
        return np.unique(np.interp(even, ends, edges).round().astype(np.int64)).tolist()

    def _is_small(self, numbers: range, request: Request) -> bool:
        """Whether a batch may be one chunk. Such batches are decompressed side by side, one a thread."""
        if type(self.file) is not File or len(self._index.dictionaries):
            return False
        with self._opened() as (_, fetch):
            entry = self._index.batches[numbers]
            size = Batches(fetch, entry, self._fields).bytes_of(list(self._nodes(request).values()))[0]
        return max(size, 8 * entry["rows"][0]) <= max(request.chunk_bytes, request.block_bytes)

    def _whole(self, numbers: range, request: Request) -> Chunk:
        [chunk] = self._slices(numbers, request, whole=True)
        return chunk

    def _slices(self, numbers: range, request: Request, whole: bool = False) -> Generator[Chunk, None, None]:
        nodes, index = self._nodes(request), self._index
        columns = list(nodes.values())
        with self._opened() as (stream, fetch):
            dictionaries = Dictionaries(self.name, fetch, index.dictionaries, request)
            for number in numbers:
                entry = index.batches[number : number + 1]
                dictionaries.position = None if self._has_footer else entry["body"].item()
                batches, rows = Batches(fetch, entry, self._fields), entry["rows"].item()
                if type(self.file) is not File:
                    batches.hold_if_small(stream, columns, request.chunk_bytes)
                remedy = "write the file uncompressed or in smaller batches"
                check_fits(
                    batches.decoding_bytes(columns), request, f"{self.name}: a compressed batch", remedy
                )
                size = max(int(batches.bytes_of(columns)[0]), 8 * rows, 1)
                step = rows if whole else max(1, rows * request.chunk_bytes // size)
                batches.copies, assembler = step < rows, Assembler(batches, dictionaries.values)
                for start in range(0, rows, step):
                    count = min(step, rows - start)
                    batch = batch_of(
                        assembler.columns(nodes, Pieces.one(start, start + count)), list(nodes), count
                    )
                    self.file.check_unchanged()
                    yield Chunk(count, Origin(self.name, int(index.edges[number]) + start), columns=batch)
