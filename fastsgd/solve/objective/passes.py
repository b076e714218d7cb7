"""The derivatives of the objective over a whole feed: one pass in stored order, on threads or on a cluster."""

import contextlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.coordinates import Coordinates, Lookup
from fastsgd.solve.objective.derivatives import Derivatives, Sketch
from fastsgd.solve.objective.fixed import FixedSlots
from fastsgd.solve.objective.near_copies import NearCopies
from fastsgd.solve.objective.stretches import Stretches
from fastsgd.solve.problem import Problem
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import BufferView, Feed
from fastsgd.stream.order import Ranges
from fastsgd.stream.plan import ROW_OVERHEAD, Plan
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.ranges import Numbers
from fastsgd.stream.selection import Selection, draw_lots

_SLICE_BYTES = 4_000_000
_SEED = 0x5A4E_0F1B_77C3
_GOLDEN = (5**0.5 - 1) / 2
_LONG_RUN = 64  # rows
_BUFFER_BYTES = 16_000_000  # Stored order needs no room to mix rows in.


class Share(NamedTuple):
    """Runs of adjacent rows, spread evenly over the data; or without a `run`, single rows that are drawn by lot."""

    size: float
    run: int | None

    def pick(self, numbers: Numbers) -> NDArray[np.int64]:
        is_picked = (
            numbers // self.run * _GOLDEN % 1 < self.size
            if self.run
            else draw_lots(numbers, _SEED, self.size)
        )
        return np.flatnonzero(is_picked)

    def find_ranges(self, start: int, stop: int) -> Ranges:
        """Give ranges of these rows that cover the share. Short runs would cost more reads than they save."""
        if not self.run or self.run < _LONG_RUN:
            return np.array([start]), np.array([stop - start])
        firsts = np.arange(start // self.run * self.run, stop, self.run)
        firsts = firsts[self.pick(firsts)]
        starts = np.maximum(firsts, start)
        return starts, np.minimum(firsts + self.run, stop) - starts


class Query(NamedTuple):
    """Where to measure an objective, and what of its curvature."""

    objective: Objective
    coordinates: Coordinates
    point: Floats
    sketch: Sketch | None
    width: float
    hidden: NearCopies | Stretches | None = None  # to leave out
    share: Share | None = None  # of the rows, if not all are read
    fixed: FixedSlots | None = None

    def add(self, rows: Rows, numbers: Numbers, lookup: Lookup, answer: Derivatives) -> None:
        """Add these rows to the answer, given their numbers in the data and the lookup of their dictionary."""
        if self.share and len(picks := self.share.pick(numbers)) < len(rows):
            rows, numbers = rows.take(picks), numbers[picks]
        for span in self.coordinates.cut(rows, outputs := self.objective.outputs):
            placed = self.coordinates.place(some := rows.slice(span.start, span.stop), lookup)
            tile = self.coordinates.make_tile(placed, outputs)
            if self.hidden:
                is_shown = ~self.hidden.cover(tile, numbers[span.start : span.stop])
                answer.hidden += int(np.count_nonzero(~is_shown))
                tile = tile._replace(
                    weights=np.where(is_shown, tile.weights if len(tile.weights) else 1.0, 0.0)
                )
            offsets = self.fixed.score(some, placed.indices) if self.fixed else None
            answer.add(tile, self.objective, self.point, self.sketch, self.width, offsets)


@dataclass(frozen=True)
class FullPass:
    """The plan's lanes and `workers` fix the order of every sum, so the bits do not depend on the threads."""

    feed: Feed
    plan: Plan  # that does not shuffle
    selection: Selection
    workers: int
    threads: int
    buffers_bytes: int

    @classmethod
    def of(cls, problem: Problem, budget: Budget) -> "FullPass":
        feed, plan = problem.feed, problem.plan
        workers = plan.readers if plan.on_cluster else 1
        lanes = max(2, plan.lanes * plan.readers // workers)
        size = int(feed.rows * (feed.row_bytes + ROW_OVERHEAD) / workers) + 10**6
        if not feed.in_memory:
            size = min(
                size, budget.buffer_bytes() // 4, _BUFFER_BYTES * (lanes // 2) * (1 + problem.features.hashed)
            )
        stored = Plan.make(feed.route, feed.rows, feed.row_bytes, size, 1, lanes, False, 0)
        return cls(feed, stored, problem.selection, workers, budget.threads, 2 * size * (not feed.in_memory))

    def answer(self, queries: Sequence[Query], executor: Executor) -> list[Derivatives]:
        cuts = [worker * self.plan.buffers // self.workers for worker in range(self.workers + 1)]
        shares = [(range(low, high),) for low, high in itertools.pairwise(cuts) if low < high]
        results = executor.map(FullPass.read, [executor.share(self, queries)], shares)
        totals = next(results)
        for more in results:
            for total, answer in zip(totals, more, strict=True):
                total.merge(answer)
        return [total.averaged() for total in totals]

    def read(self, queries: Sequence[Query], buffers: range) -> list[Derivatives]:
        lanes = [
            [Derivatives.zeros(query.point, query.coordinates.dense, query.sketch) for query in queries]
            for _ in range(self.plan.lanes)
        ]

        def work(view: BufferView, lookups: list[Lookup], lane: int) -> None:
            low, high = ((view.stop - view.start) * each // len(lanes) for each in (lane, lane + 1))
            row_bytes = max(self.feed.row_bytes, view.rows.indices.nbytes / len(view.rows))
            step = max(64, int(_SLICE_BYTES / row_bytes))
            for first in range(low, high, step):
                order = view.order(first, min(high, first + step))
                rows = view.rows.slice(int(order[0]), int(order[-1]) + 1)
                kept = self.selection.training_rows(view, order)
                rows = rows if len(kept) == len(order) else view.rows.take(kept)
                if pool.stop.is_set():
                    return
                for query, lookup, answer in zip(queries, lookups, lanes[lane], strict=True):
                    query.add(
                        rows, view.numbers(kept if query.hidden or query.share else kept[:0]), lookup, answer
                    )
            for answer in lanes[lane]:
                answer.settle()

        # Finding each non-zero's slot once costs less than making a dictionary, and several times more.
        merged = len(queries) > 1 or len(queries[0].coordinates.scaling.dense_slots) > 0
        share, slots, lookups = queries[0].share if len(queries) == 1 else None, None, []
        everything = self.feed.everything(self.plan, merged, buffers, share.find_ranges if share else None)
        with (
            Threads(self.threads) as pool,
            contextlib.closing(everything) as views,
        ):
            for view in filter(lambda view: len(view.rows), views):
                if view.rows.slots is not slots:
                    slots, lookups = (
                        view.rows.slots,
                        [query.coordinates.look_up(view.rows) for query in queries],
                    )
                list(pool.map(work, [], [(view, lookups, lane) for lane in range(len(lanes))]))
        for lane in lanes[1:]:
            for total, answer in zip(lanes[0], lane, strict=True):
                total.merge(answer)
        return lanes[0]
