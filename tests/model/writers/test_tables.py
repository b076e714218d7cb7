import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastsgd import DataError, FastSGDWarning
from fastsgd.core.resources import Resources
from fastsgd.model.writers.tables import write_batches

DAY = datetime.datetime(2024, 1, 31)


def written(folder, kind, *columns):
    path = str(folder / f"out.{kind}")
    batches = [pa.record_batch({"a": column}) for column in columns]
    rows = write_batches(path, kind, batches, pa.schema({"a": pa.int8()}), Resources.resolve("32MB"))
    table = pq.read_table(path) if kind == "parquet" else pa.ipc.open_file(path).read_all()
    assert rows == len(table)
    return table["a"]


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([], []),
        ([[1], [2.5], [3]], [1.0, 2.5, 3.0]),
        ([[None], [1], ["b"]], [None, "1", "b"]),
        ([pa.array([1], pa.int8()), [2**40]], [1, 2**40]),
        ([pa.array([2**24 + 1], pa.int32()), pa.array([0.5], pa.float32())], [2**24 + 1, 0.5]),
        ([[True], [2]], [1, 2]),
        ([[None], [[1.5, 2.0]]], [None, [1.5, 2.0]]),
        ([[DAY.date()], [DAY.replace(hour=5)]], [DAY, DAY.replace(hour=5)]),
    ],
)
def test_types_widen_to_hold_every_value(tmp_path, kind, columns, expected):
    assert written(tmp_path, kind, *columns).to_pylist() == expected


@pytest.mark.parametrize("kind", ["arrow", "parquet"])
def test_rows_already_written_survive_a_late_widening(tmp_path, kind):
    whole = np.arange(1_500_000)
    found = written(tmp_path, kind, *np.split(whole, 15), [0.5], whole[:3])
    np.testing.assert_array_equal(found, [*whole, 0.5, 0, 1, 2])


def test_rounding_a_large_integer_is_reported(tmp_path):
    with pytest.warns(FastSGDWarning, match="rounded"):
        written(tmp_path, "arrow", [2**60 + 1], [0.5])


def test_types_with_nothing_in_common_are_refused_and_leave_no_file(tmp_path):
    with pytest.raises(DataError, match='Column "a" is'):
        written(tmp_path, "parquet", [DAY], [1])
    assert not list(tmp_path.iterdir())
