"""The buffers of some record batches, fetched in pieces or, where compressed, whole."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.io.ipc.fields import Fields, Node
from fastsgd.io.ipc.messages import CODECS, DamagedFileError, read_bytes
from fastsgd.io.positioned import read_each

Numbers = NDArray[np.int64]
# Fills each array with byte ranges, given a row of offsets and a row of sizes for each.
Fetch = Callable[[Numbers, Numbers, Sequence[NDArray[Any]]], None]


def fetch_from(stream: pa.NativeFile, base: int = 0) -> Fetch:
    """Reads from a stream that begins at byte `base` of the file."""

    def fetch(offsets: Numbers, sizes: Numbers, arrays: Sequence[NDArray[Any]]) -> None:
        for array, own_offsets, own_sizes in zip(arrays, offsets.tolist(), sizes.tolist(), strict=True):
            view, at = array.reshape(-1).view(np.uint8).data, 0
            for offset, size in zip(own_offsets, own_sizes, strict=True):
                view[at : at + size] = read_bytes(stream, offset - base, size) if size else b""
                at += size

    return fetch


def fetch_local(stream: pa.OSFile, scattered: bool) -> Fetch:
    def fetch(offsets: Numbers, sizes: Numbers, arrays: Sequence[NDArray[Any]]) -> None:
        if not read_each(stream.fileno(), offsets, sizes, arrays, scattered):
            raise EOFError("it ends too early")

    return fetch


def allocate(size: int) -> NDArray[np.uint8]:
    """From pyarrow's pool, which uses freed memory again where NumPy would map fresh pages."""
    return np.frombuffer(pa.allocate_buffer(size), np.uint8)


