"""Finding a column by name or position."""

import unicodedata
from collections.abc import Sequence

from fastsgd.errors import DataError, option, quoted, suggestion
from fastsgd.features.spec import Column
from fastsgd.sources.base import Layout, Part
from fastsgd.sources.partitions import stored_names


class Typed(str):
    """A column as typed in a shell: a name if there is such a column, else a position if it is a number."""


def names_of(layout: Layout) -> list[str]:
    if layout.kind == "matrix":
        return [f"c{at}" for at in range(layout.width or 0)]
    return [] if layout.schema is None else list(layout.schema.names)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


class Names:
    """A part's columns. Letter case and surrounding spaces count only where they tell two columns apart.

    Positions count the columns in `placed`, or else all.
    """

    def __init__(self, owner: str, names: Sequence[str], placed: Sequence[str] | None = None) -> None:
        self.owner, self.all, self._placed = owner, list(names), names if placed is None else placed
        self._exact = set(names)
        self._folded: dict[str, str | None] = {}
        for name in names:
            key = _folded(name)
            self._folded[key] = None if key in self._folded else name

    @classmethod
    def of(cls, part: Part, names: Sequence[str] | None = None) -> "Names":
        """`names` may add those of other shards. No position counts them, or the keys of hive folders."""
        layout = part.layout()
        placed = None if layout.schema is None else stored_names(layout.schema)
        return cls(part.name, names_of(layout) if names is None else names, placed)

    def find(self, name: str) -> str | None:
        return str(name) if name in self._exact else self._folded.get(_folded(name))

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
