import json
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

from fastsgd.core.errors import DataError
from fastsgd.io.base import MAX_SPARSE_INDEX, Block, Request
from fastsgd.io.files import File
from fastsgd.io.formats import open_file
from fastsgd.io.text import lines

CLEAN = "1 1:0.5 3:-2\n-1 0:1 12:1e3\n1\n-1 7:4\n"
CLEAN_ROWS = [(1, {1: 0.5, 3: -2}), (-1, {0: 1, 12: 1000}), (1, {}), (-1, {7: 4})]


def chunks_of(path, chunk_bytes=2_000_000):
    part = pickle.loads(pickle.dumps(open_file(File.local(str(path)), "libsvm")))
    pending = list(part.read(Block(0), Request(chunk_bytes=chunk_bytes)))
    return [parse() for parse in reversed(pending)][::-1]


def rows_of(path, chunk_bytes=2_000_000):
    rows = []
    for chunk in chunks_of(path, chunk_bytes):
        indptr, indices, values = (array.tolist() for array in chunk.sparse)
        for label, start, stop in zip(chunk.labels.tolist(), indptr[:-1], indptr[1:], strict=True):
            rows.append((label, dict(zip(indices[start:stop], values[start:stop], strict=True))))
    return rows


def reference_rows(path):
    X, y = load_svmlight_file(str(path), zero_based=True)
    return [(label, dict(zip(row.indices, row.data, strict=True))) for label, row in zip(y, X, strict=True)]


@pytest.fixture
def write(tmp_path):
    def write(content, encoding="utf-8"):
        path = tmp_path / "data.svm"
        path.write_bytes(content.encode(encoding))
        return path

    return write


@pytest.mark.parametrize("chunk_bytes", [1, 777, 2_000_000])
def test_rows_equal_scikit_learns(tmp_path, chunk_bytes):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random(300, 200_000, 5e-5, "csr", rng=rng, data_rvs=rng.standard_normal)
    path = tmp_path / "data"
    dump_svmlight_file(X, rng.integers(0, 2, 300), str(path), comment="note", query_id=np.arange(300))
    assert rows_of(path, chunk_bytes) == reference_rows(path)


def test_numbers_are_correctly_rounded(write):
    rng = np.random.default_rng(1)
    numbers = (rng.standard_normal(4000) * 10.0 ** rng.integers(-300, 300, 4000)).tolist()
    numbers += rng.standard_normal(4000).tolist()
    words = [form.format(x) for x in numbers for form in ("{!r}", "{:.7e}", "{:.18E}", "{:+.3g}")]
    words += ["5.", ".5", "-.5e+1", "007", "0e999", "1e-999", "1.7976931348623157e308", "0." + "0" * 40 + "1"]
    (chunk,) = chunks_of(write("".join(f"1 1:{word}\n" for word in words)))
    np.testing.assert_array_equal(chunk.sparse.values, [float(word) for word in words])


def test_very_long_and_subnormal_numbers_are_within_one_ulp(write):
    rng = np.random.default_rng(2)
    digits = ["".join(map(str, rng.integers(0, 10, 60))) for _ in range(2000)]
    words = [f"{text[: n % 60]}.{text[n % 60 :]}" for n, text in enumerate(digits)]
    words += ["5e-324", "2.2250738585072011e-308", "9007199254740993", "9" * 19, "9" * 19 + ".9", "9" * 300]
    (chunk,) = chunks_of(write("".join(f"1 1:{word}\n" for word in words)))
    np.testing.assert_array_max_ulp(chunk.sparse.values, np.array([float(word) for word in words]), 1)


def test_an_index_means_the_same_with_or_without_index_zero(write):
    assert rows_of(write("1 0:1 5:2\n")) == [(1, {0: 1, 5: 2})]
    assert rows_of(write(f"1 5:2 {MAX_SPARSE_INDEX}:3\n")) == [(1, {5: 2, MAX_SPARSE_INDEX: 3})]


