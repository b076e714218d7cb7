"""The part of reading a model file that scoring needs. It imports neither Numba nor pyarrow."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from fastsgd.core.settings import LOSS_NAMES
from fastsgd.features.spec import RULES, Features
from fastsgd.model.archive import Archive, Arrays

ARCHIVE = Archive("model", version=3)
# The arrays under `weights/`, which are all that scoring needs.
WEIGHTS = ("centre", "fill", "numeric", "indicator", "sparse", "offset", "slots")


def hash_identity(features: Features) -> dict[str, Any] | None:
    """How a model file names the hash and its rules."""
    return {"function": "murmur3_x86_32", "seed": 0, "rules": features.rules} if features.hashed else None


def features_of(document: Mapping[str, Any]) -> Features:
    features = Features.from_json(document["features"])
    if document["hash"] != hash_identity(features) or features.rules > RULES:
        raise ValueError(f"it uses an unknown hash, {document['hash']}")
    return features


def check_shapes(arrays: Arrays, shapes: Mapping[str, tuple[int, ...]]) -> None:
    for name, shape in shapes.items():
        if arrays[name].shape != shape or arrays[name].dtype not in (np.float32, np.float64):
            raise ValueError(f"{name} is {arrays[name].dtype} of shape {arrays[name].shape}, not {shape}")
        if name.startswith(("weights", "scaling/centre")) and not np.isfinite(arrays[name]).all():
            raise ValueError(f"{name} is not finite")
        if name.endswith(("scale", "scales")) and not (arrays[name] > 0).all():
            raise ValueError(f"{name} is not positive")


def check_weights(document: Mapping[str, Any], features: Features, arrays: Arrays) -> None:
    labels, positive = [label["value"] for label in document["labels"]], document["positive"]
    if len(labels) < 2 or positive not in (None, *labels):
        raise ValueError("the labels do not make classes")
    if math.isnan(float(document["threshold"])):
        raise ValueError("the threshold is not a number")
    if document["settings"]["loss"] not in LOSS_NAMES:
        raise ValueError(f"the loss {document['settings']['loss']} is unknown")
    outputs, dense, slots = len(labels) if positive is None else 1, features.dense, arrays["weights/slots"]
    ascending = slots.dtype == np.uint32 and slots.ndim == 1 and (slots[1:] > slots[:-1]).all()
    if not ascending or (slots[-1:] >= features.slots).any():
        raise ValueError("weights/slots are not the model's slots, in order")
    shapes = {
        "weights/centre": (dense,),
        "weights/fill": (dense,),
        "weights/numeric": (outputs, dense),
        "weights/indicator": (outputs, dense),
        "weights/sparse": (outputs, features.slots if features.kind == "indexed" else len(slots)),
        "weights/offset": (outputs,),
        "weights/field_means": (outputs, len(features.fields)),
    }
    check_shapes(arrays, shapes)
