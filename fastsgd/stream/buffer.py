"""Encoded rows gathered in memory that is used again and again."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.columnar import Columns
from fastsgd.core.rows import Rows
from fastsgd.stream.dictionary import Dictionary, Folding

_UNFOLDED = Folding()


class Appender:
    """Joins `Rows` end to end. Subclasses say where each array goes."""

    def __init__(self, width: int, dtype: DTypeLike) -> None:
        self.width = width
        self.dtypes = {
            name: array.dtype for name, array in Rows(np.empty((0, width), dtype)).arrays().items()
        }
        self.clear()

    def clear(self) -> None:
        self.rows = self.nonzeros = 0
        self.sizes = dict.fromkeys(self.dtypes, 0)  # elements in each array

    @property
    def nbytes(self) -> int:
        return sum(size * self.dtypes[name].itemsize for name, size in self.sizes.items())

    def _write(self, name: str, values: NDArray[Any]) -> None:
        raise NotImplementedError

    def _add_dense(self, dense: Any) -> None:
        self._add("dense", dense)

    def _add_entries(self, rows: Rows) -> None:
        """Add the indices, and what they stand for."""
        raise NotImplementedError

    def _add(self, name: str, values: NDArray[Any]) -> None:
        if values.size:
            self._write(name, values.reshape(-1))
            self.sizes[name] += values.size

    def _fill_up_to(self, name: str, size: int, value: int) -> None:
        while (short := size - self.sizes[name]) > 0:
            self._add(name, np.full(min(short, 1 << 18), value, self.dtypes[name]))

    def append(self, rows: Rows) -> None:
        nonzeros = self.nonzeros
        if len(rows.indptr):
            self._add("indptr", rows.indptr[1:] + nonzeros if self.sizes["indptr"] else rows.indptr)
        # Values and weights are left out while all are 1, and spelled out from the first that is not.
        for name, before, added in (
            ("values", nonzeros, len(rows.indices)),
            ("weights", self.rows, len(rows)),
        ):
            if len(given := getattr(rows, name)) or self.sizes[name]:
                self._fill_up_to(name, before if len(given) else before + added, 1)
                self._add(name, given)
        self._add_dense(rows.dense)
        self._add_entries(rows)
        self._add("codes", rows.codes)
        self.rows, self.nonzeros = self.rows + len(rows), nonzeros + len(rows.indices)


class Buffer(Appender):
    """`capacity` is the most bytes it is expected to hold; pages cost nothing until they are written.

    `in_place` tells those who fill it that `Columns` are welcome. Slots are stored after the `folding`. Where it
    `merges`, coded rows get one `dictionary`; else their own are laid end to end. Rows that the dictionary has coded
    already come without one. An array that was read straight into its `room` is not copied.
    """

    def __init__(
        self,
        width: int,
        dtype: DTypeLike,
        capacity: int,
        in_place: bool = False,
        folding: Folding = _UNFOLDED,
        merges: bool = False,
    ) -> None:
        self._folding, self._merges, self._distinct = folding, merges, 0
        super().__init__(width, dtype)
        self._capacity, self.in_place = capacity, in_place
        self._arrays = {name: np.empty(0, kind) for name, kind in self.dtypes.items()}

    def clear(self) -> None:
        super().clear()
        self._columns: list[Columns] = []
        self.dictionary: Dictionary | None = None  # The new one may then take the old one's memory.
        self.dictionary = Dictionary(self._folding, self._distinct) if self._merges else None

    def _add_dense(self, dense: Any) -> None:
        """`Columns` are kept where they lie. Either all the rows of a buffer come so, or none."""
        if isinstance(dense, Columns):
            self._columns.append(dense)
            self.sizes["dense"] += dense.size
        else:
            super()._add_dense(dense)

    def _add_entries(self, rows: Rows) -> None:
        if not len(rows.slots):
            return self._add(
                "indices", rows.indices if self.dictionary else self._folding.apply(rows.indices)
            )
        room = self.room("indices", len(rows.indices))
        self.sizes["indices"] += len(room)
        if self.dictionary:
            self.dictionary.recode(rows, room)
        else:
            np.add(rows.indices, np.uint32(self.sizes["slots"]), out=room)
            self._add("slots", self._folding.apply(rows.slots))
            self._add("fields", rows.fields)

    def room(self, name: str, count: int) -> NDArray[Any]:
        """Where the next `count` elements of an array go."""
        array, size = self._arrays[name], self.sizes[name]
        if size + count > len(array):
            # Growing by copying would briefly hold the rows twice, so all but small arrays get full room.
            wanted = 2 * (size + count)
            if wanted * array.itemsize > 4_000_000:
                wanted = max(size + count + size // 4, min(self._capacity, 1 << 32) // array.itemsize)
            self._arrays[name] = np.empty(wanted, array.dtype)
            self._arrays[name][:size] = array[:size]
        return self._arrays[name][size : size + count]

    def _write(self, name: str, values: NDArray[Any]) -> None:
        self.room(name, len(values))[:] = values  # NumPy skips a copy onto itself.

    def view(self) -> Rows:
        """The rows so far, valid until the buffer is cleared."""
        arrays = {name: array[: self.sizes[name]] for name, array in self._arrays.items()}
        dense: Any = arrays.pop("dense")
        dense = Columns.joined(self._columns) if self._columns else dense.reshape(self.rows, self.width)
        rows = self.dictionary.applied_to(Rows(dense, **arrays)) if self.dictionary else Rows(dense, **arrays)
        self._distinct = len(rows.slots)
        return rows
