import contextlib

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastsgd


@pytest.fixture(scope="module")
def table():
    x = np.random.default_rng(0).normal(size=3000)
    whole = pa.table({"x": x, "id": np.arange(3000), "y": np.where(x > 0, "up", "down")})
    return pa.Table.from_batches(whole.to_batches(500))


@pytest.fixture(scope="module")
def model(table):
    return fastsgd.train(fastsgd.Dataset(table, label="y", ignore="id"), epochs=1)


def test_every_query_gets_all_the_rows(model, table):
    scores, margins = model.predict_batches(table, keep="id"), model.decision_function(table)
    assert duckdb.sql("SELECT id FROM scores LIMIT 1").fetchall() == [(0,)]
    assert duckdb.sql("SELECT count(*) FROM scores a JOIN scores b USING (id)").fetchall() == [(3000,)]
    assert pl.DataFrame(scores)["margin"].to_list() == margins.tolist()
    assert pa.table(scores) == pa.Table.from_batches(scores)


def test_a_stream_serves_one_query_and_refuses_a_second(model, table):
    scores = model.predict_batches(table.to_reader())
    assert duckdb.from_arrow(scores).count("*").fetchall() == [(3000,)]
    with pytest.raises(duckdb.Error, match="once"):
        duckdb.from_arrow(scores).count("*").fetchall()


def test_it_is_still_a_generator(model, table):
    with contextlib.closing(model.predict_batches(table)) as scores:
        assert next(scores).schema.names == ["margin", "probability", "prediction"]
    assert list(scores) == []


def test_no_rows_make_an_empty_table(model, table):
    found = pl.DataFrame(model.predict_batches(table.slice(0, 0), keep="id"))
    assert (found.columns, found.height) == (["id", "margin", "probability", "prediction"], 0)


@pytest.mark.parametrize("save", ["to_parquet", "to_feather"])
def test_a_stored_index_without_a_name_is_kept_and_is_no_feature(model, save, tmp_path):
    frame = pd.DataFrame({"x": [-1.0, 2.0] * 20, "y": [0, 1] * 20}, index=[f"doc-{at}" for at in range(40)])
    getattr(frame, save)(tmp_path / "a")
    kept = pa.table(model.predict_batches(tmp_path / "a", keep="*"))
    assert kept["__index_level_0__"].to_pylist() == list(frame.index)
    assert len(fastsgd.train(fastsgd.Dataset(tmp_path / "a", label=-1)).coef) == 1


def test_polars_categories_inside_lists_and_structs_are_kept(model):
    tags = pl.Series([["a", "b"], None, []], dtype=pl.List(pl.Categorical))
    frame = pl.DataFrame(
        {"x": [1.0, 2, 3], "tags": tags, "meta": tags.list.first().to_frame("a").to_struct()}
    )
    kept = pa.table(model.predict_batches(frame, keep="*"))
    assert kept.select(frame.columns).to_pylist() == frame.to_dicts()
