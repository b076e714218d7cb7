"""A dataset as one table, whatever its formats: its own columns, with labels and weights among them."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.dataset import Dataset
from fastsgd.errors import DataError, SettingError, option, quoted
from fastsgd.features.binding import Use
from fastsgd.features.faults import Faults
from fastsgd.features.kinds import kind_of
from fastsgd.features.names import Names, names_of
from fastsgd.features.numbers import decoded
from fastsgd.reading.budget import Budget
from fastsgd.reading.joined import SeparateValues
from fastsgd.reading.pipeline import in_order
from fastsgd.sources import packed
from fastsgd.sources.base import Chunk, Deferred, Layout, Origin, Part
from fastsgd.sources.columns import batch_of, column_of

_COLUMN_BYTES = 16_000


@dataclass(frozen=True)
class RawRows:
    """One chunk. Bad rows that are to be skipped are still in it, marked in `faults`."""

    part: int
    columns: dict[str, pa.Array]  # of null type, where this part lacks the column
    faults: Faults
    origins: Mapping[str, Origin]  # of the columns that come from files of their own
    rows: int

    def checked(self, name: str, check: Callable[[pa.Array, str | None, Faults], Any]) -> Any:
        """What `check` makes of a column. The faults that it finds name the file that the column came from."""
        own = self.faults.origin
        self.faults.origin = self.origins.get(name, own)
        try:
            return check(self.columns[name], None if name in self.origins else name, self.faults)
        finally:
            self.faults.origin = own

    def good(self) -> pa.RecordBatch:
        batch = batch_of(list(self.columns.values()), list(self.columns), self.rows)
        if self.faults.bad is None:
            return batch
        keep = column_of(~self.faults.bad)
        viewed = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        plain = (each.cast(viewed.get(each.type, each.type)) for each in map(decoded, batch.columns))
        return batch_of(
            [each.filter(keep) for each in plain], list(self.columns), int((~self.faults.bad).sum())
        )


class RawReader:
    """Shards' columns are matched as in training. Sparse rows are the list columns of `sources.packed`.

    `types` has each stored column's type in each part, or None where the part lacks it. `roles` has the role
    of each column for which the dataset names one.
    """

    def __init__(self, data: Dataset, expected: tuple[str, ...] = ()) -> None:
        self.parts, self._skip_bad = data._open(expected), data._skip_bad
        first, more = self.parts[0], len(self.parts) - 1
        self.name = f"{first.name} with the {more:,} after it" if more else first.name
        self.kind = _kind(first.layout())
        self._actual: list[dict[str, str]] = []
        self.types: dict[str, dict[pa.DataType | None, str]] = {}
        for number, part in enumerate(self.parts):
            if number and part.layout() == self.parts[number - 1].layout():
                self._actual.append(self._actual[-1])
            else:
                self._actual.append(self._match(part))
        self.names = Names.of(first, list(self.types))
        self.roles = self._given_roles(data)
        self._apart: dict[str, SeparateValues] = {}
        self.label = self._target("label", data._open_labels(), first.layout().labelled)
        self.weight = self._target("weight", data._open_weights(), self.kind == "terms")
        counts = [block.rows for part in self.parts for block in part.blocks()]
        self.rows = None if None in counts else sum(count or 0 for count in counts)
        if self.rows is not None:
            self._check_lengths(self.rows)

    def _match(self, part: Part) -> dict[str, str]:
        """Add a part's columns to `types`. Gives the part's own name for each."""
        first, layout = self.parts[0], part.layout()
        if _kind(layout) != self.kind:
            raise DataError(
                f"{part.name} is another kind of data than {first.name}. Take one kind at a time."
            )
        own, known = names_of(layout), Names(first.name, list(self.types))
        if part is first or (layout.named and first.layout().named):
            actual = {known.find(name) or name: name for name in own}
        elif len(own) == len(self.types):
            actual = dict(zip(self.types, own, strict=True))
        else:
            raise DataError(
                f"{part.name} has {len(own):,} columns, but {first.name} has {len(self.types):,}. "
                "Columns without names are matched by position, so every file needs the same number."
            )
        kinds = [column_of(np.empty(0, layout.dtype)).type] * len(own) if layout.schema is None else None
        types = dict(zip(own, layout.schema.types if layout.schema is not None else kinds or [], strict=True))
        for name in {**self.types, **actual}:
            found = self.types.setdefault(name, {} if part is first else {None: first.name})
            found.setdefault(types[actual[name]] if name in actual else None, part.name)
        return actual

    def _given_roles(self, data: Dataset) -> dict[str, str]:
        roles: dict[str, str] = {}
        for role in ("label", "weight", "ignore", "numeric", "categorical", "text", "features"):
            value = getattr(data._roles, role)
            if self.kind != "table" and value not in (None, ()):
                raise DataError(f"{self.name} has no columns for {option(role)} to name. Leave it out.")
            for column in value if isinstance(value, tuple) else [] if value is None else [value]:
                name = self.names.get(column, role)
                if roles.setdefault(name, role) != role and role != "features":
                    raise SettingError(
                        f"Column {quoted(name)} is given for both {option(roles[name])} and {option(role)}. Choose one."
                    )
        if data._roles.features is not None:
            roles = dict.fromkeys(self.types, "ignore") | roles
        return {name: role for name, role in roles.items() if role != "features"}

    def _target(self, role: str, apart: list[Any], carried: bool) -> str | None:
        """The column of labels or of weights. One that is not stored as a column gets a free name."""
        name = next((name for name, given in self.roles.items() if given == role), None)
        if name is None and (apart or carried):
            name = role
            while self.names.find(name):
                name += "_"
            self.roles[name] = role
            if apart:
                self._apart[name] = SeparateValues(apart)
        return name

    def role(self, name: str) -> str:
        """What training would make of a column."""
        types = [kind for kind in self.types.get(name, ()) if kind is not None]
        kinds = set(map(kind_of, types))
        if name in self.roles or self.kind != "table":
            return self.roles.get(name, "ignore")
        if "unusable" in kinds:
            return "unusable"
        coded = kinds & {"string", "strings"} or any(map(pa.types.is_dictionary, types))
        return "categorical" if coded else "numeric"

    def use(self, name: str) -> Use:
        """How to read a column of a text file so that it keeps its meaning."""
        role = self.role(name)
        if role == "weight" or self.roles.get(name) == "numeric":
            return "number"
        return "any" if role in ("label", "numeric") else "string"

    def scan(self, budget: Budget, uses: Mapping[str, Use]) -> Generator[RawRows, None, None]:
        """These stored columns in file order, and whatever else the rows have: lists, labels and weights."""
        usual = budget.request()
        # Each column of a chunk costs some Python, so a wide table is read in larger chunks.
        roomy = min(_COLUMN_BYTES * len(uses), budget.memory // (10 * (budget.decoders + 2)))
        usual = dataclasses.replace(usual, chunk_bytes=max(usual.chunk_bytes, roomy))

        def jobs() -> Generator[Callable[[], RawRows], None, None]:
            for number, part in enumerate(self.parts):
                own = self._actual[number]
                wanted = {own[name]: use for name, use in uses.items() if name in own}
                request = dataclasses.replace(usual, columns=wanted, skip_bad=self._skip_bad)
                for block in part.blocks():
                    with contextlib.closing(part.read(block, request)) as chunks:  # type: ignore[type-var]
                        for deferred in chunks:
                            yield functools.partial(self._decode, number, deferred, list(uses))

        first = 0
        with contextlib.closing(in_order(jobs(), budget.decoders)) as found:
            for rows in (rows for rows in found if rows.rows):
                self._check_lengths(first + rows.rows, more=True)
                ranges = np.array([first]), np.array([rows.rows])
                rows.columns.update({name: _array(each.take(*ranges)) for name, each in self._apart.items()})
                origins = {name: Origin(each.name, first) for name, each in self._apart.items()}
                yield dataclasses.replace(rows, origins=origins)
                first += rows.rows
        self._check_lengths(first)

    def _decode(self, number: int, deferred: Deferred, names: list[str]) -> RawRows:
        chunk, own = deferred(), self._actual[number]
        faults = Faults(chunk.origin, self._skip_bad)
        if chunk.bad is not None:
            faults.mark(*chunk.bad)
        stored = _stored(chunk, [own[name] for name in names if name in own])
        columns = {name: stored[own[name]] if name in own else pa.nulls(chunk.rows) for name in names}
        if (lists := chunk.sparse or chunk.terms) is not None:
            columns |= packed.lists_of(lists)
            for name, values in ((self.label, chunk.labels), (self.weight, chunk.weights)):
                if name is not None:
                    absent = pa.nulls(chunk.rows) if name == self.label else np.ones(chunk.rows)
                    columns[name] = _array(absent if values is None else values)
        return RawRows(number, columns, faults, {}, chunk.rows)

    def _check_lengths(self, rows: int, more: bool = False) -> None:
        for name, apart in self._apart.items():
            if apart.rows < rows or (apart.rows > rows and not more):
                raise DataError(
                    f"{self.name} has {f'over {apart.rows:,}' if more else f'{rows:,}'} rows, but {apart.name} "
                    f"has {apart.rows:,} {self.roles[name]}s. Give one a row."
                )


def _kind(layout: Layout) -> str:
    return "table" if layout.kind == "matrix" else layout.kind


def _array(values: Any) -> pa.Array:
    return column_of(values) if isinstance(values, np.ndarray) else values


def _stored(chunk: Chunk, names: list[str]) -> dict[str, pa.Array]:
    if chunk.matrix is not None:
        flat = column_of(chunk.matrix.T[[int(name[1:]) for name in names]].reshape(-1))
        return {name: flat.slice(at * chunk.rows, chunk.rows) for at, name in enumerate(names)}
    if chunk.columns is None:
        return {}
    return dict(zip(chunk.columns.schema.names, chunk.columns.columns, strict=True))
