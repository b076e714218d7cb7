"""A dataset as one table, whatever its formats: its own columns, with labels and weights among them."""

import contextlib
import functools
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError
from fastsgd.features.binding import label_use
from fastsgd.features.conform import drop_missing, drop_missing_numbers
from fastsgd.features.faults import RowFaults
from fastsgd.features.numbers import decoded
from fastsgd.features.values import Missing
from fastsgd.io import packed
from fastsgd.io.base import Chunk, Origin, Request, Use
from fastsgd.io.columns import batch_of, column_of
from fastsgd.io.dataset import Dataset
from fastsgd.io.kinds import held_by_type
from fastsgd.io.spelling import map_values
from fastsgd.render.progress import Progress
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.columns import MatchedColumns
from fastsgd.stream.reading.separate import SeparateValues, as_column
from fastsgd.stream.reading.shards import BlockRef, Shards

_COLUMN_BYTES = 16_000


@dataclass(frozen=True)
class TableChunk:
    """One chunk. Bad rows that are to be skipped are still in it, marked in `faults`."""

    part: int
    rows: int
    columns: dict[str, pa.Array]  # of null type, where this part lacks the column
    faults: RowFaults
    origins: dict[str, Origin] = field(default_factory=dict)  # of separate labels and weights

    def checked(self, name: str, check: Callable[[pa.Array, str | None, RowFaults], Any]) -> Any:
        """What `check` makes of a column. The faults that it finds name the file that the column came from."""
        with self.faults.located(self.origins.get(name, self.faults.origin)):
            return check(self.columns[name], None if name in self.origins else name, self.faults)

    def good(self) -> pa.RecordBatch:
        batch = batch_of(list(self.columns.values()), list(self.columns), self.rows)
        if self.faults.bad is None:
            return batch
        keep = column_of(~self.faults.bad)
        viewed = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
        plain = (values.cast(viewed.get(values.type, values.type)) for values in map(decoded, batch.columns))
        return batch_of(
            [values.filter(keep) for values in plain], list(self.columns), self.rows - self.faults.count
        )


class TableReader(Shards):
    """Sparse rows are the list columns of `io.packed`. `expected` names help to find a text file's header."""

    def __init__(self, data: Dataset, expected: tuple[str, ...] = ()) -> None:
        parts = data._open(expected)
        self.columns = MatchedColumns(parts, data._roles)
        super().__init__(data, parts, labelled=True)
        self._separate: dict[str, SeparateValues] = {}
        self.label = self._target("label", self._labels, parts[0].layout().labelled)
        weighted = self.columns.kind == "terms" or any(part.layout().weighted for part in parts)
        self.weight = self._target("weight", self._weights, weighted)
        self._label_use = label_use(data._roles, self.columns.names, self.label)
        self._na_values = tuple(data._dialect.na_values or ())
        self.skipped = 0
        self._first_skipped: str | None = None

    def _target(self, role: str, separate: SeparateValues | None, carried: bool) -> str | None:
        """The column of labels or of weights. One that is not stored as a column gets a free name."""
        name = self.columns.with_role(role)
        if name is None and (separate or carried):
            name = role
            while self.columns.names.find(name):
                name += "_"
            self.columns.given[name] = role
            if separate:
                self._separate[name] = separate
        return name

    def use(self, name: str) -> Use:
        """How to read a column of a text file so that it keeps its meaning."""
        if self.columns.given.get(name) in ("weight", "numeric"):
            return "number"
        if name == self.label:
            return self._label_use
        return "any" if self.columns.role(name) == "numeric" else "string"

    def scan(
        self, budget: Budget, uses: Mapping[str, Use], progress: Progress, stage: str
    ) -> Generator[TableChunk, None, None]:
        """These stored columns in file order, and whatever else the rows have: lists, labels and weights.

        `skipped` counts the bad rows, with those that the caller flags before it takes the next chunk.
        """
        usual = budget.request()
        # Each column of a chunk costs some Python, so a wide table is read in larger chunks.
        size = max(
            usual.chunk_bytes, min(_COLUMN_BYTES * len(uses), budget.memory // (10 * (budget.decoders + 2)))
        )

        whole = len(uses) >= sum(self.columns.given.get(name) != "ignore" for name in self.columns.types)

        def request(part: int) -> Request:
            own = self.columns.in_part[part]
            wanted = {own[name]: use for name, use in uses.items() if name in own}
            return replace(
                usual, chunk_bytes=size, columns=wanted, skip_bad=self.skip_bad, every_column=whole
            )

        progress.stage(stage, self.rows)
        with contextlib.closing(
            self._scan(budget, request, functools.partial(self._table, list(uses)))
        ) as scan:
            for first, table in scan:
                for name, values in self._separate.items():
                    table.columns[name] = as_column(values.take(np.array([first]), np.array([table.rows])))
                    table.origins[name] = Origin(values.name, first)
                yield table
                self.skipped += table.faults.count
                self._first_skipped = self._first_skipped or table.faults.first
                progress.advance(table.rows)

    def _table(self, names: list[str], ref: BlockRef, chunk: Chunk) -> TableChunk:
        own = self.columns.in_part[ref.part]
        stored = _stored(chunk, [own[name] for name in names if name in own])
        if self._na_values:
            chunk = drop_missing_numbers(
                replace(chunk, matrix=None), Missing.of(self._na_values), dense=False
            )
            for actual, column in stored.items():
                missing = Missing.of(self._na_values, held_by_type(column.type))
                stored[actual] = map_values(column, functools.partial(drop_missing, missing))
        columns = {name: stored[own[name]] if name in own else pa.nulls(chunk.rows) for name in names}
        if (lists := chunk.sparse or chunk.terms) is not None:
            columns |= packed.lists_of(lists)
        if lists is not None or chunk.labels is not None:
            for name, values in ((self.label, chunk.labels), (self.weight, chunk.weights)):
                if name is not None and name not in columns:
                    absent = pa.nulls(chunk.rows) if name == self.label else np.ones(chunk.rows)
                    columns[name] = as_column(absent if values is None else values)
        return TableChunk(ref.part, chunk.rows, columns, self._faults(chunk))

    @property
    def skipped_note(self) -> str:
        return f"{self.skipped:,} bad rows were skipped. The first: {self._first_skipped}"

    def no_rows(self, purpose: str = "") -> DataError:
        skipped = f" All were skipped; the first: {self._first_skipped}" if self.skipped else ""
        return DataError(f"{self.name} has no rows{purpose}.{skipped}")


def _stored(chunk: Chunk, names: list[str]) -> dict[str, pa.Array]:
    if chunk.matrix is not None:
        flat = column_of(chunk.matrix.T[[int(name[1:]) for name in names]].reshape(-1))
        return {name: flat.slice(at * chunk.rows, chunk.rows) for at, name in enumerate(names)}
    if chunk.columns is None:
        return {}
    return dict(zip(chunk.columns.schema.names, chunk.columns.columns, strict=True))
