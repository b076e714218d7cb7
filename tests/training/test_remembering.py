"""A chain of `init` runs is about one run on all the rows."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

from fastsgd import (
    DataError,
    Dataset,
    FastSGDWarning,
    SGDClassifier,
    load,
    train,
    tune,
)
from tests.training.days import NEW, excess_of, fit, orders, rare_ids
from tests.training.truths import draw, excess, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


@pytest.mark.parametrize(
    ("kind", "classes", "points"),
    [("numbers", 5, 1), ("categories", 2, 2), ("categories", 3, 2)],
)
def test_days_of_any_size_add_up_to_one_run_on_them_all(kind, classes, points, tmp_path):
    frame, truth = orders(9000, kind, classes)
    ends = [2000, 2010, 2400, 5400, 5401, 7000, 9000]
    model = fit(frame[: ends[0]])
    frozen = excess_of(model, frame, truth)
    for start, stop in itertools.pairwise(ends):
        model.save(tmp_path / "model.fsgd")
        model = fit(frame[start:stop], init=load(tmp_path / "model.fsgd"))
        assert excess_of(model, frame, truth) < frozen + 0.5, stop
    assert excess_of(model, frame, truth) < excess_of(fit(frame[:9000]), frame, truth) + points


def test_sparse_days_add_up_too():
    rng = np.random.default_rng(1)
    X = sparse.random(13_000, 300, 0.03, "csr", random_state=1, data_rvs=np.ones)
    truth = X @ rng.normal(0, 0.6, 300)
    y, model = draw(rng, truth), None
    for start in range(0, 8000, 1000):
        model = train(Dataset(X[start : start + 1000], y[start : start + 1000]), init=model)
    whole = train(Dataset(X[:8000], y[:8000]))
    chained, once = (excess(truth[NEW], own.decision_function(X[NEW])) for own in (model, whole))
    assert chained < once + 2


@pytest.mark.parametrize("first", [{}, {"epochs": 1}, {"epochs": 2, "optimizer": "ftrl"}])
def test_evidence_that_l1_sets_aside_each_day_adds_up(first, tmp_path):
    frame, truth = rare_ids(16_000, 800)
    model = fit(frame[:8000], alpha=4 / 8000, l1_ratio=1, **first)
    for start in range(8000, 16_000, 2000):
        model.save(tmp_path / "model.fsgd")
        model = fit(frame[start : start + 2000], init=load(tmp_path / "model.fsgd"), alpha=4 / (start + 2000))
    whole = fit(frame[:16_000], alpha=4 / 16_000, l1_ratio=1)
    assert excess_of(model, frame, truth) < excess_of(whole, frame, truth) + 5


@pytest.mark.parametrize("route", ["parquet", "tune", "partial_fit", "warm_start"])
def test_a_small_day_does_not_wear_away_a_long_history(route, tmp_path):
    frame, truth = orders(12_300, "categories", seed=2)
    history, day = frame[:12_000], frame[12_000:12_300]
    if route in ("partial_fit", "warm_start"):
        model = SGDClassifier(warm_start=route == "warm_start").fit(history.drop(columns="y"), history.y)
        frozen = excess_of(model, frame, truth)
        (model.fit if route == "warm_start" else model.partial_fit)(day.drop(columns="y"), day.y)
    else:
        first = fit(history)
        frozen = excess_of(first, frame, truth)
        day.to_parquet(tmp_path / "day.parquet", index=False)
        data = Dataset(tmp_path / "day.parquet", label="y")
        if route == "tune":
            model = tune(data, {"learning_rate": [0.1, 0.5]}, validation=0.2, init=first).best
        else:
            model = train(data, init=first)
    assert excess_of(model, frame, truth) < frozen + 0.5


@pytest.mark.parametrize(("kind", "classes"), [("categories", 2), ("numbers", 4)])
@pytest.mark.parametrize("day", ["ten rows", "one class"])
def test_an_odd_day_moves_the_model_as_it_would_move_one_run(kind, classes, day):
    frame, _ = orders(8000, kind, classes, seed=3)
    history, later = frame[:6000], frame[6000:8000]
    rows = later[:10] if day == "ten rows" else later[later.y == 1][:150]
    first = fit(history)
    before, after, deserved = (
        model.decision_function(frame[NEW])
        for model in (first, fit(rows, init=first), fit(pd.concat([history, rows], ignore_index=True)))
    )
    assert 0 < np.abs(after - before).mean() < 1.25 * np.abs(deserved - before).mean() + 0.005


@pytest.mark.parametrize("classes", [2, 4])
def test_partial_fit_refuses_rows_sorted_by_class_and_keeps_its_model(classes):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 5))
    y = (X @ rng.normal(size=(5, classes)) + rng.gumbel(size=(6000, classes))).argmax(axis=1)
    late = np.flatnonzero(y)[:300]
    model = SGDClassifier().partial_fit(X[y == 0], y[y == 0], classes=range(classes))
    before = model.coef_
    with pytest.raises(DataError, match="sorted by class, shuffle them"):
        model.partial_fit(X[late], y[late])
    np.testing.assert_array_equal(model.coef_, before)

    mixed = SGDClassifier().partial_fit(X[:3000], y[:3000], classes=range(classes))
    for chunk in np.split(3000 + np.argsort(y[3000:], kind="stable"), 10):
        mixed.partial_fit(X[chunk], y[chunk])
    assert mixed.score(X, y) > SGDClassifier().fit(X, y).score(X, y) - 0.02


def embed(rows, seed=0, price_weight=1):
    """Embeddings wider than the memory holds whole, most of whose variance lies in a few directions."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    causes = rng.normal(size=(rows, 30)) * np.geomspace(1, 0.1, 30)
    X = (causes @ fixed.normal(size=(30, 2100)) + rng.normal(size=(rows, 2100))).astype(np.float32)
    price = rng.normal(size=rows)
    truth = causes @ fixed.normal(size=30) + price_weight * price
    vectors = pa.FixedSizeListArray.from_arrays(X.ravel(), 2100)
    return pa.table({"vector": vectors, "price": price, "y": draw(rng, truth)}), truth


