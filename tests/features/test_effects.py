"""Curves, calendar effects and crosses, against docs/reference/model-file.md and against the truth."""

import datetime as dt
import io
import json
import zoneinfo

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy.special import expit

from fastsgd import DataError, Dataset, Scorer, SettingError, load, train
from tests.features.described import described_margins

NEW_YEAR, DAY = 1_704_067_200, 86_400  # 2024, a Monday


def stamps(seconds, zone=None):
    return pa.array(np.asarray(seconds, np.int64)).cast(pa.timestamp("s", zone))


def drawn(rng, margins):
    return rng.random(len(margins)) < expit(margins)


def excess(margins, truth):
    """Of the expected log loss, as a share of the true margins' gain over a constant."""
    chance = expit(truth)
    losses = [
        np.mean(np.logaddexp(0, each) - chance * each)
        for each in (margins, truth, np.log(chance.mean() / (1 - chance.mean())))
    ]
    return (losses[0] - losses[1]) / (losses[2] - losses[1])


def mixed(rows, seed, reach=1):
    rng = np.random.default_rng(seed)

    def gaps():
        return rng.random(rows) < 0.1

    table = pa.table(
        {
            "list": pa.FixedSizeListArray.from_arrays(pa.array(rng.normal(size=2 * rows)), 2),
            "count": pa.array(np.floor(reach * rng.lognormal(0, 2, rows)), mask=gaps()),
            "when": pa.array(
                NEW_YEAR + rng.integers(-400 * DAY * reach, 0, rows),
                pa.timestamp("s", "America/New_York"),
                mask=gaps(),
            ),
            "age": pa.array((reach * rng.normal(size=rows)).astype(np.float32), mask=gaps()),
            "price": pa.array(rng.normal(50, 10, rows), mask=gaps()),
            "day": pa.array(rng.integers(-300, 300, rows).astype(np.int32), pa.date32()),
            "clock": pa.array(rng.integers(0, DAY, rows).astype(np.int32), pa.time32("s")),
            "site": pa.array(rng.choice(list("abc"), rows), mask=gaps()),
            "os": rng.choice(list("xy"), rows),
            "note": [
                " ".join(rng.choice(["red", "hot", "big"], count, replace=False))
                for count in rng.integers(0, 4, rows)
            ],
        }
    )
    return table, rng.integers(0, 3, rows)


@pytest.mark.filterwarnings("ignore:Training stopped short", "ignore:The model is worse")
@pytest.mark.parametrize(
    ("roles", "cross"),
    [
        ({"text": "note"}, [("site", "os", "note"), ("count", "site"), ("os", "price", "note")]),
        ({"ignore": "note"}, [("site", "price"), ("site", "os")]),
        ({"ignore": ["note", "os"]}, []),
        ({"ignore": ["note", "os", "site"]}, []),
    ],
)
def test_the_documented_format_is_enough_to_score(roles, cross):
    settings = {"curves": ["age", "count"], "calendar": "auto", "alpha": 1e-3, "epochs": 2, "hash_bits": 10}
    model, file = (
        train(Dataset(*mixed(600, 0), **roles), cross=cross, multiclass="ovr", **settings),
        io.BytesIO(),
    )
    model.save(file)
    table = mixed(150, 1, reach=5)[0]
    expected = described_margins(io.BytesIO(file.getvalue()), table)
    np.testing.assert_allclose(
        load(io.BytesIO(file.getvalue())).decision_function(table), expected, atol=1e-10
    )
    assert json.loads(np.load(io.BytesIO(file.getvalue()))["fastsgd.json"])["version"] == 3


def hard_column(kind, rng, rows):
    """Values, and the true margins."""
    bell, chance = rng.normal(size=rows), rng.random(rows)
    return {
        "bowl": (bell, bell**2 - 1),
        "tail": (np.exp(3 * bell), bell),
        "sentinel": (np.where(chance < 0.03, 1e30, bell), np.where(chance < 0.03, -2, bell)),
        "low sentinel": (np.where(chance < 0.2, -999, bell), np.where(chance < 0.2, 1, bell)),
        "mostly zero": (
            np.where(chance < 0.9, 0, 3 + bell),
            np.where(chance < 0.9, -1, 3 * np.cos(2 * bell)),
        ),
        "missing": (np.where(chance < 0.3, np.nan, bell), np.where(chance < 0.3, -2, np.abs(2 * bell))),
    }[kind]


