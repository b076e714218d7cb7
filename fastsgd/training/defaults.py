"""What the engine chooses where a setting is None. docs/training.md gives the reasons."""

import math
from dataclasses import replace

from fastsgd.features.spec import Features
from fastsgd.optimizers.base import Optimizer
from fastsgd.reading.budget import MIN_BUFFERS, Budget
from fastsgd.settings import Settings
from fastsgd.stream.footprint import Footprint

BATCH = 16
HASH_BITS, FEWEST_HASH_BITS = 20, 12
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


def step(rule: Optimizer, features: Features, lanes: int) -> float | None:
    """None where it is to be searched for. Averaging lanes dilutes the update of a feature that only one saw."""
    boost = round(min(2.0, math.sqrt(lanes)), 1) if features.slots else 1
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


def lanes(threads: int, rows: int, nonzeros: float, features: Features, batch: int) -> int:
    """Averaging lanes costs accuracy unless each has far more data than there are weights to learn."""
    cap = rows // max(_LANE_ROWS, 100 * features.dense, 2000 * batch)
    if features.slots:
        cap = min(cap, int(nonzeros // (12 * features.slots)))
    return max(1, min(threads, cap))


def hash_bits(models: Footprint, budget: Budget, held: int = 0) -> int:
    """As many as leave half of the budget for rows, and room for the `held` bytes of them that are in memory."""
    room = min(budget.memory * 0.4, budget.working - held - MIN_BUFFERS)
    fitting = (
        bits
        for bits in range(FEWEST_HASH_BITS, HASH_BITS + 1)
        if replace(models, slots=2**bits).bytes() <= room
    )
    return max(fitting, default=FEWEST_HASH_BITS)
