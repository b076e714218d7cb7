"""What the sample says of a fitted model: the warnings that it has earned, and the hints for its summary."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsgd.core.errors import option
from fastsgd.core.resources import memory_option
from fastsgd.diagnose.far_cells import find_far_cells
from fastsgd.diagnose.hints import hint
from fastsgd.model.fitted import Fitted
from fastsgd.solve.objective import Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.position import Ending, Position
from fastsgd.solve.problem import Problem, Trial

_SHORT = 0.02
_FAR_TIGHTER = 3.0
_USELESS = 0.01  # of the variance of the margins; less where there are many columns to share it
_JUDGED_ROWS, _JUDGED_MARGINS = 16_384, 1_000_000


class Verdict(NamedTuple):
    fitted: Fitted
    warnings: list[str]


def judge(
    fitted: Fitted, problem: Problem, sample: Sample, end: Position, at: int, memory: int, quiet: bool
) -> Verdict:
    """A `quiet` run is only a step on the way, so that nothing but a far cell is worth a word."""
    trial, own = problem.trials[at], end.trials[at]
    warnings, found = find_far_cells(fitted, trial.objective, sample, own.state.far), {}
    if not quiet:
        few = sample.thinned(max(256, min(_JUDGED_ROWS, _JUDGED_MARGINS // sample.outputs)))
        ending = own.ending or Ending()
        if ending.shortage and problem.feed.is_sorted:
            warnings.append(
                "The rows are not in a random order, and there is no room for the finishing passes that make up "
                f"for it, so the model may be far from the best. Leave out {option('cache', False)}, or give "
                f"{_name_enough(memory, ending)}."
            )
        else:
            warnings += _object(fitted, trial, ending, few, memory)
        found = hint(fitted.features, trial, fitted.linear, few)
    if end.refused:
        warnings.append(
            f"The data has more distinct values than its sample suggested, so those met after the first "
            f"{problem.most_slots:,} got no weight. Raise {option('memory')}, or let them share with "
            f"{option('hash_bits', problem.most_slots.bit_length() - 1)}."
        )
    variances = (
        fitted.training["field_variances"]
        if "penalty_factors" in trial.chosen and trial.settings.penalty_factors
        else {}
    )
    useless = [name for name, share in variances.items() if share < min(_USELESS, 0.1 / len(variances))]
    return Verdict(replace(fitted, training=fitted.training | {"useless": useless, "hint": found}), warnings)


def _object(fitted: Fitted, trial: Trial, ending: Ending, sample: Sample, memory: int) -> Iterator[str]:
    # A model that has weighed new rows against its memory may rightly do worse on them than their own constant.
    gains = (ending.gap is not None and ending.gap < 0.5) or (trial.memory and trial.settings.tol)
    worse = None if gains else _worse_than_constant(fitted, trial, sample)
    worse = worse or _worse_with_all_negatives(fitted, trial, sample) or _flat_hinge(fitted, trial, sample)
    if message := worse or _short(trial, ending, len(fitted.history), memory):
        yield message
    if trial.tightened > _FAR_TIGHTER:
        yield (
            "Neighbouring rows are related, as the chunks of a document or the frames of a video are. The penalty "
            "suits rows from new such groups, so judge the model on those. If new rows will come from these same "
            f"groups, shuffle the rows, for a penalty about {float(f'{trial.tightened:.1g}'):,.0f} times smaller."
        )


def _worse_than_constant(fitted: Fitted, trial: Trial, sample: Sample) -> str | None:
    if not (losses := _lose_to_constant(fitted, sample.weighed(trial.objective), sample)):
        return None
    step = float(f"{fitted.settings['learning_rate'] / 10:.1g}")
    return (
        f"The model is worse than a constant prediction: its training loss is {losses}. "
        f"Try a smaller step, such as {option('learning_rate', step)}, or more epochs."
    )


def _worse_with_all_negatives(fitted: Fitted, trial: Trial, sample: Sample) -> str | None:
    """Shifting the intercept makes up for the negatives that were left out only where a linear model fits."""
    objective = sample.weighed(trial.objective)
    if not objective.shift or trial.memory:
        return None
    kept = objective.kept * np.exp(-objective.shift * (objective.numbers == 0))
    restored = replace(objective, kept=kept, shift=0.0).with_rates(sample.rows)
    if not (losses := _lose_to_constant(fitted, restored, sample)):
        return None
    return (
        f"The model is worse than a constant prediction once all the negatives count: its loss is {losses}. "
        f"Learn from them all, or weigh up those that remain, or try {option('curves', 'auto')}."
    )


def _flat_hinge(fitted: Fitted, trial: Trial, sample: Sample) -> str | None:
    """Unless the rarer label is somewhere the likelier, the best weights are 0, and their rest may be noise."""
    if trial.settings.loss != "hinge" or trial.memory:
        return None
    if not _lose_to_constant(fitted, sample.weighed(trial.objective), sample, 0.999):
        return None
    return (
        "Under the hinge loss no weights did better than a constant, so the order of the margins means little. "
        f"That is usual where a label is rare. Use {option('loss', 'log_loss')}, or "
        f"{option('class_weight', 'balanced')}."
    )


def _lose_to_constant(
    fitted: Fitted, objective: Objective, sample: Sample, times: float = 1.001
) -> str | None:
    """State both losses, if the model's is over so many `times` the constant's by more than chance."""
    if not objective.baseline > 0:
        return None
    rows = sample.rows
    weights = objective.weights(rows) + 1e-300
    weights /= weights.sum()
    with np.errstate(all="ignore"):
        model, constant = (
            objective.losses(rows.codes, margins)
            for margins in (fitted.linear.score(rows).margins - objective.shift, objective.constants)
        )
        chance = 0 if sample.is_whole else 2 * np.linalg.norm(weights * np.clip(model - constant, -5, 5))
    loses = weights @ model > times * weights @ constant + chance
    return f"{weights @ model:.4g}, against {weights @ constant:.4g}" if loses else None


def _name_enough(memory: int, ending: Ending) -> str:
    """Name a `memory` that has room for the finishing passes."""
    return memory_option(memory + 2.5 * ending.shortage)


def _short(trial: Trial, ending: Ending, passes: int, memory: int) -> str | None:
    tol, gap = trial.settings.tol, ending.least if ending.gap is None else ending.gap
    if ending.shortage and ("tol" not in trial.chosen or trial.memory or gap > _SHORT):
        enough = _name_enough(memory, ending)
        return f"The model may be short of the best one: there is no room for the finishing passes. {enough} would do."
    if gap <= (_SHORT if tol is None or "tol" in trial.chosen else min(tol, _SHORT)) or (tol or 0) >= gap:
        return None
    if "epochs" not in trial.chosen:
        remedy = f"Leave out {option('epochs')}, so that training goes on until it converges, or raise it."
    else:
        remedy = f"A larger {option('alpha')} converges sooner; or raise {option('epochs')} beside {option('tol')}."
    amount = f"{'at least' if ending.gap is None else 'about'} {100 * min(gap, 1):.3g}%"
    return (
        f"Training stopped short of the best model: after {passes:,} pass{'es' * (passes > 1)} it lacks "
        f"{amount} of that model's gain over a constant. {remedy}"
    )
