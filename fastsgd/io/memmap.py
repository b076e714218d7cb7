"""A `np.memmap`, or any view of one, read so that its pages do not pile up in memory."""

import contextlib
import functools
import mmap
import os
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import NDArray

from fastsgd.core.errors import DataError
from fastsgd.io.addressable import Ranges, batches_of_ranges, slices
from fastsgd.io.arrays import NumpyPart, as_rows
from fastsgd.io.positioned import read_ranges
from fastsgd.io.strided import StridedArray

_PIECE_BYTES = 4_000_000
_HUGE_PAGE = 2**21  # Touching one page may map its neighbours, up to this boundary.


def mapping_of(array: object) -> np.memmap[Any, Any] | None:
    """The memmap that this array is a view of, if any."""
    while isinstance(array, np.ndarray):
        if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap):
            return array
        array = array.base
    return None


class _Backing(NamedTuple):
    """The file behind a shared mapping, and the array's place in it."""

    path: str
    inode: int
    stored: StridedArray


class MemmapPart(NumpyPart):
    """Reads the file where that is sure to give what the array holds, and else copies from the array."""

    def __init__(self, array: NDArray[Any], mapping: np.memmap[Any, Any]) -> None:
        super().__init__(os.fspath(mapping.filename or "the memmap"), array.shape, array.dtype)
        self._array = as_rows(np.asarray(array))
        self._mapping = mapping
        self._backing = _find_backing(self._array)

    def _rows(self, starts: Ranges, lengths: Ranges, into: NDArray[Any] | None) -> NDArray[Any]:
        rows = self._room(lengths, into)
        if not self._read_file(starts, lengths, rows):
            self._copy(starts, lengths, rows)
        return rows

    def _truncated(self) -> DataError:
        return DataError(f"{self.name} was truncated while in use. Run again once nothing is writing to it.")

    def _read_file(self, starts: Ranges, lengths: Ranges, into: NDArray[Any]) -> bool:
        if self._backing is None:
            return False
        with contextlib.suppress(OSError), open(self._backing.path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_ino == self._backing.inode:
                self._backing.stored.fill(functools.partial(self._read, file.fileno()), starts, lengths, into)
                return True
        return False

    def _read(self, descriptor: int, offsets: Ranges, sizes: Ranges, into: NDArray[Any]) -> None:
        if not read_ranges(descriptor, offsets, sizes, into, scattered=True):
            raise self._truncated()

    def _copy(self, starts: Ranges, lengths: Ranges, into: NDArray[Any]) -> None:
        if into.size == 0:
            return
        pages: Any = self._mapping.base
        row_stride, column_stride = map(abs, self._array.strides)
        bundle = self.width if row_stride >= column_stride else max(1, 4 * _PIECE_BYTES // _HUGE_PAGE)
        for place, first, count in batches_of_ranges(
            starts, lengths, max(1, _PIECE_BYTES // max(row_stride, 1))
        ):
            # Touching a page past the end of a truncated file would kill the process.
            if pages.size() < self._mapping.offset + self._mapping.nbytes:
                raise self._truncated()
            row = place.start
            for rows in slices(first, count):
                for low in range(0, self.width, bundle):
                    piece = self._array[rows, low : low + bundle]
                    into[row : row + len(piece), low : low + bundle] = piece
                    _release(pages, piece, private=self._mapping.mode == "c")
                row += rows.stop - rows.start


def _find_backing(array: NDArray[Any]) -> _Backing | None:
    """Asks Linux which file is mapped here: the name that the memmap remembers may now be another file's."""
    strides = [
        stride if count > 1 else array.itemsize
        for stride, count in zip(array.strides, array.shape, strict=True)
    ]
    if min(strides) < array.itemsize:
        return None
    address = array.ctypes.data
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            span, access, offset, _, inode, *path = line.rstrip(b"\n").split(maxsplit=5)
            low, high = (int(end, 16) for end in span.split(b"-"))
            if low <= address < high and access.endswith(b"s") and path:
                stored = StridedArray(int(offset, 16) + address - low, array.dtype, *strides)
                return _Backing(os.fsdecode(path[0]), int(inode), stored)
    return None


def _release(pages: mmap.mmap, piece: NDArray[Any], private: bool) -> None:
    """Let go of the pages around a piece of the mapping, apart from those edited in a private one."""
    base = np.frombuffer(pages, np.uint8).ctypes.data
    low, high = byte_bounds(piece)
    start = max(0, low // _HUGE_PAGE * _HUGE_PAGE - base)
    size = min(len(pages), (high // _HUGE_PAGE + 1) * _HUGE_PAGE - base) - start
    with contextlib.suppress(OSError):
        if not private or sys.platform == "darwin":  # There the advice never discards an edit.
            pages.madvise(mmap.MADV_DONTNEED, start, size)
            return
        with open("/proc/self/pagemap", "rb", buffering=0) as table:
            entries = os.pread(
                table.fileno(), 8 * -(-size // mmap.PAGESIZE), (base + start) // mmap.PAGESIZE * 8
            )
        # The top bits say present, swapped and file-backed. An edited page is held but not file-backed.
        state = np.frombuffer(entries, np.uint64) >> np.uint64(61)
        unedited = (state == 0) | (state == 0b101)
        runs = np.flatnonzero(np.diff(unedited, prepend=False, append=False)).reshape(-1, 2) * mmap.PAGESIZE
        for first, last in runs.tolist():
            pages.madvise(mmap.MADV_DONTNEED, start + first, last - first)
