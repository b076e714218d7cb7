"""Scoring every running trial on held-out rows, in one read."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.dataset import Dataset
from fastsgd.errors import DataError, option
from fastsgd.losses import LOSSES
from fastsgd.metrics.annotated import json_safe
from fastsgd.model.evaluation import Accumulator, LabelMapping
from fastsgd.model.linear import Linear
from fastsgd.reading.budget import Budget
from fastsgd.reading.reader import Reader
from fastsgd.render.progress import Progress
from fastsgd.settings import Settings
from fastsgd.stream.feeds import Feed, Load
from fastsgd.stream.intake import Intake, Wishes
from fastsgd.stream.plan import Plan
from fastsgd.training.job import Job
from fastsgd.training.round import BadCell
from fastsgd.training.selection import Selection
from fastsgd.training.targets import Census

_STEP_BYTES = 2_000_000
_COUNTED_ROWS = 100_000  # With more, a share that takes none or all of them is no accident.


@dataclass(frozen=True)
class Validation:
    feed: Feed
    plan: Plan
    numbers: NDArray[np.int64]  # the class of each label code
    selection: Selection | None  # set where the rows are a share of the training data
    census: Census
    budget: Budget

    @classmethod
    def share_of(cls, job: Job, budget: Budget) -> "Validation":
        rows, selection = job.feed.rows, job.work.selection
        if rows <= _COUNTED_ROWS and (held := selection.held_out_among(rows)) in (0, rows):
            raise DataError(
                f"{option('validation', selection.held_out)} holds out {'all' if held else 'none'} of the "
                f"{rows:,} rows. Give it a {'smaller' if held else 'larger'} share."
            )
        return cls(job.feed, job.work.plan, job.census.numbers, job.work.selection, job.census, budget)

    @classmethod
    def on(
        cls, data: Dataset, job: Job, budget: Budget, progress: Progress, cleanup: contextlib.ExitStack
    ) -> "Validation":
        """A dataset of its own is read now, so that its faults show before training and not after an epoch."""
        features, truth = job.features, LabelMapping(job.census.classes, data._positive)
        reader = Reader(
            data,
            data._open(features.columns if features.named else ()),
            features,
            labelled=True,
            training=False,
        )
        share = replace(budget, memory=budget.memory // 4)
        cache = False if job.trials[0].settings.cache is False else None
        intake = Intake(
            reader,
            truth.encoder(),
            share,
            Wishes(cache, False, 0, lambda rows: job.work.epochs, lambda slots: 0),
            progress,
        )
        feed = intake.open()
        cleanup.callback(feed.close)
        truth.names(intake.encoder.labels, reader.name)
        plan = Plan.make(feed.route, feed.rows, intake.row_bytes, share.buffer_bytes(), 1, 1, False, 0)
        validation = cls(feed, plan, truth.numbers(intake.encoder.labels), None, job.census, budget)
        if feed.route in ("memory", "blocks"):  # These take a matrix as it is, with no look at its values.
            with replace(job, reader=reader, survey=intake.survey).naming_bad_cells():
                for load, picks in validation._steps():
                    if np.isinf(load.rows.dense[picks]).any():
                        raise _worst_cell(load, picks)
        return validation

    def _steps(self) -> Iterator[tuple[Load, NDArray[np.uint32]]]:
        with contextlib.closing(self.feed.everything(self.plan)) as loads:
            for load in loads:
                order = load.order()
                if self.selection is not None:
                    order = order[self.selection.is_held_out(load, order)]
                row_bytes = load.rows.nbytes / len(load.rows) + 32 * len(self.census.classes.outputs)
                step = max(1, int(_STEP_BYTES / row_bytes))
                for first in range(0, len(order), step):
                    yield load, order[first : first + step]

    def measure(self, models: Sequence[tuple[Settings, Linear]]) -> list[dict[str, Any]]:
        """A record for each model. `validation_loss` is its own loss, with its class weights and no penalty."""
        classes, share = self.census.classes, self.budget.memory // 8 // len(models)
        accumulators = [
            Accumulator(classes, each.loss, 0.0, share, self.budget.temp_dir) for each, _ in models
        ]
        class_weights = [self.census.class_weights(settings) for settings, _ in models]
        positives = np.arange(len(classes.labels)) if classes.positive is None else np.array([1])
        losses, mass = np.zeros(len(models)), np.zeros(len(models))
        for load, picks in self._steps():
            rows = load.rows.take(picks)
            truth, weights = self.numbers[rows.codes], rows.weights if len(rows.weights) else None
            signs = np.where(truth[:, None] == positives, 1.0, -1.0)
            for at, (settings, linear) in enumerate(models):
                margins = linear.score(rows).margins
                if not np.isfinite(margins).all():
                    if np.isinf(rows.dense).any():
                        raise _worst_cell(load, picks)
                    raise DataError("The validation data holds a value too large to score. Correct it.")
                accumulators[at].update(truth, margins, weights)
                each = class_weights[at][truth] * (1 if weights is None else weights)
                losses[at] += (each * LOSSES[settings.loss].value(signs * margins).mean(axis=1)).sum()
                mass[at] += each.sum()
        if not mass.all():
            raise DataError(
                f"{option('validation')} holds no rows with any weight. Give it a larger share, or more rows."
            )
        return [
            json_safe({"validation_loss": loss, **_headlines(accumulator.metrics.result().to_dict())})
            for loss, accumulator in zip((losses / mass).tolist(), accumulators, strict=True)
        ]


def _worst_cell(load: Load, picks: NDArray[np.uint32]) -> BadCell:
    dense = load.rows.dense[picks]
    row, column = np.unravel_index(np.nanargmax(np.abs(dense)), dense.shape)
    return BadCell(int(load.numbers(picks[[row]])[0]), int(column), float(dense[row, column]))


def _headlines(report: dict[str, Any]) -> dict[str, Any]:
    values = {**report.get("macro", {}), **report}
    names = ("rows", "accuracy", "log_loss", "roc_auc", "average_precision")
    return {f"validation_{name}": values.get(name) for name in names}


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
