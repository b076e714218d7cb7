"""One file of a Delta table, with the table's columns and without its deleted rows."""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds

from fastsgd.core.errors import DataError
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Part, Request
from fastsgd.io.columns import as_mask, batch_of, column_of
from fastsgd.io.datasets import FragmentPart
from fastsgd.io.delta.log import Entry
from fastsgd.io.files import File
from fastsgd.io.parquet import ParquetPart


def delta_part(file: File) -> Part:
    entry: Entry = file.entry
    stored: Any = _Current(file, entry) if entry.stored_as or entry.kept is not None else ParquetPart(file)
    keys = [ds.field(key) == value for key, value in entry.keys.items() if value is not None]
    return FragmentPart(stored, entry.schema, functools.reduce(operator.and_, keys, ds.scalar(True)), None)


class _Current(Part):
    """The stored columns that the table still has, under their present names, and the rows that remain."""

    def __init__(self, file: File, entry: Entry) -> None:
        self.name, self.file, self._inner, self._kept = file.name, file, ParquetPart(file), entry.kept
        schema: Any = self._inner.layout().schema
        stored_as, names = entry.stored_as or {name: name for name in schema.names}, set(schema.names)
        self._stored_as = {name: stored for name, stored in stored_as.items() if stored in names}
        if not self._stored_as:
            raise DataError(
                f"{self.name} names its columns unlike its Delta table. Export the rows to Parquet."
            )
        self._schema = pa.schema(
            schema.field(stored).with_name(name) for name, stored in self._stored_as.items()
        )

    def layout(self) -> Layout:
        return Layout("table", self._schema)

    def blocks(self) -> list[Block]:
        blocks = self._inner.blocks()
        return blocks if self._kept is None else [block._replace(rows=None) for block in blocks]

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        uses = dict.fromkeys(self._stored_as, "any") if request.columns is None else request.columns
        stored: Any = {self._stored_as[name]: use for name, use in uses.items()}
        chunks: Any = self._inner.read(block, dataclasses.replace(request, columns=stored))
        with contextlib.closing(chunks):
            for deferred in chunks:
                yield functools.partial(self._finish, deferred, list(uses))

    def _finish(self, deferred: Deferred, names: list[str]) -> Chunk:
        chunk: Any = deferred()
        arrays = [chunk.columns[self._stored_as[name]] for name in names]
        if self._kept is None:
            return dataclasses.replace(chunk, columns=batch_of(arrays, names, chunk.rows))
        kept, marks = np.ones(chunk.rows, np.bool_), self._kept[chunk.origin.first :][: chunk.rows]
        kept[: len(marks)] = as_mask(marks)
        rows = np.flatnonzero(kept)
        columns = batch_of([array.take(column_of(rows)) for array in arrays], names, len(rows))
        return Chunk(len(rows), dataclasses.replace(chunk.origin, offsets=rows), columns=columns)
