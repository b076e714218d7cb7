"""Finding a column by name or position."""

import unicodedata
from collections.abc import Sequence

from fastsgd.errors import DataError, option, quoted, suggestion
from fastsgd.features.spec import Column
from fastsgd.sources.base import Layout


class Typed(str):
    """A column as typed in a shell: a name if there is such a column, else a position if it is a number."""


def names_of(layout: Layout) -> list[str]:
    if layout.kind == "matrix":
        return [f"c{at}" for at in range(layout.width or 0)]
    return [] if layout.schema is None else list(layout.schema.names)


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


class Names:
    """A part's columns. Letter case and surrounding spaces count only where they tell two columns apart."""

    def __init__(self, owner: str, names: Sequence[str]) -> None:
        self.owner, self.all = owner, list(names)
        self._exact = set(names)
        self._folded: dict[str, str | None] = {}
        for name in names:
            key = _folded(name)
            self._folded[key] = None if key in self._folded else name

    def find(self, name: str) -> str | None:
        return str(name) if name in self._exact else self._folded.get(_folded(name))

    def get(self, column: Column, role: str) -> str:
        """The column that an option names, or an error that offers the nearest."""
        if isinstance(column, str):
            if (found := self.find(column)) is not None:
                return found
            if not (isinstance(column, Typed) and column.removeprefix("-").isdecimal()):
                raise DataError(
                    f"{self.owner} has no column {quoted(column)} for {option(role).rstrip('=')}. "
                    + suggestion(column, self.all)
                )
        if not -len(self.all) <= int(column) < len(self.all):
            raise DataError(
                f"{self.owner} has {len(self.all):,} columns, so {option(role, int(column))} is out of range. "
                "Positions count from 0, or from -1 at the end."
            )
        return self.all[int(column)]