@pytest.mark.parametrize("kind", ["bowl", "tail", "sentinel", "low sentinel", "mostly zero", "missing"])
def test_a_curve_learns_a_hard_column(kind):
    rng = np.random.default_rng(0)
    (values, truth), (fresh, expected) = (hard_column(kind, rng, 20_000) for _ in range(2))
    model = train(Dataset(values[:, None], drawn(rng, truth)), curves="auto")
    assert excess(model.decision_function(fresh[:, None]), expected) < 0.03


def test_a_curve_costs_next_to_nothing_where_a_line_was_right():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(10_000, 8)), rng.normal(0, 0.6, 8)
    data = Dataset(X[:5000], drawn(rng, X[:5000] @ weights))
    line, curve = (
        excess(train(data, curves=each).decision_function(X[5000:]), X[5000:] @ weights)
        for each in ((), "auto")
    )
    assert curve < line + 0.005


def test_a_curve_is_flat_beyond_its_ends():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1))
    model = train(Dataset(X, drawn(rng, 2 * X[:, 0])), curves=[0])
    low, lowest, high, highest = model.decision_function([[X.min()], [-1e300], [X.max()], [1e300]])
    assert lowest == low < -3 < 3 < high == highest


@pytest.mark.parametrize("form", ["stream", "function", "parquet", "csv", "table"])
def test_knots_cover_sorted_data_however_it_comes(form, tmp_path):
    rng = np.random.default_rng(0)
    x = np.linspace(-3, 3, 70_000)
    table = pa.table({"x": x, "y": drawn(rng, 2 * np.sin(x))})
    pq.write_table(table, tmp_path / "parquet", row_group_size=500)
    pyarrow.csv.write_csv(table, tmp_path / "csv") if form == "csv" else None
    sources = {
        "stream": iter(table.to_batches(2000)),
        "function": lambda: table.to_batches(2000),
        "table": table,
    }
    model = train(Dataset(sources.get(form, tmp_path / form), label="y"), curves="x", epochs=2)
    assert model._fitted.training["rows"] == len(x)
    np.testing.assert_allclose(model._fitted.features.curves[0].knots, np.linspace(-3, 3, 17), atol=0.1)
    assert excess(model.decision_function(table), 2 * np.sin(x)) < 0.01


def test_auto_leaves_flags_and_embeddings_alone():
    rng = np.random.default_rng(0)
    columns = {f"e{at}": rng.normal(size=2000) for at in range(80)}
    columns |= {"flag": rng.integers(0, 2, 2000), "amount": rng.lognormal(size=2000)}
    columns["list"] = pa.FixedSizeListArray.from_arrays(pa.array(rng.lognormal(size=4000)), 2)
    model = train(Dataset(pa.table(columns), drawn(rng, columns["e0"])), curves="auto")
    assert [curve.column for curve in model._fitted.features.curves] == ["amount"]


@pytest.mark.parametrize("zone", [None, "Asia/Kolkata", "America/New_York"])
def test_one_week_of_a_daily_cycle_predicts_the_next(zone):
    """The second week is in another month, and in New York after the clocks went back."""
    rng = np.random.default_rng(0)

    def week(number, rows):
        seconds = np.sort(NEW_YEAR + DAY * (299 + 7 * number) + rng.integers(0, 7 * DAY, rows))
        clock = zoneinfo.ZoneInfo(zone or "UTC")
        hours = np.array([dt.datetime.fromtimestamp(each, clock).hour for each in seconds.tolist()])
        return pa.table({"t": stamps(seconds, zone)}), np.sin(hours * np.pi / 12) - 2

    (first, truth), (later, expected) = week(0, 50_000), week(2, 5000)
    margins = train(Dataset(first, drawn(rng, truth)), calendar="t").decision_function(later)
    assert expit(margins).mean() == pytest.approx(expit(expected).mean(), rel=0.03)
    assert excess(margins, expected) < 0.03


