"""Several runs of rows, addressed as one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.sources.addressable import AddressablePart
from fastsgd.sources.base import Request
from fastsgd.sources.columns import column_of

Numbers = NDArray[np.int64]


def split_ranges(
    sizes: Sequence[int], starts: Numbers, lengths: Numbers
) -> Iterator[tuple[int, Numbers, Numbers]]:
    """For ascending ranges over pieces of these sizes: each piece they touch, with its own ranges."""
    edges, stops = np.append(0, np.cumsum(sizes)), starts + lengths
    lows, highs = np.searchsorted(stops, edges[:-1], "right"), np.searchsorted(starts, edges[1:], "left")
    for piece in np.flatnonzero((lows < highs) & (np.diff(edges) > 0)).tolist():
        begin = np.maximum(starts[lows[piece] : highs[piece]], edges[piece])
        end = np.minimum(stops[lows[piece] : highs[piece]], edges[piece + 1])
        yield piece, begin - edges[piece], end - begin


class SeparateValues:
    """Labels or weights that are kept apart from the features."""

    def __init__(self, parts: Sequence[AddressablePart]) -> None:
        self.parts = list(parts)
        self.name = parts[0].name if len(parts) == 1 else f"{parts[0].name} and the files after it"
        self.rows = sum(part.rows for part in parts)

    def take(self, starts: Numbers, lengths: Numbers) -> pa.Array | NDArray[Any]:
        pieces = []
        for piece, *ranges in split_ranges([part.rows for part in self.parts], starts, lengths):
            chunk = self.parts[piece].take(ranges[0], ranges[1], Request())
            pieces.append(
                chunk.columns.column(0) if chunk.columns is not None else np.asarray(chunk.matrix)[:, 0]
            )
        if len(pieces) == 1:
            return pieces[0]
        if all(isinstance(piece, np.ndarray) for piece in pieces):
            return np.concatenate(pieces) if pieces else np.empty(0)
        return pa.concat_arrays(
            [column_of(piece) if isinstance(piece, np.ndarray) else piece for piece in pieces]
        )
