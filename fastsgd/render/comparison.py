"""A comparison in words, tables and overlaid charts."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

from fastsgd.render.charts import COLORS, Chart
from fastsgd.render.summary import Summary, Table, Values, number, shortened

_NAMES = {"log_loss": "log loss", "roc_auc": "ROC AUC", "brier": "Brier score", "accuracy": "accuracy"}
_LOSSES = ("log_loss", "brier")


def _is_gain(metric: str, difference: Values) -> bool:
    return bool((difference["estimate"] < 0) == (metric in _LOSSES))


def _is_clear(difference: Values) -> bool:
    return difference["low"] is not None and not difference["low"] <= 0 <= difference["high"]


def _form(difference: Values) -> str:
    """For a difference and its interval alike: four decimals, or enough to show the interval's width."""
    size = abs(difference["estimate"])
    if difference["low"] is not None:
        size = (difference["high"] - difference["low"]) / 2 or size
    if size and not 1e-8 < size < 1e6:
        return ".2e"
    return f".{max(4, 1 - math.floor(math.log10(size or 1)))}f"


def _evidence(metric: str, difference: Values) -> str:
    estimate, low, high = difference["estimate"], difference["low"], difference["high"]
    form = _form(difference)
    text = f"its {_NAMES[metric]} is {'lower' if estimate < 0 else 'higher'} by {abs(estimate):{form}}"
    if low is None:
        return text
    low, high = (-high, -low) if estimate < 0 else (low, high)
    return f"{text} (95% interval {low:{form}} to {high:{form}})"


def verdict(name: str, baseline: str, differences: Mapping[str, Values]) -> str:
    """By log loss where both have one, else by ROC AUC; and by the other too where it says otherwise."""
    defined = [
        metric
        for metric in ("log_loss", "roc_auc", "accuracy")
        if differences[metric]["estimate"] is not None
    ]
    if not defined:
        return f"{name} cannot be compared with {baseline}: no rows count."
    metric, found = defined[0], differences[defined[0]]
    gain, clear = _is_gain(metric, found), _is_clear(found)
    if not found["estimate"]:
        text = f"{name} and {baseline} have the same {_NAMES[metric]}."
    elif clear:
        text = f"{name} is {'better' if gain else 'worse'} than {baseline}, beyond chance: {_evidence(metric, found)}."
    else:
        doubt = "on too few rows to rule out chance" if found["low"] is None else "but that may be chance"
        text = (
            f"{name} is {'ahead of' if gain else 'behind'} {baseline}, {doubt}: {_evidence(metric, found)}."
        )
    ranking = differences["roc_auc"]
    if metric == "log_loss" and _is_clear(ranking) and not (clear and _is_gain("roc_auc", ranking) == gain):
        how = "better" if _is_gain("roc_auc", ranking) else "worse"
        text += f" {name} ranks the rows {how}, beyond chance: {_evidence('roc_auc', ranking)}."
    return text


def _heading(metric: str) -> str:
    return _NAMES[metric][0].upper() + _NAMES[metric][1:]


def _difference_row(metric: str, difference: Values) -> list[str]:
    interval, outcome, form = "undefined", "", "+" + _form(difference)
    if difference["low"] is not None:
        interval = f"{difference['low']:{form}} to {difference['high']:{form}}"
        outcome = "better" if _is_gain(metric, difference) else "worse"
        outcome = outcome if _is_clear(difference) else "within chance"
    return [_heading(metric), format(difference["estimate"], form), interval, outcome]


def comparison_summary(values: Values, thresholds: Mapping[str, str]) -> Summary:
    """The summary of a `Comparison.to_dict()`. `thresholds` is empty with more than two classes."""
    metrics, baseline = values["metrics"], values["baseline"]
    shown = [metric for metric in _NAMES if any(own[metric] is not None for own in metrics.values())]
    rows = [
        [name, *(number(own[metric]) for metric in shown), *([thresholds[name]] if thresholds else [])]
        for name, own in metrics.items()
    ]
    tables = [Table("Models", rows, ["", *map(_heading, shown), *(["Threshold"] if thresholds else [])])]
    for name, differences in values["differences"].items():
        rows = [_difference_row(m, differences[m]) for m in shown if differences[m]["estimate"] is not None]
        tables.append(Table(f"{name} minus {baseline}", rows, ["", "Difference", "95% interval", "Verdict"]))
    title = f"Comparison on {values['rows']:,} rows"
    return Summary(title, tables, values["notes"], findings=values["findings"])


def overlaid(charts: Mapping[str, Chart], names: Sequence[str]) -> Chart:
    """The first series of each chart on one, with their guides. A name's place in `names` is its colour."""
    series = []
    for name, chart in charts.items():
        main = chart.series[0]
        label = shortened(name, 32) + (f": {main.label}" if main.style == "line" else "")
        series.append(main._replace(color=COLORS[names.index(name) % len(COLORS)], label=label))
    widest = max(charts.values(), key=lambda chart: chart.x_range[1])
    return dataclasses.replace(widest, series=[*series, *(s for s in widest.series if s.style == "guide")])
