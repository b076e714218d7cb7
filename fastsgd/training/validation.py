"""Scoring every running trial on held-out rows, in one read."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, SettingError, option, quoted
from fastsgd.core.losses import LOSSES, log_softmax
from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings
from fastsgd.diagnose.leaks import find_leak
from fastsgd.io.dataset import Dataset, as_dataset
from fastsgd.metrics.annotated import json_safe
from fastsgd.model.evaluation import Accumulator, LabelMapping
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Linear
from fastsgd.model.novelty import NoveltyCounter
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.problem import Problem
from fastsgd.stream.cells import BadCell, naming_bad_cells
from fastsgd.stream.dictionary import Folding
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import BufferView, Feed, sample_rows
from fastsgd.stream.first_pass import FirstPass
from fastsgd.stream.footprint import Footprint
from fastsgd.stream.plan import Plan
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.conventions import open_for
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.route import Demands
from fastsgd.stream.selection import Selection
from fastsgd.training.options import Options
from fastsgd.training.scan import Context, TrainingSet
from fastsgd.training.targets import Targets

_STEP_BYTES, _CHECKED_MARGINS = 2_000_000, 2_000_000
_COUNTED_ROWS = 100_000  # With more, a share that takes none or all of them is no accident.


@dataclass(frozen=True)
class ValidationRows:
    feed: Feed
    plan: Plan
    numbers: NDArray[np.int64]  # the class of each label code
    selection: Selection | None  # set where the rows are a share of the training data
    targets: Targets
    budget: Budget
    threshold: float

    def steps(self) -> Iterator[tuple[BufferView, NDArray[np.uint32]]]:
        with contextlib.closing(self.feed.everything(self.plan)) as views:
            for view in views:
                order = view.order()
                if self.selection is not None:
                    order = order[self.selection.holds_out(view.numbers(order))]
                row_bytes = view.rows.nbytes / len(view.rows) + 32 * len(self.targets.classes.outputs)
                step = max(1, int(_STEP_BYTES / row_bytes))
                for first in range(0, len(order), step):
                    yield view, order[first : first + step]

    def _weights(
        self, rows: Rows, truth: NDArray[np.int64], settings: Settings
    ) -> NDArray[np.float64] | None:
        """A negative held out of presampled data stands for those that were cut, as the model's margins do."""
        weights = rows.weights if len(rows.weights) else None
        if self.selection is None or settings.presampled_rate == 1:
            return weights
        return np.where(truth == 0, 1 / settings.presampled_rate, 1) * (1 if weights is None else weights)

    def measure(self, models: Sequence[tuple[Settings, Linear]]) -> list[dict[str, Any]]:
        """A record for each model. `validation_loss` is its own loss, with its class weights and no penalty."""
        classes, share = self.targets.classes, self.budget.memory // 8 // len(models)
        accumulators = [
            Accumulator(classes, each.to_json(), self.threshold, share, self.budget.temp_dir)
            for each, _ in models
        ]
        class_weights = [self.targets.class_weights(settings) for settings, _ in models]
        positives = np.arange(len(classes.labels)) if classes.positive is None else np.array([1])
        losses, mass = np.zeros(len(models)), np.zeros(len(models))
        for view, picks in self.steps():
            rows = view.rows.take(picks)
            truth = self.numbers[rows.codes]
            signs = np.where(truth[:, None] == positives, 1.0, -1.0)
            for at, (settings, linear) in enumerate(models):
                margins, weights = linear.score(rows).margins, self._weights(rows, truth, settings)
                if not np.isfinite(margins).all():
                    if np.isinf(rows.dense).any():
                        raise BadCell.largest(view, picks)
                    raise DataError("The validation data holds a value too large to score. Correct it.")
                accumulators[at].update(truth, margins, weights)
                each = class_weights[at][truth] * (1 if weights is None else weights)
                if settings.multiclass == "softmax" and classes.positive is None:
                    losses[at] -= each @ log_softmax(margins)[signs > 0]
                else:
                    losses[at] += (each * LOSSES[settings.loss].value(signs * margins).mean(axis=1)).sum()
                mass[at] += each.sum()
        if not mass.all():
            raise DataError(
                f"{option('validation')} holds no rows with any weight. Give it a larger share, or more rows."
            )
        return [
            json_safe({"validation_loss": loss, **_headlines(accumulator.metrics.result())})
            for loss, accumulator in zip((losses / mass).tolist(), accumulators, strict=True)
        ]


