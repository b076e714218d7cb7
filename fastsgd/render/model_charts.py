"""A model's pictures: how it learned, and where it draws the line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastsgd.render.charts import BLUE, CLASS_NAMES, GREEN, ORANGE, Chart, Series, extent
from fastsgd.render.summary import shortened

_MOST_CLASS_POINTS = 800


@dataclass(frozen=True, eq=False)
class Boundary:
    """Rows of two features, and the line `coef . x + offset = 0`. `names` are the features'."""

    points: np.ndarray
    positive: np.ndarray
    coef: Sequence[float] | np.ndarray
    offset: float
    names: Sequence[str]


def learning_chart(history: Sequence[Mapping[str, Any]]) -> Chart:
    epochs = [record["epoch"] for record in history]
    series = []
    for key, color, label in (("loss", BLUE, "training"), ("validation_loss", ORANGE, "validation")):
        losses = np.array([record.get(key) for record in history], float)
        series.append(Series("path" if len(epochs) <= 40 else "line", epochs, losses, color, label))
    heights = extent(np.concatenate([one.points()[:, 1] for one in series]), 0.1)
    span = (min(epochs, default=1) - 0.5, max(epochs, default=1) + 0.5)
    return Chart("Learning curve", "Epoch", "Loss", span, heights, series, whole_x=True)


def boundary_chart(boundary: Boundary, classes: Sequence[Any] | None = None) -> Chart:
    points, positive = np.asarray(boundary.points, float), np.asarray(boundary.positive, bool)
    share = min(1.0, _MOST_CLASS_POINTS / max(1, positive.sum(), (~positive).sum()))
    series = []
    for mine, color, name in zip((~positive, positive), (BLUE, ORANGE), classes or CLASS_NAMES, strict=True):
        # Both classes are thinned alike, so the picture keeps their balance, but a rare one never vanishes.
        count = int(min(mine.sum(), max(50, share * mine.sum())))
        shown = points[mine][np.linspace(0, mine.sum() - 1, count).astype(int)]
        series.append(Series("cloud", shown[:, 0], shown[:, 1], color, shortened(name, 24)))
    drawn = np.concatenate([one.points() for one in series])
    x_range, y_range = extent(drawn[:, 0]), extent(drawn[:, 1])
    line = _line_within(boundary, x_range, y_range)
    series.append(Series("line", line[:, 0], line[:, 1], GREEN, "boundary"))
    x_name, y_name = (shortened(name, 40) for name in boundary.names)
    return Chart("Decision boundary", x_name, y_name, x_range, y_range, series)


def _line_within(boundary: Boundary, x: tuple[float, float], y: tuple[float, float]) -> np.ndarray:
    """Where the line crosses the frame: at each side whose two corners are predicted differently."""
    corners = np.array([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])])
    margins = corners @ np.asarray(boundary.coef, float) + boundary.offset
    next_corners, next_margins = np.roll(corners, -1, axis=0), np.roll(margins, -1)
    cut = (margins >= 0) != (next_margins >= 0)
    way = margins[cut] / (margins[cut] - next_margins[cut])
    return corners[cut] + way[:, None] * (next_corners[cut] - corners[cut])
