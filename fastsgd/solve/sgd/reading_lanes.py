"""The rounds of an epoch in which every lane reads its own rows.

A buffer is then learned from by the core that filled it, while it is still in that core's cache, and no thread
waits for another until the round ends.
"""

import contextlib
import itertools
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

from fastsgd.features.scaling.dense import Scaling
from fastsgd.solve.base import Setup
from fastsgd.solve.sgd.far import carried
from fastsgd.solve.sgd.round import Step, run_round, updates_before
from fastsgd.solve.sgd.state import Merge, State, Updater
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import BufferView


def lane_rounds(
    setup: Setup, updaters: Sequence[Updater], start: Step, epoch: int, threads: int
) -> Generator[Step, None, None]:
    """Each lane has an equal part of the epoch's buffers. A step counts those that all have learned from."""
    done, states, scaling = start
    del start
    plan, alone = setup.plan, replace(setup, plan=replace(setup.plan, lanes=1))
    each = plan.buffers // plan.lanes
    with contextlib.ExitStack() as stack:
        parts = (range(lane * each + done // plan.lanes, (lane + 1) * each) for lane in range(plan.lanes))
        views = [
            stack.enter_context(contextlib.closing(setup.feed.buffers(plan, epoch, own))) for own in parts
        ]
        pool = stack.enter_context(Threads(threads))  # It stops the lanes before their views are closed.

        def task(
            states: list[State], scaling: Scaling, edges: list[float], own: Iterator[BufferView]
        ) -> tuple[list[State], Scaling]:
            states = [state.with_totals_cleared() for state in states]
            for span in itertools.pairwise(edges):
                if not pool.stop.is_set():
                    states, scaling = run_round(
                        alone, updaters, states, scaling, next(own), epoch, span, pool.inline()
                    )
            return states, scaling

        while done < plan.buffers:
            first, done = done, min(plan.buffers, done + plan.lane_buffers * plan.lanes)
            edges = [updates_before(setup, epoch, at) for at in range(first, done + 1, plan.lanes)]
            found = list(pool.map(task, [(states, scaling, edges)], [(own,) for own in views]))
            states, scaling = _merged(updaters, states, scaling, found)
            del found
            yield done, states, scaling


def _merged(
    updaters: Sequence[Updater],
    before: list[State],
    scaling: Scaling,
    lanes: list[tuple[list[State], Scaling]],
) -> tuple[list[State], Scaling]:
    """The mean of the lanes, on the widest of their scales."""
    for _, own in lanes:
        scaling = scaling.widened(own)
    merges = [Merge(*each) for each in zip(updaters, before, strict=True)]
    for states, own in lanes:
        for merge, updater, state in zip(merges, updaters, states, strict=True):
            merge.add(carried(updater, state, own, scaling) if scaling.differs(own) else state)
    return [merge.result() for merge in merges], scaling
