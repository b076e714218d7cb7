"""What one value means, by whichever route it comes. It needs no pyarrow, so `Scorer` and batches share it."""

import contextlib
import datetime as dt
import decimal
import functools
import math
import re
import zoneinfo
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastsgd.core.errors import DataError, quoted
from fastsgd.features.cells import category, cell_text, is_missing
from fastsgd.io.roles import Held

# pyarrow's regular expressions take these patterns too.
NUMBER = r"(?i)^[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf|infinity|nan)$"
FLOAT_MARK = r"[.eE]|^\s*-0\s*$"  # what no integer is written with
ISO_DATE = r"^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?$"
CLOCK = (  # a time of day, or a duration as pandas and Python print it
    r"^(?:(?P<days>-?[0-9]+) days?,? ?\+?)?"
    r"(?:(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?)?$"
)
CLOCK_SECONDS = {"days": 86400, "hours": 3600, "minutes": 60, "seconds": 1}
NO_BREAK_SPACE = "\xa0"  # Spreadsheets and web pages put it where a space was typed.
TRUTHS = {"false": "0", "true": "1"}
_FLAGS = {digit: word for word, digit in TRUTHS.items()}
_MICROSECOND = dt.timedelta(microseconds=1)
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)


def to_seconds(value: Any) -> tuple[float, Held] | None:
    """Count a date from 1970 in UTC, a time of day from midnight, or a duration. Other values give None."""
    if isinstance(value, np.datetime64):
        return int(value.astype("datetime64[us]").view(np.int64)) / 10**6, "date"
    if isinstance(value, dt.timedelta | np.timedelta64):
        return float(value / np.timedelta64(1, "s")), "duration"
    if isinstance(value, dt.time):
        return (dt.datetime.combine(_EPOCH, value, dt.UTC) - _EPOCH).total_seconds(), "time"
    if not isinstance(value, dt.date):
        return None
    time = value if isinstance(value, dt.datetime) else dt.datetime.combine(value, dt.time())
    since = (time if time.tzinfo else time.replace(tzinfo=dt.UTC)) - _EPOCH
    return since // _MICROSECOND / 10**6, "date"


def parse_seconds(text: str, held: Held | None) -> float | None:
    """Read an ISO date, a time of day or a duration, whichever the column held. Other text gives None."""
    if held == "date" and re.match(ISO_DATE, text):
        with contextlib.suppress(ValueError):
            return to_seconds(dt.datetime.fromisoformat(text))[0]  # type: ignore[index]
    if held in ("time", "duration") and text and (clock := re.match(CLOCK, text)):
        return sum(float(clock[name] or 0) * seconds for name, seconds in CLOCK_SECONDS.items())
    return None


def spell_seconds(seconds: float, held: Held | None) -> str:
    """Spell a date, a time of day or a duration as a category, to the microsecond and with no idle zeros."""
    whole = math.floor(seconds)
    microseconds = whole * 10**6 + round((seconds - whole) * 10**6)
    if held == "duration" or abs(microseconds) >= 2**63:
        return str(cell_text(microseconds / 10**6))
    day, clock = str(np.datetime64(microseconds, "us")).rstrip("0").rstrip(".").split("T")
    return clock if held == "time" else day if clock == "00:00:00" else f"{day} {clock}"


def time_zone(name: str | None, column: str) -> dt.tzinfo | None:
    if name is None or name == "UTC":
        return dt.UTC if name else None
    if name[0] in "+-":
        return dt.time.fromisoformat(f"00:00{name}").tzinfo
    try:
        return zoneinfo.ZoneInfo(name)
    except zoneinfo.ZoneInfoNotFoundError as error:
        raise DataError(
            f"Column {quoted(column)} is in the time zone {quoted(name)}, which this machine does not know. "
            "Install the tzdata package."
        ) from error


@dataclass(frozen=True, slots=True)
class Missing:
    """The values that stand for a missing one in a column."""

    texts: frozenset[str] = frozenset()  # tidied, as a category is
    numbers: frozenset[float] = frozenset()  # For a column of dates or times, these are seconds.

    @classmethod
    @functools.lru_cache(maxsize=64)
    def of(cls, na_values: tuple[str, ...], held: Held | None = None) -> "Missing":
        """A number counts as float32 rounds it too, since a column of that type cannot hold it otherwise."""
        texts = {category(text).decode() for text in na_values} - {""}
        if held in ("date", "time", "duration"):
            numbers = {seconds for text in texts if (seconds := parse_seconds(text, held)) is not None}
            return cls(frozenset(texts | {spell_seconds(time, held) for time in numbers}), frozenset(numbers))
        numbers = {float(text) for text in texts if re.match(NUMBER, text) and text[-1] not in "nN"}
        texts |= {str(cell_text(number)) for number in numbers if abs(number) < 2**53}
        numbers |= {float(np.float32(number)) for number in numbers if 1e-38 < abs(number) < 3.4028235e38}
        return cls(frozenset(texts), frozenset(numbers))

    def __contains__(self, value: Any) -> bool:
        if isinstance(value, str | bytes):
            short = bool(self.texts) and len(value) < 1000
            return short and category(value).decode(errors="replace") in self.texts
        if not self.numbers or isinstance(value, bool | np.bool_) or is_missing(value):
            return False
        if (time := to_seconds(value)) is not None:
            return time[0] in self.numbers
        return isinstance(value, int | float | np.number | decimal.Decimal) and float(value) in self.numbers


@dataclass(frozen=True, slots=True)
class Spelling:
    """How a column's values become the text that is hashed. docs/reference/hashing.md specifies it."""

    held: Held | None
    missing: Missing
    rules: int
    uuids_as_text: bool
    width: int  # that zeros pad a code to which comes as a number, or 0

    def spell(self, value: Any) -> str | bytes:
        """Give the value's text, which is yet to be tidied. It raises `TypeError` as `cell_text` does."""
        if self.rules >= 3 and isinstance(value, str):
            value = value.replace(NO_BREAK_SPACE, " ")
        if value in self.missing or is_missing(value):
            return ""
        if self.rules < 3:
            return cell_text(value, self.uuids_as_text)
        if (time := to_seconds(value)) is not None:
            return spell_seconds(*time)
        if isinstance(value, float | np.floating) and self.held == "float32":
            with np.errstate(over="ignore"):
                value = np.float32(value)
        if isinstance(value, decimal.Decimal):
            value = int(value) if value.is_finite() and value == int(value) else float(value)
            return self.spell(value)
        text = cell_text(value, self.uuids_as_text)
        if self.width and not isinstance(value, str | bytes) and text.isdigit():
            return text.zfill(self.width)
        if self.held is None or isinstance(text, bytes):
            return text
        text = category(text).decode()
        if self.held == "flag":
            return _FLAGS.get(text, text)
        if self.held in ("number", "float32"):
            is_float = isinstance(value, str) and re.search(FLOAT_MARK, text) and re.match(NUMBER, text)
            return self.spell(float(text)) if is_float else TRUTHS.get(text, text)
        seconds = parse_seconds(text, self.held)
        return (
            text if seconds is None else "" if seconds in self.missing else spell_seconds(seconds, self.held)
        )
