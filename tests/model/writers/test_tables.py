import datetime
import decimal
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastsgd import DataError
from fastsgd.core.resources import Resources
from fastsgd.io.jsonl import LINE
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
        ([[2**60 + 1], [0.5]], [str(2**60 + 1), "0.5"]),
        ([[0.5], [3], [-(2**60) - 1]], ["0.5", "3", str(-(2**60) - 1)]),
        ([pa.array([2**64 - 1], pa.uint64()), [-1]], [str(2**64 - 1), "-1"]),
        ([pa.array([2**64 - 1], pa.uint64()), pa.array([1], pa.uint8())], [2**64 - 1, 1]),
        ([[decimal.Decimal("1234567890.123456789")], [0.5]], ["1234567890.123456789", "0.5"]),
        ([[DAY.date()], [1]], ["2024-01-31", "1"]),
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


def test_types_with_nothing_in_common_are_refused_and_leave_no_file(tmp_path):
    with pytest.raises(DataError, match='Column "a" is'):
        written(tmp_path, "parquet", [[1]], [1])
    assert not list(tmp_path.iterdir())


def test_an_empty_struct_can_go_in_parquet(tmp_path):
    assert written(tmp_path, "parquet", [{"m": {}, "n": 1}]).to_pylist()[0]["n"] == 1
    assert len(written(tmp_path, "parquet", [None], [{}])) == 2


def json_lines(folder, *batches):
    path = folder / "out.jsonl.gz"
    write_batches(str(path), "jsonl", batches, batches[0].schema, Resources.resolve("32MB"))
    return gzip.decompress(path.read_bytes()).decode().split("\n")[:-1]


def test_json_lines_are_what_python_writes(tmp_path):
    rows = [
        {
            '"t"': "".join(map(chr, range(200))) + "😍",
            "x": 1.0,
            "n": 2**63 - 1,
            "v": [[0.1], None],
            "m": {"k": "a"},
        },
        {'"t"': None, "x": -2.5e-20, "n": None, "v": None, "m": None},
        {'"t"': "", "x": None, "n": 0, "v": [], "m": {"k": None}},
    ]
    batch = pa.RecordBatch.from_pylist(rows)
    expected = [json.dumps(row, ensure_ascii=False) for row in rows]
    assert json_lines(tmp_path, batch[:0], batch, batch[1:]) == expected + expected[1:]


def test_types_that_json_lacks_are_spelled_plainly(tmp_path):
    columns = {
        "day": [DAY.date()],
        "nan": [float("nan")],
        "coded": pa.array(["a"]).dictionary_encode(),
        "map": pa.array([[(1, True)]], pa.map_(pa.int8(), pa.bool_())),
        "pair": pa.array([[0.1, 2]], pa.list_(pa.float32(), 2)),
        "none": [None],
        "empty": [{}],
    }
    assert json_lines(tmp_path, pa.record_batch(columns)) == [
        '{"day": "2024-01-31", "nan": null, "coded": "a", "map": {"1": true}, "pair": [0.1, 2.0], '
        '"none": null, "empty": {}}'
    ]


def test_a_written_line_only_gains_keys(tmp_path):
    batch = pa.record_batch({LINE: ['{"a":1.50,"b":{}} \r\n', "{}\n", None], "p": [0.5, 0.25, None]})
    assert json_lines(tmp_path, batch) == ['{"a":1.50,"b":{}, "p": 0.5}', '{"p": 0.25}', '{"p": null}']
