"""Adding rows and tallies within limits: by merging close scores, or by spilling to disk."""

import functools
import math
import sys
from dataclasses import dataclass, replace

import numpy as np

from fastsgd.core.pool import Pool, shared_map
from fastsgd.metrics.bins import Bins
from fastsgd.metrics.checks import ScoredRows
from fastsgd.metrics.counting import LEAST_ROWS, counted
from fastsgd.metrics.limits import Limits
from fastsgd.metrics.runs import SortedRun, compacted, merge_runs
from fastsgd.metrics.spill import Spill
from fastsgd.metrics.tally import PlainRows, Tally

_LANE_ROWS = 1 << 20  # Fewer rows than this are not worth a thread and a table of their own.
_PIECE_ROWS = 1 << 18
_MOST_WINDOW = 1 << 17  # Merging more records at once falls out of the cache.


@dataclass(frozen=True)
class TallyBuilder:
    """Each method returns a new tally, so an error or an interruption loses nothing."""

    kind: str
    threshold: float
    limits: Limits
    spill: Spill | None  # Given for exact metrics.

    def with_rows(self, tally: Tally, rows: ScoredRows) -> Tally:
        count, most = len(rows.scores), self.limits.lanes * self.limits.batch_rows(rows.weights is not None)
        size = math.ceil(count / math.ceil(count / most))
        for start in range(0, count, size):
            batch = rows.take(slice(start, start + size))
            tally = self._with_counted(tally, batch) or self._with_sorted(tally, batch)
        return tally

    def _with_counted(self, tally: Tally, scored: ScoredRows) -> Tally | None:
        max_bins = self.limits.max_bins
        if self.spill or len(scored.scores) < (LEAST_ROWS if tally.bins.shift else max(LEAST_ROWS, max_bins)):
            return None
        rows = PlainRows.of(scored)
        lanes = max(1, min(self.limits.threads, len(rows.scores) // _PIECE_ROWS))
        with Pool(lanes) as pool:
            map_lanes = functools.partial(shared_map, pool, lanes)
            if (bins := counted(tally.bins, *rows[:3], max_bins, lanes, map_lanes)) is None:
                return None
            pieces = [scored.take(slice(at, at + _PIECE_ROWS)) for at in range(0, rows.given, _PIECE_ROWS)]
            parts = map_lanes(
                lambda piece: Tally.unranked(PlainRows.of(piece), self.kind, self.threshold), pieces
            )
            return functools.reduce(self.plus, parts, replace(tally, bins=bins))

    def _with_sorted(self, tally: Tally, rows: ScoredRows) -> Tally:
        count, most = len(rows.scores), self.limits.batch_rows(rows.weights is not None)
        if self.spill:
            lanes, most, max_bins = 1, min(most, self.limits.exact_rows), sys.maxsize
        else:
            lanes, max_bins = max(1, min(self.limits.lanes, count // _LANE_ROWS)), self.limits.max_bins
        size = math.ceil(count / (lanes * math.ceil(count / (lanes * most))))

        def tally_from(start: int) -> Tally:
            batch = rows.take(slice(start, start + size))
            return Tally.of(batch, self.kind, self.threshold, tally.bins.shift, max_bins)

        for first in range(0, count, lanes * size):
            with Pool(lanes) as pool:
                parts = list(shared_map(pool, lanes, tally_from, range(first, first + lanes * size, size)))
            while parts:
                tally = self.plus(tally, parts.pop())
        return tally

    def plus(self, tally: Tally, other: Tally) -> Tally:
        if not self.spill:
            return tally.plus(other, self.limits.max_bins)
        total = tally.plus(other, sys.maxsize)
        if len(total.bins.table) > self.limits.max_bins:
            total = self._spilled(total, self.spill)
        if len(total.runs) > len(tally.runs):
            total = replace(total, runs=compacted(total.runs, self.spill.file(), self._window))
        return total

    def finished(self, tally: Tally) -> Tally:
        """The same tally with its scores in one sorted table or one run, as a report needs them."""
        if not self.spill or not tally.runs:
            return tally
        if len(tally.bins.table):
            tally = self._spilled(tally, self.spill)
        if len(tally.runs) == 1:
            return tally
        return replace(tally, runs=(merge_runs(tally.runs, self.spill.file(), self._window),))

    def start_afresh(self) -> None:
        """Call before `finished`, so that the disk space of the runs it merges is given back."""
        if self.spill:
            self.spill.start_afresh()

    @property
    def _window(self) -> int:
        return min(self.limits.exact_rows, _MOST_WINDOW)

    @staticmethod
    def _spilled(tally: Tally, spill: Spill) -> Tally:
        return replace(tally, bins=Bins(), runs=(*tally.runs, SortedRun.of(tally.bins, spill.file())))


class ScoreBuffer:
    """Rows from small updates, held until they are worth sorting: up to `capacity`, whose scores have one type."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._buffer = ScoredRows(np.empty(0, bool), np.empty(0), None)
        self.count = 0

    def has_room_for(self, rows: ScoredRows) -> bool:
        alike = not self.count or rows.scores.dtype == self._buffer.scores.dtype
        return alike and self.count + len(rows.scores) <= self.capacity

    def append(self, rows: ScoredRows) -> None:
        start, stop = self.count, self.count + len(rows.scores)
        labels, scores, weights = self._buffer
        if stop > len(scores):
            size = min(self.capacity, max(2 * stop, 64))
            labels = _grown(labels[:start], size, labels.dtype)
            scores = _grown(scores[:start], size, rows.scores.dtype)
            weights = None if weights is None else _grown(weights[:start], size, weights.dtype)
        if weights is None and rows.weights is not None:
            weights = np.ones(len(scores))
        # A zero of their own type spares booleans a cast to integers.
        np.greater(rows.labels, rows.labels.dtype.type(0), out=labels[start:stop])
        scores[start:stop] = rows.scores
        if weights is not None:
            weights[start:stop] = 1.0 if rows.weights is None else rows.weights
        self._buffer, self.count = ScoredRows(labels, scores, weights), stop

    def rows(self) -> ScoredRows:
        return self._buffer.take(slice(self.count))


def _grown(values: np.ndarray, size: int, dtype: np.dtype) -> np.ndarray:
    grown = np.empty(size, dtype)
    grown[: len(values)] = values
    return grown
