"""Numeric columns, left where they were decoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.simd.columns import KINDS, number_at

_SIZES = np.array([kind.itemsize for kind in KINDS])


@dataclass(frozen=True)
class Columns:
    """Stands for a matrix of `dtype`. Its rows come in *pieces*, in which each column has its own address and type.

    Indexing copies rows out, as a C-ordered matrix.
    """

    addresses: NDArray[np.int64]  # (pieces, columns)
    kinds: NDArray[np.uint8]  # likewise: positions in `KINDS`
    starts: NDArray[np.int64]  # each piece's first row, and the end of the last
    dtype: np.dtype[Any]
    owners: Any  # of the memory

    @classmethod
    def of(cls, columns: Sequence[NDArray[Any]], rows: int, dtype: DTypeLike) -> "Columns":
        kept = [kind for kind in KINDS if kind.itemsize <= np.dtype(dtype).itemsize]
        held = [np.ascontiguousarray(each, None if each.dtype in kept else dtype) for each in columns]
        if any(each.shape != (rows,) for each in held):
            raise ValueError("The columns differ in length.")
        addresses = np.array([[each.__array_interface__["data"][0] for each in held]], np.int64)
        kinds = np.array([[KINDS.index(each.dtype) for each in held]], np.uint8)
        return cls(addresses, kinds, np.array([0, rows]), np.dtype(dtype), held)

    @classmethod
    def joined(cls, parts: Sequence["Columns"]) -> "Columns":
        return cls(
            np.concatenate([each.addresses for each in parts]),
            np.concatenate([each.kinds for each in parts]),
            np.append(0, np.cumsum(np.concatenate([np.diff(each.starts) for each in parts]))),
            parts[0].dtype,
            [each.owners for each in parts],
        )

    def between(self, start: int, stop: int) -> "Columns":
        """A view of adjacent rows."""
        cut = np.clip(self.starts, start, stop)
        addresses = self.addresses + (cut - self.starts)[:-1, None] * _SIZES[self.kinds]
        return Columns(addresses, self.kinds, cut - start, self.dtype, self.owners)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[:],)  # An address means nothing to another process.

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self.addresses.shape[1]

    @property
    def size(self) -> int:
        return len(self) * self.addresses.shape[1]

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def take(self, picks: NDArray[np.integer[Any]], axis: int = 0) -> NDArray[Any]:
        rows = np.array(picks, np.int64)
        if axis or rows.min(initial=0) < 0 or rows.max(initial=-1) >= len(self):
            raise IndexError("These are not rows of the columns.")
        out = np.empty((len(rows), self.shape[1]), self.dtype)
        _copy(self.addresses, self.kinds, self.starts, rows, out)
        return out

    def __getitem__(self, key: Any) -> NDArray[Any]:
        rows, *columns = key if isinstance(key, tuple) else (key,)
        picks = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows)
        found = self.take(picks.reshape(-1)).reshape(*picks.shape, self.shape[1])
        return found[(..., *columns)]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return self[:].astype(dtype or self.dtype, copy=False)


@bare_kernel
def _copy(
    addresses: NDArray[np.int64],
    kinds: NDArray[np.uint8],
    starts: NDArray[np.int64],
    rows: NDArray[np.int64],
    out: NDArray[Any],
) -> None:
    piece = 0
    for at in range(len(rows)):
        while rows[at] < starts[piece]:
            piece -= 1
        while rows[at] >= starts[piece + 1]:
            piece += 1
        for column in range(out.shape[1]):
            out[at, column] = number_at(
                addresses[piece, column], kinds[piece, column], rows[at] - starts[piece]
            )
