"""A Parquet file as a part: a block for each row group."""

import base64
import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Generator, Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fastsgd.core.errors import quoted
from fastsgd.io.allowance import allowance, check_fits
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Part, Request
from fastsgd.io.columns import batch_of, ready, requested, stored_schema
from fastsgd.io.files import File
from fastsgd.io.marks import Mark
from fastsgd.io.parquet.costs import ColumnCost, afford_threads, plan_reading
from fastsgd.io.parquet.decode import decode_in_bundles, decode_together, joined
from fastsgd.io.spelling import innermost

_LARGE_DICTIONARY_BYTES = 1_000_000
_KEPT_FOOTER_BYTES = 500_000  # as stored; parsed, a footer is about ten times that

# Footers of the files first opened most recently. Parts keep none, so that thousands of shards cost little.
_footers: collections.OrderedDict[File, Any] = collections.OrderedDict()
_footers_lock = threading.Lock()


def _untyped(footer: Any) -> Any:
    """A footer whose Arrow schema is hidden, as pyarrow has no option to disregard it."""
    sink = pa.BufferOutputStream()
    footer.write_metadata_file(sink)
    return pq.read_metadata(
        pa.BufferReader(sink.getvalue().to_pybytes().replace(b"ARROW:schema", b"ARROW:hidden"))
    )


def _open_reader(
    file: File,
    stream: pa.NativeFile,
    dictionaries: list[int] | None = None,
    footer: Any = None,
    buffered: bool = True,
) -> Any:
    reader = pq.ParquetReader()
    reader.open(
        stream,
        metadata=_footers.get(file) if footer is None else footer,
        read_dictionary=dictionaries,
        buffer_size=file.buffer_bytes if buffered else 0,
        pre_buffer=False,
        page_checksum_verification=True,
        arrow_extensions_enabled=False,
        coerce_int96_timestamp_unit="us",  # In nanoseconds, years outside 1677 to 2262 wrap round.
    )
    if footer is not None or file in _footers:
        return reader
    with _footers_lock:
        _footers[file] = reader.metadata
        while len(_footers) > 1 and (
            len(_footers) > 32 or sum(kept.serialized_size for kept in _footers.values()) > _KEPT_FOOTER_BYTES
        ):
            _footers.popitem(last=False)
    return reader


def _read_schema(name: str, reader: Any) -> pa.Schema:
    """The columns, marked with what pyarrow's reading of their types leaves out."""
    schema, footer = reader.schema_arrow, reader.metadata
    marks: dict[Mark, list[str]] = {"uuid": [], "int96": []}
    marks["categories"] = _dictionaries((footer.metadata or {}).get(b"ARROW:schema", b""))
    if doubtful := _doubtful(schema):
        for leaf, path in enumerate(reader.column_paths):
            if path[0] in doubtful and (stored := footer.schema.column(leaf)).physical_type == "INT96":
                marks["int96"].append(path[0])
            elif path[0] in doubtful and stored.logical_type.type == "UUID":
                marks["uuid"].append(path[0])
    return stored_schema(name, schema, marks)


def _doubtful(schema: pa.Schema) -> set[str]:
    kinds = zip(schema.names, map(innermost, schema.types), strict=True)
    return {name for name, kind in kinds if isinstance(kind, pa.TimestampType | pa.FixedSizeBinaryType)}


@functools.lru_cache(maxsize=2)
def _dictionaries(written: bytes) -> list[str]:
    """The columns that were dictionaries when they were written. pyarrow restores only those of strings."""
    with contextlib.suppress(ValueError, OSError, pa.ArrowException):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(written)))
        return [
            name
            for name, kind in zip(schema.names, schema.types, strict=True)
            if pa.types.is_dictionary(kind)
        ]
    return []


