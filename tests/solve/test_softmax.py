"""Multinomial logistic regression, against scikit-learn's exact solver."""

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import log_loss, roc_auc_score

from fastsgd import Dataset, FastSGDWarning, SettingError, load, train, tune
from tests.solve.problems import correlated, ratings
from tests.training.truths import draw, fit_exactly

RAW = {"multiclass": "softmax", "scale": False, "alpha": 1e-4}


def many(problem, rows, classes=4):
    """The classes are of very unequal size."""
    X, rng = problem(rows)[0], np.random.default_rng(3)
    truth = X @ rng.normal(0, 1.5, (X.shape[1], classes)) - np.arange(classes)
    return X, (truth + rng.gumbel(size=truth.shape)).argmax(axis=1), truth


def exact(X, y, weights=None, tol=1e-9):
    total = len(y) if weights is None else weights.sum()
    return fit_exactly(X.astype(float), y, weights, C=1 / (RAW["alpha"] * total), solver="newton-cg", tol=tol)


def objective(X, y, coef, intercept):
    return log_loss(y, softmax(X @ coef.T + intercept, axis=1)) + RAW["alpha"] / 2 * np.square(coef).sum()


@pytest.mark.parametrize("problem", [correlated, ratings])
def test_a_tight_tol_gives_the_exact_model(problem):
    X, y, _ = many(problem, 4000)
    weights = np.random.default_rng(0).lognormal(size=len(y))
    model, best = train(Dataset(X, y, weight=weights), tol=1e-7, **RAW), exact(X, y, weights)
    np.testing.assert_allclose(model.coef, best.coef_, atol=2e-3 * np.abs(best.coef_).max())
    np.testing.assert_allclose(model.predict_proba(X), best.predict_proba(X), atol=2e-3)
    np.testing.assert_allclose(model.to_sklearn().predict_proba(X), model.predict_proba(X), atol=1e-5)


def test_l1_meets_the_conditions_of_an_optimum():
    X, y, _ = many(correlated, 2000)
    model = train(Dataset(X, y), **RAW | {"alpha": 2e-3, "l1_ratio": 0.9, "tol": 1e-7})
    pull = (np.eye(4)[y] - model.predict_proba(X)).T @ X / len(y) / 2e-3 - 0.1 * model.coef
    zero = model.coef == 0
    assert 0 < zero.sum() < zero.size
    assert np.abs(pull[zero]).max() <= 0.92
    np.testing.assert_allclose(pull[~zero], 0.9 * np.sign(model.coef[~zero]), atol=0.03)


def test_pure_l1_on_columns_that_repeat_reaches_the_objective_without_the_repeats():
    """A repeat in smaller units would need a larger weight, so the optimum leaves it out."""
    X, _, truth = many(correlated, 2000)
    y = draw(np.random.default_rng(0), 5 * truth)

    def reach(X, **settings):
        model = train(Dataset(X, y), **RAW | {"l1_ratio": 1} | settings)
        return log_loss(y, model.predict_proba(X)) + RAW["alpha"] * np.abs(model.coef).sum()

    assert reach(np.hstack([X, X[:, :3] / 2])) < reach(X, tol=1e-6) + 0.005


@pytest.mark.parametrize("rows", [3000, 110_000])
def test_the_reported_gap_is_within_a_factor_of_two(rows):
    X, y, _ = many(correlated, rows)
    with pytest.warns(FastSGDWarning, match="stopped short"):
        model = train(Dataset(X, y), learning_rate=1e-3, epochs=1, **RAW)
    best = exact(X, y)
    least = objective(X, y, best.coef_, best.intercept_)
    constant = objective(X, y, 0 * best.coef_, np.log(np.bincount(y)))
    gap = (objective(X, y, model.coef, model.intercept) - least) / (constant - least)
    assert 0.5 < model.convergence["gap"] / gap < 2


def test_the_penalties_tell_a_useful_column_from_a_useless_one():
    rng = np.random.default_rng(0)
    codes = rng.integers(0, 150, (2, 6000))
    y = (rng.normal(0, 2, (150, 3))[codes[0]] + rng.gumbel(size=(6000, 3))).argmax(axis=1)
    table = pa.table({"useful": codes[0].astype(str), "useless": codes[1].astype(str)})
    settings = train(Dataset(table, y), multiclass="softmax", hash_bits=14).settings
    variance = {
        name: 1 / (6000 * settings["alpha"] * each) for name, each in settings["penalty_factors"].items()
    }
    assert 2 < variance["useful"] < 8
    assert variance["useless"] < 0.2


@pytest.mark.parametrize("multiclass", ["softmax", "ovr"])
def test_the_report_and_the_validation_have_the_multiclass_log_loss(multiclass, tmp_path):
    X, y, _ = many(correlated, 1500)
    weights = np.random.default_rng(0).lognormal(size=len(y))
    data = Dataset(X, y, weight=weights)
    train(data, multiclass=multiclass, validation=data).save(tmp_path / "a.fsgd")
    model = load(tmp_path / "a.fsgd")
    probabilities, report = model.predict_proba(X), model.evaluate(data)
    assert report.log_loss == pytest.approx(log_loss(y, probabilities, sample_weight=weights), rel=1e-9)
    assert report.log_loss == pytest.approx(model.history[-1]["validation_log_loss"])
    assert "Log loss" in repr(report)
    if multiclass == "softmax":
        assert report.log_loss == pytest.approx(model.history[-1]["validation_loss"])
        area = roc_auc_score(y == 2, probabilities[:, 2], sample_weight=weights)
        assert report.per_class[2].roc_auc == pytest.approx(area)
        assert report.per_class[2].log_loss == pytest.approx(
            log_loss(y == 2, probabilities[:, 2], sample_weight=weights)
        )


