"""The conversion pass: every column in a plain type that keeps its meaning."""

import contextlib
import os
from collections.abc import Generator, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.app.conversion.shuffle import Shuffler
from fastsgd.core.errors import DataError, StorageError, listing, option, warn
from fastsgd.core.resources import Resources, format_bytes
from fastsgd.core.scratch import free_bytes, temp_folder
from fastsgd.features.classes import object_to_none
from fastsgd.features.labels import LabelEncoder, encode_weights
from fastsgd.features.numbers import as_floats, decoded
from fastsgd.features.tokens import _as_text
from fastsgd.io.columns import column_of
from fastsgd.io.dataset import Dataset
from fastsgd.io.kinds import is_string, kind_of
from fastsgd.io.marks import with_marks
from fastsgd.io.spelling import innermost, map_values, spell_durations
from fastsgd.io.widening import as_plain, plain
from fastsgd.model.writers.tables import write_batches
from fastsgd.render.progress import Progress
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.tables import TableChunk, TableReader

_MOST_HELD = 256_000_000  # A permutation of more is slower, as it misses the processor's caches.


def convert(data: Dataset, path: str, kind: str, resources: Resources, seed: int | None) -> dict[str, Any]:
    """Write `data` as "arrow", "parquet" or "jsonl", shuffled if there is a `seed`. Gives the counts."""
    conversion = _Conversion(data, resources, path, kind, seed is not None)
    with (
        Progress(resources.progress) as progress,
        contextlib.closing(conversion.batches(progress)) as batches,
    ):
        ordered = batches if seed is None else conversion.shuffled(batches, seed, progress)
        with contextlib.closing(ordered):
            rows = write_batches(path, kind, ordered, conversion.marks(), resources)
    if conversion.reader.skipped:
        warn(conversion.reader.skipped_note)
    targets = {"label": conversion.reader.label, "weight": conversion.reader.weight}
    return {"rows": rows, "skipped_rows": conversion.reader.skipped, "columns": conversion.columns, **targets}


