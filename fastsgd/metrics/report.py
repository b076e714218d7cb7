"""The result of a two-class evaluation."""

import math
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, SettingError, option
from fastsgd.metrics import curves, distributions, flags
from fastsgd.metrics.annotated import BaseReport, json_keys, json_safe
from fastsgd.metrics.areas import measure_areas
from fastsgd.metrics.checks import check_count, check_level
from fastsgd.metrics.confusion import confusion_of, matthews, ratio
from fastsgd.metrics.tally import Tally
from fastsgd.metrics.units import UNITS, ScoreUnit
from fastsgd.metrics.working_points import WorkingPoint, check_costs, find_working_point
from fastsgd.render import charts, plots
from fastsgd.render.summary import Summary, binary_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_METRICS = (
    *("accuracy", "balanced_accuracy", "precision", "recall", "f1", "mcc"),
    *("log_loss", "brier", "roc_auc", "average_precision", "pr_auc", "ks"),
)
_OF_GROUPS = ("rows", "roc_auc", "average_precision", "log_loss", "f1")
_DRAWN_POINTS = 600


class Report(BaseReport):
    """The metrics of some scored rows. An undefined metric is NaN; `repr` and `to_dict` give the reason.

    `roc_auc_bounds` and `average_precision_bounds` always hold the exact values. `exact` says whether
    every distinct score had a bin of its own. The confusion counts and the losses are exact either way.
    """

    def __init__(self, tally: Tally, kind: str, threshold: float | None) -> None:
        (tn, fp), (fn, tp) = tally.outcomes.tolist()
        self._tally, self._kind, self._threshold = tally, kind, threshold
        self._mass = tp + fp + fn + tn
        self._base_rate = ratio(tp + fn, self._mass)
        self._areas = measure_areas(tally.chunks(), self._mass)
        self.rows = tally.rows
        self.confusion = confusion_of(tp, fp, fn, tn, weighted=tally.weighted)
        self.accuracy = ratio(tp + tn, self._mass)
        self.precision = ratio(tp, tp + fp)
        self.recall = ratio(tp, tp + fn)
        self.balanced_accuracy = (self.recall + ratio(tn, tn + fp)) / 2
        self.f1 = ratio(2 * tp, 2 * tp + fp + fn)
        self.mcc = matthews(tp, fp, fn, tn)
        means = [math.nan if kind == "score" else ratio(total, self._mass) for total in tally.sums.tolist()]
        self.log_loss, self.brier, self._mean_prediction = means
        self.exact = self._areas.exact
        self.roc_auc = self._areas.roc_auc
        self.roc_auc_bounds = self._areas.roc_auc_bounds
        self.average_precision = self._areas.average_precision
        self.average_precision_bounds = self._areas.average_precision_bounds
        self.groups: dict[Any, Report] = {}

    @cached_property
    def pr_auc(self) -> float:
        """The area under the precision-recall curve, with Davis and Goadrich's interpolation."""
        return curves.interpolated_pr_area(self._tally.chunks(), self._areas)

    @cached_property
    def ks(self) -> float:
        """The Kolmogorov-Smirnov statistic: the widest gap between the true and the false positive rate."""
        return curves.largest_gap(self._tally.chunks(), self._areas)

    def lift_table(self, bands: int = 10) -> pa.Table:
        """`rows`, `positives`, `mean_prediction`, `lift` and `cumulative_recall`, from the top scores down.

        The bands have equal mass, except that equal scores are never split. What is undefined is null.
        """
        columns = self._lift(check_count("bands", bands, 1))
        return pa.table({name: pa.array(values, mask=np.isnan(values)) for name, values in columns.items()})

    def cost(self, false_positive: float, false_negative: float) -> float:
        """The mean cost a row at the threshold, given the price of each kind of mistake."""
        alarm, miss = check_costs((false_positive, false_negative))
        return ratio(alarm * self.confusion.fp + miss * self.confusion.fn, self._mass)

    def roc_curve(self, max_points: int = 2**20) -> curves.Curve:
        """`(fpr, tpr, thresholds)`, as scikit-learn's. `score >= threshold` gives exactly each point."""
        return curves.roc_curve(self._tally.chunks(), self._areas, check_count("max_points", max_points, 2))

    def pr_curve(self, max_points: int = 2**20) -> curves.Curve:
        """`(precision, recall, thresholds)`, as scikit-learn's: the last point has no threshold."""
        return curves.pr_curve(self._tally.chunks(), self._areas, check_count("max_points", max_points, 2))

    def working_point(
        self,
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        max_fpr: float | None = None,
        top_k: float | None = None,
        costs: tuple[float, float] | None = None,
        best: str | None = None,
    ) -> WorkingPoint:
        """The best threshold for one target. Ties go to the higher threshold.

        `min_precision` and `max_fpr` give the most recall; `min_recall` the most precision; `top_k` the most
        flagged weight up to k; `costs=(false_positive, false_negative)` the least cost; `best="f1"` the best
        F1. An unreachable target is a `ValueError` that says what is reachable.
        """
        floors = {"min_precision": min_precision, "min_recall": min_recall, "max_fpr": max_fpr}
        targets = {**floors, "top_k": top_k, "costs": costs, "best": best}
        return find_working_point(self._tally.chunks, self._areas, self._tally.weighted, self._unit, targets)

    def roc_auc_interval(self, level: float = 0.95) -> tuple[float, float]:
        """DeLong's interval for the sampling error of `roc_auc`. Weights count as repeats of a row."""
        return curves.auc_interval(self._areas, self._auc_variance, check_level(level))

    def calibration_curve(
        self, n_bins: int = 10, strategy: str = "quantile"
    ) -> tuple[np.ndarray, np.ndarray]:
        """`(share of positives, mean probability)` in bands of equal mass, or of equal width if "uniform"."""
        if self._kind == "score":
            raise DataError('A ranking has no calibration. It needs "logit" or "probability" scores.')
        if strategy not in ("quantile", "uniform"):
            raise SettingError(f'{option("strategy", strategy)} is unknown. Choose "quantile" or "uniform".')
        n_bins = check_count("n_bins", n_bins, 1)
        mass, positive, predicted = distributions.band_sums(
            self._tally.chunks(), self._areas, self._kind, n_bins, strategy == "quantile"
        )
        return positive / mass, predicted / mass

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-safe values. An undefined metric is `None`, with its reason in `undefined`."""
        reports = (report.to_dict() for report in self.groups.values())
        return {**self._overall(), "groups": dict(zip(json_keys(self.groups), reports, strict=True))}

    def _overall(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in _METRICS}
        values |= {"base_rate": self._base_rate, "mean_prediction": self._mean_prediction}
        checked = {**values, "roc_auc_interval": self._auc_variance}
        result = {
            "rows": self.rows,
            "scores": self._kind,
            "threshold": self._threshold,
            "threshold_unit": self._unit.name,
            "threshold_probability": self._unit.probability(self._threshold),
            "classes": self._annotations.classes,
            "confusion": asdict(self.confusion),
            **values,
            "roc_auc_bounds": self.roc_auc_bounds,
            "average_precision_bounds": self.average_precision_bounds,
            "roc_auc_interval": self.roc_auc_interval(),
            "exact": self.exact,
            "undefined": {name: self._reason(name) for name, v in checked.items() if not math.isfinite(v)},
            "flags": self._flags(),
            **self._annotations.to_dict(),
        }
        if point := self._annotations.working_point:
            result["working_point"] = {name.lstrip("_"): value for name, value in asdict(point).items()}
        return json_safe(result)

    def plot_roc(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the ROC curve. Like every `plot_` method, it needs the `plot` extra."""
        return plots.draw(self._roc_chart(), ax)

    def plot_pr(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the precision-recall curve."""
        return plots.draw(self._pr_chart(), ax)

    def plot_calibration(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the share of positives against the predicted probability."""
        return plots.draw(self._calibration_chart(), ax)

    def plot_scores(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each class's distribution of scores."""
        return plots.draw(self._scores_chart(), ax)

    def plot_confusion(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the confusion matrix."""
        return plots.draw(self._confusion_chart(), ax)

    @property
    def _unit(self) -> ScoreUnit:
        return self._annotations.unit or UNITS[self._kind]

    def _lift(self, bands: int) -> dict[str, np.ndarray]:
        return distributions.lift_columns(
            self._tally.chunks(), self._areas, self._kind, bands, self._tally.weighted
        )

    @cached_property
    def _auc_variance(self) -> float:
        return curves.auc_variance(self._tally.chunks(), self._areas)

    def _reason(self, name: str) -> str:
        """Why a metric has no value."""
        if not self._mass:
            return "every row has weight zero" if self.rows else "there are no rows"
        if name in ("log_loss", "brier", "mean_prediction"):
            return "the scores are only a ranking" if self._kind == "score" else "the sum overflows"
        if name == "precision":
            return "no row is predicted positive"
        if name == "f1":
            return "no row is positive or predicted positive"
        if not (self._areas.positives and self._areas.negatives):
            return "there are no negative rows" if self._areas.positives else "there are no positive rows"
        return "all rows get the same prediction" if name == "mcc" else "a class weighs one row or less"

    def _flags(self) -> dict[str, str]:
        # Weights need not be counts, and then sampling error cannot be judged.
        auc_low = self.roc_auc if self._tally.weighted else self.roc_auc_interval()[0]
        found = flags.constant_flag(self.log_loss, self._base_rate, self.roc_auc, auc_low)
        if self._threshold is not None:
            found |= flags.majority_flag(self.accuracy, max(self._base_rate, 1 - self._base_rate))
        for report in (self, *self.groups.values()):
            if wide := flags.wide_bounds_flag(*report._areas.bound_widths):
                return found | {
                    k: text if report is self else f"In some groups: {text}" for k, text in wide.items()
                }
        return found

    def _annotated(self, **facts: Any) -> Self:
        report = super()._annotated(**facts)
        shared = {name: facts[name] for name in ("classes", "unit") if name in facts}
        report.groups = {key: group._annotated(**shared) for key, group in self.groups.items()}
        return report

    def _summary(self, most_rows: int) -> Summary:
        # Only what is at hand already, as there may be thousands of groups.
        groups = {
            key: {name: getattr(report, name) for name in _OF_GROUPS}
            | {"base_rate": report._base_rate, "mean_prediction": report._mean_prediction}
            for key, report in zip(json_keys(self.groups), self.groups.values(), strict=True)
        }
        return binary_summary(
            self._overall() | json_safe({"groups": groups, "lift": self._lift(10)}), most_rows
        )

    def _pictures(self) -> list[charts.Chart | charts.Matrix]:
        if not self._mass:
            return []
        drawers = [self._roc_chart, self._pr_chart] if not math.isnan(self.roc_auc) else []
        drawers += [self._scores_chart, *([self._calibration_chart] if self._kind != "score" else [])]
        return [*(draw() for draw in drawers), self._confusion_chart()]

    def _marks(self) -> list[charts.Mark]:
        """The thresholds worth pointing out."""
        marks, c = [], self.confusion
        if self._threshold is not None:
            rates = self.precision, self.recall, ratio(c.fp, c.fp + c.tn)
            marks.append(
                charts.Mark(f"threshold: {self._unit.text(self._threshold, '.4g')}", self._threshold, *rates)
            )
        if (point := self._annotations.working_point) and point.threshold != self._threshold:
            rates = point.precision, point.recall, point.fpr
            label = f"working point: {self._unit.text(point.threshold, '.4g')}"
            marks.append(charts.Mark(label, point.threshold, *rates))
        return marks

    def _roc_chart(self) -> charts.Chart:
        return charts.roc_chart(*self.roc_curve(_DRAWN_POINTS)[:2], self.roc_auc, self._marks())

    def _pr_chart(self) -> charts.Chart:
        precision, recall, _ = self.pr_curve(_DRAWN_POINTS)
        return charts.pr_chart(precision, recall, self.average_precision, self._base_rate, self._marks())

    def _calibration_chart(self) -> charts.Chart:
        return charts.calibration_chart(*self.calibration_curve(), self._base_rate, self._mean_prediction)

    def _scores_chart(self) -> charts.Chart:
        low, high = distributions.central_range(self._tally.chunks(), self._areas)
        edges = np.linspace(*charts.extent([low, high], margin=0), 41)
        shares = distributions.histogram(self._tally.chunks(), self._areas, edges)
        return charts.scores_chart(edges, shares, self._unit.name, self._annotations.classes, self._marks())

    def _confusion_chart(self) -> charts.Matrix:
        c = self.confusion
        names = self._annotations.classes or charts.CLASS_NAMES
        return charts.Matrix(np.array([[c.tn, c.fp], [c.fn, c.tp]]), names)
