"""Settling `alpha` and `penalty_factors`, where the caller left them to the engine."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.core.settings import Settings
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.solve.memory import recall
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.penalty import PenaltyFactors
from fastsgd.solve.prior.learning import FEWEST_ROWS, Prior
from fastsgd.solve.prior.revision import revise_prior
from fastsgd.solve.problem import Problem, Units
from fastsgd.training.carrying import Carried
from fastsgd.training.slots import CROWDED

_OUTGROWN = 2  # With so many times the earlier rows, a run knows better which prior they call for.
_FAR_MORE = 4  # times the slots that a field had, with which it is as good as new
_LONG = 32  # numbers in a list
_OUTNUMBERED = 8  # times the other numbers, that long lists must hold for those to get a factor
_LEAST_FACTOR = 0.01


class Penalties(NamedTuple):
    settings: dict[str, Any]
    # In a row of the mean weight, against a plain row's. Counts raise it, and copies or uneven weights lower it.
    evidence: float | None


def settle_penalties(
    settings: Settings,
    objective: Objective,
    problem: Problem,
    units: Units,
    learn: Callable[[], Prior | None],
    earlier: Fitted | None,
    is_new: NDArray[np.bool_],
    revise: Callable[[Floats, float], Floats],
) -> Penalties:
    """A prior is kept as rows add up, so it weighs less. `is_new` marks the groups that have none yet."""
    features, own, seen = problem.features, problem.rows, problem.past.rows_seen
    remembered = earlier.training["rows_seen"] * problem.past.repeats.remembered if earlier else 0
    factors = {} if settings.penalty_factors else find_discounts(features)
    penalties, evidence = None, None
    if earlier and remembered * _OUTGROWN > own and _has_prior(earlier, settings):
        before = earlier.training.get("row_evidence") or 1.0
        inherited = np.where(is_new, np.nan, before * _inherit(earlier, features, bool(factors)))
        kept = _to_precisions(inherited, earlier.settings["l1_ratio"])
        kept = kept if np.isnan(kept).any() else revise(kept, before)
        evidence = before / units.earlier / units.gain
        penalties = _to_penalties(kept, settings.l1_ratio) / evidence
    if (penalties is None or np.isnan(penalties).any()) and (prior := learn()) is not None:
        found = float(prior.rows / own / units.own)
        learned = _to_penalties(prior.precisions * objective.loss.penalty_ratio, settings.l1_ratio) / found
        penalties = learned if penalties is None else np.where(np.isnan(penalties), learned, penalties)
        evidence = evidence or found
    if penalties is None:
        return Penalties({}, None)
    has_numbers = len(problem.scaling.scale) > 0 and (features.kind == "columns" or bool(features.namespaces))
    known = penalties[(0 if has_numbers else 1) : 1 + max(len(features.fields), not has_numbers)]
    # Numeric columns pay `alpha` itself. Without them, or beside factors that are given, it is a middling one.
    middle = np.nan_to_num(np.exp(np.nanmedian(np.log(np.append(known, known[-1])))), nan=1.0)
    penalties = np.nan_to_num(penalties, nan=middle)
    alpha = penalties[0] if has_numbers and not (settings.penalty_factors and features.fields) else middle
    if len(known) > 1:
        factors |= dict(zip(features.fields, map(_round, penalties[1:] / alpha), strict=True))
    more = {"penalty_factors": factors} if factors and not settings.penalty_factors else {}
    return Penalties({"alpha": _round(alpha / seen), **more}, evidence)


def _has_prior(earlier: Fitted, settings: Settings) -> bool:
    """Tell whether it learned one that still applies. Beside the caller's factors, that is `alpha` alone."""
    training = earlier.training
    has_alpha = "alpha" in training["chosen"] and training["rows_seen"] >= FEWEST_ROWS
    has_factors = settings.penalty_factors and earlier.settings.get("penalty_factors")
    return "penalty_factors" in training["chosen"] or bool(has_alpha and has_factors)


def _to_penalties(precisions: Floats, l1_ratio: float) -> Floats:
    """Give those on a summed loss. A Laplace prior of the same variance has the rate sqrt(2 * precision)."""
    return 1 / (l1_ratio / np.sqrt(2 * precisions) + (1 - l1_ratio) / precisions)


def _to_precisions(penalties: Floats, l1_ratio: float) -> Floats:
    """Reverse `_to_penalties`."""
    linear = l1_ratio * penalties / np.sqrt(2)
    return np.square((linear + np.sqrt(linear**2 + 4 * (1 - l1_ratio) * penalties)) / 2)


