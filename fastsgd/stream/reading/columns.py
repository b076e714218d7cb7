"""A dataset's columns, matched across its shards, each with its role."""

import itertools
import operator
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, SettingError, option, quoted
from fastsgd.features.names import Names, names_of, row_indexes
from fastsgd.io.base import Layout, Part
from fastsgd.io.columns import column_of
from fastsgd.io.kinds import kind_of, plain_type
from fastsgd.io.marks import Mark, marked, marks_of
from fastsgd.io.roles import Roles

FEATURE_ROLES = ("numeric", "categorical", "text")
_NOUNS = {"table": "named columns", "matrix": "a matrix", "sparse": "sparse rows", "terms": "VW features"}


class MatchedColumns:
    """Shards are matched by name, or by position where one has no names. A matrix counts as a table."""

    def __init__(self, parts: Sequence[Part], roles: Roles) -> None:
        self._first, self.kind = parts[0], _kind(parts[0].layout())
        self.types: dict[str, dict[pa.DataType, Part]] = {}  # each column's, with the first part that has it
        self.lacking: dict[str, Part] = {}  # the first part without it, for a column that some lack
        self.in_part: list[dict[str, str]] = []  # for each part, its own name for each column
        self._marked: dict[Mark, dict[str, Part]] = {}
        self._inner: set[str] = set()  # the columns that are more than a key in the given path
        shapes = ((part.layout(), marks_of(part.layout().schema)) for part in parts)
        for _, alike in itertools.groupby(zip(shapes, parts, strict=True), operator.itemgetter(0)):
            first, *others = (part for _, part in alike)
            self.in_part += [self._match(first)] * (1 + len(others))
        self.names = Names.of(parts[0], list(self.types))
        self.given: dict[str, str] = {}  # the role of each column for which an option names one
        for role in ("label", "weight", "ignore", *FEATURE_ROLES):
            for name in self._named(roles, role):
                # A label may be called categorical too, which keeps it as it is written.
                both = self.given.setdefault(name, role), role
                if both not in ((role, role), ("label", "categorical")):
                    raise SettingError(
                        f"Column {quoted(name)} is given for both {option(both[0])} and {option(role)}. Choose one."
                    )
        self.listed = self._named(roles, "features")
        for name in self.marked("label"):
            if roles.label is None and not roles.separate_labels:
                self.given[name] = "label"
            elif name not in self.listed:
                self.given.setdefault(name, "ignore")
        if roles.features is not None:
            unlisted = self.types.keys() - {*self.listed, *self.given}
            self.given |= dict.fromkeys(unlisted, "ignore")
        self.asked_for = {*self.listed, *(name for name, role in self.given.items() if role != "ignore")}
        # Unless they are asked for, indexes and structs are no features, and outer keys are not even listed.
        indexes = (*self.marked("row index"), *self.marked("named index"))
        self.indexes = [name for name in dict.fromkeys(indexes) if name not in self.asked_for]
        self.structs = [name for name in self.types if name not in self.asked_for and self._is_struct(name)]
        self.hidden = self.types.keys() - self._inner - self.asked_for
        self.given |= dict.fromkeys(self.hidden, "ignore")

    def marked(self, mark: Mark) -> dict[str, Part]:
        """The columns that have this mark, each with the first part in which it has."""
        return self._marked.get(mark, {})

    def _is_struct(self, name: str) -> bool:
        return any(
            pa.types.is_struct(plain_type(kind)) and kind_of(kind) == "unusable" for kind in self.types[name]
        )

    def _match(self, part: Part) -> dict[str, str]:
        first, layout = self._first, part.layout()
        if _kind(layout) != self.kind:
            raise DataError(
                f"{part.name} holds {_NOUNS[layout.kind]}, but {first.name} holds {_NOUNS[first.layout().kind]}. "
                "Use one kind of data at a time."
            )
        own, known = _types(layout), Names(first.name, list(self.types))
        outer = marked(layout.schema, "outer key")
        placed = [name for name in self.types if name in self._inner]
        inner = [name for name in own if name not in outer]
        if not self.types or self.kind != "table" or (layout.named and first.layout().named):
            matched = {known.find(name) or name: name for name in own}
        elif len(inner) == len(placed):
            matched = dict(zip(placed, inner, strict=True)) | {name: name for name in outer}
        else:
            raise DataError(
                f"{part.name} has {len(inner):,} columns, but {first.name} has {len(placed):,}. "
                "Columns without names are matched by position, so every file needs the same number."
            )
        self.lacking = {name: part for name in self.types if name not in matched} | self.lacking
        for name, actual in matched.items():
            if name not in self.types and part is not first:
                self.lacking[name] = first
            self.types.setdefault(name, {}).setdefault(own[actual], part)
        self._inner.update(name for name, actual in matched.items() if actual not in outer)
        common = {actual: name for name, actual in matched.items()}
        for mark, names in {**marks_of(layout.schema), "row index": row_indexes(layout)}.items():
            for name in filter(common.__contains__, names):
                self._marked.setdefault(mark, {}).setdefault(common[name], part)
        return matched

    def _named(self, roles: Roles, role: str) -> list[str]:
        value = getattr(roles, role)
        columns = value if isinstance(value, tuple) else () if value is None else (value,)
        if columns:
            self.require_table(role)
        return [self.names.get(column, role) for column in columns]

    def require_table(self, role: str) -> None:
        if self.kind != "table":
            raise DataError(f"{self._first.name} has no columns for {option(role)} to name. Leave it out.")

    def with_role(self, role: str) -> str | None:
        return next((name for name, given in self.given.items() if given == role), None)

    def role(self, name: str) -> str:
        """The role given to a column, or else the one that its types imply, which may be "unusable"."""
        if name in self.given or self.kind != "table":
            return self.given.get(name, "ignore")
        kinds = set(map(kind_of, self.types[name]))
        if "unusable" in kinds:
            return "unusable"
        if name in self.marked("text"):
            return "text"
        # A dictionary of numbers is how pandas and Polars mark numbers that are codes.
        words = "strings" in kinds or ("string" in kinds and "number" not in kinds)
        coded = words or any(map(pa.types.is_dictionary, self.types[name]))
        # Other shards of codes may happen to have no leading zero.
        coded |= name in self.marked("codes") and not any(map(pa.types.is_floating, self.types[name]))
        return "categorical" if coded or name in self.marked("categories") else "numeric"


def _kind(layout: Layout) -> str:
    return "table" if layout.kind == "matrix" else layout.kind


def _types(layout: Layout) -> dict[str, pa.DataType]:
    if layout.schema is not None:
        return dict(zip(layout.schema.names, layout.schema.types, strict=True))
    if layout.kind != "matrix":
        return {}
    empty = np.empty(0, layout.dtype)
    return dict.fromkeys(names_of(layout), pa.string() if empty.dtype == object else column_of(empty).type)
