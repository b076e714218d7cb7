"""Writing record batches to a file that appears whole or not at all."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fastsgd._scratch import atomic_output
from fastsgd.errors import DataError, SettingError, quoted
from fastsgd.features.faults import Faults
from fastsgd.features.numbers import table_matrix
from fastsgd.sinks.spreadsheet import for_csv
from fastsgd.sources.base import Origin

_SUFFIXES = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "arrow",
    ".feather": "arrow",
    ".ipc": "arrow",
    ".csv": "csv",
    ".npy": "npy",
}
_GROUP_BYTES = 4_000_000
_NPY_HEADER_BYTES = 128


def format_of(path: str, allowed: Sequence[str]) -> str:
    kind = _SUFFIXES.get(os.path.splitext(path)[1].lower())
    if kind is None or kind not in allowed:
        raise SettingError(f"The name {path} must end in one of {', '.join('.' + each for each in allowed)}.")
    return kind


def conformed(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """A batch in the types of the first. A value that would change is an error."""
    if batch.schema == schema:
        return batch
    arrays = []
    for field, column in zip(schema, batch.columns, strict=True):
        try:
            arrays.append(column.cast(field.type))
        except pa.ArrowException as error:
            raise DataError(
                f"Column {quoted(field.name)} is {field.type} in the first rows but {column.type} later ({error}). "
                "Give it one type in every file."
            ) from error
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _groups(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    """Small batches joined, since every row group costs metadata that the writer holds to the end."""
    waiting: list[pa.RecordBatch] = []
    held = 0
    for batch in batches:
        waiting.append(batch)
        if (held := held + batch.nbytes) >= size:
            yield pa.concat_batches(waiting) if waiting[1:] else batch
            waiting, held = [], 0
    if waiting:
        yield pa.concat_batches(waiting)


def _writer(file: IO[bytes], kind: str, schema: pa.Schema) -> Any:
    if kind == "arrow":
        return pa.ipc.new_file(file, schema)
    if kind == "csv":
        import pyarrow.csv

        return pyarrow.csv.CSVWriter(file, schema)
    import pyarrow.parquet

    # Floats seldom repeat, and a dictionary of them only slows both writing and reading.
    coded = [
        field.name
        for field in schema
        if not (pa.types.is_floating(field.type) or pa.types.is_nested(field.type))
    ]
    return pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=coded, write_page_checksum=True)


def _write_npy(file: IO[bytes], batches: Iterable[pa.RecordBatch], first: pa.Field) -> int:
    """The first column, as float64 with NaN for null. The header is written last, once the rows are counted."""
    length, rows = getattr(first.type, "list_size", None), 0
    file.seek(_NPY_HEADER_BYTES)
    for batch in batches:
        file.write(
            table_matrix(batch, [(first.name, length)], np.float64, Faults(Origin(""), False)).tobytes()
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
    *,
    list_names: Sequence[object] = (),
    group_bytes: int = _GROUP_BYTES,
) -> int:
    """Returns the rows written. The first batch sets the types; `schema` serves if there is none."""
    rest = iter(batches)
    first = next(rest, None)
    if first is None:
        first = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in schema], schema=schema)
    alike: Iterator[pa.RecordBatch] = (
        conformed(batch, first.schema) for batch in itertools.chain([first], rest)
    )
    with atomic_output(path) as file:
        if kind == "npy":
            return _write_npy(file, alike, first.schema[0])
        schema, rows = first.schema, 0
        if kind == "csv":
            schema, alike = for_csv(first, list_names).schema, (for_csv(batch, list_names) for batch in alike)
        with _writer(file, kind, schema) as writer:
            for batch in _groups(alike, group_bytes):
                writer.write_batch(batch)
                rows += batch.num_rows
        return rows
