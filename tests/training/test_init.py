"""Continuing a model, and making it again from its settings."""

import json
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

import fastsgd
from fastsgd.core.settings import OPTIMIZER_NAMES
from fastsgd.solve.optimizers import OPTIMIZERS
from tests.training.problems import logistic, unread

X, Y, _ = logistic(3200)
DATA = fastsgd.Dataset(X, Y)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
def test_two_halves_with_a_saved_model_between_are_one_run(optimizer, form, tmp_path):
    fixed = {"optimizer": optimizer, "learning_rate": 0.05, "alpha": 0.02, "l1_ratio": 0.5, "scale": False}
    each = {"epochs": 1, "schedule": "constant", "shuffle": False}
    halves = [fastsgd.Dataset(form(X[rows]), Y[rows]) for rows in np.split(np.arange(3200), 2)]
    fastsgd.train(halves[0], fit_intercept=False, **fixed, **each).save(tmp_path / "half.fsgd")
    continued = fastsgd.train(halves[1], init=fastsgd.load(tmp_path / "half.fsgd"), **each)
    whole = fastsgd.train(fastsgd.Dataset(form(X), Y), fit_intercept=False, **fixed, **each)
    np.testing.assert_allclose(continued.coef, whole.coef, atol=2e-5)


@pytest.mark.parametrize("after", OPTIMIZERS)
@pytest.mark.parametrize("before", ["adagrad", "asgd"])
def test_any_optimizer_starts_from_the_weights_and_leaves_them_alone(before, after):
    first = fastsgd.train(DATA, optimizer=before, epochs=2)
    coef = first.coef
    second = fastsgd.train(DATA, init=first, optimizer=after, learning_rate=1e-8, epochs=1)
    np.testing.assert_allclose(second.decision_function(X), first.decision_function(X), atol=1e-3)
    np.testing.assert_array_equal(first.coef, coef)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_new_sparse_indices_are_learned_as_from_both_files(optimizer, tmp_path):
    dump_svmlight_file(X[:, :3], Y, str(tmp_path / "narrow.svm"))
    dump_svmlight_file(X, Y, str(tmp_path / "wide.svm"))
    second = fastsgd.train(
        tmp_path / "wide.svm",
        init=fastsgd.train(tmp_path / "narrow.svm", optimizer=optimizer, learning_rate=0.3),
    )
    both = fastsgd.train(fastsgd.Dataset(np.vstack([X * (np.arange(6) < 3), X]), np.tile(Y, 2)))
    np.testing.assert_allclose(second.coef, both.coef, atol=0.1)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_a_chunk_of_one_class_nudges_the_model(optimizer):
    first = fastsgd.train(DATA, optimizer=optimizer)
    with warnings.catch_warnings(action="error"):
        second = fastsgd.train(fastsgd.Dataset(X[Y][:40], Y[Y][:40]), init=first, epochs=1)
    assert second.classes == first.classes
    assert first.intercept < second.intercept < first.intercept + 0.5


def test_what_shapes_the_features_cannot_change():
    first = fastsgd.train(DATA, epochs=1)
    with pytest.raises(fastsgd.SettingError, match=r"scale.*cannot change"):
        fastsgd.train(fastsgd.Dataset(unread), init=first, scale=False)
    with pytest.raises(fastsgd.DataError, match="label 2"):
        fastsgd.train(fastsgd.Dataset(X, Y * 2), init=first)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"optimizer": "sgd", "seed": 3},
        {"optimizer": "asgd", "loss": "hinge", "batch_size": "full"},
        {"optimizer": "ftrl", "l1_ratio": 0.5, "class_weight": {True: 3}},
        {"negative_rate": 0.3, "validation": 0.2, "patience": 2},
    ],
    ids=str,
)
def test_its_settings_make_the_model_again(settings):
    model = fastsgd.train(DATA, **settings)
    again = fastsgd.train(DATA, **json.loads(json.dumps(model.settings)))
    np.testing.assert_array_equal(again.decision_function(X), model.decision_function(X))
    assert again.settings == model.settings


@pytest.mark.parametrize("optimizer", OPTIMIZER_NAMES)
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
@pytest.mark.filterwarnings("ignore:The model is worse", "ignore:.*far larger than in the earlier runs")
def test_a_finished_model_is_where_training_goes_on_from_even_on_a_wider_scale(optimizer, l1_ratio):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 3)).astype(np.float32)
    y = X @ [2, 1, 0] + rng.logistic(size=len(X)) > 0
    X[::50, 1] = np.nan
    settings = {"optimizer": optimizer, "l1_ratio": l1_ratio, "alpha": 0.01, "learning_rate": 1e-3}
    first = fastsgd.train(fastsgd.Dataset(X, y), tol=1e-4, **settings)
    wider = X.copy()
    wider[:, 0] *= 8
    second = fastsgd.train(fastsgd.Dataset(wider, y), init=first, epochs=1, learning_rate=1e-14)
    assert second._fitted.scaling.scale[0] > 4
    np.testing.assert_allclose(second.decision_function(X), first.decision_function(X), atol=1e-4)
