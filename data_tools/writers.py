"""Streaming a problem's rows to a file, once it is clear that the disk has room."""

import contextlib
import functools
import io
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from data_tools.clicks import ClickProblem, IdProblem, TableProblem
from data_tools.corpus import TextProblem
from data_tools.embeddings import EmbeddingProblem
from data_tools.lines import fasttext_lines, json_lines, libsvm_lines, vw_lines
from data_tools.nested import NestedProblem
from data_tools.sparse import SparseProblem
from fastsgd.app.synthetic import DenseProblem, Labels, dense_batch
from fastsgd.core.errors import StorageError
from fastsgd.core.resources import PathLike, format_bytes
from fastsgd.core.scratch import atomic_output, check_writable, free_bytes

Problem = DenseProblem | EmbeddingProblem | SparseProblem | TableProblem
Chunks = Iterator[tuple[Any, Any]]

_SAMPLE_ROWS = 1000
_SPARE_BYTES = 200_000_000


def labels_path(path: PathLike) -> Path:
    """Where the labels of a `.npy` file go: `train.labels.npy` for `train.npy`."""
    return Path(path).with_suffix(".labels.npy")


def _write_npy(chunks: Chunks, rows: int, *files: IO[bytes]) -> None:
    for number, pair in enumerate(chunks):
        for file, array in zip(files, pair, strict=True):
            if number == 0:
                header = np.lib.format.header_data_from_array_1_0(array)
                np.lib.format.write_array_header_1_0(file, header | {"shape": (rows, *array.shape[1:])})
            file.write(array.data)


def _table_batch(X: Any, y: Any) -> pa.RecordBatch:
    if isinstance(X, pa.RecordBatch):
        return X.append_column("label", pa.array(y))
    if y.dtype == np.int8:
        return dense_batch(X, y)
    return pa.record_batch({"x": pa.FixedSizeListArray.from_arrays(X.reshape(-1), X.shape[1]), "label": y})


def _write_table(
    open_writer: Callable[[IO[bytes], pa.Schema], Any], chunks: Chunks, rows: int, file: IO[bytes]
) -> None:
    batches = itertools.starmap(_table_batch, chunks)
    batch = next(batches)
    with open_writer(file, batch.schema) as writer:
        while batch is not None:
            writer.write_batch(batch)
            batch = next(batches, None)


def _parquet_writer(file: IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    repeating = [field.name for field in schema if not field.name.startswith(("x", "text"))]
    return pq.ParquetWriter(file, schema, use_dictionary=repeating)


def _csv_writer(file: IO[bytes], schema: pa.Schema) -> pyarrow.csv.CSVWriter:
    options = pyarrow.csv.WriteOptions(quoting_style="none", quoting_header="none")
    return pyarrow.csv.CSVWriter(file, schema, write_options=options)


def _write_text(
    lines: Callable[[Any, Labels], pa.Buffer], chunks: Chunks, rows: int, file: IO[bytes]
) -> None:
    file.writelines(itertools.starmap(lines, chunks))


# Each format's writer, and the problems whose rows it can hold.
_WRITERS: dict[str, tuple[Callable[..., None], tuple[type, ...]]] = {
    "npy": (_write_npy, (DenseProblem, EmbeddingProblem)),
    "parquet": (
        functools.partial(_write_table, _parquet_writer),
        (DenseProblem, EmbeddingProblem, TableProblem),
    ),
    "arrow": (
        functools.partial(_write_table, pa.ipc.new_file),
        (DenseProblem, EmbeddingProblem, TableProblem),
    ),
    "csv": (functools.partial(_write_table, _csv_writer), (DenseProblem, TableProblem)),
    "libsvm": (functools.partial(_write_text, libsvm_lines), (DenseProblem, SparseProblem)),
    "vw": (
        functools.partial(_write_text, vw_lines),
        (DenseProblem, SparseProblem, ClickProblem, IdProblem, NestedProblem),
    ),
    "jsonl": (functools.partial(_write_text, json_lines), (TextProblem,)),
    "fasttext": (functools.partial(_write_text, fasttext_lines), (TextProblem,)),
}
FORMATS = tuple(_WRITERS)


def write(
    problem: Problem,
    path: PathLike,
    rows: int,
    *,
    format: str | None = None,
    seed: int = 0,
    sort: bool = False,
    chunk_rows: int | None = None,
) -> Path:
    """Write the rows of `problem.chunks`, whole or not at all, in the format of the path's extension.

    Tables get a last column `label`, and hold an embedding as one list column `x`. A `.npy` file's labels
    go to `labels_path(path)`. Each chunk becomes a Parquet row group or an Arrow batch.
    """
    path = Path(path)
    format = format or path.suffix.removeprefix(".")
    choices = [name for name, (_, problems) in _WRITERS.items() if isinstance(problem, problems)]
    if format not in choices:
        raise ValueError(f'{path}: these rows cannot be written as "{format}". Use {", ".join(choices)}.')
    writer, paths = _WRITERS[format][0], [path, labels_path(path)] if format == "npy" else [path]
    check_writable(path)

    sample_rows, samples = min(rows, _SAMPLE_ROWS), [io.BytesIO() for _ in paths]
    writer(problem.chunks(sample_rows), sample_rows, *samples)
    _check_room(path, sum(sample.tell() for sample in samples) * rows / sample_rows)

    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(atomic_output(name)) for name in paths]
        writer(problem.chunks(rows, seed=seed, sort=sort, chunk_rows=chunk_rows), rows, *files)
    return path


def _check_room(path: Path, size: float) -> None:
    free = free_bytes(str(path.parent))
    if size + _SPARE_BYTES > free:
        raise StorageError(
            f"{path} would take about {format_bytes(size)}, and its disk has {format_bytes(free)} free, of "
            f"which {format_bytes(_SPARE_BYTES)} are kept spare. Write fewer rows, or choose another disk."
        )
