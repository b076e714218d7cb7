"""The weights that some rows use, as one vector: the intercept, the dense weights, then slots and indicators.

A table of a million slots often has a few thousand in use, and an exact solver works on those alone.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows, frozen, look_up
from fastsgd.core.slot_index import SlotIndex
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.solve.kernels.products import (
    Floats,
    Values,
    add_products,
    add_transposed,
    list_entries,
    scale_dense,
    spread_head,
)

# The coordinate of each index of some rows, as `look_up` takes them. Empty where such a table would be too large.
Lookup = NDArray[np.uint32]
_TABLE = 1 << 21  # entries, up to which it never is
_TILE_BYTES = 2_000_000
_MANY_OUTPUTS, _WIDE = 8, 128
_TELLING = 32  # numbers a row
_LARGEST = {4: 1e14, 8: 1e100}  # of a scaled value of so many bytes, so that sums of squares stay finite
_MOST = float(np.finfo(np.float32).max)


class Tile(NamedTuple):
    """A few scaled rows, with a column for each coordinate."""

    dense: NDArray[np.floating]  # the first column is the intercept's
    indptr: NDArray[np.int64]
    indices: NDArray[np.uint32]  # coordinates
    values: Values
    codes: NDArray[np.uint16]
    weights: Floats  # of the rows; empty if all are 1

    def times(self, weights: Floats) -> Floats:
        kind = self.dense.dtype if weights.shape[1] > 1 else np.float64
        out: Floats = self.dense @ weights[: self.dense.shape[1]].astype(kind, copy=False)
        if len(self.indices):
            out = out.astype(np.float64, copy=False)
            add_products(self.indptr, self.indices, self.values, np.ascontiguousarray(weights), out)
        return out

    def add_transposed(self, by_row: Floats, out: Floats) -> None:
        out[: self.dense.shape[1]] += self.dense.T @ by_row.astype(self.dense.dtype, copy=False)
        if len(self.indices):
            by_row = np.ascontiguousarray(by_row, np.float64)
            add_transposed(self.indptr, self.indices, self.values, by_row, out)

    def heads(self, picks: NDArray[np.int64], width: int) -> Iterator[tuple[slice, Floats]]:
        """The first coordinates of these rows as matrices, each with its place in `picks`.

        They come a few at a time, since sparse rows swell when they are spelled out.
        """
        step = max(256, _TILE_BYTES // (8 * width))
        for first in range(0, len(picks), step):
            yield (some := slice(first, first + step)), self._head(picks[some], width)

    def _head(self, picks: NDArray[np.int64], width: int) -> Floats:
        if width == self.dense.shape[1]:
            return np.asarray(self.dense if len(picks) == len(self.dense) else self.dense[picks], np.float64)
        out = np.zeros((len(picks), width))
        out[:, : self.dense.shape[1]] = self.dense[picks]
        spread_head(self.indptr, self.indices, self.values, picks, out)
        return out


@dataclass(frozen=True)
class Coordinates:
    scaling: Scaling
    intercept: bool
    used: NDArray[np.int32]  # the slots in use; `~j` stands for the missing-value indicator of column j
    stretch: Floats | None = None  # by coordinate: a factor on its values, where it stands for several slots

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, intercept: bool) -> "Coordinates":
        """Give one to each weight that these rows use, commonest first. Their dictionary has no slot twice."""
        counts = scaling.transform(rows).count_uses()
        missing = (
            np.count_nonzero(np.isnan(rows.dense), axis=0) if np.isnan(rows.dense.sum()) else np.empty(0, int)
        )
        seen, gaps = np.flatnonzero(counts > 0).astype(np.uint32), np.flatnonzero(missing)
        keys = (
            -np.append(missing[gaps], counts[seen]) << 32
            | np.append(~gaps, rows.slots_of(seen)).astype(np.int64) & 0xFFFFFFFF
        )
        keys.sort()
        return cls(scaling, intercept, keys.astype(np.int32))

    def __reduce__(self) -> tuple[Any, ...]:
        return Coordinates, (self.scaling, self.intercept, self.used, self.stretch)

    @property
    def dense(self) -> int:
        """Coordinates that every row has, the intercept included."""
        return 1 + len(self.scaling.centre)

    @property
    def size(self) -> int:
        return self.dense + len(self.used)

    @property
    def indicators(self) -> NDArray[np.int64]:
        return self.dense + np.flatnonzero(self.used < 0)

    @property
    def tells_rows_apart(self) -> bool:
        """Whether there are so many numbers that rows are not alike in them by chance."""
        return self.dense > _TELLING

    @functools.cached_property
    def index(self) -> SlotIndex:
        return SlotIndex(self.used.view(np.uint32) - np.uint32(1) * (self.used < 0))  # ~0 would be `NO_SLOT`.

    def find(self, slots: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Find the coordinate of each slot, or 0 for one that has none."""
        places = self.index.find(slots)
        places += self.dense
        if self.dense > 1:
            places *= places >= self.dense
        return places.view(np.uint32)

    def find_rows(self, index: SlotIndex | None) -> NDArray[np.int64]:
        """Find each coordinate among packed weights, whose slots have this index or else are their own places."""
        dense, places = self.dense - 1, self.used if index is None else index.find(self.used.view(np.uint32))
        sparse = np.where(self.used < 0, dense + ~self.used, 2 * dense + 1 + places)
        return np.concatenate([[2 * dense], np.arange(dense), sparse])

    def extended(self, slots: NDArray[np.uint32], may_miss: NDArray[np.bool_]) -> "Coordinates":
        """Add those of these slots, and of the marked columns' indicators, that have no coordinate."""
        gaps = np.setdiff1d(~np.flatnonzero(may_miss), self.used[self.used < 0])
        more = np.append(slots[self.find(slots) == 0], gaps).astype(np.int32)
        return replace(self, used=np.append(self.used, more)) if len(more) else self

    @functools.cached_property
    def _by_index(self) -> Lookup:
        """For rows that bring their own indices."""
        if (last := self.used.max(initial=0)) > max(_TABLE, 4 * len(self.used)):
            return np.empty(0, np.uint32)
        slots, known = np.flatnonzero(self.used >= 0), np.zeros(last + 2, np.uint32)
        known[self.used[slots]] = self.dense + slots
        return known

    def look_up(self, rows: Rows) -> Lookup:
        """Prepare for the tiles of these rows, and of any others with the same dictionary."""
        return self.find(rows.slots) if len(rows.slots) else self._by_index

    @functools.cached_property
    def _inverse_scales(self) -> Floats:
        """By coordinate, or a single one that serves them all."""
        slots = np.pad(self.used, (self.dense, 0)) if len(self.scaling.own_slots) else self.used[:0]
        return (1 if self.stretch is None else self.stretch) / self.scaling.scales_at(slots)

    @functools.cached_property
    def _dense_scaling(self) -> tuple[Floats, Floats, Floats, NDArray[np.uint32]]:
        """The centres, the inverse scales, what stands in for a missing value, and each indicator's coordinate."""
        scaling = self.scaling
        gaps = np.flatnonzero(self.used < 0)
        indicators = np.zeros(self.dense - 1, np.uint32)
        indicators[~self.used[gaps]] = self.dense + gaps
        with np.errstate(over="ignore"):
            return (
                frozen(scaling.centre),
                1 / scaling.scale,
                (scaling.fill - scaling.centre) / scaling.scale,
                indicators,
            )

    def choose_type(self, outputs: int) -> np.dtype[Any]:
        """Where the time goes to matrix products, float32 halves it. Sums over tiles are in float64 even so."""
        return np.dtype(np.float32 if outputs >= _MANY_OUTPUTS and self.dense > _WIDE else np.float64)

    def cut(self, rows: Rows, outputs: int) -> list[range]:
        """Give the rows of each tile. Those for matrix products are larger, since BLAS makes its own blocks."""
        size = self.choose_type(outputs).itemsize
        row_bytes = size * (self.dense + 4 * outputs) + 4 * len(rows.indices) // max(len(rows), 1)
        least = min(128, max(32, 4 * _TILE_BYTES // row_bytes))
        step = max(least, _TILE_BYTES * 8 // size // row_bytes)
        count = -(-len(rows) // step)
        count += count % 2 * (count > 2)  # so that two lanes have equal shares
        return [range(at * len(rows) // count, (at + 1) * len(rows) // count) for at in range(count)]

    def place(self, rows: Rows, lookup: Lookup) -> Rows:
        """Give the rows with coordinates as their indices. A value that has none gets 0."""
        rows = self.scaling.transform(rows)
        if not len(rows.indices):
            return rows
        indices = look_up(lookup, rows.indices) if len(lookup) else self.find(rows.indices)
        return Rows(rows.dense, rows.indptr, indices, rows.values, rows.codes, rows.weights)

    def make_tile(self, rows: Rows, outputs: int) -> Tile:
        """Scale rows that have been placed. Their sparse arrays are not copied unless they change."""
        dense, count = np.empty((len(rows), self.dense), self.choose_type(outputs)), 0
        centre, inverse, fill, indicators = self._dense_scaling
        dense[:, 0] = self.intercept
        if self.dense > 1:
            count = scale_dense(rows.dense, centre, inverse, fill, _LARGEST[dense.itemsize], dense)
        entries = rows.indptr, rows.indices, self._scale_sparse(rows)
        if count or not (len(rows.indptr) and rows.indices.min(initial=1)):
            room = len(rows.indices) + count
            kept = np.zeros(len(rows) + 1, np.int64), np.empty(room, np.uint32), np.empty(room, np.float32)
            if room:
                missing = np.isnan(rows.dense) if count else np.empty((len(rows), 0), bool)
                list_entries(missing, indicators, *entries, *kept)
            entries = frozen(kept[0]), frozen(kept[1][: kept[0][-1]]), frozen(kept[2][: kept[0][-1]])
        return Tile(dense, *entries, rows.codes, rows.weights)

    def _scale_sparse(self, rows: Rows) -> Values:
        values = rows.values if len(rows.values) else np.ones(len(rows.indices), np.float32)
        if len(values) and (len(inverse := self._inverse_scales) > 1 or inverse[0] != 1):
            scaled = look_up(inverse, rows.indices) * values
            values = scaled.clip(-_MOST, _MOST, out=np.empty(len(values), np.float32))
        return frozen(values)
