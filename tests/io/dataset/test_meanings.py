"""What other tools write means the same by every route, and what only numbers the rows is no feature."""

import datetime
import uuid
import warnings
from dataclasses import replace

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

from fastsgd import Dataset, Model, load, train
from fastsgd.app.conversion.convert import convert
from fastsgd.core.resources import Resources
from fastsgd.diagnose.data import inspect_data
from fastsgd.stream.reading.infer import infer

rng = np.random.default_rng(0)
CODE = rng.integers(0, 8, 400)
FRAME = pd.DataFrame({"x": rng.normal(size=400).round(2), "y": CODE % 2})
SORTED = FRAME.sort_values("y")
RESOURCES = Resources.resolve(threads=1)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def features(source, **options):
    data = Dataset(source, **{"label": "y"} | options)
    return infer(data._open(), data._roles)


def fit(source, **options):
    with warnings.catch_warnings(action="ignore"):
        return train(Dataset(source, **{"label": "y"} | options), epochs=2, hash_bits=12)


def written(write, path, **options):
    write(path, **options)
    return path


def csv(frame=SORTED):
    return written(frame.to_csv, "a.csv")


def converted(path):
    convert(Dataset(csv()), path, path.split(".")[1], RESOURCES, seed=0)
    return path


INDEXED = {
    "csv": csv,
    "csv of a concatenation": lambda: csv(pd.concat([FRAME[:40]] * 10)),
    "csv with two levels": lambda: csv(FRAME.set_index([CODE, np.arange(400)])),
    "csv with row names": lambda: csv(FRAME.set_axis([f"row {at}" for at in range(400)])),
    "csv read by pandas": lambda: pd.read_csv(csv()),
    "csv saved three times": lambda: csv(pd.read_csv(csv(pd.read_csv(csv())))),
    "csv read by Polars": lambda: pl.read_csv(csv()),
    "csv read by DuckDB": lambda: duckdb.read_csv(csv(), header=True),
    "csv as Parquet": lambda: converted("b.parquet"),
    "csv as Arrow": lambda: converted("b.arrow"),
    "Dask Parquet": lambda: written(dd.from_pandas(SORTED, 2).to_parquet, "d"),
    "Dask csv": lambda: written(dd.from_pandas(SORTED, 2).to_csv, "d/*.csv"),
    "table": lambda: pa.Table.from_pandas(SORTED),
    "stream": lambda: pa.Table.from_pandas(SORTED).to_reader(),
    "dataset": lambda: ds.dataset(written(SORTED.to_parquet, "a.parquet")),
    "Parquet read by Polars": lambda: pl.scan_parquet(written(SORTED.to_parquet, "a.parquet")),
}


@pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")
@pytest.mark.parametrize("form", INDEXED)
def test_a_generated_row_index_is_no_feature(form):
    assert features(INDEXED[form]()).used == ("x",)


