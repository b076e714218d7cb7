"""A model's weights by name, and how crowded its hashed slots are."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.io.columns import column_of, strings_of
from fastsgd.model.effects import curved, effects, intercept
from fastsgd.model.fitted import Fitted

_KINDS = ["numeric", "missing", "hashed", "index", "curve", "calendar", "intercept"]
_NAMES_A_SLOT = 3


class Crowding(NamedTuple):
    slots: int
    used: int
    features: int  # distinct ones, estimated; a lower bound once every slot is used
    colliding: float  # the share of them that have no slot to themselves


def crowding(fitted: Fitted) -> Crowding | None:
    """None for a model that hashes nothing."""
    if not fitted.features.hashed:
        return None
    slots = fitted.features.hashed_slots
    used = int(np.searchsorted(fitted.linear.slots, np.uint32(slots)))
    # Throwing n features into m slots leaves m * exp(-n / m) of them empty.
    features = max(round(-slots * math.log1p(-min(used, slots - 1) / slots)), used, len(fitted.names))
    return Crowding(slots, used, features, 1 - (1 - 1 / slots) ** max(features - 1, 0))


class _Segment(NamedTuple):
    """Rows of the table that are of one kind."""

    kind: str
    names: pa.Array
    weights: NDArray[np.float64]  # (outputs, names)
    strengths: NDArray[np.float64]
    slots: NDArray[np.int64] | None = None


def _segments(fitted: Fitted) -> Iterator[_Segment]:
    features, linear, scaling = fitted.features, fitted.linear, fitted.scaling
    dense, bent = features.dense_names, curved(features)
    straight = np.delete(np.arange(len(dense)), bent)
    weights = linear.numeric[:, straight]
    yield _Segment(
        "numeric",
        strings_of([dense[at] for at in straight]),
        weights,
        np.abs(weights) * scaling.scale[straight],
    )
    weights = linear.indicator.copy()
    weights[:, bent] += linear.numeric[:, bent] * (linear.fill - linear.centre)[bent]
    yield _Segment("missing", strings_of([f"{name} is missing" for name in dense]), weights, np.abs(weights))
    slots = linear.slots[linear.slots < features.slots - features.reserved].astype(np.int64)
    slots = slots if features.hashed else slots[linear.sparse[:, : len(slots)].any(axis=0)]
    # A name lets a reader see that a frequent feature was learned to have no weight.
    named = np.fromiter(fitted.names, np.int64, len(fitted.names)) & max(features.hashed_slots - 1, 0)
    slots = np.union1d(slots, named) if len(named) else slots
    names = _slot_names(fitted, slots, named) if features.hashed else column_of(slots).cast(pa.string())
    weights, scales = linear.weights_at(slots), scaling.scales_at(slots)
    yield _Segment("hashed" if features.hashed else "index", names, weights, np.abs(weights) * scales, slots)
    for effect in effects(fitted):
        names = strings_of([f"{effect.name}={label}" for label in effect.labels])
        yield _Segment("curve" if effect.knots else "calendar", names, effect.values, effect.strengths)
    weights = intercept(fitted)[:, None]
    yield _Segment("intercept", strings_of(["intercept"]), weights, np.zeros_like(weights))


def weights_table(fitted: Fitted) -> pa.Table:
    """Columns `name`, `kind`, `slot`, `weight` and `strength`, and `class` if multiclass. See docs/models.md."""
    segments = list(_segments(fitted))
    names = pa.concat_arrays([each.names for each in segments])
    kinds = np.repeat([_KINDS.index(each.kind) for each in segments], [len(each.names) for each in segments])
    numbers = pa.concat_arrays(
        [
            pa.nulls(len(each.names), pa.int64()) if each.slots is None else column_of(each.slots)
            for each in segments
        ]
    )
    weights = np.hstack([each.weights for each in segments])
    outputs = len(weights)
    columns: dict[str, Any] = {
        "name": pa.chunked_array([names] * outputs),
        "kind": pa.chunked_array([strings_of(_KINDS).take(column_of(kinds))] * outputs),
        "slot": pa.chunked_array([numbers] * outputs),
        "weight": column_of(weights.astype(np.float64).ravel()),
        "strength": column_of(np.hstack([each.strengths for each in segments]).ravel()),
    }
    if fitted.classes.positive is None:
        each = column_of(np.repeat(np.arange(outputs), len(names)))
        columns = {"class": class_column(fitted).take(each), **columns}
    return pa.Table.from_arrays(list(columns.values()), list(columns))


def class_column(fitted: Fitted) -> pa.Array:
    """The classes, as predictions name them."""
    names = column_of(np.array(fitted.classes.names))
    return names.cast(pa.string()) if names.type == pa.large_string() else names


def _slot_names(fitted: Fitted, slots: NDArray[np.int64], named: NDArray[np.int64]) -> pa.Array:
    """The commonest features of each slot, joined by ` | `; or `#` and its number, where none is known."""
    sharing: dict[int, list[str]] = {}
    for slot, name in zip(named.tolist(), fitted.names.values(), strict=True):
        sharing.setdefault(slot, []).append(name)
    known = [
        " | ".join(names[:_NAMES_A_SLOT] + ["..."] * (len(names) > _NAMES_A_SLOT))
        for names in sharing.values()
    ]
    plain = pc.binary_replace_slice(column_of(slots).cast(pa.string()), 0, 0, "#")
    picks = np.arange(len(slots))
    picks[np.searchsorted(slots, np.fromiter(sharing, np.int64))] = len(slots) + np.arange(len(known))
    return pa.concat_arrays([plain, strings_of(known)]).take(column_of(picks))
