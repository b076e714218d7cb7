"""The weights that some rows use, as one vector: the intercept, the dense weights, then slots and indicators.

A table of a million slots often has a few thousand in use, and an exact solver works on those alone.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows, frozen
from fastsgd.core.slot_index import SlotIndex
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.solve.kernels.products import (
    Floats,
    add_products,
    add_transposed,
    list_entries,
    scale_dense,
    spread_head,
)

_TILE_BYTES = 2_000_000


class Tile(NamedTuple):
    """A few scaled rows in float64, with a column for each coordinate."""

    dense: Floats  # the first column is the intercept's
    indptr: NDArray[np.int64]
    indices: NDArray[np.uint32]  # coordinates
    values: Floats
    codes: NDArray[np.uint16]
    weights: Floats  # of the rows; empty if all are 1

    def times(self, weights: Floats) -> Floats:
        out = self.dense @ weights[: self.dense.shape[1]]
        if len(self.indices):
            add_products(self.indptr, self.indices, self.values, np.ascontiguousarray(weights), out)
        return out

    def add_transposed(self, by_row: Floats, out: Floats) -> None:
        out[: self.dense.shape[1]] += (by_row.T @ self.dense).T
        if len(self.indices):
            add_transposed(self.indptr, self.indices, self.values, np.ascontiguousarray(by_row), out)

    def heads(self, picks: NDArray[np.int64], width: int) -> Iterator[tuple[slice, Floats]]:
        """The first coordinates of these rows as matrices, each with its place in `picks`.

        They come a few at a time, since sparse rows swell when they are spelled out.
        """
        step = max(256, _TILE_BYTES // (8 * width))
        for first in range(0, len(picks), step):
            yield (some := slice(first, first + step)), self._head(picks[some], width)

    def _head(self, picks: NDArray[np.int64], width: int) -> Floats:
        if width == self.dense.shape[1]:
            return self.dense if len(picks) == len(self.dense) else self.dense[picks]
        out = np.zeros((len(picks), width))
        out[:, : self.dense.shape[1]] = self.dense[picks]
        spread_head(self.indptr, self.indices, self.values, picks, out)
        return out


class Lookup(NamedTuple):
    """For each index of some rows, as `list_entries` takes them: its coordinate, and its inverse scale."""

    coordinates: NDArray[np.uint32]
    inverse: Floats


@dataclass(frozen=True)
class Coordinates:
    scaling: Scaling
    intercept: bool
    used: NDArray[np.int32]  # the slots in use; `~j` stands for the missing-value indicator of column j

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, intercept: bool) -> "Coordinates":
        """Give one to each weight that these rows use, commonest first. Their dictionary has no slot twice."""
        counts = np.bincount(scaling.transform(rows).indices, minlength=1)
        missing = np.count_nonzero(np.isnan(rows.dense), axis=0) if np.isnan(rows.dense.sum()) else counts[:0]
        seen, gaps = np.flatnonzero(counts).astype(np.uint32), np.flatnonzero(missing)
        keys = (
            -np.append(missing[gaps], counts[seen]) << 32
            | np.append(~gaps, rows.slots_of(seen)).astype(np.int64) & 0xFFFFFFFF
        )
        keys.sort()
        return cls(scaling, intercept, keys.astype(np.int32))

    def __reduce__(self) -> tuple[Any, ...]:
        return Coordinates, (self.scaling, self.intercept, self.used)

    @property
    def dense(self) -> int:
        """Coordinates that every row has, the intercept included."""
        return 1 + len(self.scaling.centre)

    @property
    def size(self) -> int:
        return self.dense + len(self.used)

    @functools.cached_property
    def _index(self) -> SlotIndex:
        return SlotIndex(self.used.view(np.uint32) - np.uint32(1) * (self.used < 0))  # ~0 would be `NO_SLOT`.

    def find(self, slots: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Find the coordinate of each slot, or 0 for one that has none."""
        places = self._index.find(slots)
        return np.where(places < 0, 0, places + self.dense).view(np.uint32)

    def find_rows(self, index: SlotIndex | None) -> NDArray[np.int64]:
        """Find each coordinate among packed weights, whose slots have this index or else are their own places."""
        dense, places = self.dense - 1, self.used if index is None else index.find(self.used.view(np.uint32))
        sparse = np.where(self.used < 0, dense + ~self.used, 2 * dense + 1 + places)
        return np.concatenate([[2 * dense], np.arange(dense), sparse])

    def extended(self, slots: NDArray[np.uint32], indicators: bool) -> "Coordinates":
        """Add those of these slots that have no coordinate, and perhaps every indicator."""
        gaps = np.setdiff1d(~np.arange((self.dense - 1) * indicators), self.used[self.used < 0])
        more = np.append(slots[self.find(slots) == 0], gaps).astype(np.int32)
        return replace(self, used=np.append(self.used, more)) if len(more) else self

    @functools.cached_property
    def _by_index(self) -> Lookup:
        """For rows that bring their own indices."""
        slots, known = np.flatnonzero(self.used >= 0), np.zeros(self.used.max(initial=0) + 2, np.uint32)
        known[self.used[slots]] = self.dense + slots
        return Lookup(
            known, 1 / self.scaling.scales_at(np.arange(len(known) * len(self.scaling.own_slots[:1])))
        )

    def look_up(self, rows: Rows) -> Lookup:
        """Prepare for the tiles of these rows, and of any others with the same dictionary."""
        if not len(rows.slots):
            return self._by_index
        return Lookup(self.find(rows.slots), 1 / self.scaling.scales_at(rows.slots))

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

    def tiles(self, rows: Rows, outputs: int, lookup: Lookup) -> Iterator[Tile]:
        row_bytes = 8 * self.dense + 12 * len(rows.indices) / max(len(rows), 1) + 32 * outputs
        step = max(128 if outputs < 4096 else 32, int(_TILE_BYTES / row_bytes))
        for first in range(0, len(rows), step):
            yield self._tile(self.scaling.transform(rows.slice(first, min(first + step, len(rows)))), lookup)

    def _tile(self, rows: Rows, lookup: Lookup) -> Tile:
        dense = np.empty((len(rows), self.dense))
        count = 0
        centre, inverse, fill, indicators = self._dense_scaling
        dense[:, 0] = self.intercept
        if self.dense > 1:
            count = scale_dense(rows.dense, centre, inverse, fill, dense)
        indptr, indices = np.zeros(len(rows) + 1, np.int64), np.empty(len(rows.indices) + count, np.uint32)
        values = np.empty(len(indices))
        if len(indices):
            missing = np.isnan(rows.dense) if count else np.empty((len(rows), 0), bool)
            list_entries(
                missing, indicators, rows.indptr, rows.indices, rows.values, *lookup, indptr, indices, values
            )
        return Tile(dense, indptr, indices, values, rows.codes, rows.weights)
