"""Writing record batches to a file that appears whole or not at all."""

import contextlib
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, SettingError
from fastsgd.core.resources import Resources
from fastsgd.core.scratch import atomic_output
from fastsgd.features.faults import RowFaults
from fastsgd.features.numbers import table_matrix
from fastsgd.io.base import Origin
from fastsgd.io.kinds import is_list, is_string
from fastsgd.io.packed import VALUES
from fastsgd.io.spool import Spool
from fastsgd.io.widening import CommonSchema, conformed, joined
from fastsgd.model.writers.json_lines import spell_lines
from fastsgd.model.writers.spreadsheet import for_csv

_SUFFIXES = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".npy": "npy",
}
_CODECS = {".gz": "gzip", ".zst": "zstd"}  # for text
_LEVEL = 3  # gzip at pyarrow's default, 9, is far slower than scoring.
_GROUP_BYTES, _COLUMN_BYTES = 4_000_000, 32_000
_DOCUMENT_BYTES = 200  # the average length of strings that are taken for documents
_NPY_HEADER_BYTES = 128


def format_of(path: str, allowed: Sequence[str]) -> str:
    stem, suffix = os.path.splitext(path.lower())
    kind = _SUFFIXES.get(os.path.splitext(stem)[1] if suffix in _CODECS else suffix)
    if kind is None or kind not in allowed or (suffix in _CODECS and kind not in ("csv", "jsonl")):
        raise SettingError(f"The name {path} must end in one of {', '.join('.' + kind for kind in allowed)}.")
    return kind


def _writer(file: IO[bytes], kind: str, schema: pa.Schema, sample: list[pa.RecordBatch]) -> Any:
    if kind == "arrow":
        return pa.ipc.new_file(file, schema)
    import pyarrow.parquet

    # A dictionary of documents, or their least and greatest, would only hold several more copies of each.
    documents = {
        name
        for batch in sample
        for name, values in zip(batch.schema.names, batch.columns, strict=True)
        if is_string(values.type) and values.nbytes > _DOCUMENT_BYTES * len(values) > 0
    }
    # Floats seldom repeat, and a dictionary of them only slows both writing and reading.
    coded = [
        f"{field.name}.list.element" if is_list(field.type) else field.name
        for field in schema
        if not pa.types.is_floating(field.type.value_type if is_list(field.type) else field.type)
        or field.name == VALUES
    ]
    return pyarrow.parquet.ParquetWriter(
        file,
        schema,
        use_dictionary=[name for name in coded if name not in documents],
        write_statistics=[name for name in schema.names if name not in documents] if documents else True,
        write_page_checksum=True,
    )


