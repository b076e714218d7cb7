"""An Arrow IPC file or stream as a part. Where it is local and uncompressed, any rows can be taken from it."""

import contextlib
import functools
import itertools
from collections.abc import Generator, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, option, warn
from fastsgd.core.rows import row_numbers
from fastsgd.io.addressable import AddressablePart, Ranges
from fastsgd.io.allowance import allowance, check_fits
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Request
from fastsgd.io.columns import batch_of, ready, requested, stored_schema
from fastsgd.io.files import File
from fastsgd.io.ipc import messages
from fastsgd.io.ipc.assemble import Assembler, Pieces
from fastsgd.io.ipc.batches import Batches, Fetch, allocate, fetch_local, fetch_remote
from fastsgd.io.ipc.fields import Fields, Node, fields_of

_KIND = "Arrow IPC"
_BLOCK_BYTES = 32_000_000
_SMALL_DICTIONARIES = 1_000_000  # as each `take` reads them anew


def _stored_bytes(entries: NDArray[Any]) -> int:
    return int((entries["end"] - entries["start"]).sum())


class IpcPart(AddressablePart):
    _has_warned = False

    def __init__(self, file: File) -> None:
        self.name, self.file = file.name, file
        with file.reading(_KIND), file.open() as stream:
            self._has_footer = stream.read_at(6, 0) == messages.FILE_MAGIC
            if self._has_footer:
                footer = messages.read_footer(stream, file.size)
                described, version = footer.table(1), footer.number(0, "<h")
                schema = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False)).schema
                if "union" in str(schema.types):  # Only a batch itself tells the version that it is in.
                    for offset in footer.structs(3, 3)[:1, 0].tolist():
                        version = messages.expect_message(stream, offset, file.size, messages.BATCH).version
            else:
                message = messages.expect_message(stream, 0, file.size, messages.SCHEMA)
                described, version, self._schema_bytes = message.header, message.version, message.end
                schema = pa.ipc.read_schema(pa.py_buffer(messages.read_bytes(stream, 0, message.end)))
            self._is_big_endian = bool(described.number(0, "<h"))
            self._has_old_union = version < messages.VERSION_5 and "union" in str(schema.types)
            self._schema = stored_schema(self.name, schema)
            self._fields = fields_of(schema, described.tables(1), version)

    def layout(self) -> Layout:
        return Layout("table", self._schema)

    @functools.cached_property
    def _index(self) -> messages.Index:
        with self.file.reading(_KIND), self.file.open() as stream:
            return messages.read_index(stream, self.file.size, self._has_footer)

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
    def _has_constant_dictionaries(self) -> bool:
        batches, dictionaries = self._index.batches, self._index.dictionaries
        early = self._has_footer or (dictionaries["body"][:, None] < batches["body"][:1]).all()
        return bool(early and len(np.unique(dictionaries["id"])) == len(dictionaries))

    def _is_plain(self, nodes: Iterable[Node]) -> bool:
        """Whether some rows of these columns can be read without the others."""
        compressed = self._index.batches["compressed"].any() or self._index.dictionaries["compressed"].any()
        is_raw = self._has_constant_dictionaries and not (compressed or self._is_big_endian)
        return is_raw and all(node.sliceable for node in nodes)

    @functools.cached_property
    def addressable(self) -> bool:  # type: ignore[override]
        """A remote file is not: a request for each column of each range would cost more than it fetched."""
        is_small = _stored_bytes(self._index.dictionaries) <= _SMALL_DICTIONARIES
        return type(self.file) is File and is_small and self._is_plain(self._fields.columns)

    @functools.cached_property
    def _cuts(self) -> Ranges:
        """The batch with which each block begins, and the number of batches."""
        bodies = self._index.batches["body"]
        if self.addressable:
            return np.append(np.flatnonzero(np.diff(bodies // _BLOCK_BYTES, prepend=-1)), len(bodies))
        # A stream whose dictionaries change can only be read from its start.
        is_seekable = self._has_footer or self._has_constant_dictionaries
        return np.arange(len(bodies) + 1) if is_seekable else np.array([0, len(bodies)])

    def blocks(self) -> list[Block]:
        edges = itertools.pairwise(self._index.edges[self._cuts].tolist())
        return [Block(number, first, stop - first) for number, (first, stop) in enumerate(edges)]

    def _nodes(self, request: Request) -> dict[str, Node]:
        """The columns to read. Every read starts here, so a stream that was cut short is refused here."""
        if not self._index.closed:
            problem = (
                f"{self.name} stops after {self.rows:,} rows without the marker that ends an Arrow stream, "
                "so rows are missing if its writer or a copy was cut short."
            )
            if not request.skip_bad:
                raise DataError(
                    f"{problem} Write or copy it again, or read the rows it has with {option('on_bad_row', 'skip')}."
                )
            if not self._has_warned:
                self._has_warned = True
                warn(problem)
        return {name: self._fields.named[name] for name in requested(self.name, self._schema.names, request)}

    @contextlib.contextmanager
    def _opened(self, scattered: bool = False) -> Iterator[tuple[pa.NativeFile, Fetch]]:
        with self.file.reading(_KIND), self.file.open() as stream:
            local = type(self.file) is File
            yield stream, fetch_local(stream, scattered) if local else fetch_remote(stream)

    def take(
        self, starts: Ranges, lengths: Ranges, request: Request, into: NDArray[Any] | None = None
    ) -> Chunk:
        origin, nodes, edges = self.origin(starts, lengths), self._nodes(request), self._index.edges
        if nodes and not (self.addressable or self._is_plain(nodes.values())):
            raise NotImplementedError
        starts, stops = starts[lengths > 0], (starts + lengths)[lengths > 0]
        firsts = np.searchsorted(edges, starts, "right") - 1
        counts = np.searchsorted(edges, stops) - firsts
        batch = row_numbers(firsts, counts)
        low, high = (
            np.clip(np.repeat(ends, counts), edges[batch], edges[batch + 1]) for ends in (starts, stops)
        )
        touched, within = np.unique(batch, return_inverse=True)
        pieces = Pieces(within, low - edges[batch], high - edges[batch])
        with self._opened(scattered=len(starts) > 1) as (_, fetch):
            batches = Batches(fetch, self._index.batches[touched], self._fields)
            arrays = Assembler(batches, functools.partial(self._read_dictionary, fetch)).columns(
                nodes, pieces
            )
        rows = int(lengths.sum())
        return Chunk(rows, origin, columns=batch_of(arrays, list(nodes), rows))

    def _read_dictionary(self, fetch: Fetch, identity: int, fields: Fields) -> pa.Array:
        entry = self._index.dictionaries[self._index.dictionaries["id"] == identity]
        if not len(entry):
            raise messages.DamagedFileError("a dictionary is missing")
        assembler = Assembler(Batches(fetch, entry, fields), functools.partial(self._read_dictionary, fetch))
        return assembler.array(fields.columns[0], Pieces.one(0, entry["rows"].item()))

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        numbers, nodes = range(*self._cuts[block.number : block.number + 2]), self._nodes(request)
        remedy = "store that column as plain strings"
        if self._has_constant_dictionaries:
            check_fits(_stored_bytes(self._index.dictionaries), request, f"{self.name}: a dictionary", remedy)
        is_large = _stored_bytes(self._index.batches[numbers]) > allowance(request) / 4
        if self.addressable or not nodes or (is_large and self._is_plain(nodes.values())):
            for start, stop in itertools.pairwise(self._chunk_edges(numbers, request)):
                yield functools.partial(self.take_range, start, stop - start, request)
        elif len(numbers) == 1 and block.rows and self._is_small(numbers[0], nodes, request):
            yield lambda: list(self._decode(numbers, nodes, request, whole=True)).pop()
        else:
            with contextlib.closing(self._decode(numbers, nodes, request)) as chunks:
                yield from map(ready, chunks)

    def _is_small(self, number: int, nodes: dict[str, Node], request: Request) -> bool:
        """Whether a batch may be one chunk. Such batches are decompressed side by side, one a thread."""
        if type(self.file) is not File:
            return False
        with self._opened() as (_, fetch):
            return self._check_size(fetch, number, nodes, request) <= max(
                request.chunk_bytes, request.block_bytes
            )

    def _chunk_edges(self, numbers: range, request: Request) -> list[int]:
        """The rows at which to cut these batches into chunks of equal size."""
        edges = self._index.edges[numbers.start : numbers.stop + 1]
        nodes = list(self._nodes(request).values())
        if all(node.width for node in nodes):
            sizes = np.diff(edges) * sum(node.width for node in nodes)
        else:
            with self._opened() as (_, fetch):
                sizes = Batches(fetch, self._index.batches[numbers], self._fields).bytes_of(nodes)
        ends = np.append(0, np.cumsum(np.maximum(sizes, 8 * np.diff(edges))))
        even = np.linspace(0, ends[-1], 1 - (-ends[-1] // request.range_bytes))
        return np.unique(np.interp(even, ends, edges).round().astype(np.int64)).tolist()

    def _check_size(self, fetch: Fetch, number: int, nodes: dict[str, Node], request: Request) -> int:
        """The bytes of these columns of a batch, once decoded. One that memory cannot hold is refused."""
        entry, columns = self._index.batches[number : number + 1], list(nodes.values())
        batch = Batches(fetch, entry, self._fields)
        stored = int(batch.bytes_of(columns)[0])
        size = batch.decompressed_bytes(columns) if entry["compressed"] else stored
        held = (stored if self._has_footer else _stored_bytes(entry)) + size * entry["compressed"].item()
        what = f"{self.name}: a {'compressed ' * entry['compressed'].item()}batch"
        check_fits(held, request, what, "write the file uncompressed or in smaller batches")
        return max(size, 8 * entry["rows"].item(), 1)

    def _decode(
        self, numbers: range, nodes: dict[str, Node], request: Request, whole: bool = False
    ) -> Generator[Chunk, None, None]:
        """These batches through pyarrow. Asked for only some columns, it misplaces those after an old union."""
        places = [
            at for at, name in enumerate(self._fields.named) if name in nodes and not self._has_old_union
        ]
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=places)
        with self._opened() as (stream, fetch):
            sizes = [self._check_size(fetch, number, nodes, request) for number in numbers]
            if self._has_footer:
                batches = map(pa.ipc.open_file(stream, options=options).get_batch, numbers)
            elif len(numbers) > 1 or not self._has_constant_dictionaries:
                batches = pa.ipc.open_stream(stream, options=options)
            else:  # The schema, the dictionaries and one batch are a stream of their own.
                entries = np.append(self._index.dictionaries, self._index.batches[numbers])
                lengths = np.append(self._schema_bytes, entries["end"] - entries["start"])
                content = allocate(lengths.sum())
                fetch(np.append(0, entries["start"])[None], lengths[None], [content])
                batches = pa.ipc.open_stream(pa.py_buffer(content), options=options)
            for number, size, stored in zip(numbers, sizes, batches, strict=False):
                batch = stored.select(list(nodes))
                batch.validate(full=True)
                step = max(1, len(batch) if whole else len(batch) * request.chunk_bytes // size)
                for start in range(0, len(batch), step):
                    # A copy, so that no chunk keeps all of a large batch in memory.
                    rows = batch if step >= len(batch) else pa.concat_batches([batch.slice(start, step)])
                    self.file.check_unchanged()
                    yield Chunk(len(rows), Origin(self.name, int(self._index.edges[number]) + start), rows)
