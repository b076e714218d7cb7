"""All that a model consists of, as plain data, and its file. docs/model-file.md describes the file."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import LOSSES
from fastsgd.features.classes import Classes
from fastsgd.features.scaling.dense import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.archive import Archive, Arrays, File
from fastsgd.model.document import WEIGHTS, check_weights, features_of, hash_identity
from fastsgd.model.linear import Linear
from fastsgd.model.migrations import migrate
from fastsgd.model.seen import Seen

_ARCHIVE = Archive("model", version=3)
_SCALING = ("mean", "centre", "scale", "sparse_scale")


@dataclass(frozen=True)
class Fitted:
    features: Features
    classes: Classes
    linear: Linear
    scaling: Scaling
    # (outputs, numeric + indicators + the intercept + sparse slots, 3): each scaled weight and its state.
    state: NDArray[np.float32]
    clocks: NDArray[np.float64]  # (outputs, 3): the clock, and the total L1 and L2 penalty so far
    settings: dict[str, Any]
    history: list[dict[str, Any]]
    training: dict[str, Any]  # counts, the plan, and which settings the engine chose
    names: dict[int, str] = field(
        default_factory=dict
    )  # of frequent hashed features, by hash, commonest first
    threshold: float = 0.0
    # The penalty factor of each sparse slot; empty if all are 1.
    slot_factors: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    whitening: Arrays = field(default_factory=dict)  # of the optimizer `whitened`, for training to go on with
    seen: Seen = field(default_factory=Seen)
    # (outputs, fields): what each field adds to a margin, on average over the training rows.
    field_means: NDArray[np.float64] = field(default_factory=lambda: np.empty((0, 0)))

    def for_training(self) -> "Fitted":
        """With the optimizer's arrays in memory. Scoring needs none, so `read` leaves large ones on disk."""
        return dataclasses.replace(
            self, state=np.asarray(self.state), slot_factors=np.asarray(self.slot_factors, np.float32)
        )


def scaling_arrays(scaling: Scaling, prefix: str = "scaling") -> dict[str, NDArray[Any]]:
    """Without the optional ones that are empty."""
    arrays = {each.name: getattr(scaling, each.name) for each in dataclasses.fields(Scaling)}
    return {f"{prefix}/{name}": array for name, array in arrays.items() if name in _SCALING or len(array)}


def scaling_from(arrays: Arrays, prefix: str = "scaling") -> Scaling:
    names = [each.name for each in dataclasses.fields(Scaling)]
    return Scaling(
        **{
            name: arrays[f"{prefix}/{name}"]
            for name in names
            if name in _SCALING or f"{prefix}/{name}" in arrays
        }
    )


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
        "names": list(fitted.names.values()),
    }
    arrays = {
        **{f"weights/{name}": getattr(fitted.linear, name) for name in WEIGHTS},
        **scaling_arrays(fitted.scaling.forgetting()),
        "optimizer/state": fitted.state,
        "optimizer/clocks": fitted.clocks,
        **fitted.whitening,
        "names/hashes": np.array(list(fitted.names), np.uint32),
    }
    document["seen"], arrays["seen/ranges"] = fitted.seen.to_json(), fitted.seen.ranges
    arrays["weights/field_means"] = fitted.field_means
    if len(fitted.slot_factors):
        arrays["optimizer/slot_factors"] = fitted.slot_factors
    _ARCHIVE.write(path, document, arrays)


def read(path: File) -> Fitted:
    document, arrays = _ARCHIVE.read(path, later=("optimizer/state", "optimizer/slot_factors"))
    try:
        document, arrays = migrate(document, arrays)
        check_weights(document, features_of(document), arrays)
        features, scaling = features_of(document), scaling_from(arrays)
        fitted = Fitted(
            features,
            Classes(tuple(label["value"] for label in document["labels"]), document["positive"]),
            Linear(*(arrays[f"weights/{name}"] for name in WEIGHTS)),
            scaling,
            arrays["optimizer/state"],
            arrays["optimizer/clocks"],
            document["settings"],
            document["history"],
            document["training"],
            dict(zip(arrays["names/hashes"].tolist(), document["names"], strict=True)),
            float(document["threshold"]),
            slot_factors=arrays.get("optimizer/slot_factors", np.empty(0, np.float32)),
            seen=Seen.from_json(document["seen"], arrays["seen/ranges"]),
            field_means=arrays["weights/field_means"],
            whitening={name: array for name, array in arrays.items() if name.startswith("whitening/")},
        )
        _check(fitted, arrays)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise _ARCHIVE.damaged(path, f"its contents do not fit together ({error})") from error
    return fitted


def _check(fitted: Fitted, arrays: Arrays) -> None:
    """Kernels trust these shapes."""
    outputs, dense, slots = len(fitted.classes.outputs), fitted.features.dense, fitted.features.slots
    shapes = {
        "weights/numeric": (outputs, dense),
        "weights/indicator": (outputs, dense),
        "weights/offset": (outputs,),
        "scaling/mean": (dense,),
        "scaling/centre": (dense,),
        "scaling/scale": (dense,),
        "scaling/sparse_scale": (1,) if len(fitted.scaling.sparse_scale) == 1 else (slots,),
        "optimizer/state": (outputs, 2 * dense + 1 + slots, 3),
        "optimizer/clocks": (outputs, 3),
    }
    for name, shape in shapes.items():
        if arrays[name].shape != shape or arrays[name].dtype not in (np.float32, np.float64):
            raise ValueError(f"{name} is {arrays[name].dtype} of shape {arrays[name].shape}, not {shape}")
        if name.startswith(("weights", "scaling/centre")) and not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} is not finite")
        if name.endswith("scale") and not (arrays[name] > 0).all():
            raise ValueError(f"{name} is not positive")
    centred, centres = fitted.scaling.centred_slots, fitted.scaling.sparse_centre
    if centred.dtype != np.uint32 or centred.shape != (len(centres),) or not np.isfinite(centres).all():
        raise ValueError("scaling/sparse_centre does not have one for each centred slot")
    if len(centred) and (
        dense or (centred[1:] <= centred[:-1]).any() or centred[-1] >= len(fitted.scaling.sparse_scale)
    ):
        raise ValueError("scaling/centred_slots are not the model's slots, in order")
    if fitted.slot_factors.shape not in ((0,), (slots,)):
        raise ValueError("optimizer/slot_factors does not have one for each slot")
    if len(fitted.classes.labels) < 2 or fitted.classes.positive not in (None, *fitted.classes.labels):
        raise ValueError("the labels do not make classes")
    if np.isnan(fitted.threshold):
        raise ValueError("the threshold is not a number")
    if fitted.settings["loss"] not in LOSSES:
        raise ValueError(f"the loss {fitted.settings['loss']} is unknown")
