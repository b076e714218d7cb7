"""Slots that have no coordinate and keep their weights, which a pass then adds to the margins."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows, frozen
from fastsgd.core.slot_index import SlotIndex
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.model.linear import add_sparse
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.coordinates import Coordinates


class FixedSlots(NamedTuple):
    slots: SlotIndex
    weights: Floats  # by place, for unscaled values

    @classmethod
    def of(cls, weights: Floats, index: SlotIndex, scaling: Scaling) -> "FixedSlots":
        """From packed weights, which it takes over."""
        own = weights[len(weights) - len(index) :]
        own /= scaling.scales_at(index.slots)[:, None]
        return cls(index, own)

    def score(self, rows: Rows, coordinates: NDArray[np.uint32]) -> Floats:
        """Only the few values whose coordinate is 0 are sought among all the slots."""
        positions = np.flatnonzero(coordinates == 0)
        places = self.slots.find(rows.slots_of(rows.indices[positions]))
        values = rows.values[positions] if len(rows.values) else rows.values
        entries = (
            frozen(np.searchsorted(positions, rows.indptr)),
            frozen(places.view(np.uint32)),
            frozen(values),
        )
        margins = np.zeros((len(rows), self.weights.shape[1]))
        add_sparse(*entries, np.empty(0, np.int32), frozen(self.weights), margins)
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
