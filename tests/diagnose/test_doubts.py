"""`train` and `inspect` name the columns that are not what they seem, and no others."""

import re
import uuid
import warnings

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from fastsgd import DataError, Dataset, SGDClassifier, train
from fastsgd.core.resources import Resources
from fastsgd.diagnose.data import inspect_data

rng, ROWS = np.random.default_rng(0), 1500
X = rng.normal(size=ROWS)
Y = (rng.logistic(size=ROWS) < 2 * X).astype(int)
CODE = rng.integers(100, 160, ROWS)
TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.sort(rng.integers(0, 10**7, ROWS)), "s")


def spelled(form, values=X):
    return [form.format(value) for value in values]


DOUBTFUL = {
    "index": (np.arange(ROWS), "an id"),
    "filtered": (np.cumsum(rng.integers(1, 9, ROWS)), "an id"),
    "shuffled": (rng.permutation(ROWS) + 5000.0, "an id"),
    "OrderID": (rng.integers(10**12, size=ROWS), "an id"),
    "memberid": (rng.integers(10**8, size=ROWS), "an id"),
    "browser": (rng.integers(-(2**63), 2**63, size=ROWS), "an id"),
    "checksum": (rng.integers(2**32, size=ROWS), "an id"),
    "seller": (rng.integers(2**63, size=200)[CODE], "codes"),
    "token": ([str(uuid.UUID(bytes=rng.bytes(16))) for _ in X], "an id"),
    "store_id": (CODE, "codes"),
    "movieId": (np.where(X > 2, np.nan, CODE), "codes"),
    "ZIP": (CODE * 71, "codes"),
    "price": (spelled("{:.2f}"), "numbers as text"),
    "gaps": (np.where(CODE < 110, "unknown", spelled(" {:.3e}")), "numbers as text"),
    "age": (spelled("{:.0f}", 45 + 10 * X), "numbers as text"),
    "dollars": (spelled("${:,.2f}", np.exp(X + 6)), "amounts as text"),
    "euros": ([text.replace(".", ",") for text in spelled("{:.2f} €")], "amounts as text"),
    "rate": (spelled("{:.1%}"), "amounts as text"),
    "mass": (spelled("{:.1f} kg", 70 + X), "amounts as text"),
    "length": (spelled("{:.1f} µm", 70 + X), "amounts as text"),
    "fee": (spelled("{:.2f} zł", 70 + X), "amounts as text"),
    "depth": (spelled("{:.1f} feet", 70 + X), "amounts as text"),
    "json": ([str(rng.normal(size=40).tolist()) for _ in X], "vectors as text"),
    "printed": ([str(rng.normal(size=6)) for _ in X], "vectors as text"),
    "when": (TIMES.astype(str), "dates as text"),
    "note": (spelled("please call me back on {:.5f}"), "free text"),
    "review": (spelled("送餐很快味道也不错{:.5f}"), "free text"),
}
ORDINARY = {
    "x": X,
    "count": rng.poisson(30, ROWS),
    "cents": rng.integers(10**9, size=ROWS),
    "amountpaid": rng.integers(10**9, size=ROWS),
    "top_bid": rng.integers(10**9, size=ROWS),
    "nanoseconds": 1_700_000_000 * 10**9 + rng.integers(10**16, size=ROWS),
    "wei": np.exp(40 + X).round(),
    "strong": Y + 0.3 * rng.normal(size=ROWS),
    "unix_time": np.arange(ROWS) + 1_700_000_000,
    "stamp": TIMES,
    "paid": rng.integers(0, 2, ROWS),
    "has_id": rng.integers(0, 2, ROWS),
    "heat_index": rng.integers(60, 110, ROWS),
    "shop": spelled("{}", CODE),
    "postal": spelled("0{}", CODE),
    "version": spelled("1.{}.0", CODE),
    "address": spelled("10.0.0.{}", CODE),
    "stars": spelled("{:.1f}", CODE % 9 / 2),
    "band": pd.cut(X, 40).astype(str),
    "level": pd.Categorical(spelled("{:.1f}")),
}


