"""Runs with little memory, no room on disk, or earlier work in their way."""

import shutil
import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from bench.memory import ALLOWANCE, MB, _probe
from fastsgd import Dataset, FastSGDError, SGDClassifier, load, train, tune
from tests.training.problems import logistic, unread
from tests.training.truths import draw, excess, spell


def test_memory_does_not_grow_with_rows_times_classes(tmp_path):
    """Each copy of the margins of all these rows would take 70 MB."""
    rng, path = np.random.default_rng(0), tmp_path / "a.parquet"
    labels = rng.integers(0, 350, 25_000)
    places = rng.normal(0, 4, (3, 350))[:, labels] + rng.normal(size=(3, 25_000))
    pq.write_table(pa.table([*places, spell("c", labels)], names=["u", "v", "w", "label"]), path)
    task = {"memory": 40 * MB, "threads": 2, "settings": {"multiclass": "ovr", "epochs": 1}}
    assert _probe("train", path, tmp_path / "model.fsgd", **task)["peak"] <= 40 * MB + ALLOWANCE


@pytest.fixture(params=["removed", "none usable"])
def no_temporary_folder(request, monkeypatch, tmp_path):
    def find_none():
        raise FileNotFoundError("No usable temporary directory found")

    if request.param == "removed":
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "removed"))
    else:
        monkeypatch.setattr(tempfile, "gettempdir", find_none)


def test_blas_has_one_thread_in_a_run_and_the_callers_own_after_it():
    def count():
        return {pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]}

    during, (X, y) = [], logistic(500)[:2]
    with threadpool_limits(3, "blas"):
        if count() != {3}:
            pytest.skip("NumPy's BLAS has no threads that can be set")
        train(Dataset(X, y), threads=2, callback=lambda record: during.append(count()))
        assert (during[0], count()) == ({1}, {3})


@pytest.mark.usefixtures("no_temporary_folder")
def test_small_jobs_need_no_temporary_folder(tmp_path):
    X, y, truth = logistic(4000)
    path = tmp_path / "a.csv"
    np.savetxt(path, np.column_stack([X, y]), "%g", ",", header="a,b,c,d,e,f,y", comments="")
    data = Dataset(path, label="y")
    train(data, checkpoint=tmp_path / "run.ckpt").save(tmp_path / "model.fsgd")
    model = load(tmp_path / "model.fsgd")
    assert model.evaluate(data).rows == len(pa.table(model.predict_batches(data))) == 4000
    others = (
        train(data, init=model),
        train(Dataset(iter([(X[:2000], y[:2000]), (X[2000:], y[2000:])]))),
        tune(data, {"alpha": [1e-4, 1e-3]}, validation=0.1).best,
        SGDClassifier().fit(X, y),
    )
    assert max(excess(truth, own.decision_function(X)) for own in (model, *others)) < 2


@pytest.mark.parametrize("settings", [{"epochs": 4}, {"tol": 1e-12}], ids=["sgd", "finishing"])
def test_an_unfinished_checkpoint_is_kept_until_its_run_is_finished(settings, tmp_path):
    X, y, _ = logistic(1500)
    path = tmp_path / "run.ckpt"
    run = {"checkpoint": path, "checkpoint_every": 0, **settings}

    def interrupt(record):
        if record["epoch"] == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(Dataset(X, y), callback=interrupt, **run)
    unfinished = path.read_bytes()
    with pytest.raises(FastSGDError, match="resume"):
        train(Dataset(unread), checkpoint=path, alpha=0.5)
    assert path.read_bytes() == unfinished
    train(Dataset(X, y), resume=True, **run)
    finished = path.read_bytes()
    train(Dataset(X[:700], y[:700]), checkpoint=path)
    assert path.read_bytes() != finished


@pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
@pytest.mark.parametrize(
    ("source", "classes", "settings"),
    [("file", 2, {}), ("function", 2, {"epochs": 2}), ("file", 3, {"epochs": 1})],
    ids=str,
)
def test_sorted_rows_and_a_full_disk_give_a_sound_model_or_say_why_not(
    source, classes, settings, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((120_000, 48), np.float32)
    truth = X @ rng.normal(0, 0.2, (48,) if classes == 2 else (48, classes))
    y = draw(rng, truth)
    table = pa.table({**{f"x{at}": X[:, at] for at in range(48)}, "y": y}).take(np.argsort(y, kind="stable"))
    pq.write_table(
        table, tmp_path / "a.parquet", row_group_size=40_000, use_dictionary=False, compression=None
    )
    data = Dataset(tmp_path / "a.parquet" if source == "file" else lambda: table.to_batches(5000), label="y")
    full = shutil.disk_usage(tmp_path)._replace(free=0)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: full)
    try:
        model = train(data, memory="32MB", multiclass="softmax" if classes > 2 else None, **settings)
    except FastSGDError as error:
        refusal = str(error)
    else:
        refusal = None
        assert excess(truth[:5000], model.decision_function(X[:5000])) < 2
    assert refusal is None or ("order" in refusal and "temp_dir" in refusal)