def find_discounts(features: Features) -> dict[str, float]:
    """Give the factors of a few numbers beside long lists, so that both are expected to tell as much.

    Under one prior, a weak embedding would smother strong numbers, and they would let it overfit.
    """
    short = {name: length or 1 for name, length in features.numeric if (length or 1) < _LONG}
    if not short or (listed := features.dense - sum(short.values())) < _OUTNUMBERED * sum(short.values()):
        return {}
    return dict.fromkeys(short, _round(max(sum(short.values()) / listed, _LEAST_FACTOR)))


def undo_discounts(sample: Sample, features: Features) -> Sample:
    """Give the sample in units in which those factors are 1, so that all the numbers share a prior."""
    if not (factors := find_discounts(features)):
        return sample
    scaling = sample.coordinates.scaling
    scale = scaling.scale * np.sqrt(PenaltyFactors.of(factors, features, scaling).dense)
    return replace(sample, coordinates=replace(sample.coordinates, scaling=replace(scaling, scale=scale)))


def find_new_groups(features: Features, carried: Carried | None, sample: Rows) -> NDArray[np.bool_]:
    """Mark those of which the earlier rows showed next to nothing, as of a column that was empty or in another role."""
    count = len(features.fields)
    is_new = np.zeros(1 + max(count, 1), np.bool_)
    if carried is None:
        return is_new
    is_curved, dense = np.asarray(carried.hessian.diagonal.any(axis=1)), features.dense
    # Numbers share one prior, which tells nothing of an embedding that joins a few of them or takes another's place.
    gained = carried.scaling.measure_distances(sample.dense, np.flatnonzero(~is_curved[:dense])).any(axis=0)
    is_new[0] = np.count_nonzero(gained) > np.count_nonzero(is_curved[:dense])
    fields = carried.fields[is_curved[2 * len(carried.scaling.scale) + 1 :]] if count else carried.fields[:0]
    # Crowded slots, and those of an earlier release, do not tell their fields.
    if len(fields) < CROWDED * features.hashed_slots and (fields < count).all():
        known, met = (np.bincount(each, minlength=count)[:count] for each in (fields, sample.fields))
        is_new[1 : 1 + count] = met > 1 + _FAR_MORE * (known - 1).clip(0)
    return is_new


def _inherit(earlier: Fitted, features: Features, discounts: bool) -> Floats:
    """Give by group the penalty on a summed loss that an earlier model learned, with NaN for one that it lacked."""
    ratios = np.ones(1 + len(features.words))
    if "penalty_factors" in earlier.training["chosen"]:  # The caller's own are no part of it.
        factors = dict.fromkeys(earlier.features.fields, 1.0) | (
            earlier.settings.get("penalty_factors") or {}
        )
        ratios[0] = (
            1.0 if discounts == bool(find_discounts(earlier.features)) or not features.dense else np.nan
        )
        ratios[1:] = [factors.get(name, np.nan) for name in features.fields] or 1.0
    return ratios * earlier.settings["alpha"] * earlier.training["rows_seen"]


def revise_precisions(
    precisions: Floats,
    evidence: float,
    sample: Sample,
    objective: Objective,
    features: Features,
    carried: Carried,
    rows: NDArray[np.int64],
    share: float,
) -> Floats:
    """`evidence` is that of an earlier row. `rows` and `share` are as in `revise_prior`."""
    dense, words = len(carried.scaling.scale), features.words
    slots = (
        np.ones(len(carried.weights) - 2 * dense - 1) if features.kind == "indexed" else carried.fields + 1.0
    )
    groups = np.concatenate([np.zeros(2 * dense), [np.inf], slots]).clip(max=len(precisions)).astype(np.int64)
    weights, diagonal = carried.weights.copy(), carried.hessian.diagonal * evidence
    weights[2 * dense] -= objective.shift
    even = undo_discounts(sample, features)
    ratios = (even.coordinates.scaling.scale / carried.scaling.scale)[:, None]
    if objective.l1:  # A prior is judged by the weights that L2 would have given.
        priors = np.append(precisions, 0)[groups, None]
        priors[:dense] *= ratios**2
        weights = recall(weights, carried.gradient * evidence, diagonal, 0, priors)
    weights[:dense] *= ratios
    diagonal[:dense] /= ratios**2
    remembered = weights, diagonal, groups
    return revise_prior(even, sample.weighed(objective), precisions, words, remembered, rows, share)


def _round(value: float) -> float:
    """Round it so that it reads well."""
    return float(f"{value:.3g}")
