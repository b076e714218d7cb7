"""An earlier model's weights, state and memory, carried over to a run's features. What is new starts at zero."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import NO_FIELD, Rows
from fastsgd.core.settings import intercept_shift
from fastsgd.features.effects import Curve
from fastsgd.features.scaling.dense import find_rescaling, fit_scaling
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.solve.memory import Hessian, head_rows
from fastsgd.solve.optimizers import OPTIMIZERS
from fastsgd.solve.penalty import PenaltyFactors

Floats = NDArray[np.float64]
Places = NDArray[np.int64]  # for each weight, that of the earlier model which it continues; -1 for none
_LARGEST = 16  # scaled weight that a run may start from


@dataclass(frozen=True)
class Carried:
    """The arrays have a row for each packed weight. The intercept includes the shift for left-out negatives."""

    scaling: Scaling
    slots: NDArray[np.uint32]
    fields: NDArray[np.uint16]
    cells: NDArray[np.float32]
    weights: Floats
    gradient: Floats  # of the earlier rows' summed loss
    hessian: Hessian
    strength: float  # of the penalty on that loss
    doubt: float  # the deviation by which lost fields may have put the intercept out


def carry(earlier: Fitted, features: Features, scaling: Scaling, sample: Rows, rows: float) -> Carried:
    """The sample is of a run with so many rows. `scaling` is the earlier one, but for what it says of slots."""
    settings = earlier.settings
    was = len(earlier.scaling.scale)
    rule = OPTIMIZERS[earlier.settings["optimizer"]]
    cells = earlier.state["optimizer/state"]
    hessian = Hessian(*(earlier.state[f"memory/{name}"] for name in Hessian._fields))
    weights = np.array(rule.result(*cells.transpose(1, 0, 2)), np.float64)
    penalty = PenaltyFactors.of(settings.get("penalty_factors"), earlier.features, earlier.scaling)
    fields = None if features.kind == "indexed" else earlier.slot_fields
    factors = np.concatenate(
        [penalty.dense, penalty.dense, [0], penalty.for_slots(len(weights) - 2 * was - 1, fields)]
    )

    dense, scaling, ratios = _carry_columns(earlier, features, scaling, sample, rows)
    fields, stays = _renumber_fields(earlier, features)
    slots, places, shares, fields = _carry_slots(earlier, features, fields, stays)
    places = np.concatenate(
        [
            dense,
            np.where(dense < 0, -1, dense + was),
            [2 * was],
            np.where(places < 0, -1, places + 2 * was + 1),
        ]
    )
    first = 2 * len(dense) + 1
    listed = np.arange(features.slots, dtype=np.uint32) if features.kind == "indexed" else slots
    growth = scaling.scales_at(listed) / earlier.scaling.scales_at(earlier.find_parents(listed))
    ratios = np.concatenate([ratios, np.ones(len(dense) + 1), np.broadcast_to(growth, len(listed))])[:, None]

    def move(array: NDArray[Any], blank: Any = 0) -> NDArray[Any]:
        moved = array.take(places, axis=0)
        moved[places < 0] = blank
        return moved

    cells = move(cells, np.array(rule.start(0.0), np.float32)[:, None])
    _promote_slots(earlier, scaling, listed, places, ratios)
    # The earlier rows would have had the other weights make up for a column that is lost.
    lost = np.zeros_like(weights)
    lost[:was] = np.where(np.isin(np.arange(was), dense)[:, None], 0, weights[:was])
    made_up = move(hessian.times(lost, head_rows(was))) if lost.any() else 0
    # At the earlier optimum, the loss's gradient balanced the penalty's.
    strength = (summed := settings["alpha"] * earlier.training["rows_seen"]) * factors[:, None]
    share = settings["l1_ratio"]
    gradient = -strength * ((1 - share) * weights + share * np.sign(weights))
    if "memory/gradient" in earlier.state:  # of the weights that L1 held at 0
        gradient += np.clip(earlier.state["memory/gradient"], -strength * share, strength * share)
    gradient = move(gradient) / np.where(ratios > 0, ratios, np.inf) - made_up
    weights, diagonal = move(weights) * ratios, move(hessian.diagonal)
    rescaled = np.flatnonzero(ratios != 1)
    diagonal[rescaled] /= np.where(ratios[rescaled] > 0, ratios[rescaled], np.inf) ** 2
    diagonal[first:] *= shares[:, None]
    gone = np.unique(earlier.slot_fields[~stays])
    gone = gone[gone < len(earlier.features.sources)]
    left = earlier.field_means[:, gone].sum(axis=1) * settings["fit_intercept"]  # by the fields that are lost
    weights[2 * len(dense)] += intercept_shift(settings) + left

    hessian = Hessian(diagonal, hessian.pick_correlations(dense))
    # On a far wider scale a weight may be so large that no step could bring it back. It keeps its size instead.
    some = rescaled[(ratios[rescaled, 0] > 1) & (np.abs(weights[rescaled]).max(axis=1) > _LARGEST)]
    if len(some):
        step = np.zeros_like(weights)
        step[some] = weights[some] * (1 / ratios[some] - 1)
        gradient += hessian.times(step, head_rows(len(dense)))
        weights[some] /= ratios[some]
    return Carried(
        scaling, slots, fields, cells, weights, gradient, hessian, summed, _find_doubt(earlier, gone)
    )


def _find_doubt(earlier: Fitted, gone: NDArray[np.uint16]) -> float:
    """A field raised a rare label's odds by about half its variance, which is kept as a share of at most 4."""
    if not earlier.field_means.any():  # Earlier releases did not measure them.
        return float(len(gone) > 0)
    return float(
        min(1, 2 * sum(earlier.training["field_variances"][earlier.features.fields[at]] for at in gone))
    )


