"""The first values of each column of strings, kept as the rows go by, since a stream cannot be asked again."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.features.binding import Binding
from fastsgd.io.base import Chunk
from fastsgd.io.kinds import plain_type

_ROWS, _CELLS, _BYTES = 20_000, 250_000, 4_000_000
_LONGEST = 100  # characters of a value


def shorten(column: pa.Array) -> pa.Array | None:
    """Give the start of each value, if the column holds text."""
    if plain_type(column.type) not in (pa.string(), pa.large_string(), pa.string_view()):
        return None
    if isinstance(column, pa.DictionaryArray):
        codes = column.indices.dictionary_encode()
        levels = shorten(column.dictionary.cast(pa.large_string()).take(codes.dictionary))
        return None if levels is None else levels.take(codes.indices)
    if not isinstance(column, pa.StringArray | pa.LargeStringArray | pa.StringViewArray):
        return None
    text = column.cast(pa.large_string()) if column.type == pa.string_view() else column
    return pc.utf8_slice_codeunits(text, 0, _LONGEST).cast(pa.string())


class FirstStrings:
    def __init__(self, columns: tuple[str, ...]) -> None:
        self._kept: dict[str, list[tuple[pa.Array, NDArray[Any]]]] = {name: [] for name in columns}
        self._room = min(_ROWS, _CELLS // len(columns)) if columns else 0
        self.rows = self._bytes = self._next = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return FirstStrings, (tuple(self._kept),)

    def add(self, chunk: Chunk, binding: Binding, codes: NDArray[np.uint16], first: int, end: int) -> None:
        """Keep some of a chunk of the rows from `first` to `end` of the dataset. No row is kept twice."""
        if chunk.columns is None or first < self._next or self.rows >= self._room or self._bytes >= _BYTES:
            return
        stored = set(chunk.columns.schema.names)
        names = {
            name: found[0]
            for name in self._kept
            if (found := binding.columns.get(name)) and found[0] in stored
        }
        count = min(chunk.rows, self._room - self.rows) if names else 0
        classes = codes[:count].astype(np.int64)
        for name, actual in names.items():
            if (texts := shorten(chunk.columns[actual].slice(0, count))) is not None:
                self._kept[name].append((texts, classes))
                self._bytes += texts.nbytes
        self.rows, self._next = self.rows + count, end if count else self._next

    def gather(self) -> dict[str, tuple[pa.Array, NDArray[Any]]]:
        """Give each column's values, and the codes of their labels."""
        return {
            name: (
                pa.concat_arrays([texts for texts, _ in kept]),
                np.concatenate([codes for _, codes in kept]),
            )
            for name, kept in self._kept.items()
            if kept
        }
