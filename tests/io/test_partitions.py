import pickle

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

from fastsgd.core.errors import DataError
from fastsgd.io.base import Request
from fastsgd.io.resolve import open_source

TABLE = pa.table({"n": [0, 1, 2, 3], "day": ["007", "10", None, "10"], "place": ["a/b c", "é=%", "x", None]})


def rows(source, columns=None):
    parts = pickle.loads(pickle.dumps(open_source(source)))
    chunks = [d() for part in parts for block in part.blocks() for d in part.read(block, Request(columns))]
    return sorted((row for chunk in chunks for row in chunk.columns.to_pylist()), key=str)


@pytest.fixture(params=["parquet", "ipc"])
def folder(request, tmp_path):
    root = tmp_path / "table"
    ds.write_dataset(
        TABLE, root, format=request.param, partitioning=["day", "place"], partitioning_flavor="hive"
    )
    return root


@pytest.mark.parametrize("ending", ["", "/", "/*", "/day=*/*/*", "/**"])
def test_keys_under_the_folder_or_glob_are_columns(folder, ending):
    assert rows(f"{folder}{ending}") == TABLE.to_pylist()
    assert open_source(f"{folder}{ending}")[0].layout().schema.types[1] == pa.dictionary(
        pa.int32(), pa.string()
    )


def test_keys_above_what_was_named_are_columns_too(folder):
    assert rows(folder / "day=10") == [
        {"n": 1, "place": "é=%", "day": "10"},
        {"n": 3, "place": None, "day": "10"},
    ]
    assert rows(next(folder.glob("day=007/*/*"))) == [{"n": 0, "day": "007", "place": "a/b c"}]


def test_a_key_may_be_read_alone_and_as_a_number(folder):
    assert [row["day"] for row in rows(folder, {"day": "number"})] == [10.0, 10.0, 7.0, None]
    with pytest.raises(DataError, match='column "place": the folder\'s value "a/b c" is not a number'):
        rows(folder, {"place": "number"})
    with pytest.raises(DataError, match='Did you mean "place"'):
        rows(folder, {"plaec": "string"})


def test_a_key_that_the_files_also_store_is_one_column(tmp_path):
    pl.DataFrame({"n": [0, 1], "day": [5, 6]}).write_parquet(tmp_path, partition_by="day")
    assert rows(tmp_path) == [{"n": 0, "day": 5}, {"n": 1, "day": 6}]


def test_records_stay_addressable_and_a_matrix_gains_nothing(tmp_path):
    (tmp_path / "k=v").mkdir()
    np.save(tmp_path / "k=v/a.npy", np.array([(1,), (2,), (3,)], [("n", "i8")]))
    np.save(tmp_path / "k=v/b.npy", np.eye(2))
    records, matrix = open_source(tmp_path)
    chunk = records.take(np.array([2, 0]), np.array([1, 1]), Request())
    assert chunk.columns.to_pydict() == {"n": [3, 1], "k": ["v", "v"]}
    assert matrix.layout().width == 2