def _write_alike(
    file: IO[bytes], kind: str, schema: pa.Schema, batches: Iterator[pa.RecordBatch], memory: int
) -> int:
    """Each group costs metadata that the writer holds to the end, so groups grow with the file."""
    least = max(_GROUP_BYTES, len(schema) * _COLUMN_BYTES)
    waiting: list[pa.RecordBatch] = []
    rows = held = written = 0
    first = list(itertools.islice(batches, 1))
    with _writer(file, kind, schema, first) as writer:
        for batch in itertools.chain(first, batches):
            if waiting and batch.nbytes > max(least, memory // 8):  # Joining would copy it.
                writer.write_batch(joined(waiting, schema))
                waiting, held = [], 0
            waiting.append(conformed(batch, schema))
            rows, held = rows + batch.num_rows, held + batch.nbytes
            if held >= min(max(least, written // 200), memory // 8):
                writer.write_batch(joined(waiting, schema))
                waiting, held, written = [], 0, written + held
        if waiting:
            writer.write_batch(joined(waiting, schema))
    return rows


def _read_back(file: IO[bytes], kind: str, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    if kind == "arrow":
        reader = pa.ipc.open_file(file)
        yield from map(reader.get_batch, range(reader.num_record_batches))
        return
    import pyarrow.parquet

    reader = pyarrow.parquet.ParquetFile(file, pre_buffer=False)
    for group in range(reader.num_row_groups):
        for batch in reader.read_row_group(group, use_threads=False).to_batches():
            yield conformed(batch, schema)


def _write_typed(
    file: IO[bytes], kind: str, first: pa.Schema, batches: Iterator[pa.RecordBatch], resources: Resources
) -> int:
    """A file has one schema. If a batch needs a wider one, all are set aside and the file is written again."""
    misfits: list[pa.RecordBatch] = []

    def fitting() -> Iterator[pa.RecordBatch]:
        for batch in batches:
            if batch.schema != first and CommonSchema(first).add(batch).schema() != first:
                misfits.append(batch)
                return
            yield batch

    rows, common = _write_alike(file, kind, first, fitting(), resources.memory), CommonSchema(first)
    if not misfits:
        return rows
    with contextlib.closing(Spool(resources.temp_dir)) as spool:
        for batch in itertools.chain(_read_back(file, kind, first), misfits, batches):
            common.add(batch)
            spool.add(batch)
        file.seek(0)
        file.truncate()
        schema = _fit_format(common.schema(), kind).with_metadata(first.metadata or {})
        return _write_alike(file, kind, schema, spool.batches(), resources.memory)


def _fit_format(schema: pa.Schema, kind: str) -> pa.Schema:
    return (
        pa.schema([field.with_type(_storable(field.type)) for field in schema])
        if kind == "parquet"
        else schema
    )


def _storable(kind: pa.DataType) -> pa.DataType:
    """Parquet has no form for a struct without fields, which is what JSON's `{}` is read as."""
    if pa.types.is_struct(kind):
        fields = [field.with_type(_storable(field.type)) for field in kind]
        return pa.struct(fields or [("", pa.null())])
    return (
        pa.list_(kind.value_field.with_type(_storable(kind.value_type))) if pa.types.is_list(kind) else kind
    )


def _write_text(
    file: IO[bytes],
    kind: str,
    codec: str | None,
    batches: Iterable[pa.RecordBatch],
    list_names: Sequence[object],
) -> int:
    """Compressed text is written as a member for each batch, which every decompressor joins."""
    import pyarrow.csv

    rows = 0
    for number, batch in enumerate(batches):
        if kind == "csv":
            sink, options = pa.BufferOutputStream(), pyarrow.csv.WriteOptions(include_header=number == 0)
            pyarrow.csv.write_csv(for_csv(batch, list_names), sink, options)
        text = sink.getvalue() if kind == "csv" else spell_lines(batch)
        file.write(text if codec is None else pa.Codec(codec, _LEVEL).compress(text))
        rows += batch.num_rows
    return rows


def _write_npy(file: IO[bytes], batches: Iterable[pa.RecordBatch], first: pa.Field) -> int:
    """The first column, as float64 with NaN for null. The header is written last, once the rows are counted."""
    length, rows = getattr(first.type, "list_size", None), 0
    file.seek(_NPY_HEADER_BYTES)
    for batch in batches:
        file.write(
            table_matrix(batch, [(first.name, length)], np.float64, RowFaults(Origin(""), False)).tobytes()
        )
        rows += batch.num_rows
    file.seek(0)
    shape = (rows,) if length is None else (rows, length)
    np.lib.format.write_array_header_1_0(
        file, {"descr": np.dtype(float).str, "fortran_order": False, "shape": shape}
    )
    assert file.tell() == _NPY_HEADER_BYTES
    return rows


def write_batches(
    path: str,
    kind: str,
    batches: Iterable[pa.RecordBatch],
    schema: pa.Schema,
    resources: Resources,
    list_names: Sequence[object] = (),
) -> int:
    """Returns the rows written. The batches set the types; `schema` serves if there is none, and gives the metadata."""
    rest = iter(batches)
    first = next(rest, None)
    if first is None:
        first = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    every = itertools.chain([first], rest)
    with atomic_output(path) as file:
        if kind == "npy":
            return _write_npy(file, every, first.schema[0])
        if kind in ("csv", "jsonl"):
            return _write_text(file, kind, _CODECS.get(os.path.splitext(path.lower())[1]), every, list_names)
        stored = _fit_format(first.schema, kind).with_metadata(schema.metadata or {})
        try:
            return _write_typed(file, kind, stored, every, resources)
        except pa.ArrowNotImplementedError as error:
            raise DataError(f"{path} cannot hold these columns: {error}. Write an .arrow file.") from error
