"""Finishing passes and the reported gap, against exact solvers."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import optimize, sparse
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from fastsgd import Dataset, FastSGDWarning, SettingError, load, train, tune
from fastsgd.core.losses import LOSSES
from tests.solve.problems import correlated, draw, ids, objective, ratings
from tests.training.truths import fit_exactly

RAW = {"scale": False, "alpha": 1e-5}


def exact(X, y, alpha, weights=None):
    total = len(y) if weights is None else weights.sum()
    solver = fit_exactly(
        X.astype(float), y, weights, C=1 / (alpha * total), solver="newton-cholesky", tol=1e-10
    )
    return solver.coef_[0], solver.intercept_[0]


def true_gap(X, y, model, alpha):
    least, rate = objective(X, y, *exact(X, y, alpha), alpha), y.mean()
    constant = -rate * np.log(rate) - (1 - rate) * np.log1p(-rate)
    return (objective(X, y, model.coef, model.intercept, alpha) - least) / (constant - least)


def assert_three_digits(model, coef, intercept):
    np.testing.assert_allclose(
        np.append(model.coef, model.intercept),
        np.append(coef, intercept),
        rtol=1e-3,
        atol=1e-3 * np.abs(coef).max(),
    )


@pytest.mark.parametrize("name", [name for name, loss in LOSSES.items() if loss.ranks_models])
def test_derivatives_agree_with_finite_differences(name):
    z, step = np.linspace(-4.03, 4.03, 60), 0.01
    (_, slope, curvature, _), low, high = (
        LOSSES[name].derivatives(z + each, 0.5) for each in (0, -step, step)
    )
    np.testing.assert_allclose(slope, (high[0] - low[0]) / (2 * step), atol=2e-3)
    np.testing.assert_allclose(curvature, (high[1] - low[1]) / (2 * step), atol=2e-3)


@pytest.mark.parametrize("problem", [correlated, ratings])
def test_a_tight_tol_gives_the_exact_coefficients(problem):
    X, y, _ = problem(6000)
    weights = np.random.default_rng(0).lognormal(size=len(y))
    model = train(Dataset(X, y, weight=weights), tol=1e-6, **RAW)
    assert_three_digits(model, *exact(X, y, RAW["alpha"], weights))
    assert model.convergence == {
        "gap": pytest.approx(0, abs=1e-6),
        "measured_on": "all rows",
        "passes": len(model.history),
    }


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Sorted by label, and more than a 32 MB budget holds."""
    X, y, _ = correlated(220_000, intercept=-2)
    order, folder = np.argsort(y, kind="stable"), tmp_path_factory.mktemp("large")
    X, y = X[order], y[order]
    np.save(folder / "X.npy", X)
    pq.write_table(
        pa.table({f"x{at}": each for at, each in enumerate(X.T)}), folder / "X.parquet", row_group_size=20_000
    )
    return X, y, folder


@pytest.mark.parametrize("name", ["X.npy", "X.parquet"])
def test_so_it_does_out_of_core(large, name):
    X, y, folder = large
    model = train(Dataset(folder / name, y), tol=1e-6, memory="32MB", **RAW)
    assert model.plan["route"] != "memory"
    assert_three_digits(model, *exact(X, y, RAW["alpha"]))


def test_slots_and_missing_values_that_the_sample_lacks_are_fitted_too():
    rng = np.random.default_rng(0)
    x, level = rng.normal(size=(150_000, 16)), (rng.random(150_000) ** 6 * 400).astype(int)
    y = draw(x[:, 0] + rng.normal(size=400)[level])
    x[[77, 99_001], 1] = np.nan
    table = pa.table({**{f"x{at}": each for at, each in enumerate(x.T)}, "level": level.astype(str)})
    model = train(Dataset(table, y), tol=1e-7, negative_rate=0.3, memory="64MB", hash_bits=18, **RAW)
    filled = np.where(np.isnan(x), model._fitted.scaling.fill, x)
    X = sparse.hstack(
        [filled, np.isnan(x[:, 1:2]), sparse.csr_matrix((np.ones(len(y)), level, np.arange(len(y) + 1)))]
    ).tocsr()
    coef, intercept = exact(X, y, RAW["alpha"], np.where(y, 1, 0.3))
    np.testing.assert_allclose(model.decision_function(table), X @ coef + intercept + np.log(0.3), atol=0.02)


