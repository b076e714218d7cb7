"""Settling `alpha` and `penalty_factors`, where the caller left them to the engine."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.settings import Settings
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.learning import Prior
from fastsgd.solve.prior.revision import revise_prior
from fastsgd.solve.problem import Problem
from fastsgd.training.carrying import Carried

_OUTGROWN = 2  # With so many times the earlier rows or numbers, a run knows better which prior they call for.


def settle_penalties(
    settings: Settings,
    objective: Objective,
    problem: Problem,
    learn: Callable[[], Prior | None],
    earlier: Fitted | None,
    revise: Callable[[Floats], Floats],
) -> dict[str, Any]:
    """A prior is kept as rows add up, so it weighs less."""
    features, own, seen = problem.features, problem.rows, problem.past.rows_seen
    remembered = earlier.training["rows_seen"] * problem.past.repeats.remembered if earlier else 0
    penalties = _inherit(earlier, features) if earlier and remembered * _OUTGROWN > own else None
    if penalties is not None and not np.isnan(penalties).any():
        penalties = revise(penalties)
    elif (prior := learn()) is not None:
        # A Laplace prior of the same variance has the rate sqrt(2 * precision).
        precisions, share = prior.precisions * objective.loss.penalty_ratio, settings.l1_ratio
        learned = own / prior.rows / (share / np.sqrt(2 * precisions) + (1 - share) / precisions)
        penalties = learned if penalties is None else np.where(np.isnan(penalties), learned, penalties)
    if penalties is None:
        return {}
    known = penalties[(0 if features.dense else 1) : 1 + max(len(features.fields), not features.dense)]
    # Numeric columns pay `alpha` itself. Without them, or beside factors that are given, it is a middling one.
    middle = np.nan_to_num(np.exp(np.nanmedian(np.log(np.append(known, known[-1])))), nan=1.0)
    penalties = np.nan_to_num(penalties, nan=middle)
    alpha = penalties[0] if features.dense and not (settings.penalty_factors and features.fields) else middle
    if settings.penalty_factors or len(known) == 1:
        return {"alpha": _round(alpha / seen)}
    factors = dict(zip(features.fields, map(_round, penalties[1:] / alpha), strict=True))
    return {"alpha": _round(alpha / seen), "penalty_factors": factors}


def _inherit(earlier: Fitted, features: Features) -> Floats | None:
    """Give by group the penalty on a summed loss that an earlier model learned, with NaN for a field that is new."""
    if "penalty_factors" not in earlier.training["chosen"]:
        return None
    factors = dict.fromkeys(earlier.features.fields, 1.0) | (earlier.settings["penalty_factors"] or {})
    # Numbers share one prior, which tells nothing of an embedding that joins a few of them or takes another's place.
    staying = len(set(features.dense_names) & set(earlier.features.dense_names))
    dense = 1.0 if features.dense <= _OUTGROWN * staying else np.nan
    own = [factors.get(name, np.nan) for name in features.fields] or [1.0]
    return np.array([dense, *own]) * earlier.settings["alpha"] * earlier.training["rows_seen"]


def revise_penalties(
    penalties: Floats,
    sample: Sample,
    objective: Objective,
    features: Features,
    carried: Carried,
    rows: NDArray[np.int64],
) -> Floats:
    """`rows` has the place of each of the sample's coordinates among packed weights."""
    dense, words = len(carried.scaling.scale), features.words
    slots = (
        np.ones(len(carried.weights) - 2 * dense - 1) if features.kind == "indexed" else carried.fields + 1.0
    )
    groups = np.concatenate([np.zeros(2 * dense), [np.inf], slots]).clip(max=len(penalties)).astype(np.int64)
    weights = carried.weights.copy()
    weights[2 * dense] -= objective.shift
    remembered = weights, carried.hessian.diagonal, groups
    return revise_prior(sample, sample.weighed(objective), penalties, words, remembered, rows)


def _round(value: float) -> float:
    """Round it so that it reads well."""
    return float(f"{value:.3g}")
