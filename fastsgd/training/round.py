"""One round of training, as a pure function: states and a buffer in, new states out.

Threads, checkpoints, cluster workers and several models on one read all rest on this.
"""

import functools
import threading
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastsgd.executors.threads import Threads
from fastsgd.kernels import workspace as ws
from fastsgd.kernels.learn import in_order, learn, settle
from fastsgd.kernels.workspace import DenseInput, Shape, SparseInput, Targets
from fastsgd.rows import Rows, frozen
from fastsgd.stream.feeds import Load
from fastsgd.stream.plan import Plan
from fastsgd.training.learner import Learner, Merge, State, apply_pending
from fastsgd.training.selection import Selection
from fastsgd.transforms.scaling import Scaling, peaks, widen

# The kernel is called on this much at a time: short, for Ctrl-C. Several models need it to stay in the cache.
_SLICE_BYTES, _SHARED_SLICE_BYTES = 32_000_000, 8_000_000
_SLICE_UPDATES = 8192
# Rows whose gradient is summed in float32 before it is added to a large batch's, in float64.
SUMMING_BATCH = 256


class BadCell(Exception):
    """A dense value that cannot be learned from. Its arguments are the row's number, the column and the value."""


@dataclass(frozen=True)
class Work:
    """What every round of a run shares."""

    plan: Plan
    shape: Shape
    selection: Selection
    epochs: int
    updates: int  # an epoch, over the rows that the selection keeps
    limit: float  # the largest scaled value that a round accepts
    scales: bool  # whether a larger one widens the scaling; else it is an error
    centred: bool
    workers: int | None = None  # of a cluster

    def updates_before(self, epoch: int, buffer: int) -> float:
        """Where in the schedule a buffer begins."""
        return (epoch + -(-self.plan.start(buffer) // self.plan.batch) / self.plan.batches) * self.updates


def kernel_inputs(rows: Rows, shape: Shape, scaling: Scaling) -> tuple[DenseInput | None, SparseInput | None]:
    dense = sparse = None
    if shape.dense:
        factors = np.zeros((2, ws.padded(shape.dense)), rows.dense.dtype)
        fill = np.zeros(factors.shape[1], np.float32)
        with np.errstate(over="ignore"):
            factors[:, : shape.dense] = scaling.centre, 1 / scaling.scale
            fill[: shape.dense] = (scaling.fill - scaling.centre) / scaling.scale
        dense = DenseInput(rows.dense, factors, fill)
    if len(rows.indptr):
        sparse = SparseInput(rows.indptr, rows.indices, rows.values, np.reciprocal(scaling.sparse_scale))
    return dense, sparse


def run_lane(
    rows: Rows,
    order: NDArray[np.uint32],
    shape: Shape,
    scaling: Scaling,
    jobs: Sequence[tuple[Learner, State, NDArray[np.float64]]],
    stop: threading.Event,
    limit: float = np.inf,
) -> None:
    """Take each learner's state through these rows, with these step sizes. All share one batch size.

    It gives up once `stop` is set, or a scaled value has passed `limit`.
    """
    batch, order = jobs[0][0].recipe.batch, frozen(order)
    dense, sparse = kernel_inputs(rows, shape, scaling)
    scratch = ws.allocate(shape, batch, rows.longest)
    size = _SLICE_BYTES if len(jobs) == 1 else _SHARED_SLICE_BYTES
    updates = int(np.clip(size * len(rows) / max(rows.nbytes * batch, 1), 1, _SLICE_UPDATES))
    for first in range(0, -(-len(order) // batch), updates):
        some = order[first * batch : (first + updates) * batch]
        codes, weights = in_order(rows.codes, rows.weights, some)
        for learner, state, steps in jobs:
            if stop.is_set() or jobs[0][1].tally[ws.PEAK] > limit:
                return
            targets = Targets(codes, weights, learner.signs, learner.factors)
            learn(
                learner.rule,
                learner.recipe,
                dense,
                sparse,
                targets,
                some,
                steps[first : first + updates],
                state.table,
                state.tally,
                state.pending,
                scratch,
            )
    for learner, state, _ in jobs:
        state.tally[[ws.ROWS, ws.PENDING_ROWS]] += len(order)
        if sparse is not None:
            settle(learner.rule, learner.recipe, state.table, state.tally, scratch)


def run_round(
    work: Work,
    learners: Sequence[Learner],
    states: Sequence[State],
    scaling: Scaling,
    load: Load,
    epoch: int,
    span: tuple[float, float],
    threads: Threads,
) -> tuple[list[State], Scaling]:
    """The states after one buffer, and the scaling, which is wider if the buffer has outgrown it.

    Every lane goes through the same `span` of the schedule.
    """
    plan, rows = work.plan, load.stop - load.start
    batch = learners[0].recipe.batch
    batches = -(-rows // batch)
    lanes = min(plan.lanes, batches)
    cuts = [min(rows, lane * batches // lanes * batch) for lane in range(lanes + 1)]
    groups = min(len(learners), -(-threads.count // lanes))

    def task(lane: int, group: int, scaling: Scaling) -> list[State]:
        order = work.selection.keep(load, load.order(cuts[lane], cuts[lane + 1]), epoch)
        updates = np.linspace(*span, -(-len(order) // batch), endpoint=False)
        jobs = [
            (
                learner,
                state.fork(plan.accumulates),
                0 * updates if plan.accumulates else learner.steps(updates, work.epochs * work.updates),
            )
            for learner, state in zip(learners[group::groups], states[group::groups], strict=True)
        ]
        run_lane(load.rows, order, work.shape, scaling, jobs, threads.stop, work.limit)
        return [state for _, state, _ in jobs]

    while True:
        done = threads.run(
            [
                functools.partial(task, lane, group, scaling)
                for lane in range(lanes)
                for group in range(groups)
            ]
        )
        if max(found[0].tally[ws.PEAK] for found in done) <= work.limit:
            break
        del done
        scaling = _widened(work, scaling, load, epoch)
    merges = [Merge(learner, state) for learner, state in zip(learners, states, strict=True)]
    for at, merge in enumerate(merges):
        for found in done[at % groups :: groups]:
            merge.add(found[at // groups])
    return [merge.result() for merge in merges], scaling


def finish_batch(
    work: Work, learners: Sequence[Learner], states: list[State], epoch: int, buffer: int
) -> list[State]:
    """If this buffer completes a batch whose gradient was being summed, make its update."""
    plan = work.plan
    stop = plan.start(buffer + 1)
    if not plan.accumulates or (stop % plan.batch and stop < plan.rows):
        return states
    number = (stop - 1) // plan.batch
    update = np.array([(epoch + number / plan.batches) * work.updates])
    return [
        apply_pending(learner, state, float(learner.steps(update, work.epochs * work.updates)[0]))
        for learner, state in zip(learners, states, strict=True)
    ]


def _widened(work: Work, scaling: Scaling, load: Load, epoch: int) -> Scaling:
    order = np.sort(work.selection.keep(load, load.order(), epoch))
    if work.scales:
        wider = widen(scaling, load.rows, order, work.limit, work.centred)
        if (wider.scale != scaling.scale).any() or (wider.centre != scaling.centre).any():
            return wider
    column = int(peaks(scaling, load.rows, order).argmax())
    values = np.nan_to_num(np.abs(load.rows.dense[order, column]), posinf=np.inf)
    row = order[values == values.max()].min(keepdims=True)
    raise BadCell(int(load.numbers(row)[0]), column, float(load.rows.dense[row[0], column]))
