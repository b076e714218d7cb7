"""What the engine chooses where a setting is None. docs/training.md gives the reasons."""

import math

from fastsgd.errors import DataError
from fastsgd.features.spec import Features
from fastsgd.kernels.workspace import SLOT_BYTES, TILE, Shape
from fastsgd.optimizers.base import Optimizer
from fastsgd.reading.budget import MIN_BUFFERS, Budget
from fastsgd.resources import format_bytes, memory_option
from fastsgd.settings import Settings

BATCH = 16
HASH_BITS = 20
OPEN_ENDED_EPOCHS = 50
_LANE_ROWS = 100_000


def batch_size(settings: Settings, rows: int) -> int:
    """Plenty of updates an epoch remain with a larger batch, and each costs as much as several rows."""
    if settings.batch_size is None:
        return BATCH * (4 if rows >= 1_000_000 else 2 if rows >= 250_000 else 1)
    return rows if settings.batch_size == "full" else int(settings.batch_size)


def alpha(rows: float, features: Features) -> float:
    """A prior of variance 1 for each weight; but all the categories of a row share one such between them.

    Otherwise each further column of rare categories would let the margin stray further on a few rows'
    evidence. Words need a weak penalty, so a table that has both gets the geometric mean.
    """
    columns = max(1, len(features.categorical) + len(features.cross))
    return (math.sqrt(columns) if features.text else columns) / rows


def step(rule: Optimizer, shape: Shape, lanes: int) -> float | None:
    """None where it is to be searched for. Averaging lanes dilutes the update of a feature that only one saw."""
    boost = round(min(2.0, math.sqrt(lanes)), 1) if shape.sparse else 1
    return round(rule.default_step * boost, 6) or None


def epochs(settings: Settings, rows: int, features: Features) -> int:
    if settings.epochs is not None:
        return settings.epochs
    if settings.patience is not None:
        return OPEN_ENDED_EPOCHS
    # Large data converges in fewer passes. Few updates an epoch need more, unless rare features would overfit.
    passes = min(5, math.ceil(10_000_000 / rows))
    wanted = 100 if features.hashed or features.slots > 1000 else 5000
    return max(passes, min(100, math.ceil(wanted / math.ceil(rows / batch_size(settings, rows)))))


def lanes(threads: int, rows: int, nonzeros: float, shape: Shape, batch: int) -> int:
    """Averaging lanes costs accuracy unless each has far more data than there are weights to learn."""
    cap = rows // max(_LANE_ROWS, 100 * shape.dense, 2000 * batch)
    if shape.sparse:
        cap = min(cap, int(nonzeros // (12 * shape.sparse)))
    return max(1, min(threads, cap))


class Footprint:
    """The memory that models take while they train."""

    def __init__(self, settings: Settings, dense: int, budget: Budget, models: int) -> None:
        self._dense, self._budget, self.models = dense, budget, models
        large = settings.batch_size == "full" or int(settings.batch_size or BATCH) > 256
        self._slot = SLOT_BYTES + 8 * large  # A large batch keeps its gradient, in float64.
        self._copies = 1 + (settings.patience is not None)
        self._touched = 24 * large

    def bytes(self, slots: int, lanes: int = 1) -> int:
        """Each lane works on a copy of every model, so that a round can be given up or done again."""
        size = Shape(self._dense, slots).size
        scratch = (2 * TILE * 4 + 64) * self._dense + self._touched * slots
        return self.models * (self._copies + lanes) * size * self._slot + lanes * scratch

    def checked(self, slots: int) -> int:
        needed, budget = self.bytes(slots), self._budget
        if needed + MIN_BUFFERS > budget.working:
            weights = self.models * (2 * self._dense + 1 + slots)
            raise DataError(
                f"A memory budget of {format_bytes(budget.memory)} is too small to train {weights:,} weights. "
                f"{memory_option((needed + MIN_BUFFERS) / 0.75)} would do."
            )
        return needed

    def hash_bits(self) -> int:
        """As many as leave half of the budget for rows."""
        fits = (bits for bits in range(HASH_BITS, 12, -1) if self.bytes(2**bits) <= self._budget.memory * 0.4)
        return next(fits, 12)

    def lanes(self, wanted: int, slots: int, held: int) -> int:
        room = min(self._budget.working - held - MIN_BUFFERS, self._budget.memory // 2)
        return next((lanes for lanes in range(wanted, 1, -1) if self.bytes(slots, lanes) <= room), 1)
