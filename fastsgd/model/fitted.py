"""All that a model consists of, as plain data, and its file. docs/reference/model-file.md describes the file."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import quoted
from fastsgd.features.classes import Classes
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.archive import Arrays, File
from fastsgd.model.document import ARCHIVE, WEIGHTS, check_shapes, check_weights, features_of, hash_identity
from fastsgd.model.linear import Linear
from fastsgd.model.migrations import migrate
from fastsgd.model.seen import Seen

_STATE = ("optimizer/", "memory/", "whitening/")


@dataclass(frozen=True)
class Fitted:
    features: Features
    classes: Classes
    linear: Linear
    field_means: NDArray[np.float64]  # (outputs, fields): what each adds to a margin, on average in training
    scaling: Scaling
    state: Arrays  # what training needs to go on, by name in the file; `read` leaves large ones on disk
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    training: dict[str, Any]  # counts, the plan, and which settings the engine chose
    seen: Seen
    names: dict[int, str]  # of frequent hashed features, by hash, commonest first
    threshold: float

    @property
    def slot_fields(self) -> NDArray[np.uint16]:
        """The field whose penalty each of the slots in use pays; 65,535 where that is unknown."""
        return np.asarray(self.state["optimizer/fields"])

    def find_parents(self, slots: NDArray[np.uint32]) -> NDArray[np.uint32]:
        """Give the slots that this model, which may have fewer hash bits, has in place of a later run's."""
        return slots % np.uint32(self.features.hashed_slots) if self.features.hashed else slots

    def match_dense(self, features: Features, scaling: Scaling) -> NDArray[np.int64]:
        """Find each dense value of a later run among this model's, by name or by slot; -1 for one that is new."""
        own = [*self.features.dense_names, *self.scaling.dense_slots.tolist()]
        later = [*features.dense_names, *self.find_parents(scaling.dense_slots).tolist()]
        places = {column: at for at, column in enumerate(own)}
        return np.array([places.get(column, -1) for column in later], np.int64)

    def find_silent(self) -> NDArray[np.bool_]:
        """Mark the dense columns that have shown one value at most, and so have taught nothing."""
        dense = slice(len(self.scaling.scale))
        weights, curvatures = self.state["optimizer/state"][dense, 0], self.state["memory/diagonal"][dense]
        return np.count_nonzero(np.hstack([weights, curvatures]), axis=1) == 0

    def carry_seen(self, features: Features, scaling: Scaling) -> Seen:
        """Give what this model has seen, with a range for each dense value of a later run: NaN where it knows none."""
        if not self.seen.ranges.size:
            return self.seen
        places = self.match_dense(features, scaling)
        # A curve that comes or goes changes what a column's numbers are.
        changed = {own.column for own in self.features.curves} ^ {own.column for own in features.curves}
        places[[at for name, at in features.dense_places.items() if name in changed]] = -1
        return dataclasses.replace(
            self.seen, ranges=np.where(places < 0, np.nan, self.seen.ranges[:, places])
        )

    def name_slot(self, slot: int) -> str:
        """Say which feature of sparse data has this slot, as "feature 'price'" or else "index 7"."""
        slots = max(self.features.slots, 1)  # A later run may have more.
        names = (name for key, name in self.names.items() if key % slots == slot % slots)
        return f"feature {quoted(name)}" if (name := next(names, None)) else f"index {slot}"

    def for_training(self) -> "Fitted":
        return dataclasses.replace(
            self, state={name: np.asarray(array) for name, array in self.state.items()}
        )


def scaling_arrays(scaling: Scaling) -> dict[str, NDArray[Any]]:
    return {f"scaling/{name}": np.asarray(value) for name, value in vars(scaling).items()}


def scaling_from(arrays: Arrays) -> Scaling:
    values: dict[str, Any] = {
        field.name: arrays[f"scaling/{field.name}"] for field in dataclasses.fields(Scaling)
    }
    values["sparse_scale"] = float(values["sparse_scale"])
    return Scaling(**values)


def write(fitted: Fitted, path: File) -> None:
    document = {
        "features": fitted.features.to_json(),
        "hash": hash_identity(fitted.features),
        "labels": [{"type": type(label).__name__, "value": label} for label in fitted.classes.labels],
        "positive": fitted.classes.positive,
        "threshold": fitted.threshold if np.isfinite(fitted.threshold) else str(fitted.threshold),
        "settings": fitted.settings,
        "history": fitted.history,
        "training": fitted.training,
        "seen": fitted.seen.to_json(),
        "names": list(fitted.names.values()),
    }
    arrays = {
        **{f"weights/{name}": getattr(fitted.linear, name) for name in WEIGHTS},
        "weights/field_means": fitted.field_means,
        **scaling_arrays(fitted.scaling),
        **fitted.state,
        "seen/ranges": fitted.seen.ranges,
        "names/hashes": np.array(list(fitted.names), np.uint32),
    }
    ARCHIVE.write(path, document, arrays)


def read(path: File) -> Fitted:
    contents = ARCHIVE.read(path, later=_STATE)
    with ARCHIVE.unpacking(path):
        document, arrays = migrate(*contents)
        check_weights(document, features := features_of(document), arrays)
        fitted = Fitted(
            features,
            Classes(tuple(label["value"] for label in document["labels"]), document["positive"]),
            Linear(*(arrays[f"weights/{name}"] for name in WEIGHTS)),
            arrays["weights/field_means"],
            scaling_from(arrays),
            {name: array for name, array in arrays.items() if name.startswith(_STATE)},
            document["settings"],
            document["history"],
            document["training"],
            Seen.from_json(document["seen"], arrays["seen/ranges"]),
            dict(zip(arrays["names/hashes"].tolist(), document["names"], strict=True)),
            float(document["threshold"]),
        )
        _check_state(fitted, arrays)
    return fitted


def _check_state(fitted: Fitted, arrays: Arrays) -> None:
    """Kernels trust these shapes."""
    scaling, (outputs, slots) = fitted.scaling, fitted.linear.sparse.shape
    dense = fitted.features.dense + len(scaling.dense_slots)
    matrices, _, rank = arrays["memory/correlations"].shape
    shapes = {
        **{f"scaling/{name}": (dense,) for name in ("mean", "centre", "scale")},
        "scaling/sparse_scale": (),
        "scaling/own_scales": scaling.own_slots.shape,
        "optimizer/state": (2 * dense + 1 + slots, 3, outputs),
        "optimizer/clocks": (3,),
        "memory/diagonal": (2 * dense + 1 + slots, outputs),
        "memory/correlations": (matrices, dense + 1, min(rank, dense + 1)),
    }
    if "memory/gradient" in arrays:
        shapes["memory/gradient"] = shapes["memory/diagonal"]
    check_shapes(arrays, shapes)
    if len({np.shape(arrays.get(f"memory/{name}", ())) for name in ("keys", "stands_for", "is_latest")}) > 1:
        raise ValueError("the arrays of its fingerprints differ in length")
    if arrays["optimizer/fields"].shape != (slots * (fitted.features.kind != "indexed"),):
        raise ValueError("optimizer/fields does not have one for each slot")
    if not np.isin(scaling.dense_slots, fitted.linear.slots).all() or (
        fitted.features.dense and len(scaling.dense_slots)
    ):
        raise ValueError("scaling/dense_slots are not the model's slots")
