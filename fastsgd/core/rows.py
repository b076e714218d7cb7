"""The one form that all data takes once it is encoded."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.columnar import Columns
from fastsgd.core.jit import bare_kernel

_ABREAST = 32
NO_FIELD = np.uint16(0xFFFF)  # of a slot that no row is known to use


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only, C-ordered view. Numba would compile each kernel again for a writable one."""
    view = np.asarray(array, order="C")
    if (flags := view.flags).aligned and not flags.writeable:
        return view
    view = view.view() if flags.aligned else view.copy()
    view.flags.writeable = False
    return view


def _none(dtype: type) -> Callable[[], NDArray[Any]]:
    empty = frozen(np.empty(0, dtype))
    return lambda: empty


@dataclass(frozen=True)
class Rows:
    """Unscaled rows: a dense part and a CSR part, with labels and weights. Any array may be empty.

    Hashed rows are *coded*: their indices are positions in a dictionary, `slots`, which may hold a slot twice
    or one that no row uses. In rows that bring their own indices, such as libsvm's, an index is the slot itself.
    """

    # A matrix: float32 where that loses nothing, else float64; NaN is a missing value. `Columns`, if asked for.
    dense: Any
    indptr: NDArray[np.int64] = field(default_factory=_none(np.int64))
    indices: NDArray[np.uint32] = field(default_factory=_none(np.uint32))
    values: NDArray[Any] = field(default_factory=_none(np.float32))  # empty if all are 1
    codes: NDArray[np.uint16] = field(default_factory=_none(np.uint16))  # of labels
    weights: NDArray[np.float64] = field(default_factory=_none(np.float64))  # empty if all are 1
    slots: NDArray[np.uint32] = field(default_factory=_none(np.uint32))
    fields: NDArray[np.uint16] = field(default_factory=_none(np.uint16))  # of `Features`, for each of `slots`

    def __post_init__(self) -> None:
        for name, array in self.arrays().items():
            if not isinstance(array, Columns) and (view := frozen(array)) is not array:
                object.__setattr__(self, name, view)

    def __len__(self) -> int:
        return len(self.dense)

    def __reduce__(self) -> tuple[Any, ...]:
        return Rows, tuple(self.arrays().values())

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arrays().values())

    @functools.cached_property
    def longest(self) -> int:
        """The most non-zeros in a row."""
        return int(np.diff(self.indptr).max(initial=0))

    @functools.cached_property
    def extremes(self) -> NDArray[np.float64]:
        """The least and the greatest value of each dense column; NaN for one that has none."""
        # NumPy is slow to reduce short rows, so many are laid side by side first.
        whole, width, found = len(self) - len(self) % _ABREAST, self.dense.shape[1], []
        for extreme in (np.fmin, np.fmax):
            wide = extreme.reduce(
                self.dense[:whole].reshape(whole // _ABREAST, _ABREAST * width), initial=np.nan
            )
            found.append(extreme.reduce(np.vstack([wide.reshape(_ABREAST, width), self.dense[whole:]])))
        return np.array(found, np.float64)

    def slice(self, start: int, stop: int, in_place: bool = False) -> "Rows":
        """A view of adjacent rows; but `Columns` are copied to a matrix, unless they are wanted `in_place`."""
        indptr = self.indptr[start : stop + 1]
        rows, entries = slice(start, stop), slice(*indptr[[0, -1]]) if len(indptr) else slice(0)
        sparse = (
            indptr - entries.start if len(indptr) else indptr,
            self.indices[entries],
            self.values[entries],
        )
        dense = (
            self.dense.between(start, stop)
            if in_place and isinstance(self.dense, Columns)
            else self.dense[rows]
        )
        return Rows(
            dense,
            *sparse,
            self.codes[rows],
            self.weights[rows],
            self.slots,
            self.fields if len(self.slots) else self.fields[entries],
        )

    def take(self, picks: NDArray[np.integer[Any]]) -> "Rows":
        """A copy of these rows."""

        def some(array: NDArray[Any]) -> NDArray[Any]:
            return array.take(picks, axis=0) if len(array) else array

        indptr = starts = self.indptr
        if len(indptr):
            starts = indptr[picks]
            indptr = np.append(0, np.cumsum(indptr[1:][picks] - starts))
        return Rows(
            some(self.dense),
            indptr,
            take_ranges(self.indices, starts, indptr),
            take_ranges(self.values, starts, indptr),
            some(self.codes),
            some(self.weights),
            self.slots,
            self.fields,
        )

    def slots_of(self, indices: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Give the slots that some of these rows' indices stand for."""
        return look_up(self.slots, indices) if len(self.slots) else indices

    def count_uses(self) -> NDArray[np.uint32]:
        """Count the non-zeros that use each entry of the dictionary, or without one each index up to the last."""
        size = len(self.slots) or (int(self.indices.max()) + 1 if len(self.indices) else 0)
        uses = np.zeros(size, np.uint32)
        if size:
            _count(self.indices, uses)
        return uses


def look_up(table: NDArray[Any], codes: NDArray[Any], out: NDArray[Any] | None = None) -> NDArray[Any]:
    """Do what `take` does, without widening the codes first. The table's last entry serves all later ones."""
    out = np.empty(len(codes), table.dtype) if out is None else out
    _look_up(frozen(table), frozen(codes), out)
    return out


@bare_kernel
def _look_up(table: NDArray[Any], codes: NDArray[Any], out: NDArray[Any]) -> None:
    for at in range(np.uint64(len(codes))):
        out[at] = table[min(np.uint64(codes[at]), np.uint64(len(table) - 1))]


def take_ranges(entries: NDArray[Any], starts: NDArray[np.int64], indptr: NDArray[np.int64]) -> NDArray[Any]:
    """Copy the range from each start to its place in `indptr`. An empty array stays empty."""
    if not (len(entries) and len(indptr)):
        return entries[:0]
    out, words = np.empty(indptr[-1], entries.dtype), entries.itemsize // 4
    _copy_ranges(frozen(entries).view(np.uint32), words * starts, words * indptr, out.view(np.uint32))
    return out


@bare_kernel
def _copy_ranges(
    words: NDArray[np.uint32], starts: NDArray[np.int64], indptr: NDArray[np.int64], out: NDArray[np.uint32]
) -> None:
    for row in range(len(starts)):
        start, to = np.uint64(starts[row]), np.uint64(indptr[row])
        for at in range(np.uint64(indptr[row + 1] - indptr[row])):
            out[to + at] = words[start + at]


@bare_kernel
def _count(indices: NDArray[np.uint32], uses: NDArray[np.uint32]) -> None:
    for index in indices:
        uses[index] += 1


@dataclass(frozen=True)
class RowNumbers:
    """`row_numbers`, worked out only if some are asked for."""

    starts: NDArray[np.int64]
    lengths: NDArray[np.int64]

    def __getitem__(self, key: Any) -> Any:
        return row_numbers(self.starts, self.lengths)[key]


def row_numbers(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Every number in these ranges, end to end."""
    numbers = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    numbers += np.arange(len(numbers))
    return numbers
