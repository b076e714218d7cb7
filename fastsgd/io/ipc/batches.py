"""Where the buffers of some record batches lie, and reading pieces of them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.io.ipc.fields import Fields, Node
from fastsgd.io.ipc.messages import DamagedFileError, read_bytes
from fastsgd.io.positioned import read_each

Numbers = NDArray[np.int64]
# Fills each array with byte ranges, given a row of offsets and a row of sizes for each.
Fetch = Callable[[Numbers, Numbers, Sequence[NDArray[Any]]], None]


def fetch_remote(stream: pa.NativeFile) -> Fetch:
    def fetch(offsets: Numbers, sizes: Numbers, arrays: Sequence[NDArray[Any]]) -> None:
        for array, own_offsets, own_sizes in zip(arrays, offsets.tolist(), sizes.tolist(), strict=True):
            pieces = (
                read_bytes(stream, *span) for span in zip(own_offsets, own_sizes, strict=True) if span[1]
            )
            array.view(np.uint8).data[:] = b"".join(pieces)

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
    """`entries` are of `messages.ENTRY`. Buffers are numbered through all the batches, one after another."""

    def __init__(self, fetch: Fetch, entries: NDArray[Any], fields: Fields) -> None:
        self._fetch, self._entries = fetch, entries
        counts, count = entries["counts"], len(entries)
        if (counts[:, ::2] != (fields.arrays, fields.views)).any():
            raise DamagedFileError("a batch does not match the schema")
        sizes = counts.T * np.array([[16], [16], [8]])
        lists = [np.empty(size // 8, "<i8") for size in sizes.sum(axis=1)]
        fetch(entries["lists"].T, sizes, lists)
        if any(listed.min(initial=0) < 0 for listed in lists):
            raise DamagedFileError("a batch declares a negative size")
        self.lengths, self.nulls = lists[0].reshape(count, fields.arrays, 2).transpose(2, 1, 0)
        # By arrays of views passed, then batch: the number of the first buffer, plus those of their text.
        firsts = np.cumsum(counts[:, 1]) - counts[:, 1]
        texts = np.minimum(lists[2], len(lists[1]) + 1).reshape(count, fields.views)
        self._firsts = np.cumsum(np.vstack([firsts, texts.T]), axis=0)
        wrong_rows = self.lengths[[column.number for column in fields.columns]] != entries["rows"]
        if wrong_rows.any() or (self._firsts[-1] - firsts + fields.buffers != counts[:, 1]).any():
            raise DamagedFileError("a batch does not match the schema")
        offsets, self._sizes = lists[1].reshape(-1, 2).T
        if (self._sizes > np.repeat(entries["end"] - entries["body"], counts[:, 1]) - offsets).any():
            raise DamagedFileError("a buffer lies outside its batch")
        self._offsets = offsets + np.repeat(entries["body"], counts[:, 1])

    def buffer(self, place: tuple[int, int], batch: Numbers) -> Numbers:
        """The number, in each of these batches, of the buffer at a node's `start` or `stop`."""
        return self._firsts[place[1], batch] + place[0]

    def buffers(self, places: Sequence[tuple[int, int]], batch: Numbers) -> Numbers:
        """`buffer`, with a row for each place."""
        fixed, views = np.array(places, np.int64).reshape(-1, 2).T
        return self._firsts[views[:, None], batch] + fixed[:, None]

    def bytes_of(self, nodes: Sequence[Node]) -> Numbers:
        """What these columns take in each batch, as they are stored."""
        ends, every = np.append(0, np.cumsum(self._sizes)), np.arange(len(self._entries))
        starts = self.buffers([node.start for node in nodes], every)
        return (ends[self.buffers([node.stop for node in nodes], every)] - ends[starts]).sum(axis=0)

    def decompressed_bytes(self, nodes: Sequence[Node]) -> int:
        """What these columns come to in the one batch. A compressed buffer starts with that length."""
        wanted = np.zeros(len(self._sizes), np.bool_)
        for node in nodes:
            wanted[slice(*self.buffers([node.start, node.stop], np.zeros(1, np.int64))[:, 0])] = True
        buffers = np.flatnonzero(wanted & (self._sizes > 0))
        lengths = self.read(buffers, np.zeros_like(buffers), np.full_like(buffers, 8)).view("<i8")
        return int(np.clip(lengths, self._sizes[buffers], 2**48).sum())

    def is_outside(self, buffers: Numbers, starts: Numbers, stops: Numbers) -> NDArray[np.bool_]:
        return (starts < 0) | (starts > stops) | (stops > self._sizes[buffers])

    def read(self, buffers: Numbers, starts: Numbers, stops: Numbers) -> NDArray[np.uint8]:
        """These byte ranges of these buffers, end to end."""
        return self.read_each(buffers[None], starts[None], stops[None])[0]

    def read_each(self, buffers: Numbers, starts: Numbers, stops: Numbers) -> list[NDArray[Any]]:
        """`read` for each row of the arguments."""
        if self.is_outside(buffers, starts, stops).any():
            raise DamagedFileError("an offset or a length points outside its buffer")
        sizes = stops - starts
        arrays = list(map(allocate, sizes.sum(axis=1).tolist()))
        self._fetch(self._offsets[buffers] + starts, sizes, arrays)
        return arrays
