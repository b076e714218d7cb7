"""Row and class weights count across a chain of runs as they would in one."""

import re

import numpy as np
import pandas as pd
import pytest

from fastsgd import (
    DataError,
    Dataset,
    train,
)
from tests.training.days import NEW, excess_of, fit, orders
from tests.training.truths import draw, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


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


def test_rows_of_weight_zero_add_nothing_to_the_history():
    frame, _ = orders(4000, seed=4)
    history, day = frame[:2000], frame[2000:4000].assign(y=lambda rows: ~rows.y)
    padded = pd.concat([history.assign(w=1.0), frame[NEW].assign(w=0.0)], ignore_index=True)
    first = train(Dataset(padded, label="y", weight="w"))
    expected = fit(day, init=fit(history)).decision_function(frame[NEW])
    np.testing.assert_allclose(fit(day, init=first).decision_function(frame[NEW]), expected, atol=0.03)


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


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("before", "after"), [(None, "balanced"), ("balanced", None), (None, {1: 10})], ids=str
)
def test_new_class_weights_hold_for_the_earlier_rows_too(classes, before, after):
    frame, truth = orders(12_000, "categories", classes)
    truth += -2.5 if classes == 2 else [0, -2.5, -1]
    frame["y"] = draw(np.random.default_rng(1), truth)
    whole = fit(frame[:12_000], class_weight=after)
    chain = fit(frame[9000:12_000], init=fit(frame[:9000], class_weight=before), class_weight=after)
    logs = -np.log(np.bincount(frame.y)) if after == "balanced" else np.log([1, 10 if after else 1, 1])
    truth += logs[1] - logs[0] if classes == 2 else logs
    assert excess_of(chain, frame, truth) < excess_of(whole, frame, truth) + 3


@pytest.mark.parametrize(("before", "after"), [(None, "balanced"), ("balanced", None)])
def test_a_day_without_the_rare_class_does_not_decide_what_is_balanced(before, after):
    frame, truth = orders(9000)
    frame["y"] = draw(np.random.default_rng(1), truth - 3)
    first, day = fit(frame[:9000], class_weight=before), frame[NEW].query("not y")[:30]
    found, wanted = (
        model.decision_function(frame).mean()
        for model in (fit(day, init=first, class_weight=after), fit(frame[:9000], class_weight=after))
    )
    assert found == pytest.approx(wanted, abs=0.2)


def test_class_weights_that_come_with_a_day_of_one_class_hold_for_the_earlier_rows():
    frame, _ = orders(4000)
    first, day = fit(frame[:4000]), frame[NEW].query("not y")[:5]
    found, before = (
        model.decision_function(frame).mean()
        for model in (fit(day, init=first, class_weight={True: 10}), first)
    )
    assert found - before == pytest.approx(np.log(10), abs=0.2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_day_of_nothing_but_a_weightless_class_changes_little():
    frame, _ = orders(600, "categories", classes=3)
    first = fit(frame[:600], class_weight={0: 0})
    second = fit(frame[frame.y == 0][:50], init=first)
    np.testing.assert_allclose(second.predict_proba(frame[NEW]), first.predict_proba(frame[NEW]), atol=0.1)


@pytest.mark.parametrize("given", [{}, {"ignore": "w"}, {"weight": np.ones(2000)}])
def test_the_weight_column_counts_on_until_something_else_is_said(given):
    frame = orders(4000)[0]
    frame["w"] = np.where(frame.y, 1, 20)
    first, day = train(Dataset(frame[:2000], label="y", weight="w")), frame[2000:4000]
    spelled = Dataset(day.drop(columns="w"), label="y", weight=None if given else day.w.to_numpy())
    found, expected = (train(data, init=first) for data in (Dataset(day, label="y", **given), spelled))
    np.testing.assert_allclose(found.decision_function(day), expected.decision_function(day), atol=1e-3)


@pytest.mark.parametrize("first", ["old", None])
def test_so_does_one_that_a_later_run_names(first):
    frame = orders(3000)[0][:3000]
    frame["w"] = np.where(frame.y, 1, 20)
    day = frame[:1000].rename(columns={"w": first}) if first else frame[:1000].drop(columns="w")
    model = train(Dataset(day, label="y", weight=first))
    model = train(Dataset(frame[1000:2000], label="y", weight="w"), init=model)
    kept, named = (train(Dataset(frame[2000:], label="y", weight=w), init=model) for w in (None, "w"))
    assert kept.intercept == named.intercept
    with pytest.raises(DataError, match='lacks the weight column "w"'):
        train(Dataset([frame[2000:2500], frame[2500:].drop(columns="w")], label="y"), init=model)
