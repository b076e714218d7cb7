"""Rows that arrive a chunk at a time: iterables, functions that return one, and Arrow streams."""

import contextlib
import copy
import dataclasses
import itertools
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, listing
from fastsgd.io.addressable import AddressablePart
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Part, Request, Sparse
from fastsgd.io.columns import check_names, ready
from fastsgd.io.objects import dimensions, is_a, is_pair, open_object

_AGAIN = "To read a stream more than once, pass a function that returns a new one."
_MAX_COPIED_PEEK_BYTES = 32_000_000


@dataclasses.dataclass
class _Progress:
    """What has been taken from an iterator. Every part over the same iterator shares it."""

    peeked: list[AddressablePart] = dataclasses.field(default_factory=list)
    chunks: int = 0
    spent: bool = False


_weakly_known: weakref.WeakKeyDictionary[Any, _Progress] = weakref.WeakKeyDictionary()
_known: dict[int, tuple[object, _Progress]] = {}


def _progress_of(iterator: object) -> _Progress:
    with contextlib.suppress(TypeError):
        return _weakly_known.setdefault(iterator, _Progress())
    # Built-in iterators allow no weak reference, so forget those that only this table still refers to.
    for key in [key for key, entry in list(_known.items()) if sys.getrefcount(entry[0]) <= 2]:
        _known.pop(key, None)
    return _known.setdefault(id(iterator), (iterator, _Progress()))[1]


def is_stream(value: object) -> bool:
    known = isinstance(value, Iterable) or callable(value) or hasattr(value, "__arrow_c_stream__")
    return (known or is_a(value, "polars", "LazyFrame")) and not isinstance(value, str | bytes | dict | set)


