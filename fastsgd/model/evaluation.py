"""The evaluation pass: a model's margins and the data's labels, into an accumulator."""

import collections
import contextlib
import copy
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, SettingError, listing, option, quoted, warn
from fastsgd.core.losses import LOSSES
from fastsgd.features.classes import Classes, find_positive, object_to_none
from fastsgd.features.labels import Label, LabelEncoder, match
from fastsgd.io.columns import column_of
from fastsgd.io.roles import Column
from fastsgd.metrics import BinaryMetrics, MulticlassMetrics
from fastsgd.metrics.outcomes import UNKNOWN
from fastsgd.metrics.units import ScoreUnit
from fastsgd.model.effects import effect_charts
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Floats
from fastsgd.model.novelty import Novelties
from fastsgd.model.scoring import Scoring
from fastsgd.render.model_charts import Boundary
from fastsgd.render.progress import Progress
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.reading.shards import BlockRef

_POINTS = 4000


@dataclass(frozen=True)
class LabelMapping:
    """How some data's labels map to a model's classes. `positive` is set where that data names its own."""

    classes: Classes
    positive: Label | None

    def __post_init__(self) -> None:
        if self.positive is not None and self.classes.positive is None:
            raise SettingError(
                f"{option('positive')} is for two classes, and this model has more. Leave it out."
            )

    @property
    def is_reversed(self) -> bool:
        """Whether the data's positive label is a negative one of the model's."""
        own = self.positive
        return (
            own is not None
            and match(own, self.classes.labels) is not None
            and match(own, self.classes.outputs) is None
        )

    def encoder(self, allow_unknown: bool = False) -> LabelEncoder:
        """With `allow_unknown`, a model of more than two classes accepts labels that it does not have."""
        if self.positive is not None:
            return LabelEncoder(object_to_none)
        is_open = allow_unknown and self.classes.positive is None
        return LabelEncoder(self.classes.object_to_ambiguous if is_open else self.classes.object_to_unknown)

    def numbers(self, labels: Sequence[Label]) -> NDArray[np.int64]:
        """Give the class of each label, or `UNKNOWN`."""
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


@dataclass(frozen=True)
class ReportOptions:
    """What an evaluation is asked for, beyond the usual."""

    exact: bool = False
    group_by: Sequence[Column] = ()


def score_kind(classes: Classes, settings: Mapping[str, Any]) -> str:
    """What a model's margins are, to the metrics."""
    if classes.positive is None and settings["multiclass"] == "softmax":
        return "softmax"
    return "logit" if LOSSES[settings["loss"]].log_odds else "score"


class Accumulator:
    """The metrics that suit a model, behind one way of adding rows."""

    def __init__(
        self,
        classes: Classes,
        settings: Mapping[str, Any],
        threshold: float,
        budget: int,
        temp_dir: str | None,
        asked: ReportOptions | None = None,
        threads: int = 1,
    ) -> None:
        scores, asked = score_kind(classes, settings), asked or ReportOptions()
        self._binary = classes.positive is not None
        self.metrics: Any
        if not self._binary:
            if asked.group_by:
                raise SettingError(f"{option('group_by')} is for two classes, and this model has more.")
            self.metrics = MulticlassMetrics(
                classes.names, scores, budget, exact=asked.exact, temp_dir=temp_dir
            )
            return
        self.metrics = BinaryMetrics._within(
            scores, budget, threshold=threshold, exact=asked.exact, temp_dir=temp_dir, threads=threads
        )

    def update(self, truth: NDArray[Any], margins: Floats, weights: Floats | None, *groups: pa.Array) -> None:
        if self._binary:
            self.metrics.update(
                truth.astype(bool, copy=False), margins[:, 0], weights, dict(enumerate(groups)) or None
            )
        else:
            self.metrics.update(truth, margins, weights)


@dataclass
class Evaluated:
    """What a pass over some blocks found."""

    rows: int
    metrics: Any
    labels: list[Label]
    counts: dict[str, int]
    first_skipped: str | None
    points: Floats  # for a model of two features, a thinned sample of rows: both values, and the class
    novelties: Novelties

    @classmethod
    def after(
        cls, scoring: Scoring, rows: int, accumulator: Accumulator, labels: list[Label], points: Floats
    ) -> "Evaluated":
        """With what the `scoring` has counted."""
        return cls(
            rows,
            accumulator.metrics,
            labels,
            dict(scoring.counts),
            scoring.first_skipped,
            points,
            scoring.novelties,
        )

    def merge(self, other: "Evaluated") -> "Evaluated":
        return Evaluated(
            self.rows + other.rows,
            self.metrics.merge(other.metrics),
            list(dict.fromkeys(self.labels + other.labels)),
            dict(collections.Counter(self.counts) + collections.Counter(other.counts)),
            self.first_skipped or other.first_skipped,
            np.concatenate([self.points, other.points]),
            self.novelties + other.novelties,
        )


