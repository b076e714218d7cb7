"""The columns that a model gains and loses when it is continued on other data."""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa

from fastsgd.core.errors import DataError, listing, option
from fastsgd.core.settings import Settings
from fastsgd.features.names import Names
from fastsgd.features.spec import Features
from fastsgd.io.base import Part
from fastsgd.io.kinds import is_date, is_time
from fastsgd.io.roles import Roles
from fastsgd.stream.reading.columns import FEATURE_ROLES, MatchedColumns
from fastsgd.stream.reading.infer import infer
from fastsgd.stream.reading.wishes import Types


def changed(
    earlier: Features, parts: Sequence[Part], roles: Roles, settings: Settings
) -> tuple[Features, Types]:
    """The model's columns from now on, with no crosses or effects, and their types. They keep the model's names."""
    plain = replace(
        earlier,
        numeric=(*earlier.numeric, *((name, None) for name in earlier.times)),
        cross=(),
        curves=(),
        calendar=(),
        slopes=(),
        slots=0,
    )
    types: dict[str, list[pa.DataType]] = {}
    if all(part.layout().kind in ("table", "matrix") for part in parts):
        columns = match_columns(earlier, parts, roles)
        by_name = earlier.named and all(part.layout().named for part in parts)
        if own := _model_names(earlier, columns, by_name, roles):
            wanted = {name for name in _find_named(settings, columns) if own.get(name) not in earlier.columns}
            plain = _with_changes(plain, parts, roles, columns, own, wanted)
            types = {own[name]: list(kinds) for name, kinds in columns.types.items() if name in own}
    for cycle in earlier.calendar:  # The column may be empty today. One of another kind is refused later.
        if not any(is_date(kind) or is_time(kind) for kind in types.get(cycle.column, ())):
            types[cycle.column] = [pa.timestamp("s", cycle.zone)]
    return plain, types


def find_unmet(earlier: Features, features: Features, parts: Sequence[Part], roles: Roles) -> tuple[str, ...]:
    """Find the columns that the earlier model never met, and that no option names. They are left out."""
    if not (earlier.named and all(part.layout().named and part.layout().kind == "table" for part in parts)):
        return ()
    columns, known = match_columns(earlier, parts, roles), Names("", [*earlier.columns, *features.used])
    settled = {*columns.given, *columns.indexes, *columns.hidden, *columns.structs}
    return tuple(name for name in columns.types if name not in settled and not known.find(name))


def match_columns(earlier: Features, parts: Sequence[Part], roles: Roles) -> MatchedColumns:
    """`ignore` may name a column of the model that the data no longer has."""
    known, present = Names("", earlier.used), Names.of(parts[0])
    gone = [
        column
        for column in roles.ignore
        if isinstance(column, str) and known.find(column) and not present.find(column)
    ]
    return MatchedColumns(
        parts, replace(roles, ignore=tuple(column for column in roles.ignore if column not in gone))
    )


def _find_named(settings: Settings, columns: MatchedColumns) -> list[str]:
    """Find the columns of the data that crosses, curves and calendar effects name."""
    groups = (*settings.cross, settings.curves, settings.calendar)
    given = (column for group in groups if group != "auto" for column in group)
    return [name for column in given if isinstance(column, str) and (name := columns.names.find(column))]


def _model_names(earlier: Features, columns: MatchedColumns, by_name: bool, roles: Roles) -> dict[str, str]:
    """For each column of the data. Empty if they go by position, and do not line up with the model's."""
    if by_name:
        known = Names("", [*earlier.columns, *(name for name in earlier.used if name not in earlier.columns)])
        found = {name: known.find(name) or name for name in columns.types}
        # Of two columns that differ only in letter case, one cannot stand in for the other.
        return {name: name if own in columns.types else own for name, own in found.items()}
    present = [name for name in columns.types if name not in columns.hidden]
    same = len(present) == len(earlier.columns) and roles.separate_labels == (earlier.label is None)
    return dict(zip(present, earlier.columns, strict=True)) if same else {}


def _with_changes(
    plain: Features,
    parts: Sequence[Part],
    roles: Roles,
    columns: MatchedColumns,
    own: dict[str, str],
    wanted: set[str],
) -> Features:
    """A column that the model has met keeps its role, used or not, unless an option names it."""
    had = dict.fromkeys(plain.used, "numeric") | dict.fromkeys(plain.categorical, "categorical")
    had |= dict.fromkeys(plain.text, "text")
    given = {name: role for name, role in columns.given.items() if name in own and name not in columns.hidden}
    dropped = {
        own[name] for name, role in given.items() if role not in ("label", "weight", had.get(own[name]))
    } & had.keys()
    absent = [name for name in had if name not in own.values() and name not in plain.optional]
    listed = {*columns.listed, *wanted}
    asked = [
        name
        for name in own
        if (own[name] in dropped or own[name] not in had)
        and (given.get(name) in FEATURE_ROLES or (name in listed and name not in given))
    ]
    lost, known = {*dropped, *absent}, Names("", list(had))
    if absent and lost == had.keys() and not asked:
        raise DataError(
            f"{parts[0].name} has none of the model's columns: {listing(absent)}. Give it data like its training "
            f"data, or leave out {option('init')}."
        )
    if lost == had.keys() and not asked:
        raise DataError(f"{parts[0].name} has no columns left to learn from. The model has {listing(had)}.")
    ignored = {known.find(column) for column in roles.ignore if isinstance(column, str)}
    if roles.features is None and (absent := [name for name in absent if name not in ignored]):
        raise DataError(
            f"{parts[0].name} lacks {listing(absent)}, which the model in {option('init')} uses. Restore "
            f"{'them' if absent[1:] else 'it'}, or go on without by giving {option('ignore', absent)}."
        )
    weight = next((own[name] for name, role in given.items() if role == "weight"), None)
    weight = weight or (None if plain.weight in map(own.get, given) else plain.weight)
    if not (lost or asked) and weight == plain.weight:
        return plain
    gained, new = asked, Features("columns")
    if gained:
        named = {role: tuple(name for name in gained if given.get(name) == role) for role in FEATURE_ROLES}
        new = infer(parts, Roles(features=tuple(gained), **named))  # type: ignore[arg-type]

    def joined(before: tuple[str, ...], more: tuple[str, ...] | None) -> tuple[str, ...]:
        return (*(name for name in before if name not in lost), *(own[name] for name in more or ()))

    return replace(
        plain,
        columns=tuple(own[name] for name in own if name not in columns.hidden or own[name] in had),
        weight=weight if weight in own.values() else None,
        numeric=(
            *(each for each in plain.numeric if each[0] not in lost),
            *((own[name], length) for name, length in new.numeric),
        ),
        categorical=joined(plain.categorical, new.categorical),
        text=joined(plain.text, new.text),
        dates=joined(plain.dates, new.dates),
        optional=joined(plain.optional, new.optional),
        respelled=None if plain.respelled is None else joined(plain.respelled, new.respelled),
    )
