"""`optimizer="whitened"` against a naive loop, written from docs/reference/algorithms.md."""

import io
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import fastsgd
from fastsgd.stream.order import Runs
from fastsgd.training import define
from tests.solve.optimizers.test_contract import sparse_rows, trained

STEP, ALPHA, EPOCHS = 0.3, 0.003, 3
pytestmark = pytest.mark.filterwarnings("ignore:Training stopped short")


def correlated_rows(rows, width):
    rng = np.random.default_rng(width)
    factors = rng.normal(size=(rows, width))
    turn = np.linalg.qr(rng.normal(size=(width, width)))[0]
    X = (factors * np.geomspace(1, 0.03, width)) @ turn
    return X.astype(np.float32), factors[:, :4].sum(axis=1) + factors[:, -1] + rng.logistic(size=rows) > 1


def whitening_matrix(model, ridge):
    """M, where a move `u` in whitened coordinates is the move `M @ u` of the weights and the intercept."""
    model.save(file := io.BytesIO())
    file.seek(0)
    with np.load(file) as arrays:
        units, directions, variances = (
            arrays[f"whitening/{n}"] for n in ("units", "directions", "variances")
        )
    stretch = (variances + ridge) ** -0.5
    root = stretch[-1] * np.eye(len(units) + 1) + directions.T * (stretch[:-1] - stretch[-1]) @ directions
    return root / np.append(units, 1)[:, None]


def naive_whitened(X, y, M, batch, S=None):
    """The dense weights with the intercept last, and the weights of the sparse matrix `S`."""
    rows, rate = len(y), y.mean()
    X, curvature = np.column_stack([X, np.ones(rows)]), rate * (1 - rate)
    S = sparse.csr_array((rows, 0)) if S is None else S
    w, G = np.append(np.zeros(X.shape[1] - 1), np.log(rate / (1 - rate))), np.ones(X.shape[1])
    u = np.zeros(X.shape[1])
    v, H, last = np.zeros(S.shape[1]), np.ones(S.shape[1]), np.zeros(S.shape[1])
    prior, seen, firsts = ALPHA * rows, 0, list(range(0, rows, batch)) * EPOCHS
    ratio = 0.25 + 5 / (1 + curvature * np.square(S.data).sum() / (1 + prior) / rows) ** 2
    for t, first in enumerate(firsts):
        step, stop, gradient = STEP * (1 - t / len(firsts)), min(first + batch, rows), 0
        for start in range(first, stop, 8):
            some = slice(start, min(start + 8, stop))
            slopes = expit(X[some] @ w + S[some] @ v) - y[some]
            gradient += slopes @ X[some]
            for row, slope in enumerate(slopes, start):
                seen, cells, s = seen + 1, slice(*S.indptr[row : row + 2]), step * ratio
                for j, value in zip(S.indices[cells], S.data[cells], strict=True):
                    g, due, last[j] = slope * value, ALPHA * (seen - last[j]), seen
                    H[j] += g**2
                    v[j] -= s * (g + due * v[j]) / (np.sqrt((H[j] + prior) * (1 + prior)) + s * due)
        h = M.T @ (gradient + (stop - first) * ALPHA * np.append(w[:-1], 0))
        G += h**2
        r = step * np.maximum(3 * np.abs(u), min(1, 6 / np.sqrt(len(w))))
        move = r * h / (np.sqrt(G) + r * (stop - first + len(w)) * curvature)
        u, w = u - move, w - M @ move
    return w, v


def whitened(X, y, batch):
    settings = {"learning_rate": STEP, "alpha": ALPHA, "epochs": EPOCHS, "batch_size": batch}
    return trained(fastsgd.Dataset(X, y), settings | {"optimizer": "whitened"})


@pytest.mark.parametrize(("width", "batch"), [(5, 1), (13, 16), (40, 100), (13, "full")])
def test_dense_updates_are_those_of_the_formula(width, batch):
    X, y = correlated_rows(803, width)
    model = whitened(X, y, batch)
    M = whitening_matrix(model, ALPHA / y.var())
    expected, _ = naive_whitened(X, y, M, len(y) if batch == "full" else batch)
    assert np.abs(expected[:-1]).max() > 0.1
    np.testing.assert_allclose(np.append(model.coef, model.intercept), expected, atol=1e-4)


@pytest.mark.parametrize(("width", "longest"), [(150, 9), (12, 4), (3000, 45)])
def test_sparse_updates_are_those_of_the_formula(width, longest):
    """Short rows of few columns share slots with the next row's; long ones span vectors, and some repeat a slot."""
    S, y = sparse_rows(width=width, longest=longest)
    model = whitened(S, y, 16)
    M = whitening_matrix(model, ALPHA / y.var())
    intercept, expected = naive_whitened(np.empty((len(y), 0)), y, M, 16, S)
    assert np.abs(expected).max() > 0.1
    np.testing.assert_allclose(np.append(model.coef, model.intercept), [*expected, *intercept], atol=1e-4)


