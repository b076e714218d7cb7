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
from fastsgd.features.values import NUMBER, TRUTHS, Missing, parse_seconds, to_seconds
from fastsgd.io.roles import Held
from fastsgd.io.text.dialect import NO_VALUE

_NOTHING = Missing()


def refusal(column: Any, value: Any, problem: object) -> DataError:
    shown = quoted(value) if isinstance(value, str) else reprlib.repr(value)
    return DataError(f"Column {quoted(column)}: {shown} {problem}.")


def items(value: Any) -> Sequence[Any] | None:
    """None for a single value."""
    if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
        return value  # type: ignore[return-value]
    return list(value) if isinstance(value, set | frozenset) else None


def number(value: Any, column: Any, held: Held | None = None, missing: Missing = _NOTHING) -> float | None:
    """Give None for a missing value. Where the column `held` dates, times or durations, they are seconds."""
    if value is None or (missing.texts and value in missing):
        return None
    found = value if held is None and type(value) in (int, float) else _other_number(value, column, held)
    try:
        if math.isnan(found) or float(found) in missing.numbers:
            return None
        if math.isfinite(found):
            return float(found)
    except OverflowError:
        pass
    raise refusal(column, value, "is infinite, where a number or a missing value is expected")


def _other_number(value: Any, column: Any, held: Held | None) -> Any:
    if held == "date":
        time = moment(value, column)
        return math.nan if time is None else to_seconds(time)[0]  # type: ignore[index]
    if _is_blank(value):
        return math.nan
    if isinstance(value, str):
        text = value.strip(SPACE)
        if (seconds := parse_seconds(text, held)) is not None:
            return seconds
        if held is None and re.match(NUMBER, text := TRUTHS.get(text.lower(), text)):
            return float(text)
    elif (counted := to_seconds(value)) is not None:
        if counted[1] == held or (held is None and counted[1] != "date"):
            return counted[0]
    elif held is None and isinstance(value, numbers.Real | decimal.Decimal | np.bool_):
        return value
    raise refusal(column, value, f"is not a {held}, as in training" if held else "is not a number")


def _is_blank(value: Any) -> bool:
    return value.strip(SPACE).lower() in NO_VALUE if isinstance(value, str) else is_missing(value)


def moment(value: Any, column: str, time_of_day: bool = False) -> dt.datetime | dt.time | None:
    """Give None for a missing value. A plain number is refused, as it could count anything from any day."""
    found = value
    if _is_blank(value):
        return None
    if isinstance(value, str):
        text = value.strip(SPACE)
        try:
            found = (dt.time if time_of_day and text[2:3] == ":" else dt.datetime).fromisoformat(text)
        except ValueError:
            raise refusal(column, value, 'is not a date in ISO form, such as "2024-01-31T12:30:00"') from None
    elif isinstance(value, np.datetime64):
        found = value.astype("datetime64[us]").item()
    if isinstance(found, dt.datetime) or (time_of_day and isinstance(found, dt.time)):
        return found
    if isinstance(found, dt.date):
        return dt.datetime(found.year, found.month, found.day)
    raise refusal(column, value, "is not a date. Give a date, a datetime or an ISO string")
