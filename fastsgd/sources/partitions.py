"""Hive partitions: folders named `key=value`, whose keys are columns of the tables under them."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.errors import DataError, option, quoted
from fastsgd.sources.base import Block, Chunk, Deferred, Layout, Part, Request
from fastsgd.sources.columns import batch_of, column_of, requested
from fastsgd.sources.files import File

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPE = pa.dictionary(pa.int32(), pa.string())
_MARK = {b"fastsgd": b"partition key"}


def stored_names(schema: pa.Schema) -> list[str]:
    """A table's columns without the keys that its folders add."""
    stored = len(schema)
    while stored and schema.field(stored - 1).metadata == _MARK:
        stored -= 1
    return list(schema.names[:stored])


def partition_keys(file: File) -> dict[str, str | None]:
    """The keys in the folders between what the user named and the file."""
    keys: dict[str, str | None] = {}
    for folder in file.folders:
        key, equals, value = folder.partition("=")
        if key and equals:
            key, found = unquote(key), None if value == _NULL else unquote(value)
            if keys.setdefault(key, found) != found:
                raise DataError(f"{file.name} lies under two values of {quoted(key)}. Rename one folder.")
    return keys


def with_partitions(part: Part, file: File) -> Part:
    """Some writers store the keys in the files as well. A stored column is used, as it has its own type."""
    if any("=" in folder for folder in file.folders):
        layout = part.layout()
        if layout.kind == "table" and layout.schema is not None:
            keys = {key: text for key, text in partition_keys(file).items() if key not in layout.schema.names}
            if keys:
                return PartitionedPart(part, file, keys)
    return part


class PartitionedPart(Part):
    """A table with one more column, after its own, for each key."""

    def __init__(self, inner: Part, file: File, keys: dict[str, str | None]) -> None:
        self.name, self.file, self.addressable = inner.name, file, inner.addressable
        self._inner, self._keys = inner, keys

    def layout(self) -> Layout:
        layout = self._inner.layout()
        return dataclasses.replace(layout, schema=_extended(layout.schema, tuple(self._keys)))

    def blocks(self) -> list[Block]:
        return self._inner.blocks()

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        with contextlib.closing(self._inner.read(block, self._stored(request))) as chunks:  # type: ignore[type-var]
            for deferred in chunks:
                yield functools.partial(self._finish, deferred, request)

    def take(
        self,
        starts: NDArray[np.int64],
        lengths: NDArray[np.int64],
        request: Request,
        into: NDArray[Any] | None = None,
    ) -> Chunk:
        return self._finish(lambda: self._inner.take(starts, lengths, self._stored(request)), request)

    def _stored(self, request: Request) -> Request:
        if request.columns is None:
            return request
        schema: Any = self.layout().schema
        requested(self.name, schema.names, request)
        stored = {name: use for name, use in request.columns.items() if name not in self._keys}
        return dataclasses.replace(request, columns=stored)

    def _finish(self, deferred: Deferred, request: Request) -> Chunk:
        chunk = deferred()
        arrays, names = (
            ([], []) if chunk.columns is None else (chunk.columns.columns, chunk.columns.schema.names)
        )
        for key in self._keys:
            if request.columns is None or key in request.columns:
                as_number = request.columns is not None and request.columns[key] == "number"
                arrays.append((self._numbers if as_number else self._strings)(key, chunk.rows))
                names.append(key)
        return dataclasses.replace(chunk, columns=batch_of(arrays, names, chunk.rows))

    def _strings(self, key: str, rows: int) -> pa.Array:
        if (text := self._keys[key]) is None:
            return pa.nulls(rows, _TYPE)
        encoded = text.encode(errors="replace")
        offsets = pa.py_buffer(np.array([0, len(encoded)], np.int32))
        value = pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(encoded)])
        return pa.DictionaryArray.from_arrays(column_of(np.zeros(rows, np.int32)), value)

    def _numbers(self, key: str, rows: int) -> pa.Array:
        if not (text := self._keys[key]):
            return pa.nulls(rows, pa.float64())
        with contextlib.suppress(ValueError):
            if "_" not in text:  # Python alone reads 2024_01 as a number.
                return column_of(np.full(rows, float(text)))
        raise DataError(
            f"{self.name}, column {quoted(key)}: the folder's value {quoted(text)} is not a number. "
            f"Treat the column as categories with {option('categorical', [key])}."
        )


@functools.lru_cache(maxsize=8)
def _extended(schema: Any, keys: tuple[str, ...]) -> pa.Schema:
    """Cached, so that thousands of shards share one schema."""
    return pa.schema([*schema, *(pa.field(key, _TYPE, metadata=_MARK) for key in keys)])
