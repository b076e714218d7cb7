"""The rounds of an epoch, on one thread, many, or a cluster.

In a round every reader takes its own buffers, and its lanes split each one. A lane learns on a copy of the weights
that its rows use, and at the end of the round the states become the mean of the lanes.
"""

import contextlib
import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from typing import Any

import numpy as np

from fastsgd.core.signals import uninterrupted
from fastsgd.solve.problem import Problem
from fastsgd.solve.sgd.lane import run_lane
from fastsgd.solve.sgd.state import State
from fastsgd.solve.sgd.updater import Updater
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import BufferView
from fastsgd.stream.reading.pipeline import Prompted

Lanes = list[list[State]]  # for each trial, what each lane has learned
Span = tuple[float, float]  # of the schedule, in updates


def run_rounds(
    problem: Problem,
    shared: Any,
    trials: Sequence[int],
    states: Sequence[State],
    epoch: int,
    done: int,
    executor: Executor,
) -> Generator[int, None, None]:
    """Take these trials' states through the rest of an epoch, of which `done` buffers are learned.

    After each round it yields how many are. `shared` is the problem and a reader's threads, as the executor has them.
    """
    plan, rounds = problem.plan, problem.plan.deal_rounds(done)
    with contextlib.ExitStack() as stack:
        # A thread goes on reading from round to round. A worker's task may run anywhere, so it opens its own.
        readers: list[tuple[Any, ...]] = [()] * plan.readers
        if isinstance(executor, Threads):
            parts = (range(first.start, last.stop) for first, last in zip(rounds[0], rounds[-1], strict=True))
            opened = (problem.feed.buffers(plan, epoch, own) for own in parts)
            # Merging slots takes long enough for a reader to go on with its next buffer meanwhile.
            goes_on = plan.reads_locally and problem.features.hashed
            views = [
                stack.enter_context(contextlib.closing(Prompted(own) if goes_on else own)) for own in opened
            ]
            # It stops before the views are closed.
            executor = pool = stack.enter_context(Threads(executor.count))
            readers = [(own, pool.inline() if plan.reads_locally else pool) for own in views]
        for shares in rounds:
            before, done = done, done + sum(map(len, shares))
            span = _count_updates(problem, epoch, before), _count_updates(problem, epoch, done)
            tasks = [(share, *reader) for share, reader in zip(shares, readers, strict=False)]
            found = list(
                executor.map(_learn_share, [shared, executor.share(trials, states, epoch, span)], tasks)
            )
            # The states change in place, so no checkpoint may be saved until the caller knows how far they are.
            with uninterrupted():
                for at, state, *lanes in zip(trials, states, *found, strict=True):
                    _merge(problem, problem.trials[at].updater, state, list(itertools.chain(*lanes)), span)
                    _finish_batch(problem, problem.trials[at].updater, state, epoch, done)
                del found, lanes
                yield done


def _learn_share(
    problem: Problem,
    threads: int,
    trials: Sequence[int],
    states: Sequence[State],
    epoch: int,
    span: Span,
    buffers: range,
    views: Iterator[BufferView] | None = None,
    pool: Threads | None = None,
) -> Lanes:
    """Learn from one reader's buffers. Every reader goes through the whole round's span of the schedule."""
    updaters = [problem.trials[at].updater for at in trials]
    with contextlib.ExitStack() as stack:
        views = views or stack.enter_context(
            contextlib.closing(problem.feed.buffers(problem.plan, epoch, buffers))
        )
        pool = pool or stack.enter_context(Threads(threads))
        if len(buffers) == 1:
            found = _learn_buffer(problem, updaters, states, next(views), epoch, span, pool)
            if isinstance(views, Prompted):
                views.prompt()
            return found
        own = [state.branch() for state in states]
        for part in itertools.pairwise(np.linspace(*span, len(buffers) + 1).tolist()):
            if pool.stop.is_set():
                break
            found = _learn_buffer(problem, updaters, own, next(views), epoch, part, pool)
            for updater, state, lanes in zip(updaters, own, found, strict=True):
                _merge(problem, updater, state, lanes, part)
        return [[state.narrowed(before)] for state, before in zip(own, states, strict=True)]


def _learn_buffer(
    problem: Problem,
    updaters: Sequence[Updater],
    states: Sequence[State],
    view: BufferView,
    epoch: int,
    span: Span,
    pool: Threads,
) -> Lanes:
    plan, rows, batch = problem.plan, view.stop - view.start, updaters[0].batch
    batches = -(-rows // batch)
    lanes = min(plan.lanes, batches)
    cuts = [min(rows, lane * batches // lanes * batch) for lane in range(lanes + 1)]

    def learn(updater: Updater, state: State, lane: int) -> State:
        order = problem.selection.keep(view, view.order(cuts[lane], cuts[lane + 1]), epoch)
        updates = np.linspace(*span, -(-len(order) // batch), endpoint=False)
        steps = (
            0 * updates
            if plan.accumulates
            else updater.steps(updates, _count_updates(problem, problem.epochs, 0))
        )
        small = state.fork(updater, view, plan.accumulates)
        run_lane(updater, small, view, order, steps, pool.stop)
        small.far *= not epoch  # Every epoch meets the same far cells.
        return small

    tasks = [(*trial, lane) for trial in zip(updaters, states, strict=True) for lane in range(lanes)]
    done = list(pool.map(learn, [], tasks))
    return [done[first : first + lanes] for first in range(0, len(done), lanes)]


def _merge(problem: Problem, updater: Updater, state: State, lanes: Sequence[State], span: Span) -> None:
    [step] = updater.steps(np.array([sum(span) / 2]), _count_updates(problem, problem.epochs, 0))
    state.absorb(updater, lanes, problem.most_slots, float(step))


def _count_updates(problem: Problem, epoch: int, buffer: int) -> float:
    """Count the updates that come before a buffer, over the rows that the selection keeps."""
    plan = problem.plan
    an_epoch = plan.batches if plan.accumulates else math.ceil(problem.rows / plan.batch)
    return (epoch + -(-plan.start(buffer) // plan.batch) / plan.batches) * an_epoch


def _finish_batch(problem: Problem, updater: Updater, state: State, epoch: int, done: int) -> None:
    """If the buffers done complete a batch whose gradient was being summed, make its update."""
    plan, stop = problem.plan, problem.plan.start(done)
    if plan.accumulates and (stop % plan.batch == 0 or stop == plan.rows):
        update = np.array([epoch * plan.batches + (stop - 1) // plan.batch], float)
        state.apply_pending(updater, float(updater.steps(update, problem.epochs * plan.batches)[0]))
