"""Fitting the knots, cycles and slopes that the settings ask for, on a sample of the columns."""

import collections
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import SettingError, listing, option, quoted, warn
from fastsgd.features.choosing import worth_a_curve
from fastsgd.features.cycles import fit_cycles
from fastsgd.features.effects import Curve, Slope
from fastsgd.features.knots import fit_curve, grow_curve
from fastsgd.features.scaling.dense import fit_scaling
from fastsgd.features.scaling.scaling import OUTLYING, RAW_LIMIT, Scaling
from fastsgd.features.spec import Features
from fastsgd.model.fitted import Fitted
from fastsgd.stream.reading.survey import Survey
from fastsgd.stream.reading.wishes import Wishes

_SENTINELS = 10  # different values at most. More are a column's own tail.
_MANY = 40  # distinct values, among which a few far ones stand out


def to_survey(plain: Features, wished: Wishes) -> list[str]:
    """The columns to take a sample of."""
    wanted = {*wished.curves, *wished.calendar, *wished.crossed(plain)}
    return [name for name, _ in plain.numeric if name in wanted]


def with_effects(plain: Features, wished: Wishes, found: Survey, init: Fitted | None) -> Features:
    """The features with their effects, but no slots. `found` is of the columns of `to_survey`."""
    places = {name: at for at, name in enumerate(to_survey(plain, wished))}
    earlier = init.features if init else Features("columns")

    def sample(name: str) -> NDArray[np.float64]:
        return found.values[:, places[name]].astype(np.float64)

    had = {curve.column: curve for curve in earlier.curves}
    curves = {name: grow_curve(had[name], sample(name)) for name in wished.curves if name in had}
    new = [name for name in wished.curves if name not in had]
    if wished.auto and new:
        new = [new[at] for at in worth_a_curve(found.values[:, [places[name] for name in new]], found.rows)]
    curves |= {name: curve for name in new if (curve := fit_curve(name, sample(name), found.rows))}
    if flat := [name for name in new if name not in curves]:
        warn(f"The sample shows at most one value of {listing(flat)}, which is too few for a curve.")
    cycles = [
        cycle
        for name, kind in wished.calendar.items()
        for cycle in fit_cycles(
            name, kind, sample(name), [each for each in earlier.calendar if each.column == name]
        )
    ]
    slopes = {
        slope.column: slope
        for slope in earlier.slopes
        if init
        and (name := slope.column) in places
        and (name in curves) == (name in had)
        and not _comes_to_life(init, name, sample(name))
    }
    features = replace(
        plain,
        numeric=tuple(each for each in plain.numeric if each[0] not in wished.calendar),
        cross=wished.cross,
        curves=tuple(curves[name] for name in wished.curves if name in curves),
        calendar=tuple(cycles),
        slopes=tuple(
            _fit_slope(name, sample(name), curves.get(name), slopes.get(name))
            for name in wished.crossed(plain)
        ),
    )
    names = [*(name for name, _ in features.numeric), *features.fields]
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise SettingError(
            f"Column {quoted(twice[0])} has the name of a cross or an effect, so their weights could not be told "
            f"apart. Rename the column, or leave it out with {option('ignore', twice[:1])}."
        )
    return features


def _comes_to_life(init: Fitted, column: str, values: NDArray[np.float64]) -> bool:
    """Tell whether a column was empty so far, or else was constant and now varies."""
    at = init.features.dense_places[column]
    varies = len(np.unique(values[~np.isnan(values)])) > 1
    return bool(np.isnan(init.scaling.mean[at]) or (varies and init.find_silent()[at]))


def _fit_slope(column: str, values: NDArray[np.float64], curve: Curve | None, old: Slope | None) -> Slope:
    """Standardise it without its sentinels, which would wreck their levels' slopes. An `old` one keeps its units."""
    values = values[~np.isnan(values)]
    values = values if curve is None else np.interp(values, curve.knots, curve.inputs)
    if not len(values):
        return old or Slope(column, 0.0, 1.0, OUTLYING)
    if old:
        kept = Scaling(*np.array([[old.centre], [old.centre], [old.scale]]))
        distances = kept.measure_distances(values[:, None]).clip(max=RAW_LIMIT)
        # Where most values have moved far, they are no sentinels.
        limit = max(_find_reach(distances), OUTLYING * float(np.quantile(distances, 0.25)))
        return replace(old, limit=old.limit and max(old.limit, limit))
    # Among the distinct values, even a common sentinel is a single one.
    distinct = np.unique(values)
    robust = fit_scaling((distinct if len(distinct) > _MANY else values)[:, None], scale=True, centred=True)
    centre, scale = robust.centre.item(), robust.scale.item()
    distances = robust.measure_distances(values[:, None])[:, 0].clip(max=RAW_LIMIT)
    reach = _find_reach(distances)
    near = (values[distances <= reach] - centre) / scale
    spread = float(near.std()) if np.ptp(near) * RAW_LIMIT > 1 else 1.0
    return Slope(column, centre + float(near.mean()) * scale, scale * spread, reach / spread)


def _find_reach(distances: NDArray[np.float64]) -> float:
    """The longer the tail, the further past it a value may lie."""
    return max(OUTLYING, float(np.unique(distances)[:-_SENTINELS].max(initial=0)) ** 3)
