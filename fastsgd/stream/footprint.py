"""The memory that models take while they train, as their solver states it."""

from dataclasses import dataclass, replace

from fastsgd.core.errors import DataError
from fastsgd.core.resources import format_bytes, memory_option
from fastsgd.stream.reading.budget import MIN_BUFFERS, Budget


@dataclass(frozen=True)
class Footprint:
    dense: int = 0  # weights of a model that are not sparse
    slots: int = 0
    head_bytes: int = 0  # of one copy of a model, before its sparse slots
    slot_bytes: int = 0
    copies: int = 0  # besides one for each lane
    lane_bytes: int = 0  # of a lane's working arrays
    lane_slot_bytes: int = 0
    trial_slot_bytes: int = 0  # that all outputs and lanes share
    other_bytes: int = 0  # that the reader holds meanwhile
    trials: int = 1
    multiclass: bool = False
    outputs: int = 1
    hashed: bool = False  # whether the slots are chosen, and do not grow with the indices seen

    def grown(self, labels: int, slots: int) -> "Footprint":
        """For data that has shown this many labels and sparse slots."""
        outputs = labels if self.multiclass and labels > 2 else 1
        slots = self.slots if self.hashed else max(self.slots, slots)
        return replace(self, outputs=max(self.outputs, outputs), slots=slots)

    def bytes(self, lanes: int = 1) -> int:
        """Each lane works on a copy of every model, so that a round can be given up or done again."""
        model = self.head_bytes + self.slot_bytes * (self.slots + -self.slots % 8)
        lane = self.lane_bytes + self.lane_slot_bytes * self.slots
        trial = self.outputs * (self.copies + lanes) * model + self.trial_slot_bytes * self.slots
        return self.trials * trial + lanes * lane + self.other_bytes

    def fits(self, budget: Budget) -> bool:
        return self.bytes() + MIN_BUFFERS <= budget.working

    def check(self, budget: Budget) -> None:
        if not self.fits(budget):
            weights = self.trials * self.outputs * (self.dense + self.slots)
            raise DataError(
                f"A memory budget of {format_bytes(budget.memory)} is too small to train {weights:,} weights. "
                f"{memory_option((self.bytes() + MIN_BUFFERS) / 0.75)} would do."
            )

    def lanes(self, wanted: int, budget: Budget, held: int) -> int:
        """How many of the lanes wanted fit beside rows of `held` bytes."""
        room = min(budget.working - held - MIN_BUFFERS, budget.memory // 2)
        return next((lanes for lanes in range(wanted, 1, -1) if self.bytes(lanes) <= room), 1)