@pytest.mark.parametrize("problem", [correlated, ratings])
@pytest.mark.parametrize("l1_ratio", [0.5, 1])
def test_l1_with_penalty_factors_meets_the_conditions_of_an_optimum(problem, l1_ratio):
    X, y, _ = problem(3000)
    factors = np.ones(X.shape[1])
    factors[[0, 3]] = 30, 0.1
    named = {f"{'' if sparse.issparse(X) else 'c'}{at}": factors[at] for at in (0, 3)}
    model = train(Dataset(X, y), scale=False, alpha=5e-4, l1_ratio=l1_ratio, penalty_factors=named, tol=1e-8)
    residuals = 1 / (1 + np.exp(-X @ model.coef - model.intercept)) - y
    pull = -(X.T @ residuals / len(y)) / (5e-4 * factors) - (1 - l1_ratio) * model.coef
    zero = model.coef == 0
    assert 0 < zero.sum() < len(zero)
    assert np.abs(pull[zero]).max() <= l1_ratio * 1.01
    np.testing.assert_allclose(pull[~zero], l1_ratio * np.sign(model.coef[~zero]), atol=0.02)


@pytest.mark.filterwarnings("ignore:Liblinear failed")
@pytest.mark.parametrize("loss", ["hinge", "squared_hinge", "modified_huber", "squared_error"])
def test_other_losses_reach_their_optimum_on_correlated_columns(loss):
    X, y, _ = correlated(2000, 8)
    model = train(Dataset(X, y), loss=loss, tol=1e-3, **RAW)

    def value(each):
        return objective(X, y, each[:-1], each[-1], RAW["alpha"], loss=loss)

    if loss == "hinge":
        solver = LinearSVC(C=1 / (RAW["alpha"] * len(y)), loss="hinge", max_iter=20_000, random_state=0).fit(
            X, y
        )
        least = value(np.append(solver.coef_, solver.intercept_))
    else:
        start = Ridge(RAW["alpha"] * len(y)).fit(X, 2 * y - 1)
        least = optimize.minimize(value, np.append(start.coef_, start.intercept_)).fun
    assert value(np.append(model.coef, model.intercept)) < least + 1e-3 * (value(np.zeros(9)) - least)


@pytest.mark.parametrize(("problem", "rows"), [(correlated, 5000), (correlated, 120_000), (ratings, 20_000)])
@pytest.mark.parametrize("step", [1e-4, 0.02, 0.3])
def test_the_reported_gap_is_within_a_factor_of_two(problem, rows, step):
    X, y, _ = problem(rows)
    with pytest.warns(FastSGDWarning, match=r"stopped short.*after 1 pass it lacks about.*Leave out epochs="):
        model = train(Dataset(X, y), optimizer="adagrad", learning_rate=step, epochs=1, **RAW)
    gap = true_gap(X, y, model, RAW["alpha"])
    assert gap > 0.02
    assert 0.5 < model.convergence["gap"] / gap < 2
    assert model.convergence["measured_on"] == ("sample" if rows > 100_000 else "all rows")
    assert f"lacks {model.convergence['gap']:.0%}"[:7] in repr(model)


def test_a_model_lacks_no_more_than_all_of_the_gain():
    rng = np.random.default_rng(2)
    with pytest.warns(FastSGDWarning, match="lacks about 100% of"):
        model = train(Dataset(rng.normal(size=(300, 5)), rng.random(300) < 0.5), epochs=1, alpha=100)
    assert model.convergence["gap"] > 1
    assert "lacks 100% of" in repr(model)


def test_a_gap_that_the_sample_cannot_measure_is_not_claimed_but_a_bound_still_warns():
    X, y, _ = ratings(1_100_000, users=5000)
    with pytest.warns(FastSGDWarning, match="lacks at least"):
        model = train(Dataset(X, y), learning_rate=1e-5, epochs=1, **RAW)
    assert model.convergence == {"gap": None, "measured_on": None, "passes": 1}


def test_epochs_limit_the_passes_of_every_kind():
    X, y, _ = ratings(5000)
    with pytest.warns(FastSGDWarning, match="stopped short"):
        model = train(Dataset(X, y), optimizer="adagrad", epochs=7, tol=1e-9, **RAW)
    assert model.convergence["passes"] == len(model.history) == 7