def test_days_of_very_wide_embeddings_add_up_to_one_run(tmp_path):
    (table, _), (later, truth), model = embed(2400, 0, 0), embed(2000, 1, 0), None
    table = table.drop_columns("price")
    for first in range(0, 2400, 300):
        train(Dataset(table.slice(first, 300), label="y"), init=model).save(tmp_path / "model.fsgd")
        model = load(tmp_path / "model.fsgd")
    whole = train(Dataset(table, label="y"))
    chained, once = (excess(truth, each.decision_function(later)) for each in (model, whole))
    assert chained < once + 3  # Such small days lose 2 points even with the whole matrix.


def test_such_an_embedding_may_come_and_go():
    (table, _), (later, truth) = embed(1800), embed(2000, 1)
    narrow = train(Dataset(table.slice(0, 600), label="y", ignore="vector"))
    wide = train(Dataset(table.slice(600, 600), label="y", features=["vector", "price"]), init=narrow)
    again = train(Dataset(table.slice(1200), label="y", ignore="vector"), init=wide)
    before, between, after = (excess(truth, each.decision_function(later)) for each in (narrow, wide, again))
    assert between < before / 2
    assert after < before + 3


@pytest.mark.parametrize(("before", "loss"), [("hinge", "log_loss"), ("log_loss", "modified_huber")])
def test_the_memory_of_another_loss_does_not_bend_the_probabilities(before, loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(14_000, 5))
    y, day = draw(rng, X.sum(axis=1) * 0.6 - 2), slice(8000, 9000)
    first = train(Dataset(X[:8000], y[:8000]), loss=before)
    with pytest.warns(FastSGDWarning, match=f'no longer count, since they were learned with loss="{before}"'):
        continued = train(Dataset(X[day], y[day]), init=first, loss=loss)
    fresh = train(Dataset(X[day], y[day]), loss=loss)
    assert continued.predict_proba(X[NEW]) == pytest.approx(fresh.predict_proba(X[NEW]), abs=0.03)


