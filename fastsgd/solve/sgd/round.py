"""One round of training, as a pure function: states and a buffer in, new states out.

Threads, checkpoints, cluster workers and several models on one read all rest on this.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import Picks, Scaling, largest_scaled
from fastsgd.solve.base import Setup, Trial
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.dispatch import loss_number
from fastsgd.solve.kernels.workspace import Constants, Shape
from fastsgd.solve.sgd.far import carried, reconciled, set_aside
from fastsgd.solve.sgd.lane import run_lane
from fastsgd.solve.sgd.state import Merge, State, Updater, apply_pending
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import BufferView

# Rows whose gradient is summed in float32 before it is added to a large batch's, in float64.
_SUMMING_BATCH = 256

# The buffer to go on from, the states, and the scaling.
Step = tuple[int, list[State], Scaling]


def shape_of(setup: Setup) -> Shape:
    return Shape(setup.features.dense, setup.features.slots)


def updaters_of(setup: Setup, trial: Trial, step: float) -> list[Updater]:
    """One for each output."""
    settings, objective, plan = trial.settings, trial.objective, setup.plan
    batch = _SUMMING_BATCH if plan.accumulates else plan.batch
    constants = Constants(
        loss_number(settings.loss),
        batch,
        objective.l1,
        objective.l2,
        settings.fit_intercept,
        shape_of(setup).head,
    )
    return [
        Updater(
            str(settings.optimizer),
            constants,
            step,
            str(settings.schedule),
            signs,
            objective.factors,
            objective.penalty_factors,
            objective.loss.penalty_ratio * rate * (1 - rate),
            setup.rows_seen,
            len(objective.signs) if objective.coupled else 1,
        )
        for signs, rate in zip(objective.signs, objective.rates.tolist(), strict=True)
    ]


def _updates(setup: Setup) -> int:
    """An epoch, over the rows that the selection keeps."""
    return setup.plan.batches if setup.plan.accumulates else math.ceil(setup.rows / setup.plan.batch)


def updates_before(setup: Setup, epoch: int, buffer: int) -> float:
    """Where in the schedule a buffer begins."""
    plan = setup.plan
    return (epoch + -(-plan.start(buffer) // plan.batch) / plan.batches) * _updates(setup)


def claimed(updaters: Sequence[Updater], states: Sequence[State], rows: Rows) -> list[State]:
    """The states, with the penalty factors of the slots that these rows use."""
    found = {}
    for updater, state in zip(updaters, states, strict=True):
        if id(updater.penalty) not in found:  # The outputs of a trial share one.
            found[id(updater.penalty)] = factors = state.slot_factors.copy()
            updater.penalty.claim(factors, rows)
    return [
        replace(state, slot_factors=found[id(updater.penalty)])
        for updater, state in zip(updaters, states, strict=True)
    ]


def run_round(
    setup: Setup,
    updaters: Sequence[Updater],
    states: Sequence[State],
    scaling: Scaling,
    view: BufferView,
    epoch: int,
    span: tuple[float, float],
    threads: Threads,
) -> tuple[list[State], Scaling]:
    """The states after one buffer, and the scaling, which is wider if the buffer has outgrown it.

    Every lane goes through the same `span` of the schedule.
    """
    plan, rows = setup.plan, view.stop - view.start
    batch = updaters[0].constants.batch
    batches, limit = -(-rows // batch), largest_scaled(setup.rows, setup.settings.scale)
    lanes = min(plan.lanes, batches)
    cuts = [min(rows, lane * batches // lanes * batch) for lane in range(lanes + 1)]
    coupled = updaters[0].coupled
    groups = min(len(updaters) // coupled, -(-threads.count // lanes))
    members = [
        [at for at in range(len(updaters)) if at // coupled % groups == each] for each in range(groups)
    ]
    # Rows in memory are all in view from the start, and every worker of a cluster needs their slots.
    if not epoch and not (setup.feed.in_memory and span[0]):
        states = claimed(updaters, states, view.rows)

    def task(lane: int, group: list[int], scaling: Scaling, far: Picks) -> list[State]:
        order = setup.selection.keep(view, view.order(cuts[lane], cuts[lane + 1]), epoch)
        order = order[~np.isin(order, far, kind="table")] if len(far) else order
        updates = np.linspace(*span, -(-len(order) // batch), endpoint=False)
        jobs = [
            (
                updater,
                state.fork(plan.accumulates),
                0 * updates if plan.accumulates else updater.steps(updates, setup.epochs * _updates(setup)),
            )
            for updater, state in ((updaters[at], states[at]) for at in group)
        ]
        run_lane(view.rows, order, shape_of(setup), scaling, jobs, threads.stop, limit)
        return [state for _, state, _ in jobs]

    far = kept = np.empty(0, np.uint32)
    while True:
        tasks = [(lane, group, scaling, far) for lane in range(lanes) for group in members]
        done = list(threads.map(task, [], tasks))
        if max(found[0].tally[ws.PEAK] for found in done) > limit:
            del done
            kept = setup.selection.keep(view, view.ascending(), epoch)
            far = set_aside(setup, scaling, view, kept, limit, far)
            continue
        merges = [Merge(updater, state) for updater, state in zip(updaters, states, strict=True)]
        for group, found in zip(members * lanes, done, strict=True):
            for at, state in zip(group, found, strict=True):
                merges[at].add(state)
        merged = [merge.result() for merge in merges]
        if not len(far):
            return merged, scaling
        wider = reconciled(
            setup, list(zip(updaters, merged, strict=True)), scaling, view.rows, kept, far, limit
        )
        if not wider.differs(scaling):
            for state in merged:  # Their gradient is zero, so they count as learned from.
                state.tally[[ws.ROWS, ws.PENDING_ROWS]] += len(far)
            return merged, wider
        del done, merges, merged
        states = [carried(*each, scaling, wider) for each in zip(updaters, states, strict=True)]
        scaling, far = wider, far[:0]


def finish_batch(
    setup: Setup, updaters: Sequence[Updater], states: list[State], scaling: Scaling, epoch: int, buffer: int
) -> list[State]:
    """If this buffer completes a batch whose gradient was being summed, make its update."""
    plan = setup.plan
    stop = plan.start(buffer + 1)
    if not plan.accumulates or (stop % plan.batch and stop < plan.rows):
        return states
    number = (stop - 1) // plan.batch
    update = np.array([(epoch + number / plan.batches) * _updates(setup)])
    return [
        apply_pending(
            updater, state, float(updater.steps(update, setup.epochs * _updates(setup))[0]), scaling
        )
        for updater, state in zip(updaters, states, strict=True)
    ]
