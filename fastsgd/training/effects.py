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
from fastsgd.features.spec import Features
from fastsgd.stream.reading.survey import Survey
from fastsgd.stream.reading.wishes import Wishes


def to_survey(plain: Features, wished: Wishes, earlier: Features) -> list[str]:
    """The columns to take a sample of."""
    wanted = {*wished.curves, *wished.calendar, *wished.crossed(plain)}
    return [name for name, _ in plain.numeric if name in wanted]


def with_effects(plain: Features, wished: Wishes, found: Survey, earlier: Features) -> Features:
    """The features with their effects, but no slots. `found` is of the columns of `to_survey`."""
    places = {name: at for at, name in enumerate(to_survey(plain, wished, earlier))}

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
        slope.column: slope for slope in earlier.slopes if (slope.column in curves) == (slope.column in had)
    }
    features = replace(
        plain,
        numeric=tuple(each for each in plain.numeric if each[0] not in wished.calendar),
        cross=wished.cross,
        curves=tuple(curves[name] for name in wished.curves if name in curves),
        calendar=tuple(cycles),
        slopes=tuple(
            slopes.get(name) or _slope(name, sample(name), curves.get(name)) for name in wished.crossed(plain)
        ),
    )
    names = [*(name for name, _ in features.numeric), *features.fields]
    if twice := [name for name, count in collections.Counter(names).items() if count > 1]:
        raise SettingError(
            f"Column {quoted(twice[0])} has the name of a cross or an effect, so their weights could not be told "
            f"apart. Rename the column, or leave it out with {option('ignore', twice[:1])}."
        )
    return features


def _slope(column: str, sample: NDArray[np.float64], curve: Curve | None) -> Slope:
    values = sample[~np.isnan(sample)]
    if not len(values):
        return Slope(column, 0.0, 1.0)
    values = values if curve is None else np.interp(values, curve.knots, curve.inputs)
    size = float(np.abs(values).max()) or 1.0  # Dividing by it keeps the squares finite.
    spread = float((values / size).std()) if values.min() < values.max() else 1.0
    return Slope(column, float((values / size).mean()) * size, spread * size)
