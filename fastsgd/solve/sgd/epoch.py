"""The rounds that make up the rest of an epoch: on this machine, or dealt out to a cluster's workers."""

import contextlib
import itertools
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastsgd.features.scaling.dense import Scaling
from fastsgd.solve.base import Setup
from fastsgd.solve.sgd.far import carried
from fastsgd.solve.sgd.round import Step, finish_batch, run_round, updates_before
from fastsgd.solve.sgd.state import Merge, State, Updater
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.executors.threads import Threads


def local_rounds(
    setup: Setup,
    updaters: Sequence[Updater],
    start: Step,
    epoch: int,
    threads: Threads,
    edges: Sequence[float] = (),
) -> Generator[Step, None, None]:
    """Learn from consecutive buffers. The schedule runs between the `edges`, of which there is one more."""
    first, states, scaling = start
    del start
    edges = edges or [updates_before(setup, epoch, at) for at in range(first, setup.plan.buffers + 1)]
    buffers = range(first, first + len(edges) - 1)
    with contextlib.closing(setup.feed.buffers(setup.plan, epoch, buffers)) as views:
        for view, buffer, span in zip(views, buffers, itertools.pairwise(edges), strict=True):
            states, scaling = run_round(setup, updaters, states, scaling, view, epoch, span, threads)
            if setup.workers is None:
                states = finish_batch(setup, updaters, states, scaling, epoch, buffer)
            yield buffer + 1, states, scaling


def dealt_rounds(
    setup: Setup, updaters: Sequence[Updater], start: Step, epoch: int, executor: Executor, shared: Any
) -> Generator[Step, None, None]:
    """Each round gives every worker the same states and its own buffers, and merges what comes back in order.

    `shared` is the setup and a worker's threads, as the executor has shared them.
    """
    buffer, states, scaling = start
    del start
    while buffer < setup.plan.buffers:
        shares = _deal(setup, buffer)
        span = updates_before(setup, epoch, buffer), updates_before(setup, epoch, shares[-1].stop)
        fresh = [replace(state.with_totals_cleared(), pending=np.zeros(0)) for state in states]
        sent = executor.share(updaters, fresh, scaling, epoch, span)
        merges, wider = [Merge(*each) for each in zip(updaters, states, strict=True)], scaling
        for found, theirs in executor.map(_share_of_round, [shared, sent], [(share,) for share in shares]):
            wider = wider.widened(theirs)
            for merge, state in zip(merges, found, strict=True):
                merge.add(state)
        if wider.differs(scaling):
            # States on different scales cannot be merged, so the round is done again.
            states = [carried(*each, scaling, wider) for each in zip(updaters, states, strict=True)]
            scaling = wider
            continue
        buffer, scaling = shares[-1].stop, wider
        states = finish_batch(
            setup, updaters, [merge.result() for merge in merges], scaling, epoch, buffer - 1
        )
        yield buffer, states, scaling


def _deal(setup: Setup, first: int) -> list[range]:
    """Each worker's buffers for the round that starts at this one."""
    plan, workers = setup.plan, setup.workers or 1
    each = int(np.clip(plan.buffers // (8 * workers), 1, 8))
    if setup.feed.decodes:  # A task decodes its first block from the start, so it should span several.
        spanning = 4 * max(setup.counts.block_rows.values()) // plan.buffer_rows
        each = max(each, min(spanning, plan.buffers // workers))
    last = min(plan.buffers, first + each * workers)
    if plan.accumulates:
        pieces = -(-plan.batch // plan.buffer_rows)
        last = min(last, (first // pieces + 1) * pieces)
    cuts = [first + worker * (last - first) // workers for worker in range(workers + 1)]
    return [range(low, high) for low, high in itertools.pairwise(cuts) if low < high]


def _share_of_round(
    setup: Setup,
    threads: int,
    updaters: Sequence[Updater],
    states: list[State],
    scaling: Scaling,
    epoch: int,
    span: tuple[float, float],
    buffers: range,
) -> tuple[list[State], Scaling]:
    """A worker's task. Every worker goes through the stretch of the schedule that the whole round stands for."""
    edges = np.linspace(*span, len(buffers) + 1).tolist()
    with Threads(threads) as pool:
        for step in local_rounds(setup, updaters, (buffers.start, states, scaling), epoch, pool, edges):
            _, states, scaling = step
    return states, scaling
