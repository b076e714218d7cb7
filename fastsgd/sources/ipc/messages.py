"""The framing and metadata of Arrow IPC. Field numbers are those of the format's FlatBuffers schemas."""

import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

FILE_MAGIC = b"ARROW1"
SCHEMA, DICTIONARY, BATCH = 1, 2, 3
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

    def _vector(self, field: int, item_bytes: int) -> range:
        if (vector := self.optional(field)) is None:
            return range(0)
        items = range(vector.at + 4, vector.at + 4 + item_bytes * self._number("<I", vector.at), item_bytes)
        if items.stop > len(self.data):
            raise DamagedFileError("its metadata points outside itself")
        return items

    def tables(self, field: int) -> list["FlatTable"]:
        return [self._follow(at) for at in self._vector(field, 4)]

    def structs(self, field: int, words: int) -> NDArray[np.int64]:
        """A vector of structs that are each so many 64-bit words."""
        items = self._vector(field, 8 * words)
        return np.frombuffer(self.data, "<i8", len(items) * words, items.start).reshape(-1, words)


class Message(NamedTuple):
    offset: int
    kind: int
    header: FlatTable
    body: int  # its offset in the file
    end: int


def read_bytes(stream: pa.NativeFile, offset: int, size: int) -> bytes:
    content = stream.read_at(size, offset) if offset >= 0 and size >= 0 else b""
    if len(content) != size:
        raise EOFError("it ends too early")
    return content


def read_message(stream: pa.NativeFile, offset: int, file_size: int) -> Message | None:
    """The message at this offset, or None for the marker that ends a stream."""
    if not 0 <= offset < file_size:
        raise EOFError("it stops without the marker that ends a stream, so rows may be missing")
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
    return Message(offset, root.number(1, "<B"), root.table(2), body, end)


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


def stream_messages(stream: pa.NativeFile, offset: int, file_size: int) -> Iterator[Message]:
    while (message := read_message(stream, offset, file_size)) is not None:
        yield message
        offset = message.end


def dictionary_ids(fields: list[FlatTable]) -> list[int]:
    """The id of every dictionary in these fields, depth first."""
    ids = []
    for field in fields:
        if (encoding := field.optional(4)) is not None:
            ids.append(encoding.number(0))
        else:
            ids += dictionary_ids(field.tables(5))
    return ids


class BatchHeader(NamedTuple):
    rows: int
    nodes: list[Any]  # each array's length and null count, depth first
    buffers: list[Any]  # each buffer's offset in the body, and size
    variadic: list[int]  # how many buffers of text each array of views has
    codec: str | None

    @classmethod
    def of(cls, batch: FlatTable) -> "BatchHeader":
        compression = batch.optional(3)
        codec = None if compression is None else "zstd" if compression.number(0, "<b") else "lz4"
        nodes, buffers, variadic = batch.structs(1, 2), batch.structs(2, 2), batch.structs(4, 1).ravel()
        if batch.number(0) < 0 or any((numbers < 0).any() for numbers in (nodes, buffers, variadic)):
            raise DamagedFileError("a batch declares a negative size")
        return cls(batch.number(0), nodes.tolist(), buffers.tolist(), variadic.tolist(), codec)
