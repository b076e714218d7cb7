"""Default settings on the kinds of data that defeat a fixed penalty or a first-order method."""

import numpy as np
import pytest
from scipy import sparse

from data_tools import IdProblem
from fastsgd import Dataset, train
from tests.solve.problems import correlated, draw, excess, ids, ratings

pytestmark = pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")


@pytest.mark.parametrize(("rows", "columns", "limit"), [(20_000, 50, 0.015), (40_000, 200, 0.02)])
def test_correlated_columns(rows, columns, limit):
    X, y, truth = correlated(rows + 10_000, columns)
    assert excess(truth[rows:], train(Dataset(X[:rows], y[:rows])).decision_function(X[rows:])) < limit


def test_large_well_behaved_data_takes_one_pass():
    X, y, truth = correlated(2_000_000, 12)
    model = train(Dataset(X, y))
    assert model.convergence == {"gap": pytest.approx(0, abs=0.002), "measured_on": "sample", "passes": 1}
    assert excess(truth[:50_000], model.decision_function(X[:50_000])) < 0.001


def test_a_signal_that_is_the_difference_of_two_times():
    rng = np.random.default_rng(0)
    planned, delay = rng.uniform(300, 1400, 30_000), rng.exponential(15, 30_000)
    X, truth = np.c_[planned, planned + delay], delay / 8 - 3
    assert excess(truth, train(Dataset(X, draw(truth))).decision_function(X)) < 0.002


@pytest.mark.parametrize(("rows", "columns", "limit"), [(150, 2000, 0.5), (2000, 1500, 0.08)])
def test_wide_data_with_few_factors(rows, columns, limit):
    rng = np.random.default_rng(0)
    z = rng.standard_normal((rows + 1000, 10), np.float32)
    X = z @ rng.normal(0, 0.3, (10, columns)).astype(np.float32) + 0.5 * rng.standard_normal(
        (len(z), columns), np.float32
    )
    truth = 1.5 * z[:, 0] + z[:, 1]
    assert (
        excess(truth[rows:], train(Dataset(X[:rows], draw(truth[:rows]))).decision_function(X[rows:])) < limit
    )


def test_a_heavy_tailed_amount():
    rng = np.random.default_rng(0)
    X = np.c_[rng.lognormal(3, 3, 30_000), rng.normal(size=30_000)]
    truth = X @ [1 / 40, 0.5] - 2
    assert excess(truth, train(Dataset(X, draw(truth))).decision_function(X)) < 0.005


def test_ratings_by_user_and_item():
    X, y, truth = ratings(60_000)
    assert excess(truth[50_000:], train(Dataset(X[:50_000], y[:50_000])).decision_function(X[50_000:])) < 0.04


def precisions(model):
    """On the summed loss of the rows learned from."""
    strength = model.settings["alpha"] * model.history[0]["rows"]
    return np.array([strength * model.settings["penalty_factors"][f"id{at}"] for at in range(3)])


@pytest.mark.parametrize(
    ("rows", "intercept", "settings"),
    [(30_000, 0, {}), (800_000, 0, {}), (800_000, -6.5, {}), (60_000, -3, {"negative_rate": 0.2})],
    ids=["all rows", "a sample", "rare positives", "negative_rate"],
)
def test_each_column_gets_about_its_true_prior(rows, intercept, settings):
    table, y, _ = ids(rows, [1.5, 0.5, 0], levels=300, intercept=intercept)
    model = train(Dataset(table, y), **settings)
    strong, weak, useless = precisions(model)
    assert 1 / 3 < strong * 1.5**2 < 3
    assert 1 / 3 < weak * 0.5**2 < 3
    assert useless > 2 * weak


def test_the_summary_names_the_columns_of_no_use():
    summary = repr(train(Dataset(*ids(30_000, [1.5, 0.5, 0], levels=300)[:2])))
    assert '"id2"' in summary
    assert '"id0"' not in summary
    assert '"id1"' not in summary


def test_unequal_weights_do_not_pass_for_evidence():
    table, y, truth = ids(40_000, [1, 0, 0], levels=1000)
    weights = np.random.default_rng(2).lognormal(0, 1.2, 30_000)
    data, test = Dataset(table[:30_000], y[:30_000], weight=weights), table[30_000:]
    learned = excess(truth[30_000:], train(data).decision_function(test))
    fixed = [
        excess(truth[30_000:], train(data, alpha=each / 30_000).decision_function(test))
        for each in (1, 4, 16)
    ]
    assert learned < min(fixed)


def test_rows_folded_into_counts_give_the_model_of_the_rows():
    rng = np.random.default_rng(0)
    flags = rng.random((300_000, 10)) < np.geomspace(0.3, 0.003, 10)
    truth = flags @ rng.normal(size=10) - 3
    keys, counts = np.unique(np.c_[flags, draw(truth)] @ (1 << np.arange(11)), return_counts=True)
    rows = (keys[:, None] >> np.arange(11)) & 1
    model = train(Dataset(rows[:, :10], rows[:, 10], weight=counts))
    assert excess(truth, model.decision_function(flags)) < 0.005


def test_an_alpha_that_is_given_is_uniform_and_given_factors_are_kept():
    data = Dataset(*ids(3000, [1.5, 0], levels=50)[:2])
    assert train(data, alpha=1e-3).settings["penalty_factors"] is None
    assert train(data, penalty_factors={"id1": 7}).settings["penalty_factors"] == {"id1": 7}


def test_a_continued_model_keeps_its_prior():
    X, y, *_ = ids(6000, [1.5, 0.5], levels=50)
    first = train(Dataset(X[:3000], y[:3000]))
    second = train(Dataset(X[3000:], y[3000:]), init=first)
    assert second.settings["penalty_factors"] == first.settings["penalty_factors"]
    assert second.settings["alpha"] == pytest.approx(
        first.settings["alpha"] / 2, rel=0.005
    )  # It has 3 digits.


def test_columns_far_from_zero_in_a_sparse_matrix():
    rng = np.random.default_rng(0)
    year, latitude, code = (
        rng.integers(2005, 2025, 30_000),
        rng.normal(40.7, 0.1, 30_000),
        rng.integers(0, 30, 30_000),
    )
    X = sparse.csr_matrix(np.c_[year, latitude, np.eye(30)[code]])
    truth = (year - 2015) / 5 + (latitude - 40.7) * 8 + (code % 3 - 1) / 2
    assert excess(truth, train(Dataset(X, draw(truth))).decision_function(X)) < 0.01


@pytest.fixture(scope="module")
def many_ids():
    """The data, a measure of a model's excess loss on new rows, and that of the optimum."""
    problem = IdProblem()
    data, test = Dataset(*problem.arrays(1_250_000)), problem.arrays(100_000, seed=1)[0]

    def measure(model):
        return excess(problem.margins(test), model.decision_function(test))

    return data, measure, measure(train(data, tol=1e-4))


@pytest.mark.parametrize("threads", [1, 2, 8])
def test_one_epoch_over_ids_is_within_a_point_of_the_optimum(many_ids, threads):
    data, measure, least = many_ids
    model = train(data, epochs=1, threads=threads)
    assert model.plan["lanes"] == threads
    assert measure(model) < least + 0.01
