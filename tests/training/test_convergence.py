"""Where training ends up, against exact solvers, and what it says when it goes wrong."""

import re
import warnings

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.svm import LinearSVC

import fastsgd
from fastsgd.core.losses import LOSSES
from fastsgd.solve.optimizers import OPTIMIZERS
from tests.solve.optimizers.reference import LOSS_FORMULAS
from tests.training.problems import logistic

each_optimizer = pytest.mark.parametrize("optimizer", OPTIMIZERS)
X, Y, MARGINS = logistic(5000)
DATA = fastsgd.Dataset(X, Y)
ALPHA = 1e-4
EXACT = {
    ("log_loss", 0): lambda C: LogisticRegression(C=C, solver="newton-cholesky", tol=1e-10),
    ("log_loss", 1): lambda C: LogisticRegression(
        C=C, l1_ratio=1, solver="liblinear", intercept_scaling=100, tol=1e-4, random_state=0
    ),
    ("hinge", 0): lambda C: LinearSVC(C=C, loss="hinge", tol=1e-3, max_iter=100_000, random_state=0),
}


def objective(x, y, coef, intercept, loss="log_loss", l1_ratio=0):
    penalty = l1_ratio * np.abs(coef).sum() + (1 - l1_ratio) / 2 * np.square(coef).sum()
    return LOSS_FORMULAS[loss][0](np.where(y > 0, 1, -1) * (x @ coef + intercept)).mean() + ALPHA * penalty


def least_objective(x, y, loss="log_loss", l1_ratio=0):
    exact = EXACT[loss, l1_ratio](1 / (ALPHA * len(y))).fit(x.astype(float), y)
    return objective(x, y, exact.coef_[0], exact.intercept_[0], loss, l1_ratio)


@pytest.mark.parametrize(
    ("loss", "l1_ratio", "gap"), [("log_loss", 0, 0.005), ("log_loss", 1, 0.01), ("hinge", 0, 0.01)]
)
def test_every_optimizer_reaches_the_exact_objective(real_data, loss, l1_ratio, gap):
    x, y = load_svmlight_file(real_data / "a9a" / "a9a", zero_based=True)
    x.indices, x.indptr = x.indices.astype(np.int32), x.indptr.astype(np.int32)
    least, problem = least_objective(x, y, loss, l1_ratio), {"loss": loss, "l1_ratio": l1_ratio}
    for optimizer in OPTIMIZERS:
        model = fastsgd.train(
            real_data / "a9a" / "a9a", optimizer=optimizer, scale=False, alpha=ALPHA, epochs=50, **problem
        )
        found, zeros = objective(x, y, model.coef, model.intercept, **problem), np.sum(model.coef[1:] == 0)
        print(f"{optimizer}: {found / least - 1:.3%} above {least:.6f}, with {zeros} zeros")
        assert found < least * (1 + gap), optimizer
        assert (zeros >= 20) == bool(l1_ratio), optimizer


@each_optimizer
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_dense_and_sparse_rows_reach_the_same_optimum(optimizer, index_type):
    dense = np.where(np.abs(X) > 0.7, X, 0)
    csr = sparse.csr_array(dense)
    csr.indices, csr.indptr = csr.indices.astype(index_type), csr.indptr.astype(index_type)
    settings = {"optimizer": optimizer, "scale": False, "alpha": ALPHA, "epochs": 30}
    models = [fastsgd.train(fastsgd.Dataset(each, Y), **settings) for each in (dense, csr)]
    for model in models:
        assert objective(dense, Y, model.coef, model.intercept) < 1.0005 * least_objective(dense, Y)
    if optimizer == "sgd":
        np.testing.assert_allclose(*(np.append(each.coef, each.intercept) for each in models), atol=1e-5)


def words():
    rng = np.random.default_rng(0)
    x = sparse.random_array((20_000, 300), density=0.04, format="csr", rng=rng)
    margins = x @ rng.normal(size=300)
    return x, rng.random(20_000) < 1 / (1 + np.exp(-margins)), margins


PROBLEMS = {
    "dense": (X, Y, MARGINS),
    "sparse": words(),
    "badly scaled": (
        (X * [1e6, 1e-6, 1, 100, 1e-3, 1e9] + [1e9, 0, 0, 5, 0, 0]).astype(np.float32),
        Y,
        MARGINS,
    ),
}


@each_optimizer
@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_every_loss_learns_at_the_default_step(optimizer, loss, problem):
    x, y, truth = PROBLEMS[problem]
    with warnings.catch_warnings(action="error"):
        model = fastsgd.train(fastsgd.Dataset(x, y), optimizer=optimizer, loss=loss)
    slack = 0.1 if loss == "perceptron" else 0.01  # On noisy labels a perceptron has no optimum but zero.
    assert roc_auc_score(y, model.decision_function(x)) > roc_auc_score(y, truth) - slack


@each_optimizer
def test_l1_leaves_true_zeros_when_lanes_are_averaged(optimizer):
    x, y, _ = logistic(250_000)
    x = np.column_stack([x, np.random.default_rng(1).standard_normal((len(y), 20), np.float32)])
    model = fastsgd.train(fastsgd.Dataset(x, y), optimizer=optimizer, alpha=0.01, l1_ratio=1, threads=2)
    assert model.plan["lanes"] == 2
    assert np.flatnonzero(model.coef).tolist() == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array], ids=["dense", "sparse"])
@pytest.mark.parametrize(("loss", "size"), [("squared_error", 1), ("squared_hinge", 30), ("log_loss", 1e4)])
def test_divergence_stops_the_run_and_names_a_step_that_works(form, loss, size):
    data = fastsgd.Dataset(form(X * np.float32(size)), Y)
    settings = {"loss": loss, "optimizer": "sgd", "scale": False, "epochs": 50}
    with pytest.raises(fastsgd.DivergenceError, match="epoch 1 with a step size of 5") as caught:
        fastsgd.train(data, learning_rate=5, **settings)
    step = float(re.search(r"Try learning_rate=([\d.e-]+\d)", str(caught.value))[1])
    assert fastsgd.train(data, learning_rate=step, **settings).evaluate(data).roc_auc > 0.8


def test_a_hinge_model_that_is_a_constant_warns_with_a_remedy_that_works():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(20_000, 5))
    data = fastsgd.Dataset(rows, rng.logistic(size=len(rows)) < rows[:, 0] - 4)
    with pytest.warns(fastsgd.FastSGDWarning, match="no weights did better than a constant.*balanced"):
        fastsgd.train(data, loss="hinge")
    with warnings.catch_warnings(action="error"):
        assert fastsgd.train(data, loss="hinge", class_weight="balanced").coef[0] > 0.5


def test_a_model_worse_than_a_constant_warns():
    noise = fastsgd.Dataset(X, np.random.default_rng(5).permutation(Y))
    with pytest.warns(fastsgd.FastSGDWarning, match="worse than a constant.*smaller step"):
        fastsgd.train(noise, optimizer="sgd", learning_rate=5, schedule="constant", epochs=5)
    with warnings.catch_warnings(action="error"):
        fastsgd.train(noise)
