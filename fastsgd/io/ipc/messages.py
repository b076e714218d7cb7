"""The framing and metadata of Arrow IPC. Field numbers are those of the format's FlatBuffers schemas."""

import struct
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

FILE_MAGIC = b"ARROW1"
SCHEMA, DICTIONARY, BATCH = 1, 2, 3
VERSION_5 = 4
# A batch: its rows; where it starts, and where its body starts and ends; and where its metadata lists its arrays,
# its buffers and the buffers of each array of views, with the length of each list. The lists are too large to keep.
ENTRY = np.dtype(
    [
        ("rows", "i8"),
        ("start", "i8"),
        ("body", "i8"),
        ("end", "i8"),
        ("lists", "i8", 3),
        ("counts", "i8", 3),
        ("compressed", "?"),
        ("id", "i8"),
        ("delta", "?"),
    ]
)
_MOST_ROWS = 2**40  # of a batch, so that no size in bytes overflows
_CONTINUATION = b"\xff" * 4
_MAX_METADATA_BYTES = 64_000_000


class DamagedFileError(OSError):
    """The file contradicts itself or the format."""


class FlatTable(NamedTuple):
    """A FlatBuffers table."""

    data: bytes
    at: int

    @classmethod
    def root(cls, data: bytes) -> "FlatTable":
        return cls(data, 0)._follow(0)

    def _number(self, code: str, at: int) -> int:
        if not 0 <= at <= len(self.data) - struct.calcsize(code):
            raise DamagedFileError("its metadata points outside itself")
        return struct.unpack_from(code, self.data, at)[0]

    def _follow(self, at: int) -> "FlatTable":
        return FlatTable(self.data, at + self._number("<I", at))

    def _place(self, field: int) -> int | None:
        index, entry = self.at - self._number("<i", self.at), 4 + 2 * field
        offset = self._number("<H", index + entry) if entry < self._number("<H", index) else 0
        return self.at + offset if offset else None

    def number(self, field: int, code: str = "<q") -> int:
        at = self._place(field)
        return 0 if at is None else self._number(code, at)

    def optional(self, field: int) -> "FlatTable | None":
        at = self._place(field)
        return None if at is None else self._follow(at)

    def table(self, field: int) -> "FlatTable":
        if (table := self.optional(field)) is None:
            raise DamagedFileError("its metadata is incomplete")
        return table

    def vector(self, field: int, item_bytes: int) -> range:
        if (vector := self.optional(field)) is None:
            return range(0)
        items = range(vector.at + 4, vector.at + 4 + item_bytes * self._number("<I", vector.at), item_bytes)
        if items.stop > len(self.data):
            raise DamagedFileError("its metadata points outside itself")
        return items

    def tables(self, field: int) -> list["FlatTable"]:
        return [self._follow(at) for at in self.vector(field, 4)]

    def structs(self, field: int, words: int) -> NDArray[np.int64]:
        """A vector of structs that are each so many 64-bit words."""
        items = self.vector(field, 8 * words)
        return np.frombuffer(self.data, "<i8", len(items) * words, items.start).reshape(-1, words)


class Message(NamedTuple):
    offset: int
    kind: int
    header: FlatTable
    body: int  # its offset in the file
    end: int
    version: int


def read_bytes(stream: pa.NativeFile, offset: int, size: int) -> bytes:
    content = stream.read_at(size, offset) if offset >= 0 and size >= 0 else b""
    if len(content) != size:
        raise EOFError("it ends too early")
    return content


