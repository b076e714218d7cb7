"""What every part promises, whatever holds its rows."""

import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
import scipy.sparse as sp

from fastsgd.core.errors import DataError
from fastsgd.io.base import Request
from fastsgd.io.resolve import open_source

X = np.random.default_rng(0).normal(size=(3000, 5))
X[X < -0.5] = 0
TABLE = pa.table({name: X[:, at] for at, name in enumerate("abcde")})
SMALL = Request(chunk_bytes=8000, threads=2)


def npy(path, array):
    with open(path, "wb") as file:
        np.save(file, array)
    return path


def ipc(path, new, codec=None, rows=700):
    with new(str(path), TABLE.schema, options=pa.ipc.IpcWriteOptions(compression=codec)) as writer:
        writer.write_table(TABLE, rows)
    return path


def parquet(path):
    pq.write_table(TABLE, path, row_group_size=700, use_dictionary=False)
    return path


def mapped(path, array, mode="r"):
    return np.load(npy(path, array), mmap_mode=mode)


def spaced():
    wide = np.full((6001, 11), -1.0)
    wide[1::2, 1::2] = X
    return wide


FILES = {
    "npy": lambda p: npy(p, X),
    "npy fortran": lambda p: npy(p, np.asfortranarray(X)),
    "npy big-endian": lambda p: npy(p, X.astype(">f8")),
    "npy fortran big-endian": lambda p: npy(p, np.asfortranarray(X.astype(">f8"))),
    "npy records": lambda p: npy(p, np.rec.fromarrays(X.T, names=list("abcde"))),
    "parquet": parquet,
    "ipc file": lambda p: ipc(p, pa.ipc.new_file),
    "ipc file of one batch": lambda p: ipc(p, pa.ipc.new_file, rows=3000),
    "ipc file lz4": lambda p: ipc(p, pa.ipc.new_file, "lz4"),
    "ipc stream": lambda p: ipc(p, pa.ipc.new_stream),
    "ipc stream zstd": lambda p: ipc(p, pa.ipc.new_stream, "zstd"),
    "dataset of files": lambda p: ds.dataset(parquet(p)),
}
SOURCES = {
    **FILES,
    "array": lambda p: X,
    "array fortran": lambda p: np.asfortranarray(X),
    "array big-endian": lambda p: X.astype(">f8"),
    "np.matrix": lambda p: sp.csr_matrix(X).todense(),
    "nested list": lambda p: X.tolist(),
    "list of rows": lambda p: list(X),
    "list of arrays": lambda p: [X[:1000], X[:0], X[1000:]],
    "pair": lambda p: (X, X[:, 0]),
    "memmap": lambda p: mapped(p, X),
    "memmap fortran": lambda p: mapped(p, np.asfortranarray(X)),
    "memmap strided": lambda p: mapped(p, spaced())[1::2, 1::2],
    "memmap fortran strided": lambda p: mapped(p, np.asfortranarray(spaced()))[1::2, 1::2],
    "memmap reversed": lambda p: mapped(p, X[::-1].copy())[::-1],
    "memmap as ndarray": lambda p: np.asarray(mapped(p, np.vstack([X, X])))[3000:],
    "memmap private": lambda p: mapped(p, X, "c"),
    "memmap private fortran": lambda p: mapped(p, np.asfortranarray(X), "c"),
    **{
        kind: lambda p, kind=kind: sp.csr_array(X).asformat(kind)
        for kind in ("csr", "csc", "coo", "lil", "bsr")
    },
    "table": lambda p: pa.Table.from_batches(TABLE.to_batches(700)),
    "record batch": lambda p: TABLE.to_batches()[0],
    "pandas": lambda p: pd.DataFrame(X, columns=list("abcde"), index=np.arange(3000)[::-1] * 2),
    "polars": lambda p: pl.from_arrow(TABLE),
    "polars lazy": lambda p: pl.from_arrow(TABLE).lazy(),
    "reader": lambda p: TABLE.to_reader(700),
    "generator": lambda p: ((X[at : at + 700], X[at : at + 700, 0]) for at in range(0, 3000, 700)),
    "function": lambda p: lambda: iter(TABLE.to_batches(700)),
    "dataset in memory": lambda p: ds.dataset(TABLE),
}


def dense(chunk):
    if chunk.sparse is not None:
        indptr, indices, values = chunk.sparse
        assert (indptr.dtype, indices.dtype, indptr[0]) == (np.int64, np.uint32, 0)
        return sp.csr_array((values, indices, indptr), shape=(chunk.rows, 5)).toarray()
    if chunk.columns is not None:
        return np.column_stack([column.to_numpy() for column in chunk.columns.columns])
    assert chunk.matrix.dtype.isnative
    return chunk.matrix


def read_all(parts, request=SMALL):
    return [d() for part in parts for block in part.blocks() for d in part.read(block, request)]