def test_settings_make_a_finished_model_again_and_it_is_saved_with_its_gap(tmp_path):
    table, y, _ = ids(5000, [1.5, 0], levels=200)
    data = Dataset(table.append_column("x", [y + np.random.default_rng(0).normal(size=len(y))]), y)
    model = train(data)
    again = train(data, **json.loads(json.dumps(model.settings)))
    assert np.array_equal(again.decision_function(data), model.decision_function(data))
    assert (again.settings, again.convergence) == (model.settings, model.convergence)
    model.save(tmp_path / "a.fsgd")
    assert load(tmp_path / "a.fsgd").convergence == model.convergence


@pytest.mark.parametrize("settings", [{}, {"loss": "hinge", "l1_ratio": 0.5, "tol": 0.02}], ids=str)
@pytest.mark.parametrize("before_the_end", [1, 3])
def test_a_run_stopped_among_the_finishing_passes_resumes_to_the_same_bits(
    tmp_path, settings, before_the_end
):
    data, options = Dataset(*ids(4000, [1.5, 0.5, 0])[:2]), {"hash_bits": 14, "tol": 1e-4, **settings}
    unbroken = train(data, **options)

    def stop(record):
        if record["epoch"] == len(unbroken.history) - before_the_end:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(data, **options, checkpoint=tmp_path / "run.ckpt", callback=stop)
    records = []
    train(data, **options, checkpoint=tmp_path / "run.ckpt", resume=True, callback=records.append).save(
        tmp_path / "a"
    )
    unbroken.save(tmp_path / "b")
    assert len(records) == before_the_end
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd", "asgd", "ftrl", None])
def test_continuing_starts_from_the_finished_weights_and_claims_no_gap(optimizer):
    X, y, _ = correlated(3000, 6)
    first = train(Dataset(X, y), optimizer=optimizer)
    second = train(Dataset(X[:50], y[:50]), init=first, epochs=1, learning_rate=1e-9)
    np.testing.assert_allclose(second.coef, first.coef, rtol=1e-3)
    assert second.convergence["gap"] is None


def test_each_tuned_model_is_finished_as_it_would_be_alone():
    data = Dataset(*correlated(3000, 6)[:2])
    best = tune(data, {"alpha": [None, 1.0]}, validation=0.2).best
    assert np.array_equal(best.coef, train(data, validation=0.2).coef)
    assert best.history[-1]["validation_loss"] > 0


def test_too_little_memory_for_finishing_is_said_with_a_budget_that_does():
    rows = 200_000
    X = sparse.csr_matrix((np.ones(rows), np.arange(rows), np.arange(rows + 1)))
    data = Dataset(X, np.arange(rows) % 2)
    assert "no room for finishing passes" in repr(train(data, memory="32MB", **RAW))
    with pytest.warns(FastSGDWarning, match="no room for the finishing passes") as caught:
        train(data, memory="32MB", tol=0.005, **RAW)
    enough = str(caught[0].message).split('"')[1]
    with warnings.catch_warnings(action="error"):
        assert train(data, memory=enough, tol=0.005, **RAW).convergence["gap"] < 0.005


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tol": 0.01, "patience": 2, "validation": 0.2}, "Give one"),
        ({"tol": 0.01, "loss": "perceptron"}, "optimum is zero"),
        ({"penalty_factors": {"c9": 2}}, "c9.*not a feature"),
        ({"penalty_factors": {"c0": 0}}, "above 0"),
    ],
)
def test_settings_that_cannot_be_met_are_refused(settings, message):
    with pytest.raises(SettingError, match=message):
        train(Dataset(*correlated(100, 2)[:2]), **settings)


def test_l1_converges_on_one_hot_columns_that_nearly_settle_the_label():
    """Each column's levels sum to the intercept, so the Hessian has no inverse."""
    rng = np.random.default_rng(0)
    levels = (rng.integers(4, size=(3000, 1)) + rng.binomial(2, 0.3, (3000, 10))) % 5
    X = np.eye(5)[levels].reshape(3000, -1)
    y, alpha = draw(X @ rng.normal(0, 6, 50), 1), 1e-5
    model = train(Dataset(X, y), scale=False, alpha=alpha, l1_ratio=1)
    best = fit_exactly(
        X, y, C=1 / (alpha * len(y)), l1_ratio=1, solver="liblinear", intercept_scaling=100, random_state=0
    )
    found, least = (
        objective(X, y, coef, intercept, alpha, 1)
        for coef, intercept in ((model.coef, model.intercept), (best.coef_[0], best.intercept_[0]))
    )
    assert found < least + 0.002
    assert len(model.history) < 40
