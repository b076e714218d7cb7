"""Rows of an array that lies in a file, fetched with positioned reads so that no page of it stays mapped."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.io.addressable import Ranges, batches_of_ranges

# Fills a contiguous array with byte ranges, given their offsets and sizes.
ReadRanges = Callable[[Ranges, Ranges, NDArray[Any]], None]

_SCRATCH_BYTES = 4_000_000


@dataclass(frozen=True)
class StridedArray:
    """Where the values of a 2-D array lie in a file. Both strides are positive, and in bytes."""

    offset: int
    dtype: np.dtype[Any]
    row_stride: int
    column_stride: int

    def fill(self, read: ReadRanges, starts: Ranges, lengths: Ranges, into: NDArray[Any]) -> None:
        """Read these ranges of rows into a C-ordered array of this type, in the machine's byte order."""
        if into.nbytes == 0:
            return
        width, size = into.shape[1], self.dtype.itemsize
        if self.row_stride == width * size and (width == 1 or self.column_stride == size):
            read(self.offset + starts * self.row_stride, lengths * self.row_stride, into)
            if not self.dtype.isnative:
                into[...] = into.view(self.dtype)
        elif width == 1 or self.row_stride >= (width - 1) * self.column_stride + size:
            self._fill_by_rows(read, starts, lengths, into)
        else:
            self._fill_by_columns(read, starts, lengths, into)

    def _fill_by_rows(self, read: ReadRanges, starts: Ranges, lengths: Ranges, into: NDArray[Any]) -> None:
        stride = self.row_stride
        used = (into.shape[1] - 1) * self.column_stride + self.dtype.itemsize
        for place, first, count in batches_of_ranges(starts, lengths, max(1, _SCRATCH_BYTES // stride)):
            first, count = first[count > 0], count[count > 0]
            # The gap after a range's last row may lie past the file's end, so it is not read.
            sizes = (count - 1) * stride + used
            scratch = np.empty(sizes.sum(), np.uint8)
            read(self.offset + first * stride, sizes, scratch)
            row, at = place.start, 0
            for rows, size in zip(count.tolist(), sizes.tolist(), strict=True):
                shape, strides = (rows, into.shape[1]), (stride, self.column_stride)
                into[row : row + rows] = np.ndarray(shape, self.dtype, scratch, at, strides)
                row, at = row + rows, at + size

    def _fill_by_columns(self, read: ReadRanges, starts: Ranges, lengths: Ranges, into: NDArray[Any]) -> None:
        width, size = into.shape[1], self.dtype.itemsize
        if self.row_stride != size:
            for column in range(width):
                one = StridedArray(
                    self.offset + column * self.column_stride, self.dtype, self.row_stride, size
                )
                one._fill_by_rows(read, starts, lengths, into[:, column : column + 1])
            return
        bundle = min(width, 16)  # Enough columns to write whole cache lines when transposing.
        for place, first, count in batches_of_ranges(
            starts, lengths, max(1, _SCRATCH_BYTES // (bundle * size))
        ):
            for low in range(0, width, bundle):
                columns = np.arange(low, min(width, low + bundle))
                offsets = self.offset + columns[:, None] * self.column_stride + first * size
                scratch = np.empty((len(columns), place.stop - place.start), self.dtype)
                read(offsets.ravel(), np.tile(count * size, len(columns)), scratch)
                into[place, low : low + bundle] = scratch.T
