"""Data to score that is unlike the training data is named, and ordinary data is not."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from fastsgd import DataError, Dataset, FastSGDWarning, Model, compare, load, train
from fastsgd.model.seen import Seen

START = pd.Timestamp("2024-03-01")


def visits(seed, rows=3000, days=0):
    rng = np.random.default_rng(seed)
    city = rng.integers(0, 40, rows)
    return pd.DataFrame(
        {
            "city": [f"city {at}" for at in city],
            "user": [f"u{at}" for at in rng.zipf(1.15, rows)],
            "session": [f"s{at}" for at in rng.integers(10**12, size=rows)],
            "query": [" ".join(f"w{at}" for at in words) for words in rng.zipf(1.5, (rows, 4))],
            "at": START + pd.to_timedelta(days + rng.random(rows) * 7, "D"),
            "y": rng.random(rows) < 0.2 + city / 80,
        }
    )


def fit(data, **settings):
    with warnings.catch_warnings(action="ignore"):
        return train(data, **{"epochs": 2, "alpha": 1e-3} | settings)


def fit_visits(frame=None, **settings):
    return fit(
        Dataset(visits(0) if frame is None else frame, label="y", text="query"),
        **{"hash_bits": 20} | settings,
    )


def without_its_record(model):
    """As format 1 gives it, less the guesses of its migration."""
    return Model(replace(model._fitted, seen=Seen()))


def heard(call, *arguments):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        call(*arguments)
    return [str(each.message) for each in seen if each.category is FastSGDWarning]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    fit_visits().save(path := tmp_path_factory.mktemp("novelty") / "m.fsgd")
    return load(path)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({}, 0.01),
        ({"l1_ratio": 1, "alpha": 0.01}, 0.01),
        ({"loss": "hinge"}, 0.01),
        ({"hash_bits": 13}, 0.06),
    ],
)
def test_unseen_is_the_share_of_values_that_training_lacked(settings, error):
    old, new = visits(0), visits(1)
    new.loc[:599, "city"] = [f"town {at}" for at in range(600)]
    words = [frame["query"].str.split().map(set).explode() for frame in (old, new)]
    expected = {name: 1 - new[name].isin(old[name]).mean() for name in ("city", "user", "session")}
    with pytest.warns(FastSGDWarning, match='"city"'):
        report = fit_visits(cross=[("city", "user")], word_ngrams=1, char_ngrams=(), **settings).evaluate(new)
    assert report.unseen == pytest.approx(expected | {"query": 1 - words[1].isin(words[0]).mean()}, abs=error)
    assert report.to_dict()["unseen"] == report.unseen
    assert "new to the model" in repr(report)


@pytest.mark.parametrize("rows", [1, 12, 3000])
@pytest.mark.parametrize("days", [-7, 0, 14])
def test_ordinary_data_is_quiet(model, rows, days):
    for each in (model, without_its_record(model)):
        assert heard(each.predict, visits(2, rows, days)) == []


CHANGES = {
    "city": lambda frame: frame.city.str.upper(),
    "user": lambda frame: frame.user.str.removeprefix("u").astype(float),
    "query": lambda frame: frame["query"].str.replace("w", "слово"),
    "at": lambda frame: frame["at"] - pd.Timedelta(days=365),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_column_is_named_by_every_call(model, name, tmp_path):
    new = visits(3, 500)
    pl.from_pandas(new.assign(**{name: CHANGES[name]})).write_parquet(path := tmp_path / "a.parquet")
    for call in (model.predict_proba, model.evaluate, lambda data: list(model.predict_batches(data))):
        [message] = heard(call, path)
        assert f'a.parquet, column "{name}"' in message
    assert heard(compare, {"a": model, "b": model}, path)


@pytest.mark.parametrize("name", ["city", "query", "at"])
def test_a_column_that_has_gone_missing_is_named(model, name):
    new = visits(3, 500)
    [message] = heard(model.predict, new.assign(**{name: new[name].where(new.index < 0)}))
    assert f'"{name}": 100% of the values are missing' in message


def orders(seed, rows=3000):
    rng = np.random.default_rng(seed)
    columns = {
        "height": rng.normal(170, 10, rows),
        "spent": rng.lognormal(3, 1.5, rows) * (rng.random(rows) < 0.4),
        "change": rng.normal(size=rows),
        "created": 1_700_000_000 + 10**7 * seed + rng.integers(10**7, size=rows),
        "vector": list(rng.normal(size=(rows, 8))),
        "rare": (rng.random(rows) < 0.01).astype(float),
        "score": np.where(rng.random(rows) < 0.97, np.nan, rng.standard_cauchy(rows)),
        "coupon": np.where(rng.random(rows) < 0.999, None, "spring"),
    }
    return pd.DataFrame(columns | {"y": rng.random(rows) < 0.3})


@pytest.fixture(scope="module")
def numeric_model():
    return fit(Dataset(orders(0), label="y"))


@pytest.mark.parametrize("period", [3, 4, 12])
def test_a_column_with_periodic_gaps_is_quiet(numeric_model, period):
    new = orders(1, 240 * period)
    new.loc[::period, "height"] = None
    assert heard(numeric_model.predict, new) == []


@pytest.mark.parametrize("rows", [1, 12, 60, 3000])
def test_ordinary_numbers_are_quiet(numeric_model, rows):
    for seed in range(1, 6):
        assert heard(numeric_model.predict, orders(seed, rows)) == []
    assert heard(numeric_model.predict, orders(1).query("rare == 1 or spent > 50")) == []


@pytest.mark.parametrize(
    ("name", "factor"),
    [
        ("height", 1 / 2.54),
        ("spent", 100),
        ("spent", 0.01),
        ("change", 60),
        ("created", 1000),
        ("vector", 100),
    ],
)
def test_a_column_in_other_units_is_named(numeric_model, name, factor, tmp_path):
    new = orders(1, 400)
    new.assign(**{name: new[name] * factor}).to_parquet(path := tmp_path / "a.parquet")
    [message] = heard(numeric_model.predict, path)
    assert f'"{name}": most values are far {"larger" if factor > 1 else "smaller"}' in message


@pytest.mark.parametrize("effect", ["calendar", "curves"])
def test_a_date_without_a_trend_may_be_any(effect):
    assert heard(fit_visits(**{effect: ["at"]}).predict, visits(1, days=300)) == []


def test_a_continued_model_remembers_both_sets(model):
    later = visits(4, days=100).assign(city=CHANGES["city"])
    continued = fit_visits(later, init=model)
    assert heard(continued.predict, visits(5)) == heard(continued.predict, later) == []


@pytest.mark.parametrize("density", [1.0, 0.3, 0.02])
def test_libsvm_that_is_one_column_off(tmp_path, density):
    rng = np.random.default_rng(0)
    present = rng.random((2000, 60)) < (density if density == 1 else 2 * density * rng.random(60))
    present[:5, [0, -1]] = True
    X, zero, one = rng.normal(size=present.shape) * present, str(tmp_path / "0.svm"), str(tmp_path / "1.svm")
    for path in (zero, one):
        dump_svmlight_file(X, X.sum(axis=1) > 0, path, zero_based=path == zero)
    from_matrix, from_file = fit(Dataset(*load_svmlight_file(one))), fit(one)
    for model, other, how in (from_matrix, one, "one higher"), (from_file, zero, "one lower"):
        with pytest.raises(DataError, match=how):
            model.evaluate(other)
        assert how in heard(without_its_record(model).predict, other)[-1]
    for recall in (lambda model: model, without_its_record):
        assert heard(recall(from_matrix).predict, zero) == heard(recall(from_file).predict, one) == []


def test_the_rows_of_one_request_do_not_make_the_usual_new_users_seem_many():
    rng = np.random.default_rng(0)
    users = (20_000 * rng.random(6000) ** 3).astype(int).repeat(10).astype(str)
    table = pd.DataFrame({"user": users, "y": rng.random(len(users)) < 0.1})
    with warnings.catch_warnings(action="error"):
        assert train(Dataset(table[:50_000], label="y")).evaluate(table[50_000:]).unseen["user"] > 0.4


@pytest.mark.parametrize("role", ["text", "categorical"])
def test_a_column_that_most_rows_now_lack_is_named_unless_it_always_was_so(role):
    def notes(share):
        rng = np.random.default_rng(0)
        y = rng.random(3000) < 0.5
        return pd.DataFrame(
            {"note": np.where(rng.random(3000) < share, np.where(y, "good", "bad"), None), "y": y}
        )

    full, scarce = (train(Dataset(notes(share), label="y", **{role: "note"})) for share in (0.9, 0.1))
    with pytest.warns(FastSGDWarning, match=r'"note": \d\d% of the values are missing, and \d+% were'):
        full.predict(notes(0.1))
    with warnings.catch_warnings(action="error"):
        scarce.predict(notes(0.1))
        full.predict(notes(0.8))
