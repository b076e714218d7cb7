import numpy as np
import pytest

from fastsgd.core.errors import DataError
from fastsgd.io import positioned, strided
from fastsgd.io.base import Request
from fastsgd.io.resolve import open_source


def saved(tmp_path, array, version=None):
    with open(tmp_path / "x.npy", "wb") as file:
        np.lib.format.write_array(file, array, version)
    return tmp_path / "x.npy"


def whole(path):
    (part,) = open_source(path)
    return part.take(np.array([0]), np.array([part.blocks()[0].rows]), Request())


@pytest.mark.parametrize("dtype", ["?", "u1", ">i2", "i8", "f2", ">f4", "g", "U3", ">U3", "S3", "M8[s]"])
@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_one_dimension_is_one_column_of_any_type(tmp_path, dtype, version):
    values = np.arange(50).astype(dtype)
    np.testing.assert_array_equal(whole(saved(tmp_path, values, version)).matrix, values[:, None])


def test_records_are_a_table(tmp_path):
    dtype = [("größe€", ">f4"), ("name", "U4"), ("on", "?"), ("vector", "f4", 2), ("day", "M8[D]")]
    records = np.array([(1.5, "né", True, [1, 2], "1970-01-02"), (2, "", False, [3, 4], "NaT")], dtype)
    columns = whole(saved(tmp_path, records, (3, 0))).columns
    assert columns.column("day").cast("int64").to_pylist() == [86400, None]
    expected = {"größe€": [1.5, 2], "name": ["né", ""], "on": [True, False], "vector": [[1, 2], [3, 4]]}
    assert columns.drop_columns("day").to_pydict() == expected


@pytest.mark.parametrize(
    ("array", "message"),
    [(np.array([{}]), "pickled"), (np.zeros((2, 3, 4)), "reshape"), (np.array(1.0), "single value")],
)
def test_what_is_not_rows_of_values_is_refused(tmp_path, array, message):
    with pytest.raises(DataError, match=message):
        open_source(saved(tmp_path, array))


def test_a_second_array_in_the_file_is_not_ignored(tmp_path):
    path = saved(tmp_path, np.zeros((4, 2)))
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(DataError, match="more than one array"):
        open_source(path)


def test_a_damaged_header_is_named(tmp_path):
    path = saved(tmp_path, np.zeros((4, 2)))
    path.write_bytes(path.read_bytes().replace(b"(4, 2)", b"(4, x)"))
    with pytest.raises(DataError, match=r"x\.npy has a \.npy header that is"):
        open_source(path)


@pytest.mark.parametrize("order", "CF")
def test_ranges_are_read_into_the_callers_buffer_and_no_other_byte_is(tmp_path, monkeypatch, order):
    values = np.random.default_rng(0).random((2000, 40), np.float32)
    (part,) = open_source(saved(tmp_path, np.asarray(values, order=order)))
    sizes, read = [], positioned.read_each
    monkeypatch.setattr(positioned, "read_each", lambda *args: sizes.append(args[2].sum()) or read(*args))
    monkeypatch.setattr(strided, "_SCRATCH_BYTES", 1000)
    starts, into = np.arange(1900, 0, -100), np.empty((19 * 7, 40), np.float32)
    assert part.take(starts, np.full(19, 7), Request(), into).matrix is into
    np.testing.assert_array_equal(into, values[(starts[:, None] + np.arange(7)).ravel()])
    assert sum(sizes) == into.nbytes
