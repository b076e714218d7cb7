"""Labels or weights that are separate from the features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.io.addressable import AddressablePart
from fastsgd.io.base import Part, Request
from fastsgd.io.columns import column_of
from fastsgd.stream.reading.ranges import Numbers, split_ranges


def name_of(parts: Sequence[Part]) -> str:
    return parts[0].name if len(parts) == 1 else f"{parts[0].name} with the {len(parts) - 1:,} after it"


def as_column(values: pa.Array | NDArray[Any]) -> pa.Array:
    return column_of(values) if isinstance(values, np.ndarray) else values


class SeparateValues:
    def __init__(self, parts: Sequence[AddressablePart]) -> None:
        self.parts, self.name, self.rows = list(parts), name_of(parts), sum(part.rows for part in parts)

    def take(self, starts: Numbers, lengths: Numbers) -> pa.Array | NDArray[Any]:
        found = []
        for part, *ranges in split_ranges([part.rows for part in self.parts], starts, lengths):
            chunk = self.parts[part].take(ranges[0], ranges[1], Request())
            found.append(np.asarray(chunk.matrix)[:, 0] if chunk.columns is None else chunk.columns.column(0))
        if len(found) == 1:
            return found[0]
        if all(isinstance(values, np.ndarray) for values in found):
            return np.concatenate(found) if found else np.empty(0)
        return pa.concat_arrays(list(map(as_column, found)))
