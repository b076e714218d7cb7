"""The memory that models take while they train."""

from dataclasses import dataclass, replace

from fastsgd.core.errors import DataError
from fastsgd.core.resources import format_bytes, memory_option
from fastsgd.stream.reading.budget import MIN_BUFFERS, Budget

_INDEX_BYTES = 28  # to find a hashed slot's place, and to know its field
_RESULT_BYTES = 24  # for a weight of the finished model, with its optimizer's state and its curvature


@dataclass(frozen=True)
class Footprint:
    dense: int = 0  # weights of an output that are not sparse
    slots: int = 0  # in use
    copies: int = 1  # of each model, besides one for each lane
    sums_gradient: bool = False  # whether a batch is so large that its gradient is kept, in float64
    lane_bytes: int = 0  # of a lane's working arrays
    other_bytes: int = 0  # that the reader holds meanwhile
    trials: int = 1
    multiclass: bool = False
    outputs: int = 1
    hashed: bool = False

    def grown(self, labels: int, indices: int) -> "Footprint":
        """For data that has shown this many labels, and of its own sparse indices."""
        outputs = labels if self.multiclass and labels > 2 else 1
        slots = self.slots if self.hashed else max(self.slots, indices)
        return replace(self, outputs=max(self.outputs, outputs), slots=slots)

    def bytes(self, lanes: int = 1) -> int:
        """Each lane works on a copy of the weights that it needs, which may be all of them."""
        state = 16 if self.outputs == 1 else 12 * (self.outputs + -self.outputs % 8)
        state += 8 * self.outputs * self.sums_gradient
        working = max(lanes * state, _RESULT_BYTES * self.outputs * self.hashed)
        trial = (self.dense + self.slots) * (self.copies * state + working) + lanes * self.dense * state
        trial += self.hashed * self.slots * _INDEX_BYTES
        return self.trials * trial + lanes * self.lane_bytes + self.other_bytes

    def fits(self, budget: Budget) -> bool:
        return self.bytes() + MIN_BUFFERS <= budget.working

    def check(self, budget: Budget) -> None:
        if not self.fits(budget):
            weights = self.trials * self.outputs * (self.dense + self.slots)
            raise DataError(
                f"A memory budget of {format_bytes(budget.memory)} is too small to train {weights:,} weights. "
                f"{memory_option((self.bytes() + MIN_BUFFERS) / 0.75)} would do."
            )

    def count_slots(self, room: float) -> int:
        """Count the slots that fit in this many bytes."""
        none, one = (replace(self, slots=slots).bytes() for slots in (0, 1))
        return max(0, int((room - none) // (one - none)))

    def count_lanes(self, wanted: int, budget: Budget, held: int) -> int:
        """Count how many of the lanes wanted fit beside rows of `held` bytes."""
        room = min(budget.working - held - MIN_BUFFERS, budget.memory // 2)
        return next((lanes for lanes in range(wanted, 1, -1) if self.bytes(lanes) <= room), 1)
