"""Naming a bad cell that is found after the rows have left their files."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, option
from fastsgd.io.base import Origin
from fastsgd.stream.counts import Counts
from fastsgd.stream.feeds import BufferView
from fastsgd.stream.reading.reader import Reader


class BadCell(Exception):
    """A dense value that cannot be learned from. Its arguments are the row's number, the column and the value."""

    @classmethod
    def largest(cls, view: BufferView, picks: NDArray[np.uint32]) -> "BadCell":
        dense = view.rows.dense[picks]
        row, column = np.unravel_index(np.nanargmax(np.abs(dense)), dense.shape)
        return cls(int(view.numbers(picks[[row]])[0]), int(column), float(dense[row, column]))


def place_of(reader: Reader, counts: Counts, number: int, column: str | None = None) -> str:
    """Where a row of the dataset lies."""
    sizes = np.zeros(len(reader.parts), np.int64)
    for (part, _), rows in counts.block_rows.items():
        sizes[part] += rows
    part = int(np.searchsorted(np.cumsum(sizes), number, "right"))
    return Origin(reader.parts[part].name).place(number - int(sizes[:part].sum()), column)


@contextlib.contextmanager
def naming_bad_cells(reader: Reader, counts: Counts, scaled: bool) -> Iterator[None]:
    try:
        yield
    except BadCell as cell:
        number, column, value = cell.args
        place = place_of(reader, counts, number, reader.bindings[0].dense_names[column])
        if math.isinf(value):
            problem = "the value is infinite, where a number or a missing value is expected"
            remedy = f"Correct it, or drop such rows with {option('on_bad_row', 'skip')}."
        else:
            problem = f"the value {value:g} is too large to train on"
            remedy = "Correct it." if scaled else f"Correct it, or leave out {option('scale', False)}."
        raise DataError(f"{place}: {problem}. {remedy}") from None
