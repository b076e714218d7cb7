"""A column that was constant or empty in the earlier runs is learned as one run on all the rows would learn it."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastsgd import Dataset, train
from tests.training.truths import draw, excess, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
ROWS = 3000


def chain(days, **settings):
    model = train(days[0], **settings)
    for day in days[1:]:
        model = train(day, init=model)
    return model


@pytest.mark.parametrize(
    ("values", "form"),
    [
        *itertools.product([[0, 0, 1, 1, 0, 1], [0, 0, 0, 0, None, None]], [np.asarray, sparse.csr_array]),
        ([2020, 2020, 2020.001, 2021, 2020.5, 2021], np.asarray),
    ],
)
def test_a_number_that_is_the_same_all_day(values, form):
    """A day of None has two values."""
    rng, base = np.random.default_rng(0), values[0]

    def day(value):
        own = base + rng.integers(2, size=ROWS) if value is None else np.full(ROWS, value)
        X = np.column_stack([rng.normal(size=ROWS), own])
        return X, X[:, 0] + 1.5 * (own - base) - 1.5

    days = [Dataset(form(X), draw(rng, truth)) for X, truth in map(day, values)]
    X, truth = day(None)
    assert excess(truth, chain(days).decision_function(form(X))) < 0.5


@pytest.mark.parametrize("blank", [np.nan, 0.0])
def test_a_crossed_number_that_is_logged_only_from_the_second_day(blank):
    rng = np.random.default_rng(1)

    def day():
        level, amount = rng.integers(100, size=ROWS), rng.lognormal(9, 0.5, ROWS)
        truth = (amount - 9200) / 5000 * (level % 2 * 2 - 1)
        return pd.DataFrame({"amount": amount, "shop": spell("s", level), "y": draw(rng, truth)}), truth

    first, *later = (day()[0] for _ in range(4))
    (frame, truth), cross = day(), [("amount", "shop")]
    chained = chain([Dataset(each, label="y") for each in (first.assign(amount=blank), *later)], cross=cross)
    once = train(Dataset(pd.concat(later, ignore_index=True), label="y"), cross=cross)
    assert excess(truth, chained.decision_function(frame)) < excess(truth, once.decision_function(frame)) + 2


@pytest.mark.parametrize("before", ["empty", "seldom filled", "a category"])
def test_a_text_that_the_earlier_rows_hardly_showed_gets_a_penalty_of_its_own(before):
    rng = np.random.default_rng(2)
    words = (3000 * rng.random((2 * ROWS + 5000, 12)) ** 3).astype(int)
    truth = rng.normal(0, 0.5, 3000)[words].sum(axis=1)
    texts = [" ".join(row) for row in spell("w", words)]
    frame = pd.DataFrame({"x": rng.normal(size=len(texts)), "note": texts, "y": draw(rng, truth)})
    first, second, new = (
        frame[:ROWS].copy(),
        Dataset(frame[ROWS : 2 * ROWS], label="y", text="note"),
        frame[-5000:],
    )
    first.loc[{"empty": 0, "seldom filled": 10}.get(before, ROWS) :, "note"] = ""
    earlier = train(Dataset(first, label="y", text=() if before == "a category" else "note"))
    continued, afresh = (
        excess(truth[-5000:], train(second, init=init).decision_function(new)) for init in (earlier, None)
    )
    assert continued < afresh + 2


def test_rows_that_lacked_a_column_keep_their_own_rate():
    rng = np.random.default_rng(3)

    def day(is_logged):
        X = rng.normal(size=(ROWS, 2)) * [1, 1 if is_logged else np.nan]
        return X, X[:, 0] + (X[:, 1] + 0.5 if is_logged else -1)

    days = [Dataset(X, draw(rng, truth)) for X, truth in map(day, [0, 0, 0, 1, 1])]
    model = chain(days)
    for X, truth in map(day, [0, 1]):
        assert excess(truth, model.decision_function(X)) < 1


def test_an_embedding_that_was_empty_gets_a_penalty_of_its_own():
    rng = np.random.default_rng(4)
    X = rng.normal(size=(7000, 200))
    truth = X[:, 1:] @ rng.normal(0, 0.3, 199)
    y, X[:500, 1:] = draw(rng, truth), np.nan
    days = [Dataset(X[first : first + 500], y[first : first + 500]) for first in range(0, 2000, 500)]
    chained, without = (
        excess(truth[2000:], chain(own).decision_function(X[2000:])) for own in (days, days[1:])
    )
    assert chained < without + 2


def test_a_curve_that_was_asked_for_comes_once_its_column_varies():
    rng = np.random.default_rng(5)
    x = rng.normal(size=(4, ROWS)) * [[0], [1], [1], [1]]
    days = [Dataset(pd.DataFrame({"x": own, "y": draw(rng, own**2 - 1)}), label="y") for own in x[:3]]
    model = chain(days, curves=["x"])
    assert excess(x[3] ** 2 - 1, model.decision_function(pd.DataFrame({"x": x[3]}))) < 3


def test_a_day_with_many_sentinels_leaves_a_cross_learned():
    rng = np.random.default_rng(6)

    def day(share):
        level, age = rng.integers(6, size=ROWS), rng.normal(40, 12, ROWS)
        truth, age = (age - 40) / 12 * (level % 2 * 2 - 1), np.where(rng.random(ROWS) < share, -9999, age)
        return pd.DataFrame({"age": age, "shop": spell("s", level), "y": draw(rng, truth)}), truth

    model = chain([Dataset(day(share)[0], label="y") for share in (0, 0.3, 0)], cross=[("age", "shop")])
    frame, truth = day(0)
    assert excess(truth, model.decision_function(frame)) < 10
