"""Charts as inline SVG, so that a page needs no plotting library, script or network."""

import html
import math

import numpy as np

from fastsgd.render.charts import BLUE, Chart, Matrix, Series
from fastsgd.render.summary import mass, printable, shortened

_WIDTH, _HEIGHT = 360, 286
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 346, 8, 246
_LETTER = 6.2  # About the width of one, in the units of the drawing.


def escaped(value: object) -> str:
    return html.escape(printable(value))


def figure(picture: Chart | Matrix) -> str:
    """An HTML figure with the picture's title, drawing and legend."""
    title, legend, wide = escaped(picture.title), "", ""
    if isinstance(picture, Matrix):
        body, width, height = _matrix(picture)
        wide = ' class="large"' if width > _WIDTH else ""
    else:
        body, width, height = _chart(picture), _WIDTH, _HEIGHT
        keys = "".join(
            f'<span><i class="{s.style}" style="color:{s.color}"></i>{escaped(s.label)}</span>'
            for s in picture.visible()
            if s.label
        )
        legend = f'<div class="legend">{keys}</div>'
    drawing = f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{title}">{body}</svg>'
    return f"<figure{wide}><figcaption>{title}</figcaption>{drawing}{legend}</figure>"


def _ticks(low: float, high: float, whole: bool = False) -> list[tuple[float, str]]:
    """Round values in a range, with enough digits to tell them apart, and few enough to fit."""
    ticks: list[tuple[float, str]] = []
    for most in (6, 3):
        power = 10.0 ** math.floor(math.log10((high - low) / most))
        step = next(power * m for m in (1, 2, 5, 10, 20) if (high - low) / (power * m) <= most)
        step = max(step, 1) if whole else step
        values = [k * step for k in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
        size, last = (math.floor(math.log10(v) + 1e-9) for v in (max(abs(low), abs(high)), step))
        form = f",.{max(0, -last)}f" if -4 <= size < 6 else f".{max(1, size - last + 1)}g"
        ticks = [(value, format(value, form)) for value in values]
        if sum(len(text) + 1 for _, text in ticks) * _LETTER < _RIGHT - _LEFT:
            break
    return ticks


def _text(
    x: float, y: float, text: str, anchor: str = "middle", turned: bool = False, extra: str = ""
) -> str:
    turn = f' transform="rotate(-90 {x:.1f} {y:.1f})"' if turned else ""
    return (
        f'<text x="{x:.1f}" y="{y:.1f}" dy=".35em" text-anchor="{anchor}"{turn}{extra}>{escaped(text)}</text>'
    )


def _chart(chart: Chart) -> str:
    y_ticks = _ticks(*chart.y_range)
    left = max(_LEFT, 28 + _LETTER * max((len(text) for _, text in y_ticks), default=0))

    def across(x: np.ndarray | float) -> np.ndarray:
        if chart.x_stops:
            return np.asarray(np.interp(x, chart.x_stops, np.linspace(left, _RIGHT, len(chart.x_stops))))
        return left + (_RIGHT - left) * (np.subtract(x, chart.x_range[0]) / np.ptp(chart.x_range))

    def up(y: np.ndarray | float) -> np.ndarray:
        return _BOTTOM - (_BOTTOM - _TOP) * (np.subtract(y, chart.y_range[0]) / np.ptp(chart.y_range))

    parts, grid = [], f"M{left:.1f} {_TOP}V{_BOTTOM}H{_RIGHT}"
    for value, text in chart.x_ticks or _ticks(*chart.x_range, chart.whole_x):
        grid += f"M{across(value):.1f} {_TOP}V{_BOTTOM}"
        x = min(float(across(value)), _WIDTH - len(text) * _LETTER / 2)
        parts.append(_text(x, _BOTTOM + 12, text))
    for value, text in y_ticks:
        grid += f"M{left:.1f} {up(value):.1f}H{_RIGHT}"
        parts.append(_text(left - 7, float(up(value)), text, "end"))
    parts.append(f'<path class="grid" d="{grid}"/>')
    parts.append(_text((left + _RIGHT) / 2, _HEIGHT - 8, chart.x_label))
    parts.append(_text(9, (_TOP + _BOTTOM) / 2, chart.y_label, turned=True))
    for series in chart.visible():
        x, y = series.points().T
        parts.append(_series(series, [f"{a:.1f} {b:.1f}" for a, b in zip(across(x), up(y), strict=True)]))
    return "".join(parts)


def _series(series: Series, points: list[str]) -> str:
    line, color = "M" + "L".join(points), series.color
    dots = "".join(f"M{point}h0" for point in points)  # Round caps turn each empty stroke into a dot.
    strokes = {
        "line": [(line, 'fill="none" stroke-width="2"')],
        "guide": [(line, 'fill="none" stroke-dasharray="4 4"')],
        "path": [(line, 'fill="none" stroke-width="1.6"'), (dots, 'stroke-width="6"')],
        "area": [(line, f'fill="{color}" fill-opacity=".25" stroke-width="1.2"')],
        "mark": [(dots, 'stroke-width="9"')],
        "cloud": [(dots, 'stroke-width="3.4" stroke-opacity=".55"')],
    }
    return "".join(f'<path d="{d}" stroke="{color}" {style}/>' for d, style in strokes[series.style])


def _matrix(matrix: Matrix) -> tuple[str, int, int]:
    names, shares = [shortened(name, 14) for name in matrix.names], matrix.shares()
    count, longest = len(names), _LETTER * max(map(len, names))
    width, height = (_WIDTH, _HEIGHT + 16) if count <= 6 else (2 * _WIDTH, 2 * _HEIGHT + 60)
    left = 30 + longest
    across = (width - 14 - left) / count
    turned = longest > across - 2
    bottom = height - 28 - (longest if turned else 12)
    down = (bottom - _TOP) / count
    parts = [
        _text((left + width - 14) / 2, height - 8, "Predicted"),
        _text(9, (_TOP + bottom) / 2, "Actual", turned=True),
    ]
    for index, name in enumerate(names):
        parts.append(_text(left - 7, _TOP + (index + 0.5) * down, name, "end"))
        x = left + (index + 0.5) * across
        parts.append(_text(x, bottom + 6, name, "end", True) if turned else _text(x, bottom + 12, name))
    for (row, column), value in np.ndenumerate(matrix.cells):
        x, y, share, text = left + column * across, _TOP + row * down, shares[row, column], mass(value.item())
        tip = escaped(f"{names[row]} predicted as {names[column]}: {text} ({share:.1%})")
        parts.append(
            f'<g><title>{tip}</title><rect x="{x:.1f}" y="{y:.1f}" width="{across - 1:.1f}" '
            f'height="{down - 1:.1f}" rx="2" fill="{BLUE}" fill-opacity="{0.05 + 0.95 * share:.2f}"/>'
        )
        size = min(15, down * 0.55, (across - 3) / (0.68 * len(text)))
        if size >= 6 and (value or count <= 6):
            ink = "opacity:1;fill:#fff" if share > 0.85 else "opacity:1"
            x, y = x + across / 2, y + down / 2
            parts.append(_text(x, y - 8 * (down > 70), text, extra=f' style="{ink};font-size:{size:.1f}px"'))
            if down > 70:
                parts.append(_text(x, y + 11, f"{share:.1%}", extra=f' style="{ink}"'))
        parts.append("</g>")
    return "".join(parts), width, height
