# ruff: noqa: F811
from tests.s3_server import ACCESS_KEY, SECRET_KEY, s3, s3_process  # noqa: F401

# isort: split
import io
import pickle
import threading
import traceback

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

from fastsgd.core.errors import DataError, SettingError, StorageError
from fastsgd.io.base import Request
from fastsgd.io.files import File
from fastsgd.io.remote import file as remote_file
from fastsgd.io.remote import stores
from fastsgd.io.remote.urls import public_name
from fastsgd.io.resolve import open_source

X = np.random.default_rng(0).integers(1, 9, (4000, 3)).astype(float)
FORMATS = ["npy", "parquet", "ipc file", "ipc stream", "libsvm"]
SMALL = Request(chunk_bytes=6000, threads=2)


def encoded(format, values=X):
    sink, table = io.BytesIO(), pa.table(dict(zip("abc", values.T, strict=True)))
    if format == "npy":
        np.save(sink, values)
    elif format == "parquet":
        pq.write_table(table, sink, row_group_size=2000, compression="none", use_dictionary=False)
    elif format == "libsvm":
        np.savetxt(sink, values, "1 0:%d 1:%d 2:%d")
    else:
        with (pa.ipc.new_file if format == "ipc file" else pa.ipc.new_stream)(sink, table.schema) as writer:
            writer.write_table(table, 2000)
    return sink.getvalue()


def dense(chunk):
    if chunk.columns is not None:
        return np.column_stack(chunk.columns.columns)
    return chunk.matrix if chunk.sparse is None else chunk.sparse.values.reshape(-1, 3)


def chunks(parts, request=SMALL):
    return (d() for part in parts for block in part.blocks() for d in part.read(block, request))


def values(parts):
    return np.vstack([dense(chunk) for chunk in chunks(parts)])


