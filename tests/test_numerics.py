import itertools
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from data_tools import excess_loss
from fastsgd import DataError, Dataset, load, train
from fastsgd.core.errors import FastSGDWarning
from tests.training.truths import fit_exactly

FORMS = {
    "float32": lambda X: X.astype(np.float32),
    "float64": lambda X: X,
    "sparse": sparse.csr_matrix,
}
every_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


def problem(weights, rows=30_000, seed=0):
    """Standard normal columns, labels, and the true margins."""
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((rows, len(weights)))
    margins = Z @ weights - 0.5
    return Z, (rng.logistic(size=rows) < margins).astype(int), margins


def best_margins(Z, y):
    return fit_exactly(Z, y, C=1e9, tol=1e-8, solver="newton-cholesky").decision_function(Z)


@every_form
def test_columns_of_very_different_sizes_land_near_the_optimum(form):
    Z, y, _ = problem([0, 1, -1.5])
    X = form(Z * [1e7, 100, 1] + [1.7e9, 300, 0])

    assert excess_loss(y, train(Dataset(X, y)).decision_function(X), best_margins(Z, y)) < 0.01


@every_form
@pytest.mark.parametrize(("rows", "at"), [(2000, 0), (2000, 1234), (300_000, 0), (300_000, 200_001)])
@pytest.mark.parametrize(("scale", "weight"), [(True, 0), (True, 1), (False, 1)])
def test_one_huge_cell_is_named_or_leaves_the_other_columns_learned(form, rows, at, scale, weight):
    Z, y, _ = problem([weight, 1, -1.5], rows)
    X = Z.copy()
    X[at, 0] = 1e20
    if not scale:
        with pytest.raises(DataError, match=f"row {at + 1:,}.*too large"):
            train(Dataset(form(X), y), scale=False)
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FastSGDWarning)
        model = train(Dataset(form(X), y))
    assert np.isfinite(model.decision_function(form(X))).all()
    best = best_margins(Z[:, 1:] if weight else Z, y)
    assert excess_loss(y, model.decision_function(form(Z)), best) < 0.02


@pytest.mark.parametrize(
    ("form", "rows", "outliers"),
    [
        ("float32", 2000, {0: 1e20}),
        ("float64", 300_000, {200_001: 1e20}),
        ("float32", 1_000_000, {123_457: 1e3, 500_009: -2e3, 900_001: 3e3}),
        ("float32", 300_000, {0: 1e20}),
        ("float64", 1_000_000, {123_457: 1e7, 500_009: -2e7, 900_001: 3e7}),
        ("sparse", 2000, {0: 1e20}),
        ("sparse", 1_000_000, {123_457: 1e3, 500_009: -2e3, 900_001: 3e3}),
    ],
)
def test_a_column_that_matters_is_learned_despite_outliers_or_is_named(form, rows, outliers):
    Z, y, margins = problem([1, 1, -1.5], rows)
    X = Z.copy()
    X[list(outliers), 0] = list(outliers.values())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FastSGDWarning)
        model = train(Dataset(FORMS[form](X), y), epochs=1 if rows > 2000 else 10)
    named = any(str(warning.message).startswith(('Column "c0"', "Index 0")) for warning in caught)
    assert named or excess_loss(y, model.decision_function(FORMS[form](Z)), margins) < 0.02


@every_form
def test_a_flag_whose_first_value_is_tiny_gives_the_model_of_a_zero(form):
    X, y, _ = problem([1, 1, -1])
    X[:, 0] = X[:, 0] > 1
    X[0, 0] = 0
    zero = train(Dataset(form(X), y))
    X[0, 0] = 1e-30
    tiny = train(Dataset(form(X), y))
    assert tiny.coef == pytest.approx(zero.coef, rel=1e-3)
    assert tiny.intercept == pytest.approx(zero.intercept, rel=1e-3)


@pytest.mark.parametrize("form", [FORMS["float64"], FORMS["sparse"]])
def test_extreme_margins_give_probabilities_that_sum_to_one_and_the_exact_log_loss(form):
    X, y, _ = problem([1.0], 2000)
    model = train(Dataset(form(X), y))
    for size in (40, 800, 1e30):
        margins = np.array([size, -size, size, -size])
        rows = form(((margins - model.intercept) / model.coef)[:, None])
        found = model.predict_proba(rows)
        assert found.sum(axis=1) == pytest.approx(1, abs=1e-15)
        assert found[0, 0] == pytest.approx(np.exp(-size), rel=1e-9, abs=0)
        assert model.evaluate(Dataset(rows, [1, 0, 0, 1])).log_loss == pytest.approx(size / 2)


def test_only_a_constant_column_is_treated_as_constant():
    Z, y, _ = problem([0, 1, -1.5])
    X = Z * [0, 1, 1e-12] + [0.1, 1e9, 0]
    model = train(Dataset(X, y))
    assert model.coef[0] == 0
    assert excess_loss(y, model.decision_function(X), best_margins(Z, y)) < 0.01


@every_form
def test_a_tiny_column_is_learned(form):
    Z, y, _ = problem([0, 1, -1.5])
    X = form(Z * [0, 1, 1e-12] + [0.1, 0, 0])
    assert excess_loss(y, train(Dataset(X, y)).decision_function(X), best_margins(Z, y)) < 0.01