def _width(kind: pa.DataType) -> int:
    """The bytes that decoding takes for a value, or 0 where that varies."""
    return max(4, kind.bit_width // 8) if pa.types.is_primitive(kind) and not pa.types.is_null(kind) else 0


def _columns(reader: Any, names: list[str]) -> list[ColumnCost]:
    columns = {name: ColumnCost(name, []) for name in names}
    for leaf, path in enumerate(reader.column_paths):
        if path[0] in columns:
            columns[path[0]].leaves.append(leaf)
    return list(columns.values())


class ParquetPart(Part):
    def __init__(self, file: File) -> None:
        self.name, self.file = file.name, file
        with file.reading("Parquet"), file.open() as stream:
            reader = _open_reader(file, stream)
            self._schema = _read_schema(self.name, reader)
            self._rows = [reader.metadata.row_group(group).num_rows for group in range(reader.num_row_groups)]

    def layout(self) -> Layout:
        return Layout("table", self._schema)

    def blocks(self) -> list[Block]:
        firsts = itertools.accumulate(self._rows, initial=0)
        return [Block(number, next(firsts), rows) for number, rows in enumerate(self._rows)]

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        names = requested(self.name, self._schema.names, request)
        if self._rows[block.number] == 0:
            return
        if names and (dictionaries := self._if_small(block.number, names, request)) is not None:
            yield functools.partial(self._whole, block, names, dictionaries)
            return
        with (
            self.file.reading("Parquet"),
            self.file.open() as stream,
            contextlib.closing(
                self._batches(stream, block.number, names, afford_threads(request))
            ) as batches,
        ):
            rows = 0
            for batch in batches:
                self.file.check_unchanged()
                yield ready(Chunk(len(batch), Origin(self.name, block.first + rows), columns=batch))
                rows += len(batch)
            self._check_rows(block.number, rows)

    def _check_rows(self, group: int, rows: int) -> None:
        if rows != self._rows[group]:
            raise EOFError(f"row group {group} has {rows:,} rows, not the {self._rows[group]:,} it declares")

    def _if_small(self, group: int, names: list[str], request: Request) -> list[int] | None:
        """The leaves to read as dictionaries, if the row group is small enough to be one chunk; else None.

        Such row groups are decoded side by side, one a thread, which spares all waiting on each other.
        """
        most = max(request.chunk_bytes, request.block_bytes)
        widths = [self._widths[name] for name in names]
        if self._rows[group] * sum(width or 4 for width in widths) > most:
            return None
        if all(widths):
            return []
        with self.file.reading("Parquet"), self.file.open() as stream:
            reader = _open_reader(self.file, stream)
            footer, columns = reader.metadata.row_group(group), _columns(reader, names)
            reading = plan_reading(
                stream, footer, columns, replace(request, chunk_bytes=4 * most), self.file.buffer_bytes
            )
        size = footer.num_rows * sum(max(column.row_bytes, column.worst_row_bytes / 2) for column in columns)
        if size > most or reading.reader_bytes > 4 * most or any(map(self._has_large_dictionary, columns)):
            return None
        return [column.leaves[0] for column in columns if column.as_dictionary]

    @functools.cached_property
    def _widths(self) -> dict[str, int]:
        return {field.name: _width(field.type) for field in self._schema}

    def _whole(self, block: Block, names: list[str], dictionaries: list[int]) -> Chunk:
        with self.file.reading("Parquet"), self.file.open() as stream:
            reader = _open_reader(self.file, stream, dictionaries, buffered=False)
            leaves = [leaf for column in _columns(reader, names) for leaf in column.leaves]
            table = reader.read_row_group(block.number, leaves, use_threads=False)
            self._check_rows(block.number, len(table))
            [batch] = table.combine_chunks().to_batches()
        return Chunk(len(batch), Origin(self.name, block.first), columns=batch)

    def _has_large_dictionary(self, column: ColumnCost) -> bool:
        """pyarrow would keep every value of the row group, and copy them all into each batch."""
        declared = pa.types.is_dictionary(self._schema.field(column.name).type) and not column.as_dictionary
        return declared and column.chunks[0].total_uncompressed_size > _LARGE_DICTIONARY_BYTES

    def _retyped(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Columns that were read without their Arrow types, with those types but for dictionaries."""
        arrays = []
        for name, values in zip(batch.schema.names, batch.columns, strict=True):
            kind = self._schema.field(name).type
            coded = pa.types.is_dictionary(kind) or pa.types.is_dictionary(values.type)
            arrays.append(values if coded or values.type == kind else values.cast(kind))
        return batch_of(arrays, batch.schema.names, len(batch))

    def _batches(
        self, stream: pa.NativeFile, group: int, names: list[str], request: Request
    ) -> Generator[pa.RecordBatch, None, None]:
        if not names:
            rows, step = self._rows[group], max(1, request.chunk_bytes // 16)
            yield from (batch_of([], [], min(step, rows - start)) for start in range(0, rows, step))
            return
        reader = _open_reader(self.file, stream)
        footer = reader.metadata.row_group(group)
        reading = plan_reading(stream, footer, _columns(reader, names), request, self.file.buffer_bytes)
        dictionaries = [column.leaves[0] for column in reading.columns if column.as_dictionary]
        untyped = any(self._has_large_dictionary(column) for column in reading.columns)
        if dictionaries or untyped:
            reader = _open_reader(
                self.file, stream, dictionaries, _untyped(reader.metadata) if untyped else None
            )
        if reading.reader_bytes <= allowance(request):
            decoded = decode_together(reader, group, reading.columns, reading.batch_rows, request.threads)
        else:
            largest = max(reading.columns, key=lambda column: column.reader_bytes)
            what = f"{self.name}: a page of column {quoted(largest.name)}"
            check_fits(largest.reader_bytes, request, what, "write the file with smaller row groups or pages")
            decoded = decode_in_bundles(reader, group, reading, request)
        try:
            for pieces in decoded:
                batch = joined(pieces).select(names)
                batch = self._retyped(batch) if untyped else batch
                for start in range(0, len(batch), reading.batch_rows):
                    yield (
                        batch if len(batch) <= reading.batch_rows else batch.slice(start, reading.batch_rows)
                    )
        finally:
            decoded.close()
            if reading.reader_bytes > allowance(request) / 2:
                pa.default_memory_pool().release_unused()