def _carry_columns(
    earlier: Fitted, features: Features, old: Scaling, sample: Rows, rows: float
) -> tuple[Places, Scaling, Floats]:
    """Give each dense column's earlier place, the scaling, and what keeps each weight's line as it was on it."""
    settings = earlier.settings
    places, matrix = earlier.match_dense(features, old), old.transform(sample).dense
    fresh = fit_scaling(matrix, scale=settings["scale"], centred=settings["fit_intercept"])
    # The memory holds the earlier rows' distances from the centre, so even a constant column keeps that.
    kept = ~np.isnan(np.append(old.mean, np.nan)[places])
    mean, centre, scale = (
        np.where(kept, np.append(getattr(old, name), 0)[places], getattr(fresh, name))
        for name in ("mean", "centre", "scale")
    )
    scaling, ratios = replace(old, mean=mean, centre=centre, scale=scale), np.ones(len(places))

    before, after = ({curve.column: curve for curve in own.curves} for own in (earlier.features, features))
    for name in (
        (before.keys() ^ after.keys()) & earlier.features.dense_places.keys() & features.dense_places.keys()
    ):
        at, curve = features.dense_places[name], before.get(name) or after[name]
        for values in (mean, centre)[: (1 + settings["fit_intercept"]) * kept[at]]:
            values[at] = np.interp(
                values[at], *((curve.knots, curve.inputs) if name in after else (curve.inputs, curve.knots))
            )
        # The line stays as it was, unless it would now run on along a tail that the curve had shortened.
        ratios[at], scale[at] = (
            fresh.scale[at] / scale[at] * (name in after or curve.is_even),
            fresh.scale[at],
        )
    if settings["scale"]:
        is_silent = np.append(earlier.find_silent(), False)[places]
        growth = find_rescaling(scaling, is_silent, fresh, matrix, rows, earlier.training["rows_seen"])
        ratios, scale[:] = ratios * growth, scale * growth
    return places, scaling, ratios