@pytest.mark.parametrize("chunk_bytes", [1, 50, 2_000_000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_untidy_files_read_as_the_clean_one(write, end, encoding, chunk_bytes):
    untidy = "# é 1:2\n+1 qid:3\t1:.5  3:-2 # 4:4\n\n  -1 qid:3 0:1 12:1E3#x\n1.0 \t\n \n-1 7:4"
    path = write(untidy.replace("\n", end), encoding)
    assert rows_of(path, chunk_bytes) == rows_of(write(CLEAN)) == CLEAN_ROWS
    chunks = chunks_of(write(untidy.replace("\n", end), encoding), chunk_bytes)
    places = [chunk.origin.place(row) for chunk in chunks for row in range(chunk.rows)]
    assert places == [f"{path}, line {line}" for line in (2, 4, 5, 7)]


def test_a_line_with_no_label_has_a_null_one(write):
    assert rows_of(write("1 1:2\n 3:4 5:6\n")) == [(1, {1: 2}), (None, {3: 4, 5: 6})]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1 3:", '"3:" has no value'),
        ("1 3: 4", '"3:" has no value'),
        ("1 3:inf", "not finite"),
        ("1 3:NaN", "not finite"),
        ("1 3:1e999", "not finite"),
        ("1 3:1e", "not a number"),
        ("1 3:.", "not a number"),
        ("1 3:1,5", "not a number"),
        ("1 3:1:2", "not a number"),
        ("1 5:1 2:1 7:1 5:2 # x", "index 5 appears twice"),
        ("-1:2 5:1", "a label with a weight, but the first lines have none"),
        ("1 5:1 5:1", "index 5 appears twice"),
        ("1 -5:1", "out of range"),
        (f"1 {MAX_SPARSE_INDEX + 1}:1", "out of range"),
        (f"1 {2**64 + 3}:1", "out of range"),
        ("1 2 3:1", '"2" is not an index:value pair'),
        ("1 a:1", "not an index:value pair"),
        ("1 :1", "not an index:value pair"),
        ("1 1:1 qid:2", "straight after the label"),
        ("1,2 3:1", "multi-label"),
        ("yes 3:1", 'label "yes" is not a number'),
        ("nan 3:1", "not a finite number"),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [64, 2_000_000])
def test_a_bad_line_is_named(write, line, message, chunk_bytes):
    path = write("# note\r\n" + CLEAN * 300 + line + "\n" + CLEAN)
    with pytest.raises(DataError, match=f"data.svm, line 1,202: .*{message}"):
        chunks_of(path, chunk_bytes)


def test_a_line_past_the_limit_is_refused(write, monkeypatch):
    monkeypatch.setattr(lines, "MAX_LINE_BYTES", 1000)
    with pytest.raises(DataError, match=r"line 5: the line is longer than the limit of 1\.0 kB"):
        chunks_of(write(CLEAN + "1" + " " * 2000 + "\n"))


def test_a_file_truncated_while_read_is_refused(write):
    path = write(CLEAN * 1000)
    reader = open_file(File.local(str(path))).read(Block(0), Request(chunk_bytes=1000))
    next(reader)
    write(CLEAN)
    with pytest.raises(DataError, match="truncated while in use"):
        next(reader)


def test_memory_follows_the_chunk_size(write):
    chunks_of(write(CLEAN))
    part = open_file(File.local(str(write(CLEAN * 200_000))))
    tracemalloc.start()
    rows = sum(parse().rows for parse in part.read(Block(0), Request(chunk_bytes=100_000)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows == 800_000
    assert peak < 400_000


def test_public_files_are_read_or_refused(real_data):
    folder = real_data / "formats"
    for name, expected in json.loads((folder / "expected.json").read_text())["svmlight"].items():
        path = folder / "svmlight" / name
        assert open_file(File.local(str(path))).layout().kind == "sparse"
        if name == "svmlight_invalid_order.txt":  # to scikit-learn, but not to XGBoost
            assert rows_of(path) == [(-1, {2: -5.2, 5: 2.5, 15: 1.5})]
            continue
        if "error" in expected or isinstance(expected["labels"][0], list):
            with pytest.raises(DataError, match=r"line \d"):
                rows_of(path)
            continue
        rows = rows_of(path)
        values = [value for _, row in rows for value in row.values()]
        assert [label for label, _ in rows] == expected["labels"]
        assert len(values) == expected["stored_values"]
        assert sum(values) == pytest.approx(expected["sum"], rel=1e-14)
    assert rows_of(real_data / "a9a" / "a9a.t") == reference_rows(real_data / "a9a" / "a9a.t")


def test_skipped_lines_stay_as_empty_rows_in_order(read):
    result = read("1 1:1\n1 2:1 3:\n\nx 1:1\n-1 4:2\n", skip_bad=True)
    (chunk,) = result.chunks
    assert (result.bad, result.lines) == ([False, True, True, False], [1, 2, 4, 5])
    assert chunk.labels.tolist() == [1, None, None, -1]
    assert [array.tolist() for array in chunk.sparse] == [[0, 1, 1, 1, 2], [1, 4], [1, 2]]
    assert 'line 2: "3:" has no value' in chunk.bad.first
