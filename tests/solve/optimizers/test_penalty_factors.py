"""Penalty factors under the four plain update rules, against the naive loop and an exact optimum."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.linear_model import LogisticRegression

import fastsgd
from tests.solve.optimizers.reference import RULES, naive_train
from tests.solve.optimizers.test_contract import BASE, assert_same, dense_rows, sparse_rows, trained

each_optimizer = pytest.mark.parametrize("optimizer", RULES)
FACTORS = {"x1": 30.0, "x3": 0.1, "kind": 0.25, "shop": 8.0}


def mixed_rows(rows=203):
    """A table, its labels, and the matrix and factors that it stands for."""
    X, y = dense_rows(rows, width=5)
    rng = np.random.default_rng(2)
    kind, shop = rng.integers(0, 12, rows) + 6 * y, rng.integers(0, 7, rows) + 3 * y
    missing = rng.random(rows) < 0.1
    columns = {f"x{at}": X[:, at] for at in range(5)} | {"x1": np.where(missing, np.nan, X[:, 1])}
    table = pa.table(columns | {"kind": kind.astype(str), "shop": shop.astype(str)})
    matrix = np.column_stack([X, missing, np.eye(18)[kind], np.eye(10)[shop]])
    matrix[missing, 1] = matrix[~missing, 1].mean()
    return table, y, matrix, np.array([1, 30, 1, 0.1, 1, 30, *[0.25] * 18, *[8] * 10])


@each_optimizer
@pytest.mark.parametrize(("l1_ratio", "batch_size"), [(0.0, 7), (1.0, 7), (0.5, "full")])
def test_numbers_indicators_and_categories(optimizer, l1_ratio, batch_size):
    table, y, matrix, factors = mixed_rows()
    settings = BASE | {"optimizer": optimizer, "batch_size": batch_size, "l1_ratio": l1_ratio}
    model = trained(fastsgd.Dataset(table, y), settings | {"hash_bits": 16, "penalty_factors": FACTORS})
    expected, history = naive_train(matrix, y, is_sparse=np.arange(34) >= 6, factors=factors, **settings)
    margins = matrix @ expected[:-1] + expected[-1]
    assert_same(
        model, model.decision_function(table), margins, history, 5e-4 if optimizer == "asgd" else 2e-5
    )


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd"])
def test_sparse_indices_in_batches_that_are_summed_first(optimizer):
    X, y = sparse_rows(rows=70_001, width=43)
    settings = BASE | {"optimizer": optimizer, "batch_size": 66_000, "l1_ratio": 0.3}
    model = trained(fastsgd.Dataset(X, y), settings | {"penalty_factors": {0: 9, 42: 0.01}}, threads=2)
    expected, history = naive_train(
        X.toarray(), y, is_sparse=True, factors=np.r_[9, [1] * 41, 0.01], **settings
    )
    assert_same(model, np.append(model.coef, model.intercept), expected, history)


def test_gradient_descent_with_a_large_step_reaches_the_exact_optimum():
    X, y = dense_rows(width=3)
    settings = {"optimizer": "sgd", "learning_rate": 2, "schedule": "constant", "batch_size": "full"}
    settings |= {"alpha": 0.05, "epochs": 80, "penalty_factors": {"c0": 100, "c2": 0.2}}
    root = np.sqrt([100, 1, 0.2])
    exact = LogisticRegression(C=1 / (0.05 * len(y)), tol=1e-10).fit(X / root, y)
    assert trained(fastsgd.Dataset(X, y), settings).coef == pytest.approx(exact.coef_[0] / root, rel=1e-3)


def test_a_continued_model_keeps_the_factors_of_categories_that_are_absent(tmp_path):
    table, y, _, _ = mixed_rows()
    settings = BASE | {"optimizer": "adagrad", "penalty_factors": {"kind": 1e-6, "shop": 1e3}}
    trained(fastsgd.Dataset(table, y), settings).save(tmp_path / "m.fsgd")
    first = fastsgd.load(tmp_path / "m.fsgd")
    others = table.set_column(5, "kind", pa.array(["new"] * len(y)))
    second = trained(fastsgd.Dataset(others, y), settings | {"init": first})
    before, after = (
        each.decision_function(table) - each.decision_function(others) for each in (first, second)
    )
    assert np.ptp(before) > 0.1
    assert after - after[0] == pytest.approx(before - before[0], abs=1e-4)


def test_a_streamed_run_resumes_with_its_slots_factors(tmp_path):
    table, y, _, _ = mixed_rows()
    data = fastsgd.Dataset(table, y)
    settings = BASE | {"optimizer": "adagrad", "penalty_factors": FACTORS, "cache": True, "hash_bits": 12}

    def interrupt(record):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trained(data, settings, checkpoint=tmp_path / "c", callback=interrupt)
    resumed = trained(data, settings, checkpoint=tmp_path / "c", resume=True)
    assert np.array_equal(resumed.decision_function(table), trained(data, settings).decision_function(table))