def said(source, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        train(Dataset(source, label="y", **options), epochs=1, alpha=1e-3, hash_bits=16)
    return [str(each.message) for each in seen if str(each.message).startswith("Column")]


def inspected(source):
    found = inspect_data(Dataset(source, label="y"), Resources.resolve(threads=1))["warnings"]
    return [each["message"] for each in found if each["column"]]


LOST = ["gaps", "dollars", "json", "printed", "rate"]


@pytest.mark.parametrize("name", LOST)
def test_quantities_that_categories_would_lose_are_refused_until_an_option_settles_it(name):
    values, verdict = DOUBTFUL[name]
    frame = pd.DataFrame({name: values, "y": Y})
    with pytest.raises(DataError, match=f'Column "{name}" holds {verdict}.*categorical') as refusal:
        said(frame)
    assert inspected(frame) == [str(refusal.value)]
    assert not said(frame, categorical=name)


def test_quoted_numbers_in_json_give_the_model_of_plain_ones_or_none(tmp_path):
    plain, quoted = tmp_path / "plain.jsonl", tmp_path / "quoted.jsonl"
    pd.DataFrame({"x": X.round(6), "y": Y}).to_json(plain, orient="records", lines=True)
    pd.DataFrame({"x": spelled("{:.6f}"), "y": Y}).to_json(quoted, orient="records", lines=True)
    with pytest.raises(DataError, match=r"numeric=.*categorical="):
        train(Dataset(quoted, label="y"))
    settled, expected = train(Dataset(quoted, label="y", numeric="x")), train(Dataset(plain, label="y"))
    assert settled.decision_function(quoted) == pytest.approx(expected.decision_function(plain))


def test_partial_fit_refuses_them_too():
    frame = pd.DataFrame({"x": spelled("{:.6f}")})
    with pytest.raises(DataError, match="numbers as text"):
        SGDClassifier().partial_fit(frame, Y, classes=[0, 1])


def test_a_run_that_began_with_such_categories_goes_on(tmp_path, monkeypatch):
    """As one of an earlier version does, which made no such check."""
    data = Dataset(pd.DataFrame({"x": spelled("{:.6f}"), "y": Y}), label="y")
    options = {"epochs": 3, "checkpoint": tmp_path / "run.ckpt"}

    def interrupt(record):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("fastsgd.diagnose.doubts.find_doubts", lambda sample: [])
        expected = train(data, epochs=3)
        with pytest.raises(KeyboardInterrupt):
            train(data, callback=interrupt, **options)
    assert train(data, resume=True, **options).decision_function(data) == pytest.approx(
        expected.decision_function(data)
    )
    assert train(data, init=expected, epochs=1).history[-1]["rows"] == ROWS


@pytest.mark.parametrize("name", [name for name in DOUBTFUL if name not in LOST])
def test_a_doubtful_column_is_named_until_an_option_settles_it(name):
    values, verdict = DOUBTFUL[name]
    frame = pd.DataFrame({name: values, "y": Y})
    [message] = said(frame)
    assert re.match(f'Column "{name}" (looks like|holds) {verdict}', message)
    assert inspected(frame) == [message]
    assert not said(frame, categorical=name)


def test_ordinary_columns_are_not():
    frame = pd.DataFrame(ORDINARY | {"y": Y})
    assert said(frame) == inspected(frame) == []


@pytest.mark.parametrize("route", ["Parquet", "Arrow", "Polars", "DuckDB", "iterator"])
def test_doubts_by_every_route(route, tmp_path):
    frame = pd.DataFrame({name: DOUBTFUL[name][0] for name in ("price", "index", "token")} | {"y": Y})
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=100)
    pl.from_pandas(frame).write_ipc(tmp_path / "a.arrow")
    source = {
        "Parquet": tmp_path / "a.parquet",
        "Arrow": tmp_path / "a.arrow",
        "Polars": pl.from_pandas(frame),
        "DuckDB": duckdb.read_parquet(str(tmp_path / "a.parquet")),
        "iterator": (frame[first : first + 30] for first in range(0, ROWS, 30)),
    }[route]
    assert said(source) == said(frame)


def test_many_columns_with_one_fault_share_a_warning():
    frame = pd.DataFrame({f"v{at}": DOUBTFUL["price"][0] for at in range(30)} | {"y": Y})
    assert len(found := said(frame)) == 3
    assert found[-1].endswith("and 19 more.")


LEAKS = {
    "fine": Y * rng.uniform(1, 9, ROWS),
    "closed": np.where(Y, X, np.nan),
    "flag": (Y ^ (np.arange(ROWS) % 400 == 0)).astype(bool),
    "desk": spelled("desk {}", 2 * (CODE % 20) + Y),
    "ticket": np.where(Y, spelled("t{}"), None),
}


@pytest.mark.parametrize("name", LEAKS)
@pytest.mark.parametrize("order", ["x", "y"])
def test_a_column_that_gives_the_label_away_is_named(name, order):
    frame = pd.DataFrame({"x": X, "tags": [["a", "b"]] * ROWS, name: LEAKS[name], "y": Y}).sort_values(order)
    for messages in said(frame), inspected(frame):
        [leak] = [message for message in messages if "gives the label away" in message]
        assert leak.startswith(f'Column "{name}"')
    assert not any("label away" in message for message in said(frame[[name, "y"]]))


def test_a_leak_is_of_the_classes_that_are_learned():
    frame = pd.DataFrame(
        {"x": X, "fine": LEAKS["fine"], "y": np.where(Y, "fraud", spelled("ok {}", CODE % 3))}
    )
    assert said(frame, positive="fraud")[0].startswith('Column "fine" gives the label away')


def test_a_sparse_feature_that_gives_the_label_away_is_named():
    matrix = sparse.csr_array(np.column_stack([np.zeros(ROWS), X, CODE > 130, Y]))
    with pytest.warns(match="Feature 3 gives the label away"):
        train(Dataset(matrix, Y), alpha=0.1)
