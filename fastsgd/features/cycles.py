"""The hour, weekday and month of a time."""

import datetime as dt

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.features.effects import Cycle
from fastsgd.features.values import time_zone
from fastsgd.io.columns import column_of, values_of
from fastsgd.io.kinds import is_time, plain_type, zone_of

_HOUR, _DAY = 3600, 86400
_SECOND = dt.timedelta(seconds=1)
_KNOWN_YEARS = -62_135_000_000, 253_402_000_000  # in seconds: nearly all that Python's dates cover
_THURSDAY = 3  # 1 January 1970
_FARTHEST = 2.0**39  # seconds; about 17,000 years
# In a shorter span a month would stand for a few particular days, and take over their weekdays' effect.
_DAYS_FOR_MONTHS = 59


def local_seconds(seconds: NDArray[np.float64], column: str, zone: str | None) -> NDArray[np.int64]:
    """Whole seconds since 1970 on the zone's clock. A missing time gives any number."""
    whole = np.floor(np.nan_to_num(seconds).clip(-_FARTHEST, _FARTHEST)).astype(np.int64)
    if zone in (None, "UTC"):
        return whole
    clock, moments = time_zone(zone, column), whole.clip(*_KNOWN_YEARS)

    def offsets(times: NDArray[np.int64]) -> NDArray[np.int64]:
        distinct, which = np.unique(times, return_inverse=True)
        local = (dt.datetime.fromtimestamp(time, clock).utcoffset() for time in distinct.tolist())
        return np.array([offset // _SECOND for offset in local], np.int64)[which]  # type: ignore[operator]

    # Arrow's own conversion knows no summer time past the last change that the zone's file lists.
    days = column_of(moments // _DAY * _DAY).dictionary_encode()
    midnights, day = values_of(days.dictionary), values_of(days.indices)
    first, last = offsets(midnights), offsets(midnights + _DAY)
    found, changes = first[day], (first != last)[day]
    found[changes] = offsets(moments[changes] // 60 * 60)
    return whole + found


def levels(local: NDArray[np.int64], unit: str) -> NDArray[np.int64]:
    """Counted from midnight, Monday or January."""
    if unit == "hour":
        return local // _HOUR % 24
    if unit == "weekday":
        return (local // _DAY + _THURSDAY) % 7
    return (local // _DAY).view("datetime64[D]").astype("datetime64[M]").view(np.int64) % 12


def spans_months(since: float, seconds: NDArray[np.float64]) -> bool:
    return bool((seconds - since >= _DAYS_FOR_MONTHS * _DAY).any())


def fit_cycles(
    column: str, kind: pa.DataType, sample: NDArray[np.float64], earlier: list[Cycle]
) -> list[Cycle]:
    """The cycles that a column can show. Those of an `earlier` model stay, and its rows count towards the span."""
    seen = sample[~np.isnan(sample)]
    if earlier and not len(seen):
        return earlier
    zone, since = (earlier[0].zone, earlier[0].since) if earlier else (zone_of(kind), np.inf)
    since = float(min(since, seen.min() if len(seen) else 0.0))
    shown = {
        "hour": not pa.types.is_date(plain_type(kind)),
        "weekday": not is_time(kind),
        "month": spans_months(since, seen),
    }
    if shown["weekday"] and len(seen) and not (local_seconds(seen, column, zone) % _DAY).any():
        shown["hour"] = False  # Text files give dates as midnights.
    had = {cycle.unit for cycle in earlier}
    return [Cycle(column, unit, zone, since) for unit in shown if shown[unit] or unit in had]
