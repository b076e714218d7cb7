"""The accumulator of an evaluation with more than two classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fastsgd.core.errors import DataError, SettingError, option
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
from fastsgd.metrics.class_odds import log_probabilities, softmax_log_odds
from fastsgd.metrics.multiclass_report import MulticlassReport
from fastsgd.metrics.report import Report
from fastsgd.metrics.spill import Spill

_MATRICES = 4  # Alive at once: the state, its draft, a batch's and a report's.
_LEAST_CLASS_BYTES = 16_000
_STEP_CELLS = 1 << 16


class MulticlassMetrics:
    """The prediction is the class of the highest score, the first in a tie.

    Each class is also ranked against the rest by its own score, in an even share of the budget. `scores` is
    as for two classes, or "softmax" for margins whose softmax gives the probabilities.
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
        count = len(self._classes)
        if count < 2 or len(set(self._classes)) < count:
            raise SettingError("Give two or more classes, each once.")
        share = int(budget_bytes) // count - _MATRICES * 8 * count
        if share < _LEAST_CLASS_BYTES:
            factor = count * (_LEAST_CLASS_BYTES + _MATRICES * 8 * count) / max(1, budget_bytes)
            raise DataError(
                f"The metrics of {count:,} classes do not fit. "
                f"Raise {option('memory')} about {np.ceil(factor):.0f} times."
            )
        spill, self._softmax = Spill(temp_dir), scores == "softmax"
        self._settings = {"classes": self._classes, "scores": scores, "exact": bool(exact)}
        scores = "logit" if self._softmax else scores
        self._each = [BinaryMetrics._within(scores, share, exact=exact, spill=spill) for _ in range(count)]
        self._kind = scores
        self._matrix, self._loss = np.zeros((count, count)), 0.0 if scores == "logit" else np.nan

    def update(
        self, class_index: ArrayLike, margins: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> None:
        """Add rows: each one's position in `classes`, and its score for every class."""
        actual, scores, weights = self._checked(class_index, margins, sample_weight)
        count, matrix, each = len(self._classes), self._matrix.copy(), [one._draft() for one in self._each]
        step, loss = max(count, _STEP_CELLS // count), self._loss
        ranked = np.empty(scores.shape) if self._softmax else scores
        for start in range(0, len(actual), step):
            part = ScoredRows(actual, scores, weights).take(slice(start, start + step))
            cells = part.labels.astype(np.intp) * count + part.scores.argmax(axis=1)
            mass = None if part.weights is None else part.weights.astype(np.float64)
            matrix += np.bincount(cells, mass, count * count).reshape(count, count)
            if self._softmax:
                ranked[start : start + step] = softmax_log_odds(part.scores)
            if self._kind == "logit":
                logs = log_probabilities(ranked[start : start + step])
                losses = -logs[np.arange(len(logs)), part.labels]
                loss += losses.sum() if mass is None else losses @ mass
        for index, one in enumerate(each):
            one._add(ScoredRows(actual == index, ranked[:, index], weights))
        self._matrix, self._each, self._loss = matrix, each, loss

    def merge(self, other: "MulticlassMetrics") -> Self:
        """Add all of `other`'s rows to this accumulator, and return it. `other` stays usable."""
        check_alike(self, other)
        each = [mine._draft().merge(theirs) for mine, theirs in zip(self._each, other._each, strict=True)]
        self._matrix, self._each = self._matrix + other._matrix, each
        self._loss += other._loss
        return self

    def result(self) -> MulticlassReport:
        """The report on all rows so far. More may be added afterwards."""
        matrix, actual, reports = self._matrix, self._matrix.sum(axis=1), {}
        self._each[0]._builder.start_afresh()
        for index, (name, one) in enumerate(zip(self._classes, self._each, strict=True)):
            rest = np.arange(len(matrix)) != index
            tn, fp = (actual - matrix[:, index])[rest].sum(), matrix[rest, index].sum()
            outcomes = np.array([[tn, fp], [matrix[index, rest].sum(), matrix[index, index]]])
            report = Report(replace(one._finished(), outcomes=outcomes), self._kind, None)
            reports[name] = report._annotated(classes=("the rest", name))
        weighted = self._each[0]._tally.weighted
        return MulticlassReport(matrix.astype(np.float64 if weighted else np.int64), reports, self._loss)

    def _checked(self, class_index: Any, margins: Any, sample_weight: Any) -> ScoredRows:
        actual, scores, count = column("class_index", class_index), np.asarray(margins), len(self._classes)
        if scores.ndim != 2 or scores.shape[1] != count or scores.dtype.kind not in "iuf":
            raise DataError(
                f"The scores have shape {scores.shape}. Give a number for each of {count} classes."
            )
        check_length("margins", scores, len(actual))
        remedy = f"A class is given by its position, a whole number from 0 to {count - 1}."
        if len(actual) and actual.dtype.kind == "f":
            raise DataError(f"class_index has type {actual.dtype}. {remedy}")
        check_range("class_index", actual, 0, count - 1, remedy)
        check_scores("margins", scores, self._kind)
        return ScoredRows(actual, scores, check_weights(sample_weight, len(actual)))
