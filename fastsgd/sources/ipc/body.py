"""The buffers of one record batch, fetched in pieces or, where compressed, whole."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.sources.ipc.messages import BatchHeader, DamagedFileError, Message, read_bytes


class Body:
    def __init__(self, stream: pa.NativeFile, message: Message, header: BatchHeader) -> None:
        self._stream, self._start, self._size = stream, message.body, message.end - message.body
        self._buffers, self._codec = header.buffers, header.codec
        if any(offset + size > self._size for offset, size in self._buffers):
            raise DamagedFileError("a buffer lies outside its batch")
        self._whole: memoryview | None = None
        self._decoded: dict[int, NDArray[np.uint8]] = {}
        self._sizes: dict[int, int] = {}
        # Set where a batch is cut into chunks, so that no chunk keeps all of it in memory.
        self.copies = False

    def fetch_if_small(self, numbers: list[int], most_bytes: int) -> None:
        """Make one read serve all these buffers, if they are most of a small body."""
        if self._size <= min(most_bytes, 2 * sum(self._buffers[number][1] for number in numbers)):
            self._whole = memoryview(read_bytes(self._stream, self._start, self._size))

    def _stored(self, offset: int, size: int) -> bytes | memoryview:
        if self._whole is not None:
            return self._whole[offset : offset + size]
        return read_bytes(self._stream, self._start + offset, size) if size else b""

    def size(self, number: int) -> int:
        """A buffer's size once decompressed."""
        offset, size = self._buffers[number]
        if self._codec is None or size == 0:
            return size
        if number not in self._sizes:
            self._sizes[number] = int.from_bytes(self._stored(offset, 8), "little", signed=True)
            if size < 8 or self._sizes[number] < -1:
                raise DamagedFileError("a compressed buffer has no valid length")
        return size - 8 if self._sizes[number] == -1 else self._sizes[number]  # -1: stored as it is

    def decoding_bytes(self, numbers: list[int]) -> int:
        """The memory that reading any rows of these buffers takes."""
        if self._codec is None or not numbers:
            return 0
        return sum(map(self.size, numbers)) + max(self._buffers[number][1] for number in numbers)

    def read(self, number: int, start: int, stop: int) -> NDArray[np.uint8]:
        if not 0 <= start <= stop <= self.size(number):
            raise DamagedFileError("an offset or a length points outside its buffer")
        offset, size = self._buffers[number]
        if self._codec is None or start == stop:
            return np.frombuffer(self._stored(offset + start, stop - start), np.uint8)
        if self._sizes[number] == -1:
            return np.frombuffer(self._stored(offset + 8 + start, stop - start), np.uint8)
        if number not in self._decoded:
            content = self._stored(offset + 8, size - 8)
            decoded = pa.decompress(content, self._sizes[number], self._codec, asbytes=True)
            self._decoded[number] = np.frombuffer(decoded, np.uint8)
        piece = self._decoded[number][start:stop]
        return piece.copy() if self.copies else piece
