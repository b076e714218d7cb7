"""The prior of a chain of runs follows its rows, and neither chance nor a change of penalty upsets it."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from fastsgd import (
    Dataset,
    train,
)
from tests.training.days import NEW, excess_of, fit, orders, rare_ids
from tests.training.truths import draw, excess, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


@pytest.mark.parametrize("at_first", [0, 1])
def test_the_prior_of_a_chain_under_l1_is_that_of_one_run(at_first):
    frame, truth = rare_ids(30_000, 5000)
    model = fit(frame[:2000], l1_ratio=at_first)
    for start in range(2000, 30_000, 3500):
        model = fit(frame[start : start + 3500], init=model, l1_ratio=1)
    assert excess_of(model, frame, truth) < excess_of(fit(frame[:30_000], l1_ratio=1), frame, truth) + 4


def test_l1_that_joins_a_chain_has_the_strength_of_its_prior():
    frame, _ = orders(9000)
    frame["y"] = draw(np.random.default_rng(0), 0.1 * (frame.n5 - 5).to_numpy() / frame.n5.std())
    before = fit(frame[:8990])
    after = fit(frame[8990:9000], init=before, l1_ratio=1)
    assert after.settings["alpha"] * 9000 == pytest.approx((2 * before.settings["alpha"] * 8990) ** 0.5, 0.02)


@pytest.mark.parametrize(("l1_ratio", "before", "after"), [(1, 1.2, 0.6), (0, 10, 0.03)])
def test_a_looser_penalty_does_not_run_away_with_the_ids_of_a_rare_label(l1_ratio, before, after):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"user": spell("u", rng.integers(8000, size=9000)), "y": rng.random(9000) < 0.005})
    model = fit(frame[:8000], alpha=before / 8000, l1_ratio=l1_ratio)
    model = fit(frame[8000:], init=model, alpha=after / 9000)
    whole = fit(frame, alpha=after / 9000, l1_ratio=l1_ratio)
    found, best = (own.decision_function(frame[:8000].drop(columns="y")).max() for own in (model, whole))
    assert found < best + 1


def test_small_days_do_not_lead_the_prior_of_a_long_history_astray():
    frame, _ = rare_ids(64_000, 3000)
    model = fit(frame[:60_000])
    first = model.settings["alpha"] * 60_000
    for start in range(60_000, 64_000, 200):
        model = fit(frame[start : start + 200], init=model)
        assert 0.7 < model.settings["alpha"] * (start + 200) / first < 1.4


def test_chunks_of_two_rows_do_not_talk_the_model_into_another_penalty():
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.random((2400, 3000)) < 3 / (np.arange(3000) + 3), dtype=float)
    truth = X[:, 20:40] @ np.full(20, 2.0) - 6
    y = draw(rng, truth)
    model = first = train(Dataset(X[:300], y[:300]))
    for start in range(300, 400, 2):
        model = train(Dataset(X[start : start + 2], y[start : start + 2]), init=model)
    assert 400 * model.settings["alpha"] == pytest.approx(300 * first.settings["alpha"], rel=0.1)
    before, after = (excess(truth[400:], each.decision_function(X[400:])) for each in (first, model))
    assert after < before + 1


def test_the_prior_of_real_rare_ids_loosens_as_their_days_add_up(real_data):
    rows, later = (
        pd.read_parquet(real_data / f"tables/amazon/{split}.parquet") for split in ("train", "test")
    )
    rows, later, model = (
        rows.iloc[np.random.default_rng(1).permutation(len(rows))],
        Dataset(later, label="y"),
        None,
    )
    for day in np.array_split(np.arange(len(rows)), 10):
        model = train(Dataset(rows.iloc[day], label="y"), init=model)
    chained, once = (each.evaluate(later).log_loss for each in (model, train(Dataset(rows, label="y"))))
    constant = -(shares := rows.y.value_counts(normalize=True)) @ np.log(shares)
    assert chained - once < 0.1 * (constant - once)


def test_columns_that_were_nearly_silent_on_the_first_day_pay_their_penalty_later():
    rng = np.random.default_rng(5)
    X = np.maximum(rng.normal(size=(6500, 120)) - 1.5 * (np.arange(120) >= 10), 0)  # from a rectifier
    truth = (X[:, :10] - 0.4) @ rng.normal(0, 0.8, 10)
    X[:300, 10:] /= 50
    y, model = draw(rng, truth), None
    for start in range(0, 1500, 300):
        model = train(Dataset(X[start : start + 300], y[start : start + 300]), init=model)
    whole = train(Dataset(X[:1500], y[:1500]))
    chained, once = (excess(truth[NEW], each.decision_function(X[NEW])) for each in (model, whole))
    assert chained < once + 10


def test_an_embedding_that_takes_the_place_of_another_gets_a_prior_of_its_own():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 9000, 150))
    y = draw(rng, old @ rng.normal(0, 0.3, 150) + new @ rng.normal(0, 0.02, 150))
    table = pa.table({"old": list(old), "new": list(new), "y": y})
    first, day = train(Dataset(table[:3500], label="y", ignore="new")), table[3500:4000]
    models = (train(Dataset(day, label="y", features=["new"]), init=init) for init in (first, None))
    continued, fresh = (model.evaluate(Dataset(table[NEW], label="y")).log_loss for model in models)
    assert continued < fresh + 0.01


@pytest.mark.parametrize("settings", [{"penalty_factors": {"x": 2}}, {"loss": "hinge", "l1_ratio": 0.5}])
def test_a_few_new_rows_leave_the_prior_of_many(settings):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5040, 80))
    frame = pd.DataFrame(X).add_prefix("n").rename(columns={"n0": "x"})
    frame["y"] = draw(rng, X @ rng.normal(0, 0.2, 80) - 3.5)
    first = fit(frame[:5000], **settings)
    assert fit(frame[5000:], init=first).settings["alpha"] == pytest.approx(first.settings["alpha"], rel=0.03)


def test_the_factors_of_sparse_indices_are_kept():
    X = sparse.random(2000, 10, 0.3, "csr", random_state=0)
    data = Dataset(X, draw(np.random.default_rng(0), X @ np.full(10, 3.0) - 4))
    later = train(data, init=train(data, alpha=1e-3, penalty_factors={1: 1e6}))
    assert abs(later.coef[1]) < 0.01 < later.coef[2]


def test_a_few_new_rows_do_not_wear_an_averaged_perceptron_away():
    X = np.random.default_rng(0).normal(size=(5200, 80))
    y = draw(np.random.default_rng(1), X.sum(axis=1) / 5)
    first = train(Dataset(X[:5000], y[:5000]), loss="perceptron", optimizer="asgd")
    assert np.corrcoef(first.coef, train(Dataset(X[5000:], y[5000:]), init=first).coef)[0, 1] > 0.95
