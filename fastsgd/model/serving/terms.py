"""The terms of a margin that come from numbers and times."""

import bisect
import datetime as dt
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastsgd.features.cells import is_missing
from fastsgd.features.effects import Curve
from fastsgd.features.values import Missing
from fastsgd.io.roles import Held
from fastsgd.model.serving.values import items, moment, number, refusal

Row = Mapping[Any, Any]
_NOTHING = Missing()


class Term(ABC):
    """The margin gains `weights[place] * amount` for each of its entries. A term never changes once made."""

    __slots__ = ()

    @abstractmethod
    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        """Append the row's entries."""

    @abstractmethod
    def labels(self, row: Row) -> list[tuple[str, Any]]:
        """Of one of `parts`: a name and a value for each entry, or one for them all."""

    def parts(self) -> "list[Term]":
        """Terms of one column or cross each, which together make this one."""
        return [self]


class Number(NamedTuple):
    column: str
    held: Held | None
    centre: float
    place: int
    missing_place: int
    curve: Curve | None = None
    first_knot: int = 0  # its place
    missing: Missing = _NOTHING


@dataclass(frozen=True, slots=True)
class Numbers(Term):
    """Columns of single numbers, in one loop: a call for each would double their time."""

    each: Sequence[Number]

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for column, held, centre, place, missing_place, curve, first_knot, missing in self.each:
            value = row.get(column)
            if (
                held
                or missing.texts
                or not ((type(value) is float or type(value) is int) and -1e308 < value < 1e308)
            ):
                value = number(value, column, held, missing)
            if value is None:
                places.append(missing_place)
                amounts.append(1.0)
                continue
            if curve is not None:
                knots, inputs = curve.knots, curve.inputs
                low = bisect.bisect_right(knots, value, 1, len(knots) - 1) - 1
                share = (value - knots[low]) / (knots[low + 1] - knots[low])
                share = 0.0 if share < 0 else 1.0 if share > 1 else share
                places += first_knot + low, first_knot + low + 1
                amounts += 1 - share, share
                value = inputs[low] + share * (inputs[low + 1] - inputs[low])
            places.append(place)
            amounts.append(value - centre)

    def parts(self) -> list[Term]:
        return [Numbers([one]) for one in self.each]

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [(one.column, row.get(one.column)) for one in self.each]


@dataclass(frozen=True, slots=True)
class Vector(Term):
    """A column of lists, whose weights lie side by side."""

    column: str
    names: Sequence[str]
    centres: Sequence[float]
    place: int
    missing_place: int
    missing: Missing = _NOTHING

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for at, (name, given) in enumerate(zip(self.names, self._values(row), strict=True)):
            value = number(given, name, None, self.missing)
            places.append(at + (self.missing_place if value is None else self.place))
            amounts.append(1.0 if value is None else value - self.centres[at])

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return list(zip(self.names, self._values(row), strict=True))

    def _values(self, row: Row) -> Sequence[Any]:
        value: Any = row.get(self.column)
        length = len(self.names)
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
    missing: Missing = _NOTHING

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
        if self.missing.texts and value in self.missing:
            return None
        time = moment(value, self.column, time_of_day=self.firsts.keys() == {"hour"})
        if time is None or (self.missing.texts and time in self.missing):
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
