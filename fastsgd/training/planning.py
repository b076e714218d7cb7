"""From the counted data, the settings and the resources to a solver's setup."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from fastsgd.core.settings import Settings
from fastsgd.model.fitted import Fitted
from fastsgd.solve.base import Setup, Trial
from fastsgd.solve.kernels.workspace import TILE
from fastsgd.solve.optimizers import OPTIMIZERS
from fastsgd.stream.plan import (
    FEW_STRETCHES,
    LANE_BUFFER_BYTES,
    ROW_OVERHEAD,
    SMALL_BUFFER_BYTES,
    Plan,
    round_rows,
)
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.selection import Selection
from fastsgd.training import defaults
from fastsgd.training.stopping import sgd_epochs, tol_in_force
from fastsgd.training.training_set import Context, TrainingSet

_MOST_FINISHING_PASSES = 200


@dataclass(frozen=True)
class Resumed:
    """What a run that is being resumed had settled on, which holds even where this release would choose otherwise."""

    settings: Settings
    chosen: tuple[str, ...]
    plan: Plan
    workers: int | None
    memory: int
    epochs: int  # of SGD
    rules: int


def set_up(
    data: TrainingSet,
    candidates: Sequence[Settings],
    context: Context,
    held_out: float = 0.0,
    init: Fitted | None = None,
    resumed: Resumed | None = None,
) -> Setup:
    settings, targets, features = candidates[0], data.targets, data.features
    plan, workers = _plan(candidates, data, context.budget, context.executor.workers, held_out)
    if resumed is not None and (resumed.plan.route, resumed.plan.rows) == (plan.route, plan.rows):
        plan, workers = resumed.plan, resumed.workers
    rows = max(1.0, float((targets.counts * targets.kept(settings)).sum()) * (1 - held_out))
    rows_seen = rows + (init.training["rows_seen"] if init else 0)
    epochs = (
        resumed.epochs
        if resumed
        else sgd_epochs(settings, int(targets.counts.sum()), features, init is not None)
    )
    lanes = 1 if plan.accumulates else plan.lanes * (workers or 1)

    def trial(given: Settings) -> Trial:
        optimizer = defaults.optimizer(given, features)
        tol = tol_in_force(given, init is not None)
        choices: dict[str, Any] = {
            "optimizer": optimizer,
            "learning_rate": defaults.step(OPTIMIZERS[optimizer], features, lanes),
            "schedule": "constant" if given.patience else "linear",
            "alpha": defaults.alpha(rows_seen, features),
            "tol": tol,
            "epochs": epochs + _MOST_FINISHING_PASSES * (tol is not None),
            "hash_bits": features.hashed_slots.bit_length() - 1 if features.hashed else None,
            "batch_size": _batch_size(candidates, data),
        }
        chosen = {
            name: value
            for name, value in choices.items()
            if getattr(given, name) is None and (value or name != "tol")
        }
        in_force = replace(given, **chosen)
        return Trial(
            in_force, resumed.chosen if resumed else tuple(chosen), targets.objective(in_force, features)
        )

    weightless = bool(data.counts.rows > targets.counts.sum())
    selection = Selection(settings.seed, weightless, held_out, settings.negative_rate, targets.numbers == 0)
    return Setup(
        features,
        data.feed,
        data.counts,
        plan,
        workers,
        selection,
        rows,
        round(rows_seen),
        epochs,
        tuple(map(trial, candidates)),
    )


def _batch_size(candidates: Sequence[Settings], data: TrainingSet) -> int:
    return min(defaults.batch_size(each, data.feed.rows, data.features) for each in candidates)


def _plan(
    candidates: Sequence[Settings], data: TrainingSet, budget: Budget, workers: int | None, held_out: float
) -> tuple[Plan, int | None]:
    """The plan, and how many of a cluster's workers the data is large enough to use."""
    feed, rows = data.feed, data.feed.rows
    settings, batch = candidates[0], _batch_size(candidates, data)
    whitened = all(defaults.is_whitened(each, data.features) for each in candidates)
    run = defaults.run(min(batch, rows), data.counts, data.features) if whitened and settings.shuffle else 1
    small = run >= TILE and feed.is_mixed and not workers

    def small_bytes(lanes: int) -> int:
        """Of a buffer that this many lanes split. Each copies the models for it."""
        least = max(SMALL_BUFFER_BYTES * -(-lanes // 2), 8 * lanes * batch * (feed.row_bytes + ROW_OVERHEAD))
        return int(max(least, 2 * data.footprint.bytes(lanes)))

    def plan(lanes: int, sharing: int = 1) -> Plan:
        size = budget.buffer_bytes(data.footprint.bytes(lanes))
        size = min(size, small_bytes(lanes)) if small else size
        if sharing > 1:
            size = min(size, int(round_rows(rows, sharing) * (feed.row_bytes + ROW_OVERHEAD)))
        return Plan.make(
            feed.route, rows, feed.row_bytes, size, batch, lanes, settings.shuffle, settings.seed
        )

    def lanes_for(threads: int) -> int:
        if plan(1).accumulates:  # Lanes then only share out a sum, which costs no accuracy.
            return threads
        nonzeros = data.counts.nonzeros or rows * len(data.features.categorical)
        return defaults.lanes(
            threads if settings.shuffle else 1, rows, nonzeros, data.features, batch, whitened
        )

    # A lane that reads for itself holds a buffer, and its models from before that buffer.
    threads, room = budget.threads, budget.buffer_bytes(data.footprint.bytes(2 * budget.threads))
    own = max(small_bytes(1), min(LANE_BUFFER_BYTES, 2 * room // threads))
    fits = threads * own <= 2 * room and not plan(1).accumulates
    if small and feed.on_any_thread and fits and 1 < threads == lanes_for(threads):
        chosen, used = (
            Plan.make(feed.route, rows, feed.row_bytes, own, batch, threads, True, settings.seed),
            1,
        )
        buffers = -(-chosen.buffers // threads) * threads
        chosen = replace(chosen, buffers=buffers, lane_buffers=max(1, room // own))
    else:
        # Decoding takes more time than learning, so a source that is streamed keeps half the threads for it.
        lanes = lanes_for((max(1, threads // 2) if feed.decodes else threads) * (workers or 1))
        used = min(workers or 1, lanes)
        chosen = plan(data.footprint.lanes(lanes // used, budget, feed.held_bytes), used)
    if not chosen.accumulates:  # Every worker gets as many buffers as the others.
        chosen = replace(chosen, buffers=min(chosen.batches, -(-chosen.buffers // used) * used))
        # Rows that are left out break up the runs.
        whole = not held_out and settings.negative_rate == 1 and data.counts.rows == data.targets.counts.sum()
        in_place = bool(run >= TILE and whole and feed.has_columns and settings.multiclass != "softmax")
        chosen = replace(
            chosen, run=run, in_place=in_place, stretches=FEW_STRETCHES if small else chosen.stretches
        )
    return chosen, workers and used
