"""What the engine chooses where a setting is None. docs/reference/algorithms.md gives the reasons."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsgd.core.losses import LOSSES
from fastsgd.core.settings import Settings
from fastsgd.features.spec import Features
from fastsgd.solve.lbfgs.solver import EPOCHS_ALONE, FINISHING_BYTES
from fastsgd.solve.optimizers import OPTIMIZERS, whitens
from fastsgd.solve.problem import Problem
from fastsgd.stream.counts import Counts
from fastsgd.stream.reading.budget import Budget

if TYPE_CHECKING:
    from fastsgd.training.scan import TrainingSet

BATCH = 16
_TOL = 0.005
_OPEN_ENDED_EPOCHS, _MOST_FINISHING_PASSES = 50, 200
_LANE_ROWS = 100_000
_NEWTON_ROWS = 50_000  # from which one epoch of Newton's steps does better than several of AdaGrad's
_AMPLE_ROWS = 100  # for each slot, with which one epoch of any steps will do
_UNEVEN = 1.5  # rows for each that they are worth, from which their weights count as unequal
_TEXT_BOOST = 64  # about the best on a dozen corpora
_UPDATES = 500  # of `whitened` in an epoch, at least; half as many for a matrix of weights


def choose(given: Settings, problem: Problem, batch: int, newton: bool) -> dict[str, Any]:
    """Choose a value for each setting that was left out. `alpha` is that of data which gives no prior."""
    features, rule, limit = problem.features, optimizer(given, problem.features), tol(given)
    lanes = 1 if problem.plan.accumulates else problem.plan.lanes * problem.plan.readers
    # Averaging lanes dilutes the update of a feature that only one saw.
    boost = round(min(2.0, math.sqrt(lanes)), 1) if features.slots and not newton else 1
    choices: dict[str, Any] = {
        "optimizer": rule,
        "learning_rate": round(find_step(rule, problem) * boost, 6) or None,  # None is searched for.
        "schedule": "constant" if given.patience else "linear",
        # Each weight has a variance of 1; but all the categories of a row share one such between them.
        "alpha": max(1, len(features.categorical) + len(features.cross)) / problem.past.rows_seen,
        "epochs": problem.epochs + _MOST_FINISHING_PASSES * (limit is not None),
        "hash_bits": features.hashed_slots.bit_length() - 1 if features.hashed else None,
        "batch_size": batch,
    } | ({"tol": limit} if limit else {})
    return {name: value for name, value in choices.items() if getattr(given, name) is None}


def tol(settings: Settings) -> float | None:
    stops_otherwise = settings.epochs is not None or settings.patience is not None
    return settings.tol or (None if stops_otherwise or not LOSSES[settings.loss].ranks_models else _TOL)


def optimizer(settings: Settings, features: Features) -> str:
    """`whitened` updates sparse weights after every row, which is not what a caller's `batch_size` asks for."""
    has_l1 = settings.l1_ratio > 0 and settings.alpha != 0
    applies = not has_l1 and not (features.slots and settings.batch_size is not None)
    return settings.optimizer or ("whitened" if applies else "adagrad")


def is_whitened(settings: Settings, features: Features) -> bool:
    return whitens(optimizer(settings, features), settings.l1_ratio * (settings.alpha != 0))


def find_step(rule: str, problem: Problem) -> float:
    """The smaller a run's share of all the rows, the less it has to change."""
    return OPTIMIZERS[rule].default_step * max(math.sqrt(problem.rows / problem.past.rows_seen), 0.01)


def find_boost(features: Features) -> float:
    """A text of unit length has small values, which need long steps. Those make a category beside it noisy."""
    if features.rules < 3 or not features.words.any():
        return 1.0
    return _TEXT_BOOST / math.sqrt(1 + np.count_nonzero(~features.words))


def takes_newton_steps(settings: Settings, problem: Problem, worth: float) -> bool:
    """Newton's step suits slots that meet each row once. A row is `worth` so much of one, given the weights."""
    once = problem.epochs == 1 and not problem.plan.accumulates
    return once and problem.outputs == 1 and _squares_are_curvature(settings, problem.features, worth)


def _squares_are_curvature(settings: Settings, features: Features, worth: float) -> bool:
    """Unequal weights of rows or classes make a squared gradient larger, by as much as they make a row worth less."""
    return _UNEVEN * worth > 1 and settings.loss == "log_loss" and is_whitened(settings, features)


def _power_of_two(most: float) -> int:
    return 1 << max(int(most), 1).bit_length() - 1


