"""What parts that can give any range of rows have in common."""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import RowNumbers, row_numbers
from fastsgd.io.base import Block, Chunk, Deferred, Origin, Part, Request

Ranges = NDArray[np.int64]


def slices(starts: Ranges, lengths: Ranges) -> list[slice]:
    return list(map(slice, starts.tolist(), (starts + lengths).tolist()))


def gather(
    array: NDArray[Any], starts: Ranges, lengths: Ranges, into: NDArray[Any] | None = None
) -> NDArray[Any]:
    """These ranges of an array's rows. One range is a view."""
    if len(starts) == 1:
        return array[starts[0] : starts[0] + lengths[0]]
    if lengths.sum() <= 8 * len(starts):  # A slice would cost more than the few rows in it.
        return array[row_numbers(starts, lengths)]
    return np.concatenate([array[rows] for rows in slices(starts, lengths)], out=into)


def batches_of_ranges(starts: Ranges, lengths: Ranges, most: int) -> Iterator[tuple[slice, Ranges, Ranges]]:
    """The ranges in groups of at most `most` rows, each with its place among all the rows."""
    ends = np.cumsum(lengths)
    total = int(lengths.sum())
    for low in range(0, total, most):
        high = min(total, low + most)
        within = slice(np.searchsorted(ends, low, "right"), np.searchsorted(ends, high) + 1)
        begins = ends[within] - lengths[within]
        skipped = np.maximum(low - begins, 0)
        yield slice(low, high), starts[within] + skipped, np.minimum(ends[within], high) - begins - skipped


class AddressablePart(Part):
    """One block of known rows, read in order by taking one range after another."""

    addressable = True
    rows: int
    row_bytes: float  # on average, once decoded

    def blocks(self) -> list[Block]:
        return [Block(0, 0, self.rows)]

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        step = max(1, int(request.range_bytes / max(self.row_bytes, 8)))
        for start in range(0, self.rows, step):
            yield functools.partial(self.take_range, start, min(step, self.rows - start), request)

    def take_range(self, start: int, length: int, request: Request) -> Chunk:
        return self.take(np.array([start], np.int64), np.array([length], np.int64), request)

    def origin(self, starts: Ranges, lengths: Ranges) -> Origin:
        """Where these ranges lie, having checked that they lie within the part."""
        if len(starts) and (min(starts.min(), lengths.min()) < 0 or (starts + lengths).max() > self.rows):
            raise IndexError(f"{self.name} has only {self.rows:,} rows")
        if len(starts) == 1:
            return Origin(self.name, int(starts[0]))
        return Origin(self.name, offsets=RowNumbers(starts, lengths))
