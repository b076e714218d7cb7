import contextlib

import duckdb
import numpy as np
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
