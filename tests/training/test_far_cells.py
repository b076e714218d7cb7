"""Heavy tails, sentinels, and sparse columns far from zero."""

import warnings

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fastsgd import Dataset, FastSGDWarning, SGDClassifier, load, train
from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import fit_scaling
from fastsgd.stream.feeds import MemoryFeed
from tests.solve.problems import draw, excess

pytestmark = pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")
both_forms = pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix], ids=["dense", "sparse"])
TRUTH = np.array([1.5, -1, 0.5])


def plain(rows, seed=0):
    X = np.random.default_rng(seed).normal(size=(rows, 3))
    return X, draw(X @ TRUTH, seed + 1)


def unsampled(rows):
    """Rows that the sample leaves out."""
    numbers = Rows(np.arange(rows, dtype=float)[:, None])
    return np.delete(np.arange(rows), MemoryFeed(numbers, 0).sample(65_536).rows.dense.astype(int))


def test_only_a_heavy_tail_changes_a_columns_scale():
    rng = np.random.default_rng(0)
    light = [rng.normal(5, 2, 20_000), rng.exponential(3, 20_000), rng.lognormal(0, 0.8, 20_000)]
    light += [rng.random(20_000) < 0.1, rng.normal(size=20_000) + 1000 * (rng.random(20_000) < 0.4)]
    coded = [np.where(rng.random(20_000) < share, -99_999, light[0]) for share in (1e-4, 0.02, 0.2)]
    scaling = fit_scaling(np.column_stack(light + coded), scale=True, centred=True)
    assert scaling.scale[:5] == pytest.approx(np.std(light, axis=1))
    assert scaling.mean[:5] == pytest.approx(np.mean(light, axis=1))
    assert scaling.scale[5:] == pytest.approx([2] * 3, rel=0.7)
    assert scaling.mean[5:] == pytest.approx([5] * 3, abs=1.5)


@both_forms
@pytest.mark.parametrize("rows", [5000, 300_000])
def test_a_heavy_tailed_price_is_learned(form, rows):
    X = plain(rows)[0]
    X[:, 0] = np.exp(3 * X[:, 0] + 5)
    truth = X @ [1 / 300, -1, 0.5] - 1.5
    assert excess(truth, train(Dataset(form(X), draw(truth))).decision_function(form(X))) < 0.01


@both_forms
@pytest.mark.parametrize("settings", [{}, {"epochs": 3}, {"optimizer": "sgd"}, {"loss": "modified_huber"}])
def test_sentinels_that_agree_with_their_labels_change_nothing(form, settings):
    X, y = plain(20_000)
    clean = train(Dataset(X, y), **settings)
    X[np.flatnonzero(y)[[3, 5000]], 0], X[np.flatnonzero(y)[9], 1] = 9_999_999, -1e20
    model = train(Dataset(form(X), y), **settings)
    assert model.coef == pytest.approx(clean.coef, abs=0.05)
    assert model.history[0]["rows"] == len(y)


@pytest.mark.parametrize("place", ["sampled", "unsampled"])
@pytest.mark.parametrize("settings", [{}, {"epochs": 1}])
def test_a_sentinel_that_contradicts_its_label_is_named_wherever_it_lies(place, settings):
    X, y = plain(700_000)
    rows = unsampled(len(y)) if place == "unsampled" else np.delete(np.arange(len(y)), unsampled(len(y)))
    X[rows[y[rows] == 0][1234], 0] = 99_999_999
    table = pa.table(dict(zip(["salary", "tenure", "visits"], X.T, strict=True)))
    with pytest.warns(FastSGDWarning, match=r'"salary" holds 99999999,.*curves'):
        model = train(Dataset(table, y), **settings)
    assert model.convergence["measured_on"] != "sample"
    assert model.convergence["passes"] <= 12
    assert model.evaluate(Dataset(table, y)).log_loss < 0.65
    assert model.coef[1] < -0.6


@both_forms
@pytest.mark.parametrize(("rows", "cells", "value"), [(1000, 3, 400), (20_000, 400, -9999)])
def test_a_code_for_missing_is_named(form, rows, cells, value):
    X, y = plain(rows)
    X[np.append(np.flatnonzero(y == (value < 0))[:2], np.arange(2, cells) * 7), 0] = value
    with pytest.warns(FastSGDWarning, match=f'(Column "c0"|Index 0) holds {value},'):
        train(Dataset(form(X), y))


