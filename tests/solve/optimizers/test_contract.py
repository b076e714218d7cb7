"""Every registered optimizer, loss and schedule, through `train`, against the naive loop in reference.py."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import fastsgd
from fastsgd.core.losses import LOSSES
from fastsgd.core.settings import OPTIMIZER_NAMES, SCHEDULE_NAMES
from fastsgd.solve.optimizers import OPTIMIZERS
from fastsgd.solve.schedules import SCHEDULES
from tests.solve.optimizers.reference import RULES, naive_train

pytestmark = pytest.mark.filterwarnings("ignore:The model is worse")
each_optimizer = pytest.mark.parametrize("optimizer", RULES)  # test_whitened.py has the other
each_kind = pytest.mark.parametrize("kind", ["dense", "sparse"])
BASE = {"learning_rate": 0.1, "schedule": "linear", "alpha": 0.003, "epochs": 3, "batch_size": 16}


def labels_for(X, rng):
    return X @ rng.normal(size=X.shape[1]) + rng.normal(size=len(X)) > 0.4


def dense_rows(rows=203, width=13, dtype=np.float32):
    rng = np.random.default_rng(width)
    X = rng.normal(size=(rows, width)).astype(dtype)
    return X, labels_for(X, rng)


def sparse_rows(rows=203, width=150, longest=9, ones=False):
    """With empty rows, unsorted and repeated indices, and columns from common to unused."""
    rng = np.random.default_rng(width)
    indptr = np.append(0, np.cumsum(rng.integers(0, longest, rows)))
    indices = (rng.random(indptr[-1]) ** 3 * width).astype(np.int32)
    values = np.ones(len(indices), np.float32) if ones else rng.normal(size=len(indices)).astype(np.float32)
    X = sparse.csr_array((values, indices, indptr), (rows, width))
    return X, labels_for(X.toarray(), rng)


def rows_of(kind):
    return dense_rows() if kind == "dense" else sparse_rows()


def trained(data, settings, **resources):
    return fastsgd.train(data, shuffle=False, scale=False, **settings, **{"threads": 1} | resources)


def assert_same(model, found, expected, history, tolerance=2e-5):
    assert np.abs(expected[:-1]).max() > 1e-3
    np.testing.assert_allclose(found, expected, atol=tolerance * max(1, np.abs(expected).max()), rtol=0)
    np.testing.assert_allclose([each["loss"] for each in model.history], history, rtol=5 * tolerance)


def check(X, y, weights=None, *, resources=(), tolerance=2e-5, **settings):
    settings, is_sparse = BASE | settings, sparse.issparse(X)
    model = trained(fastsgd.Dataset(X, y, weight=weights), settings, **dict(resources))
    matrix = (X.toarray() if is_sparse else X).astype(float)
    expected, history = naive_train(matrix, y, weights, is_sparse=is_sparse, **settings)
    if is_sparse and settings["optimizer"] == "asgd":  # An idle weight's path is averaged as a straight line.
        tolerance = max(tolerance, 2e-4)
    assert_same(model, np.append(model.coef, model.intercept), expected, history, tolerance)
    return model, expected


def test_every_registered_rule_is_a_setting():
    assert (tuple(OPTIMIZERS), tuple(SCHEDULES)) == (OPTIMIZER_NAMES, SCHEDULE_NAMES)


@each_optimizer
@each_kind
@pytest.mark.parametrize("batch_size", [1, 7, 16, 100, 1000, "full"])
def test_batch_sizes(optimizer, kind, batch_size):
    check(*rows_of(kind), optimizer=optimizer, batch_size=batch_size)


@each_optimizer
@each_kind
@pytest.mark.parametrize("schedule", SCHEDULES)
def test_schedules(optimizer, kind, schedule):
    check(*rows_of(kind), optimizer=optimizer, schedule=schedule, batch_size=7)


@each_optimizer
@each_kind
@pytest.mark.parametrize("loss", LOSSES)
def test_losses_with_row_weights(optimizer, kind, loss):
    weights = np.random.default_rng(0).uniform(1, 9, 203)
    check(*rows_of(kind), weights, optimizer=optimizer, loss=loss, learning_rate=0.05)


@each_optimizer
@each_kind
@pytest.mark.parametrize("l1_ratio", [0.5, 1.0])
def test_l1_and_elastic_net_leave_the_same_zeros(optimizer, kind, l1_ratio):
    alpha = 0.06 if kind == "dense" else 0.004
    # Two penalties that a sparse weight pays late do not commute exactly, and neither does the mean.
    late = kind == "sparse" and optimizer != "ftrl" and (l1_ratio < 1 or optimizer == "asgd")
    settings = {"optimizer": optimizer, "alpha": alpha, "l1_ratio": l1_ratio}
    model, expected = check(*rows_of(kind), tolerance=5e-4 if late else 2e-5, **settings)
    assert (expected == 0).any()
    np.testing.assert_array_equal(model.coef == 0, expected[:-1] == 0)


@each_optimizer
@each_kind
def test_no_intercept_and_no_penalty(optimizer, kind):
    model, _ = check(*rows_of(kind), optimizer=optimizer, fit_intercept=False, alpha=0.0)
    assert model.intercept == 0


@each_optimizer
@pytest.mark.parametrize("width", [1, 7, 8, 9, 16, 28, 67, 300])
def test_dense_widths(optimizer, width):
    check(*dense_rows(width=width), optimizer=optimizer)


@pytest.mark.parametrize("width", [3, 8, 21])
def test_float64_rows(width):
    check(*dense_rows(width=width, dtype=np.float64), optimizer="adagrad", batch_size=7)


@each_optimizer
@pytest.mark.parametrize("shape", [{"ones": True}, {"width": 3}, {"width": 5000, "longest": 120}], ids=str)
def test_sparse_shapes(optimizer, shape):
    check(*sparse_rows(**shape), optimizer=optimizer)


@each_optimizer
@pytest.mark.parametrize("batch_size", [1, 16, 100])
@pytest.mark.parametrize("l1_ratio", [0.0, 0.5])
def test_a_missing_value_is_the_mean_and_an_indicator(optimizer, batch_size, l1_ratio):
    X, y = dense_rows(width=11)
    missing = np.random.default_rng(1).random(X.shape) < 0.02
    missing[:40] = False
    X[missing] = np.nan
    settings = BASE | {"optimizer": optimizer, "batch_size": batch_size, "l1_ratio": l1_ratio}
    model = trained(fastsgd.Dataset(X, y), settings)
    filled = np.column_stack([np.where(missing, np.nanmean(X.astype(float), axis=0), X), missing])
    expected, history = naive_train(filled, y, is_sparse=False, **settings)
    assert_same(model, model.decision_function(X), filled @ expected[:-1] + expected[-1], history)


@each_optimizer
@pytest.mark.parametrize("batch_size", [1, 7, 100])
def test_rows_of_numbers_and_categories(optimizer, batch_size):
    X, y = dense_rows(width=5)
    levels = np.random.default_rng(2).integers(0, 12, len(y)) + 6 * y
    table = pa.table({**{f"x{at}": X[:, at] for at in range(5)}, "kind": [f"k{each}" for each in levels]})
    settings = BASE | {"optimizer": optimizer, "batch_size": batch_size}
    model = trained(fastsgd.Dataset(table, y), settings | {"hash_bits": 16})
    matrix = np.column_stack([X, np.eye(18)[levels]])
    expected, history = naive_train(matrix, y, is_sparse=np.arange(23) >= 5, **settings)
    margins = matrix @ expected[:-1] + expected[-1]
    assert_same(
        model, model.decision_function(table), margins, history, 2e-4 if optimizer == "asgd" else 2e-5
    )


@pytest.fixture(scope="module")
def beyond_a_buffer():
    return dense_rows(rows=60_001, width=100)


@each_optimizer
@pytest.mark.parametrize("batch_size", [100, 45_000, "full"])
def test_batches_across_buffers(optimizer, batch_size, beyond_a_buffer):
    threads = 1 if batch_size == 100 else 2
    resources = {"memory": "32MB", "cache": True, "threads": threads}
    settings = {"optimizer": optimizer, "batch_size": batch_size, "epochs": 2, "alpha": 1e-4, "l1_ratio": 0.3}
    model, _ = check(*beyond_a_buffer, resources=resources, tolerance=1e-4, **settings)
    assert model.plan["buffer_rows"] < 45_000


@each_optimizer
def test_sparse_batches_that_are_summed_before_they_are_applied(optimizer):
    X, y = sparse_rows(rows=70_001, width=40)
    check(X, y, resources={"threads": 2}, optimizer=optimizer, batch_size=66_000, alpha=1e-4, l1_ratio=0.3)