@pytest.mark.parametrize("values", [CODE, rng.normal(size=400), np.array(["a", "b"])[CODE // 4]])
def test_data_under_a_blank_header_is_a_feature(values):
    assert set(features(csv(FRAME.set_axis(values))).used) == {"c0", "x"}


def test_an_index_is_used_when_asked_for_and_is_then_needed_to_score():
    assert features(csv(), features=[0, "x"]).used == ("c0", "x")
    model = fit(csv(), numeric="c0")
    assert model.decision_function("a.csv") == pytest.approx(
        np.column_stack([SORTED.index, SORTED.x]) @ model.coef + model.intercept
    )
    assert fit(FRAME.to_numpy(), label=1).evaluate(Dataset("a.csv", label="y")).rows == 400
    assert inspect_data(Dataset("a.csv", label="y"), RESOURCES)["columns"][0]["role"] == "ignored"


@pytest.mark.parametrize("route", [str, pq.read_table, ds.dataset])
def test_a_named_index_is_a_feature_only_if_asked_for(route):
    source = route(written(SORTED.rename_axis("visit").to_parquet, "a.parquet"))
    assert features(source).used == ("x",)
    with warnings.catch_warnings(action="error"):
        assert features(source, numeric="visit").used == ("x", "visit")


def routes(frame, files=True):
    """One pandas frame, as many tools would hand it over. pandas cannot read `cut`'s categories from a file."""
    table = pa.Table.from_pandas(frame, preserve_index=False)
    convert(Dataset(frame), "converted.parquet", "parquet", RESOURCES, None)
    found = [frame, table, table.to_batches(150), "converted.parquet"]
    if files:
        found.append(written(frame.to_feather, "a.arrow"))
        pq.write_table(table.replace_schema_metadata(), "bare.parquet")
        found += [written(frame.to_parquet, "a.parquet"), "bare.parquet", ds.dataset("a.parquet")]
    return found


def assert_alike(sources, text):
    expected = fit(text, categorical="v").decision_function(text)
    assert len(np.unique(expected)) > 5
    for source in sources:
        model = fit(source)
        assert model.decision_function(source) == pytest.approx(expected, abs=1e-6)
        assert model.decision_function(text) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("values", "files"),
    [
        (pd.Categorical(CODE), True),
        (pd.Categorical(CODE / 4), True),
        (pd.cut(CODE, 8), False),
        (pd.cut(CODE, range(8), right=False), False),
        (pd.arrays.IntervalArray.from_arrays(CODE, CODE + 2, closed="both"), True),
    ],
)
def test_categoricals_and_intervals_by_every_route(values, files):
    frame = pd.DataFrame({"v": values, "y": FRAME.y})
    assert_alike(routes(frame, files), written(frame.to_csv, "a.csv", index=False))


IDS = [uuid.UUID(int=7**40 * int(code)) if code else None for code in CODE]


def test_uuids_by_every_route():
    text = pa.table({"v": [each and str(each) for each in IDS], "y": FRAME.y})
    duckdb.sql("copy (select v::uuid as v, y from text) to 'duck.parquet'")
    objects = pl.DataFrame({"v": pl.Series(IDS, dtype=pl.Object), "y": FRAME.y.to_numpy()})
    sources = [*routes(pd.DataFrame({"v": IDS, "y": FRAME.y})), objects]
    assert_alike([*sources, "duck.parquet", ds.dataset("duck.parquet")], text)
    duckdb.sql("copy (select [v::uuid] as v, y from text) to 'lists.parquet'")
    assert fit(text).decision_function("lists.parquet") == pytest.approx(fit(text).decision_function(text))
    assert set(fit(text).evaluate("duck.parquet", group_by="v").groups) == set(text["v"].to_pylist())


def test_a_model_of_the_first_release_hashes_a_uuid_as_its_bytes():
    raw = pa.table({"v": pa.array([each and each.bytes for each in IDS], pa.binary(16)), "y": FRAME.y})
    typed = raw.cast(pa.schema([("v", pa.uuid()), ("y", pa.int64())]))
    model = fit(raw)
    Model(replace(model._fitted, features=replace(model._fitted.features, respelled=None))).save("old")
    assert load("old").decision_function(typed).tolist() == model.decision_function(raw).tolist()
    for source in (raw, typed):
        fit(source).save("new")
        assert load("new").evaluate(source).accuracy == 1


@pytest.mark.parametrize("route", [str, ds.dataset])
@pytest.mark.parametrize("year", [1, 1500, 9999])
def test_int96_times_far_from_now(route, year):
    times = [datetime.datetime(year if label else 2020, 1, 2) for label in FRAME.y]
    table = pa.table({"v": pa.array(times, pa.timestamp("us")), "y": FRAME.y})
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    model = fit(table)
    assert model.decision_function(route("a.parquet")).tolist() == model.decision_function(table).tolist()


@pytest.fixture(params=["pandas", "Polars", "DuckDB", "Dask"])
def days(request):
    frame = FRAME.assign(day=[f"0{code}" for code in CODE])
    if request.param == "pandas":
        frame.to_parquet("logs", partition_cols=["day"])
    elif request.param == "Polars":
        for (day,), rows in (
            pl.from_pandas(frame).partition_by("day", as_dict=True, include_key=False).items()
        ):
            rows.write_parquet(f"logs/day={day}/0.parquet", mkdir=True)
    elif request.param == "DuckDB":
        duckdb.sql("copy frame to 'logs' (format csv, partition_by day)")
    else:
        dd.from_pandas(frame, 2).to_parquet("logs", partition_on=["day"])
    return frame


def test_partition_keys_are_there_however_the_path_is_written(days, monkeypatch, request):
    model, third = fit("logs"), days[days.day == "03"]
    assert model._fitted.features.used == ("x", "day") == features("logs/day=0[12]").used
    assert features(["logs/day=01", "logs/day=02"]).used == ("x",)
    assert features(["logs/day=01", "logs/day=02"], categorical="day").used == ("x", "day")
    assert set(fit("logs", ignore="day").evaluate(["logs/day=01", "logs/day=02"], group_by="day").groups) == {
        "01",
        "02",
    }
    assert "day" not in [each["name"] for each in inspect_data(Dataset("logs/day=03"), RESOURCES)["columns"]]
    if "DuckDB" not in request.node.name:
        dataset = ds.dataset("logs", partitioning="hive")
        assert features(dataset).categorical == ("day",)
        assert sorted(model.decision_function(dataset)) == sorted(model.decision_function("logs"))
    expected = sorted(model.decision_function(third))
    assert sorted(model.decision_function("logs/day=03/*")) == expected
    monkeypatch.chdir("logs/day=03")
    assert sorted(model.decision_function(".")) == expected


def test_keys_in_the_path_leave_columns_without_names_in_their_places(tmp_path):
    for day in "12":
        (tmp_path / f"run=7/day={day}").mkdir(parents=True)
        FRAME.to_csv(f"run=7/day={day}/a.csv", index=False, header=False)
    FRAME.to_csv("plain.csv", index=False, header=False)
    assert features(["run=7/day=1", "plain.csv"], label=-1).columns == ("c0", "c1")
    assert fit("plain.csv", label=-1).evaluate("run=7/day=1").rows == 400
    model = fit("run=7", label=-1)
    assert model.decision_function("run=7/day=2").tolist() == model.decision_function("run=7")[400:].tolist()