@pytest.mark.parametrize(
    ("rows", "width", "signal", "most"), [(200_000, 20, 25, 0.02), (60_000, 600, 2, 0.0033)]
)
def test_one_step_size_serves_strong_signals_and_faint_ones(rows, width, signal, most):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, width), np.float32)
    y = X.sum(axis=1) * signal / width**0.5 + rng.logistic(size=rows) > 0
    best = log_loss(y, LogisticRegression(C=1e4, tol=1e-8, max_iter=500).fit(X, y).predict_proba(X))
    model = fastsgd.train(fastsgd.Dataset(X, y), epochs=3, alpha=1e-4 / rows)
    assert (log_loss(y, model.predict_proba(X)) - best) / (np.log(2) - best) < most


def test_the_work_on_the_sample_has_the_same_bits_on_any_threads():
    X, y = correlated_rows(40_000, 80)
    one, two = (fastsgd.train(fastsgd.Dataset(X, y), epochs=1, threads=each) for each in (1, 2))
    assert one.convergence["measured_on"] == "sample"
    assert (one.convergence, one.settings) == (two.convergence, two.settings)
    assert np.array_equal(one.coef, two.coef)


def test_the_whitened_columns_are_uncorrelated():
    X, y = correlated_rows(20_000, 20)
    X = np.column_stack([X, np.ones(len(X))])
    white = X @ whitening_matrix(whitened(X[:, :-1], y, 16), 0)
    assert np.linalg.cond(X.T @ X) > 500
    assert np.linalg.cond(white.T @ white) < 3


@pytest.mark.parametrize(
    ("rows", "length", "batch"), [(100_003, 32, 512), (4096, 256, 4096), (70_000, 8, 128)]
)
def test_an_order_of_runs_has_every_row_once_and_spreads_each_batch(rows, length, batch):
    runs = Runs.of(rows, length, batch, seed=1)
    order = runs.shuffled(0, rows)
    assert np.array_equal(np.sort(order), np.arange(rows))
    assert np.array_equal(runs.shuffled(1001, 3002), order[1001:3002])
    means = order[: rows - rows % batch].reshape(-1, batch).mean(axis=1)
    assert np.std(means / rows) < 0.75 / np.sqrt(12 * batch / length)  # of runs drawn at random


@pytest.fixture(scope="module")
def mixed_table():
    """Every number type, with nulls, NaN, weights and a column far from zero."""
    rng, rows = np.random.default_rng(0), 1_100_003
    a, b, c = rng.standard_normal((3, rows), np.float32)
    columns = {
        "single": pa.array(a, mask=rng.random(rows) < 0.1),
        "near": np.where(rng.random(rows) < 0.05, np.nan, a + b / 10).astype(np.float32),
        "double": 1.7e9 + 1e3 * c.astype(float),
        "flag": rng.random(rows) < 0.2,
        **{kind: rng.integers(0, 100, rows, kind) for kind in ("int8", "uint8", "int16", "int32", "int64")},
    }
    margin = a + b + c + columns["flag"] + (columns["int8"] - columns["int64"]) / 50
    return pa.table(columns | {"w": rng.exponential(size=rows) + 0.1, "y": rng.logistic(size=rows) < margin})


@pytest.mark.parametrize("form", ["arrow", "parquet"])
def test_columns_in_place_give_the_model_of_copied_rows(mixed_table, form, tmp_path, monkeypatch):
    path = tmp_path / f"rows.{form}"
    if form == "parquet":
        pq.write_table(mixed_table, path, row_group_size=50_001)
    else:
        with pa.ipc.new_file(path, mixed_table.schema) as file:
            file.write_table(mixed_table, 50_001)
    plans, planned = [], define.make_plan

    def plan(*arguments):
        plans.append(planned(*arguments))
        return replace(plans[-1], in_place=len(plans) == 1)

    monkeypatch.setattr(define, "make_plan", plan)
    data = fastsgd.Dataset(path, label="y", weight="w")
    in_place, copied = (fastsgd.train(data, memory="128MB", epochs=1) for _ in range(2))
    assert plans[0].in_place
    some = mixed_table[:20_000]
    np.testing.assert_allclose(in_place.decision_function(some), copied.decision_function(some), atol=1e-3)
    assert in_place.history[0]["rows"] == len(mixed_table)
    assert in_place.convergence["gap"] < 0.005


@pytest.mark.parametrize("form", ["matrix", "arrow"])
@pytest.mark.parametrize("place", [1, 8, 17, 31])
def test_an_infinity_among_missing_values_is_found_wherever_it_lies_in_a_tile(form, place, tmp_path):
    rng, rows, row = np.random.default_rng(0), 600_000, 32 * 10_001 + place
    X = rng.standard_normal((rows, 9), np.float32)
    y = X[:, 1] + rng.logistic(size=rows) > 0
    X[row - place : row - place + 32, 0], X[row, 0] = np.nan, np.inf
    data = fastsgd.Dataset(X, y)
    if form == "arrow":
        table = pa.table({f"x{at}": column for at, column in enumerate(X.T)} | {"y": y})
        with pa.ipc.new_file(tmp_path / "rows.arrow", table.schema) as file:
            file.write_table(table)
        data = fastsgd.Dataset(tmp_path / "rows.arrow", label="y")
    with pytest.raises(fastsgd.DataError, match="infinite"):
        fastsgd.train(data, memory="40MB", epochs=1)
