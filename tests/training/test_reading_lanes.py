"""Well-mixed files, of which every lane reads its own part."""

import threading

import numpy as np
import pyarrow as pa
import pyarrow.feather as feather
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LogisticRegression

import fastsgd
from fastsgd import DataError, Dataset
from fastsgd.solve.sgd import round as rounds
from tests.solve.problems import draw, excess
from tests.training.test_resume import bits, interrupt_after, position_in

ROWS, WIDTH = 900_000, 16
OPTIONS = {"memory": "64MB", "threads": 2, "epochs": 1, "cache": False}
FORMATS = ["npy", "arrow", "parquet"]


@pytest.fixture(scope="module")
def rows():
    rng = np.random.default_rng(0)
    hidden = rng.standard_normal((ROWS, WIDTH), np.float32)
    margins = hidden @ rng.normal(0, 0.4, WIDTH) - 1
    return np.cumsum(hidden, axis=1), draw(margins), margins


@pytest.fixture
def seen(monkeypatch):
    """The numbers of the rows in each buffer that a lane learns from."""
    found, run_lane = [], rounds.run_lane

    def noting(updater, state, view, order, *others):
        found.append(view.numbers(order))
        return run_lane(updater, state, view, order, *others)

    monkeypatch.setattr(rounds, "run_lane", noting)
    return found


def stored(folder, format, X, y):
    path = folder / f"rows.{format}"
    if format == "npy":
        np.save(path, X)
        return Dataset(path, y)
    table = pa.table({f"c{at}": X[:, at] for at in range(WIDTH)} | {"y": y})
    if format == "arrow":
        feather.write_feather(table, path, compression="uncompressed")
    else:
        pq.write_table(table, path, row_group_size=30_001, use_dictionary=False)
    return Dataset(path, label="y")


@pytest.mark.parametrize("format", FORMATS)
def test_every_row_is_learned_from_once_and_the_model_is_the_exact_one(format, rows, seen, tmp_path):
    X, y, margins = rows
    model = fastsgd.train(stored(tmp_path, format, X, y), **OPTIONS)
    assert np.array_equal(np.sort(np.concatenate(seen)), np.arange(ROWS))
    assert (model.plan["lanes"], model.history[0]["rows"]) == (2, ROWS)
    exact = LogisticRegression(C=1e6, solver="newton-cholesky").fit(X, y)
    assert (
        excess(margins, X @ model.coef + model.intercept) < excess(margins, exact.decision_function(X)) + 5e-4
    )


@pytest.mark.parametrize("format", FORMATS)
def test_a_run_resumes_to_the_same_bits_on_one_thread(format, rows, seen, tmp_path, monkeypatch):
    data, path = stored(tmp_path, format, *rows[:2]), tmp_path / "run.ckpt"
    whole = fastsgd.train(data, **OPTIONS)
    interrupt_after(monkeypatch, 1)
    with pytest.raises(KeyboardInterrupt):
        fastsgd.train(data, **OPTIONS, checkpoint=path)
    assert seen
    assert 0 < position_in(path)["buffer"] < whole.plan["buffers"]
    resumed = fastsgd.train(data, **OPTIONS | {"threads": 1}, checkpoint=path, resume=True)
    assert bits(resumed, tmp_path) == bits(whole, tmp_path)


def test_a_column_whose_far_cells_only_one_lane_meets_keeps_its_weight(rows, seen, tmp_path):
    X, y, margins = rows
    X, row = X.copy(), 400_003
    X[row, 0] = 3e4 * (1 if y[row] else -1)
    X[row + 1, 0] = -X[row, 0] * (
        1 if y[row] == y[row + 1] else -1
    )  # One of the two is wrong for any weight.
    with pytest.warns(fastsgd.FastSGDWarning, match='"c0" holds'):
        model = fastsgd.train(stored(tmp_path, "npy", X, y), **OPTIONS)
    usual = np.delete(np.arange(ROWS), [row, row + 1])
    exact = LogisticRegression(C=1e6, solver="newton-cholesky").fit(X.astype(float), y)
    assert seen
    ours, best = (excess(margins[usual], each.decision_function(X[usual])) for each in (model, exact))
    assert ours < best + 0.01


@pytest.mark.parametrize("format", FORMATS)
def test_an_infinity_in_either_lane_is_named_and_no_thread_is_left(format, rows, tmp_path):
    for row in (123_457, 776_543):
        X = rows[0].copy()
        X[row, 3] = np.inf
        with pytest.raises(DataError, match=f'row {row + 1:,}, column "c3"'):
            fastsgd.train(stored(tmp_path, format, X, rows[1]), **OPTIONS)
        assert not [each for each in threading.enumerate() if each.name.startswith("fastsgd")]
