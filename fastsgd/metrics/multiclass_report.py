"""The result of an evaluation with more than two classes."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from fastsgd.core.errors import listing
from fastsgd.metrics.annotated import Annotated, json_keys, json_safe
from fastsgd.metrics.confusion import ratio
from fastsgd.metrics.flags import majority_flag, wide_bounds_flag
from fastsgd.metrics.report import Report
from fastsgd.render import charts, plots
from fastsgd.render.summary import Summary, multiclass_summary

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MACRO = ("precision", "recall", "f1", "roc_auc", "average_precision")
_MOST_PICTURED = 40


class Macro(dict[str, float]):
    """Plain means over the classes, by key or by attribute: `macro["f1"]` or `macro.f1`."""

    def __getattr__(self, name: str) -> float:
        if name not in self:
            raise AttributeError(f"macro has {', '.join(self)}, but no {name}")
        return self[name]


class MulticlassReport(Annotated):
    """`confusion[i, j]` is the mass of class `i` predicted as class `j`, in the order of `per_class`.

    `log_loss` is that of the probabilities of all the classes together.
    `per_class` sets each class against the rest. `macro` averages each metric over the classes that have it.
    """

    def __init__(
        self, confusion: np.ndarray, per_class: dict[Any, Report], summed_loss: float = math.nan
    ) -> None:
        self.rows = next(iter(per_class.values())).rows
        self.confusion = confusion
        self.accuracy = ratio(float(confusion.trace()), float(confusion.sum()))
        self.log_loss = ratio(float(summed_loss), float(confusion.sum()))
        self.per_class = per_class
        self.macro = Macro()
        for name in _MACRO:
            defined = [v for report in per_class.values() if not math.isnan(v := getattr(report, name))]
            self.macro[name] = ratio(math.fsum(defined), len(defined))

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON-safe values. An undefined metric is `None`, with its reason in `undefined`."""
        reports = list(self.per_class.values())
        undefined = {"accuracy": reports[0]._reason("accuracy")} if math.isnan(self.accuracy) else {}
        if math.isnan(self.log_loss):
            undefined["log_loss"] = reports[0]._reason("log_loss")
        for name, value in self.macro.items():
            if math.isnan(value):
                undefined[f"macro_{name}"] = "it is undefined for every class"
        return json_safe(
            {
                "rows": self.rows,
                "classes": self._names(),
                "accuracy": self.accuracy,
                "log_loss": self.log_loss,
                "confusion": self.confusion,
                "macro": self.macro,
                "per_class": dict(zip(json_keys(self._names()), (r.to_dict() for r in reports), strict=True)),
                "exact": all(report.exact for report in reports),
                "undefined": undefined,
                "flags": self._flags(),
                "counts": self._annotations.counts,
                "unseen": self.unseen,
                "notes": self._annotations.notes,
            }
        )

    def plot_confusion(self, ax: "Axes | None" = None) -> "Axes":
        """Draw the confusion matrix. Needs the `plot` extra."""
        return plots.draw(charts.Matrix(self.confusion, self._names()), ax)

    def _names(self) -> list[Any]:
        return list(self._annotations.classes or self.per_class)

    def _flags(self) -> dict[str, str]:
        majority = ratio(float(self.confusion.sum(axis=1).max()), float(self.confusion.sum()))
        flags = majority_flag(self.accuracy, majority)
        for report in self.per_class.values():
            flags = wide_bounds_flag(report._areas) | flags
        partial = [
            name
            for name, report in zip(self._names(), self.per_class.values(), strict=True)
            if any(math.isnan(getattr(report, metric)) for metric in _MACRO)
        ]
        if partial and self.confusion.any():
            flags["partial_macro"] = (
                f"Some classes never occur or are never predicted: {listing(partial)}. "
                "Each macro average leaves out the classes for which its metric is undefined."
            )
        return flags

    def _summary(self, most_rows: int) -> Summary:
        return multiclass_summary(self.to_dict(), most_rows)

    def _pictures(self) -> list[charts.Chart | charts.Matrix]:
        return [charts.Matrix(self.confusion, self._names())] if len(self.confusion) <= _MOST_PICTURED else []
