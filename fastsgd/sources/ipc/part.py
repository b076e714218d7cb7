"""An Arrow IPC file or stream as a part: a block for each record batch."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.errors import DataError, quoted
from fastsgd.sources.allowance import check_fits
from fastsgd.sources.base import Block, Chunk, Deferred, Layout, Origin, Part, Request
from fastsgd.sources.columns import batch_of, ready, requested, stored_schema
from fastsgd.sources.files import File
from fastsgd.sources.ipc import messages
from fastsgd.sources.ipc.assemble import Assembler, Node, locate
from fastsgd.sources.ipc.body import Body
from fastsgd.sources.ipc.messages import BatchHeader, DamagedFileError, Message

_KIND = "Arrow IPC"


class _Index(NamedTuple):
    batches: NDArray[np.int64]  # offset and rows
    dictionaries: NDArray[np.int64]  # offset, id, and whether it adds to the one before


class IpcPart(Part):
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
            self._dictionary_ids = messages.dictionary_ids(described.tables(1))
            self._schema = stored_schema(self.name, schema)
        self._stored = self._schema if len(self._schema) == len(schema) else schema

    def layout(self) -> Layout:
        return Layout("table", self._schema)

    @functools.cached_property
    def _index(self) -> _Index:
        batches, dictionaries = [], []
        with self.file.reading(_KIND), self.file.open() as stream:
            for message in self._messages(stream):
                if message.kind == messages.BATCH and (rows := message.header.number(0)) >= 0:
                    batches.append((message.offset, rows))
                elif message.kind == messages.DICTIONARY:
                    dictionaries.append(
                        (message.offset, message.header.number(0), message.header.number(2, "<B"))
                    )
                else:
                    raise DamagedFileError(f"the message at byte {message.offset:,} is not a batch")
        return _Index(
            np.array(batches, np.int64).reshape(-1, 2), np.array(dictionaries, np.int64).reshape(-1, 3)
        )

    def _messages(self, stream: pa.NativeFile) -> Iterator[Message]:
        size = self.file.size
        if not self._has_footer:
            first = messages.expect_message(stream, 0, size, messages.SCHEMA).end
            yield from messages.stream_messages(stream, first, size)
            return
        footer = messages.read_footer(stream, size)
        for field, kind in ((2, messages.DICTIONARY), (3, messages.BATCH)):
            for offset in footer.structs(field, 3)[:, 0].tolist():
                yield messages.expect_message(stream, offset, size, kind)

    @functools.cached_property
    def _is_one_block(self) -> bool:
        """Where dictionaries are built up in many steps, each batch read alone would repeat them all."""
        return bool(self._index.dictionaries[:, 2].any())

    def blocks(self) -> list[Block]:
        rows = self._index.batches[:, 1]
        if self._is_one_block:
            return [Block(0, 0, int(rows.sum()))]
        return list(map(Block, range(len(rows)), (np.cumsum(rows) - rows).tolist(), rows.tolist()))

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        names = requested(self.name, self._schema.names, request)
        batches = self._index.batches if self._is_one_block else self._index.batches[block.number :][:1]
        first = block.first
        with self.file.reading(_KIND), self.file.open() as stream:
            dictionaries = _Dictionaries(self.file, stream, self._index.dictionaries, request)
            for offset in batches[:, 0].tolist():
                # A file's dictionaries hold for all its batches; a stream's for those that follow.
                dictionaries.position = self.file.size if self._has_footer else offset
                for batch in self._slices(stream, offset, names, dictionaries, request):
                    self.file.check_unchanged()
                    yield ready(Chunk(len(batch), Origin(self.name, first), columns=batch))
                    first += len(batch)

    def _slices(
        self,
        stream: pa.NativeFile,
        offset: int,
        names: list[str],
        dictionaries: "_Dictionaries",
        request: Request,
    ) -> Iterator[pa.RecordBatch]:
        message = messages.expect_message(stream, offset, self.file.size, messages.BATCH)
        header = BatchHeader.of(message.header)
        located = dict(
            zip(self._stored.names, locate(self._stored.types, header, self._dictionary_ids), strict=True)
        )
        body = Body(stream, message, header)
        buffers = [number for name in names for number in located[name].all_buffers()]
        body.fetch_if_small(buffers, request.chunk_bytes)
        remedy = "write the file uncompressed or in smaller batches"
        check_fits(body.decoding_bytes(buffers), request, f"{self.name}: a compressed batch", remedy)
        size = max(sum(map(body.size, buffers)), 8 * header.rows, 1)
        step = max(1, header.rows * request.chunk_bytes // size)
        body.copies = step < header.rows
        assembler = Assembler(body, dictionaries.values)
        for start in range(0, header.rows, step):
            stop = min(header.rows, start + step)
            yield batch_of(
                [_column(assembler, name, located[name], start, stop) for name in names], names, stop - start
            )


def _column(assembler: Assembler, name: str, node: Node, start: int, stop: int) -> pa.Array:
    try:
        return assembler.array(node, start, stop)
    except (DamagedFileError, pa.ArrowException) as error:
        raise DamagedFileError(f"in column {quoted(name)}, {error}") from error


class _Dictionaries:
    """The dictionaries in force at a position in the file, each read when first needed."""

    def __init__(self, file: File, stream: pa.NativeFile, index: NDArray[np.int64], request: Request) -> None:
        self._file, self._stream, self._index, self._request = file, stream, index, request
        self.position = 0
        self._held: dict[int, tuple[int, pa.Array]] = {}  # by id: how many messages went in, and the values

    def values(self, identity: int, kind: pa.DataType) -> pa.Array:
        steps = self._index[(self._index[:, 1] == identity) & (self._index[:, 0] < self.position)]
        applied, values = self._held.get(identity, (0, pa.nulls(0, kind)))
        if applied < len(steps):
            fresh = int(np.flatnonzero(steps[:, 2] == 0).max(initial=0))
            pieces = [] if fresh >= applied else [values]
            pieces += [self._read(offset, kind) for offset in steps[max(fresh, applied) :, 0].tolist()]
            values = pieces[0] if len(pieces) == 1 else pa.concat_arrays(pieces)
            self._held[identity] = (len(steps), values)
        return values

    def _read(self, offset: int, kind: pa.DataType) -> pa.Array:
        message = messages.expect_message(self._stream, offset, self._file.size, messages.DICTIONARY)
        header = BatchHeader.of(message.header.table(1))
        (node,) = locate([kind], header, [])
        body = Body(self._stream, message, header)
        size = sum(map(body.size, node.all_buffers())) + sum(
            values.nbytes for _, values in self._held.values()
        )
        check_fits(
            size, self._request, f"{self._file.name}: a dictionary", "store that column as plain strings"
        )
        return Assembler(body, self.values).array(node, 0, node.length)
