# ruff: noqa: F811
from tests.s3_server import s3, s3_process  # noqa: F401

# isort: split
import datetime
import json
import os
import pickle
import struct
import sys
import uuid
import zlib

import dask.dataframe as dd
import deltalake
import duckdb
import fsspec
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastsgd.core.errors import DataError, MissingExtraError
from fastsgd.io.base import Request
from fastsgd.io.resolve import open_source

pytestmark = pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")
TABLE = pa.table(
    {
        "x": [float(n) for n in range(12)],
        "town": ["a b", "c/%20", None] * 4,
        "day": [datetime.date(2024, 1, 1 + n % 2) for n in range(12)],
        "y": [0, 1] * 6,
    }
)
Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


@pytest.fixture(params=["local", "fsspec"])
def opened(request, tmp_path):
    """Opens paths under `tmp_path`, there or in a copy on another file system."""

    def open_paths(*sources):
        if request.param == "local":
            return open_source([f"{tmp_path}/{source}" for source in sources])
        files = [path for path in tmp_path.rglob("*") if path.is_file()]
        memory.pipe({f"/b/{path.relative_to(tmp_path)}": path.read_bytes() for path in files})
        return open_source([f"memory://b/{source}" for source in sources], filesystem=memory)

    memory = fsspec.filesystem("memory")
    yield open_paths
    memory.store.clear()


def rows_of(parts, **request):
    chunks = (
        read() for part in parts for block in part.blocks() for read in part.read(block, Request(**request))
    )
    return [row for chunk in chunks for row in chunk.columns.to_pylist()]


def by_x(rows):
    return sorted(rows, key=lambda row: row["x"])


