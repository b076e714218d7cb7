"""A chain of `init` runs is about one run on all the rows, unless `half_life` says to forget."""

import itertools
import os
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from fastsgd import (
    DataError,
    Dataset,
    FastSGDError,
    FastSGDWarning,
    SettingError,
    SGDClassifier,
    load,
    train,
    tune,
)
from tests.training.problems import unread
from tests.training.truths import draw, excess, spell

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read on import.
import onnxruntime

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
NEW = slice(-5000, None)


def orders(rows, kind="numbers", classes=2, seed=0):
    """The last rows, `NEW`, come on top of those asked for."""
    rng, rows = np.random.default_rng(seed), rows + 5000
    shape = () if classes == 2 else (classes,)
    numbers = rng.normal(size=(rows, 12)) + rng.normal(size=(rows, 1))  # They are correlated.
    truth = numbers @ rng.normal(0, 0.25, (12, *shape)) - 0.7
    frame = pd.DataFrame(numbers * np.geomspace(0.01, 100, 12) + 5).add_prefix("n")
    if kind == "categories":
        for name, levels in {"buyer": 1200, "depot": 25}.items():
            codes = (levels * rng.random(rows) ** 2).astype(int)
            frame[name], truth = spell(name, codes), truth + rng.normal(0, 0.5, (levels, *shape))[codes]
    return frame.assign(y=draw(rng, truth)), truth


def fit(frame, **settings):
    if frame.y.dtype != bool and "init" not in settings:
        settings.setdefault("multiclass", "softmax")
    return train(Dataset(frame, label="y"), **settings)


def excess_of(model, frame, truth):
    return excess(truth[NEW], model.decision_function(frame[NEW].drop(columns="y")))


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


@pytest.mark.parametrize("given", [{}, {"alpha": 1e-4}, {"l1_ratio": 1}])
def test_a_raw_day_counts_for_little_beside_a_history_of_counts(given):
    rng = np.random.default_rng(0)
    ads, sites = rng.integers(30, size=(2, 207_000))
    truth = rng.normal(0, 0.3, 30)[ads] + rng.normal(0, 0.3, 30)[sites] - 1
    frame = pd.DataFrame({"ad": spell("a", ads), "site": spell("s", sites), "y": draw(rng, truth)})
    history, day = frame[:200_000].value_counts().reset_index(), frame[200_000:202_000].assign(count=1)
    first, whole = (
        train(Dataset(rows, label="y", weight="count"), **given)
        for rows in (history, pd.concat([history, day]))
    )
    chain = train(Dataset(day, label="y", weight="count"), init=first)
    assert excess_of(chain, frame, truth) < excess_of(whole, frame, truth) + 0.3


@pytest.mark.parametrize("by", ["class", "row"])
def test_a_day_of_heavy_rows_counts_as_it_would_in_one_run(by):
    frame, _ = orders(5000)
    frame["w"] = np.where(frame.y & (by == "row"), 4.0, 1.0)
    history, day = frame[:4000], frame[4000:5000].query("y")
    given = {"class_weight": {True: 4}} if by == "class" else {}
    first, whole = (
        train(Dataset(rows, label="y", weight="w"), **given) for rows in (history, pd.concat([history, day]))
    )
    chain = train(Dataset(day, label="y", weight="w"), init=first)
    found, expected = (model.decision_function(frame[NEW]).mean() for model in (chain, whole))
    assert found == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("before", "after", "said"),
    [(1, 100, "100"), (1, 0.001, "0.001"), (100, 1, None), (1e-30, 1e30, "1e+06")],
)
def test_weights_in_another_unit_are_pointed_out(before, after, said, recwarn):
    frame, _ = orders(2000)
    first = train(Dataset(frame[:1000].assign(w=before), label="y", weight="w"))
    train(Dataset(frame[1000:2000].assign(w=after), label="y", weight="w"), init=first)
    heard = re.findall(r"rows weigh (\S+) times as much", "".join(str(each.message) for each in recwarn))
    assert heard == [said] * bool(said)


def rare_ids(rows, levels):
    rng = np.random.default_rng(4)
    codes = rng.integers(levels, size=rows + 5000)
    truth = rng.normal(0, 1, levels)[codes]
    return pd.DataFrame({"user": spell("u", codes), "y": draw(rng, truth)}), truth