@dataclass(frozen=True)
class Validation:
    rows: ValidationRows
    executor: Executor  # that can read them
    source: str | None = None  # the name of a dataset of its own

    def measure(self, models: Sequence[tuple[Settings, Linear]]) -> list[dict[str, Any]]:
        return self.executor.call(ValidationRows.measure, self.rows, models)

    def list_warnings(self, fitted: Fitted, problem: Problem, sample: Sample) -> list[str]:
        """Its losses have chosen the epoch or the settings. A dataset of its own is checked as scoring would."""
        if self.source is None:
            return [leak] if (leak := find_leak(fitted, problem, sample)) else []
        feed, counter = self.rows.feed, NoveltyCounter(fitted)
        count = min(
            sample_rows(self.rows.budget, feed.row_bytes), _CHECKED_MARGINS // len(fitted.linear.offset)
        )
        rows = feed.sample(count).rows
        try:
            found = counter.add_indices(
                counter.count(rows, fitted.linear.score(rows).known), rows, self.source
            )
        except DataError as error:  # The model itself is sound, and must not be lost.
            return [str(error)]
        return counter.list_warnings(found, self.source)


def open_validation(
    options: Options, data: TrainingSet, problem: Problem, context: Context
) -> Validation | None:
    if options.validation is None:
        return None
    threshold = options.init.threshold if options.init else 0.0
    if not options.held_out:
        here = replace(context, executor=context.cleanup.enter_context(Threads(1)))
        return _read(as_dataset(options.validation), data, problem, threshold, here)
    rows, selection, targets = problem.feed.rows, problem.selection, data.targets
    if rows <= _COUNTED_ROWS and (held := selection.holds_out(np.arange(rows)).sum()) in (0, rows):
        raise DataError(
            f"{option('validation', selection.held_out)} holds out {'all' if held else 'none'} of the "
            f"{rows:,} rows. Give it a {'smaller' if held else 'larger'} share."
        )
    share = ValidationRows(
        problem.feed, problem.plan, targets.numbers, selection, targets, context.budget, threshold
    )
    return Validation(share, context.executor)


def _read(
    dataset: Dataset, data: TrainingSet, problem: Problem, threshold: float, context: Context
) -> Validation:
    """A dataset of its own is read now, so that its faults show before training and not after an epoch."""
    features, mapping = problem.features, LabelMapping(data.targets.classes, dataset._positive)
    if mapping.is_reversed:
        raise SettingError(
            f"The validation data has {option('positive', mapping.positive)}, but in training the positive label is "
            f"{quoted(mapping.classes.positive)}. Give both the same. If the labels mean the opposite there, swap them."
        )
    parts = open_for(dataset, features)
    reader, encoder = Reader(dataset, parts, features, labelled=True, training=False), mapping.encoder()
    share = replace(context.budget, memory=context.budget.memory // 4)
    demands = Demands(False if problem.trials[0].settings.cache is False else None, False, 0, problem.epochs)
    feed, counts = FirstPass(
        reader, encoder, share, Footprint(), demands, context.executor, context.progress, context.cleanup
    ).open()
    feed.fold(Folding())
    mapping.names(encoder.labels, reader.name)
    plan = Plan.make(feed.route, feed.rows, feed.row_bytes, share.buffer_bytes(), 1, 1, False, 0)
    rows = ValidationRows(
        feed, plan, mapping.numbers(encoder.labels), None, data.targets, context.budget, threshold
    )
    with naming_bad_cells(reader, counts, problem.trials[0].settings.scale):
        for view, picks in rows.steps() if feed.unchecked else ():
            if np.isinf(view.rows.dense[picks]).any():
                raise BadCell.largest(view, picks)
    return Validation(rows, context.executor, f"The validation data ({reader.name})")


def _headlines(report: Any) -> dict[str, Any]:
    """With more than two classes, the areas are macro averages."""
    found = {name: getattr(report, name, None) for name in ("rows", "accuracy", "log_loss")}
    found |= {
        name: getattr(getattr(report, "macro", report), name) for name in ("roc_auc", "average_precision")
    }
    return {f"validation_{name}": value for name, value in found.items()}


def ranking(records: Sequence[dict[str, Any]], by_loss: bool) -> tuple[str, list[float]]:
    """The measure that compares these records, and each one's score on it, lower being better."""
    usable = [
        name
        for name in ("validation_roc_auc", "validation_accuracy")
        if all(each[name] is not None for each in records)
    ]
    name = "validation_loss" if by_loss or not usable else usable[0]
    sign = 1 if name == "validation_loss" else -1
    return name, [np.inf if each[name] is None else sign * each[name] for each in records]
