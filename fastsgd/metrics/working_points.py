"""The best threshold for a target."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, SettingError, option
from fastsgd.metrics.areas import Areas
from fastsgd.metrics.bins import LOW
from fastsgd.metrics.confusion import Confusion, confusion_of, ratio
from fastsgd.metrics.curves import sweep
from fastsgd.metrics.units import ScoreUnit
from fastsgd.render.summary import threshold_text

Chunks = Callable[[], Iterable[np.ndarray]]
# The worth of each threshold, from its true and false positives: NaN where it misses the target.
Worth = Callable[[np.ndarray, np.ndarray], np.ndarray]

_TIE = 1e-14  # Relative. Worths this close differ only by rounding.


@dataclass(frozen=True)
class WorkingPoint:
    """A threshold, and what flagging the scores at or above it gives. Infinity flags nothing."""

    threshold: float
    confusion: Confusion
    precision: float
    recall: float
    fpr: float
    _target: str = field(default="", repr=False, compare=False)
    _threshold_unit: str = field(default="score", repr=False, compare=False)
    _threshold_probability: float | None = field(default=None, repr=False, compare=False)

    def __repr__(self) -> str:
        threshold = threshold_text(self.threshold, self._threshold_unit, self._threshold_probability, "")
        rates = f"precision={self.precision}, recall={self.recall}, fpr={self.fpr}"
        return f"WorkingPoint(threshold={threshold}, confusion={self.confusion}, {rates})"


def find_working_point(
    chunks: Chunks, areas: Areas, weighted: bool, unit: ScoreUnit, targets: dict[str, Any]
) -> WorkingPoint:
    """The best threshold for the one target that is not `None`; the highest of equally good ones."""
    (name, value), positives, negatives = check_target(targets), areas.positives, areas.negatives
    worth, target = _goal(name, value, positives, negatives)
    if not areas.bins:
        raise DataError("There is no working point, as no row has any weight.")
    if not positives and name not in ("top_k", "costs"):
        raise DataError(f"There is no working point for {option(name, value)}, as no row is positive.")
    if not negatives and name == "max_fpr":
        raise DataError(f"There is no working point for {option(name, value)}, as no row is negative.")
    best = _best(chunks(), worth)
    if best is None:
        raise DataError(_unreachable(value, chunks(), areas, unit))
    threshold, tp, fp = best
    confusion = confusion_of(tp, fp, positives - tp, negatives - fp, weighted=weighted)
    rates = ratio(tp, tp + fp), ratio(tp, positives), ratio(fp, negatives)
    return WorkingPoint(threshold, confusion, *rates, target, unit.name, unit.probability(threshold))


def check_target(targets: dict[str, Any]) -> tuple[str, Any]:
    """The one target that is not `None`, if it is valid."""
    given = [(name, value) for name, value in targets.items() if value is not None]
    if len(given) != 1:
        raise SettingError(f"A working point takes exactly one of {', '.join(map(option, targets))}.")
    _goal(*given[0], 1, 1)
    return given[0]


def check_costs(costs: Any) -> tuple[float, float]:
    pair = tuple(costs) if isinstance(costs, Iterable) else ()
    if len(pair) != 2 or not all(isinstance(c, numbers.Real) and 0 <= float(c) < math.inf for c in pair):
        raise SettingError(
            f"The costs {costs!r} must be two finite numbers, zero or more: "
            "of a false positive, and of a false negative."
        )
    return float(pair[0]), float(pair[1])


def _goal(name: str, value: Any, positives: float, negatives: float) -> tuple[Worth, str]:
    """What to maximise, and how to say so."""
    if name == "best":
        if value != "f1":
            raise SettingError(f"{option(name, value)} is unknown. The choice is {option(name, 'f1')}.")
        return lambda tp, fp: 2 * tp / (tp + fp + positives), "the best F1"
    if name == "costs":
        alarm, miss = check_costs(value)
        text = f"the least cost, at {alarm:g} a false positive and {miss:g} a false negative"
        return lambda tp, fp: -(alarm * fp + miss * (positives - tp)), text
    most, allowed = (math.inf, "zero or more") if name == "top_k" else (1, "from 0 to 1")
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= most:
        raise SettingError(f"{option(name, value)} must be a number, {allowed}.")
    limit = float(value)
    goals: dict[str, tuple[Worth, str]] = {
        "min_precision": (
            lambda tp, fp: np.where(tp / (tp + fp) >= limit, tp, np.nan),
            f"the most recall with precision at least {limit:g}",
        ),
        "max_fpr": (
            lambda tp, fp: np.where(fp / negatives <= limit, tp, np.nan),
            f"the most recall with a false positive rate at most {limit:g}",
        ),
        "min_recall": (
            lambda tp, fp: np.where(tp / positives >= limit, tp / (tp + fp), np.nan),
            f"the most precision with recall at least {limit:g}",
        ),
        "top_k": (
            lambda tp, fp: np.where(tp + fp <= limit, tp + fp, np.nan),
            f"at most {limit:,.15g} alerts",
        ),
    }
    return goals[name]


def _best(chunks: Iterable[np.ndarray], worth: Worth) -> tuple[float, float, float] | None:
    """The best threshold, with its true and false positives."""
    flag_nothing = (np.array([np.inf]), np.zeros(1), np.zeros(1))
    points = ((table[:, LOW], tp, fp) for table, tp, fp in sweep(chunks))
    best, most = None, -math.inf
    for thresholds, tp, fp in itertools.chain([flag_nothing], points):
        with np.errstate(invalid="ignore"):
            worths = worth(tp, fp)
        top = float(np.fmax.reduce(worths))
        if top - _TIE * abs(top) > most:
            at = int(np.argmax(worths >= top - _TIE * abs(top)))
            best, most = (float(thresholds[at]), float(tp[at]), float(fp[at])), top
    return best


def _unreachable(floor: float, chunks: Iterable[np.ndarray], areas: Areas, unit: ScoreUnit) -> str:
    """Only a precision floor can be out of reach: flagging all rows, or none, meets every other target."""
    threshold, tp, fp = _best(chunks, lambda tp, fp: tp / (tp + fp)) or (math.inf, 0.0, 0.0)
    reachable = math.floor(1e6 * ratio(tp, tp + fp)) / 1e6  # Rounded down, so that asking for it works.
    finer = (
        "" if areas.exact else f" Close scores were merged; {option('exact', True)} tries every threshold."
    )
    return (
        f"No threshold reaches {option('min_precision', floor)}. The highest precision is {reachable:g}, "
        f"with recall {tp / areas.positives:.4g}, at {unit.text(threshold)}.{finer}"
    )
