"""The accumulator of a two-class evaluation."""

import copy
from typing import Any, Self

from numpy.typing import ArrayLike

from fastsgd.core.errors import DataError
from fastsgd.core.pickles import Picklable
from fastsgd.core.resources import DEFAULT_MEMORY, Memory, PathLike, Resources
from fastsgd.metrics.checks import (
    ScoredRows,
    check_alike,
    check_count,
    check_kind,
    check_rows,
    check_threshold,
)
from fastsgd.metrics.group_keys import group_columns
from fastsgd.metrics.grouped import GroupTallies
from fastsgd.metrics.limits import DEFAULT_BINS, Limits
from fastsgd.metrics.report import Report
from fastsgd.metrics.spill import Spill
from fastsgd.metrics.tally import Tally
from fastsgd.metrics.tally_builder import ScoreBuffer, TallyBuilder

_SOME_GROUPED = "Some rows have groups and some have none. Give groups= with every update, or with none."


class BinaryMetrics(Picklable):
    """Evaluate any model's scores in one pass, in bounded memory.

    `scores` says what they are: "logit", "probability", or "score" for a ranking only. A score at or above
    `threshold` (by default 0.5 for probabilities, else 0) is a positive prediction. All is exact while there
    are at most `max_bins` distinct scores; past that, close scores share a bin and the report bounds the
    error, or with `exact=True` they spill to `temp_dir`. `max_bins` is lowered if need be to fit `memory`.

    >>> metrics = BinaryMetrics("probability")
    >>> metrics.update([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
    >>> metrics.result().roc_auc
    0.75
    """

    _groups: GroupTallies | None = None

    def __init__(
        self,
        scores: str,
        *,
        threshold: float | None = None,
        max_bins: int = DEFAULT_BINS,
        exact: bool = False,
        memory: Memory = DEFAULT_MEMORY,
        temp_dir: PathLike | None = None,
    ) -> None:
        resources = Resources.resolve(memory, temp_dir=temp_dir)
        self._budget, max_bins = resources.memory, check_count("max_bins", max_bins, 2)
        limits = Limits.within(resources.memory, max_bins, resources.threads)
        self._start(scores, threshold, max_bins, limits, Spill(resources.temp_dir) if exact else None)

    @classmethod
    def _within(
        cls,
        scores: str,
        budget_bytes: int,
        *,
        threshold: float | None = None,
        exact: bool = False,
        temp_dir: str | None = None,
        spill: Spill | None = None,
        threads: int = 1,
    ) -> Self:
        """An accumulator for a share of a larger budget, however small."""
        metrics = cls.__new__(cls)
        metrics._budget = int(budget_bytes)
        spill = (spill or Spill(temp_dir)) if exact else None
        metrics._start(
            scores, threshold, DEFAULT_BINS, Limits.within(int(budget_bytes), threads=threads), spill
        )
        return metrics

    def _start(
        self, scores: str, threshold: float | None, max_bins: int, limits: Limits, spill: Spill | None
    ) -> None:
        threshold = check_threshold(threshold, check_kind(scores))
        self._settings: dict[str, Any] = {
            "scores": scores,
            "threshold": threshold,
            "max_bins": max_bins,
            "exact": bool(spill),
        }
        self._builder = TallyBuilder(scores, threshold, limits, spill)
        self._negative: int | None = None
        self._tally, self._waiting = Tally(), ScoreBuffer(limits.waiting_rows)

    def update(
        self,
        y_true: ArrayLike,
        y_score: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: Any = None,
    ) -> None:
        """Add rows. Labels are 0/1, -1/+1 or booleans. Bad input raises `DataError` and adds nothing.

        `groups` is a column, or a dict or table of several, and gives the report a part for each value.
        """
        rows, negative = check_rows(y_true, y_score, sample_weight, self._builder.kind, self._negative)
        if groups is None:
            self._check_ungrouped(len(rows.scores))
            self._add(rows)
        else:
            draft, tallies = self._grouped_draft()
            draft._groups = tallies.with_rows(rows, group_columns(groups, len(rows.scores)))
            draft._add(rows)
            self.__dict__ = draft.__dict__
        self._negative = negative

    def merge(self, other: "BinaryMetrics") -> Self:
        """Add all of `other`'s rows to this accumulator, and return it. `other` stays usable."""
        check_alike(self, other)
        other._settle()
        if other._groups is None:
            self._check_ungrouped(other._tally.rows)
            draft = self._draft()
        else:
            draft, tallies = self._grouped_draft()
            draft._groups = tallies.plus(other._groups)
        draft._tally = draft._builder.plus(draft._tally, other._tally)
        self.__dict__ = draft.__dict__
        return self

    def result(self) -> Report:
        """The report on all rows so far. More may be added afterwards."""
        self._settle()
        if self._groups is not None:
            self._groups.settle()
        self._builder.start_afresh()
        report = Report(self._finished(), self._builder.kind, self._builder.threshold)
        if self._groups is not None:
            report.groups = self._groups.reports()
        return report

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self._settings.items())
        return f"<BinaryMetrics of {self._tally.rows + self._waiting.count:,} rows, {settings}>"

    def __getstate__(self) -> dict[str, Any]:
        self._settle()
        return {**self.__dict__, "_waiting": ScoreBuffer(self._waiting.capacity)}

    def _draft(self) -> Self:
        """A cheap copy to update, which then replaces this accumulator or is dropped."""
        draft = type(self).__new__(type(self))
        draft.__dict__.update(self.__dict__, _waiting=copy.copy(self._waiting))
        return draft

    def _grouped_draft(self) -> tuple[Self, GroupTallies]:
        """A draft and its groups. With the first groups, the overall tally gives up half of the budget."""
        draft = self._draft()
        if self._groups is not None:
            return draft, self._groups
        if self._tally.rows + self._waiting.count:
            raise DataError(_SOME_GROUPED)
        half, builder, max_bins = self._budget // 2, self._builder, self._settings["max_bins"]
        draft._start(builder.kind, builder.threshold, max_bins, Limits.within(half, max_bins), builder.spill)
        return draft, GroupTallies(draft._builder, half)

    def _check_ungrouped(self, rows: int) -> None:
        if rows and self._groups is not None:
            raise DataError(_SOME_GROUPED)

    def _add(self, rows: ScoredRows) -> None:
        if not len(rows.scores):
            return
        if 2 * len(rows.scores) > self._waiting.capacity:
            self._tally = self._builder.with_rows(self._tally, rows)
            return
        if not self._waiting.has_room_for(rows):
            self._settle()
        self._waiting.append(rows)

    def _settle(self) -> None:
        if self._waiting.count:
            tally = self._builder.with_rows(self._tally, self._waiting.rows())
            self._tally, self._waiting = tally, ScoreBuffer(self._waiting.capacity)

    def _finished(self) -> Tally:
        self._settle()
        self._tally = self._builder.finished(self._tally)
        return self._tally
