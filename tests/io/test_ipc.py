import decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from fastsgd.core.errors import DataError, FastSGDWarning
from fastsgd.io.base import Request
from fastsgd.io.files import File
from fastsgd.io.ipc import IpcPart
from fastsgd.io.ipc import batches as fetching
from fastsgd.io.resolve import open_source

ROWS = 203
WORDS = [None if n % 7 == 0 else "é" * (n % 19) for n in range(ROWS)]
LISTS = [None if n % 5 == 0 else [n % 2 == 0, None, True][: n % 4] for n in range(ROWS)]
NUMBERS = pa.array([None if n % 3 == 0 else n for n in range(ROWS)])
VECTORS = pa.FixedSizeListArray.from_arrays(pa.array(np.arange(ROWS * 3.0)), 3)
TABLE = pa.table(
    {
        "null": pa.nulls(ROWS),
        "number": NUMBERS,
        "flag": [n % 3 == 0 for n in range(ROWS)],
        "text": WORDS,
        "large": pa.array(WORDS, pa.large_string()),
        "view": pa.array(WORDS, pa.string_view()),
        "category": pa.array(WORDS).dictionary_encode(),
        "list": LISTS,
        "list view": pa.array(LISTS, pa.list_view(pa.bool_())),
        "tags": pa.ListArray.from_arrays(np.arange(ROWS + 1), pa.array(WORDS[::-1]).dictionary_encode()),
        "vector": VECTORS,
        "tensor": pa.ExtensionArray.from_storage(pa.fixed_shape_tensor(pa.float64(), [3]), VECTORS),
        "struct": [{"a": n, "b": word} for n, word in enumerate(WORDS)],
        "map": pa.array([[("k", n)] for n in range(ROWS)], pa.map_(pa.string(), pa.int16())),
        "union": pa.UnionArray.from_sparse(
            pa.array(np.arange(ROWS) % 2, pa.int8()), [NUMBERS, pa.array(WORDS)]
        ),
        "runs": pa.RunEndEncodedArray.from_arrays([100, ROWS], [1, 2]),
        "decimal": [decimal.Decimal(n) / 4 for n in range(ROWS)],
        "time": NUMBERS.cast(pa.timestamp("ms")),
    }
)


def write(path, batches, new=pa.ipc.new_stream, **options):
    with new(str(path), batches[0].schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        for batch in batches:
            writer.write(batch)
    return path


def read(path, **request):
    (part,) = open_source(path)
    return [d().columns for block in part.blocks() for d in part.read(block, Request(**request))]


def rows(batches):
    return [row for batch in batches for row in batch.to_pylist()]


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lz4"}, {"compression": "zstd"}, {"use_legacy_format": True}]
)
@pytest.mark.parametrize("chunk_bytes", [3000, 10**6])
def test_every_type_is_read_as_it_was_written(tmp_path, new, options, chunk_bytes):

    part = IpcPart(File.local(str(write(tmp_path / "t", TABLE.to_batches(90), new, **options))))
    batches = [d().columns for b in part.blocks() for d in part.read(b, Request(chunk_bytes=chunk_bytes))]
    assert [block.rows for block in part.blocks()] == [90, 90, 23]
    assert all(batch.schema == TABLE.schema for batch in batches)
    assert rows(batches) == TABLE.to_pylist()


@pytest.mark.parametrize("compression", ["uncompressed", "zstd"])
@pytest.mark.parametrize("writer", ["write_ipc", "write_ipc_stream"])
def test_files_from_polars_are_read(tmp_path, compression, writer):
    frame = pl.from_arrow(TABLE.select(["number", "text", "category", "list", "vector"]))
    getattr(frame, writer)(tmp_path / "t", compression=compression)
    assert rows(read(tmp_path / "t", chunk_bytes=2000)) == frame.to_dicts()


@pytest.mark.parametrize("deltas", [False, True])
def test_dictionaries_may_change_between_batches(tmp_path, deltas):
    words = (["a"], ["a", "b"], ["a", "b", "c"], ["z", "a"], ["z", "a", "y"])
    batches = [pa.record_batch({"k": pa.array(some).dictionary_encode()}) for some in words]
    assert rows(read(write(tmp_path / "t", batches, emit_dictionary_deltas=deltas))) == rows(batches)


def test_a_stream_without_its_end_marker_is_read_only_if_bad_rows_may_be_skipped(tmp_path):
    batch = pa.record_batch({"a": [1, 2]})
    one, two = (write(tmp_path / "t", [batch] * count).read_bytes() for count in (1, 2))
    (tmp_path / "open").write_bytes(two[: len(one) - 8])
    with pytest.raises(DataError, match=r"stops after 2 rows without the marker.*on_bad_row"):
        read(tmp_path / "open")
    with pytest.warns(FastSGDWarning, match="stops after 2 rows without the marker"):
        assert rows(read(tmp_path / "open", skip_bad=True)) == batch.to_pylist()
    for size in (len(one) - 5, len(one) + 20, len(two) - 9):
        (tmp_path / "cut").write_bytes(two[:size])
        with pytest.raises(DataError, match="ends too early"):
            read(tmp_path / "cut")
    (tmp_path / "joined").write_bytes(one + one)
    with pytest.raises(DataError, match="more follows"):
        read(tmp_path / "joined")


