"""Slots that have no coordinate and keep their weights, which a pass then adds to the margins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows, frozen
from fastsgd.core.slot_index import Places, SlotIndex
from fastsgd.model.linear import add_sparse
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.coordinates import Coordinates


class FixedSlots(NamedTuple):
    slots: SlotIndex
    weights: Floats  # by place, for unscaled values; 0 for a slot that has a coordinate

    @classmethod
    def of(cls, weights: Floats, index: SlotIndex, coordinates: Coordinates) -> "FixedSlots":
        """From packed weights, which it takes over."""
        weights[coordinates.find_rows(index)] = 0
        own = weights[len(weights) - len(index) :]
        own /= coordinates.scaling.scales_at(index.slots)[:, None]
        return cls(index, own)

    def look_up(self, rows: Rows) -> Places:
        """Prepare for these rows, and any others with the same dictionary."""
        return self.slots.find(rows.slots)

    def score(self, rows: Rows, places: Places) -> Floats:
        indices: NDArray[np.uint32] = (
            rows.indices if len(places) else self.slots.find(rows.indices).view(np.uint32)
        )
        margins = np.zeros((len(rows), self.weights.shape[1]))
        add_sparse(rows.indptr, frozen(indices), rows.values, places, frozen(self.weights), margins)
        return margins


def keep_commonest(
    coordinates: Coordinates, index: SlotIndex, curvatures: NDArray[np.float32] | None, count: int
) -> Coordinates:
    """Keep the indicators, and fill up to `count` with the slots of most curvature, or else with the first."""
    used = coordinates.used
    sizes = (
        -np.arange(len(used))
        if curvatures is None
        else curvatures.sum(axis=1)[index.find(used.view(np.uint32))]
    )
    picks = np.argpartition(np.where(used < 0, -np.inf, -sizes), count)[:count]
    return replace(coordinates, used=used[np.sort(picks)])