def batch_size(candidates: Sequence[Settings], data: "TrainingSet") -> int:
    """Plenty of updates an epoch remain with a larger batch, and each costs as much as several rows."""
    rows, features = data.feed.rows, data.features

    def choose_one(settings: Settings) -> int:
        if settings.batch_size is not None:
            return rows if settings.batch_size == "full" else int(settings.batch_size)
        # A matrix product needs many rows to reach its speed.
        least = BATCH if data.footprint.outputs == 1 else max(BATCH, _power_of_two(min(256, rows / 64)))
        if is_whitened(settings, features):
            updates = _UPDATES if data.footprint.outputs == 1 else _UPDATES / 2
            return max(least, _power_of_two(min(rows / updates, 256 if features.slots else 4096)))
        return max(least, BATCH * (4 if rows >= 1_000_000 else 2 if rows >= 250_000 else 1))

    return min(map(choose_one, candidates))


def run(batch: int, counts: Counts, features: Features) -> int:
    """Choose how many adjacent rows stay together. A run is as noisy as `1 + likeness * run` runs of unlike rows.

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


def sgd_epochs(settings: Settings, data: "TrainingSet", budget: Budget, remembers: bool, worth: float) -> int:
    """With `tol`, `epochs` is a limit on passes of all kinds, and SGD takes no more of them than it needs."""
    rows, features = int(data.targets.counts.sum()), data.features
    if tol(settings) is not None:
        # Only finishing passes weigh new rows against the memory of earlier ones.
        outputs, nonzeros = data.footprint.outputs, data.counts.nonzeros
        wanted = 1 if remembers else _epochs_before_finishing(rows, features, nonzeros, outputs)
        needed = 0 if remembers else data.footprint.slots * outputs * FINISHING_BYTES
        if needed > budget.working:
            wanted = max(wanted, min(EPOCHS_ALONE, _epochs_before_finishing(rows, features, 0, outputs)))
        # One epoch of other steps than Newton's leaves rare levels well short, and passes may have no room to follow.
        is_thin = rows * worth < _AMPLE_ROWS * data.footprint.slots and not features.text
        is_tight = 2 * needed > budget.working - data.feed.held_bytes
        if is_thin and is_tight and not _squares_are_curvature(settings, features, worth):
            wanted = max(wanted, EPOCHS_ALONE)
        return min(settings.epochs or wanted, wanted)
    if settings.epochs is not None or settings.patience is not None:
        return settings.epochs or _OPEN_ENDED_EPOCHS
    if remembers:  # The perceptron has no memory of its earlier rows, and each epoch wears them away.
        return 1
    # Large data converges in fewer passes. Few updates an epoch need more, unless rare features would overfit.
    passes = min(5, math.ceil(10_000_000 / rows))
    updates = 100 if features.hashed or features.slots > 1000 else 5000
    return max(passes, min(100, math.ceil(updates / math.ceil(rows / batch_size([settings], data)))))


def _epochs_before_finishing(rows: int, features: Features, nonzeros: int = 0, outputs: int = 1) -> int:
    """Finishing passes take over from SGD if it ends short, and large data needs neither."""
    if features.slots and outputs == 1 and rows >= _NEWTON_ROWS:
        return 1
    if features.slots:
        return min(5, math.ceil(4_000_000 / rows), math.ceil(100_000_000 / max(nonzeros * outputs**0.5, 1)))
    return min(5, math.ceil(max(1_000_000, 10_000 * features.dense) / (rows * outputs**0.6)))


def expect_passes(settings: Settings, rows: int, features: Features, remembers: bool) -> int:
    """Tell, before the data is counted, whether it will be read once or more often."""
    if (limit := tol(settings)) is None:
        return settings.epochs or 5
    finishes = remembers or limit < _TOL or bool(features.text)
    return min(settings.epochs or 5, _epochs_before_finishing(rows, features)) + finishes


def lanes(threads: int, data: "TrainingSet", batch: int, whitened: bool) -> int:
    """Averaging lanes costs accuracy unless each has far more data than there are weights to learn."""
    rows, features = data.feed.rows, data.features
    most = rows // max(_LANE_ROWS, 100 * features.dense, (_UPDATES // 4 if whitened else 2000) * batch)
    return max(1, min(threads, most, count_merges(data) if features.slots else most))


def count_merges(data: "TrainingSet") -> int:
    """Count the copies of all the slots that an epoch can afford to make and merge."""
    nonzeros = data.counts.nonzeros or data.feed.rows * len(data.features.fields)
    return int(nonzeros // (12 * max(data.footprint.slots, 1)))
