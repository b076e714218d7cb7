"""What scoring needs of a model, from its file or from a `Model`."""

import types
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsgd.features.spec import Features
from fastsgd.model.archive import File
from fastsgd.model.document import ARCHIVE, WEIGHTS, check_weights, features_of
from fastsgd.model.migrations import migrate
from fastsgd.model.serving.sparse import Categories, Category, Cross, Sloped, SparseRow, Text, salt
from fastsgd.model.serving.terms import Calendar, Number, Numbers, Term, Vector, time_zone

if TYPE_CHECKING:
    from fastsgd.model.fitted import Fitted


@dataclass(frozen=True)
class Parameters:
    features: Features
    labels: tuple[Any, ...]
    positive: Any
    threshold: float
    loss: str
    softmax: bool
    offset: np.ndarray
    weights: (
        np.ndarray
    )  # (places, outputs): the slots, the numeric inputs, then what each adds if it is missing
    terms: tuple[Term, ...]

    @classmethod
    def read(cls, file: File) -> "Parameters":
        document, arrays = ARCHIVE.read(file, only=("weights/", "scaling/"))
        with ARCHIVE.unpacking(file):
            document, arrays = migrate(document, arrays)
            features = features_of(document)
            check_weights(document, features, arrays)
            linear = types.SimpleNamespace(**{name: arrays[f"weights/{name}"] for name in WEIGHTS})
            labels = tuple(label["value"] for label in document["labels"])
            threshold = float(document["threshold"])
            return cls._of(features, labels, document["positive"], threshold, document["settings"], linear)

    @classmethod
    def of(cls, fitted: "Fitted") -> "Parameters":
        labels, positive = fitted.classes.labels, fitted.classes.positive
        return cls._of(fitted.features, labels, positive, fitted.threshold, fitted.settings, fitted.linear)

    @classmethod
    def _of(
        cls,
        features: Features,
        labels: tuple[Any, ...],
        positive: Any,
        threshold: float,
        settings: Mapping[str, Any],
        linear: Any,
    ) -> "Parameters":
        """`linear` has the arrays of a `Linear`."""
        if_missing = (linear.fill - linear.centre) * linear.numeric + linear.indicator
        weights = np.zeros((features.slots + 2 * features.dense, len(linear.offset)))
        weights[linear.slots] = linear.sparse.T
        np.concatenate([linear.numeric.T, if_missing.T], out=weights[features.slots :])
        loss, softmax = settings["loss"], settings.get("multiclass") == "softmax"
        terms = _terms(features, linear.centre.tolist())
        return cls(features, labels, positive, threshold, loss, softmax, linear.offset, weights, terms)


def _terms(features: Features, centres: list[float]) -> tuple[Term, ...]:
    if features.kind != "columns":
        return (SparseRow(features.slots, features.hashed),)
    firsts = dict(zip(features.effects, features.first_slots, strict=True))
    curves = {curve.column: (curve, firsts[curve]) for curve in features.curves}
    numbers, terms, dense, names = {}, list[Term](), features.dense, features.dense_names
    for name, length in features.numeric:
        at = features.dense_places[name]
        places = features.slots + at, features.slots + dense + at
        if length is None:
            numbers[name] = Number(
                name, name in features.dates, centres[at], *places, *curves.get(name, (None, 0))
            )
        else:
            terms.append(Vector(name, names[at : at + length], centres[at : at + length], *places))
    for name, zone in {cycle.column: cycle.zone for cycle in features.calendar}.items():
        own = {each.unit: firsts[each] for each in features.calendar if each.column == name}
        terms.append(Calendar(name, time_zone(zone, name), own))
    mask, uuids_as_text = features.hashed_slots - 1, features.respelled is not None
    categories = [Category(name, salt(name), mask, uuids_as_text) for name in features.categorical]
    texts = [Text(name, salt(name), mask, uuids_as_text, features.rules > 1) for name in features.text]
    members: dict[str, Any] = {each.column: each for each in (*categories, *texts)}
    for slope in features.slopes:
        members[slope.column] = Sloped(Numbers([numbers[slope.column]]), slope, salt(slope.column))
    crosses = (Cross(" & ".join(each), [members[name] for name in each], mask) for each in features.cross)
    return (Numbers(list(numbers.values())), *terms, Categories(categories), *texts, *crosses)
