"""Choosing each column's role for training, from the user's options and the types in every shard."""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fastsgd.errors import DataError, SettingError, listing, option, quoted, warn
from fastsgd.features.kinds import Kind, is_date, kind_of, plain_type
from fastsgd.features.names import Names, names_of
from fastsgd.features.numbers import list_lengths
from fastsgd.features.spec import Column, Features, Roles
from fastsgd.sources.base import Part, Request

_NOUNS = {"table": "named columns", "matrix": "a matrix", "sparse": "sparse rows", "terms": "VW features"}


def infer(parts: Sequence[Part], roles: Roles, cross: Sequence[tuple[Column, Column]] = ()) -> Features:
    """The features of these parts. `slots` is set only where the parts declare it."""
    first = parts[0].layout()
    for part in parts[1:]:
        layout = part.layout()
        if layout.kind != first.kind and {layout.kind, first.kind} != {"table", "matrix"}:
            raise DataError(
                f"{part.name} holds {_NOUNS[layout.kind]}, but {parts[0].name} holds {_NOUNS[first.kind]}. "
                "Train on one kind of data at a time."
            )
    if first.kind in ("table", "matrix"):
        return _infer_columns(parts, roles, cross)
    for name in ("label", "weight", "features", "ignore", "numeric", "categorical", "text"):
        if getattr(roles, name) not in (None, ()):
            raise DataError(f"{parts[0].name} has no columns for {option(name)} to name. Leave it out.")
    if cross:
        raise DataError(f"{parts[0].name} has no columns for {option('cross')} to name. Leave it out.")
    if first.kind == "sparse":
        return Features("indexed", slots=max(part.layout().width or 0 for part in parts))
    return Features("terms")


def _types(part: Part) -> dict[str, pa.DataType]:
    layout = part.layout()
    if layout.schema is not None:
        return dict(zip(layout.schema.names, layout.schema.types, strict=True))
    assert layout.dtype is not None
    if layout.dtype.kind not in "biufSUO":
        raise DataError(f"{part.name} holds {layout.dtype} values. Convert them to real numbers.")
    return dict.fromkeys(names_of(layout), pa.float64() if layout.dtype.kind in "biuf" else pa.string())


def _union(parts: Sequence[Part]) -> tuple[dict[str, dict[pa.DataType, Part]], dict[str, Part]]:
    """Each column's types, each with a part that has it; and a part that lacks it, for those some lack."""
    columns: dict[str, dict[pa.DataType, Part]] = {}
    lacking: dict[str, Part] = {}
    first, previous = parts[0], None
    for part in parts:
        if (types := _types(part)) == previous:
            continue
        previous, known = types, Names(first.name, list(columns))
        if not (part.layout().named and first.layout().named) and columns:
            if len(types) != len(columns):
                raise DataError(
                    f"{part.name} has {len(types):,} columns, but {first.name} has {len(columns):,}. "
                    "Columns without names are matched by position, so every file needs the same number."
                )
            types = dict(zip(columns, types.values(), strict=True))
        types = {known.find(name) or name: kind for name, kind in types.items()}
        lacking |= {name: part for name in columns if name not in types and name not in lacking}
        for name, kind in types.items():
            if name not in columns and part is not first:
                lacking[name] = first
            columns.setdefault(name, {}).setdefault(kind, part)
    return columns, lacking


