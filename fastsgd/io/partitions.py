"""Hive partitions: folders named `key=value`, whose keys are columns of the tables under them."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, option, quoted
from fastsgd.io.base import Chunk, Deferred, Part, Request
from fastsgd.io.columns import batch_of, column_of, requested, strings_of
from fastsgd.io.files import File
from fastsgd.io.marks import marked, marks_of, with_marks
from fastsgd.io.wrapped import WrappedPart

_NULL = "__HIVE_DEFAULT_PARTITION__"
_TYPE = pa.dictionary(pa.int32(), pa.string())
_TRUTHS = {"true": "1", "false": "0"}


def stored_names(schema: pa.Schema) -> list[str]:
    """A table's columns without the keys that its folders add."""
    return list(schema.names[: len(schema) - len(marked(schema, "key", "outer key"))])


def _pairs(folders: Iterable[str]) -> Iterator[tuple[str, str | None]]:
    for folder in folders:
        key, equals, value = folder.partition("=")
        if key and equals:
            yield unquote(key), None if value == _NULL else unquote(value)


def path_keys(file: File) -> dict[str, str | None]:
    """The keys of all the folders above a file. Of two with one name, the nearer counts."""
    path = file.path if type(file) is File else file.name.partition("?")[0]
    return dict(_pairs(path.split("/")[:-1]))


def partition_keys(file: File) -> dict[str, str | None]:
    """The keys in the folders between what the user named and the file."""
    keys: dict[str, str | None] = {}
    for key, found in _pairs(file.folders):
        if keys.setdefault(key, found) != found:
            raise DataError(f"{file.name} lies under two values of {quoted(key)}. Rename one folder.")
    return keys


def with_partitions(part: Part, file: File) -> Part:
    """Some writers store the keys in the files as well. A stored column is used, as it has its own type."""
    if not (every := path_keys(file)) or (layout := part.layout()).kind != "table" or layout.schema is None:
        return part
    keys = {key: text for key, text in partition_keys(file).items() if key not in layout.schema.names}
    taken = {name.casefold() for name in (*layout.schema.names, *keys)}
    outer = {key: text for key, text in every.items() if key.casefold() not in taken}
    return PartitionedPart(part, keys, outer) if keys or outer else part


class PartitionedPart(WrappedPart):
    """A table with one more column, after its own, for each key."""

    def __init__(self, inner: Part, keys: dict[str, str | None], outer: dict[str, str | None]) -> None:
        super().__init__(inner)
        self._keys, layout = keys | outer, inner.layout()
        schema = _extended(layout.schema, str(marks_of(layout.schema)), tuple(keys), tuple(outer))
        self._layout = dataclasses.replace(layout, schema=schema)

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
                arrays.append(
                    self._numbers(key, chunk.rows) if as_number else key_column(self._keys[key], chunk.rows)
                )
                names.append(key)
        return dataclasses.replace(chunk, columns=batch_of(arrays, names, chunk.rows))

    def _numbers(self, key: str, rows: int) -> pa.Array:
        if not (text := self._keys[key]):
            return pa.nulls(rows, pa.float64())
        if re.match(r"\d{4}-\d\d-\d\d", text):  # Dates are parsed as any other text's are.
            return key_column(text, rows)
        with contextlib.suppress(ValueError):
            if "_" not in text:  # Python alone reads 2024_01 as a number.
                return column_of(np.full(rows, float(_TRUTHS.get(text.lower(), text))))
        raise DataError(
            f"{self.name}, column {quoted(key)}: the folder's value {quoted(text)} is not a number. "
            f"Treat the column as categories with {option('categorical', [key])}."
        )


def key_column(text: str | None, rows: int) -> pa.Array:
    if text is None:
        return pa.nulls(rows, _TYPE)
    return pa.DictionaryArray.from_arrays(column_of(np.zeros(rows, np.int32)), strings_of([text]))


@functools.lru_cache(maxsize=8)
def _extended(schema: Any, marks: str, keys: tuple[str, ...], outer: tuple[str, ...]) -> pa.Schema:
    """Cached, so that thousands of shards share one schema. `marks` keeps equal schemas apart."""
    fields = [*schema, *(pa.field(key, _TYPE) for key in (*keys, *outer))]
    return with_marks(pa.schema(fields, schema.metadata), {"key": keys, "outer key": outer})