@pytest.mark.parametrize(("classes", "settings"), [(2, {}), (2, {"l1_ratio": 1}), (3, {})], ids=str)
def test_a_new_date_is_an_average_one_and_a_rare_label_keeps_its_rate(classes, settings):
    rng, days, shape = np.random.default_rng(0), np.repeat(np.arange(20), 1500), (3,) * (classes > 2)
    users, by_day = (300 * rng.random(len(days)) ** 2).astype(int), rng.normal(0, 0.5, (20, *shape))
    by_day[0] += [0, 1.5, 0] if shape else 1.5
    truth = rng.normal(0, 1.2, (300, *shape))[users] + by_day[days] + ([0, -4, -3] if shape else -4)
    frame = pd.DataFrame({"user": spell("u", users), "date": spell("d", days), "y": draw(rng, truth)})
    chain, whole = fit(frame[days == 0], **settings), fit(frame, **settings)
    for day in range(1, 20):
        chain = fit(frame[days == day], init=chain)
    for rows, within in ((frame, 0.04), (frame.assign(date="tomorrow"), 0.15)):
        found, expected = (model.predict_proba(rows)[:, 1].mean() for model in (chain, whole))
        assert found == pytest.approx(expected, rel=within)


@pytest.mark.parametrize("first", [{}, {"epochs": 3}])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_looser_l1_penalty_does_not_run_away_between_collinear_columns(classes, first):
    frame, truth = orders(10_000, classes=classes)
    frame["total"] = (frame[["n0", "n1", "n2"]] / np.geomspace(0.01, 100, 12)[:3]).sum(axis=1)
    earlier = fit(frame[:9000], l1_ratio=1, alpha=0.01, **first)
    later = fit(frame[9000:10_000], init=earlier, alpha=1e-5)
    assert excess_of(later, frame, truth) < min(excess_of(earlier, frame, truth), 2)
    assert np.abs(later.coef * frame.drop(columns="y").std().to_numpy()).max() < 5


@pytest.mark.parametrize("label", [False, True])
def test_a_day_that_loses_a_useless_column_does_not_set_the_rate_alone(label):
    frame, _ = orders(9000, "categories")
    frame["junk"] = np.random.default_rng(1).choice(["p", "q"], len(frame))
    first, day = fit(frame[:9000]), frame[NEW].query(f"y == {label}")[:30]
    later = train(Dataset(day, label="y", ignore="junk"), init=first)
    assert later.decision_function(frame).mean() == pytest.approx(
        first.decision_function(frame).mean(), abs=0.1
    )


def test_tomorrow_is_an_average_day_after_tiny_days_too():
    rng = np.random.default_rng(0)
    days = np.repeat(np.arange(31), [2000] + [15] * 30)
    frame = pd.DataFrame({"day": spell("d", days), "x": rng.normal(size=len(days))})
    frame["y"] = draw(rng, frame.x.to_numpy() - 2 + 2 * (days == 0))
    model = fit(frame[days == 0], alpha=1e-3)
    for day in range(1, 31):
        model = fit(frame[days == day], init=model)
    tomorrow = pd.DataFrame({"day": ["new"], "x": [0.0]})
    wanted = fit(frame, alpha=1e-3).decision_function(tomorrow)
    assert model.decision_function(tomorrow) == pytest.approx(wanted, abs=0.4)


def test_continuing_categories_without_any_penalty_gets_a_warning():
    frame, _ = orders(400, "categories")
    with pytest.warns(FastSGDWarning, match="has no penalty.*without alpha=0"):
        fit(frame[200:400], init=fit(frame[:200], alpha=0, epochs=1), epochs=1)
