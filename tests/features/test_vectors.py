"""Spark ML's vectors mean what the same numbers in a matrix do."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from typer.testing import CliRunner

from fastsgd import DataError, Dataset, train
from fastsgd.app.cli.app import app

KIND = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def sparse(size, indices, values):
    return {"type": 0, "size": size, "indices": indices, "values": values}


def table_of(X, y):
    cells = [
        None
        if np.isnan(row).all()
        else sparse(len(row), np.flatnonzero(row), row[row != 0])
        if at % 3
        else {"type": 1, "values": row}
        for at, row in enumerate(X)
    ]
    return pa.table({"features": pa.array(cells, KIND), "label": y})


@pytest.mark.parametrize("width", [4, 3000])
def test_vectors_score_as_their_matrix_does(width, tmp_path):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, width)) * (rng.random((600, width)) < 2 / width)
    y = X.sum(axis=1) + rng.logistic(size=600) > 0
    X[[0, 77]] = np.nan
    pq.write_table(table := table_of(X, y), path := tmp_path / "a.parquet", row_group_size=250)
    settings = {"alpha": 0.1, "tol": 1e-6}
    model, expected = train(Dataset(path, label="label"), **settings), train(Dataset(X, y), **settings)
    margins = expected.decision_function(X)
    np.testing.assert_allclose(model.decision_function(path, memory="32MB"), margins, atol=0.01)
    np.testing.assert_allclose(model.decision_function(table[71:90]), margins[71:90], atol=0.01)
    for line in (f"inspect {path} --label label", f"convert {path} -o {tmp_path / 'b.parquet'}"):
        assert CliRunner().invoke(app, line.split()).exit_code == 0
    assert np.array_equal(model.decision_function(tmp_path / "b.parquet"), model.decision_function(path))


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        (sparse(3, [3], [1.0]), "row 2.*indices"),
        (sparse(3, [-1], [1.0]), "row 2.*indices"),
        (sparse(3, [0, 1], [1.0]), "row 2.*indices"),
        (sparse(5, [4], [1.0]), "row 2.*5 numbers"),
        ({"type": 1, "values": [1.0] * 4}, "row 2.*4 numbers"),
    ],
)
def test_a_vector_that_does_not_fit_is_named(cell, message):
    table = pa.table({"features": pa.array([sparse(3, [1], [1.0]), cell] * 2, KIND), "y": [0, 1, 1, 0]})
    with pytest.raises(DataError, match=message):
        train(Dataset(table, label="y"))


def test_vectors_too_wide_to_be_dense_are_refused_with_the_remedy():
    table = pa.table({"words": pa.array([sparse(2**18, [7], [1.0])] * 2, KIND), "y": [0, 1]})
    with pytest.raises(DataError, match="libsvm"):
        train(Dataset(table, label="y"))
