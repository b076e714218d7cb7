"""A model's weights and state, carried over to other features. What is new starts at zero."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.effects import Curve, Cycle
from fastsgd.features.scaling.dense import Scaling
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.solve.base import Trial
from fastsgd.solve.optimizers import OPTIMIZERS

Places = NDArray[np.int64]  # for each weight, that of the earlier model which it continues; -1 for none


def is_reshaped(earlier: Features, features: Features) -> bool:
    def shape(each: Features) -> tuple[Any, ...]:
        return each.numeric, each.sources, each.text, each.curves, each.fields

    return earlier.kind == "columns" and shape(earlier) != shape(features)


def carried(init: Fitted, features: Features, fresh: Scaling) -> Fitted:
    """`fresh` is the scaling that the new data would get. Only what training goes on from is carried over."""
    earlier, rule = init.features, OPTIMIZERS[init.settings["optimizer"]]
    places = {name: at for at, name in enumerate(earlier.dense_names)}
    dense, slots = (
        np.array([places.get(name, -1) for name in features.dense_names], np.int64),
        _slots(init, features),
    )
    scaling = replace(
        fresh,
        **{
            name: _picked(getattr(init.scaling, name), dense, getattr(fresh, name))
            for name in ("mean", "centre", "scale")
        },
    )
    head = 2 * earlier.dense
    sources = np.concatenate(
        [
            dense,
            np.where(dense < 0, -1, dense + earlier.dense),
            [head],
            np.where(slots < 0, -1, slots + head + 1),
        ]
    )
    zero: Any = 0.0
    state = init.state[:, sources]
    state[:, sources < 0] = rule.start(zero)
    before, after = ({curve.column: curve for curve in each.curves} for each in (earlier, features))
    for name in (before.keys() ^ after.keys()) & places.keys() & features.dense_places.keys():
        at, curve = features.dense_places[name], before.get(name) or after[name]
        # The line stays as it was, unless it would now run on along a tail that the curve had shortened.
        slope = init.linear.numeric[:, places[name]] * (name in after or curve.is_even)
        for each in (scaling.mean, scaling.centre)[: 1 + init.settings["fit_intercept"]]:
            mapping = (curve.knots, curve.inputs) if name in after else (curve.inputs, curve.knots)
            each[at] = np.interp(each[at], *mapping)
        scaling.scale[at] = fresh.scale[at]
        state[:, at] = np.transpose(np.broadcast_arrays(*rule.start(slope * fresh.scale[at])))
    factors = init.slot_factors if len(init.slot_factors) else np.ones(earlier.slots, np.float32)
    used = np.where(init.linear.sparse.any(axis=0), factors, np.nan)
    return replace(
        init,
        features=features,
        scaling=scaling,
        state=state,
        whitening=init.whitening if earlier.numeric == features.numeric else {},
        slot_factors=_picked(used, slots, np.full(len(slots), np.nan)).astype(np.float32),
    )


def with_slot_factors(reshaped: Fitted, trial: Trial) -> Fitted:
    """Once the penalties are settled: a slot that `carried` kept goes on paying its own field's."""
    unclaimed, own = trial.objective.penalty_factors.unclaimed(reshaped.features.slots), reshaped.slot_factors
    before, now = (
        each or {} for each in (reshaped.settings.get("penalty_factors"), trial.settings.penalty_factors)
    )
    if not len(unclaimed) or any(now.get(name, factor) != factor for name, factor in before.items()):
        return replace(reshaped, slot_factors=unclaimed)
    return replace(
        reshaped,
        slot_factors=np.fmin(own, unclaimed),
        settings=reshaped.settings | {"penalty_factors": trial.settings.penalty_factors},
    )


def kept_names(init: Fitted, features: Features) -> dict[int, str]:
    """Those of the hashed features whose columns and crosses stay."""
    earlier = init.features

    def pattern(owner: Features, names: tuple[str, ...]) -> str:
        marks = dict.fromkeys(owner.categorical, "=.*") | dict.fromkeys(owner.text, ":.*")
        return " & ".join(re.escape(name) + marks.get(name, "") for name in names)

    # A cross's names also fit the pattern of its first column, so the longest is tried first.
    patterns = [pattern(earlier, names) for names in sorted(earlier.sources, key=len, reverse=True)]
    staying = {pattern(features, names) for names in features.sources}
    if staying.issuperset(patterns):
        return init.names
    source = re.compile("|".join(f"({each})" for each in patterns), re.DOTALL)
    return {
        key: name
        for key, name in init.names.items()
        if (found := source.fullmatch(name)) and patterns[(found.lastindex or 1) - 1] in staying
    }


def _slots(init: Fitted, features: Features) -> Places:
    """A lost column's hashed slots are known only by their names. Its rarer ones are left to the penalty."""
    earlier, slots = init.features, np.full(features.slots, -1)
    if set(earlier.sources) & set(features.sources):
        slots[: features.hashed_slots] = np.arange(features.hashed_slots)
        named, kept = (
            np.fromiter(each, np.int64) % features.hashed_slots
            for each in (init.names, kept_names(init, features))
        )
        slots[np.setdiff1d(named, kept)] = -1

    def key(effect: Curve | Cycle) -> object:
        return effect if isinstance(effect, Curve) else effect.field

    firsts = dict(zip(map(key, earlier.effects), earlier.first_slots, strict=True))
    for effect, first in zip(features.effects, features.first_slots, strict=True):
        if key(effect) in firsts:
            slots[first : first + effect.size] = firsts[key(effect)] + np.arange(effect.size)
    return slots


def _picked(earlier: NDArray[Any], places: Places, otherwise: NDArray[Any]) -> NDArray[Any]:
    found = otherwise.copy()
    found[places >= 0] = earlier[places[places >= 0]]
    return found