@pytest.mark.parametrize("first", [{}, {"epochs": 1}, {"epochs": 2, "optimizer": "ftrl"}])
def test_evidence_that_l1_sets_aside_each_day_adds_up(first, tmp_path):
    frame, truth = rare_ids(16_000, 800)
    model = fit(frame[:8000], alpha=4 / 8000, l1_ratio=1, **first)
    for start in range(8000, 16_000, 2000):
        model.save(tmp_path / "model.fsgd")
        model = fit(frame[start : start + 2000], init=load(tmp_path / "model.fsgd"), alpha=4 / (start + 2000))
    whole = fit(frame[:16_000], alpha=4 / 16_000, l1_ratio=1)
    assert excess_of(model, frame, truth) < excess_of(whole, frame, truth) + 5


@pytest.mark.parametrize("at_first", [0, 1])
def test_the_prior_of_a_chain_under_l1_is_that_of_one_run(at_first):
    frame, truth = rare_ids(30_000, 5000)
    model = fit(frame[:2000], l1_ratio=at_first)
    for start in range(2000, 30_000, 3500):
        model = fit(frame[start : start + 3500], init=model, l1_ratio=1)
    assert excess_of(model, frame, truth) < excess_of(fit(frame[:30_000], l1_ratio=1), frame, truth) + 4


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


def test_l1_that_joins_a_chain_has_the_strength_of_its_prior():
    frame, _ = orders(9000)
    frame["y"] = draw(np.random.default_rng(0), 0.1 * (frame.n5 - 5).to_numpy() / frame.n5.std())
    before = fit(frame[:8990])
    after = fit(frame[8990:9000], init=before, l1_ratio=1)
    assert after.settings["alpha"] * 9000 == pytest.approx((2 * before.settings["alpha"] * 8990) ** 0.5, 0.02)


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


def test_rows_of_weight_zero_add_nothing_to_the_history():
    frame, _ = orders(4000, seed=4)
    history, day = frame[:2000], frame[2000:4000].assign(y=lambda rows: ~rows.y)
    padded = pd.concat([history.assign(w=1.0), frame[NEW].assign(w=0.0)], ignore_index=True)
    first = train(Dataset(padded, label="y", weight="w"))
    expected = fit(day, init=fit(history)).decision_function(frame[NEW])
    np.testing.assert_allclose(fit(day, init=first).decision_function(frame[NEW]), expected, atol=0.03)


def drifted(kind, classes):
    """Four levels whose effects change after 6,000 of 9,000 rows, as a frame and as a design matrix."""
    rng = np.random.default_rng(5)
    shape = () if classes == 2 else (classes,)
    level = rng.integers(0, 4, 9000)
    design = np.eye(4)[level] if kind == "category" else rng.normal(size=(9000, 4))
    old, new = rng.normal(0, 0.5, (2, 4, *shape))
    y = draw(rng, np.concatenate([design[:6000] @ old, design[6000:] @ new]))
    frame = pd.DataFrame({"level": spell("l", level)} if kind == "category" else design).add_prefix("x")
    return frame.assign(y=y), design


@pytest.mark.parametrize(
    ("kind", "classes", "half_life"),
    [
        *itertools.product(["numbers", "category"], [2], [None, 3000, 50]),
        ("numbers", 3, None),
        ("numbers", 3, 1000),
    ],
)
def test_a_half_life_is_a_weight_on_the_earlier_rows(kind, classes, half_life):
    frame, design = drifted(kind, classes)
    weights = np.where(np.arange(9000) < 6000, 0.5 ** (3000 / (half_life or np.inf)), 1)
    exact = LogisticRegression(C=100).fit(design, frame.y, sample_weight=weights).predict_proba(design[:200])
    model = fit(frame[6000:], init=fit(frame[:6000]), half_life=half_life)
    found = model.predict_proba(frame[:200])
    assert np.abs(found - (exact if found.ndim > 1 else exact[:, 1])).mean() < 0.015


def test_a_half_life_without_init_changes_nothing_and_is_kept_until_given_again(tmp_path):
    frame, _ = drifted("numbers", 2)
    plain, history, day = fit(frame[:6000]), frame[:6000], frame[6000:]
    fit(history, half_life=700).save(tmp_path / "model.fsgd")
    first = load(tmp_path / "model.fsgd")
    np.testing.assert_array_equal(first.coef, plain.coef)
    second = fit(day, init=first)
    np.testing.assert_allclose(second.coef, fit(day, init=plain, half_life=700).coef, atol=1e-6)
    assert second.settings["half_life"] == 700
    assert fit(day, init=second, half_life=9000).settings["half_life"] == 9000