def make(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(TABLE.select(["x"]), root / name) if content is None else (root / name).write_text(
            content
        )


WRITERS = {
    "pandas": lambda frame, path: frame.to_parquet(path, partition_cols=["y"]),
    "polars": lambda frame, path: pl.from_pandas(frame).write_parquet(path, partition_by="y"),
    "duckdb": lambda frame, path: (
        duckdb.connect().from_df(frame).write_parquet(str(path), partition_by=["y"])
    ),
    "dask": lambda frame, path: dd.from_pandas(frame, 3).to_parquet(path, write_metadata_file=True),
    "dask text": lambda frame, path: dd.from_pandas(frame, 3).to_csv(path, index=False),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_finished_files_are_read_and_unfinished_ones_are_not(tmp_path, opened, writer):
    WRITERS[writer](pd.DataFrame({"x": [0.5, 1.5, 2.5], "y": [0, 1, 1]}), tmp_path / "t")
    unfinished = [
        "_tmp.0.parquet",
        "_tmp.y=1/a",
        "_scratch/a",
        "y=1/_a.parquet",
        "a._COPYING_",
        "a.parquet#1",
    ]
    make(tmp_path / "t", dict.fromkeys([*unfinished, "a.parquet.tmp", "a.parquet.part", ".a.inprogress.7"]))
    for source in ("t", "t/*", "t/**"):
        assert sorted(row["x"] for row in rows_of(opened(source))) == [0.5, 1.5, 2.5]
    assert len(rows_of(opened("t/_tmp.0.parquet", "t/*.tmp", "t/_scratch"))) == 36


LOGS = {
    "Delta": {"t/_delta_log/00000000000000000000.json": "{}"},
    "Hudi": {"t/.hoodie/hoodie.properties": ""},
    "Iceberg": {"t/metadata/00001-a.metadata.json": "{}"},
    "_spark_metadata": {
        "t/_spark_metadata/0": 'v1\n{"path":"file:///t/data/k=a/part-1.parquet","action":"add"}'
    },
    "_committed_": {
        "t/data/k=a/_committed_1": '{"added":["part-0.parquet"],"removed":[]}',
        "t/data/k=a/_committed_2": '{"added":["part-1.parquet"],"removed":["part-0.parquet"]}',
    },
}
PARTS = ["t/data/k=a/part-0.parquet", "t/data/k=a/part-1.parquet"]


@pytest.mark.parametrize("log", LOGS)
def test_going_behind_a_log_is_refused_but_for_single_files(tmp_path, opened, log):
    make(tmp_path, LOGS[log] | dict.fromkeys([*PARTS, "u/data/part-0.parquet"]))
    for source in ("t/data", "t/data/k=a/", "t/*/k=*", "t/**/*.parquet", "t*/data"):
        with pytest.raises(DataError, match=rf"part-0\.parquet lies in .*{log}"):
            opened(source)
    assert len(opened(*PARTS, "u")) == 3


@pytest.mark.parametrize("log", ["_spark_metadata", "_committed_"])
def test_sparks_output_is_read_only_if_its_log_lists_every_file(tmp_path, opened, log):
    make(tmp_path, LOGS[log] | {PARTS[1]: None})
    assert len(opened("t")) == 1
    make(tmp_path, {"t/data/k=a/part-2.parquet": None})
    with pytest.raises(DataError, match=r"part-2\.parquet"):
        opened("t")


def test_a_job_whose_markers_were_vacuumed_is_read_and_one_that_only_started_is_not(tmp_path, opened):
    commits = {f"t/_committed_{job}": f'{{"added":["part-tid-{job}-a"]}}' for job in range(1, 40)}
    make(tmp_path, commits | dict.fromkeys(["t/part-tid-0-a", "t/part-tid-39-a"]))
    assert len(opened("t")) == 2
    make(tmp_path, {"t/_started_0": ""})
    with pytest.raises(DataError, match="part-tid-0-a"):
        opened("t")


def test_a_partitions_value_may_look_like_a_side_files_name(tmp_path, opened):
    values = ["a.crc", "b.tmp", "c.parquet.part", "d_$folder$"]
    make(tmp_path, dict.fromkeys(f"t/k={value}/0.parquet" for value in values) | {"t/k=e.crc": ""})
    for source in ("t", "t/*", "t/**/*.parquet"):
        assert {row["k"] for row in rows_of(opened(source))} == set(values)


@pytest.mark.parametrize("log", ["Hudi", "Iceberg"])
def test_the_root_of_a_table_that_cannot_be_read_is_refused(tmp_path, opened, log):
    make(tmp_path, LOGS[log] | dict.fromkeys(PARTS))
    with pytest.raises(DataError, match=f"{log} table, whose files include deleted rows"):
        opened("t")


def test_a_log_is_found_from_within_the_table_and_through_a_link(tmp_path, monkeypatch):
    make(tmp_path, LOGS["Delta"] | dict.fromkeys(PARTS))
    (tmp_path / "link").symlink_to(tmp_path / "t/data")
    monkeypatch.chdir(tmp_path / "t/data/k=a")
    for source in ("*.parquet", ".", tmp_path / "link"):
        with pytest.raises(DataError, match=f"lies in {tmp_path}/t, which is a Delta"):
            open_source(source)


@pytest.mark.parametrize("keys", [None, ["town", "day"]])
@pytest.mark.parametrize("mapping", ["none", "name"])
def test_a_delta_table_gives_its_current_rows(tmp_path, opened, keys, mapping):
    path = tmp_path / "my tables/t"
    deltalake.write_deltalake(
        path, TABLE, partition_by=keys, configuration={"delta.columnMapping.mode": mapping}
    )
    table = deltalake.DeltaTable(path)
    table.delete("x < 2")
    table.create_checkpoint()
    table.update({"y": "7"}, predicate="x = 5")
    expected = [row | {"y": 7 if row["x"] == 5 else row["y"]} for row in TABLE.to_pylist()[2:]]
    for source in ("my tables/t", "my tables", "my*/t/"):
        assert by_x(rows_of(pickle.loads(pickle.dumps(opened(source))))) == expected
    assert by_x(rows_of(opened("my tables"), columns={"x": "number"})) == [{"x": x} for x in range(2, 12)]


def test_a_delta_table_that_gained_a_column_reads_as_deltalake_reads_it(tmp_path, opened):
    pl.from_arrow(TABLE).write_delta(tmp_path / "t")
    pl.from_arrow(TABLE.slice(3).drop_columns("town")).write_delta(
        tmp_path / "t", mode="overwrite", delta_write_options={"schema_mode": "overwrite"}
    )
    deltalake.write_deltalake(tmp_path / "t", TABLE.slice(0, 3), mode="append", schema_mode="merge")
    assert rows_of(opened("t")) == deltalake.DeltaTable(tmp_path / "t").to_pyarrow_table().to_pylist()


@pytest.mark.parametrize("folder", ["at 10%3A30", "50% off", "a#b", "é+[1]"])
def test_a_delta_tables_path_may_hold_any_marks(tmp_path, folder):
    deltalake.write_deltalake(
        tmp_path / "t", pa.table({"x": range(9)}), configuration={"delta.enableDeletionVectors": "true"}
    )
    delete_by_vector(tmp_path / "t", [1])
    (tmp_path / "t").rename(tmp_path / folder)
    assert [row["x"] for row in rows_of(open_source(tmp_path / folder))] == [0, *range(2, 9)]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_mapped_columns_are_found_at_any_depth(tmp_path, mode):
    def declare(name, kind, number):
        mapping = {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"p{number}"}
        return {"name": name, "type": kind, "nullable": True, "metadata": mapping}

    def store(kind, number):
        name = f"p{number}" if mode == "name" else f"old{number}"
        return pa.field(name, kind, metadata={"PARQUET:field_id": str(number)})

    item = {"type": "struct", "fields": [declare("added", "long", 5), declare("word", "string", 3)]}
    items = {"type": "array", "elementType": item, "containsNull": True}
    schema = {"type": "struct", "fields": [declare("x", "long", 1), declare("items", items, 2)]}
    stored = pa.list_(pa.struct([store(pa.int64(), 4), store(pa.string(), 3)]))
    columns = [pa.array([[(9, "a")], None], stored), [1, 2]]
    pq.write_table(pa.table(columns, pa.schema([store(stored, 2), store(pa.int64(), 1)])), tmp_path / "f")
    settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "5"}
    table = {"id": "1", "format": {"provider": "parquet", "options": {}}, "partitionColumns": []}
    file = {"path": "f", "partitionValues": {}, "size": 1, "modificationTime": 0, "dataChange": True}
    actions = [
        {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}},
        {"metaData": table | {"schemaString": json.dumps(schema), "configuration": settings}},
        {"add": file},
    ]
    make(tmp_path, {f"_delta_log/{0:020}.json": "\n".join(map(json.dumps, actions))})
    assert rows_of(open_source(tmp_path)) == [
        {"x": 1, "items": [{"added": None, "word": "a"}]},
        {"x": 2, "items": None},
    ]


