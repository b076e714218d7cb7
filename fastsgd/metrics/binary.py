"""The accumulator of a two-class evaluation."""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

from numpy.typing import ArrayLike

from fastsgd.errors import DataError, quoted
from fastsgd.metrics.checks import Scored, check_count, check_kind, check_rows, check_threshold
from fastsgd.metrics.limits import DEFAULT_BINS, Limits
from fastsgd.metrics.report import Report
from fastsgd.metrics.tally import Tally
from fastsgd.metrics.waiting import Waiting
from fastsgd.resources import DEFAULT_MEMORY, Memory, PathLike, Resources

_LANE_ROWS = 1 << 20  # Fewer rows than this are not worth a thread and a table of their own.


class BinaryMetrics:
    """Evaluate any model's scores in one pass, in bounded memory.

    `scores` says what they are: "logit", "probability", or "score" for a ranking only. A score at or above
    `threshold` (by default 0.5 for probabilities, else 0) is a positive prediction. All is exact while there
    are at most `max_bins` distinct scores; past that, close scores share a bin and the report bounds the
    error. `max_bins` is lowered if need be to fit `memory`.

    >>> metrics = BinaryMetrics("probability")
    >>> metrics.update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> metrics.result().roc_auc
    0.75
    """

    def __init__(
        self,
        scores: str,
        *,
        threshold: float | None = None,
        max_bins: int = DEFAULT_BINS,
        memory: Memory = DEFAULT_MEMORY,
        temp_dir: PathLike | None = None,
    ) -> None:
        resources = Resources.resolve(memory, temp_dir=temp_dir)
        max_bins = check_count("max_bins", max_bins, 2)
        self._start(scores, threshold, max_bins, resources)

    @classmethod
    def _within(
        cls,
        scores: str,
        budget_bytes: int,
        *,
        threshold: float | None = None,
        exact: bool = False,
        temp_dir: str | None = None,
    ) -> Self:
        """An accumulator for a share of a larger budget, however small. It starts no threads."""
        if exact:
            raise NotImplementedError("Exact metrics past max_bins are not available.")
        metrics = cls.__new__(cls)
        metrics._start(scores, threshold, DEFAULT_BINS, Resources(int(budget_bytes), 1, temp_dir))
        return metrics

    def _start(self, scores: str, threshold: float | None, max_bins: int, resources: Resources) -> None:
        self._kind = check_kind(scores)
        self._threshold = check_threshold(threshold, scores)
        self._max_bins = max_bins
        self._limits = Limits.within(resources.memory, max_bins, resources.threads)
        self._negative: int | None = None
        self._tally, self._waiting = Tally(), Waiting(self._limits.waiting_rows)

    def update(self, y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None = None) -> None:
        """Add rows. Labels are 0/1, -1/+1 or booleans. Bad input raises `DataError` and adds nothing."""
        rows, negative = check_rows(y_true, y_score, sample_weight, self._kind, self._negative)
        self._add(rows)
        self._negative = negative

    def merge(self, other: "BinaryMetrics") -> Self:
        """Add all of `other`'s rows to this accumulator, and return it. `other` stays usable."""
        self._check_alike(other)
        other._settle()
        self._tally = self._tally.plus(other._tally, self._limits.max_bins)
        return self

    def result(self) -> Report:
        """The report on all rows so far. More may be added afterwards."""
        self._settle()
        return Report(self._tally, self._kind, self._threshold)

    def __repr__(self) -> str:
        rows = self._tally.rows + self._waiting.count
        return f"<BinaryMetrics of {rows:,} rows, scores={self._kind!r}, threshold={self._threshold!r}>"

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return {**self.__dict__, "_waiting": Waiting(self._limits.waiting_rows)}

    def _settings(self) -> dict[str, Any]:
        return {"scores": self._kind, "threshold": self._threshold, "max_bins": self._max_bins}

    def _check_alike(self, other: object) -> None:
        if not isinstance(other, BinaryMetrics):
            raise DataError(f"Only a BinaryMetrics can be merged into one, not a {type(other).__name__}.")
        for (name, mine), theirs in zip(self._settings().items(), other._settings().values(), strict=True):
            if mine != theirs:
                raise DataError(
                    f"Cannot merge accumulators that differ in {name}: {quoted(mine)} and {quoted(theirs)}. "
                    "Make both with the same settings."
                )

    def _add(self, rows: Scored) -> None:
        if not len(rows.scores):
            return
        if 2 * len(rows.scores) > self._limits.waiting_rows:
            self._tally = self._with(rows)
            return
        if not self._waiting.has_room_for(rows):
            self._settle()
        self._waiting.append(rows)

    def _settle(self) -> None:
        if self._waiting.count:
            self._tally, self._waiting = self._with(self._waiting.rows()), Waiting(self._limits.waiting_rows)

    def _with(self, rows: Scored) -> Tally:
        """The tally with `rows` added. The accumulator is untouched, so an interruption loses nothing."""
        count, limits, tally = len(rows.scores), self._limits, self._tally
        lanes = max(1, min(limits.lanes, count // _LANE_ROWS))
        rounds = math.ceil(count / (lanes * limits.batch_rows(rows.weights is not None)))
        size = math.ceil(count / (lanes * rounds))

        def tally_from(start: int) -> Tally:
            batch = rows.take(slice(start, start + size))
            return Tally.of(batch, self._kind, self._threshold, tally.bins.shift, limits.max_bins)

        for first in range(0, count, lanes * size):
            if lanes == 1:
                parts = [tally_from(first)]
            else:
                with ThreadPoolExecutor(lanes) as pool:
                    parts = list(pool.map(tally_from, range(first, first + lanes * size, size)))
            while parts:
                tally = tally.plus(parts.pop(), limits.max_bins)
        return tally
