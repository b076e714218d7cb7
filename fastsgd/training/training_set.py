"""Reading the training data once: its features, its classes, and the feed of its rows."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from fastsgd.core.errors import SettingError, option, quoted, warn
from fastsgd.core.settings import Settings
from fastsgd.features.classes import Classes, object_to_many, object_to_none, object_to_third
from fastsgd.features.labels import LabelEncoder
from fastsgd.features.spec import RULES, Features
from fastsgd.io.dataset import Dataset
from fastsgd.model.evaluation import LabelMapping
from fastsgd.model.fitted import Fitted
from fastsgd.render.progress import Progress
from fastsgd.solve.sgd.solver import footprint
from fastsgd.stream.counts import Counts
from fastsgd.stream.executors.base import Executor
from fastsgd.stream.feeds import Feed
from fastsgd.stream.first_pass import FirstPass
from fastsgd.stream.folded import folded
from fastsgd.stream.footprint import Footprint
from fastsgd.stream.plan import Route
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.conventions import open_for
from fastsgd.stream.reading.reader import Reader
from fastsgd.stream.reading.vocabulary import Vocabulary
from fastsgd.stream.route import Demands
from fastsgd.training import defaults
from fastsgd.training.carrying import kept_names
from fastsgd.training.features import features_of
from fastsgd.training.stopping import expected_passes
from fastsgd.training.targets import Targets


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
    names: dict[int, str]  # of frequent hashed features


def read(
    data: Dataset,
    candidates: Sequence[Settings],
    context: Context,
    init: Fitted | None = None,
    known: Classes | None = None,
    resumed: Route | None = None,
    rules: int = RULES,
) -> TrainingSet:
    """`known` fixes the classes, as `init` does."""
    settings, budget, executor = candidates[0], context.budget, context.executor
    known = init.classes if init else known
    encoder = _encoder(data, settings, known)
    opened = open_for(data, init.features if init else None)
    features, parts = features_of(
        data, opened, settings, init, budget, executor, context.progress, context.cleanup
    )
    if settings.hash_bits and not (features.hashed or init):
        warn(
            f"{option('hash_bits').rstrip('=')} has no effect: only categories, text and VW features are hashed."
        )
    features = replace(features, rules=rules)
    models = footprint(settings, features, len(candidates)).grown(len(known.labels) if known else 2, 0)
    # Until the classes are counted, rows get the most slots that they may keep, and the models the fewest.
    folds = features.hashed and bool(settings.multiclass) and not (known or settings.hash_bits)
    if features.hashed and not (init and init.features.hashed):
        bits = settings.hash_bits or defaults.hash_bits(models, budget)
        features = replace(features, slots=2**bits + features.reserved)
        models = replace(models, slots=2**defaults.FEWEST_HASH_BITS if folds else features.slots, hashed=True)
    reader = Reader(data, parts, features, labelled=True, training=True)
    models = replace(models, other_bytes=reader.overhead_bytes)
    if not settings.multiclass:  # Otherwise the size is known only once the classes are counted.
        models.check(budget)
    epochs = expected_passes(settings, reader.rows or 1, features, init is not None)
    demands, vocabulary = (
        Demands(settings.cache, settings.shuffle, settings.seed, epochs, resumed),
        Vocabulary(reader, budget),
    )
    feed, counts = FirstPass(
        reader, encoder, budget, models, demands, executor, context.progress, context.cleanup, vocabulary
    ).open()
    targets = _targets(data, reader, encoder, counts, known)
    if counts.skipped:
        warn(f"{counts.skipped:,} bad rows were skipped. The first: {counts.first_skipped}")
    models = models.grown(len(encoder.labels), counts.slots)
    if folds:
        slots = min(features.hashed_slots, 2 ** defaults.hash_bits(models, budget, feed.held_bytes))
        feed, models = (
            folded(feed, features.hashed_slots, slots),
            replace(models, slots=slots + features.reserved),
        )
    models.check(budget)
    feed.held_bytes += reader.overhead_bytes  # The finishing passes, too, must leave room for it.
    names = kept_names(init, features) if init else {}
    if features.hashed:
        names = executor.call(Vocabulary.names, vocabulary, names)
    return TrainingSet(reader, replace(features, slots=models.slots), targets, counts, feed, models, names)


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
    targets = Targets(
        known or Classes.of(labels, positive, reader.name), labels, *counts.by_code(len(labels))
    )
    targets.check(reader.name, whole=known is None)
    return targets
