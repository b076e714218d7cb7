"""The result of a two-class evaluation."""

import math
from dataclasses import asdict
from typing import Any

from fastsgd.metrics import curves
from fastsgd.metrics.annotated import Annotated, json_safe
from fastsgd.metrics.areas import measure_areas
from fastsgd.metrics.checks import check_count
from fastsgd.metrics.confusion import confusion_of, ratio
from fastsgd.metrics.tally import Tally
from fastsgd.render.summary import binary_summary
from fastsgd.render.terminal import plain_text, rich_view

_METRICS = ("accuracy", "precision", "recall", "f1", "log_loss", "roc_auc", "average_precision")


class Report(Annotated):
    """The metrics of some scored rows. An undefined metric is NaN; `repr` and `to_dict` give the reason.

    `roc_auc_bounds` and `average_precision_bounds` always hold the exact values. `exact` says whether
    every distinct score had a bin of its own. All other metrics are exact either way.
    """

    def __init__(self, tally: Tally, kind: str, threshold: float) -> None:
        (tn, fp), (fn, tp) = tally.outcomes.tolist()
        self._tally, self._kind, self._threshold = tally, kind, threshold
        self._mass = tp + fp + fn + tn
        self._areas = measure_areas(tally.bins.chunks(), self._mass)
        self.rows = tally.rows
        self.confusion = confusion_of(tp, fp, fn, tn, weighted=tally.weighted)
        self.accuracy = ratio(tp + tn, self._mass)
        self.precision = ratio(tp, tp + fp)
        self.recall = ratio(tp, tp + fn)
        self.f1 = ratio(2 * tp, 2 * tp + fp + fn)
        self.log_loss = math.nan if kind == "score" else ratio(float(tally.sums[0]), self._mass)
        self.exact = self._areas.exact
        self.roc_auc = self._areas.roc_auc
        self.roc_auc_bounds = self._areas.roc_auc_bounds
        self.average_precision = self._areas.average_precision
        self.average_precision_bounds = self._areas.average_precision_bounds

    def roc_curve(self, max_points: int = 2**20) -> curves.Curve:
        """`(fpr, tpr, thresholds)`, as scikit-learn's. `score >= threshold` gives exactly each point."""
        max_points = check_count("max_points", max_points, 2)
        return curves.roc_curve(self._tally.bins.chunks(), self._areas, max_points)

    def pr_curve(self, max_points: int = 2**20) -> curves.Curve:
        """`(precision, recall, thresholds)`, as scikit-learn's: the last point has no threshold."""
        max_points = check_count("max_points", max_points, 2)
        return curves.pr_curve(self._tally.bins.chunks(), self._areas, max_points)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-safe values. An undefined metric is `None`, with its reason in `undefined`."""
        values = {name: getattr(self, name) for name in _METRICS}
        return json_safe(
            {
                "rows": self.rows,
                "scores": self._kind,
                "threshold": self._threshold,
                "classes": self._annotations.classes,
                "confusion": asdict(self.confusion),
                **values,
                "roc_auc_bounds": self.roc_auc_bounds,
                "average_precision_bounds": self.average_precision_bounds,
                "exact": self.exact,
                "undefined": {name: self._reason(name) for name, v in values.items() if not math.isfinite(v)},
                "counts": self._annotations.counts,
                "notes": self._annotations.notes,
            }
        )

    def __repr__(self) -> str:
        return plain_text(binary_summary(self.to_dict()))

    def __rich__(self) -> Any:
        return rich_view(binary_summary(self.to_dict()))

    def _reason(self, name: str) -> str:
        """Why a metric has no value."""
        if not self._mass:
            return "every row has weight zero" if self.rows else "there are no rows"
        if name == "log_loss":
            return "the scores are only a ranking" if self._kind == "score" else "the sum overflows"
        if name == "precision":
            return "no row is predicted positive"
        if name == "f1":
            return "no row is positive or predicted positive"
        return "there are no negative rows" if self._areas.positives else "there are no positive rows"