def _promote_slots(
    earlier: Fitted, scaling: Scaling, slots: NDArray[np.uint32], places: Places, ratios: Floats
) -> None:
    """Let each slot that has become a dense column take its weight along, uncentred. The arrays change in place."""
    for at in np.flatnonzero(places[: len(scaling.dense_slots)] < 0):
        slot = scaling.dense_slots[at : at + 1]
        if earlier.linear.weights_at(parent := earlier.find_parents(slot)).any():
            own = len(places) - len(slots) + np.searchsorted(slots, slot[0])
            places[at], places[own], scaling.centre[at] = places[own], -1, 0
            ratios[at] = scaling.scale[at] / earlier.scaling.scales_at(parent)


def _carry_slots(
    earlier: Fitted, features: Features, fields: NDArray[np.uint16], stays: NDArray[np.bool_]
) -> tuple[NDArray[np.uint32], Places, Floats, NDArray[np.uint16]]:
    """Give the slots, the earlier place of each, its share of that one's curvature, and its field."""
    old, known = earlier.features, earlier.linear.slots
    if features.kind == "indexed":
        places = np.where(np.arange(features.slots) < len(known), np.arange(features.slots), -1)
        return known[:0], places, np.ones(len(places)), np.empty(0, np.uint16)
    # With more bits, a slot is copied to all those that its features could now have.
    step, kept = max(old.hashed_slots, 1), np.flatnonzero(stays & (known < old.hashed_slots))
    copies = max(1, features.hashed_slots // step) if len(kept) else 1
    hashed = (known[kept] + step * np.arange(copies)[:, None]).ravel()
    # Its curvature is shared among the features that it held, which are few unless the table was crowded.
    filled = np.clip(len(kept) / step, 1e-9, 1 - 1e-9)
    share = max(1 / copies, -filled / np.log1p(-filled))
    parts = [(np.tile(kept, copies), np.full(len(hashed), share), np.tile(fields[kept], copies))]

    effects = {
        effect.field: (effect, first) for effect, first in zip(old.effects, old.first_slots, strict=True)
    }
    for number, effect in enumerate(features.effects, len(features.sources)):
        own, shares = np.full(effect.size, -1), np.ones(effect.size)
        if effect.field in effects:
            (before, first), steps = effects[effect.field], np.arange(effect.size)
            # A new knot starts from the end's weight.
            if isinstance(effect, Curve) and isinstance(before, Curve):
                steps = np.searchsorted(before.knots, effect.knots).clip(max=before.size - 1)
                shares *= np.isin(effect.knots, before.knots)
            own = np.searchsorted(known, first + steps)
        parts.append((own, shares, np.full(effect.size, number, np.uint16)))
    places, shares, fields = map(np.concatenate, zip(*parts, strict=True))
    return (
        np.append(hashed, np.arange(features.hashed_slots, features.slots)).astype(np.uint32),
        places,
        shares,
        fields,
    )


def _renumber_fields(earlier: Fitted, features: Features) -> tuple[NDArray[np.uint16], NDArray[np.bool_]]:
    """Give each earlier slot's field among these features, and whether that field is still there."""

    def identify(owner: Features) -> list[Any]:
        sources = [tuple((name, name in owner.text) for name in names) for names in owner.sources]
        return list(owner.fields) if owner.namespaces else sources

    numbers = {source: number for number, source in enumerate(identify(features))}
    known = [numbers.get(source, -1) for source in identify(earlier.features)]
    fields = np.array([*known, NO_FIELD if features.hashed else -1]).take(earlier.slot_fields, mode="clip")
    return fields.astype(np.uint16), fields >= 0


def keep_names(earlier: Fitted, features: Features) -> dict[int, str]:
    """Keep the names of the hashed features whose columns and crosses stay."""
    if not earlier.names:
        return {}
    slots = np.fromiter(earlier.names, np.uint32) & np.uint32(earlier.features.hashed_slots - 1)
    lost = np.isin(slots, earlier.linear.slots[~_renumber_fields(earlier, features)[1]])
    return {
        key: name for (key, name), is_lost in zip(earlier.names.items(), lost, strict=True) if not is_lost
    }
