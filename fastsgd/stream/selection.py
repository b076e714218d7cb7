"""Which rows are learned from. Every choice follows from a row's number, so no list of rows is kept."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import kernel
from fastsgd.stream.feeds import BufferView
from fastsgd.stream.order import derive, mix

_HOLD_OUT, _NEGATIVES = 3, 4


@kernel
def draw_lots(numbers: NDArray[np.int64], seed: int, share: float) -> NDArray[np.bool_]:
    """Mark this share of some rows, by their numbers alone."""
    out = np.empty(len(numbers), np.bool_)
    for at in range(len(numbers)):
        bits = mix(np.uint64(seed) + np.uint64(numbers[at]) * np.uint64(0x9E3779B97F4A7C15))
        out[at] = (bits >> np.uint64(11)) < share * 2.0**53
    return out


@dataclass(frozen=True)
class Selection:
    """Leaves out rows of no weight, the share held out for validation, and all but a share of the negatives."""

    seed: int
    weightless: bool  # whether there are rows of no weight
    held_out: float
    negative_rate: float
    negative: NDArray[np.bool_]  # for each label code

    @property
    def leaves_rows_out(self) -> bool:
        """Whether there are rows that no epoch learns from."""
        return self.weightless or self.held_out > 0

    def holds_out(self, numbers: NDArray[np.int64]) -> NDArray[np.bool_]:
        return draw_lots(numbers, derive(self.seed, _HOLD_OUT), self.held_out)

    def training_rows(self, view: BufferView, order: NDArray[np.uint32]) -> NDArray[np.uint32]:
        if self.weightless and len(view.rows.weights):
            order = order[view.rows.weights[order] > 0]
        return order[~self.holds_out(view.numbers(order))] if self.held_out else order

    def keep(self, view: BufferView, order: NDArray[np.uint32], epoch: int) -> NDArray[np.uint32]:
        order = self.training_rows(view, order)
        if self.negative_rate == 1:
            return order
        drawn = draw_lots(view.numbers(order), derive(self.seed, _NEGATIVES, epoch), self.negative_rate)
        return order[drawn | ~self.negative[view.rows.codes[order]]]