@pytest.mark.parametrize(
    ("form", "usual"), [*itertools.product(FORMS, ["zero", "constant", "tame"]), ("float32", "missing")]
)
@pytest.mark.parametrize("size", [1, 1e4, 1e12])
def test_a_column_that_the_sample_misjudges_does_not_wreck_the_model(form, usual, size):
    X, y, margins = problem([0, 1, -1.5], 1_000_000)
    X[:, 0] = {"zero": 0, "constant": 7, "tame": X[:, 0] / 1000, "missing": np.nan}[usual]
    X[[123_457, 500_009, 900_001], 0] = size * np.array([1, -2, 3])
    X = FORMS[form](X)
    assert excess_loss(y, train(Dataset(X, y), epochs=1).decision_function(X), margins) < 0.005


@pytest.mark.parametrize("usual", [0, np.nan])
def test_a_column_that_comes_alive_late_in_each_row_group_is_learned(tmp_path, usual):
    X, y, margins = problem([1.5, 1, *[0] * 10], 400_000)
    quiet = np.arange(len(y)) % 25_000 < 12_500
    margins[quiet] -= 1.5 * X[quiet, 0]
    y = (np.random.default_rng(1).logistic(size=len(y)) < margins).astype(int)
    X[:, 0] = np.where(quiet, usual, 1000 * X[:, 0])
    table = pa.table({**{f"x{at}": column for at, column in enumerate(X.T)}, "y": y})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=25_000)
    model = train(Dataset(tmp_path / "a.parquet", label="y"), memory="32MB", epochs=1, cache=False)
    assert model.plan["route"] == "direct"
    assert excess_loss(y, model.decision_function(table), margins) < 0.01


@every_form
@pytest.mark.parametrize("options", [{}, {"scale": False}, {"fit_intercept": False}, {"multiclass": "ovr"}])
def test_coef_and_intercept_give_the_margins(form, options):
    Z, y, _ = problem([1, -1, 0.5, 2, 0], 3000)
    X = form(Z * [1, 2, 0.1, 3, 1] + [0, 2, -1, 0, 0])
    model = train(Dataset(X, y + (Z[:, 4] > 1) * ("multiclass" in options)), **options)
    assert model.decision_function(X) == pytest.approx(X @ model.coef.T + model.intercept, abs=1e-10)
    assert options.get("fit_intercept", True) or model.intercept == 0


def test_a_margin_does_not_depend_on_batch_threads_or_format(tmp_path):
    X, y, _ = problem(np.linspace(-1, 1, 13), 40_000)
    X = (X * 100 + 1e4).astype(np.float32)
    X[::17, 3] = np.nan
    model = train(Dataset(X, y), epochs=1)
    expected = model.decision_function(X, threads=1)
    table = pa.table({f"c{at}": column.astype(float) for at, column in enumerate(X.T)})
    np.save(tmp_path / "a.npy", np.asfortranarray(X))
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=777)
    pyarrow.csv.write_csv(table, tmp_path / "a.csv")
    for source in (X, X.astype(float), table, *tmp_path.iterdir()):
        for options in ({"threads": 16}, {"threads": 1, "memory": "32MB"}):
            assert np.array_equal(model.decision_function(source, **options), expected)
    assert [model.decision_function(X[row : row + 1])[0] for row in range(20)] == expected[:20].tolist()


def test_a_threshold_from_merged_bins_gives_its_counts_after_saving_and_loading(tmp_path):
    X, y, _ = problem([1, -1, 0.5], 1_500_000)
    model = train(Dataset(X[:20_000], y[:20_000]))
    report = model.evaluate(Dataset(X, y), memory="32MB")
    assert not report.exact
    for fpr, tpr, threshold in zip(*report.roc_curve(max_points=6), strict=True):
        model.with_threshold(threshold).save(tmp_path / "m.fsgd")
        flagged = load(tmp_path / "m.fsgd").predict(X) == 1
        assert flagged[y == 1].sum() == round(tpr * (y == 1).sum())
        assert flagged[y == 0].sum() == round(fpr * (y == 0).sum())


def small_problem():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    return X, X @ [1, -2, 0.5, 0] + rng.logistic(size=3000) > 0


def test_defaults_give_the_same_weights_for_dense_and_sparse_forms_of_few_columns():
    X, y = small_problem()
    forms = Dataset(X, y), Dataset(sparse.csr_matrix(X), y)
    dense, csr = (train(form, optimizer="sgd", scale=False, alpha=1 / len(y)) for form in forms)
    assert dense.settings == csr.settings
    np.testing.assert_allclose(csr.coef, dense.coef, atol=1e-4)
    # A learned penalty takes sparse weights as independent, so it is only near the dense one.
    dense, csr = map(train, forms)
    assert csr.settings["alpha"] == pytest.approx(dense.settings["alpha"], rel=0.5)
    np.testing.assert_allclose(csr.coef, dense.coef, atol=0.03)


def test_a_cell_whose_square_overflows_is_named_in_a_warning():
    X, y = small_problem()
    without = train(Dataset(X[:, 1:], y), alpha=1 / len(y), tol=1e-6)
    X[1, 0] = 1e300
    with pytest.warns(FastSGDWarning, match=r'"c0" holds 1e\+300'):
        model = train(Dataset(X, y))
    np.testing.assert_allclose(model.coef, [0, *without.coef], atol=0.02)
