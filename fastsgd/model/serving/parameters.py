"""What scoring needs of a model, from its file or from a `Model`."""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.ngrams import Ngrams, find_ngrams
from fastsgd.features.spec import Features
from fastsgd.features.values import time_zone
from fastsgd.model.archive import Arrays, File
from fastsgd.model.document import ARCHIVE, WEIGHTS, check_weights, features_of, hash_identity
from fastsgd.model.migrations import migrate
from fastsgd.model.serving.sparse import Categories, Category, Cross, Sloped, SparseRow, Text, salt
from fastsgd.model.serving.terms import Calendar, Number, Numbers, Term, Vector

if TYPE_CHECKING:
    from fastsgd.model.fitted import Fitted

_NO_PLACE = 2**32 - 1


class Parameters:
    """A *place* is a slot; or past the slots, a numeric input, and then what each adds if it is missing."""

    def __init__(self, features: Features, document: Mapping[str, Any], arrays: Arrays) -> None:
        self.features, self.positive = features, document["positive"]
        self.labels = tuple(label["value"] for label in document["labels"])
        self.threshold, self.loss = float(document["threshold"]), document["settings"]["loss"]
        self.softmax = document["settings"].get("multiclass") == "softmax"
        own = self._arrays = {name: arrays[f"weights/{name}"] for name in (*WEIGHTS, "field_means")}
        self.offset, self.terms = own["offset"], _make_terms(features, own["centre"].tolist())
        # What each column of categories, and each cross without text, adds to a margin on average.
        self.means = {
            features.fields[at]: own["field_means"][:, at]
            for at, names in enumerate(features.sources)
            if set(features.text).isdisjoint(names)
        }
        if_missing = (own["fill"] - own["centre"]) * own["numeric"] + own["indicator"]
        places: list[Any] = [own["slots"], features.slots + np.arange(2 * features.dense), [_NO_PLACE]]
        self._places = np.concatenate(places, dtype=np.uint32, casting="unsafe")
        self._weights = np.zeros((len(self._places), len(self.offset)))
        np.concatenate([own["sparse"].T, own["numeric"].T, if_missing.T], out=self._weights[:-1])
        own["sparse"] = self._weights[: len(own["slots"])].T

    @classmethod
    def read(cls, file: File) -> "Parameters":
        document, arrays = ARCHIVE.read(file, only=("weights/", "scaling/"))
        with ARCHIVE.unpacking(file):
            document, arrays = migrate(document, arrays)
            features = features_of(document)
            check_weights(document, features, arrays)
            return cls(features, document, arrays)

    @classmethod
    def of(cls, fitted: "Fitted") -> "Parameters":
        arrays = {f"weights/{name}": getattr(fitted.linear, name) for name in WEIGHTS}
        classes = fitted.classes
        document = _describe(classes.labels, classes.positive, fitted.threshold, fitted.settings)
        return cls(fitted.features, document, arrays | {"weights/field_means": fitted.field_means})

    def to_bytes(self) -> bytes:
        """Write a model file that holds only what `read` needs."""
        settings = {"loss": self.loss, "multiclass": "softmax" if self.softmax else None}
        document = _describe(self.labels, self.positive, self.threshold, settings)
        document |= {"features": self.features.to_json(), "hash": hash_identity(self.features)}
        arrays = {f"weights/{name}": array for name, array in self._arrays.items()}
        ARCHIVE.write(file := io.BytesIO(), document, arrays)
        return file.getvalue()

    def weights_at(self, places: Sequence[int]) -> NDArray[np.float64]:
        """Give a row of weights for each place, with 0 for a slot that training never met."""
        wanted = np.array(places, np.uint32)
        rows = self._places.searchsorted(wanted)
        rows[self._places.take(rows) != wanted] = -1
        return self._weights.take(rows, axis=0)


def _describe(
    labels: Sequence[Any], positive: Any, threshold: float, settings: Mapping[str, Any]
) -> dict[str, Any]:
    typed = [{"type": type(label).__name__, "value": label} for label in labels]
    return {"labels": typed, "positive": positive, "threshold": str(threshold), "settings": settings}


def _make_terms(features: Features, centres: list[float]) -> tuple[Term, ...]:
    if features.kind != "columns":
        return (SparseRow(features.slots, features.hashed, features.missing()),)
    firsts = dict(zip(features.effects, features.first_slots, strict=True))
    curves = {curve.column: (curve, firsts[curve]) for curve in features.curves}
    numbers, terms, dense, names = {}, list[Term](), features.dense, features.dense_names
    for name, length in features.numeric:
        at, missing = features.dense_places[name], features.missing(name)
        places = features.slots + at, features.slots + dense + at
        if length is None:
            curve, knot = curves.get(name, (None, 0))
            numbers[name] = Number(name, features.held_by(name), centres[at], *places, curve, knot, missing)
        else:
            terms.append(Vector(name, names[at : at + length], centres[at : at + length], *places, missing))
    for name, zone in {cycle.column: cycle.zone for cycle in features.calendar}.items():
        own = {cycle.unit: firsts[cycle] for cycle in features.calendar if cycle.column == name}
        terms.append(Calendar(name, time_zone(zone, name), own, features.missing(name)))
    mask = features.hashed_slots - 1
    categories = [
        Category(name, mask, salt(name), features.spelling(name), name in features.lists)
        for name in features.categorical
    ]
    texts = [
        Text(name, mask, salt(name), features.spelling(name), find_ngrams(features.ngrams, name))
        for name in features.text
    ]
    members: dict[str, Any] = {column.name: column for column in categories}
    members |= {text.name: dataclasses.replace(text, ngrams=Ngrams(text.name)) for text in texts}
    members |= {
        slope.column: Sloped(numbers[slope.column], slope, salt(slope.column)) for slope in features.slopes
    }
    crosses = (
        Cross(field, mask, [members[name] for name in columns])
        for field, columns in zip(features.fields, features.sources, strict=False)
        if len(columns) > 1
    )
    return (Numbers(list(numbers.values())), *terms, Categories(categories), *texts, *crosses)
