"""The part of a margin that comes from curves and calendar effects."""

import functools

import numpy as np

from fastsgd.features.cycles import levels, local_seconds
from fastsgd.features.effects import Curve, Cycle
from fastsgd.model.onnx.graph import Tensor

_DAY = 86400
_DAYS_IN_CYCLE = 146_097  # After 400 years, weekdays and months repeat.
_ZONE_DAYS = (-62_000, 84_000)  # From 1800 to 2200, between which a zone's changes are looked for.


def curve_margins(curve: Curve, weights: np.ndarray, values: Tensor) -> tuple[Tensor, Tensor]:
    """From the weights (knots, outputs), their margins; and the input that takes the value's place."""
    knots, inputs, missing = np.array(curve.knots), np.array(curve.inputs)[:, None], values.is_nan()
    shares = ((values.where(missing, knots[0]) - knots[:-1]) / np.diff(knots)).clip(0, 1)
    margins, bent = (shares @ np.diff(table, axis=0) + table[0] for table in (weights, inputs))
    return margins.where(missing, 0), bent.where(missing, np.nan)


@functools.lru_cache(maxsize=8)
def _zone_changes(column: str, zone: str | None) -> tuple[np.ndarray, np.ndarray]:
    """The seconds at which the zone's offset changes; and the first offset, then each change."""

    def offsets(seconds: np.ndarray) -> np.ndarray:
        return local_seconds(seconds.astype(np.float64), column, zone) - seconds

    days = np.arange(*_ZONE_DAYS) * _DAY
    daily = offsets(days)
    changed = np.flatnonzero(np.diff(daily))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        same = offsets(middle) == daily[changed]
        before, after = np.where(same, middle, before), np.where(same, after, middle)
    return after, np.append(daily[0], np.diff(daily)[changed])


def cycle_margins(cycle: Cycle, weights: np.ndarray, seconds: Tensor) -> Tensor:
    """From the weights (levels, outputs), and seconds since 1970 in UTC."""
    missing, (times, changes) = seconds.is_nan(), _zone_changes(cycle.column, cycle.zone)
    whole = seconds.where(missing, 0).apply("Floor")
    local = whole + changes[0]
    if len(times):
        local += (whole >= times).cast(np.float64) @ changes[1:, None]
    if cycle.unit == "month":
        months = levels(np.arange(_DAYS_IN_CYCLE) * _DAY, "month")
        starts = np.flatnonzero(np.diff(months)) + 1
        day = local.cast(np.int64) % (_DAYS_IN_CYCLE * _DAY) / _DAY
        # Even months are never more than a few days from the true ones, so only one start need be looked at.
        nearest = (day + 15) * 4800 / _DAYS_IN_CYCLE
        start = nearest.rows_of(np.concatenate([[0], starts, [_DAYS_IN_CYCLE]])[:, None]).along("Squeeze", 2)
        level = (nearest + (day.cast(np.float64) >= start).cast(np.int64) - 1) % 12
    else:
        step = 3600 if cycle.unit == "hour" else _DAY
        level = local.cast(np.int64) % (step * cycle.size) / step
        weights = weights[levels(np.arange(cycle.size) * step, cycle.unit)]
    return level.rows_of(weights).along("Squeeze", 1).where(missing, 0)
