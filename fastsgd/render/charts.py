"""A report's pictures, described once as plain data, for `svg` and `plots` to draw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastsgd.render.summary import shortened

# Told apart with any common colour blindness, on light and dark backgrounds.
BLUE, ORANGE, GREEN, GREY = "#2b7bd6", "#e8710a", "#12a37f", "#868e96"
COLORS = (BLUE, ORANGE, GREEN, "#b45bcf", "#d6336c", "#a68a00", "#22a6c4", "#8d6e63")
CLASS_NAMES = ("negative", "positive")
_UNIT = (0.0, 1.0)
_LARGEST = 1e300  # Differences of larger numbers overflow.


class Series(NamedTuple):
    """A guide is dashed, a path is a line with dots, a mark is one large dot, and a cloud many small ones."""

    style: Literal["line", "guide", "path", "area", "mark", "cloud"]
    x: ArrayLike
    y: ArrayLike
    color: str
    label: str = ""

    def points(self) -> np.ndarray:
        """The finite points, one a row."""
        points = np.column_stack([np.asarray(self.x, float), np.asarray(self.y, float)])
        return points[np.isfinite(points).all(axis=1)]


@dataclass(frozen=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    x_range: tuple[float, float]
    y_range: tuple[float, float]
    series: Sequence[Series]
    whole_x: bool = False
    x_ticks: Sequence[tuple[float, str]] = ()  # in place of round numbers
    x_stops: Sequence[
        float
    ] = ()  # values that are drawn evenly spaced, from one end of the axis to the other

    def visible(self) -> list[Series]:
        return [series for series in self.series if len(series.points())]


@dataclass(frozen=True)
class Matrix:
    """Actual classes by predicted classes."""

    cells: np.ndarray
    names: Sequence[Any]
    title: str = "Confusion matrix"

    def shares(self) -> np.ndarray:
        """Each cell's share of its actual class, so that a rare class shows as well as a common one."""
        totals = self.cells.sum(axis=1, keepdims=True)
        return self.cells / np.where(totals > 0, totals, 1)


class Mark(NamedTuple):
    """A threshold to point out."""

    label: str
    threshold: float
    precision: float
    recall: float
    fpr: float


def extent(values: ArrayLike, margin: float = 0.05) -> tuple[float, float]:
    """A range for an axis that holds the finite values, and is never empty."""
    array = np.asarray(values, float)
    array = array[np.isfinite(array)].clip(-_LARGEST, _LARGEST)
    if not len(array):
        return _UNIT
    low, high = float(array.min()), float(array.max())
    if high - low <= max(1e-13 * abs(high), 1 / _LARGEST):
        return low - max(abs(low) / 10, 0.05), high + max(abs(low) / 10, 0.05)
    return low - margin * (high - low), high + margin * (high - low)


def roc_chart(fpr: np.ndarray, tpr: np.ndarray, auc: float, marks: Sequence[Mark]) -> Chart:
    series = [
        Series("line", fpr, tpr, BLUE, f"AUC {auc:.4f}"),
        Series("guide", _UNIT, _UNIT, GREY, "chance"),
        *(Series("mark", [m.fpr], [m.recall], color, m.label) for m, color in _colored(marks)),
    ]
    return Chart("ROC curve", "False positive rate", "True positive rate", _UNIT, _UNIT, series)


def pr_chart(
    precision: np.ndarray, recall: np.ndarray, average: float, base_rate: float, marks: Sequence[Mark]
) -> Chart:
    # Steps, whose area is the average precision. Straight lines between the points would flatter.
    series = [
        Series("line", recall.repeat(2)[1:-1], precision[:-1].repeat(2), BLUE, f"AP {average:.4f}"),
        Series("guide", _UNIT, [base_rate] * 2, GREY, "base rate"),
        *(Series("mark", [m.recall], [m.precision], color, m.label) for m, color in _colored(marks)),
    ]
    return Chart("Precision and recall", "Recall", "Precision", _UNIT, _UNIT, series)


def calibration_chart(observed: np.ndarray, predicted: np.ndarray, base_rate: float, mean: float) -> Chart:
    span = (0.0, min(1.0, extent([0.0, *observed, *predicted], margin=0.1)[1]))
    series = [
        Series("path", predicted, observed, BLUE, "tenths of the rows"),
        Series("guide", span, span, GREY, "perfect"),
        Series("mark", [mean], [base_rate], ORANGE, "all rows"),
    ]
    return Chart("Calibration", "Mean predicted probability", "Share of positives", span, span, series)


def scores_chart(
    edges: np.ndarray, shares: np.ndarray, unit: str, classes: Sequence[Any] | None, marks: Sequence[Mark]
) -> Chart:
    span, top = (float(edges[0]), float(edges[-1])), 1.08 * float(shares.max()) or 1.0
    series = [
        Series("area", edges.repeat(2), np.r_[0, share.repeat(2), 0], color, shortened(name, 24))
        for share, color, name in zip(shares, (BLUE, ORANGE), classes or CLASS_NAMES, strict=True)
    ]
    for mark, color in zip(marks, (GREY, GREEN), strict=False):
        if span[0] <= mark.threshold <= span[1]:
            series.append(Series("guide", [mark.threshold] * 2, [0, top], color, mark.label))
    return Chart("Scores by class", unit.capitalize(), "Share of the class", span, (0.0, top), series)


def _colored(marks: Sequence[Mark]) -> list[tuple[Mark, str]]:
    return list(zip(marks, (ORANGE, GREEN), strict=False))
