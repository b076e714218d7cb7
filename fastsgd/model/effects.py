"""A model's curves and calendar effects, as what each adds to the margin."""

import datetime as dt
import math
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import SettingError, listing, option, quoted, suggestion
from fastsgd.core.rows import Rows, look_up
from fastsgd.features.effects import LEVELS, Curve
from fastsgd.features.names import Names
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.model.linear import Floats, Linear
from fastsgd.render.charts import Chart
from fastsgd.render.model_charts import Effect, effect_chart

_MOST_CHARTS = 24
_JUDGED_MARGINS = 4096
_JUDGED_TERMS = 2_000_000
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_800  # of the years 1 to 9999


def effects(fitted: Fitted) -> list[Effect]:
    """One for each of `Features.effects`. A curve's includes its column's line."""
    features, linear, found = fitted.features, fitted.linear, []
    for each, first in zip(features.effects, features.first_slots, strict=True):
        values = linear.weights_at(range(first, first + each.size))
        if isinstance(each, Curve):
            at = features.dense_places[each.column]
            values = values + linear.numeric[:, at, None] * (np.array(each.inputs) - linear.centre[at])
            dated = each.column in features.dates
            found.append(
                Effect(
                    each.column,
                    each.field,
                    _labels(each.knots, dated),
                    values,
                    each.knots,
                    dated or not each.is_even,
                )
            )
        else:
            found.append(Effect(each.column, each.field, LEVELS[each.unit], values))
    return found


def effects_of(fitted: Fitted, column: str) -> list[Effect]:
    """One column's curve or cycles; or its line, over two scales on each side of its mean."""
    features = fitted.features
    names = Names("The model", [*features.dense_names, *features.times])
    if (name := names.find(column)) is None:
        if Names("", features.used).find(column):
            raise SettingError(
                f"Column {quoted(column)} is not one number a row, so it has no curve. See weights()."
            )
        raise SettingError(
            f"The model has no numeric column {quoted(column)}. {suggestion(column, names.all)}"
        )
    if found := [each for each in effects(fitted) if each.column == name]:
        return found
    at, linear = features.dense_names.index(name), fitted.linear
    ends = linear.fill[at] + fitted.scaling.scale[at] * np.array([-2, 2])
    values = linear.numeric[:, at, None] * (ends - linear.centre[at])
    dated = name in features.dates
    return [Effect(name, name, _labels(tuple(ends), dated), values, tuple(ends), dated)]


def effect_charts(fitted: Fitted) -> list[Chart]:
    """For the columns whose effects vary most."""
    columns: dict[str, list[Effect]] = {}
    for each in effects(fitted):
        columns.setdefault(each.column, []).append(each)
    ranked = sorted(columns.values(), key=lambda own: -sum(each.strengths.mean() for each in own))
    return [effect_chart(own, fitted.classes.names) for own in ranked[:_MOST_CHARTS]]


def intercept(fitted: Fitted) -> Floats:
    """What is left of the margin beside the effects, and the weights of the other columns."""
    centre = fitted.linear.centre.copy()
    centre[curved(fitted.features)] = 0
    return replace(fitted.linear, centre=centre).intercept


def curved(features: Features) -> list[int]:
    """The dense values that are inputs of curves."""
    return [features.dense_places[curve.column] for curve in features.curves]


def require_lines(features: Features, wanted: str, error: type[Exception] = SettingError) -> None:
    if features.effects:
        role = "curves" if features.curves else "calendar"
        columns = listing([curve.column for curve in features.curves] or features.times)
        raise error(
            f"{wanted} needs one weight a column, and this model has {role.replace('calendar', 'calendar effects')} "
            f"for {columns}. Score with the model itself and read its weights(), or train without {option(role)}."
        )


def fill_unseen_levels(features: Features, linear: Linear, met: NDArray[np.uint32]) -> None:
    """An hour, weekday or month that training never saw gets the mean weight of the others.

    SGD leaves a part of the intercept in every level that it sees, which a weight of 0 would lack. The weights
    are changed in place. Those of the slots that are known to have been `met` stay, though L1 may have made them 0.
    """
    for cycle, first in list(zip(features.effects, features.first_slots, strict=True))[
        len(features.curves) :
    ]:
        start = int(np.searchsorted(linear.slots, first))
        weights = linear.sparse[:, start : start + cycle.size]
        if (seen := weights.any(axis=0) | np.isin(first + np.arange(cycle.size), met[met >= first])).any():
            weights[:, ~seen] = weights[:, seen].mean(axis=1, keepdims=True)


def _sum_by_field(linear: Linear, rows: Rows, count: int) -> Floats:
    """Give what each of `count` fields adds to the margins, as (outputs, rows, fields)."""
    terms = linear.weights_at(rows.slots_of(rows.indices))
    terms *= rows.values if len(rows.values) else 1
    cells = np.repeat(np.arange(len(rows)) * count, np.diff(rows.indptr))
    cells += look_up(rows.fields, rows.indices)
    return np.array([np.bincount(cells, own, len(rows) * count).reshape(-1, count) for own in terms])


def measure_fields(
    features: Features, linear: Linear, sample: Rows, earlier: Fitted | None, share: float
) -> tuple[Floats, dict[str, float]]:
    """Measure the mean of what each field adds to each margin, and by name its variance over that of the margins.

    The sample's rows are this `share` of all those that the model has seen.
    """
    count, outputs = len(features.fields), len(linear.offset)
    if not count:
        return np.empty((outputs, 0)), {}
    step = max(len(sample) * outputs / _JUDGED_MARGINS, len(sample.indices) * outputs / _JUDGED_TERMS)
    rows = sample.take(np.arange(0, len(sample), math.ceil(step)))
    parts = _sum_by_field(linear, rows, count)
    with np.errstate(all="ignore"):
        spread = float(np.minimum(linear.score(rows).margins.var(axis=0), 4).sum()) or 1.0
    means, variances = parts.mean(axis=1), parts.var(axis=1).sum(axis=0) / spread
    for at, name in enumerate(features.fields):
        if earlier and name in earlier.features.fields:
            before = earlier.field_means[:, earlier.features.fields.index(name)]
            means[:, at] = share * means[:, at] + (1 - share) * before
            variances[at] = share * variances[at] + (1 - share) * earlier.training["field_variances"][name]
    return means, dict(zip(features.fields, np.nan_to_num(variances).tolist(), strict=True))


def _labels(knots: tuple[float, ...], dated: bool) -> tuple[str, ...]:
    """As short as still tells them apart."""
    forms = [[f"{knot:z.{digits}g}" for knot in knots] for digits in (4, 6, 9, 12, 17)]
    if all(float(knot).is_integer() and abs(knot) < 1e9 for knot in knots):
        forms.insert(0, [f"{knot:z.0f}" for knot in knots])
    if dated and knots[0] >= _FIRST_SECOND and knots[-1] < _LAST_SECOND:
        times = [(dt.datetime(1970, 1, 1) + dt.timedelta(seconds=knot)).isoformat(" ") for knot in knots]
        forms = [[time[:length] for time in times] for length in (10, 16, 19, 26)] + forms
    return tuple(next((each for each in forms if len(set(each)) == len(each)), forms[-1]))
