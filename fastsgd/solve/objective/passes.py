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
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.objective.derivatives import Derivatives, Sketch
from fastsgd.solve.penalty import SlotFactors
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import BufferView, Feed
from fastsgd.stream.plan import Plan
from fastsgd.stream.selection import Selection

_SLICE_BYTES = 4_000_000


class Query(NamedTuple):
    """Where to measure an objective, and what of its curvature."""

    objective: Objective
    coordinates: Coordinates
    point: Floats
    sketch: Sketch | None
    width: float
    explores: bool  # whether to look for slots that have no coordinate, and for the penalty of each slot


@dataclass
class Answer:
    derivatives: Derivatives
    unknown: NDArray[np.bool_] | None
    claimed: SlotFactors

    @classmethod
    def blank(cls, query: Query) -> "Answer":
        derivatives = Derivatives.zeros(query.point, query.coordinates.dense, query.sketch)
        if not query.explores:
            return cls(derivatives, None, np.empty(0, np.float32))
        return cls(
            derivatives,
            query.coordinates.blank(),
            query.objective.penalty_factors.unclaimed(query.coordinates.slots),
        )

    def add(self, query: Query, rows: Rows) -> None:
        if len(self.claimed):
            query.objective.penalty_factors.claim(self.claimed, rows)
        for tile in query.coordinates.tiles(rows, query.point.shape[1], self.unknown):
            self.derivatives.add(tile, query.objective, query.point, query.sketch, query.width)

    def merge(self, other: "Answer") -> None:
        self.derivatives.merge(other.derivatives)
        if self.unknown is not None and other.unknown is not None:
            self.unknown |= other.unknown
            np.minimum(self.claimed, other.claimed, out=self.claimed)


@dataclass(frozen=True)
class FullPass:
    """The plan's lanes and `workers` fix the order of every sum, so the bits do not depend on the threads."""

    feed: Feed
    plan: Plan  # that does not shuffle
    selection: Selection
    workers: int
    threads: int

    def answers(self, queries: Sequence[Query], executor: Executor) -> list[Answer]:
        cuts = [worker * self.plan.buffers // self.workers for worker in range(self.workers + 1)]
        shares = [(range(low, high),) for low, high in itertools.pairwise(cuts) if low < high]
        results = executor.map(FullPass.read, [executor.share(self, queries)], shares)
        totals = next(results)
        for more in results:
            for total, answer in zip(totals, more, strict=True):
                total.merge(answer)
        for total in totals:
            total.derivatives.averaged()
        return totals

    def read(self, queries: Sequence[Query], buffers: range) -> list[Answer]:
        lanes = [[Answer.blank(query) for query in queries] for _ in range(self.plan.lanes)]
        step = max(64, int(_SLICE_BYTES / self.feed.row_bytes))

        def work(view: BufferView, lane: int) -> None:
            low, high = ((view.stop - view.start) * each // len(lanes) for each in (lane, lane + 1))
            for first in range(low, high, step):
                order = view.order(first, min(high, first + step))
                rows, kept = (
                    view.rows.slice(int(order[0]), int(order[-1]) + 1),
                    self.selection.training_rows(view, order),
                )
                rows = rows if len(kept) == len(order) else view.rows.take(kept)
                if pool.stop.is_set():
                    return
                for query, answer in zip(queries, lanes[lane], strict=True):
                    answer.add(query, rows)

        with (
            Threads(self.threads) as pool,
            contextlib.closing(self.feed.buffers(self.plan, 0, buffers)) as views,
        ):
            for view in views:
                list(pool.map(work, [], [(view, lane) for lane in range(len(lanes))]))
        for lane in lanes[1:]:
            for total, answer in zip(lanes[0], lane, strict=True):
                total.merge(answer)
        return lanes[0]
