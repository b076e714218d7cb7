"""Arrays, memmaps, sparse matrices and tables that the caller holds."""

import os

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse as sp

from fastsgd import DataError, Dataset, train
from fastsgd.io.base import Request
from fastsgd.io.objects import open_object
from fastsgd.io.resolve import open_source


def whole(source):
    part = open_object(source)
    return part.take_range(0, part.rows, Request())


def test_one_range_of_data_in_memory_is_a_view():
    values = np.ones((9, 3), np.float32)
    assert np.shares_memory(whole(values).matrix, values)
    matrix = sp.csr_array(values)
    sparse = open_object(matrix).take_range(2, 4, Request()).sparse
    assert np.shares_memory(sparse.values, matrix.data)
    assert np.shares_memory(sparse.indices, matrix.indices)


def test_masked_values_and_none_are_missing():
    expected = [[1, np.nan], [3, 4]]
    np.testing.assert_array_equal(whole(np.ma.masked_equal([[1, 2], [3, 4]], 2)).matrix, expected)
    np.testing.assert_array_equal(whole([[1, None], [3, 4]]).matrix, expected)
    assert whole(np.ma.masked_equal(["a", "b"], "b")).matrix.tolist() == [["a"], [None]]
    records = np.ma.array(np.array([(1, 2.0), (3, 4.0)], "i8,f8"), mask=[(0, 1), (0, 0)])
    assert whole(records).columns.to_pydict() == {"f0": [1, 3], "f1": [None, 4.0]}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ([[1, 2], [3]], "differ in length"),
        ((np.zeros((3, 2)), np.zeros(4)), "3 rows but 4 labels"),
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), '2 columns named "a"'),
        (sp.csr_array(np.ones((2, 2), complex)), "complex128"),
        (sp.csr_array((1, 2**32)), "the limit is"),
        ([np.zeros((2, 2)), 5, 6, 7], "item 2 of the list"),
        ([], "empty"),
        (5, "not a source"),
        ({"a": [1]}, "not a source"),
    ],
)
def test_bad_sources_are_refused(source, message):
    with pytest.raises(DataError, match=message):
        open_source(source)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize(("array", "at", "value"), [("indices", 7, 3), ("indices", 6, -1), ("indptr", 3, 2)])
def test_a_corrupt_sparse_matrix_is_refused_by_row(dtype, array, at, value):
    matrix = sp.csr_array(np.ones((4, 3)))
    matrix.indices, matrix.indptr = matrix.indices.astype(dtype), matrix.indptr.astype(dtype)
    getattr(matrix, array)[at] = value
    with pytest.raises(DataError, match="the sparse matrix, row 3: ind"):
        open_source(matrix)


@pytest.mark.parametrize(("kind", "array"), [("csc", "indices"), ("coo", "row")])
def test_other_sparse_formats_are_checked_before_conversion(kind, array):
    matrix = sp.csr_array(np.ones((4, 3))).asformat(kind)
    getattr(matrix, array)[2] = 10**6
    with pytest.raises(DataError, match="malformed"):
        open_source(matrix)


@pytest.mark.parametrize(("given", "read"), [("f4", "f4"), ("f8", "f8"), ("i8", "f8"), ("?", "f8")])
def test_sparse_values_are_floats(given, read):
    assert whole(sp.csr_array(np.eye(3, dtype=given))).sparse.values.dtype == read


def test_pandas_columns_keep_their_meaning_and_the_index_is_left_out():
    frame = pd.DataFrame(
        {
            "count": pd.array([1, None], "Int64"),
            "kind": pd.Categorical(["u", None]),
            "text": ["a", None],
            "code": [7, "7a"],
            "flag": [True, False],
            "rare": pd.arrays.SparseArray([0.0, 2.0]),
        }
    ).set_index(pd.Index([10, 20], name="id"))
    assert whole(frame).columns.to_pydict() == {
        "count": [1, None],
        "kind": ["u", None],
        "text": ["a", None],
        "code": ["7", "7a"],
        "flag": [True, False],
        "rare": [0.0, 2.0],
    }
    layout = open_object(pd.DataFrame(np.eye(2))).layout()
    assert (layout.named, layout.schema.names) == (False, ["c0", "c1"])


def test_a_polars_frame_in_several_pieces_is_read_across_them():
    piece = pl.DataFrame(
        {"s": ["a", "b" * 20], "k": pl.Series(["x", "y"], dtype=pl.Categorical), "n": [1, None]}
    )
    frame = pl.concat([piece, piece], rechunk=False)
    assert whole(frame).columns.to_pydict() == frame.to_dict(as_series=False)


@pytest.mark.parametrize(
    "labels", [["a", "b"], np.array(["a", "b"]), pd.Series(["a", "b"]), pa.array(["a", "b"])]
)
def test_a_pair_carries_its_labels_and_weights(labels):
    chunk = whole((sp.eye_array(2), labels, [0.5, 2]))
    assert (chunk.labels.tolist(), chunk.weights.tolist()) == (["a", "b"], [0.5, 2])


@pytest.fixture
def stored(tmp_path):
    np.save(tmp_path / "x.npy", np.arange(40_000.0).reshape(-1, 4))
    return tmp_path / "x.npy"


@pytest.mark.parametrize("mode", ["c", "r+"])
def test_edits_to_a_memmap_are_read_and_never_lost(stored, mode):
    array = np.load(stored, mmap_mode=mode)
    part = open_object(array)
    array[5000] = -1
    for _ in range(2):
        np.testing.assert_array_equal(
            part.take_range(0, 10_000, Request()).matrix[4999:5001, 0], [19_996, -1]
        )
    assert array[5000, 0] == -1
    assert not part.in_memory


@pytest.mark.parametrize("opened_first", [True, False])
def test_a_memmap_whose_name_is_now_another_files_gives_its_own_rows(stored, opened_first):
    array = np.load(stored, mmap_mode="r")
    part = open_object(array) if opened_first else None
    stored.unlink()
    np.save(stored, np.zeros((10_000, 4)))
    assert (part or open_object(array)).take_range(1, 1, Request()).matrix.tolist() == [[4, 5, 6, 7]]


@pytest.mark.parametrize("mode", ["r", "c"])
def test_a_truncated_memmap_is_an_error_and_not_a_crash(stored, mode):
    part = open_object(np.load(stored, mmap_mode=mode))
    os.truncate(stored, 1000)
    with pytest.raises(DataError, match="truncated while in use"):
        part.take_range(0, 10_000, Request())


def test_polars_integers_of_128_bits_are_read_as_python_integers_are():
    small, large = [1, 2, None, 2] * 10, [2**100, 2**100 + 1] * 20
    frame = pl.DataFrame({"n": small, "code": large}, {"n": pl.Int128, "code": pl.Int128})
    plain = pl.DataFrame({"n": small, "code": list(map(str, large))})
    model = train(Dataset(frame, [0, 1] * 20))
    np.testing.assert_array_equal(model.decision_function(frame), model.decision_function(plain))
    assert model.predict(frame).tolist() == [0, 1] * 20


def test_a_list_of_texts_that_is_taken_for_paths_says_how_to_name_them():
    with pytest.raises(DataError, match=r"no such file.*text=0"):
        train(Dataset(["good film", "bad film"], [1, 0]))
