"""The accumulator of an evaluation with more than two classes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastsgd.core.errors import DataError, SettingError, option
from fastsgd.core.resources import format_bytes
from fastsgd.metrics.binary import BinaryMetrics
from fastsgd.metrics.checks import (
    ScoredRows,
    check_alike,
    check_length,
    check_range,
    check_scores,
    check_weights,
    column,
)
from fastsgd.metrics.class_grid import ClassGrid
from fastsgd.metrics.class_odds import log_totals, softmax_log_odds
from fastsgd.metrics.multiclass_report import MulticlassReport
from fastsgd.metrics.outcomes import UNKNOWN, Outcomes
from fastsgd.metrics.report import Report
from fastsgd.metrics.spill import Spill

_MOST_SORTED = 100  # classes
_LEAST_CLASS_BYTES = 16_000
_LEAST_PAIRS, _PAIR_BYTES = 1 << 20, 200
_STEP_CELLS = 1 << 17, 1 << 20  # scores that are worked on at a time
_CELL_BYTES = 96  # of the budget, for each of those


class SortedClasses:
    """An accumulator for each class against the rest, in an even share of the budget."""

    def __init__(self, classes: int, kind: str, budget: int, exact: bool, temp_dir: str | None) -> None:
        if exact and budget < classes * _LEAST_CLASS_BYTES:
            raise SettingError(
                f"Exact metrics of {classes:,} classes need {format_bytes(2 * classes * _LEAST_CLASS_BYTES)}. "
                f"Raise {option('memory')}, or leave out {option('exact', True)}."
            )
        spill, share = Spill(temp_dir), max(budget // classes, _LEAST_CLASS_BYTES)
        self._metrics = [BinaryMetrics._within(kind, share, exact=exact, spill=spill) for _ in range(classes)]

    def add(self, actual: np.ndarray, scores: np.ndarray, weights: np.ndarray | None) -> None:
        for at, metrics in enumerate(self._metrics):
            metrics._add(ScoredRows(actual == at, scores[:, at], weights))

    def merge(self, other: "SortedClasses") -> None:
        for mine, theirs in zip(self._metrics, other._metrics, strict=True):
            mine.merge(theirs)

    def reports(self, names: Sequence[Any], outcomes: Outcomes) -> Mapping[Any, Report]:
        builder, reports = self._metrics[0]._builder, {}
        builder.start_afresh()
        for name, metrics, cells in zip(names, self._metrics, outcomes.against_rest(), strict=True):
            report = Report(replace(metrics._finished(), outcomes=cells), builder.kind, None)
            reports[name] = report._annotated(classes=("the rest", name))
        return reports


class MulticlassMetrics:
    """The prediction is the class of the highest score, the first in a tie.

    Each class is also ranked against the rest by its own score. `scores` is as for two classes, or "softmax"
    for margins whose softmax gives the probabilities.
    """

    def __init__(
        self,
        classes: Sequence[Any],
        scores: str,
        budget_bytes: int,
        *,
        exact: bool = False,
        temp_dir: str | None = None,
    ) -> None:
        self._classes = [name.item() if isinstance(name, np.generic) else name for name in classes]
        count, budget = len(self._classes), int(budget_bytes)
        if count < 2 or len(set(self._classes)) < count:
            raise SettingError("Give two or more classes, each once.")
        self._settings = {"classes": self._classes, "scores": scores, "exact": bool(exact)}
        self._softmax, self._kind = scores == "softmax", "logit" if scores == "softmax" else scores
        self._ranking: Any = (
            SortedClasses(count, self._kind, budget, exact, temp_dir)
            if exact or count <= _MOST_SORTED
            else ClassGrid(count, self._kind, budget)
        )
        self._step = int(np.clip(budget // _CELL_BYTES, *_STEP_CELLS)) // count + 1
        self._most_pairs = max(_LEAST_PAIRS, budget // _PAIR_BYTES)
        self._outcomes = Outcomes.of(np.empty(0, np.int64), np.empty(0, np.int64), np.empty((0, count)), None)
        self._loss = 0.0 if self._kind == "logit" else np.nan

    def update(
        self, class_index: ArrayLike, margins: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> None:
        """Add rows: each one's position in `classes`, or -1 for another class, and its score for every class."""
        rows = self._check(class_index, margins, sample_weight)
        for start in range(0, len(rows.labels), self._step):
            actual, scores, weights = rows.take(slice(start, start + self._step))
            actual, scores = actual.astype(np.int64), np.asarray(scores, np.float64)
            predicted = scores.argmax(axis=1)
            ranked = softmax_log_odds(scores, predicted) if self._softmax else scores
            self._ranking.add(actual, ranked, weights)
            self._outcomes = self._outcomes.plus(
                Outcomes.of(actual, predicted, scores, weights), self._most_pairs
            )
            if self._kind == "logit":
                losses = np.logaddexp(0, -ranked[np.arange(len(actual)), actual])
                losses += 0 if self._softmax else log_totals(ranked)
                self._loss += float(
                    (losses if weights is None else losses * weights)[actual != UNKNOWN].sum()
                )

    def merge(self, other: "MulticlassMetrics") -> Self:
        """Add all of `other`'s rows to this accumulator, and return it. `other` stays usable."""
        check_alike(self, other)
        self._ranking.merge(other._ranking)
        self._outcomes = self._outcomes.plus(other._outcomes, self._most_pairs)
        self._loss += other._loss
        return self

    def result(self, unknown_classes: int = 1) -> MulticlassReport:
        """Report on all rows so far. Any rows of other classes were of this many different ones."""
        outcomes = self._outcomes.merged(self._most_pairs)
        reports = self._ranking.reports(self._classes, outcomes)
        return MulticlassReport(outcomes, reports, self._loss, unknown_classes if outcomes.unknown else 0)

    def _check(self, class_index: Any, margins: Any, sample_weight: Any) -> ScoredRows:
        actual, scores, count = column("class_index", class_index), np.asarray(margins), len(self._classes)
        if scores.ndim != 2 or scores.shape[1] != count or scores.dtype.kind not in "iuf":
            raise DataError(
                f"The scores have shape {scores.shape}. Give a number for each of {count} classes."
            )
        check_length("margins", scores, len(actual))
        remedy = f"A class is given by its position, a whole number from 0 to {count - 1}."
        if len(actual) and actual.dtype.kind == "f":
            raise DataError(f"class_index has type {actual.dtype}. {remedy}")
        check_range("class_index", actual, UNKNOWN, count - 1, remedy)
        check_scores("margins", scores, self._kind)
        return ScoredRows(actual, scores, check_weights(sample_weight, len(actual)))
