"""Everything that is settled before the first update: features, counts, settings, the plan and the learners."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastsgd.dataset import Dataset
from fastsgd.errors import DataError, SettingError, option, quoted, warn
from fastsgd.executors.cluster import Cluster
from fastsgd.features.classes import Classes, object_to_many, object_to_none, object_to_third
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.spec import Features
from fastsgd.kernels.dispatch import loss_number
from fastsgd.kernels.workspace import Recipe, Shape
from fastsgd.losses import LOSSES
from fastsgd.model.evaluation import LabelMapping
from fastsgd.model.fitted import Fitted
from fastsgd.optimizers import OPTIMIZERS
from fastsgd.reading.budget import Budget
from fastsgd.reading.infer import infer
from fastsgd.reading.reader import Reader
from fastsgd.reading.vocabulary import Vocabulary
from fastsgd.render.progress import Progress
from fastsgd.settings import Settings
from fastsgd.sources.base import Origin, Part
from fastsgd.stream.feeds import Feed
from fastsgd.stream.intake import Intake, Wishes
from fastsgd.stream.plan import Plan
from fastsgd.stream.survey import Survey
from fastsgd.training import defaults
from fastsgd.training.cluster_intake import ClusterIntake
from fastsgd.training.learner import Learner
from fastsgd.training.planning import make_plan
from fastsgd.training.round import SUMMING_BATCH, BadCell, Work
from fastsgd.training.selection import Selection
from fastsgd.training.targets import Census

# Beyond this, a raw value's square leaves float32 no room to sum gradients.
RAW_LIMIT = 1e15


@dataclass(frozen=True)
class Trial:
    """One combination of settings, with a learner for each output. A step of 0 is still to be searched for."""

    settings: Settings
    chosen: tuple[str, ...]  # the settings that the engine chose
    learners: tuple[Learner, ...]
    constants: tuple[float, ...]  # the best margin of each learner, if it knew no features
    baseline: float  # the mean loss of those constants


@dataclass(frozen=True)
class Earlier:
    """What a run that is being resumed had settled on."""

    settings: Settings
    chosen: tuple[str, ...]
    plan: Plan
    workers: int | None
    memory: int


@dataclass(frozen=True)
class Job:
    reader: Reader
    features: Features
    census: Census
    survey: Survey
    feed: Feed
    work: Work
    trials: tuple[Trial, ...]
    row_bytes: float
    sample_rows: int
    rows_seen: int  # by this run and those it continues
    names: dict[int, str]

    def place(self, number: int, column: str | None = None) -> str:
        """Where a row of the dataset lies."""
        sizes = np.zeros(len(self.reader.parts), np.int64)
        for (part, _), rows in self.survey.block_rows.items():
            sizes[part] += rows
        part = int(np.searchsorted(np.cumsum(sizes), number, "right"))
        return Origin(self.reader.parts[part].name).place(number - int(sizes[:part].sum()), column)

    @contextlib.contextmanager
    def naming_bad_cells(self) -> Iterator[None]:
        try:
            yield
        except BadCell as cell:
            number, column, value = cell.args
            place = self.place(number, self.reader.bindings[0].dense_names[column])
            if math.isinf(value):
                problem = "the value is infinite, where a number or a missing value is expected"
                remedy = f"Correct it, or drop such rows with {option('on_bad_row', 'skip')}."
            else:
                problem = f"the value {value:g} is too large to train on"
                remedy = (
                    "Correct it."
                    if self.work.scales
                    else f"Correct it, or leave out {option('scale', False)}."
                )
            raise DataError(f"{place}: {problem}. {remedy}") from None


def _features(
    data: Dataset, parts: Sequence[Part], settings: Settings, budget: Budget, trials: int
) -> Features:
    features = infer(parts, data._roles, settings.cross)
    if not features.hashed:
        return features
    models = trials * (16 if settings.multiclass else 1)  # The classes are not counted yet.
    bits = settings.hash_bits or defaults.Footprint(settings, features.dense, budget, models).hash_bits()
    return replace(features, slots=2**bits)


def _encoder(data: Dataset, settings: Settings, known: Classes | None) -> LabelEncoder:
    if data._positive is not None and settings.multiclass:
        raise SettingError(f"{option('positive')} makes two classes. Leave it or {option('multiclass')} out.")
    if known is not None:
        return LabelMapping(known, None).encoder()
    if data._positive is not None:
        return LabelEncoder(object_to_none)
    return LabelEncoder(object_to_many if settings.multiclass else object_to_third)


def _census(data: Dataset, intake: Intake, known: Classes | None) -> Census:
    labels, survey, reader = intake.encoder.labels, intake.survey, intake.reader
    if all(part.file is not None and part.layout().labelled for part in reader.parts):  # Text has no types.
        labels = [
            int(label) if isinstance(label, float) and label.is_integer() else label for label in labels
        ]
    classes = known or Classes.of(labels, data._positive, reader.name)
    if (
        known is not None
        and data._positive is not None
        and LabelMapping(known, data._positive).numbers(known.outputs) != [1]
    ):
        raise SettingError(
            f"The model's positive label is {quoted(known.positive)}; it cannot change to continue."
        )
    census = Census(
        classes, labels, *(survey.by_code(values, len(labels)) for values in (survey.counts, survey.mass))
    )
    census.check(reader.name, whole=known is None)
    return census


def _trial(settings: Settings, census: Census, work: Work, features: Features, rows: float) -> Trial:
    optimizer = settings.optimizer or "adagrad"
    lanes = 1 if work.plan.accumulates else work.plan.lanes * (work.workers or 1)
    choices: dict[str, Any] = {
        "optimizer": optimizer,
        "learning_rate": defaults.step(OPTIMIZERS[optimizer], work.shape, lanes),
        "schedule": "constant" if settings.patience else "linear",
        "alpha": defaults.alpha(rows, features),
        "epochs": work.epochs,
        "batch_size": defaults.batch_size(settings, work.plan.rows),
        "hash_bits": features.slots.bit_length() - 1 if features.hashed else None,
    }
    chosen = {name: value for name, value in choices.items() if getattr(settings, name) is None}
    settings = replace(settings, **chosen)
    assert settings.alpha is not None and settings.schedule is not None  # noqa: PT018
    recipe = Recipe(
        loss_number(settings.loss),
        SUMMING_BATCH if work.plan.accumulates else work.plan.batch,
        settings.alpha * settings.l1_ratio,
        settings.alpha * (1 - settings.l1_ratio),
        settings.fit_intercept,
        work.shape.head,
    )
    outputs, factors, loss = (
        range(len(census.classes.outputs)),
        census.factors(settings),
        LOSSES[settings.loss],
    )
    step = settings.learning_rate or 0.0
    learners = tuple(
        Learner(optimizer, recipe, step, settings.schedule, census.signs(at), factors) for at in outputs
    )
    rates = np.array([census.rate(settings, at) for at in outputs])
    constants = np.array([loss.best_constant(rate) if settings.fit_intercept else 0.0 for rate in rates])
    baseline = np.mean(rates * loss.value(constants) + (1 - rates) * loss.value(-constants))
    return Trial(settings, tuple(chosen), learners, tuple(constants.tolist()), float(baseline))


def _names(reader: Reader, budget: Budget, earlier: dict[int, str]) -> dict[int, str]:
    return Vocabulary(reader, budget).names(earlier)


def prepare(
    data: Dataset,
    all_settings: Sequence[Settings],
    budget: Budget,
    progress: Progress,
    cleanup: contextlib.ExitStack,
    *,
    held_out: float = 0.0,
    init: Fitted | None = None,
    known: Classes | None = None,
    earlier: Earlier | None = None,
    cluster: Cluster | None = None,
) -> Job:
    """Look at the data once. The settings differ only in what leaves the plan alone.

    `known` fixes the classes, as `init` does; `earlier` is a run being resumed.
    """
    if earlier is not None:
        all_settings = [earlier.settings]
    settings, known = all_settings[0], init.classes if init else known
    encoder = _encoder(data, settings, known)
    parts = data._open(init.features.columns if init and init.features.named else ())
    features = init.features if init else _features(data, parts, settings, budget, len(all_settings))
    reader = Reader(data, parts, features, labelled=True, training=True)

    def footprint() -> defaults.Footprint:
        labels = len(known.labels if known else encoder.labels)
        outputs = labels if settings.multiclass and labels > 2 else 1
        return defaults.Footprint(settings, features.dense, budget, len(all_settings) * outputs)

    if not settings.multiclass:  # Otherwise the size is known only once the classes are counted.
        footprint().checked(features.slots)
    wishes = Wishes(
        settings.cache,
        settings.shuffle,
        settings.seed,
        lambda rows: defaults.epochs(settings, rows, features),
        lambda slots: footprint().checked(slots),
        earlier.plan.route if earlier else None,
    )
    vocabulary = Vocabulary(reader, budget)
    intake = Intake(reader, encoder, budget, wishes, progress, vocabulary.note)
    if cluster is not None:
        intake = ClusterIntake(reader, encoder, budget, wishes, progress, cluster=cluster, cleanup=cleanup)
    feed = intake.open()
    cleanup.callback(feed.close)
    survey, census = intake.survey, _census(data, intake, known)
    if survey.skipped:
        warn(f"{survey.skipped:,} bad rows were skipped. The first: {survey.first_skipped}")
    features = replace(features, slots=max(features.slots, survey.slots))
    shape = Shape(features.dense, features.slots)
    footprint().checked(shape.sparse)
    plan, workers = make_plan(
        settings, intake, feed, shape, footprint(), cluster.workers if cluster else None
    )
    if earlier is not None and (earlier.plan.route, earlier.plan.rows) == (plan.route, plan.rows):
        plan, workers = earlier.plan, earlier.workers

    rows = max(1.0, float((census.counts * census.kept(settings)).sum()) * (1 - held_out))
    epochs = wishes.epochs(int(census.counts.sum()))
    batch = defaults.batch_size(settings, survey.rows)
    weightless = survey.rows > census.counts.sum()
    work = Work(
        plan,
        shape,
        Selection(settings.seed, bool(weightless), held_out, settings.negative_rate, census.numbers == 0),
        epochs,
        updates=plan.batches if plan.accumulates else math.ceil(rows / batch),
        limit=max(512.0, math.sqrt(rows)) if settings.scale else RAW_LIMIT,
        scales=settings.scale,
        centred=settings.fit_intercept,
        workers=workers,
    )
    rows_seen = rows + (init.training["rows_seen"] if init else 0)
    trials = tuple(_trial(each, census, work, features, rows_seen) for each in all_settings)
    if earlier is not None:
        trials = (replace(trials[0], chosen=earlier.chosen),)
    names = init.names if init else {}
    if features.hashed:
        names = cluster.call(_names, reader, budget, names) if cluster else vocabulary.names(names)
    return Job(
        reader,
        features,
        census,
        survey,
        feed,
        work,
        trials,
        intake.row_bytes,
        intake.sample_rows(),
        round(rows_seen),
        names,
    )
