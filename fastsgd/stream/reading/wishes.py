"""The columns that `cross`, `curves` and `calendar` name, checked against what the data holds."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from fastsgd.core.errors import SettingError, listing, option, quoted
from fastsgd.core.settings import Settings
from fastsgd.features.names import Names
from fastsgd.features.spec import Features
from fastsgd.io.kinds import is_date, is_time, kind_of, zone_of
from fastsgd.io.roles import Column

Types = Mapping[str, Sequence[pa.DataType]]  # of each column, in all the shards


class Wishes(NamedTuple):
    cross: tuple[tuple[str, ...], ...]
    curves: tuple[str, ...]
    auto: bool  # whether those are only the columns that may get a curve
    calendar: Mapping[str, pa.DataType]

    def crossed(self, features: Features) -> list[str]:
        """The numeric columns that are in a cross."""
        return [name for name, _ in features.numeric if any(name in names for names in self.cross)]


def wishes(settings: Settings, features: Features, names: Names, types: Types) -> Wishes:
    """`features` has every column in its plain role, with dates among the numeric ones."""
    numbers = [name for name, length in features.numeric if length is None]

    def named(columns: Sequence[Column] | str, role: str) -> list[str]:
        if isinstance(columns, str):
            return []
        found = [names.get(column, role) for column in columns]
        if unused := [name for name in found if name not in features.used]:
            raise SettingError(
                f"{option(role).rstrip('=')} names {quoted(unused[0])}, which is not one of the features. "
                f"Take it out, or make it one with {option('features')}."
            )
        return found

    def clock(name: str) -> pa.DataType | None:
        kinds = [kind for kind in types.get(name, ()) if is_date(kind) or is_time(kind)]
        return max(kinds, key=lambda kind: zone_of(kind) not in (None, "UTC"), default=None)

    cross = tuple(dict.fromkeys(tuple(named(each, "cross")) for each in settings.cross))
    curves, calendar = named(settings.curves, "curves"), named(settings.calendar, "calendar")
    for name in curves:
        if name not in numbers:
            raise _no_curve(name, features)
    for name in calendar:
        if name not in numbers or clock(name) is None:
            raise _no_calendar(name, features, types)
        if name in curves:
            raise SettingError(
                f"Column {quoted(name)} is given for both {option('curves')} and {option('calendar')}. Choose one."
            )
    if settings.calendar == "auto":
        taken = {*curves, *(name for each in cross for name in each)}
        calendar = [name for name in numbers if name not in taken and clock(name) is not None]
    if settings.curves == "auto":
        curves = [name for name in numbers if name not in calendar]
    for each in cross:
        _check_cross(each, features, numbers, calendar)
    return Wishes(
        cross,
        tuple(dict.fromkeys(curves)),
        settings.curves == "auto",
        {name: clock(name) for name in calendar},
    )


def _no_curve(name: str, features: Features) -> SettingError:
    if name in (*features.categorical, *features.text):
        held = "text" if name in features.text else "categories"
        remedy = (
            f"Leave it out of {option('curves')}, or read it as numbers with {option('numeric', [name])}."
        )
    else:
        held, remedy = "lists", f"Leave it out of {option('curves')}, or give each number a column."
    return SettingError(f"A curve needs one number a row, and column {quoted(name)} holds {held}. {remedy}")


def _no_calendar(name: str, features: Features, types: Types) -> SettingError:
    if any(kind_of(kind) == "string" for kind in types.get(name, ())):
        held, remedy = "text", "Parse it into timestamps first"
    elif name in (*features.categorical, *features.text):
        held, remedy = "categories", f"Take it out of {option('categorical')}"
    else:
        held, remedy = "plain numbers", "Convert it to timestamps, so that its unit and time zone are known"
    return SettingError(
        f"Calendar effects need dates or times, and column {quoted(name)} holds {held}. "
        f"{remedy}, or leave it out of {option('calendar')}."
    )


def _check_cross(names: tuple[str, ...], features: Features, numbers: list[str], calendar: list[str]) -> None:
    others = [name for name in names if name not in (*features.categorical, *features.text)]
    if len(others) > 1:
        raise SettingError(
            f"A cross takes at most one numeric column, and {listing(others)} are numeric. "
            f"Make one categories with {option('categorical', others[-1:])}."
        )
    if others and others[0] in calendar:
        raise SettingError(
            f"Column {quoted(others[0])} gives calendar effects, which cannot be crossed. "
            "Add its hour or weekday as a column of categories, and cross that."
        )
    if others and others[0] not in numbers:
        raise SettingError(
            f"Column {quoted(others[0])} holds lists of numbers, which cannot be crossed. Give each number a column."
        )
