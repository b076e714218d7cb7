"""A model's pictures: how it learned, what its columns add, and where it draws the line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastsgd.render.charts import BLUE, CLASS_NAMES, COLORS, GREEN, ORANGE, Chart, Series, extent
from fastsgd.render.summary import shortened

_MOST_CLASS_POINTS = 800
_BARS = "▁▂▃▄▅▆▇█"
_TICK_LETTERS = 36  # that fit along an axis


@dataclass(frozen=True, eq=False)
class Boundary:
    """Rows of two features, and the line `coef . x + offset = 0`. `names` are the features'."""

    points: np.ndarray
    positive: np.ndarray
    coef: Sequence[float] | np.ndarray
    offset: float
    names: Sequence[str]


@dataclass(frozen=True, eq=False)
class Effect:
    """What a column adds to the margin at each knot of its curve, or in each hour, weekday or month."""

    column: str
    name: str
    labels: Sequence[str]
    values: np.ndarray  # (outputs, labels)
    knots: Sequence[float] = ()
    evenly: bool = False  # whether to space the knots evenly, as a long tail needs

    @property
    def strengths(self) -> np.ndarray:
        return np.abs(self.values - np.median(self.values, axis=1, keepdims=True))

    def sparkline(self, output: int) -> str:
        values = self.values[output] - self.values[output].min()
        # An effect too small to matter is not blown up to the full height.
        return "".join(_BARS[round(7 * value / max(values.max(), 0.1))] for value in values)


def effect_chart(effects: Sequence[Effect], classes: Sequence[Any]) -> Chart:
    """One column's curve, or its cycles side by side. Of many classes, those that it moves most are drawn."""
    first, places, ticks = effects[0], list[np.ndarray](), list[tuple[float, str]]()
    for effect in effects:
        start = places[-1][-1] + 3 if places else 0
        places.append(np.array(effect.knots) if effect.knots else start + np.arange(len(effect.labels)))
        room = _TICK_LETTERS * len(effect.labels) / sum(len(cycle.labels) for cycle in effects)
        step = int(np.ceil(len(effect.labels) * (1 + max(map(len, effect.labels))) / room))
        ticks += zip(places[-1][::step].tolist(), effect.labels[::step], strict=True)
    values = np.hstack([effect.values for effect in effects])
    outputs = np.sort(np.argsort(-np.ptp(values, axis=1), kind="stable")[: len(COLORS)])
    series = [
        Series(
            "path",
            x,
            effect.values[output],
            color,
            shortened(classes[output], 24) * (len(values) > 1 and effect is first),
        )
        for output, color in zip(outputs, COLORS, strict=False)
        for effect, x in zip(effects, places, strict=True)
    ]
    low, high = extent(values[outputs], 0.1)
    spare = max(0.0, 0.1 - (high - low)) / 2
    name = shortened(first.column, 40)
    units = ", ".join(effect.name.partition("(")[0] for effect in effects).capitalize()
    return Chart(
        f"Effect of {name}",
        "Knots, evenly spaced" if first.evenly and len(first.knots) > 2 else name if first.knots else units,
        "Added to the margin",
        (first.knots[0], first.knots[-1]) if first.evenly else extent(np.concatenate(places)),
        (low - spare, high + spare),
        series,
        x_ticks=ticks if first.evenly or not first.knots else (),
        x_stops=first.knots if first.evenly else (),
    )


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
