"""Settling `alpha` and `penalty_factors`, where the caller left them to the engine."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.scaling.far import without_far_rows
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.solve.base import Setup, Trial
from fastsgd.solve.evidence import Prior, learn_prior
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.sample import Sample
from fastsgd.training.options import Options
from fastsgd.training.targets import Targets

# A prior does not depend on the number of rows, so that of a small part of large data serves all of it.
_ROWS, _VALUES, _ROWS_A_COLUMN = 16_384, 600_000, 4
_FEWEST_ROWS = 20


def with_penalties(setup: Setup, targets: Targets, sample: Sample, options: Options) -> Setup:
    priors: dict[bytes, Prior] = {}  # Trials that weigh the rows alike share one.

    def learned(trial: Trial) -> dict[str, Any]:
        if len(sample.rows) < _FEWEST_ROWS:
            return {}
        if (key := trial.objective.factors.tobytes()) not in priors:
            priors[key] = learn_prior(
                _near(_thinned(sample), setup), trial.objective, _words(setup.features, sample)
            )
        return _as_settings(priors[key], trial, setup.features)

    def settled(trial: Trial) -> Trial:
        if "alpha" not in trial.chosen or options.quiet or not trial.objective.loss.ranks_models:
            return trial
        if options.init is not None:
            found = _inherited(options.init._fitted, setup)
            if found and (gained := set(setup.features.fields) - set(options.init._fitted.features.fields)):
                found["penalty_factors"] = _with_gained(found, learned(trial), gained, setup)
        else:
            found = learned(trial)
        if not found:
            return trial
        if given := trial.settings.penalty_factors:
            found["penalty_factors"] = given
        settings = replace(trial.settings, **found)
        chosen = trial.chosen if given else (*trial.chosen, "penalty_factors")
        return Trial(settings, chosen, targets.objective(settings, setup.features))

    return replace(setup, trials=tuple(map(settled, setup.trials)))


def _inherited(earlier: Fitted, setup: Setup) -> dict[str, Any]:
    """A prior that was learned stays, and weighs less as the rows add up."""
    if "penalty_factors" not in earlier.training["chosen"]:
        return {}
    alpha = earlier.settings["alpha"] * earlier.training["rows_seen"] / setup.rows_seen
    factors = earlier.settings["penalty_factors"] or {}
    kept = {name: factor for name, factor in factors.items() if name in setup.features.fields}
    return {"alpha": alpha, "penalty_factors": kept or None}


def _with_gained(inherited: dict[str, Any], learned: dict[str, Any], gained: set[str], setup: Setup) -> Any:
    """The inherited factors, and for the `gained` fields those that give them the prior that was `learned`."""
    if not learned:
        return inherited["penalty_factors"]
    ratio = learned["alpha"] * setup.rows / (inherited["alpha"] * setup.rows_seen)
    own = learned.get("penalty_factors") or {}
    new = {name: _rounded(ratio * own.get(name, 1)) for name in setup.features.fields if name in gained}
    return (inherited["penalty_factors"] or {}) | new


def _thinned(sample: Sample) -> Sample:
    rows, dense = sample.rows, sample.coordinates.dense
    count = min(_ROWS, int(_VALUES / (dense + len(rows.indices) / len(rows))))
    return sample if sample.is_whole else sample.thinned(max(count, _ROWS_A_COLUMN * dense))


def _near(sample: Sample, setup: Setup) -> Sample:
    rows = without_far_rows(sample.coordinates.scaling, sample.rows) if setup.settings.scale else sample.rows
    return sample if rows is sample.rows else replace(sample, rows=rows)


def _words(features: Features, sample: Sample) -> NDArray[np.bool_]:
    """Which fields are text. Sparse rows are taken for it where their lengths vary and features outnumber them."""
    if features.kind != "columns":
        lengths = np.diff(sample.rows.indptr)
        return np.array([lengths.std() > lengths.mean() / 4 and sample.coordinates.size > len(lengths)])
    words = [any(name in features.text for name in each) for each in features.sources]
    return np.array(words + [False] * len(features.effects) or [False])


def _as_settings(prior: Prior, trial: Trial, features: Features) -> dict[str, Any]:
    """Rounded, so that they read well. Numeric columns pay `alpha` itself."""
    ratio, share = trial.objective.loss.penalty_ratio, trial.settings.l1_ratio

    def strength(precision: Floats | float) -> Any:
        # A Laplace prior of the same variance has the rate sqrt(2 * precision).
        precision = precision * ratio
        return 1 / (share / np.sqrt(2 * precision) + (1 - share) / precision) / prior.rows

    if trial.settings.penalty_factors:
        return {"alpha": _rounded(strength(prior.common))}
    several = len(features.fields) + bool(features.dense) > 1
    alpha = strength(prior.dense if features.dense else prior.common if several else prior.fields[0])
    factors = (
        dict(zip(features.fields, map(_rounded, strength(prior.fields) / alpha), strict=True))
        if several
        else None
    )
    return {"alpha": _rounded(alpha), "penalty_factors": factors}


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