@pytest.mark.parametrize("half_life", [0, -250, float("nan"), "a week", True, [100]], ids=str)
def test_a_half_life_that_is_no_positive_number_is_refused_before_any_reading(half_life):
    with pytest.raises(SettingError, match="half_life"):
        train(Dataset(unread), half_life=half_life)
    with pytest.raises(SettingError, match="half_life"):
        tune(Dataset(unread), {"alpha": [0.1]}, validation=0.2, half_life=half_life)
    with pytest.raises(ValueError, match="half_life"):
        SGDClassifier(half_life=half_life).fit([[0.0], [1.0]], [0, 1])


def test_the_threshold_outlives_saving_tuning_and_a_change_of_columns(tmp_path):
    frame, _ = orders(3000, seed=6)
    fit(frame[:2000]).with_threshold(-1.75).save(tmp_path / "model.fsgd")
    day = Dataset(frame[2000:3000], label="y", ignore="n3")
    second = tune(day, {"alpha": [1e-3, 1e-2]}, validation=0.2, init=load(tmp_path / "model.fsgd")).best
    third = train(day, init=second, epochs=1)
    assert second.threshold == third.threshold == -1.75
    np.testing.assert_array_equal(third.predict(frame), third.decision_function(frame) >= -1.75)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_curve_grows_at_both_ends_and_keeps_the_middle_that_new_rows_lack(classes):
    rng = np.random.default_rng(7)

    def readings(low, high):
        degrees = rng.uniform(low, high, 5000)
        truth = 1.5 * np.cos(degrees / 4)
        truth = truth if classes == 2 else np.column_stack([truth, -truth, np.sin(degrees / 5)])
        return pd.DataFrame({"degrees": degrees, "y": draw(rng, truth)}), truth

    model = fit(readings(0, 15)[0], curves=["degrees"])
    for season in ((-18, 2), (13, 34)):
        model = fit(readings(*season)[0], init=model)
    for span in ((-18, 0), (0, 15), (15, 34)):
        assert excess_of(model, *readings(*span)) < 5, span


def test_a_month_that_comes_later_is_learned_and_the_earlier_ones_stay():
    rng, rates = np.random.default_rng(8), np.array([-2.0, 0.5, -1, 1.5, -0.5])

    def months(numbers):
        month = rng.choice(numbers, 4000)
        when = pd.to_datetime({"year": 2021, "month": month + 1, "day": rng.integers(1, 29, 4000)})
        return pd.DataFrame({"when": when, "y": draw(rng, rates[month])}), rates[month]

    model = fit(months([0, 1, 2])[0], calendar=["when"])
    for later in (3, 4):
        model = fit(months([later])[0], init=model)
    assert excess_of(model, *months(range(5))) < 3


def test_onnx_keeps_the_categories_of_earlier_days(tmp_path):
    rng = np.random.default_rng(9)
    port, flag = np.arange(3000) // 1000 * 8 + rng.integers(0, 12, 3000), rng.integers(0, 3, 3000)
    y = draw(rng, rng.normal(size=(28, 3))[port, flag] + rng.normal(size=28)[port])
    frame = pd.DataFrame({"port": spell("p", port), "flag": spell("f", flag), "y": y})
    model = fit(frame[2000:], init=fit(frame[1000:2000], init=fit(frame[:1000], cross=[("port", "flag")])))
    model.to_onnx(tmp_path / "model.onnx", vocabulary=frame[2000:])
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx", providers=["CPUExecutionProvider"])
    [margins] = session.run(["margin"], {name: frame[[name]].to_numpy(object) for name in ("port", "flag")})
    np.testing.assert_allclose(margins.ravel(), model.decision_function(frame), atol=1e-6)


def test_the_summary_judges_a_column_by_all_the_days():
    frame, _ = orders(9000, "categories", seed=10)
    frame["colour"] = spell("c", np.random.default_rng(0).integers(0, 30, len(frame)))
    model = fit(frame[:6000])
    for depot in ("depot0", "depot1"):
        model = fit(frame[6000:][frame.depot[6000:] == depot], init=model)
    [line] = [line for line in repr(model).splitlines() if "little use" in line]
    assert "colour" in line
    assert "depot" not in line


def test_columns_change_only_when_asked(tmp_path):
    frame, _ = orders(3000, "categories", seed=11)
    first, day = fit(frame[:2000]), frame[2000:3000]
    day.assign(returned=np.where(day.y, "yes", "no")).to_parquet(tmp_path / "wider.parquet", index=False)
    second = train(Dataset(tmp_path / "wider.parquet", label="y"), init=first)
    assert "returned" in repr(second)
    assert excess(fit(day, init=first).decision_function(frame), second.decision_function(frame)) < 0.1
    named = train(Dataset(tmp_path / "wider.parquet", label="y", categorical="returned"), init=first)
    assert "returned=yes" in named.weights()["name"].to_pylist()

    narrower = day.drop(columns="n7")
    with pytest.raises(FastSGDError, match="n7"):
        fit(narrower, init=first)
    for roles in ({"ignore": "n7"}, {"features": list(narrower.columns.drop("y"))}):
        dropped = train(Dataset(narrower, label="y", **roles), init=first)
        assert "n7" not in dropped.weights()["name"].to_pylist()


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