def test_tuning_gives_the_model_that_training_alone_does():
    data = Dataset(*many(correlated, 1500)[:2])
    best = tune(data, {"alpha": [1e-3, 10.0]}, validation=0.2, multiclass="softmax").best
    assert np.array_equal(best.coef, train(data, validation=0.2, multiclass="softmax", alpha=1e-3).coef)


def test_two_classes_get_plain_logistic_regression():
    data = Dataset(*correlated(500, 3)[:2])
    assert np.array_equal(train(data, multiclass="softmax").coef, train(data).coef)


def test_another_loss_is_refused():
    with pytest.raises(SettingError, match="ovr"):
        train(Dataset(*correlated(100, 2)[:2]), multiclass="softmax", loss="hinge")


def naive_sgd(X, y, weights, step, batch, epochs):
    classes = y.max() + 1
    weights, X = weights / weights.mean(), np.column_stack([X, np.ones(len(X))])
    logs = np.log(np.bincount(y, weights))
    w, losses = np.vstack([np.zeros((X.shape[1] - 1, classes)), logs - logs.mean()]), []
    for _ in range(epochs):
        losses.append(0)
        for rows in np.split(np.arange(len(y)), range(batch, len(y), batch)):
            p = softmax(X[rows] @ w, axis=1)
            losses[-1] -= weights[rows] @ np.log(p[np.arange(len(rows)), y[rows]]) / len(y)
            w -= step * X[rows].T @ ((p - np.eye(classes)[y[rows]]) * weights[rows, None]) / len(rows)
    return w, losses


@pytest.mark.filterwarnings("ignore:Training stopped")
@pytest.mark.parametrize("batch", [5, 70, 301])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_updates_are_those_of_a_naive_loop(form, batch):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(301, 11)) * (rng.random((301, 11)) < 0.3)).astype(np.float32)
    y, weights = (X[:, :5] + rng.gumbel(size=(301, 5))).argmax(axis=1), rng.lognormal(size=301)
    plain = {"optimizer": "sgd", "schedule": "constant", "shuffle": False, "alpha": 0}
    model = train(
        Dataset(form(X), y, weight=weights),
        learning_rate=0.2,
        batch_size="full" if batch == 301 else batch,
        epochs=2,
        **RAW | plain,
    )
    w, losses = naive_sgd(X, y, weights, 0.2, batch, 2)
    np.testing.assert_allclose(model.predict_proba(form(X)), softmax(X @ w[:-1] + w[-1], axis=1), atol=1e-4)
    np.testing.assert_allclose([each["loss"] for each in model.history], losses, rtol=1e-4)


def test_epochs_alone_reach_the_softmax_model_with_categories_and_missing_values():
    X, _, truth = many(correlated, 60_000)
    rng = np.random.default_rng(1)
    level, absent = rng.integers(0, 30, len(X)), rng.random(len(X)) < 0.1
    truth = truth + rng.normal(size=(30, 4))[level] + absent[:, None] * np.array([2, 0, -1, 0])
    y = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    columns = {f"x{at}": each for at, each in enumerate(X.T)}
    table = pa.table(
        columns | {"level": level.astype(str), "gap": np.where(absent, np.nan, rng.random(len(X)))}
    )
    model = train(Dataset(table, y), multiclass="softmax", epochs=2, hash_bits=12)
    best, constant = log_loss(y, softmax(truth, axis=1)), entropy(np.bincount(y))
    assert (log_loss(y, model.predict_proba(table)) - best) / (constant - best) < 0.003


def contexts(rows, columns, classes, repeated):
    """Like a language model's states: the classes are skewed, and this share of the rows are a few common ones."""
    rng, shares = np.random.default_rng(0), 1 / np.arange(1, classes + 1)
    centres = rng.normal(0, 5 / columns**0.5, (classes, columns))
    white = centres[rng.choice(classes, rows, p=shares / shares.sum())] + rng.normal(size=(rows, columns))
    chances = softmax(white @ centres.T - np.square(centres).sum(axis=1) / 2 + np.log(shares), axis=1)
    chances[:30] = rng.dirichlet(np.full(classes, 0.1), 30)
    at = np.where(rng.random(rows) < repeated, rng.zipf(1.5, rows) % rows, np.arange(rows))
    X = white[at] * np.arange(1, columns + 1) ** -0.7 @ np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    return (X - X.mean(axis=0)) / X.std(axis=0), rng.multinomial(1, chances[at]).argmax(axis=1)


def true_gap(model, X, y):
    rows, counts = np.unique(np.column_stack([X, y]), axis=0, return_counts=True)
    best = exact(rows[:, :-1], rows[:, -1], counts, tol=1e-5)
    least = objective(X, y, best.coef_, best.intercept_)
    return (objective(X, y, model.coef, model.intercept) - least) / (entropy(np.bincount(y)) - least)


def test_a_steep_direction_does_not_hide_the_gap():
    X, y = contexts(20_000, 128, 40, 0.5)
    model = train(Dataset(X, y), **RAW)
    assert true_gap(model, X, y) <= min(0.005, 3 * model.convergence["gap"])


def test_classes_that_share_a_hessian_converge_in_a_few_passes():
    X, y = contexts(20_000, 128, 40, 0)
    model = train(Dataset(X, y), tol=1e-9, epochs=12, **RAW)
    assert true_gap(model, X, y) <= 2e-5
