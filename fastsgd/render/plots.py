"""Charts on matplotlib axes. Text is never parsed as mathematics, and the backend is left alone."""

from typing import TYPE_CHECKING, Any

import numpy as np

from fastsgd.core.errors import import_extra
from fastsgd.render.charts import Chart, Matrix
from fastsgd.render.summary import mass, shortened

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
_STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 2, "clip_on": False},
    "guide": {"linewidth": 1, "linestyle": "--"},
    "path": {"marker": "o", "markersize": 4},
    "area": {"linewidth": 1},
    "mark": {"linestyle": "none", "marker": "o", "markersize": 8, "clip_on": False, "zorder": 3},
    "cloud": {"linestyle": "none", "marker": "o", "markersize": 3, "alpha": 0.5, "markeredgewidth": 0},
}
_MOST_LABELLED_CLASSES = 10


def draw(picture: Chart | Matrix, ax: "Axes | None" = None) -> "Axes":
    """Draw on `ax`, or on a new pyplot figure, and return the axes."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot", "Plotting")
        ax = pyplot.subplots(figsize=(5.2, 4.4), layout="constrained")[1]
    if isinstance(picture, Matrix):
        _draw_matrix(picture, ax)
    else:
        _draw_chart(picture, ax)
    ax.set_title(picture.title, **_LITERAL)
    return ax


def _draw_chart(chart: Chart, ax: "Axes") -> None:
    # A second model on the same axes takes the next colours, so the two can be told apart.
    first = not ax.lines
    for series in chart.visible():
        x, y = series.points().T
        color = series.color if first or series.style == "guide" else None
        (line,) = ax.plot(x, y, color=color, label=series.label, **_STYLES[series.style])
        if series.style == "area":
            ax.fill(x, y, color=line.get_color(), alpha=0.25, linewidth=0)
    if stops := chart.x_stops:
        steps = np.arange(len(stops))
        ax.set_xscale(
            "function", functions=(lambda x: np.interp(x, stops, steps), lambda x: np.interp(x, steps, stops))
        )
    if chart.x_ticks:
        ax.set_xticks([x for x, _ in chart.x_ticks], [text for _, text in chart.x_ticks], **_LITERAL)
    ax.set(xlim=chart.x_range, ylim=chart.y_range)
    ax.set_xlabel(chart.x_label, **_LITERAL)
    ax.set_ylabel(chart.y_label, **_LITERAL)
    ax.grid(alpha=0.25)
    if chart.whole_x:
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    # A legend would drop a class whose name starts with an underscore, so the names go in afterwards.
    lines = {
        str(line.get_label()): line for line in ax.lines if not str(line.get_label()).startswith("_child")
    }
    if lines:
        legend = ax.legend(list(lines.values()), ["-"] * len(lines), fontsize="small", framealpha=0.9)
        for text, label in zip(legend.get_texts(), lines, strict=True):
            text.set(text=label, **_LITERAL)


def _draw_matrix(matrix: Matrix, ax: "Axes") -> None:
    names, shares = [shortened(name, 20) for name in matrix.names], matrix.shares()
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    size = min(10, 240 / len(names))
    rotation = 90 if len(names) * max(map(len, names)) > 45 else 0
    ax.set_xticks(range(len(names)), names, rotation=rotation, fontsize=size, **_LITERAL)
    ax.set_yticks(range(len(names)), names, fontsize=size, **_LITERAL)
    ax.set(xlabel="Predicted", ylabel="Actual")
    if len(names) <= _MOST_LABELLED_CLASSES:
        for (row, column), value in np.ndenumerate(matrix.cells):
            color = "white" if shares[row, column] > 0.55 else "black"
            size = min(10, 60 / len(names))
            ax.text(column, row, mass(value.item()), ha="center", va="center", color=color, fontsize=size)
