"""The evaluation pass: a model's margins and the data's labels, into an accumulator."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.errors import DataError, SettingError, option, quoted
from fastsgd.features.classes import Classes, find_positive, object_to_none
from fastsgd.features.labels import Label, LabelBook, match
from fastsgd.metrics import BinaryMetrics
from fastsgd.model.linear import Floats
from fastsgd.model.scoring import Scoring
from fastsgd.stream.reader import Place


@dataclass(frozen=True)
class Truth:
    """How some data's labels map to a model's classes. `positive` is set where that data names its own."""

    classes: Classes
    positive: Label | None

    def __post_init__(self) -> None:
        if self.positive is not None and self.classes.positive is None:
            raise SettingError(
                f"{option('positive')} is for two classes, and this model has more. Leave it out."
            )

    def book(self) -> LabelBook:
        return LabelBook(self.classes.object_to_unknown if self.positive is None else object_to_none)

    def numbers(self, labels: Sequence[Label]) -> NDArray[np.int64]:
        """The class of each label."""
        if self.positive is None:
            return self.classes.numbers(labels)
        return np.array([match(self.positive, [label]) is not None for label in labels], np.int64)

    def names(self, labels: Sequence[Label], where: str) -> list[Label]:
        """The classes' names in a report on data with these labels, of which the positive must be one."""
        if self.positive is None:
            return self.classes.names
        known = all(match(label, self.classes.labels) is not None for label in labels)
        if known and match(self.positive, self.classes.outputs) is not None:
            return self.classes.names
        return Classes(tuple(labels), labels[find_positive(self.positive, labels, where)]).names


class Accumulator:
    """The metrics that suit a model, behind one way of adding rows."""

    def __init__(
        self, classes: Classes, loss: str, threshold: float, budget: int, temp_dir: str | None
    ) -> None:
        scores = "logit" if loss == "log_loss" else "score"
        self.metrics: Any = BinaryMetrics._within(scores, budget, threshold=threshold, temp_dir=temp_dir)

    def update(self, truth: NDArray[np.int64], margins: Floats, weights: Floats | None) -> None:
        self.metrics.update(truth.astype(bool), margins[:, 0], weights)


@dataclass
class Evaluated:
    """What a pass over some blocks found."""

    metrics: Any
    labels: list[Label]
    counts: dict[str, int]
    first_skipped: str | None


def accumulate(scoring: Scoring, places: Sequence[Place] | None = None) -> Evaluated:
    fitted, resources = scoring.fitted, scoring.resources
    truth = Truth(fitted.classes, scoring.data._positive)
    book, numbers = truth.book(), np.empty(0, np.int64)
    accumulator = Accumulator(
        fitted.classes, fitted.settings["loss"], fitted.threshold, resources.memory // 2, resources.temp_dir
    )
    with contextlib.closing(scoring.pieces(book, places=places)) as pieces:
        for piece in pieces:
            if len(numbers) != len(book.labels):
                numbers = truth.numbers(book.labels)
            good = slice(None) if piece.faults.bad is None else ~piece.faults.bad
            weights = piece.rows.weights[good] if len(piece.rows.weights) else None
            accumulator.update(numbers[piece.rows.codes[good]], piece.result.margins[good], weights)
    return Evaluated(accumulator.metrics, book.labels, dict(scoring.counts), scoring.first_skipped)


def report(scoring: Scoring, found: Evaluated) -> Any:
    fitted, reader = scoring.fitted, scoring.reader
    if not found.labels:
        skipped = f" All were skipped; the first: {found.first_skipped}" if found.first_skipped else ""
        raise DataError(f"{reader.name} has no rows to evaluate.{skipped}")
    notes = []
    if found.first_skipped:
        notes.append(
            f"{found.counts['skipped_rows']:,} bad rows were skipped. The first: {found.first_skipped}"
        )
    if weight := reader.bindings[0].weight:
        notes.append(f"Rows are weighted by the column {quoted(weight)}.")
    return found.metrics.result()._annotated(
        classes=Truth(fitted.classes, scoring.data._positive).names(found.labels, reader.name),
        notes=notes,
        counts={name: count for name, count in found.counts.items() if count},
        history=fitted.history,
    )
