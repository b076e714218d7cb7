"""The weights that some rows use, as one vector: the intercept, the dense weights, then slots and indicators.

A table of a million slots often has a few thousand in use, and an exact solver works on those alone.
"""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows, frozen
from fastsgd.features.scaling.dense import Scaling
from fastsgd.model.linear import Linear
from fastsgd.solve.kernels.products import (
    Floats,
    add_products,
    add_transposed,
    list_entries,
    scale_dense,
    spread_head,
)
from fastsgd.solve.penalty import PenaltyFactors, SlotFactors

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


@dataclass(frozen=True)
class Coordinates:
    scaling: Scaling
    slots: int  # of the model
    intercept: bool
    used: NDArray[np.int32]  # the slots in use; `~j` stands for the missing-value indicator of column j

    @classmethod
    def of(cls, rows: Rows, scaling: Scaling, slots: int, intercept: bool) -> "Coordinates":
        """Those that these rows use, commonest first."""
        counts = np.bincount(scaling.transform(rows).indices, minlength=1)
        missing = (
            np.count_nonzero(np.isnan(rows.dense), axis=0) if np.isnan(rows.dense.sum()) else np.zeros(0)
        )
        seen, gaps = np.flatnonzero(counts > 0), np.flatnonzero(missing)
        uses = np.append(missing[gaps], counts[seen])
        # NumPy sorts short integers by their digits, several times as fast.
        order = np.argsort(~uses.astype(np.min_scalar_type(int(uses.max(initial=0)))), kind="stable")
        return cls(scaling, slots, intercept, np.append(~gaps, seen)[order].astype(np.int32))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @property
    def dense(self) -> int:
        """Coordinates that every row has, the intercept included."""
        return 1 + len(self.scaling.centre)

    @property
    def size(self) -> int:
        return self.dense + len(self.used)

    @functools.cached_property
    def _index(self) -> NDArray[np.uint32]:
        """The coordinate of each slot, then of the indicators in reverse; 0 for one not in use."""
        index = np.zeros(self.slots + self.dense - 1, np.uint32)
        index[self.used] = np.arange(self.dense, self.size)
        return index

    @functools.cached_property
    def _dense_scaling(self) -> tuple[Floats, Floats, Floats]:
        scaling = self.scaling
        with np.errstate(over="ignore"):
            return frozen(scaling.centre), 1 / scaling.scale, (scaling.fill - scaling.centre) / scaling.scale

    def blank(self) -> NDArray[np.bool_]:
        """A mark for each slot and indicator, as `tiles` and `extended` take them."""
        return np.zeros(len(self._index), bool)

    def extended(self, marked: NDArray[np.bool_]) -> "Coordinates":
        new = np.flatnonzero(marked & (self._index == 0))
        new[new >= self.slots] -= len(self._index)
        return replace(self, used=np.append(self.used, new).astype(np.int32))

    def covering(self, linear: Linear) -> "Coordinates":
        """With every weight that the model has."""
        return self.extended(np.append(linear.sparse.any(axis=0), np.flip(linear.indicator.any(axis=0))))

    def tiles(self, rows: Rows, outputs: int, unknown: NDArray[np.bool_] | None = None) -> Iterator[Tile]:
        """A slot that has no coordinate counts as 0, and is marked in `unknown`."""
        row_bytes = 8 * self.dense + 12 * len(rows.indices) / max(len(rows), 1) + 32 * outputs
        step = max(128, int(_TILE_BYTES / row_bytes))
        for first in range(0, len(rows), step):
            yield self._tile(self.scaling.transform(rows.slice(first, min(first + step, len(rows)))), unknown)

    def _tile(self, rows: Rows, unknown: NDArray[np.bool_] | None) -> Tile:
        scaling, dense, count = self.scaling, np.empty((len(rows), self.dense)), 0
        dense[:, 0] = self.intercept
        if self.dense > 1:
            count = scale_dense(rows.dense, *self._dense_scaling, dense)
        indptr, slots = np.zeros(len(rows) + 1, np.int64), np.empty(len(rows.indices) + count, np.uint32)
        values = np.empty(len(slots))
        if len(slots):
            missing = np.isnan(rows.dense) if count else np.empty((len(rows), 0), bool)
            sparse = rows.indptr, rows.indices, rows.values, frozen(scaling.sparse_scale)
            list_entries(missing, *sparse, indptr, slots, values)
        indices = self._index.take(slots.view(np.int32))
        if not indices.all():
            values[indices == 0] = 0
            if unknown is not None:
                unknown[slots.view(np.int32)[indices == 0]] = True
        return Tile(dense, indptr, indices, values, rows.codes, rows.weights)

    def spread(self, dense: Floats, slots: NDArray[np.floating], intercept: float = 0.0) -> Floats:
        """A value for each coordinate, from one for each dense column and one for each slot (empty for all 1)."""
        sparse = np.ones(len(self.used))
        sparse[self.used < 0] = dense[~self.used[self.used < 0]]
        if len(slots):
            sparse[self.used >= 0] = slots[self.used[self.used >= 0]]
        return np.concatenate([[intercept], dense, sparse])

    def factors(self, factors: PenaltyFactors, claimed: SlotFactors) -> Floats:
        return self.spread(factors.dense, claimed)

    def point(self, linear: Linear, shift: float) -> Floats:
        """A model's scaled weights, as (coordinates, outputs)."""
        scaling, is_slot = self.scaling, self.used >= 0
        sparse = np.empty((len(self.used), len(linear.offset)))
        sparse[is_slot] = linear.sparse[:, self.used[is_slot]].T * self._slot_scales()
        sparse[~is_slot] = linear.indicator[:, ~self.used[~is_slot]].T
        offset = linear.offset - shift + scaling.sparse_offset(linear.sparse)
        return np.vstack([offset, (linear.numeric * scaling.scale).T, sparse])

    def linear(self, point: Floats, shift: float) -> Linear:
        """The reverse of `point`."""
        scaling, is_slot, outputs = self.scaling, self.used >= 0, point.shape[1]
        sparse, indicator = np.zeros((outputs, self.slots)), np.zeros((outputs, self.dense - 1))
        sparse[:, self.used[is_slot]] = (point[self.dense :][is_slot] / self._slot_scales()).T
        indicator[:, ~self.used[~is_slot]] = point[self.dense :][~is_slot].T
        numeric = np.ascontiguousarray(point[1 : self.dense].T / scaling.scale)
        offset = point[0] + shift - scaling.sparse_offset(sparse)
        return Linear(
            scaling.centre,
            scaling.fill,
            numeric,
            indicator,
            sparse,
            offset,
            np.arange(self.slots, dtype=np.uint32),
        )

    def _slot_scales(self) -> NDArray[np.float32]:
        scale = self.scaling.sparse_scale
        return scale[self.used[self.used >= 0], None] if len(scale) > 1 else scale
