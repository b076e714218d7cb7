"""The result of an evaluation with more than two classes."""

import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsgd.core.errors import DataError, SettingError, listing, option
from fastsgd.metrics.annotated import BaseReport, json_keys, json_safe
from fastsgd.metrics.confusion import ratio
from fastsgd.metrics.flags import majority_flag, wide_bounds_flag
from fastsgd.metrics.outcomes import MOST_RANKS, Mistakes, Outcomes
from fastsgd.metrics.report import Report
from fastsgd.render import charts, plots
from fastsgd.render.summary import Summary, multiclass_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_OF_PREDICTIONS, _OF_RANKS = ("precision", "recall", "f1"), ("roc_auc", "average_precision")
_MOST_PICTURED = 40
_MOST_IN_FULL = 1000  # classes, past which `to_dict` has only the worst, and no matrix
_MOST_LISTED = 100


class Macro(dict[str, float]):
    """Plain means over the classes, by key or by attribute: `macro["f1"]` or `macro.f1`."""

    def __getattr__(self, name: str) -> float:
        if name not in self:
            raise AttributeError(f"macro has {', '.join(self)}, but no {name}")
        return self[name]


class MulticlassReport(BaseReport):
    """The metrics of more than two classes.

    `log_loss` is that of the probabilities of all the classes together. `per_class` sets each class against
    the rest, and `macro` averages over the classes, as scikit-learn does. A row of a class that the model does
    not have counts as wrong, and is left out of `log_loss` and `confusion`.
    """

    def __init__(
        self,
        outcomes: Outcomes,
        per_class: Mapping[Any, Report],
        summed_loss: float,
        unknown_classes: int = 0,
    ) -> None:
        self._outcomes, self.per_class, self.rows = outcomes, per_class, outcomes.rows
        self.accuracy = ratio(float(outcomes.hits.sum()), outcomes.mass)
        self.log_loss = ratio(float(summed_loss), float(outcomes.actual.sum()))
        table = np.array([_measure(report) for report in per_class.values()]).T
        self._by_class = dict(zip(_OF_PREDICTIONS + _OF_RANKS, table[:5], strict=True))
        self._bound_widths, self._exact = [_mean(widths) for widths in table[5:7]], bool(table[7].all())
        met = np.count_nonzero(outcomes.actual + outcomes.predicted) + unknown_classes
        self.macro = Macro(
            {name: ratio(float(np.nansum(self._by_class[name])), int(met)) for name in _OF_PREDICTIONS}
            | {name: _mean(self._by_class[name]) for name in _OF_RANKS}
        )

    @classmethod
    def _from_matrix(
        cls, matrix: np.ndarray, per_class: Mapping[Any, Report], log_loss: float
    ) -> "MulticlassReport":
        """Make the report that was pickled with a whole confusion matrix, and no ranks past the first."""
        masses, ranks = matrix.astype(np.float64), np.full(MOST_RANKS, np.nan)
        ranks[0], pairs = masses.trace(), np.flatnonzero(masses - np.diag(masses.diagonal()))
        margins = masses.sum(axis=1), masses.sum(axis=0), masses.diagonal()
        mistakes, rows = (Mistakes(pairs, masses.flat[pairs]),), next(iter(per_class.values())).rows
        outcomes = Outcomes(*margins, ranks, mistakes, rows, weighted=matrix.dtype.kind == "f")
        return cls(outcomes, per_class, log_loss * masses.sum())

    @property
    def confusion(self) -> np.ndarray:
        """The mass of class `i` predicted as class `j` is at `[i, j]`, in the order of `per_class`."""
        if not self._outcomes.complete:
            raise DataError(
                "There were too many different mistakes to keep, so only the commonest are known: see to_dict(). "
                f"For the whole matrix, evaluate with more {option('memory')}."
            )
        matrix, (pairs, masses) = np.diag(self._as_masses(self._outcomes.hits)), self._outcomes.mistakes[0]
        matrix.flat[pairs] = masses
        return matrix

    def top_k_accuracy(self, k: int) -> float:
        """The share of rows whose class is among the `k` of highest margin, for `k` up to 10."""
        if not isinstance(k, numbers.Integral) or not 1 <= k <= MOST_RANKS:
            raise SettingError(f"k must be a whole number from 1 to {MOST_RANKS}, not {k!r}.")
        return ratio(float(self._outcomes.ranks[:k].sum()), self._outcomes.mass)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-safe values. An undefined metric is `None`, with its reason in `undefined`."""
        in_full = len(self.per_class) <= _MOST_IN_FULL
        values = self._overall(_MOST_IN_FULL if in_full else 0)
        reports = (report.to_dict() for report in self.per_class.values())
        per_class = dict(zip(json_keys(self.per_class), reports, strict=True)) if in_full else None
        return values | {"classes": json_safe(list(self.per_class)), "per_class": per_class}

    def plot_confusion(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the confusion matrix. Needs the `plot` extra."""
        if len(self.per_class) > _MOST_IN_FULL:
            raise SettingError(
                f"A matrix of {len(self.per_class):,} classes cannot be drawn. Print the report."
            )
        return plots.draw(charts.Matrix(self.confusion, list(self.per_class)), ax)

    def _as_masses(self, values: np.ndarray) -> np.ndarray:
        return values if self._outcomes.weighted else values.astype(np.int64)

    def _describe_classes(self, places: np.ndarray) -> list[dict[str, Any]]:
        names, masses = list(self.per_class), self._as_masses(self._outcomes.actual)
        return [
            {"class": names[at], "mass": masses[at]}
            | {name: values[at] for name, values in self._by_class.items()}
            for at in places
        ]

    def _overall(self, most_in_matrix: int) -> dict[str, Any]:
        names, outcomes, (pairs, masses) = list(self.per_class), self._outcomes, self._outcomes.mistakes[0]
        first = self.per_class[names[0]]
        undefined = {
            name: first._reason(name) for name in ("accuracy", "log_loss") if math.isnan(getattr(self, name))
        }
        undefined |= {
            f"macro_{name}": "it is undefined for every class"
            for name, mean in self.macro.items()
            if math.isnan(mean)
        }
        present = np.flatnonzero(outcomes.actual)
        worst = present[np.lexsort((-outcomes.actual[present], self._by_class["f1"][present]))]
        commonest = [at for at in np.argsort(-masses, kind="stable")[:_MOST_LISTED] if masses[at]]
        return json_safe(
            {
                "rows": self.rows,
                "accuracy": self.accuracy,
                "top_k_accuracy": {k: self.top_k_accuracy(k) for k in range(1, MOST_RANKS + 1)},
                "log_loss": self.log_loss,
                "macro": self.macro,
                "worst_classes": self._describe_classes(worst[:_MOST_LISTED]),
                "commonest_confusions": [
                    {"actual": names[pair // len(names)], "predicted": names[pair % len(names)], "mass": mass}
                    for pair, mass in zip(pairs[commonest], self._as_masses(masses[commonest]), strict=True)
                ],
                "confusion": self.confusion if len(names) <= most_in_matrix and outcomes.complete else None,
                "exact": self._exact,
                "undefined": undefined,
                "flags": self._flags(),
                **self._annotations.to_dict(),
            }
        )

    def _flags(self) -> dict[str, str]:
        outcomes, names = self._outcomes, list(self.per_class)
        flags = majority_flag(self.accuracy, ratio(float(outcomes.actual.max()), outcomes.mass))
        flags |= wide_bounds_flag(*self._bound_widths)
        if outcomes.mass and (absent := [names[at] for at in np.flatnonzero(outcomes.actual == 0)]):
            flags["partial_macro"] = (
                f"Some classes never occur: {listing(absent)}. The macro averages of ROC AUC and average "
                "precision leave them out; the others count each as 0 if it is ever predicted."
            )
        if not outcomes.complete:
            flags["partial_confusions"] = (
                "Rare mistakes were dropped to save memory, so each count of a mistake is a lower bound."
            )
        return flags

    def _summary(self, most_rows: int) -> Summary:
        names, values = list(self.per_class), self._overall(_MOST_PICTURED)
        most_rows = min(most_rows, _MOST_LISTED)
        fits = len(names) <= most_rows
        shown = (
            json_safe(self._describe_classes(np.arange(len(names))))
            if fits
            else values["worst_classes"][:most_rows]
        )
        return multiclass_summary(values | {"classes": names}, shown, most_rows // 3)

    def _pictures(self) -> list[charts.Chart | charts.Matrix]:
        names = list(self.per_class)
        return [charts.Matrix(self.confusion, names)] if len(names) <= _MOST_PICTURED else []


def _measure(report: Report) -> list[float]:
    return [
        *(getattr(report, name) for name in _OF_PREDICTIONS + _OF_RANKS),
        *report._areas.bound_widths,
        report.exact,
    ]


def _mean(values: np.ndarray) -> float:
    """Average those that are defined."""
    return ratio(float(np.nansum(values)), int(np.count_nonzero(values == values)))
