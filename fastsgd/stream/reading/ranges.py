"""Several runs of rows, addressed as one."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


def split_ranges(
    sizes: Sequence[int], starts: Numbers, lengths: Numbers
) -> Iterator[tuple[int, Numbers, Numbers]]:
    """For ascending ranges over parts of these sizes: each part they touch, with its own ranges."""
    edges, stops = np.append(0, np.cumsum(sizes)), starts + lengths
    lows, highs = np.searchsorted(stops, edges[:-1], "right"), np.searchsorted(starts, edges[1:], "left")
    for part in np.flatnonzero((lows < highs) & (np.diff(edges) > 0)).tolist():
        begin = np.maximum(starts[lows[part] : highs[part]], edges[part])
        end = np.minimum(stops[lows[part] : highs[part]], edges[part + 1])
        yield part, begin - edges[part], end - begin
