"""Reading the training data once: its features, its classes, and the feed of its rows."""

import contextlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from fastsgd.core.errors import DataError, SettingError, option, quoted, warn
from fastsgd.core.scratch import reclaim
from fastsgd.core.settings import MAX_HASH_BITS, Settings
from fastsgd.features.classes import Classes, doubt_classes, object_to_many, object_to_none, object_to_third
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.spec import Features
from fastsgd.io.dataset import Dataset
from fastsgd.model.evaluation import LabelMapping
from fastsgd.render.progress import Progress
from fastsgd.solve.kernels.workspace import TILE, Shape
from fastsgd.solve.sgd.whitening import most_directions
from fastsgd.stream.counts import Counts
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.executors.cluster import Cluster
from fastsgd.stream.executors.threads import Threads
from fastsgd.stream.feeds import Feed
from fastsgd.stream.first_pass import FirstPass
from fastsgd.stream.footprint import Footprint
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.changes import find_unmet
from fastsgd.stream.reading.conventions import open_for
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.vocabulary import Vocabulary
from fastsgd.stream.route import Demands
from fastsgd.stream.selection import Selection
from fastsgd.training.carrying import keep_names
from fastsgd.training.defaults import expect_passes, tol
from fastsgd.training.features import features_of
from fastsgd.training.targets import Targets

if TYPE_CHECKING:
    from fastsgd.training.origin import RunOrigin


@dataclass(frozen=True)
class Context:
    """What every step of a run may use."""

    budget: Budget
    executor: Executor
    progress: Progress
    cleanup: contextlib.ExitStack


@dataclass(frozen=True)
class TrainingSet:
    reader: Reader
    features: Features
    targets: Targets
    counts: Counts
    feed: Feed
    footprint: Footprint
    selection: Selection
    names: dict[int, str]  # of frequent hashed features
    left_out: tuple[str, ...]  # columns that the earlier model never met


def open_context(client: Any, origin: "RunOrigin", cleanup: contextlib.ExitStack) -> Context:
    resources = origin.resources
    executor = cleanup.enter_context(Threads(resources.threads)) if client is None else Cluster(client)
    reclaim(resources.temp_dir)
    progress = cleanup.enter_context(Progress(resources.progress))
    budget = replace(Budget.of(executor.resources(resources)), planned=origin.threads * (client is None))
    return Context(budget, executor, progress, cleanup)


def scan(data: Dataset, origin: "RunOrigin", context: Context) -> TrainingSet:
    """Hashed rows are read with as many slots as there can be, until the sample has told how many they need."""
    settings = origin.candidates[0]
    earlier = origin.earlier
    budget = context.budget
    executor = context.executor
    encoder = _encoder(data, settings, origin.classes)
    opened = open_for(data, earlier.features if earlier else None)
    features, parts = features_of(
        data, opened, settings, earlier, budget, executor, context.progress, context.cleanup
    )
    slots = 2**MAX_HASH_BITS + features.reserved if features.hashed else features.slots
    slopes = tuple(origin.slopes.get(own.column, own) for own in features.slopes)
    features = replace(features, slots=slots, slopes=slopes, **origin.features)
    origin.checkpoint.check_columns(features)
    if settings.hash_bits and not (features.hashed or earlier):
        warn(
            f"{option('hash_bits').rstrip('=')} has no effect: only categories, text and VW features are hashed."
        )

    reader = Reader(data, parts, features, labelled=True, training=True)
    models = _estimate_footprint(origin, reader).grown(len(origin.classes.labels) if origin.classes else 2, 0)
    if not settings.multiclass:  # Otherwise the size is known only once the classes are counted.
        models.check(budget)
    passes = expect_passes(settings, reader.rows or 1, features, earlier is not None)
    route = origin.plan.route if origin.plan else None
    finishes = not settings.epochs and bool(tol(settings))
    demands = Demands(settings.cache, settings.shuffle, settings.seed, passes, route, finishes)
    vocabulary = Vocabulary(reader, budget)
    feed, counts = FirstPass(
        reader, encoder, budget, models, demands, executor, context.progress, context.cleanup, vocabulary
    ).open()
    targets = _targets(data, reader, encoder, counts, origin.classes)
    if counts.skipped:
        warn(f"{counts.skipped:,} bad rows were skipped. The first: {counts.first_skipped}")
    models = models.grown(len(encoder.labels), counts.slots)
    models.check(budget)
    feed.held_bytes += reader.overhead_bytes  # The finishing passes, too, must leave room for it.

    weightless = bool(counts.rows > targets.counts.sum())
    selection = Selection(
        settings.seed, weightless, origin.held_out, settings.negative_rate, targets.numbers == 0
    )
    names = keep_names(earlier, features) if earlier else {}
    names = executor.call(Vocabulary.names, vocabulary, names) if features.hashed else names
    features = features if features.hashed else replace(features, slots=models.slots)
    left_out = find_unmet(earlier.features, features, opened, data._roles) if earlier else ()
    return TrainingSet(reader, features, targets, counts, feed, models, selection, names, left_out)


def _estimate_footprint(origin: "RunOrigin", reader: Reader) -> Footprint:
    settings, features = origin.candidates[0], reader.features
    return Footprint(
        dense=Shape(features.dense, 0).head,
        slots=features.reserved if features.hashed else features.slots,
        # Patience keeps the best epoch's state, and a continued model its memory.
        copies=1 + (settings.patience is not None) + 2 * (origin.earlier is not None),
        sums_gradient=settings.batch_size == "full" or int(settings.batch_size or 0) > 256,
        lane_bytes=(2 * TILE * 4 + 72 + 8 * most_directions(features.dense)) * features.dense,
        other_bytes=reader.overhead_bytes,
        trials=len(origin.candidates),
        multiclass=bool(settings.multiclass),
        hashed=features.hashed,
    )


def _encoder(data: Dataset, settings: Settings, known: Classes | None) -> LabelEncoder:
    if data._positive is not None and settings.multiclass:
        raise SettingError(f"{option('positive')} makes two classes. Leave it or {option('multiclass')} out.")
    if known is not None:
        return LabelMapping(known, None).encoder()
    if data._positive is not None:
        return LabelEncoder(object_to_none)
    return LabelEncoder(object_to_many if settings.multiclass else object_to_third)


def _targets(
    data: Dataset, reader: Reader, encoder: LabelEncoder, counts: Counts, known: Classes | None
) -> Targets:
    labels, positive = encoder.labels, data._positive
    if all(part.file is not None and part.layout().labelled for part in reader.parts):  # Text has no types.
        labels = [
            int(label) if isinstance(label, float) and label.is_integer() else label for label in labels
        ]
    if (
        known is not None
        and positive is not None
        and LabelMapping(known, positive).numbers(known.outputs) != [1]
    ):
        raise SettingError(
            f"The model's positive label is {quoted(known.positive)}; it cannot change to continue."
        )
    if (
        known is None
        and positive is None
        and (doubt := doubt_classes(labels, counts.by_code(len(labels))[0]))
    ):
        raise DataError(f"{reader.name}: {doubt}")
    targets = Targets(
        known or Classes.of(labels, positive, reader.name), labels, *counts.by_code(len(labels))
    )
    targets.check(reader.name, whole=known is None)
    return targets
