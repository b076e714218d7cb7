"""Dates and times in their common spellings, as UTC timestamps."""

import contextlib
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.io.columns import as_mask, strings_of, validity, values_of, with_nulls

TIMESTAMP = pa.timestamp("us", "UTC")

_MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_NAME = rf"(?P<name>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:t|,? +|:)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"(?:[ \x{202f}]?(?P<half>[ap])m)?"
    r" ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)?"
)
# Either order of day and month. Two digits for the year need slashes, or versions would be dates.
_EITHER = (
    r"(?P<day>\d\d?)/(?P<month>\d\d?)/(?P<year>\d{4}|\d\d)",
    r"(?P<day>\d\d?)-(?P<month>\d\d?)-(?P<year>\d{4})",
)
_FIXED = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    rf"{_WEEKDAY}(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?{_NAME}[-/, ]*(?P<year>\d{{4}}|\d\d)",
    rf"{_WEEKDAY}{_NAME} (?P<day>\d\d?)(?:st|nd|rd|th)?,? (?P<year>\d{{4}})",
)
DATE = rf"(?i)^(?:{'|'.join(_FIXED + _EITHER)}){_TIME}$"
OPEN_ORDER = rf"(?i)^(?:{'|'.join(_EITHER)}){_TIME}$"


def parse_dates(cells: pa.Array, day_first: bool | None) -> pa.Array:
    """Timestamps, null where a cell is no date, or has two readings while `day_first` is not known."""
    for iso in (pa.timestamp("us"), TIMESTAMP):
        with contextlib.suppress(pa.ArrowInvalid):
            return cells.cast(iso).cast(TIMESTAMP)
    encoded = cells.dictionary_encode()
    texts = pc.ascii_lower(encoded.dictionary)
    times, done = np.zeros(len(texts), np.int64), np.zeros(len(texts), np.bool_)
    for form in _FIXED + _EITHER:
        if done.all():
            break
        parts = pc.extract_regex(texts, f"^{form}{_TIME}$")
        matched = np.flatnonzero(validity(parts))
        if len(matched):
            times[matched], done[matched] = _microseconds(
                parts.drop_null(), day_first if form in _EITHER else True
            )
    return with_nulls(times, ~done).view(TIMESTAMP).take(encoded.indices)


def written_zones(cells: pa.Array) -> set[str | None]:
    """Find which clocks these dates are on: None for no zone, "UTC", or "offsets" for any other."""
    cells = cells.drop_null()
    zoned = cells.filter(pc.match_substring_regex(cells, r"(?i):\d\d[^+-]*(z|utc|gmt|[+-]\d\d:?(\d\d)?)$"))
    shifted = pc.match_substring_regex(zoned, r"[+-](0[1-9]|[1-9]\d|00:?[1-9])[:\d]*$").true_count
    counts = {None: len(cells) - len(zoned), "UTC": len(zoned) - shifted, "offsets": shifted}
    return {zone for zone, count in counts.items() if count}


def shown_order(cells: pa.Array) -> bool | None:
    """Whether the day comes first, if some cells can be read only one way."""
    cells = cells.filter(pc.match_substring_regex(cells, OPEN_ORDER))
    if not len(cells):
        return None
    as_day, as_month = (parse_dates(cells, order).null_count for order in (True, False))
    return None if as_day == as_month else as_day < as_month


def _microseconds(parts: pa.StructArray, day_first: bool | None) -> tuple[NDArray[np.int64], NDArray[Any]]:
    """Times since 1970 from the groups of a form, and which of them exist."""

    def number(name: str) -> NDArray[np.int64]:
        return values_of(pc.ascii_lpad(parts.field(name), 1, "0").cast(pa.int64()))

    def equals(name: str, text: str) -> NDArray[np.bool_]:
        return as_mask(pc.equal(parts.field(name), strings_of([text])[0]))

    year, day, hour, minute, second = map(number, ("year", "day", "hour", "minute", "second"))
    if "name" in parts.type.names:
        month = values_of(pc.index_in(parts.field("name"), strings_of(_MONTHS))) + 1
    else:
        month = number("month")
    valid = (day == month) | (day > 12) | (month > 12) | (day_first is not None)
    swap = month > 12 if day_first is None else not day_first
    day, month = np.where(swap, month, day), np.where(swap, day, month)
    short = values_of(pc.binary_length(parts.field("year"))) == 2
    year = year + short * np.where(year < 69, 2000, 1900)  # as in POSIX
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1).astype("timedelta64[D]")
    valid &= (month >= 1) & (month <= 12) & (dates.astype("datetime64[M]") == months)
    full_day = equals("half", "")
    valid &= (hour <= np.where(full_day, 23, 12)) & (minute < 60) & (second <= 60)
    hour = np.where(full_day, hour, hour % 12 + 12 * equals("half", "p"))
    offset = (number("hours") * 60 + number("minutes")) * np.where(equals("sign", "-"), -1, 1)
    seconds = ((dates.astype(np.int64) * 24 + hour) * 60 + minute - offset) * 60 + second
    fraction = pc.utf8_slice_codeunits(pc.ascii_rpad(parts.field("fraction"), 6, "0"), 0, 6)
    return seconds * 10**6 + values_of(fraction.cast(pa.int64())), valid
