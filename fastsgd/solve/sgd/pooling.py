"""Merging the slots of lanes that take Newton's steps, where a mean would dilute what only one lane has seen.

Each lane's move counts for less by as much as the other lanes' rows would have undone of it, had all the rows come
in one sequence. So the moves of a rare slot add up, and those of a common one are averaged. Slots that tell the same
undo each other's moves too, by as much as their joint effect on the margins of a few rows exceeds their separate ones.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.simd.memory import prefetch
from fastsgd.core.slot_index import Places, SlotIndex
from fastsgd.solve.optimizers.whitened import find_rates
from fastsgd.solve.sgd.updater import Updater

Cells = NDArray[np.float32]  # for each slot: its weight, its squares, its last use and its penalty factor
_AHEAD = 16
_OVERLAP_SHARE = 0.6  # that counts. Anything over a half keeps an overshoot from growing.
_f: Any = np.float32
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


def pool_slots(
    updater: Updater,
    step: float,
    slots: Cells,
    index: SlotIndex | None,
    lanes: Sequence[Cells],
    places: Sequence[Places],
) -> float:
    """Move the slots as the lanes have moved their copies, which lie at these places and are used up.

    Every lane has corrected the mean margin in full, so a sum would overshoot it. The result is what the intercept
    must give up to undo that.
    """
    mixing, probe, has_intercept = updater.mixing, updater.probe, updater.objective.fit_intercept
    assert mixing is not None
    assert probe is not None
    # For each slot: the squares that the lanes have added to it, how many of them have moved it, and how far in all.
    totals = np.zeros((len(slots), 3), np.float32)
    for own, lane in zip(places, lanes, strict=True):
        _find_moves(slots, own, lane, totals)
    probed = probe.slots if index is None else index.find(probe.slots)
    values = probe.values * (probed >= 0)
    before, terms = slots[probed, 0], totals[probed, 2] * values
    margins = np.bincount(probe.rows, terms, probe.size)
    together = np.square(margins - margins.mean() * has_intercept).sum()
    overlap = max(1.0, _OVERLAP_SHARE * together / (np.square(terms, dtype=np.float64).sum() + 1e-300))
    for own, lane in zip(places, lanes, strict=True):
        squares, priors = lane[: len(own), 1], lane[: len(own), 3] * _f(mixing.prior)
        least, root = find_rates(squares, priors, _f(mixing.unit), _f(mixing.newton))
        rates = np.maximum(least, _f(step * mixing.sparse_ratio) / root)
        _add_moves(slots, own, lane, totals, rates * _f(mixing.unit * overlap))
    moved = np.sum((slots[probed, 0] - before) * values, dtype=np.float64)
    return float(moved / probe.size - margins.mean() / len(lanes)) * has_intercept


@bare_kernel
def _find_moves(slots: Cells, places: Places, lane: Cells, totals: Cells) -> None:
    """Put each weight's move in its place in the lane, and the squares that it has gained in that of its last use."""
    for at in range(len(places)):
        coming = max(places[_u(min(at + _AHEAD, len(places) - 1))], 0)
        prefetch(slots, 4 * coming)
        prefetch(totals, 3 * coming)
        if places[at] >= 0:
            place = _u(places[at])
            slots[place, 2] = max(slots[place, 2], lane[at, 2])
            lane[at, 0], lane[at, 2] = lane[at, 0] - slots[place, 0], lane[at, 1] - slots[place, 1]
            totals[place, 0] += lane[at, 2]
            totals[place, 1] += lane[at, 0] != 0
            totals[place, 2] += lane[at, 0]


@bare_kernel
def _add_moves(slots: Cells, places: Places, lane: Cells, totals: Cells, rates: Cells) -> None:
    for at in range(len(places)):
        coming = max(places[_u(min(at + _AHEAD, len(places) - 1))], 0)
        prefetch(slots, 4 * coming)
        prefetch(totals, 3 * coming)
        if places[at] >= 0:
            place = _u(places[at])
            undone, movers = rates[at] * (totals[place, 0] - lane[at, 2]), max(totals[place, 1], 1)
            slots[place, 0] += lane[at, 0] / min(1 + undone, movers)
            slots[place, 1] += lane[at, 2]