def opened(s3, key):
    return open_source(f"{s3.name}/{key}", filesystem=s3.filesystem())


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(stores, "FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def memory():
    filesystem = fsspec.filesystem("memory")
    yield filesystem
    filesystem.store.clear()


@pytest.mark.parametrize("format", FORMATS)
def test_a_url_gives_the_files_rows_also_after_pickling(s3, format):
    s3.put("a b/data", encoded(format))
    parts = open_source(s3.url("a b/data"))
    assert parts[0].name == f"s3://{s3.name}/a b/data"
    np.testing.assert_array_equal(values(pickle.loads(pickle.dumps(parts))), X)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("wrap", [lambda fs: fs, lambda fs: pa.fs.PyFileSystem(pa.fs.FSSpecHandler(fs))])
def test_fsspec_file_systems_are_read(memory, format, wrap):
    memory.pipe({"/d/1": encoded(format, X[:100]), "/d/2": encoded(format, X[100:]), "/d/_SUCCESS": b""})
    for source in ("memory://d", "/d/*", ["d/1", "d/2"]):
        np.testing.assert_array_equal(values(open_source(source, filesystem=wrap(memory))), X)


def test_local_files_are_reached_by_url_and_by_file_system(tmp_path):
    (tmp_path / "x").write_bytes(encoded("npy"))
    np.testing.assert_array_equal(values(open_source(f"file://{tmp_path}/*")), X)
    subtree = pa.fs.SubTreeFileSystem(str(tmp_path), pa.fs.LocalFileSystem())
    np.testing.assert_array_equal(values(open_source("*", filesystem=subtree)), X)
    np.testing.assert_array_equal(values(open_source(tmp_path, filesystem=fsspec.filesystem("file"))), X)


def test_folders_and_globs_find_what_they_find_on_disk(s3, tmp_path):
    names = ["d/k=2/p10.pq", "d/k=2/p9.pq", "d/k=10/p1.pq", "d/top.x", "d/_SUCCESS", "d/_temporary/p1.pq"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(encoded("parquet", X[:2]))
    s3.upload(tmp_path)
    for source in ("", "d", "d/", "d/k=2", "d/*", "d/**/*.pq", "*/k=?/p[0-9].pq", "d/**"):
        local, remote = open_source(f"{tmp_path}/{source}"), open_source(s3.url(source))
        expected = [part.name.replace(str(tmp_path), f"s3://{s3.name}") for part in local]
        assert [part.name for part in remote] == expected
        assert [part.layout() for part in remote] == [part.layout() for part in local]
    for source, message in [
        ("nothing", "no such file"),
        ("d/*.csv", "no data file"),
        ("e/*", "no data file"),
    ]:
        with pytest.raises(DataError, match=message):
            open_source(s3.url(source))


def test_a_pyarrow_dataset_in_the_store_is_read(s3):
    s3.put("d/data.parquet", encoded("parquet"))
    dataset = ds.dataset(f"{s3.name}/d", filesystem=s3.filesystem()).filter(ds.field("a") > 4)
    np.testing.assert_array_equal(values(open_source(dataset)), X[X[:, 0] > 4])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("fault", [500, 503, "drop", "cut"])
def test_failed_requests_are_made_again(s3, format, fault):
    s3.put("data", encoded(format))
    s3.fault = lambda number, method: fault if number % 3 == 0 else None
    np.testing.assert_array_equal(values(opened(s3, "data")), X)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("fault", [500, "cut"])
def test_a_store_that_keeps_failing_ends_in_a_storage_error(s3, format, fault):
    s3.put("data", encoded(format))
    parts = opened(s3, "data")
    parts[0].blocks()
    s3.requests.clear()
    s3.fault = lambda number, method: fault if method == "GET" else None
    with pytest.raises(StorageError, match=f"Cannot read {s3.name}/data after 6 attempts"):
        values(parts)
    assert len(s3.requests) <= 30


def test_ranges_are_fetched_several_at_once_and_nothing_else_is(s3, monkeypatch):
    s3.put("data", encoded("npy"))
    (part,) = opened(s3, "data")
    together, read = threading.Barrier(4, timeout=20), stores.ObjectStore.read
    monkeypatch.setattr(stores.ObjectStore, "read", lambda *args: (together.wait(), read(*args))[1])
    s3.requests.clear()
    starts = np.arange(3900, 0, -200)
    chunk = part.take(starts, np.full(20, 2), SMALL)
    np.testing.assert_array_equal(chunk.matrix, X[(starts[:, None] + [0, 1]).ravel()])
    expected = {f"bytes={128 + 24 * start}-{128 + 24 * start + 47}" for start in starts}
    assert sorted(span for method, _, span in s3.requests if method == "GET") == sorted(expected)


@pytest.mark.parametrize("format", FORMATS)
def test_the_object_is_not_looked_at_for_every_chunk(s3, format, monkeypatch):
    monkeypatch.setattr(remote_file, "SECONDS_BETWEEN_CHECKS", np.inf)
    s3.put("data", encoded(format))
    parts = opened(s3, "data")
    s3.requests.clear()
    assert len(list(chunks(parts, Request(chunk_bytes=3000)))) > 10
    assert sum(method == "HEAD" for method, _, _ in s3.requests) <= 4


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("change", ["changed", "truncated", "removed"])
def test_an_object_that_changes_while_it_is_read_is_an_error(s3, format, change):
    s3.put("data", encoded(format))
    reading = chunks(opened(s3, "data"))
    next(reading)
    if change == "removed":
        s3.delete("data")
    else:  # At once, and at the same size: only its tag tells.
        s3.put("data", encoded(format, X[::-1].copy()) if change == "changed" else encoded(format)[:500])
    with pytest.raises(DataError, match=f"data was {change} while in use"):
        list(reading)


def test_a_replaced_fsspec_file_is_an_error(memory):
    memory.pipe("/data", encoded("npy"))
    parts = open_source("/data", filesystem=memory)
    memory.pipe("/data", encoded("npy", X + 1))
    with pytest.raises(DataError, match="was changed while in use"):
        values(parts)


@pytest.mark.parametrize("by_url", [True, False])
def test_a_refusal_is_not_retried_and_nothing_shows_the_keys(s3, by_url):
    s3.put("data", encoded("npy"))
    (part,) = open_source(s3.url("data")) if by_url else opened(s3, "data")
    s3.requests.clear()
    s3.fault = lambda number, method: 403 if method == "GET" else None
    with pytest.raises(StorageError, match="is denied") as error:
        values([part])
    assert sum(method == "GET" for method, _, _ in s3.requests) == 1
    shown = "".join([*traceback.format_exception(error.value), repr(vars(part))])
    assert ACCESS_KEY not in shown
    assert SECRET_KEY not in shown


@pytest.mark.parametrize(
    ("url", "name"),
    [
        ("s3://key:se/cr+et@bucket/a?.npy?region=x", "s3://bucket/a?.npy"),
        ("s3://key:12/34@bucket/a", "s3://bucket/a"),
        ("abfs://box@account.example/a?sv=1&sig=secret", "abfs://box@account.example/a"),
        ("hdfs://host:8020/home/me@work/a", "hdfs://host:8020/home/me@work/a"),
        ("cache::ftp://me:secret@host/a", "cache::ftp://host/a"),
        ("plain/what?x=1", "plain/what?x=1"),
    ],
)
def test_names_hold_no_login_or_query(url, name):
    assert public_name(url) == name


def test_an_unknown_scheme_or_file_system_is_refused():
    url = "nosuch://me:hunter22@place/a?token=opensesame"
    with pytest.raises(DataError, match=r"Cannot open nosuch://place/a: .*filesystem=") as error:
        open_source(url)
    shown = "".join(traceback.format_exception(error.value))
    assert "hunter22" not in shown
    assert "opensesame" not in shown
    with pytest.raises(SettingError, match="pyarrow or fsspec"):
        open_source("a", filesystem="s3")


def test_the_stream_gives_what_a_local_file_gives_for_any_reads(memory, monkeypatch):
    rng, content = np.random.default_rng(0), encoded("npy")
    monkeypatch.setattr(remote_file, "_AHEAD_BYTES", 700)
    monkeypatch.setattr(remote_file, "_REQUEST_BYTES", 1000)
    memory.pipe("/data", content)
    with open_source("/data", filesystem=memory)[0].file.open() as stream:
        at = 0
        for size in rng.choice([0, 1, 50, 900, 5000], 600).tolist():
            at = int(rng.choice([at, at, at + 9, max(0, at - 60), rng.integers(len(content))]))
            assert stream.read_at(size, at) == content[at : at + size]
            at += size


@pytest.mark.parametrize("rows", [10, 4000])
def test_a_fingerprint_follows_the_content_and_not_the_place(s3, tmp_path, rows):
    def local(content):
        (tmp_path / "x").write_bytes(content)
        return File.local(str(tmp_path / "x")).fingerprint()

    content = encoded("npy", X[:rows])
    s3.put("elsewhere", content)
    assert opened(s3, "elsewhere")[0].file.fingerprint() == local(content)
    others = [b"", b"?" + content[1:], content[:-1] + b"?", content + b"\0"]
    assert len({local(content), *map(local, others)}) == 5
