"""The terms of a margin that come from numbers and times."""

import bisect
import datetime as dt
import zoneinfo
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fastsgd.errors import DataError, quoted
from fastsgd.features.cells import is_missing
from fastsgd.features.effects import Curve
from fastsgd.serving.values import date_seconds, items, moment, number, refusal

Row = Mapping[Any, Any]


class Term(ABC):
    """The margin gains `weights[place] * amount` for each of its entries. A term never changes once made."""

    __slots__ = ()

    @abstractmethod
    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        """Append the row's entries."""

    @abstractmethod
    def labels(self, row: Row) -> list[tuple[str, Any]]:
        """A name and a value for each entry, or one for them all."""


@dataclass(frozen=True, slots=True)
class Number(Term):
    column: str
    is_date: bool
    centre: float
    place: int
    missing_place: int
    curve: Curve | None = None
    first_knot: int = 0  # its place

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        value = (date_seconds if self.is_date else number)(row.get(self.column), self.column)
        if value is None:
            places.append(self.missing_place)
            amounts.append(1.0)
            return
        if self.curve is not None:
            below, share, value = _on_curve(self.curve, value)
            places += self.first_knot + below, self.first_knot + below + 1
            amounts += 1 - share, share
        places.append(self.place)
        amounts.append(value - self.centre)

    def input(self, row: Row) -> float | None:
        """What its own weight multiplies, before centring."""
        value = (date_seconds if self.is_date else number)(row.get(self.column), self.column)
        return value if value is None or self.curve is None else _on_curve(self.curve, value)[2]

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [(self.column, row.get(self.column))]


def _on_curve(curve: Curve, value: float) -> tuple[int, float, float]:
    """The knot below a value, the value's share of the way to the next, and the input there."""
    knots, inputs = curve.knots, curve.inputs
    below = bisect.bisect_right(knots, value, 1, len(knots) - 1) - 1
    share = (value - knots[below]) / (knots[below + 1] - knots[below])
    share = 0.0 if share < 0 else 1.0 if share > 1 else share
    return below, share, inputs[below] + share * (inputs[below + 1] - inputs[below])


@dataclass(frozen=True, slots=True)
class Numbers(Term):
    """A column of lists, whose weights lie side by side."""

    column: str
    names: Sequence[str]
    centres: Sequence[float]
    place: int
    missing_place: int

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for at, value in enumerate(map(number, self._values(row), self.names)):
            places.append(at + (self.missing_place if value is None else self.place))
            amounts.append(1.0 if value is None else value - self.centres[at])

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return list(zip(self.names, self._values(row), strict=True))

    def _values(self, row: Row) -> Sequence[Any]:
        value, length = row.get(self.column), len(self.names)
        values = value.tolist() if hasattr(value, "tolist") else value
        if isinstance(values, list | tuple) and len(values) == length:
            return values
        if items(value) is None and is_missing(value):
            return [None] * length
        raise refusal(self.column, value, f"is not a list of {length:,} numbers")


@dataclass(frozen=True, slots=True)
class Calendar(Term):
    """All the cycles of one column."""

    column: str
    zone: dt.tzinfo | None
    firsts: Mapping[str, int]  # by unit, the place of its first level

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        if (time := self._local(row)) is None:
            return
        for unit, first in self.firsts.items():
            places.append(
                first
                + (time.hour if unit == "hour" else time.weekday() if unit == "weekday" else time.month - 1)
            )
            amounts.append(1.0)

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [(self.column, row.get(self.column))]

    def _local(self, row: Row) -> Any:
        value = row.get(self.column)
        time = moment(value, self.column, time_of_day=self.firsts.keys() == {"hour"})
        if time is None:
            return None
        if self.zone is None and time.utcoffset():
            raise refusal(self.column, value, "has a time zone, and the training data had none. Leave it out")
        if isinstance(time, dt.datetime) and time.tzinfo and self.zone:
            return time.astimezone(self.zone)
        if self.zone not in (None, dt.UTC):
            raise refusal(
                self.column, value, f"has no time zone, and the training data was in {self.zone}. Give one"
            )
        return time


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
