import errno
import os
import threading

import pytest
from typer.testing import CliRunner

import data_tools
import fastsgd
from fastsgd import DataError, Dataset, StorageError
from fastsgd.app.cli.app import app
from fastsgd.io import positioned
from fastsgd.stream import cache

PROBLEM = data_tools.DenseProblem(28)


def written(folder, name):
    data_tools.write(PROBLEM, folder / name, 200_000, chunk_rows=20_000)
    if name.endswith(".npy"):
        return Dataset(folder / name, data_tools.labels_path(folder / name))
    return Dataset(folder / name, label="label")


@pytest.fixture(autouse=True)
def no_thread_is_left_running():
    yield
    assert [thread.name for thread in threading.enumerate() if thread.name.startswith("fastsgd")] == []


@pytest.mark.parametrize("name", ["data.npy", "data.parquet", "data.arrow"])
@pytest.mark.parametrize("fate", ["truncated", "changed", "removed"])
def test_a_file_that_changes_mid_run_is_named_and_the_checkpoint_stays_whole(tmp_path, name, fate):
    data, path = written(tmp_path, name), tmp_path / name
    original = path.read_bytes()

    def meddle(record):
        if fate == "truncated":
            os.truncate(path, len(original) // 2)
        elif fate == "changed":
            (tmp_path / "new").write_bytes(original[:-1000] + bytes(1000))
            os.replace(tmp_path / "new", path)
        else:
            path.unlink()

    options = {
        "epochs": 3,
        "memory": "32MB",
        "cache": False,
        "checkpoint": tmp_path / "run.ckpt",
        "checkpoint_every": 0,
    }
    with pytest.raises(DataError, match=f"{name} was {fate}"):
        fastsgd.train(data, **options, callback=meddle)
    path.write_bytes(original)
    records = []
    fastsgd.train(data, **options, resume=True, callback=records.append)
    assert [record["epoch"] for record in records] == [2, 3]


@pytest.mark.parametrize("failure", [OSError(errno.EIO, "Input/output error"), MemoryError("no room")])
def test_a_failure_on_the_reading_thread_reaches_the_caller(tmp_path, monkeypatch, failure):
    data, read = written(tmp_path, "data.npy"), positioned.read_each

    def failing(*arguments):
        if threading.current_thread() is not threading.main_thread():
            raise failure
        return read(*arguments)

    def break_reads(record):
        monkeypatch.setattr(positioned, "read_each", failing)

    expected = (
        (DataError, r"data.*\.npy.*Input/output")
        if isinstance(failure, OSError)
        else (MemoryError, "no room")
    )
    with pytest.raises(expected[0], match=expected[1]):
        fastsgd.train(data, epochs=2, memory="32MB", callback=break_reads)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_the_cache_is_a_clear_error(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "nameless_file", lambda folder: open("/dev/full", "wb"))  # noqa: SIM115
    with pytest.raises(StorageError, match=r"disk is full.*temp_dir"):
        fastsgd.train(written(tmp_path, "data.parquet"), cache=True, temp_dir=tmp_path)


def test_a_full_disk_leaves_the_previous_model_and_checkpoint_whole(tmp_path, monkeypatch):
    data = Dataset(*PROBLEM.arrays(500))
    model = fastsgd.train(data, checkpoint=tmp_path / "run.ckpt")
    model.save(tmp_path / "model.fsgd")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match=r"run\.ckpt: the disk is full"):
        fastsgd.train(data, seed=1, checkpoint=tmp_path / "run.ckpt", checkpoint_every=0)
    with pytest.raises(StorageError, match=r"model\.fsgd: the disk is full"):
        model.with_threshold(1.0).save(tmp_path / "model.fsgd")
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_an_unwritable_checkpoint_is_found_before_any_data_is_read(tmp_path):
    def source():
        raise AssertionError("the data was read")

    with pytest.raises(StorageError, match="no folder"):
        fastsgd.train(source, checkpoint=tmp_path / "absent" / "run.ckpt")


def test_two_runs_at_once_do_not_disturb_each_other(tmp_path):
    data, options = written(tmp_path, "data.parquet"), {"epochs": 2, "cache": True, "temp_dir": tmp_path}
    alone, inner = fastsgd.train(data, **options), []
    outer = fastsgd.train(
        data, **options, callback=lambda record: inner.append(fastsgd.train(data, **options))
    )
    assert [model.coef.tolist() for model in (outer, *inner)] == [alone.coef.tolist()] * 3
    assert os.listdir(tmp_path) == ["data.parquet"]


@pytest.mark.parametrize(
    ("failure", "advice"), [(RuntimeError("can't start new thread"), "threads"), (MemoryError(), "a smaller")]
)
def test_running_out_of_threads_or_memory_gives_advice(tmp_path, monkeypatch, failure, advice):
    data = written(tmp_path, "data.parquet")
    model = fastsgd.train(data, epochs=1)

    def start(thread):
        raise type(failure)(*failure.args)

    monkeypatch.setattr(threading.Thread, "start", start)
    for call in (fastsgd.train, model.evaluate, model.predict):
        with pytest.raises(type(failure), match=advice):
            call(data, threads=2)
    result = CliRunner().invoke(app, ["inspect", str(tmp_path / "data.parquet"), "--threads", "2"])
    assert (result.exit_code, advice in result.output) == (1, True)
