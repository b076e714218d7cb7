"""One Python value as a number or a time, by the rules that `features.numbers` applies to whole columns."""

import datetime as dt
import decimal
import math
import numbers
import re
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, quoted
from fastsgd.features.cells import SPACE, is_missing

_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
_NUMBER = re.compile(r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)", re.IGNORECASE | re.ASCII)


def refusal(column: Any, value: Any, problem: object) -> DataError:
    shown = quoted(value) if isinstance(value, str) else reprlib.repr(value)
    return DataError(f"Column {quoted(column)}: {shown} {problem}.")


def items(value: Any) -> Sequence[Any] | None:
    """None for a single value."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return value  # type: ignore[return-value]
    return list(value) if isinstance(value, set | frozenset) else None


def number(value: Any, column: Any) -> float | None:
    """None if it is missing. Durations and times of day are seconds."""
    if type(value) is int or type(value) is float:
        found = value
    elif value is None:
        return None
    else:
        found = _other_number(value, column)
    try:
        if math.isfinite(found):
            return float(found)
        if math.isnan(found):
            return None
    except OverflowError:
        pass
    raise refusal(column, value, "is infinite, where a number or a missing value is expected")


def _other_number(value: Any, column: Any) -> Any:
    if isinstance(value, str):
        text = value.strip(SPACE)
        if not text or _NUMBER.fullmatch(text):
            return float(text or "nan")
    elif is_missing(value):
        return math.nan
    elif isinstance(value, np.timedelta64):
        return value / np.timedelta64(1, "s")
    elif isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
        return value
    elif isinstance(value, dt.timedelta):
        return value.total_seconds()
    elif isinstance(value, dt.time):
        return seconds(value)
    raise refusal(column, value, "is not a number")


def moment(value: Any, column: str, time_of_day: bool = False) -> dt.datetime | dt.time | None:
    """None if it is missing. A plain number is refused, as it could count anything from any day."""
    found = value
    if isinstance(value, str):
        if not (text := value.strip(SPACE)):
            return None
        try:
            found = (dt.time if time_of_day and text[2:3] == ":" else dt.datetime).fromisoformat(text)
        except ValueError:
            raise refusal(column, value, 'is not a date in ISO form, such as "2024-01-31T12:30:00"') from None
    elif is_missing(value):
        return None
    elif isinstance(value, np.datetime64):
        found = value.astype("datetime64[us]").item()
    if isinstance(found, dt.datetime) or (time_of_day and isinstance(found, dt.time)):
        return found
    if isinstance(found, dt.date):
        return dt.datetime(found.year, found.month, found.day)
    raise refusal(column, value, "is not a date. Give a date, a datetime or an ISO string")


def seconds(time: dt.datetime | dt.time) -> float:
    """Since 1970 in UTC, which a time without a zone is taken to be in; or since midnight."""
    if isinstance(time, dt.time):
        time = dt.datetime.combine(_EPOCH, time, dt.UTC)
    return ((time if time.tzinfo else time.replace(tzinfo=dt.UTC)) - _EPOCH).total_seconds()


def date_seconds(value: Any, column: str) -> float | None:
    found = moment(value, column)
    return None if found is None else seconds(found)