@pytest.fixture(params=SOURCES)
def parts(request, tmp_path):
    return open_source(SOURCES[request.param](tmp_path / "data"))


def test_every_row_is_read_in_order_in_small_chunks_that_outlive_the_read(parts):
    for part in parts:
        layout = part.layout()
        assert (len(layout.schema) if layout.kind == "table" else layout.width) == 5
    deferred = [d for part in parts for block in part.blocks() for d in part.read(block, SMALL)]
    with ThreadPoolExecutor(2) as pool:
        chunks = list(pool.map(lambda finish: finish(), deferred[::-1]))[::-1]
    np.testing.assert_array_equal(np.vstack([dense(chunk) for chunk in chunks]), X)
    assert all(len(dense(chunk)) == chunk.rows <= 400 for chunk in chunks)


def test_blocks_and_origins_count_the_rows_before_them(parts):
    for part in parts:
        rows = 0
        for block in part.blocks():
            assert block.first == rows
            for deferred in part.read(block, SMALL):
                chunk = deferred()
                assert chunk.origin.place(0) == f"{part.name}, row {rows + 1:,}"
                rows += chunk.rows
            assert block.rows in (None, rows - block.first)


def test_a_second_reading_gives_the_same_rows_or_is_refused(parts):
    read_all(parts)
    if parts[0].once:
        with pytest.raises(DataError, match="already been read"):
            read_all(parts)
    else:
        np.testing.assert_array_equal(np.vstack([dense(chunk) for chunk in read_all(parts)]), X)


@pytest.mark.parametrize("ranges", [[(990, 10), (5, 300), (7, 0), (0, 1)], [(9, 1), (2, 2)], [(40, 9)], []])
def test_addressable_parts_give_any_ranges(parts, ranges):
    part = parts[0]
    starts, lengths = np.array(ranges, np.int64).reshape(-1, 2).T
    if not part.addressable:
        with pytest.raises(NotImplementedError):
            part.take(starts, lengths, SMALL)
        return
    rows = [row for start, length in ranges for row in range(start, start + length)]
    for into in (None, np.empty((len(rows), 5))):
        chunk = part.take(starts, lengths, SMALL, into)
        np.testing.assert_array_equal(dense(chunk), X[rows])
    assert [chunk.origin.place(at) for at in range(len(rows))] == [
        f"{part.name}, row {r + 1:,}" for r in rows
    ]


@pytest.mark.parametrize("names", [["b", "d"], []])
def test_tables_give_just_the_requested_columns(parts, names):
    chunks = read_all(parts, Request(dict.fromkeys(names, "number")))
    assert sum(chunk.rows for chunk in chunks) == 3000
    if parts[0].layout().kind == "table":
        assert all(chunk.columns.schema.names == names for chunk in chunks)
        assert all(chunk.columns.num_rows == chunk.rows for chunk in chunks)


@pytest.mark.parametrize("kind", FILES)
def test_file_parts_pickle_small_and_keep_nothing_open(kind, tmp_path):
    source = FILES[kind](tmp_path / "data")
    before = len(os.listdir("/dev/fd"))
    (part,) = open_source(source)
    reading = part.read(part.blocks()[0], SMALL)
    next(reading)()
    reading.close()
    assert len(os.listdir("/dev/fd")) == before
    pickled = pickle.dumps(part)
    assert len(pickled) < 5000
    np.testing.assert_array_equal(np.vstack([dense(chunk) for chunk in read_all([pickle.loads(pickled)])]), X)


@pytest.mark.parametrize("kind", [kind for kind in FILES if "dataset" not in kind])
@pytest.mark.parametrize("cut", [1, 9, 1000])  # A stream less its last 8 bytes is whole, and is warned of.
def test_a_truncated_file_is_refused_before_any_row_is_read(kind, cut, tmp_path):
    path = FILES[kind](tmp_path / "data")
    os.truncate(path, path.stat().st_size - cut)
    with pytest.raises(DataError, match="truncated") as error:
        open_source(path)[0].blocks()
    assert str(path) in str(error.value)


@pytest.mark.parametrize("kind", FILES)
@pytest.mark.parametrize("change", ["truncated", "changed", "removed"])
def test_a_file_that_changes_in_the_middle_of_a_block_gives_no_more_rows(kind, change, tmp_path):
    path = tmp_path / "data"
    (part,) = open_source(FILES[kind](path))
    reading = part.read(part.blocks()[0], SMALL)
    next(reading)()
    if change == "truncated":
        os.truncate(path, 200)
    elif change == "removed":
        path.unlink()
    else:  # By another file of the same size and time.
        other, status = tmp_path / "other", path.stat()
        other.write_bytes(path.read_bytes()[::-1])
        os.utime(other, ns=(status.st_atime_ns, status.st_mtime_ns))
        other.replace(path)
    with pytest.raises(DataError, match=f"data was {change} while in use"):
        next(reading)()