def test_only_the_requested_columns_are_fetched(tmp_path, monkeypatch):
    path = write(tmp_path / "t", [pa.record_batch({name: np.arange(1000) for name in "abcde"})])
    sizes, fetch = [], fetching.read_each
    monkeypatch.setattr(fetching, "read_each", lambda *args: sizes.append(args[2].sum()) or fetch(*args))
    assert read(path, columns={"d": "any"})[0].to_pydict() == {"d": list(range(1000))}
    assert 8000 <= sum(sizes) < 8500


def test_a_compressed_batch_too_large_is_refused_with_a_budget_that_would_do(tmp_path):
    path = write(tmp_path / "t", [pa.record_batch({"a": np.zeros(5_000_000)})], compression="zstd")
    with pytest.raises(DataError, match=r'compressed batch takes 40\.0 MB.*memory="65MB"'):
        read(path, memory=8_000_000)
    assert sum(map(len, read(path, memory=65_000_000 // 4))) == 5_000_000


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_damaged_byte_gives_an_error_or_arrays_that_are_safe_to_follow(tmp_path, new):
    table = TABLE.select(["text", "view", "category", "list", "vector"]).slice(8, 12)
    content = write(tmp_path / "t", [pa.concat_batches(table.to_batches())], new).read_bytes()
    refused = 0
    for at in np.random.default_rng(0).permutation(len(content))[:700]:
        (tmp_path / f"{at}").write_bytes(content[:at] + bytes([content[at] ^ 0x84]) + content[at + 1 :])
        try:
            batches = read(tmp_path / f"{at}")
        except DataError:
            refused += 1
            continue
        for batch in batches:
            batch.validate(full=True)
    assert refused > 200


SLICEABLE = TABLE.drop_columns(["list view", "union", "runs"])


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_any_ranges_of_any_type_can_be_taken(tmp_path, new):
    # Sorting scatters the strings of views, and the second batch has no nulls among its numbers.
    scattered = pl.from_arrow(TABLE["view"]).gather(np.arange(ROWS) * 50 % ROWS)
    table = SLICEABLE.append_column("scattered", scattered.to_arrow(compat_level=pl.CompatLevel.newest()))
    pieces = [table.slice(*each).to_batches()[0] for each in ((0, 31), (31, 2), (33, 100), (133, 70))]
    (part,) = open_source(write(tmp_path / "t", [*pieces[:2], pieces[0][:0], *pieces[2:]], new))
    assert part.addressable
    rng, expected = np.random.default_rng(0), table.to_pylist()
    for count in (0, 1, 2, 9, 30):
        starts = rng.integers(ROWS, size=count)
        lengths = np.minimum(rng.integers(0, 70, count), ROWS - starts)
        taken = part.take(starts, lengths, Request()).columns
        taken.validate(full=True)
        assert taken.to_pylist() == [
            row for at, n in zip(starts, lengths, strict=True) for row in expected[at : at + n]
        ]
    assert rows(read(tmp_path / "t", chunk_bytes=3000)) == expected


def test_a_file_truncated_in_use_is_an_error(tmp_path):
    (part,) = open_source(write(tmp_path / "t", SLICEABLE.to_batches(50), pa.ipc.new_file))
    assert part.addressable
    with open(tmp_path / "t", "r+b") as file:
        file.truncate(5000)
    with pytest.raises(DataError, match="truncated while in use"):
        part.take(np.array([0, 150]), np.array([9, 9]), Request())


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_a_dictionary_may_hold_dictionaries(tmp_path, new):
    def batch(words):
        lists = pa.ListArray.from_arrays([0, 1, 3], pa.array(words).dictionary_encode())
        return pa.record_batch({"k": pa.DictionaryArray.from_arrays([1, 0, 1], lists), "n": [1, 2, 3]})

    written = [batch(["a", "b", "a"]), batch(["a", "b", "a"] if new is pa.ipc.new_file else ["x", "y", "z"])]
    assert rows(read(write(tmp_path / "t", written, new))) == rows(written)


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_columns_after_a_union_are_found_in_metadata_version_4(tmp_path, new):
    table = TABLE.select(["union", "number", "text"])
    path = write(tmp_path / "t", table.to_batches(90), new, metadata_version=pa.ipc.MetadataVersion.V4)
    assert rows(read(path)) == table.to_pylist()
    assert rows(read(path, columns={"text": "any"})) == table.select([2]).to_pylist()
    assert rows(read(path, columns={"text": "any"}, memory=-24_000_000)) == table.select([2]).to_pylist()


def test_compression_that_pyarrow_would_overlook_is_refused(tmp_path):
    batch = pa.record_batch({"a": np.random.default_rng(0).random(50)})
    with pytest.raises(DataError, match="metadata version 4"):
        read(write(tmp_path / "t", [batch], compression="lz4", metadata_version=pa.ipc.MetadataVersion.V4))


def test_a_batch_with_the_note_of_arrow_0_17_on_compression_is_not_read_as_plain(tmp_path):
    batch = pa.record_batch({"a": [1.5]})
    with pa.ipc.new_file(str(tmp_path / "t"), batch.schema) as writer:
        writer.write_batch(batch, custom_metadata={"ARROW:experimental_compression": "LZ4"})
    assert not open_source(tmp_path / "t")[0].addressable