class Batches:
    """`entries` are of `messages.ENTRY`. Buffers are numbered through all the batches, one after another.

    A compressed batch must be the only one.
    """

    def __init__(self, fetch: Fetch, entries: NDArray[Any], fields: Fields) -> None:
        self._fetch, self._entries, self.codec = fetch, entries, CODECS[entries["codec"].max(initial=0)]
        counts, count = entries["counts"], len(entries)
        if (counts[:, ::2] != (fields.arrays, fields.views)).any():
            raise DamagedFileError("a batch does not match the schema")
        sizes = counts.T * np.array([[16], [16], [8]])
        lists = [np.empty(size // 8, "<i8") for size in sizes.sum(axis=1)]
        fetch(entries["lists"].T, sizes, lists)
        if any(each.min(initial=0) < 0 for each in lists):
            raise DamagedFileError("a batch declares a negative size")
        self.lengths, self.nulls = lists[0].reshape(count, fields.arrays, 2).transpose(2, 1, 0)
        # By arrays of views passed, then batch: the number of the first buffer, plus those of their text.
        firsts = np.cumsum(counts[:, 1]) - counts[:, 1]
        texts = np.minimum(lists[2], len(lists[1]) + 1).reshape(count, fields.views)
        self._firsts = np.cumsum(np.vstack([firsts, texts.T]), axis=0)
        wrong_rows = self.lengths[[column.number for column in fields.columns]] != entries["rows"]
        if wrong_rows.any() or (self._firsts[-1] - firsts + fields.buffers != counts[:, 1]).any():
            raise DamagedFileError("a batch does not match the schema")
        offsets, self._stored = lists[1].reshape(-1, 2).T
        if (self._stored > np.repeat(entries["end"] - entries["body"], counts[:, 1]) - offsets).any():
            raise DamagedFileError("a buffer lies outside its batch")
        self._offsets = offsets + np.repeat(entries["body"], counts[:, 1])
        self._decoded: dict[int, NDArray[np.uint8]] = {}
        self._sizes: Numbers | None = None if self.codec else self._stored
        # Set where a batch is cut into chunks, so that no chunk keeps all of it in memory.
        self.copies = False

    def buffer(self, place: tuple[int, int], batch: Numbers) -> Numbers:
        """The number, in each of these batches, of the buffer at a node's `start` or `stop`."""
        return self._firsts[place[1], batch] + place[0]

    def buffers(self, places: Sequence[tuple[int, int]], batch: Numbers) -> Numbers:
        """`buffer`, with a row for each place."""
        fixed, views = np.array(places, np.int64).reshape(-1, 2).T
        return self._firsts[views[:, None], batch] + fixed[:, None]

    @property
    def sizes(self) -> Numbers:
        """Of each buffer, once decompressed."""
        if self._sizes is None:
            used, sizes = self._stored > 0, np.zeros(len(self._stored), np.int64)
            declared = np.empty(np.count_nonzero(used), "<i8")
            self._fetch(self._offsets[None, used], np.full((1, len(declared)), 8), [declared])
            sizes[used] = declared
            if (self._stored[used] < 8).any() or not -1 <= sizes.min(initial=0) <= sizes.max(
                initial=0
            ) < 2**48:
                raise DamagedFileError("a compressed buffer has no valid length")
            self._as_stored = sizes == -1
            self._sizes = np.where(self._as_stored, self._stored - 8, sizes)
        return self._sizes

    def bytes_of(self, nodes: Sequence[Node], stored: bool = False) -> Numbers:
        """What these columns take in each batch."""
        ends, every = (
            np.append(0, np.cumsum(self._stored if stored else self.sizes)),
            np.arange(len(self._entries)),
        )
        starts = self.buffers([node.start for node in nodes], every)
        return (ends[self.buffers([node.stop for node in nodes], every)] - ends[starts]).sum(axis=0)

    def decoding_bytes(self, nodes: Sequence[Node]) -> int:
        """The memory that reading any rows of these columns takes."""
        if not self.codec:
            return 0
        return int(
            self.bytes_of(nodes)[0] + max((self.bytes_of([node], True)[0] for node in nodes), default=0)
        )

    def hold_if_small(self, stream: pa.NativeFile, nodes: Sequence[Node], most_bytes: int) -> None:
        """Make one request serve all these columns of one batch, if they are most of a small body."""
        ((body, end),) = self._entries[["body", "end"]].tolist()
        if end - body <= min(most_bytes, 2 * self.bytes_of(nodes, stored=True)[0]):
            self._fetch = fetch_from(pa.BufferReader(read_bytes(stream, body, end - body)), body)

    def is_outside(self, buffers: Numbers, starts: Numbers, stops: Numbers) -> NDArray[np.bool_]:
        return (starts < 0) | (starts > stops) | (stops > self.sizes[buffers])

    def read(self, buffers: Numbers, starts: Numbers, stops: Numbers) -> NDArray[np.uint8]:
        """These byte ranges of these buffers, end to end."""
        return self.read_each(buffers[None], starts[None], stops[None])[0]

    def read_each(self, buffers: Numbers, starts: Numbers, stops: Numbers) -> list[NDArray[Any]]:
        """`read` for each row of the arguments."""
        if self.is_outside(buffers, starts, stops).any():
            raise DamagedFileError("an offset or a length points outside its buffer")
        if self.codec:
            return list(map(self._decompressed, buffers.tolist(), starts.tolist(), stops.tolist()))
        sizes = stops - starts
        arrays = list(map(allocate, sizes.sum(axis=1).tolist()))
        self._fetch(self._offsets[buffers] + starts, sizes, arrays)
        return arrays

    def _decompressed(self, buffers: list[int], starts: list[int], stops: list[int]) -> NDArray[np.uint8]:
        pieces = [
            self._whole(at)[low:high] for at, low, high in zip(buffers, starts, stops, strict=True) if high
        ]
        if len(pieces) == 1 and not self.copies:
            return pieces[0]
        return np.concatenate([np.empty(0, np.uint8), *pieces])

    def _whole(self, buffer: int) -> NDArray[np.uint8]:
        if buffer not in self._decoded:
            content = allocate(self._stored[buffer] - 8)
            self._fetch(self._offsets[None, buffer : buffer + 1] + 8, np.array([[len(content)]]), [content])
            if not self._as_stored[buffer]:
                content = np.frombuffer(pa.decompress(content, self.sizes[buffer], self.codec), np.uint8)
            self._decoded[buffer] = content
        return self._decoded[buffer]
