"""What the engine chooses where a setting is None. docs/training.md gives the reasons."""

import math
from dataclasses import replace

from fastsgd.core.settings import Settings
from fastsgd.features.spec import Features
from fastsgd.solve.optimizers import whitens
from fastsgd.solve.optimizers.base import Optimizer
from fastsgd.stream.counts import Counts
from fastsgd.stream.footprint import Footprint
from fastsgd.stream.reading.budget import MIN_BUFFERS, Budget

BATCH = 16
HASH_BITS, FEWEST_HASH_BITS = 20, 12
OPEN_ENDED_EPOCHS = 50
_LANE_ROWS = 100_000
_UPDATES = 500  # of `whitened` in an epoch, at least


def optimizer(settings: Settings, features: Features) -> str:
    """`whitened` updates sparse weights after every row, which is not what a caller's `batch_size` asks for."""
    has_l1 = settings.l1_ratio > 0 and settings.alpha != 0
    applies = not has_l1 and not (features.slots and settings.batch_size is not None)
    return settings.optimizer or ("whitened" if applies else "adagrad")


def is_whitened(settings: Settings, features: Features) -> bool:
    return whitens(optimizer(settings, features), settings.l1_ratio * (settings.alpha != 0))


def _power_of_two(most: float) -> int:
    return 1 << max(int(most), 1).bit_length() - 1


def batch_size(settings: Settings, rows: int, features: Features) -> int:
    """Plenty of updates an epoch remain with a larger batch, and each costs as much as several rows."""
    if settings.batch_size is not None:
        return rows if settings.batch_size == "full" else int(settings.batch_size)
    if is_whitened(settings, features):
        return max(BATCH, _power_of_two(min(rows / _UPDATES, 256 if features.slots else 4096)))
    return BATCH * (4 if rows >= 1_000_000 else 2 if rows >= 250_000 else 1)


def run(batch: int, counts: Counts, features: Features) -> int:
    """How many adjacent rows stay together. A run is as noisy as `1 + likeness * run` runs of unlike rows.

    A batch takes its runs from all over the data, which evens that out if each label gets a run or so of it.
    Sparse weights do not wait for the batch.
    """
    harmless = 1 / max(counts.likeness, 1e-9)
    if features.slots:
        most = min(32, batch / 4, harmless / 2)
    else:
        rarest = counts.labelled[counts.labelled > 0].min() / counts.labelled.sum()
        most = min(batch / 16, 256, max(harmless, min(32, batch * rarest / 2)))
    return _power_of_two(most) if most >= 8 and batch >= 128 else 1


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
    return max(passes, min(100, math.ceil(wanted / math.ceil(rows / batch_size(settings, rows, features)))))


def epochs_before_finishing(rows: int, features: Features) -> int:
    """Finishing passes take over from SGD if it ends short, and large data needs neither."""
    enough = 4_000_000 if features.slots else max(1_000_000, 10_000 * features.dense)
    return min(5, math.ceil(enough / rows))


def lanes(threads: int, rows: int, nonzeros: float, features: Features, batch: int, whitened: bool) -> int:
    """Averaging lanes costs accuracy unless each has far more data than there are weights to learn."""
    cap = rows // max(_LANE_ROWS, 100 * features.dense, (_UPDATES // 4 if whitened else 2000) * batch)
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