def read_message(stream: pa.NativeFile, offset: int, file_size: int) -> Message | None:
    """The message at this offset, or None for the marker that ends a stream."""
    if not 0 <= offset < file_size:
        raise EOFError("it ends too early")
    head = stream.read_at(min(4096, file_size - offset), offset)
    start = 8 if head.startswith(_CONTINUATION) else 4  # Before Arrow 0.15 there was no such marker.
    size = int.from_bytes(head[start - 4 : start], "little")
    if len(head) < start or size > min(_MAX_METADATA_BYTES, file_size - offset - start):
        raise EOFError("it ends too early")
    if size == 0:
        if offset + start < file_size:
            raise DamagedFileError("more follows the end of its stream")
        return None
    metadata = head[start:][:size] if start + size <= len(head) else read_bytes(stream, offset + start, size)
    root, body = FlatTable.root(metadata), offset + start + size
    if not body <= (end := body + root.number(3)) <= file_size:
        raise EOFError("it ends too early")
    return Message(offset, root.number(1, "<B"), root.table(2), body, end, root.number(0, "<h"))


def expect_message(stream: pa.NativeFile, offset: int, file_size: int, kind: int) -> Message:
    message = read_message(stream, offset, file_size)
    if message is None or message.kind != kind:
        raise DamagedFileError(f"the message at byte {offset:,} is of the wrong kind")
    return message


def read_footer(stream: pa.NativeFile, file_size: int) -> FlatTable:
    tail = read_bytes(stream, file_size - 10, 10)
    size = int.from_bytes(tail[:4], "little")
    if tail[4:] != FILE_MAGIC or size > file_size:
        raise EOFError("its footer is missing")
    return FlatTable.root(read_bytes(stream, file_size - 10 - size, size))


class Index(NamedTuple):
    """Where a file's batches and dictionaries lie, as arrays of `ENTRY`."""

    batches: NDArray[Any]
    dictionaries: NDArray[Any]
    edges: NDArray[np.int64]  # the rows before each batch, and those of all
    closed: bool  # False for a stream that stops between two messages, with no marker


def read_index(stream: pa.NativeFile, file_size: int, has_footer: bool) -> Index:
    found: dict[int, list[Any]] = {DICTIONARY: [], BATCH: []}
    closed = has_footer
    if has_footer:
        footer = read_footer(stream, file_size)
        for field, kind in ((2, DICTIONARY), (3, BATCH)):
            offsets = footer.structs(field, 3)[:, 0].tolist()
            found[kind] = [_entry(expect_message(stream, offset, file_size, kind)) for offset in offsets]
    else:
        offset = expect_message(stream, 0, file_size, SCHEMA).end
        while offset < file_size and not closed:
            if (message := read_message(stream, offset, file_size)) is None:
                closed = True
            elif message.kind in found:
                found[message.kind].append(_entry(message))
                offset = message.end
            else:
                raise DamagedFileError(f"the message at byte {offset:,} is not a batch")
    batches, dictionaries = np.array(found[BATCH], ENTRY), np.array(found[DICTIONARY], ENTRY)
    return Index(batches, dictionaries, np.append(0, np.cumsum(batches["rows"])), closed)


def _entry(message: Message) -> tuple[Any, ...]:
    header, coded = message.header, message.kind == DICTIONARY
    batch = header.table(1) if coded else header
    if not 0 <= (rows := batch.number(0)) < _MOST_ROWS:
        raise DamagedFileError(f"the batch at byte {message.offset:,} declares {rows:,} rows")
    vectors, metadata = (batch.vector(1, 16), batch.vector(2, 16), batch.vector(4, 8)), len(header.data)
    lists = [message.body - metadata + vector.start for vector in vectors]
    dictionary = (header.number(0), header.number(2, "<B")) if coded else (0, 0)
    if batch.optional(3) is not None and message.version < VERSION_5:
        # pyarrow can write this, but reads the compressed bytes as if they were the values.
        raise DamagedFileError("it has metadata version 4 with the compression of version 5")
    # Arrow 0.17 named the codec among a message's own metadata.
    compressed = batch.optional(3) is not None or b"ARROW:experimental_compression" in header.data
    places = message.offset, message.body, message.end
    return rows, *places, lists, list(map(len, vectors)), compressed, *dictionary