def test_far_cells_in_a_useless_column_are_not_worth_a_warning():
    X, y = plain(20_000)
    X = np.c_[X, np.random.default_rng(5).normal(size=len(y))]
    X[:6, 3] = 1e9
    assert train(Dataset(X, y)).coef == pytest.approx([*TRUTH, 0], abs=0.06)


@pytest.mark.parametrize("label", [0, 1])
def test_a_large_value_in_new_rows_leaves_the_margins_as_they_were(label):
    first, (X, y) = train(Dataset(*plain(50_000))), plain(4000, seed=7)
    X[np.flatnonzero(y == label)[0], 0] = 900
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The model is worse")
        second = train(Dataset(X, y), init=first, epochs=1, learning_rate=1e-9)
    assert second.decision_function(X) == pytest.approx(first.decision_function(X), rel=1e-4, abs=1e-4)


@both_forms
def test_a_stream_of_chunks_outlives_a_sentinel(form):
    estimator = SGDClassifier()
    for chunk in range(8):
        X, y = plain(4000, seed=2 * chunk)
        X[np.flatnonzero(y)[0], 0] = 88_888 if chunk in (0, 5) else 1
        estimator.partial_fit(form(X), y, classes=[0, 1])
    assert estimator.coef_[0] == pytest.approx(TRUTH, abs=0.2)


def listings(rows):
    """A year, a longitude that a few rows lack, and a one-hot district."""
    rng = np.random.default_rng(0)
    year, longitude, district = (
        rng.integers(1990, 2020, rows),
        rng.normal(-74, 0.2, rows),
        rng.integers(0, 20, rows),
    )
    longitude[:3] = 0
    truth = (year - 2005) / 8 - (longitude + 74) * 4 + district % 2 - 0.5
    X = np.c_[np.eye(20)[district], year, longitude]
    return X, draw(truth), truth


@pytest.mark.parametrize("settings", [{}, {"epochs": 5}, {"epochs": 5, "optimizer": "ftrl", "l1_ratio": 1.0}])
def test_sparse_columns_far_from_zero_are_learned_as_dense_ones_are(settings):
    X, y, truth = listings(30_000)
    model = train(Dataset(sparse.csr_matrix(X), y), **settings)
    assert model.decision_function(sparse.csr_matrix(X)) == pytest.approx(X @ model.coef + model.intercept)
    assert excess(truth, model.decision_function(sparse.csr_matrix(X))) < 0.01


def test_a_model_with_centred_slots_is_saved_and_continued(tmp_path):
    X, y, _ = listings(5000)
    data = Dataset(sparse.csr_matrix(X), y)
    (first := train(data)).save(tmp_path / "m")
    with np.load(tmp_path / "m") as file:
        assert file["scaling/dense_slots"].tolist() == [20, 21]
    second = train(data, init=load(tmp_path / "m"), epochs=1, learning_rate=1e-9)
    assert second.decision_function(data) == pytest.approx(first.decision_function(data), abs=1e-3)


@both_forms
def test_a_resumed_run_remembers_its_far_cells(form, tmp_path):
    def interrupt(record):
        raise KeyboardInterrupt

    X, y = plain(80_000)
    rows = unsampled(len(y))
    X[rows[y[rows] == 0][5], 0] = 7e6
    data, path = Dataset(form(X), y), tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        train(data, epochs=2, checkpoint=path, callback=interrupt)
    models = []
    for options in ({}, {"checkpoint": path, "resume": True}):
        with pytest.warns(FastSGDWarning, match="holds 7000000,"):
            models.append(train(data, epochs=2, **options))
    assert np.array_equal(models[0].coef, models[1].coef)


@pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning", "error::RuntimeWarning")
def test_under_the_hinge_the_other_columns_make_up_for_one_that_a_sentinel_pins():
    X, y = plain(20_000)
    X[:, 2] = X[:, 0] + 0.3 * X[:, 2]
    X[np.flatnonzero(~y)[:3], 0] = 1e9
    model = train(Dataset(X, y), loss="hinge", epochs=2)
    assert model.coef[2] > 0.5


def test_a_short_tail_that_has_one_label_by_luck_does_not_ruin_new_rows():
    def ratios(rows, seed):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(rows, 24))
        is_tail = (rng.random(X.shape) < 0.025) & (np.arange(24) > 0)
        truth = X[:, 0] - 2
        return np.where(is_tail, rng.lognormal(8, 1, X.shape), X), draw(truth, seed), truth

    X, _, truth = ratios(20_000, 9)
    models = [train(Dataset(*ratios(400, seed)[:2])) for seed in range(3)]
    assert max(excess(truth, model.decision_function(X)) for model in models) < 1
