import json
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastsgd.core.errors import DataError
from fastsgd.io import allowance
from fastsgd.io.base import Request
from fastsgd.io.files import File
from fastsgd.io.parquet import ParquetPart, costs, decode
from fastsgd.io.parquet.part import _untyped
from fastsgd.io.resolve import open_source


def batches(path, **request):
    part = ParquetPart(File.local(str(path)))
    return (d().columns for block in part.blocks() for d in part.read(block, Request(**request)))


def written(tmp_path, table, **options):
    pq.write_table(pa.table(table), tmp_path / "t.parquet", **options)
    return tmp_path / "t.parquet"


def test_the_formats_own_test_files_are_read_as_pyarrow_reads_them(real_data):
    for name, expected in json.loads((real_data / "formats/expected.json").read_text())["parquet"].items():
        path = real_data / "formats/parquet" / name
        table = pq.read_table(path, coerce_int96_timestamp_unit="us")
        uses = dict.fromkeys(table.schema.names, "string")
        got = [row for batch in batches(path, columns=uses, threads=2) for row in batch.to_pylist()]
        assert len(got) == expected["rows"]
        assert repr(got) == repr(table.to_pylist()), name


@pytest.mark.parametrize("threads", [1, 3])
def test_wide_row_groups_go_through_a_nameless_file_unchanged(tmp_path, monkeypatch, threads):
    rng = np.random.default_rng(0)
    table = {f"x{n}": rng.random(5000) for n in range(30)}
    table |= {"k": rng.choice(["a", "b"], 5000), "v": [[n] * (n % 3) for n in range(5000)]}
    path, spills, make = written(tmp_path, table), [], decode.nameless_file
    monkeypatch.setattr(allowance, "_SLACK_BYTES", 0)
    monkeypatch.setattr(costs, "_THREAD_BYTES", 1)
    monkeypatch.setattr(decode, "nameless_file", lambda folder: spills.append(make(folder)) or spills[-1])
    uses = dict.fromkeys(table, "string")
    got = batches(path, columns=uses, memory=1_500_000, chunk_bytes=100_000, threads=threads)
    assert pa.Table.from_batches(list(got)).to_pydict() == pq.read_table(path).to_pydict()
    assert [spill.closed for spill in spills] == [True]


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_no_more_threads_are_used_than_were_given(tmp_path, threads):
    path = written(tmp_path, {name: np.arange(50_000) for name in "abcdefgh"})
    before, pool = threading.active_count(), pa.cpu_count()
    most = max(threading.active_count() for _ in batches(path, threads=threads, chunk_bytes=500_000))
    assert min(1, threads - 1) <= most - before < threads
    assert (threading.active_count(), pa.cpu_count()) == (before, pool)


def test_a_flipped_byte_is_caught_by_the_page_checksum(tmp_path):
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    path = written(tmp_path, {"a": np.arange(1000.0)}, **options)
    content = bytearray(path.read_bytes())
    content[4000] ^= 1
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"t\.parquet cannot be read as Parquet.*checksum"):
        list(batches(path))


@pytest.mark.parametrize("use", ["string", "any"])
@pytest.mark.parametrize("others", [0, 40_000])
def test_a_long_string_repeated_never_makes_a_huge_chunk(tmp_path, use, others):
    values = pa.array([*map(str, range(others)), "x" * 100_000])
    codes = pa.array([*range(others), *[others] * 500], pa.int32())
    path = written(tmp_path, {"s": pa.DictionaryArray.from_arrays(codes, values)}, store_schema=False)
    sizes = [(len(batch), batch.nbytes) for batch in batches(path, columns={"s": use}, chunk_bytes=500_000)]
    assert sum(rows for rows, _ in sizes) == others + 500
    assert max(size for _, size in sizes) < 2_100_000


def test_few_strings_come_as_a_dictionary_and_distinct_ones_never_pile_up(tmp_path):
    numbers = pa.array(np.arange(400_000))
    path = written(tmp_path, {"id": numbers.cast(pa.string()), "few": pa.array(["a", "b"] * 200_000)})
    got = list(batches(path, columns={"id": "string", "few": "string"}, chunk_bytes=500_000))
    assert all(pa.types.is_dictionary(batch["few"].type) and batch.nbytes < 1_000_000 for batch in got)
    assert pa.concat_arrays([batch["id"] for batch in got]).cast(pa.int64()) == numbers


def test_columns_are_chosen_by_their_whole_name(tmp_path):
    path = written(tmp_path, {"a.b": [1], "a": [{"b": 2}], "price": [3]})
    assert next(batches(path, columns={"a.b": "any"})).to_pylist() == [{"a.b": 1}]
    with pytest.raises(DataError, match=r'no column "prise"\. Did you mean "price"'):
        list(batches(path, columns={"prise": "any"}))


def test_duplicate_names_are_refused(tmp_path):
    with pytest.raises(DataError, match='2 columns named "a"'):
        open_source(written(tmp_path, pa.table([[1], [2]], ["a", "a"])))


def test_a_large_dictionary_typed_column_does_not_grow_from_batch_to_batch(tmp_path):
    ids = pa.chunked_array(
        pa.array([f"{n:030}" for n in range(at, 90_000, 3)]).dictionary_encode() for at in range(3)
    )
    others = {
        "wait": pa.array(range(90_000), pa.duration("ms")),
        "at": pa.array(range(90_000), pa.timestamp("s", "Asia/Tokyo")),
    }
    path = written(tmp_path, {"id": ids, **others})
    got = list(batches(path, columns={"id": "string", "wait": "number", "at": "number"}, chunk_bytes=200_000))
    assert max(batch.get_total_buffer_size() for batch in got) < 600_000
    assert pa.Table.from_batches(got).to_pydict() == pq.read_table(path).to_pydict()


@pytest.mark.parametrize("wanted", [{"x": "number"}, {"x": "number", "word": "string"}])
def test_a_small_row_group_is_one_chunk_that_any_thread_may_decode(tmp_path, wanted):
    words = np.char.add("w", (np.arange(9000) % 7).astype(str))
    table = pa.table({"x": np.arange(9000.0), "word": words})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=3000)
    part = ParquetPart(File.local(str(tmp_path / "data.parquet")))
    request = Request(wanted, chunk_bytes=2000, block_bytes=200_000)
    deferred = [each for block in part.blocks() for each in part.read(block, request)]
    chunks = [each() for each in reversed(deferred)][::-1]
    assert [(chunk.origin.first, chunk.rows) for chunk in chunks] == [(0, 3000), (3000, 3000), (6000, 3000)]
    for name in wanted:
        assert [value for chunk in chunks for value in chunk.columns[name].to_pylist()] == table[
            name
        ].to_pylist()
    (tmp_path / "data.parquet").write_bytes(b"PAR1")
    with pytest.raises(DataError, match="truncated"):
        deferred[0]()


def test_pyarrow_still_lets_the_footers_arrow_schema_be_hidden(tmp_path):
    path = written(tmp_path, {"word": pa.array(["a", "b", "a"]).dictionary_encode()})
    assert pa.types.is_dictionary(pq.read_schema(path).field("word").type)
    table = pq.ParquetFile(path, metadata=_untyped(pq.read_metadata(path))).read()
    assert table.equals(pa.table({"word": ["a", "b", "a"]})), (
        f"pyarrow {pa.__version__} keeps the Arrow schema in another way: update `_untyped`"
    )