def test_crosses_of_three_and_slopes_learn_what_pairs_cannot():
    rng = np.random.default_rng(0)
    (a, b, c), x = rng.integers(0, 2, (3, 8000)), rng.normal(1e6, 1e3, 8000)
    truth = 2 * (a ^ b ^ c) - 1 + (2 * a - 1) * (x - 1e6) / 1e3
    table = pa.table({"a": a, "b": b, "c": c, "x": x})
    data = Dataset(table, drawn(rng, truth), categorical=list("abc"))
    model = train(data, cross=[("a", "b", "c"), ("x", "a")])
    assert excess(model.decision_function(table), truth) < 0.02
    assert {"a=0 & b=1 & c=1", "x & a=1"} <= set(model.weights()["name"].to_pylist())


@pytest.mark.parametrize(
    ("sentinel", "every", "most"),
    [(999_999, 5000, 0.03), (1e12, 5000, 0.03), (999, 100, 0.03), (-9999, 3, 0.05)],
)
def test_a_sentinel_leaves_the_slopes_of_a_cross_learned(sentinel, every, most):
    rng = np.random.default_rng(0)
    level, age = rng.integers(10, size=5000), rng.normal(40, 12, 5000)
    truth, is_sentinel = (age - 40) / 12 * np.where(level % 2, 1, -1), np.arange(5000) % every == 1
    table = pa.table({"age": np.where(is_sentinel, sentinel, age), "shop": level.astype(str)})
    model = train(Dataset(table, drawn(rng, truth), categorical="shop"), cross=[("age", "shop")])
    margins = model.decision_function(table)
    assert excess(margins[~is_sentinel], truth[~is_sentinel]) < most

    model.save(file := io.BytesIO())
    assert Scorer(model).margin(table[1:2].to_pylist()[0]) == pytest.approx(margins[1])
    assert described_margins(io.BytesIO(file.getvalue()), table[1:2]) == pytest.approx(margins[1])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"curves": ["note"]}, '"note" holds text'),
        ({"curves": ["site"]}, '"site" holds categories.*numeric='),
        ({"curves": ["list"]}, '"list" holds lists'),
        ({"curves": ["prize"]}, 'no column "prize" for curves.*price'),
        ({"curves": ["os"]}, "not one of the features"),
        ({"calendar": ["price"]}, '"price" holds plain numbers. Convert'),
        ({"calendar": ["site"]}, '"site" holds text. Parse'),
        ({"calendar": ["when"], "curves": ["when"]}, "Choose one"),
        ({"cross": [("price", "age")]}, "at most one numeric column"),
        ({"cross": [("list", "site")]}, "cannot be crossed"),
        ({"cross": [("when", "site")], "calendar": "when"}, "cannot be crossed"),
    ],
)
def test_an_effect_that_a_column_cannot_have_is_refused(settings, message):
    with pytest.raises((SettingError, DataError), match=message):
        train(Dataset(*mixed(20, 0), text="note", ignore="os"), multiclass="ovr", **settings)


def test_a_calendar_refuses_times_that_it_could_misread():
    seconds = NEW_YEAR + 3000 * np.arange(200)
    model = train(
        Dataset(pa.table({"t": stamps(seconds, "Europe/Paris")}), seconds % DAY > DAY / 2), calendar="auto"
    )
    paris, utc = (
        model.decision_function(pa.table({"t": stamps(seconds, zone)})) for zone in ("Europe/Paris", "UTC")
    )
    assert paris.tolist() == utc.tolist()
    with pytest.raises(
        DataError, match="has no time zone, where the training data has the time zone Europe/Paris"
    ):
        model.decision_function(pa.table({"t": stamps(seconds)}))
    with pytest.raises(DataError, match="holds plain numbers"):
        model.decision_function(pa.table({"t": seconds}))