def accumulate(scoring: Scoring, asked: ReportOptions, refs: Sequence[BlockRef] | None = None) -> Evaluated:
    scoring = scoring.start_afresh()  # A worker's tasks share one.
    fitted, resources = scoring.fitted, scoring.resources
    truth = LabelMapping(fitted.classes, scoring.positive)
    encoder, numbers = truth.encoder(allow_unknown=True), np.empty(0, np.int64)
    accumulator = Accumulator(
        fitted.classes,
        fitted.settings,
        fitted.threshold,
        resources.memory // 2,
        resources.temp_dir,
        asked,
        resources.threads,
    )

    @functools.cache
    def group_names(part: int) -> list[str]:
        return [scoring.reader.find(part, name, "group_by") for name in asked.group_by]

    is_plane = (
        fitted.features.dense == 2 and not fitted.features.slots and fitted.classes.positive is not None
    )
    points, stride, total = np.empty((0, 3)), 1, 0
    with contextlib.closing(scoring.scan(encoder, group_names, refs)) as scan:
        for scored in scan:
            if len(numbers) < len(encoder.labels):
                numbers = np.append(numbers, truth.numbers(encoder.labels[len(numbers) :]))
            rows, margins = scored.rows, scored.margins
            groups = [scored.column(name) for name in group_names(scored.encoded.ref.part)]
            if (bad := scored.bad) is not None:
                rows, margins = rows.take(np.flatnonzero(~bad)), margins[~bad]
                groups = [group.filter(column_of(~bad)) for group in groups]
            classes = _classes_of(rows.codes, numbers, fitted.classes)
            accumulator.update(classes, margins, rows.weights if len(rows.weights) else None, *groups)
            if fitted.classes.positive is None and (unknown := np.count_nonzero(classes == UNKNOWN)):
                scoring.counts.update(rows_of_unknown_classes=int(unknown))
            if is_plane:
                picks = slice(-total % stride, None, stride)
                points = np.concatenate([points, np.column_stack([rows.dense[picks], classes[picks]])])
                while len(points) > _POINTS:
                    points, stride = points[::2], stride * 2
            total += len(scored.rows)
    return Evaluated.after(scoring, total, accumulator, encoder.labels, points)


def _classes_of(codes: NDArray[np.uint16], numbers: NDArray[np.int64], classes: Classes) -> NDArray[Any]:
    if classes.positive is not None and numbers.sum() == 1:  # Comparing is ten times as fast as looking up.
        return codes == int(numbers.argmax())
    return numbers.take(codes, mode="clip")


def accumulate_on(cluster: Executor, scoring: Scoring, asked: ReportOptions) -> Evaluated:
    """The same as `accumulate`, from the merged accumulators of a cluster's workers."""
    reader, remote = scoring.reader, copy.copy(scoring)
    cluster.check_files(reader)
    remote.resources = dataclasses.replace(cluster.resources(scoring.resources), progress=False)
    remote.fitted = dataclasses.replace(scoring.fitted, state={}, names={})
    shares = cluster.map(
        accumulate, [cluster.share(remote, asked)], [(group,) for group in cluster.split(reader)]
    )
    total: Evaluated | None = None
    with Progress(scoring.resources.progress) as progress:
        progress.stage("Evaluating", reader.rows)
        for found in shares:
            progress.advance(found.rows)
            total = found if total is None else total.merge(found)
    assert total is not None
    reader.check_lengths(total.rows)
    return total


def boundary(fitted: Fitted, points: Floats) -> Boundary:
    points = points[np.isfinite(points).all(axis=1)]
    points = points[:: -(-len(points) // _POINTS)]
    offset = float(fitted.linear.intercept[0]) - fitted.threshold
    first, second = fitted.features.dense_names
    return Boundary(points[:, :2], points[:, 2] > 0, fitted.linear.numeric[0], offset, (first, second))


def report(scoring: Scoring, found: Evaluated, model_file: str | None) -> Any:
    fitted, reader = scoring.fitted, scoring.reader
    if not found.labels:
        skipped = f" All were skipped; the first: {found.first_skipped}" if found.first_skipped else ""
        raise DataError(f"{reader.name} has no rows to evaluate.{skipped}")
    mapping, notes = LabelMapping(fitted.classes, scoring.positive), []
    unknown = [
        label for label, at in zip(found.labels, mapping.numbers(found.labels), strict=True) if at == UNKNOWN
    ]
    if len(unknown) == len(found.labels):
        raise DataError(
            f"None of the labels of {reader.name} ({listing(unknown)}) is one of the model's classes "
            f"({listing(fitted.classes.labels)}). Write them as in training, or check {option('label')}."
        )
    if unknown:
        notes.append(
            f"{found.counts['rows_of_unknown_classes']:,} rows are of classes that training never saw: "
            f"{listing(unknown)}. They count as wrong, and the log loss is over the other rows."
        )
    if found.first_skipped:
        notes.append(
            f"{found.counts['skipped_rows']:,} bad rows were skipped. The first: {found.first_skipped}"
        )
    if weight := reader.bindings[0].weight:
        notes.append(f"Rows are weighted by the column {quoted(weight)}.")
    for message in scoring.counter.list_warnings(found.novelties, reader.name):
        warn(message)
        notes.append(message)
    result = found.metrics.result(len(unknown)) if unknown else found.metrics.result()
    return result._annotated(
        model=model_file or f"{fitted.settings['loss']}, trained on {fitted.training['rows']:,} rows",
        data=reader.name,
        unseen=scoring.counter.measure_unseen(found.novelties),
        classes=mapping.names(found.labels, reader.name),
        notes=notes,
        counts={name: count for name, count in found.counts.items() if count},
        history=fitted.history,
        effects=effect_charts(fitted),
        unit=ScoreUnit("margin", LOSSES[fitted.settings["loss"]].probability),
        boundary=boundary(fitted, found.points) if np.isfinite(found.points).all(axis=1).any() else None,
    )
