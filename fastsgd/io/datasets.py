"""A `pyarrow.dataset.Dataset`, with its schema, its filter and its partition columns."""

import contextlib
import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs

from fastsgd.core.errors import DataError, FastSGDError
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Part, Request
from fastsgd.io.columns import batch_of, check_names, ready, requested, value_bytes
from fastsgd.io.files import File
from fastsgd.io.ipc import IpcPart
from fastsgd.io.marks import marked, marks_of, with_marks
from fastsgd.io.parquet import ParquetPart
from fastsgd.io.partitions import key_column, path_keys
from fastsgd.io.remote.discover import remote_files
from fastsgd.io.remote.stores import store_of
from fastsgd.io.remote.urls import public_name, scrubbed
from fastsgd.io.wrapped import WrappedPart


def dataset_parts(dataset: Any) -> list[Part]:
    """pyarrow's scanner holds whole row groups, so plain files are decoded here and only filtered by it."""
    check_names("the pyarrow Dataset", dataset.schema.names)
    options = getattr(dataset, "_scan_options", None)  # A filtered Dataset shows its filter nowhere else.
    if options is None or set(options) - {"filter"} or not _is_plain_files(dataset):
        return [ScannedPart(dataset)]
    condition = options.get("filter")
    fragments = list(dataset._get_fragments(condition))
    if not fragments or not all(map(_is_whole_file, fragments)):
        return [ScannedPart(dataset)]
    reader = ParquetPart if isinstance(dataset.format, ds.ParquetFileFormat) else IpcPart
    files = _files(dataset.filesystem, [fragment.path for fragment in fragments])
    return [
        FragmentPart(reader(files[fragment.path]), dataset.schema, fragment.partition_expression, condition)
        for fragment in fragments
    ]


def _files(filesystem: Any, paths: list[str]) -> dict[str, File]:
    if type(filesystem) is pa.fs.LocalFileSystem:
        return {path: File.local(path) for path in paths}
    found = remote_files(store_of(filesystem), {path: public_name(path) for path in paths})
    return {file.path: file for file in found}


def _is_plain_files(dataset: Any) -> bool:
    if not isinstance(dataset, ds.FileSystemDataset) or dataset.filesystem is None:
        return False
    if isinstance(dataset.format, ds.ParquetFileFormat):
        return dataset.format.equals(ds.ParquetFileFormat())
    return isinstance(dataset.format, ds.IpcFileFormat)


def _is_whole_file(fragment: Any) -> bool:
    if not isinstance(fragment, ds.ParquetFileFragment):
        return True
    with _scanning(
        public_name(fragment.path)
    ):  # A copy is asked, as the user's own would keep the footer for ever.
        whole = fragment.format.make_fragment(fragment.path, fragment.filesystem)
        return copy.copy(fragment).num_row_groups == whole.num_row_groups


@contextlib.contextmanager
def _scanning(name: str) -> Iterator[None]:
    try:
        yield
    except FastSGDError:
        raise
    except (OSError, pa.ArrowException) as error:
        reason = scrubbed(str(error), ())
        raise DataError(f"{name} cannot be read: {reason}. Check the Dataset's files and schema.") from None


class FragmentPart(WrappedPart):
    """One file of a Dataset."""

    def __init__(
        self, inner: ParquetPart | IpcPart, schema: pa.Schema, partition: Any, condition: Any
    ) -> None:
        super().__init__(inner)
        self.addressable, self._condition, self._drops_rows = False, condition, condition is not None
        self._keys, stored = ds.get_partition_keys(partition), inner.layout().schema
        assert stored is not None
        texts = path_keys(inner.file)
        # As in a folder, a key that only the path holds is a category, spelled as it is there.
        self._texts = {key: texts[key] for key in self._keys if key in texts and key not in stored.names}
        for name in marked(stored, "int96"):
            if name in schema.names and schema.field(name).type == pa.timestamp("ns"):
                schema = schema.set(schema.get_field_index(name), stored.field(name))
        whole = [
            key for key in self._texts if key in schema.names and pa.types.is_int32(schema.field(key).type)
        ]
        self._schema = with_marks(schema, {**marks_of(stored), "outer key": ()}, {"categories": whole})
        self._texts = {key: self._texts[key] for key in whole}
        self._layout = Layout("table", self._schema)

    def _needed(self, request: Request) -> list[str]:
        """A filter may test any column."""
        names = requested(self.name, self._schema.names, request)
        return names if self._condition is None else self._schema.names

    def _stored(self, request: Request) -> Request:
        stored = set(self.inner.layout().schema.names)  # type: ignore[union-attr]
        return dataclasses.replace(
            request, columns={name: "any" for name in self._needed(request) if name in stored}
        )

    def _finish(self, deferred: Deferred, request: Request) -> Chunk:
        chunk: Any = self._filter(
            deferred(), self._needed(request), requested(self.name, self._schema.names, request)
        )
        for key, text in self._texts.items():
            if (request.columns or {}).get(key) == "string" and not request.first_spelling:
                at, values = chunk.columns.schema.get_field_index(key), key_column(text, chunk.rows)
                chunk = dataclasses.replace(chunk, columns=chunk.columns.set_column(at, key, values))
        return chunk

    def _filter(self, chunk: Chunk, needed: list[str], names: list[str]) -> Chunk:
        with _scanning(self.name):
            batch = batch_of([self._column(chunk, name) for name in needed], needed, chunk.rows)
            if self._condition is None:
                return Chunk(chunk.rows, chunk.origin, columns=batch)
            tested = ds.dataset(batch).to_table(columns={"kept": self._condition}, use_threads=False)
            kept = tested["kept"].combine_chunks().fill_null(False)
            origin = dataclasses.replace(
                chunk.origin, offsets=kept.to_numpy(zero_copy_only=False).nonzero()[0]
            )
            return Chunk(kept.true_count, origin, columns=batch.filter(kept).select(names))

    def _column(self, chunk: Any, name: str) -> pa.Array:
        kind = self._schema.field(name).type
        if name not in self._keys and name in chunk.columns.schema.names:
            column = chunk.columns[name]
            return column if column.type == kind else column.cast(kind)
        value = self._keys.get(name)
        return pa.nulls(chunk.rows, kind) if value is None else pa.repeat(pa.scalar(value, kind), chunk.rows)


class ScannedPart(Part):
    """Any other Dataset, through pyarrow's scanner with as little reading ahead as it allows."""

    name = "the pyarrow Dataset"

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def layout(self) -> Layout:
        return Layout("table", self._dataset.schema)

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        schema, rows = self._dataset.schema, 0
        names = requested(self.name, schema.names, request)
        row_bytes = sum(value_bytes(schema.field(name).type) for name in names)
        options = None
        if isinstance(getattr(self._dataset, "format", None), ds.ParquetFileFormat):
            options = self._dataset.format.default_fragment_scan_options
            if options.equals(ds.ParquetFragmentScanOptions()):
                options = ds.ParquetFragmentScanOptions(
                    use_buffered_stream=True,
                    buffer_size=2**16,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
        with _scanning(self.name):
            for batch in self._dataset.to_batches(
                columns=names,
                batch_size=max(1, int(request.chunk_bytes / max(row_bytes, 16))),
                batch_readahead=0,
                fragment_readahead=0,
                fragment_scan_options=options,
                use_threads=False,
            ):
                if len(batch):
                    yield ready(Chunk(len(batch), Origin(self.name, rows), columns=batch))
                    rows += len(batch)
