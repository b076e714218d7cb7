"""What the sample says of a fitted model: the warnings that it has earned, and the columns that it has no use for."""

import numpy as np

from fastsgd.core.errors import option
from fastsgd.core.resources import memory_option
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Linear
from fastsgd.solve.base import Ending, Trial
from fastsgd.solve.objective.sample import Sample
from fastsgd.stream.reading.budget import Budget

_SHORT = 0.02
_USELESS = 0.01  # of the variance of the margins; less where there are many columns to share it
_JUDGED_ROWS = 4096


def objections(fitted: Fitted, trial: Trial, ending: Ending, sample: Sample, budget: Budget) -> list[str]:
    gains = ending.gap is not None and ending.gap < 0.5
    worse = None if gains else _worse_than_constant(fitted, trial, sample)
    found = [worse or _short(trial, ending, len(fitted.history), budget)]
    return [message for message in found if message]


def useless_columns(features: Features, trial: Trial, linear: Linear, sample: Sample) -> list[str]:
    """Among the fields whose penalties were learned, those that hardly move any margin."""
    if "penalty_factors" not in trial.chosen or not trial.settings.penalty_factors:
        return []
    step = -(-len(sample.rows) * len(linear.offset) // _JUDGED_ROWS)
    rows, count = sample.rows.take(np.arange(0, len(sample.rows), step)), len(features.fields)
    fields = rows.fields if len(rows.fields) else np.arange(len(rows.indices)) % count
    cells = np.repeat(np.arange(len(rows)) * count, np.diff(rows.indptr)) + fields
    terms = linear.sparse[:, rows.indices] * (rows.values if len(rows.values) else 1)
    variances = sum(
        np.bincount(cells, each, len(rows) * count).reshape(-1, count).var(axis=0) for each in terms
    )
    with np.errstate(all="ignore"):
        spread = np.minimum(linear.score(rows).margins.var(axis=0), 4).sum()
    return [
        name
        for name, idle in zip(
            features.fields, np.asarray(variances) < min(_USELESS, 0.1 / count) * spread, strict=True
        )
        if idle
    ]


def _worse_than_constant(fitted: Fitted, trial: Trial, sample: Sample) -> str | None:
    objective, rows = sample.weighed(trial.objective), sample.rows
    if not objective.baseline > 0:
        return None
    weights = objective.weights(rows) + 1e-300
    weights /= weights.sum()
    with np.errstate(all="ignore"):
        model, constant = (
            objective.losses(rows.codes, margins)
            for margins in (fitted.linear.score(rows).margins - objective.shift, objective.constants)
        )
        chance = 0 if sample.is_whole else 2 * np.linalg.norm(weights * np.clip(model - constant, -5, 5))
    if not weights @ model > 1.001 * weights @ constant + chance:
        return None
    step = float(f"{fitted.settings['learning_rate'] / 10:.1g}")
    return (
        f"The model is worse than a constant prediction: its training loss is {weights @ model:.4g}, against "
        f"{weights @ constant:.4g}. Try a smaller step, such as {option('learning_rate', step)}, or more epochs."
    )


def _short(trial: Trial, ending: Ending, passes: int, budget: Budget) -> str | None:
    tol, gap = trial.settings.tol, ending.least if ending.gap is None else ending.gap
    if ending.shortage:
        enough = memory_option(budget.memory + 2.5 * ending.shortage)
        return f"The model may be short of the best one: there is no room for the finishing passes. {enough} would do."
    if gap <= (_SHORT if tol is None or "tol" in trial.chosen else min(tol, _SHORT)) or (tol or 0) >= gap:
        return None
    if "epochs" not in trial.chosen:
        remedy = f"Leave out {option('epochs')}, so that training goes on until it converges, or raise it."
    else:
        remedy = f"A larger {option('alpha')} converges sooner; or raise {option('epochs')} beside {option('tol')}."
    amount = f"{'at least' if ending.gap is None else 'about'} {100 * gap:.3g}%"
    return (
        f"Training stopped short of the best model: after {passes:,} pass{'es' * (passes > 1)} it lacks "
        f"{amount} of that model's gain over a constant. {remedy}"
    )