def delete_by_vector(path, rows):
    """As Databricks deletes: the file stays, and a bitmap beside it lists the rows."""
    lines = (path / "_delta_log" / f"{0:020}.json").read_text().splitlines()
    (add,) = (action["add"] for action in map(json.loads, lines) if "add" in action)
    bitmap = struct.pack(f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows)
    name = uuid.UUID(int=7**40)
    (path / "ab").mkdir()
    (path / f"ab/deletion_vector_{name}.bin").write_bytes(
        struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    code = "".join(
        Z85[word // 85**at % 85] for word in struct.unpack(">4I", name.bytes) for at in range(4, -1, -1)
    )
    vector = {"storageType": "u", "pathOrInlineDv": "ab" + code, "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    actions = [
        {"remove": {"path": add["path"], "dataChange": True}},
        {"add": add | {"deletionVector": vector}},
    ]
    (path / "_delta_log" / f"{1:020}.json").write_text("\n".join(map(json.dumps, actions)))


def test_rows_in_a_deletion_vector_are_left_out(tmp_path, opened):
    deltalake.write_deltalake(
        tmp_path / "t 1",
        pa.table({"x": range(1000), "k": ["a b"] * 1000}),
        partition_by=["k"],
        configuration={"delta.enableDeletionVectors": "true"},
        writer_properties=deltalake.WriterProperties(max_row_group_size=300),
    )
    before, deleted = opened("t 1")[0].file.fingerprint(), [0, 5, *range(290, 610)]
    delete_by_vector(tmp_path / "t 1", deleted)
    parts = opened("t 1")
    for size in (500, 10**6):
        assert [row["x"] for row in rows_of(parts, chunk_bytes=size)] == sorted({*range(1000)} - {*deleted})
    assert parts[0].file.fingerprint() != before


def test_a_delta_table_in_s3(tmp_path, s3):
    deltalake.write_deltalake(tmp_path / "t", TABLE, partition_by=["y"])
    deltalake.DeltaTable(tmp_path / "t").delete("x < 2")
    s3.upload(tmp_path)
    assert by_x(rows_of(open_source(s3.url("t")))) == TABLE.to_pylist()[2:]
    with pytest.raises(DataError, match=f"lies in s3://{s3.name}/t, which is a Delta"):
        open_source(s3.url("t/y=1"))


def test_a_delta_table_that_cannot_be_read_says_why(tmp_path, monkeypatch):
    deltalake.write_deltalake(tmp_path, TABLE)
    with pytest.raises(DataError, match="is a Parquet file, not a table in text"):
        open_source(tmp_path, "csv")
    os.remove(deltalake.DeltaTable(tmp_path).file_uris()[0])
    with pytest.raises(DataError, match=r"parquet: No such file"):
        open_source(tmp_path)
    deltalake.DeltaTable(tmp_path).delete()
    with pytest.raises(DataError, match="holds no rows"):
        open_source(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(MissingExtraError, match=r"Delta table .* needs the .deltalake. extra"):
        open_source(tmp_path)
