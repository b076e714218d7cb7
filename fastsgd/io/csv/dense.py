"""A wide table's numbers as one matrix, with no step for each column."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from fastsgd.io.columns import column_of, validity, values_of
from fastsgd.io.csv.cells import ColumnType, ValueFormat, convert
from fastsgd.io.csv.records import Records


class DenseColumns:
    def __init__(
        self, names: Sequence[str], positions: Mapping[str, int], types: Mapping[str, ColumnType]
    ) -> None:
        self._names, self._positions = names, np.array([positions[name] for name in names], np.int32)
        kinds: dict[tuple[int, str], list[int]] = {}  # Hashing an Arrow type is slow.
        for at, name in enumerate(names):
            kinds.setdefault((types[name].type.id, types[name].unit), []).append(at)
        self._kinds = [(types[names[places[0]]], np.array(places)) for places in kinds.values()]

    def __len__(self) -> int:
        return len(self._names)

    def read(self, records: Records, style: ValueFormat) -> tuple[NDArray[np.float64] | None, list[str]]:
        """A row for each record without a fault, and the columns that have a cell that cannot be read."""
        if not self._names:
            return None, []
        matrix, suspects = np.empty((records.rows, len(self))), list[int]()
        starts = np.arange(len(matrix), dtype=np.int32)[:, None] * np.int32(records.syntax.width)
        every = records.grid(starts + self._positions, style.missing)
        for kind, places in self._kinds if len(matrix) else ():
            chosen = slice(None) if len(self._kinds) == 1 else places
            cells = every
            if len(self._kinds) > 1:
                cells = every.take(
                    column_of(np.add.outer(np.arange(len(matrix)) * len(self), places).reshape(-1))
                )
            values, unread = convert(cells, kind, "number", style)
            numbers = (
                np.where(validity(values), values_of(values), np.nan)
                if values.null_count
                else values_of(values)
            )
            matrix[:, chosen] = numbers.reshape(len(matrix), -1)
            if unread is not None:
                suspects += places[unread.reshape(len(matrix), -1).any(0)].tolist()
        return matrix, [self._names[at] for at in sorted(suspects)]
