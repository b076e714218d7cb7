"""A continued model that gains or loses columns, crosses and effects."""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit

from fastsgd import DataError, Dataset, load, train

STILL = {"epochs": 1, "learning_rate": 1e-12}


def day(number, rows=4000):
    rng = np.random.default_rng(number)
    (a, b, new), (site, os, shop) = rng.normal(size=(3, rows)), rng.integers(0, 4, (3, rows))
    seconds = 86_400 * 40 * number + rng.integers(0, 86_400 * 7, rows)
    truth = a**2 - 2 + b + new + (site == os) + shop / 2 + np.sin(seconds * np.pi / 43_200)
    strings = {name: each.astype(str) for name, each in {"site": site, "os": os, "shop": shop}.items()}
    when = pa.array(seconds).cast(pa.timestamp("s"))
    return pa.table(
        {"new": new, "a": a, "b": b, **strings, "when": when, "y": rng.random(rows) < expit(truth)}
    )


def weights(model):
    return {row["name"]: row["weight"] for row in model.weights().to_pylist() if row["name"] != "intercept"}


@pytest.fixture(scope="module")
def first():
    data = Dataset(day(0).drop_columns(["new", "shop"]), label="y")
    return train(data, cross=[("site", "os")], curves=["a"], calendar="auto", hash_bits=14)


def test_what_is_gained_starts_at_zero_and_the_rest_is_kept(first, tmp_path):
    cross = [("shop", "os"), ("site", "os"), ("b", "site")]
    train(day(2), init=first, cross=cross, curves=["new", "a"], **STILL).save(tmp_path / "m")
    second = load(tmp_path / "m")
    before, after = weights(first), weights(second)
    assert {"curve(new)", "shop", "b & site", "month(when)"} <= {name.split("=")[0] for name in after}
    assert after == pytest.approx(dict.fromkeys(after, 0) | before, abs=1e-5)
    np.testing.assert_allclose(second.decision_function(day(3)), first.decision_function(day(3)), atol=1e-4)


def test_what_is_gained_is_learned_with_a_penalty_of_its_own(first):
    second = train(Dataset(day(1), label="y", numeric="new", categorical="shop"), init=first)
    assert weights(second)["new"] == pytest.approx(1, abs=0.2)
    assert weights(second)["shop=3"] - weights(second)["shop=0"] == pytest.approx(1.5, abs=0.35)
    assert second.settings["penalty_factors"].items() > first.settings["penalty_factors"].items()


@pytest.mark.filterwarnings("ignore:The model is worse", "ignore:Training stopped")
@pytest.mark.parametrize("absent", [False, True])
@pytest.mark.parametrize("options", [{"ignore": ["a", "os"]}, {"features": ["b", "site", "when"]}], ids=str)
def test_a_lost_column_takes_its_crosses_and_effects_with_it(first, options, absent):
    table = day(1).drop_columns(["new", "shop"])
    second = train(
        Dataset(table.drop_columns(["a", "os"] * absent), label="y", **options), init=first, **STILL
    )
    kept = {name: each for name, each in weights(first).items() if "os=" not in name and "(a)" not in name}
    del kept["a is missing"]
    assert weights(second) == pytest.approx(kept, abs=1e-5)
    assert (second.settings["cross"], second.settings["curves"]) == ([], [])
    third = train(table, init=second, epochs=1, learning_rate=0.1)
    assert len(third.decision_function(table.select(["b", "site", "when"]))) == len(table)


@pytest.mark.parametrize("optimizer", ["adagrad", "ftrl"])
def test_a_line_stays_when_its_column_gains_or_loses_a_curve(optimizer):
    table = day(0)
    X, y = np.column_stack([table["b"], 100 + 5 * table["new"].to_numpy()]), table["y"].to_numpy()
    line = train(Dataset(X, y), optimizer=optimizer)
    curved = train(Dataset(X, y), init=line, curves=[1], optimizer="sgd", **STILL)
    straight = train(Dataset(X, y), init=curved, curves=[], **STILL)
    for each in (curved, straight):
        np.testing.assert_allclose(each.decision_function(X), line.decision_function(X), atol=1e-4)
    assert train(Dataset(X, y, ignore=0), init=line, **STILL).coef == pytest.approx(line.coef[1:], abs=1e-5)


def test_a_numeric_model_gains_categories_and_a_column_changes_its_role():
    table = day(0).select(["b", "shop", "y"])
    table = table.set_column(1, "shop", table["shop"].cast(pa.int64()))
    numeric = train(Dataset(table, label="y"))
    second = train(Dataset(table, label="y", categorical="shop"), init=numeric, hash_bits=10)
    assert weights(second).keys() == {"b", "b is missing", *(f"shop={level}" for level in range(4))}


def test_data_that_lacks_a_column_is_refused_with_the_way_to_drop_it(first):
    with pytest.raises(DataError, match=r'lacks "a", "os".*ignore=\["a", "os"\]'):
        train(day(1).drop_columns(["a", "os"]), init=first)


def test_data_with_none_of_the_columns_is_refused(first):
    with pytest.raises(DataError, match="none of the model's columns"):
        train(day(1).select(["new", "y"]), init=first)
