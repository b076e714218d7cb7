import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.datasets import load_svmlight_file

from data_tools import (
    ClickProblem,
    DenseProblem,
    EmbeddingProblem,
    SparseProblem,
    TextProblem,
    labels_path,
    write,
)
from data_tools.__main__ import main

DENSE, SPARSE, CLICKS = DenseProblem(5), SparseProblem(200, 4, binary=False), ClickProblem(100)


def written(problem, path):
    write(problem, path, 250, seed=2, sort=True, chunk_rows=100)
    return problem.arrays(250, seed=2, sort=True)


def test_npy_files_hold_the_rows_and_the_labels(tmp_path):
    X, y = written(DENSE, tmp_path / "a.npy")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), X, strict=True)
    np.testing.assert_array_equal(np.load(labels_path(tmp_path / "a.npy")), y, strict=True)


@pytest.mark.parametrize("problem", [DENSE, CLICKS], ids=["dense", "clicks"])
@pytest.mark.parametrize("format", ["parquet", "arrow", "csv"])
def test_tables_hold_the_rows(tmp_path, problem, format):
    path = tmp_path / f"a.{format}"
    X, y = written(problem, path)
    if problem is DENSE:
        X = pa.table({f"x{number}": column for number, column in enumerate(X.T)})
    expected = X.append_column("label", pa.array(y))
    if format == "csv":
        options = pyarrow.csv.ConvertOptions(column_types=expected.schema, strings_can_be_null=True)
        table = pyarrow.csv.read_csv(path, convert_options=options)
    else:
        table = pq.read_table(path) if format == "parquet" else pa.ipc.open_file(path).read_all()
    assert table.equals(expected)


@pytest.mark.parametrize("problem", [DENSE, SPARSE], ids=["dense", "sparse"])
def test_scikit_learn_reads_the_libsvm_rows(tmp_path, problem):
    X, y = written(problem, tmp_path / "a.libsvm")
    read, labels = load_svmlight_file(
        tmp_path / "a.libsvm", n_features=problem.features, dtype=np.float32, zero_based=True
    )
    assert (read != sparse.csr_matrix(X)).nnz == 0
    np.testing.assert_array_equal(labels, y)


def test_vw_lines_hold_sparse_rows(tmp_path):
    X, y = written(SparseProblem(200, 4), tmp_path / "a.vw")
    expected = [f"{2 * y[row] - 1} | {' '.join(map(str, X[row].indices))}\n" for row in range(250)]
    assert (tmp_path / "a.vw").read_text() == "".join(expected)


def test_vw_lines_hold_click_rows_without_their_gaps(tmp_path):
    X, y = written(CLICKS, tmp_path / "a.vw")
    for line, row, label in zip((tmp_path / "a.vw").read_text().splitlines(), X.to_pylist(), y, strict=True):
        numbers = [f"{name}:{value:g}" for name, value in row.items() if isinstance(value, float)]
        strings = [f"{name}={value}" for name, value in row.items() if isinstance(value, str)]
        assert line.split(" ") == [str(2 * label - 1), "|n", *numbers, "|s", *strings]


def test_a_corpus_is_the_same_as_json_lines_and_as_fasttext(tmp_path):
    problem = TextProblem(10, 1000)
    X, y = written(problem, tmp_path / "a.jsonl")
    written(problem, tmp_path / "a.fasttext")
    rows = X.append_column("label", pa.array(y)).to_pylist()
    assert list(map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())) == rows
    assert (tmp_path / "a.fasttext").read_text() == "".join(
        "__label__{label} {text}\n".format(**row) for row in rows
    )


def test_a_table_holds_an_embedding_as_one_list_column(tmp_path):
    X, y = written(EmbeddingProblem(6, 200), tmp_path / "a.parquet")
    assert pq.read_table(tmp_path / "a.parquet").to_pydict() == {"x": X.tolist(), "label": y.tolist()}


def test_the_command_writes_what_the_problem_gives(tmp_path, capsys):
    options = "--rows 1e2 --features 3 --positive-rate 0.1 --model-seed 5 --seed 6 --sort"
    assert main(["dense", str(tmp_path / "a.npy"), *options.split()]) == 0
    X, _ = DenseProblem(3, 0.1, seed=5).arrays(100, seed=6, sort=True)
    np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), X)
    assert "a.labels.npy" in capsys.readouterr().out


def test_a_file_larger_than_the_disk_is_refused_before_it_is_begun(tmp_path, capsys):
    assert main(["dense", str(tmp_path / "a.npy"), "--rows", "1e15"]) == 1
    assert "Write fewer rows" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("sparse", "--rows 5", "Use libsvm, vw"),
        ("dense", "--rows 5 --nonzeros 3", "--nonzeros does not apply"),
        ("dense", "--rows 0", "invalid count"),
    ],
)
def test_bad_usage_is_explained(tmp_path, capsys, kind, options, message):
    with pytest.raises(SystemExit, match="2"):
        main([kind, str(tmp_path / "a.npy"), *options.split()])
    assert message in capsys.readouterr().err