class _Conversion:
    def __init__(self, data: Dataset, resources: Resources, path: str, kind: str, shuffle: bool) -> None:
        self.reader, self._resources, self._given = TableReader(data), resources, data._roles
        self._path, self._kind, self._shuffle = path, kind, shuffle
        self._room = min(resources.memory // 5, _MOST_HELD)
        # A libsvm or VW file may be one to score, so its labels may be absent.
        named = data._roles.label is not None or data._roles.separate_labels
        self._encoder = LabelEncoder(object_to_none) if named else None
        self._roles = {name: self.reader.columns.role(name) for name in self.reader.columns.types}
        self._plain_schema = pa.schema([])
        self.columns: list[str] = []
        self.rows = 0

    def marks(self) -> pa.Schema:
        """An index is written too, and stays known as one."""
        columns = self.reader.columns
        return with_marks(
            pa.schema([]),
            {mark: columns.marked(mark) for mark in ("row index", "named index", "label", "text", "offsets")},
        )

    def batches(self, progress: Progress) -> Generator[pa.RecordBatch, None, None]:
        reader, columns, budget = self.reader, self.reader.columns, Budget.of(self._resources)
        uses = {name: reader.use(name) for name in columns.types if columns.given.get(name) != "ignore"}
        if self._given.features is None:  # A hidden index counts as ignored, though no option says so.
            uses |= {
                name: "any" for name in columns.indexes if name in columns.hidden - {*self._given.ignore}
            }
        uses |= {name: "converted" for name, use in uses.items() if use == "any" and name != reader.label}
        if columns.kind == "table" and not uses:
            raise DataError(f"{reader.name} has no columns left to write. It has {listing(columns.types)}.")
        if columns.kind != "table" and self._kind == "jsonl":
            raise DataError(
                f"{reader.name} holds sparse rows, which JSON Lines cannot. Write Parquet instead."
            )
        if lacking := [name for name in uses if name in columns.lacking]:
            warn(f"Some shards lack {listing(lacking)}. Those values are written as missing.")
        if self._kind == "jsonl" and (
            named := [name for name in columns.marked("named index") if name in uses]
        ):
            warn(f"JSON Lines cannot mark an index. To train on the result, give {option('ignore', named)}.")
        stage = "Reading" if self._shuffle else "Converting"
        with contextlib.closing(reader.scan(budget, uses, progress, stage)) as scan:
            for table in scan:
                for batch in _slices(self._checked(table), budget.request().chunk_bytes):
                    batch = self._plain(batch)
                    if not self.rows:
                        self.columns = batch.schema.names
                        self._check_room(batch)
                    self.rows += batch.num_rows
                    yield batch
        if not self.rows:
            raise reader.no_rows(" to convert")

    def shuffled(
        self, batches: Iterator[pa.RecordBatch], seed: int, progress: Progress
    ) -> Generator[pa.RecordBatch, None, None]:
        with contextlib.closing(
            Shuffler(self._room, seed, self._resources.temp_dir).shuffled(batches)
        ) as out:
            for number, batch in enumerate(out):
                if not number:
                    progress.stage("Writing", self.rows)
                yield batch
                progress.advance(batch.num_rows)

    def _checked(self, table: TableChunk) -> pa.RecordBatch:
        """The good rows. Faults are found now, while a message can still name the line."""
        reader = self.reader
        if self._encoder is not None and reader.label is not None:
            table.checked(reader.label, self._encoder.encode)
        if reader.weight is not None:
            table.checked(reader.weight, encode_weights)
        for name, role in reader.columns.given.items():
            if role == "numeric" and kind_of(table.columns[name].type) == "string":
                table.columns[name] = column_of(as_floats(table.columns[name], name, table.faults))
        return table.good()

    def _plain(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Numbers that are categories become text, which hashes alike and needs no option to say so."""
        if batch.schema == self._plain_schema:
            return batch
        names, columns = batch.schema.names, []
        for name, column in zip(names, map(decoded, batch.columns), strict=True):
            if self._roles.get(name) == "categorical" and kind_of(innermost(column.type)) == "number":
                column = map_values(column, lambda values: _as_text(spell_durations(values)))
            columns.append(as_plain(column))
        batch = pa.RecordBatch.from_arrays(columns, names)
        self._plain_schema = batch.schema
        return batch

    def _check_room(self, first: pa.RecordBatch) -> None:
        """Refuse at the start what plainly cannot fit. Text is taken to halve at best."""
        size = sum(part.file.size for part in self.reader.parts if part.file is not None) // 2
        if self.reader.rows is not None:
            size = first.nbytes * self.reader.rows // first.num_rows
        temp_dir, folder = self._resources.temp_dir, os.path.dirname(os.path.realpath(self._path))
        if self._shuffle and size > max(self._room, free := free_bytes(temp_dir)):
            raise StorageError(
                f"Shuffling needs about {format_bytes(size)} in {temp_folder(temp_dir)}, which has "
                f"{format_bytes(free)} free. Make room there, or choose another folder with {option('temp_dir')}."
            )
        if self._kind == "arrow" and size > (free := free_bytes(folder)):
            raise StorageError(
                f"{self._path} needs about {format_bytes(size)}, and its disk has {format_bytes(free)} free. "
                "Make room, or write Parquet, which is compressed."
            )


def _slices(batch: pa.RecordBatch, most: int) -> Iterator[pa.RecordBatch]:
    """Pieces of about this size once decoded: a dictionary of long strings can grow a thousandfold."""
    size = 0
    for column in batch.columns:
        if isinstance(column, pa.DictionaryArray) and is_string(kind := column.type.value_type):
            lengths = pc.binary_length(column.dictionary.cast(plain(kind)))
            size += pc.sum(lengths.take(column.indices)).as_py() or 0
    step = int(np.ceil(batch.num_rows / max(1, size // most))) or 1
    return (batch.slice(start, step) for start in range(0, batch.num_rows, step))
