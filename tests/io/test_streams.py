import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset as ds
import pytest
import scipy.sparse as sp

from fastsgd.core.errors import DataError
from fastsgd.io.base import Request
from fastsgd.io.resolve import open_source


def read(parts, request=None):
    return [d() for part in parts for block in part.blocks() for d in part.read(block, request or Request())]


def pairs(count=3):
    return ((np.full((2, 3), at), np.array([0, 1])) for at in range(count))


@pytest.mark.parametrize("wrap", [lambda chunks: chunks, lambda chunks: map(tuple, chunks)])
def test_a_second_source_over_one_iterator_loses_no_rows_and_then_finds_it_spent(wrap):
    chunks = wrap(pairs())
    assert open_source(chunks)[0].layout().labelled
    assert [chunk.matrix[0, 0] for chunk in read(open_source(chunks))] == [0, 1, 2]
    with pytest.raises(DataError, match="already been read"):
        open_source(chunks)[0].layout()


def test_a_half_read_stream_is_spent():
    chunks = pairs()
    (part,) = open_source(chunks)
    next(part.read(part.blocks()[0], Request()))
    with pytest.raises(DataError, match="already been read"):
        read(open_source(chunks))


def test_a_function_that_hides_a_spent_iterator_is_caught():
    chunks = pairs()
    parts = open_source(lambda: (chunk for chunk in chunks))
    parts[0].layout()
    assert len(read(parts)) == 3
    with pytest.raises(DataError, match="already been read"):
        read(parts)


def test_a_stream_whose_length_changes_is_refused():
    counts = iter([3, 2])
    parts = open_source(lambda: pairs(next(counts)))
    read(parts)
    with pytest.raises(DataError, match="6 when first read, and now 4"):
        read(parts)


@pytest.mark.parametrize("form", ["dense", "sparse", "arrow", "pandas"])
def test_one_buffer_reused_for_every_chunk_is_read_rightly(form):
    values, labels = np.ones(4), np.zeros(4)
    features = {
        "dense": values[:, None],
        "sparse": sp.csr_array((values, np.zeros(4, int), np.arange(5)), copy=False),
        "arrow": pa.record_batch({"x": values}),
        "pandas": pd.DataFrame({"x": values}, copy=False),
    }[form]

    def refill():
        for at in (1, 2, 3):
            values[:] = labels[:] = at
            yield features, labels, labels

    parts = open_source(refill)
    parts[0].layout()
    values[:] = labels[:] = -1
    for at, chunk in enumerate(read(parts), 1):
        got = (
            chunk.matrix if form == "dense" else chunk.sparse.values if form == "sparse" else chunk.columns[0]
        )
        assert {*np.ravel(got), *chunk.labels, *chunk.weights} == {at}


def test_empty_chunks_are_skipped():
    chunks = [(np.zeros((0, 0)), []), ([], []), *pairs(1), (np.zeros((0, 3)), np.zeros(0)), *pairs(1)]
    assert [chunk.rows for chunk in read(open_source(iter(chunks)))] == [2, 2]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ((np.zeros((2, 4)), [0, 1]), "chunk 2 of the stream is a dense matrix of 4 columns"),
        ((sp.eye_array(2, 3), [0, 1]), "is a sparse matrix"),
        (np.zeros((2, 3)), "the first was a dense matrix of 3 columns with labels"),
        ((np.zeros((2, 3)), [0, 1], [1, 1]), "weights"),
        ((np.zeros((2, 3)), [0]), "2 rows but 1 labels"),
        ((np.zeros(3), 1), "one dimension"),
        ("text", "is a str"),
    ],
)
def test_chunks_that_disagree_are_refused(second, message):
    with pytest.raises(DataError, match=message):
        read(open_source(iter([*pairs(1), second])))


def test_tables_that_differ_in_names_are_refused():
    with pytest.raises(DataError, match='differ in columns "a", "b"'):
        read(open_source(iter([pa.table({"a": [1]}), pa.table({"b": [1]})])))


def test_a_duckdb_relation_is_run_again_for_each_reading():
    connection = pytest.importorskip("duckdb").connect()
    parts = open_source(connection.sql("select range as n from range(5000)"))
    assert parts[0].layout().schema.names == ["n"]
    connection.sql("select 1").fetchall()
    assert not parts[0].once
    assert [sum(chunk.rows for chunk in read(parts)) for _ in range(2)] == [5000, 5000]


def test_an_unknown_arrow_stream_is_read_once():
    class Exporter:
        __arrow_c_stream__ = pa.table({"a": [1, 2]}).to_reader().__arrow_c_stream__

    parts = open_source(Exporter())
    assert parts[0].once
    assert read(parts)[0].columns.to_pydict() == {"a": [1, 2]}
    with pytest.raises(DataError, match="already been read"):
        read(open_source(Exporter()))


@pytest.mark.parametrize("format", ["parquet", "ipc", "csv"])
@pytest.mark.parametrize("condition", [None, (ds.field("n") > 40) & (ds.field("day") != 1)])
def test_a_pyarrow_dataset_keeps_its_filter_and_partition_columns(tmp_path, format, condition):
    table = pa.table({"n": range(100), "x": np.arange(100) + 0.5, "day": [0, 1, 2, None] * 25})
    ds.write_dataset(table, tmp_path, format=format, partitioning=["day"], partitioning_flavor="hive")
    dataset = ds.dataset(tmp_path, format=format, partitioning="hive")
    dataset = dataset if condition is None else dataset.filter(condition)
    chunks = read(open_source(dataset), Request({"x": "number", "day": "any"}))
    got = pa.Table.from_batches([chunk.columns for chunk in chunks])
    assert got.sort_by("x").equals(dataset.to_table(columns=["x", "day"]).sort_by("x"))


def test_a_pyarrow_dataset_of_some_row_groups_gives_only_those(tmp_path):
    ds.write_dataset(pa.table({"n": range(9)}), tmp_path, format="parquet", max_rows_per_group=3)
    whole = ds.dataset(tmp_path)
    some = next(whole.get_fragments()).subset(row_group_ids=[1])
    dataset = ds.FileSystemDataset([some], whole.schema, whole.format, whole.filesystem)
    assert [chunk.columns["n"].to_pylist() for chunk in read(open_source(dataset))] == [[3, 4, 5]]
