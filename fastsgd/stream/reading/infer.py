"""The features to train on, from the roles of a dataset's columns."""

import contextlib
import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, SettingError, listing, option, quoted, warn
from fastsgd.features.names import Names
from fastsgd.features.numbers import list_lengths
from fastsgd.features.spec import Features
from fastsgd.io.base import Part, Request
from fastsgd.io.kinds import is_date, is_vector, kind_of, plain_type
from fastsgd.io.roles import Roles
from fastsgd.stream.reading.columns import FEATURE_ROLES, MatchedColumns

_WIDEST_VECTOR = 20_000


def infer(parts: Sequence[Part], roles: Roles) -> Features:
    """The features of these parts. `slots` is set only where the parts declare it."""
    columns = MatchedColumns(parts, roles)
    if columns.kind == "sparse":
        return Features("indexed", slots=max(part.layout().width or 0 for part in parts))
    if columns.kind == "terms":
        return Features("terms")
    for part in parts:
        if (dtype := part.layout().dtype) is not None and dtype.kind not in "biufSUO":
            raise DataError(f"{part.name} holds {dtype} values. Convert them to real numbers.")
    types, given, label = columns.types, columns.given, columns.with_role("label")
    if label is not None and label in columns.listed:
        raise SettingError(
            f"The label {listing([label])} is among the features. Take it out of {option('features')}."
        )
    ordered = dict.fromkeys(types if roles.features is None else [*columns.listed, *given])
    chosen = [name for name in ordered if name not in given or given[name] in FEATURE_ROLES]
    chosen = [name for name in chosen if name not in (*columns.indexes, *columns.structs)]
    if not chosen:
        raise DataError(
            f"{parts[0].name} has no columns left to learn from. It has {listing(types) or 'none'}."
        )
    for name in chosen:
        _check_types(name, types[name])
    uses = {name: columns.role(name) for name in chosen}
    optional = tuple(name for name in chosen if name in columns.lacking)
    for part, group in itertools.groupby(optional, columns.lacking.__getitem__):
        warn(f"{part.name} lacks {listing(group)}, which other shards have. Those values count as missing.")
    return Features(
        "columns",
        named=parts[0].layout().named,
        columns=tuple(name for name in types if name not in columns.hidden),
        label=label,
        weight=columns.with_role("weight"),
        numeric=tuple((name, _length(name, types[name])) for name in chosen if uses[name] == "numeric"),
        categorical=tuple(name for name in chosen if uses[name] == "categorical"),
        text=tuple(name for name in chosen if uses[name] == "text"),
        dates=tuple(name for name in chosen if uses[name] == "numeric" and any(map(is_date, types[name]))),
        optional=optional,
        respelled=tuple(
            name for name in columns.marked("respelled") if uses.get(name) in ("categorical", "text")
        ),
    )


def _check_types(name: str, types: dict[pa.DataType, Part]) -> None:
    for kind, part in types.items():
        if kind_of(kind) == "unusable":
            fields = kind.names if pa.types.is_struct(kind) else ()
            remedy = f"Name a field, such as {quoted(f'{name}.{fields[0]}')}" if fields else "Flatten it"
            raise DataError(
                f"{part.name}, column {quoted(name)} has the type {kind}, which cannot be a feature. "
                f"{remedy}, or leave it out with {option('ignore', [name])}."
            )


def _length(name: str, types: dict[pa.DataType, Part]) -> int | None:
    """How many numbers each row of a list column holds. Every row is held to it when it is read."""
    for kind, part in types.items():
        if kind_of(kind) == "numbers":
            kind = plain_type(kind)
            length = kind.list_size if pa.types.is_fixed_size_list(kind) else _first_length(name, part)
            if is_vector(kind) and length > _WIDEST_VECTOR:
                raise DataError(
                    f"{part.name}, column {quoted(name)} holds vectors of {length:,} numbers, too many to read as "
                    f"dense columns. Save them in Spark's libsvm format, or give {option('ignore', [name])}."
                )
            return int(length)
    return None


def _first_length(name: str, part: Part) -> int:
    if not part.once:
        actual = Names.of(part).find(name) or name
        for block in part.blocks():
            with contextlib.closing(part.read(block, Request({actual: "number"}, skip_bad=True))) as chunks:  # type: ignore[type-var]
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