def _infer_columns(parts: Sequence[Part], roles: Roles, cross: Sequence[tuple[Column, Column]]) -> Features:
    columns, lacking = _union(parts)
    names = Names.of(parts[0], list(columns))
    given: dict[str, str] = {}
    for role in ("label", "weight", "ignore", "numeric", "categorical", "text"):
        value = getattr(roles, role)
        for column in value if isinstance(value, tuple) else [] if value is None else [value]:
            name = names.get(column, role)
            if given.setdefault(name, role) != role and (given[name], role) != ("label", "categorical"):
                raise SettingError(
                    f"Column {quoted(name)} is given for both {option(given[name])} and {option(role)}. Choose one."
                )
    chosen = list(columns)
    if roles.features is not None:
        chosen = list(dict.fromkeys(names.get(column, "features") for column in roles.features))
        if leaked := [name for name in chosen if given.get(name) == "label"]:
            raise SettingError(
                f"The label {listing(leaked)} is among the features. Take it out of {option('features')}."
            )
        chosen += [name for name, role in given.items() if role in ("numeric", "categorical", "text")]
    chosen = [name for name in dict.fromkeys(chosen) if given.get(name) not in ("label", "weight", "ignore")]
    if not chosen:
        raise DataError(
            f"{parts[0].name} has no columns left to learn from. It has {listing(columns) or 'none'}."
        )

    uses = {name: _use(name, columns[name], given.get(name)) for name in chosen}
    optional = tuple(name for name in chosen if name in lacking)
    for part, group in itertools.groupby(optional, lacking.get):
        assert part is not None
        warn(f"{part.name} lacks {listing(group)}, which other shards have. Those values count as missing.")
    pairs = tuple(dict.fromkeys((names.get(a, "cross"), names.get(b, "cross")) for a, b in cross))
    for name in itertools.chain(*pairs):
        if uses.get(name) not in ("categorical", "text"):
            raise SettingError(
                f"Only categories and text can be crossed, and column {quoted(name)} is neither. "
                f"Make it categories with {option('categorical', [name])}."
            )
    return Features(
        "columns",
        named=parts[0].layout().named,
        columns=tuple(columns),
        label=next((name for name, role in given.items() if role == "label"), None),
        weight=next((name for name, role in given.items() if role == "weight"), None),
        numeric=tuple((name, _length(name, columns[name])) for name in chosen if uses[name] == "numeric"),
        categorical=tuple(name for name in chosen if uses[name] == "categorical"),
        text=tuple(name for name in chosen if uses[name] == "text"),
        cross=pairs,
        dates=tuple(name for name in chosen if uses[name] == "numeric" and any(map(is_date, columns[name]))),
        optional=optional,
    )


def _use(name: str, types: dict[pa.DataType, Part], given: str | None) -> str:
    kinds: dict[Kind, Part] = {}
    for kind, part in types.items():
        if kind_of(kind) == "unusable":
            raise DataError(
                f"{part.name}, column {quoted(name)} has the type {kind}, which cannot be a feature. "
                f"Flatten it, or leave it out with {option('ignore', [name])}."
            )
        kinds.setdefault(kind_of(kind), part)
    if given is not None:
        return given
    strings = kinds.get("string") or kinds.get("strings")
    numbers = kinds.get("number") or kinds.get("numbers")
    if strings and numbers:
        warn(
            f"Column {quoted(name)} holds numbers in {numbers.name} but text in {strings.name}, so it is read as "
            f"categories. Say which it is with {option('categorical', [name])} or {option('numeric', [name])}."
        )
    # A dictionary of numbers is how pandas and Polars mark numbers that are codes.
    coded = any(pa.types.is_dictionary(kind) for kind in types)
    return "categorical" if strings or coded else "numeric"


def _length(name: str, types: dict[pa.DataType, Part]) -> int | None:
    """How many numbers each row of a list column holds. Every row is held to it when it is read."""
    for kind, part in types.items():
        if kind_of(kind) == "numbers":
            kind = plain_type(kind)
            return kind.list_size if pa.types.is_fixed_size_list(kind) else _first_length(name, part)
    return None


def _first_length(name: str, part: Part) -> int:
    if not part.once:
        actual = Names.of(part).find(name) or name
        for block in part.blocks():
            with contextlib.closing(part.read(block, Request({actual: "number"}))) as chunks:  # type: ignore[type-var]
                for deferred in chunks:
                    columns = deferred().columns
                    assert columns is not None
                    lengths = list_lengths(columns.column(actual))
                    if (filled := np.flatnonzero(lengths > 0)).size:
                        return int(lengths[filled[0]])
    raise DataError(
        f"{part.name}, column {quoted(name)} holds lists of no known length. "
        f"Cast it to a fixed-size list, or leave it out with {option('ignore', [name])}."
    )
