"""Taking learners through the rest of an epoch: on this machine, or dealt out to a cluster's workers."""

import contextlib
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np

from fastsgd.executors.cluster import Cluster
from fastsgd.executors.threads import Threads
from fastsgd.training.job import Job
from fastsgd.training.learner import Learner, Merge, State
from fastsgd.training.round import finish_batch, run_round
from fastsgd.transforms.scaling import Scaling

T = TypeVar("T")
# The buffer to go on from, the states, and the scaling.
Step = tuple[int, list[State], Scaling]


class Rounds(Protocol):
    def run(self, learners: Sequence[Learner], start: Step, epoch: int) -> Generator[Step, None, None]:
        """Where each round leaves the learners."""

    def near_data(self, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function that reads training rows, where they may be read."""


def _through(
    job: Job, learners: Sequence[Learner], start: Step, epoch: int, edges: Sequence[float], threads: Threads
) -> Generator[Step, None, None]:
    """Learn from consecutive buffers. The schedule runs between the `edges`, of which there is one more."""
    work, (first, states, scaling) = job.work, start
    del start
    buffers = range(first, first + len(edges) - 1)
    with contextlib.closing(job.feed.loads(work.plan, epoch, buffers)) as loads:
        for load, buffer, span in zip(loads, buffers, itertools.pairwise(edges), strict=True):
            states, scaling = run_round(work, learners, states, scaling, load, epoch, span, threads)
            if work.workers is None:
                states = finish_batch(work, learners, states, epoch, buffer)
            yield buffer + 1, states, scaling


class LocalRounds:
    def __init__(self, job: Job, threads: Threads) -> None:
        self._job, self._threads = job, threads

    def run(self, learners: Sequence[Learner], start: Step, epoch: int) -> Generator[Step, None, None]:
        work = self._job.work
        edges = [work.updates_before(epoch, buffer) for buffer in range(start[0], work.plan.buffers + 1)]
        return _through(self._job, learners, start, epoch, edges, self._threads)

    def near_data(self, function: Callable[..., T], *arguments: Any) -> T:
        return function(*arguments)


def _share_of_round(
    job: Job,
    threads: int,
    learners: Sequence[Learner],
    states: list[State],
    scaling: Scaling,
    epoch: int,
    span: tuple[float, float],
    buffers: range,
) -> tuple[list[State], Scaling]:
    """A worker's task. Every worker goes through the stretch of the schedule that the whole round stands for."""
    edges = np.linspace(*span, len(buffers) + 1).tolist()
    with Threads(threads) as pool:
        for step in _through(job, learners, (buffers.start, states, scaling), epoch, edges, pool):
            _, states, scaling = step
    return states, scaling


class ClusterRounds:
    """Each round gives every worker the same states and its own buffers, and merges what comes back in order."""

    def __init__(self, job: Job, cluster: Cluster, threads: int) -> None:
        self._job, self._cluster = job, cluster
        self._shared = cluster.share(job, threads)

    def near_data(self, function: Callable[..., T], *arguments: Any) -> T:
        return self._cluster.call(function, *arguments)

    def _deal(self, first: int) -> list[range]:
        """Each worker's buffers for the round that starts at this one."""
        plan, workers = self._job.work.plan, self._job.work.workers or 1
        each = int(np.clip(plan.buffers // (8 * workers), 1, 8))
        if (
            plan.route == "direct"
        ):  # A task decodes its first block from the start, so it should span several.
            each = max(
                each,
                min(
                    4 * max(self._job.survey.block_rows.values()) // plan.buffer_rows, plan.buffers // workers
                ),
            )
        last = min(plan.buffers, first + each * workers)
        if plan.accumulates:
            pieces = -(-plan.batch // plan.buffer_rows)
            last = min(last, (first // pieces + 1) * pieces)
        cuts = [first + worker * (last - first) // workers for worker in range(workers + 1)]
        return [range(low, high) for low, high in itertools.pairwise(cuts) if low < high]

    def run(self, learners: Sequence[Learner], start: Step, epoch: int) -> Generator[Step, None, None]:
        work, (buffer, states, scaling) = self._job.work, start
        del start
        while buffer < work.plan.buffers:
            shares = self._deal(buffer)
            span = work.updates_before(epoch, buffer), work.updates_before(epoch, shares[-1].stop)
            fresh = [replace(state.with_totals_cleared(), pending=np.zeros(0)) for state in states]
            sent = self._cluster.share(learners, fresh, scaling, epoch, span)
            results: Iterator[tuple[list[State], Scaling]] = self._cluster.map(
                _share_of_round, [self._shared, sent], [(share,) for share in shares]
            )
            merges, wider = [Merge(*each) for each in zip(learners, states, strict=True)], scaling
            for found, their_scaling in results:
                wider = wider.widened(their_scaling)
                for merge, state in zip(merges, found, strict=True):
                    merge.add(state)
            if (wider.scale != scaling.scale).any() or (wider.centre != scaling.centre).any():
                scaling = wider  # States on different scales cannot be merged, so the round is done again.
                continue
            buffer = shares[-1].stop
            states = finish_batch(work, learners, [merge.result() for merge in merges], epoch, buffer - 1)
            yield buffer, states, scaling