def test_balanced_class_weights_do_not_make_the_first_large_day_outweigh_the_next():
    rng, day = np.random.default_rng(0), 260_000
    codes = (300 * rng.random((8, 2 * day + 5000)) ** 2).astype(int)
    truth = sum(rng.normal(0, 0.4, 300)[own] for own in codes) - 4
    frame = pd.DataFrame(
        {f"c{at}": pd.Categorical(own) for at, own in enumerate(codes)} | {"y": draw(rng, truth)}
    )
    whole = fit(frame[: 2 * day], class_weight="balanced")
    chain = fit(frame[day : 2 * day], init=fit(frame[:day], class_weight="balanced"))
    balanced = truth - np.log(frame.y.mean() / (1 - frame.y.mean()))
    assert excess_of(chain, frame, balanced) < excess_of(whole, frame, balanced) + 1


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_day_of_nothing_but_a_weightless_class_changes_little():
    frame, _ = orders(600, "categories", classes=3)
    first = fit(frame[:600], class_weight={0: 0})
    second = fit(frame[frame.y == 0][:50], init=first)
    np.testing.assert_allclose(second.predict_proba(frame[NEW]), first.predict_proba(frame[NEW]), atol=0.1)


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


def test_an_embedding_that_takes_the_place_of_another_gets_a_prior_of_its_own():
    rng = np.random.default_rng(0)
    old, new = rng.normal(size=(2, 9000, 150))
    y = draw(rng, old @ rng.normal(0, 0.3, 150) + new @ rng.normal(0, 0.02, 150))
    table = pa.table({"old": list(old), "new": list(new), "y": y})
    first, day = train(Dataset(table[:3500], label="y", ignore="new")), table[3500:4000]
    models = (train(Dataset(day, label="y", features=["new"]), init=init) for init in (first, None))
    continued, fresh = (model.evaluate(Dataset(table[NEW], label="y")).log_loss for model in models)
    assert continued < fresh + 0.01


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


def describe_products(rows, from_text, seed=0):
    """Three telling numbers beside an embedding, which adds `from_text` to the spread of the margins."""
    rng, fixed = np.random.default_rng(seed), np.random.default_rng(99)
    vectors = rng.normal(size=(rows, 10)) @ fixed.normal(0, 0.3, (10, 300)) + rng.normal(size=(rows, 300))
    numbers, told = rng.normal(size=(rows, 3)) + rng.normal(size=(rows, 1)), vectors @ fixed.normal(size=300)
    truth = numbers @ [0.8, -0.5, 0.4] + from_text * told / told.std()
    columns = dict(zip(("price", "age", "stock"), numbers.T, strict=True))
    return pa.table(columns | {"vector": list(vectors), "y": draw(rng, truth)}), truth


@pytest.mark.parametrize("days", [1, 4])
def test_a_useless_embedding_costs_a_few_numbers_next_to_nothing(days):
    (table, _), (later, truth), model = describe_products(2000, 0), describe_products(3000, 0, 1), None
    for day in np.array_split(np.arange(2000), days):
        model = train(Dataset(table.take(day), label="y"), init=model)
    without = train(Dataset(table, label="y", ignore="vector"))
    beside, alone = (excess(truth, each.decision_function(later)) for each in (model, without))
    assert beside < alone + 5


def test_a_strong_embedding_beside_them_is_learned_as_well_as_under_the_best_single_penalty():
    (table, _), (later, truth) = describe_products(2000, 3), describe_products(3000, 3, 1)
    models = [train(Dataset(table, label="y"), alpha=alpha) for alpha in (None, 0.003, 0.01, 0.03, 0.1)]
    default, *others = (excess(truth, model.decision_function(later)) for model in models)
    assert default < min(others) + 1


def test_those_numbers_keep_their_weights_when_the_embedding_goes():
    (table, _), (later, truth) = describe_products(2500, 0), describe_products(3000, 0, 1)
    model = train(
        Dataset(table[2000:], label="y", ignore="vector"), init=train(Dataset(table[:2000], label="y"))
    )
    assert excess(truth, model.decision_function(later)) < 2