def _iterator(value: Any, name: str) -> Any:
    if isinstance(value, pa.RecordBatchReader):
        return value
    if is_a(value, "polars", "LazyFrame"):
        return iter(value.collect_batches())
    if not isinstance(value, list) and open_object(value) is not None:
        return iter([value])
    if hasattr(value, "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(value)
    if not isinstance(value, Iterable) or isinstance(value, str | bytes | dict):
        raise DataError(f"{name} gave a {type(value).__name__}. Return an iterable of chunks.")
    return iter(value)


def stream_part(source: Any) -> "StreamPart":
    if is_a(source, "duckdb", "DuckDBPyRelation") or is_a(source, "polars", "LazyFrame"):
        return StreamPart("the query", lambda: source, once=False)
    if isinstance(source, Iterator | pa.RecordBatchReader):
        return StreamPart("the stream", lambda: source, once=True)
    if hasattr(source, "__arrow_c_stream__"):
        reader = pa.RecordBatchReader.from_stream(source)
        return StreamPart("the stream", lambda: reader, once=True)
    return StreamPart("the stream", (lambda: source) if isinstance(source, Iterable) else source, once=False)


class StreamPart(Part):
    """One block of unknown rows. Chunks are copied, as whoever makes them may reuse one buffer for all."""

    def __init__(self, name: str, start: Callable[[], Any], once: bool) -> None:
        self.name, self.once, self._start = name, once, start
        self._layout: Layout | None = None
        self._rows: int | None = None  # of the first whole reading
        self._peeked: list[Any] = []  # the iterator that `layout` began, for the first reading to finish

    def _open(self) -> tuple[Any, _Progress]:
        iterator = self._peeked.pop() if self._peeked else _iterator(self._start(), self.name)
        progress = _progress_of(iterator)
        if progress.spent:
            raise DataError(f"The rows of {self.name} have already been read. {_AGAIN}")
        return iterator, progress

    def _no_chunks(self) -> DataError:
        return DataError(f"There is nothing in {self.name}: it is empty, or has already been read. {_AGAIN}")

    def _parts(self, iterator: Any, progress: _Progress) -> Iterator[AddressablePart]:
        for item in iterator:
            progress.chunks += 1
            name = f"chunk {progress.chunks:,} of {self.name}"
            if isinstance(item, tuple) and item and dimensions(item[0]) == 1 and not is_pair(item):
                if np.size(item[0]) == 0:
                    continue
                raise DataError(f"{name} has an X of one dimension. Yield many rows at a time, as a matrix.")
            if (part := open_object(item, name)) is None:
                raise DataError(
                    f"{name} is a {type(item).__name__}. Yield record batches, data frames or (X, y) pairs."
                )
            if part.rows == 0:
                continue
            if dimensions(item) == 1 and part.layout().kind == "matrix":
                raise DataError(
                    f"{name} is a single row. Yield many rows at a time, with X of two dimensions."
                )
            yield part

    def layout(self) -> Layout:
        if self._layout is None:
            iterator, progress = self._open()
            if isinstance(iterator, pa.RecordBatchReader):
                # It is opened anew for reading: a database may drop a pending result at its next query.
                check_names(self.name, iterator.schema.names)
                self._layout = Layout("table", iterator.schema)
                return self._layout
            if not progress.peeked:
                if (first := next(self._parts(iterator, progress), None)) is None:
                    raise self._no_chunks()
                small = first.in_memory and first.rows * first.row_bytes <= _MAX_COPIED_PEEK_BYTES
                progress.peeked.append(copy.deepcopy(first) if small else first)
            self._peeked.append(iterator)
            self._layout = progress.peeked[0].layout()
        return self._layout

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        layout = self.layout()
        iterator, progress = self._open()
        progress.spent = True
        peeked = (progress.peeked.pop() for _ in range(len(progress.peeked)))
        rows, weighted = 0, None
        for part in itertools.chain(peeked, self._parts(iterator, progress)):
            _check_agrees(part, layout)
            for deferred in part.read(Block(0), request):
                chunk = _owned(deferred(), Origin(self.name, rows))
                if weighted not in (None, chunk.weights is not None):
                    raise DataError(
                        f"{part.name} differs from the first in having weights. Give all or none."
                    )
                rows, weighted = rows + chunk.rows, chunk.weights is not None
                yield ready(chunk)
        if rows == 0:
            raise self._no_chunks()
        if self._rows not in (None, rows):
            raise DataError(
                f"The rows of {self.name} changed: {self._rows:,} when first read, and now {rows:,}. "
                "It must give the same rows each time."
            )
        self._rows = rows


def _described(layout: Layout) -> str:
    kind = {"table": "a table", "matrix": "a dense matrix", "sparse": "a sparse matrix"}[layout.kind]
    width = layout.width if layout.schema is None else len(layout.schema)
    return f"{kind} of {width:,} columns" + (" with labels" if layout.labelled else "")


def _check_agrees(part: Part, first: Layout) -> None:
    layout, remedy = part.layout(), "Give every chunk the same columns."
    if layout.schema and first.schema and (odd := set(layout.schema.names) ^ set(first.schema.names)):
        raise DataError(f"{part.name} and the first differ in columns {listing(sorted(odd))}. {remedy}")
    if _described(layout) != _described(first):
        raise DataError(
            f"{part.name} is {_described(layout)}, but the first was {_described(first)}. {remedy}"
        )


def _copied(values: Any) -> Any:
    if values is None:
        return None
    return np.array(values, order="C") if isinstance(values, np.ndarray) else pa.concat_arrays([values])


def _owned(chunk: Chunk, origin: Origin) -> Chunk:
    columns = chunk.columns
    if columns is not None and columns.num_columns:
        columns = pa.RecordBatch.from_arrays([*map(_copied, columns.columns)], schema=columns.schema)
    sparse = None if chunk.sparse is None else Sparse(*map(_copied, chunk.sparse))
    return Chunk(
        chunk.rows,
        origin,
        columns,
        _copied(chunk.matrix),
        sparse,
        _copied(chunk.labels),
        _copied(chunk.weights),
    )
