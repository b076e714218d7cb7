"""Finding a column by name or position."""

import re
from collections.abc import Sequence

import pyarrow as pa

from fastsgd.core.errors import DataError, option, quoted, suggestion
from fastsgd.features.cells import folded
from fastsgd.io.base import Layout, Part
from fastsgd.io.marks import marked
from fastsgd.io.partitions import stored_names
from fastsgd.io.roles import Column

_ENDS = 64  # columns at each end of a table, among which an index may be
_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_BLANK_HEADER = re.compile(r"|Unnamed: 0(\.\d+)*")  # as Polars and pandas name it
_FIRST_UNNAMED = re.compile(r"_c0|column_?0+|\.\.\.1")  # as Spark, DuckDB and readr do


class Typed(str):
    """A column as typed in a shell: a name if there is such a column, else a position if it is a number."""


def names_of(layout: Layout) -> list[str]:
    if layout.kind == "matrix":
        return [f"c{at}" for at in range(layout.width or 0)]
    return [] if layout.schema is None else list(layout.schema.names)


def row_indexes(layout: Layout) -> list[str]:
    """The columns that a data frame's nameless index became, whichever tools have handled it since."""
    if layout.schema is None:
        return []
    names, types = layout.schema.names, layout.schema.types
    ends = {*range(len(names))[:_ENDS], *range(len(names))[-_ENDS:]}
    found = [names[at] for at in ends if _INDEX.fullmatch(names[at])]
    found += [
        names[at] for at in ends if _BLANK_HEADER.fullmatch(names[at]) and not pa.types.is_floating(types[at])
    ]
    # These tools number every column that has no name, so a second such name shows a file without a header.
    first = _FIRST_UNNAMED.fullmatch(names[0]) if len(names) > 1 else None
    if first and pa.types.is_integer(types[0]) and not re.fullmatch(r"(_c|column_?|\.\.\.)\d+", names[1]):
        found.append(names[0])
    return [*found, *marked(layout.schema, "row index")]


class Names:
    """A part's columns. Letter case and surrounding spaces count only where they tell two columns apart.

    Positions count the columns in `placed`, or else all. The `hidden` are found by name, but are not among `all`.
    """

    def __init__(
        self,
        owner: str,
        names: Sequence[str],
        placed: Sequence[str] | None = None,
        hidden: Sequence[str] = (),
    ) -> None:
        self.owner, self._placed = owner, names if placed is None else placed
        self.all, self.hidden = [name for name in names if name not in hidden], hidden
        self._exact = set(names)
        self._folded: dict[str, str | None] = {}
        for name in names:
            key = folded(name)
            self._folded[key] = None if key in self._folded else name

    @classmethod
    def of(cls, part: Part, names: Sequence[str] | None = None) -> "Names":
        """`names` may add those of other shards. No position counts them, or the keys of hive folders."""
        layout = part.layout()
        placed = None if layout.schema is None else stored_names(layout.schema)
        return cls(
            part.name,
            names_of(layout) if names is None else names,
            placed,
            marked(layout.schema, "outer key"),
        )

    def find(self, name: str) -> str | None:
        return str(name) if name in self._exact else self._folded.get(folded(name))

    def is_position(self, column: Column | None) -> bool:
        typed = isinstance(column, Typed) and column.removeprefix("-").isdecimal() and not self.find(column)
        return typed or isinstance(column, int)

    def get(self, column: Column, role: str) -> str:
        """The column that an option names, or an error that offers the nearest."""
        if isinstance(column, str):
            if (found := self.find(column)) is not None:
                return found
            if not self.is_position(column):
                raise DataError(
                    f"{self.owner} has no column {quoted(column)} for {option(role).rstrip('=')}. "
                    + suggestion(column, self.all)
                )
        if not -len(self._placed) <= int(column) < len(self._placed):
            raise DataError(
                f"{self.owner} has {len(self._placed):,} columns, so {option(role, int(column))} is out of range. "
                "Positions count from 0, or from -1 at the end."
            )
        return self._placed[int(column)]
