"""Every kind of source, through the public interface."""

import datetime
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd import Dataset, train
from tests.io.dataset.tables import TABLE, W, X, Y, gzipped, saved, shards

LABELLED = {
    "table": lambda _: TABLE,
    "record batch": lambda _: TABLE.to_batches()[0],
    "reader": lambda _: TABLE.to_reader(max_chunksize=64),
    "iterator": lambda _: iter(TABLE.to_batches(64)),
    "function": lambda _: lambda: TABLE.to_batches(64),
    "pandas": lambda _: TABLE.to_pandas(),
    "polars": lambda _: pl.from_arrow(TABLE),
    "duckdb": lambda _: duckdb.from_arrow(TABLE),
    "structured": lambda _: TABLE.to_pandas().to_records(index=False),
    "parquet": lambda at: saved(at / "t.parquet", TABLE, row_group_size=90),
    "ipc file": lambda at: saved(at / "t.arrow", TABLE),
    "ipc compressed": lambda at: saved(at / "t.arrow", TABLE, compression="zstd"),
    "ipc stream": lambda at: saved(at / "t.arrows", TABLE, compression="lz4"),
    "csv": lambda at: saved(at / "t.csv", TABLE),
    "tsv gzip": lambda at: gzipped(saved(at / "t.csv", TABLE, delimiter="\t")),
    "list": lambda at: shards(at, ".arrow"),
    "folder": lambda at: shards(at, ".parquet")[0].parent,
    "glob": lambda at: shards(at, ".csv") and f"{at}/*.csv",
    "arrow dataset": lambda at: pyarrow.dataset.dataset(shards(at, ".parquet")),
    "mixed": lambda at: [*shards(at, ".csv")[:2], shards(at, ".parquet")[2], TABLE.slice(300)],
}
APART = {
    "array": lambda _: (X, Y),
    "float32": lambda _: (X.astype("f4"), Y.astype("i1")),
    "fortran": lambda _: (np.asfortranarray(X), Y[:, None]),
    "lists": lambda _: (X.tolist(), Y.tolist()),
    "series": lambda _: (pd.DataFrame(X), pd.Series(Y, index=np.arange(400) + 7)),
    "polars series": lambda _: (pl.from_numpy(X), pl.Series(Y)),
    "arrow labels": lambda _: (TABLE.drop_columns("y"), TABLE["y"]),
    "npy": lambda at: (saved(at / "x.npy", X), saved(at / "y.npy", Y)),
    "npy fortran": lambda at: (saved(at / "x.npy", np.asfortranarray(X.astype(">f2"))), Y),
    "memmap": lambda at: (np.load(saved(at / "x.npy", X), "r"), np.load(saved(at / "y.npy", Y), "r")),
    "npy shards": lambda at: (
        [saved(at / "x1.npy", X[:150]), saved(at / "x2.npy", X[150:])],
        [str(saved(at / "y1.npy", Y[:30])), str(saved(at / "y2.npy", Y[30:].astype(float)))],
    ),
    "csv and npy": lambda at: (saved(at / "t.csv", TABLE.drop_columns("y")), saved(at / "y.npy", Y)),
    "stream and array": lambda _: (iter(TABLE.drop_columns("y").to_batches(64)), Y),
    "pairs": lambda _: (((X[at : at + 64], Y[at : at + 64]) for at in range(0, 400, 64)), None),
    "embedding": lambda _: (pa.table({"e": pa.FixedSizeListArray.from_arrays(X.ravel(), 3)}), Y),
    "even lists": lambda at: (saved(at / "t.parquet", {"e": X.tolist()}), Y),
}


@pytest.mark.parametrize("kind", [*LABELLED, *APART])
def test_every_kind_of_source_gives_the_same_model(tmp_path, model, kind):
    def data():
        return (
            Dataset(LABELLED[kind](tmp_path), label="y")
            if kind in LABELLED
            else Dataset(*APART[kind](tmp_path))
        )

    other = train(data())
    assert_allclose([*other.coef, other.intercept], [*model.coef, model.intercept], rtol=1e-4)
    assert_allclose(other.decision_function(data()), X @ other.coef + other.intercept, atol=1e-9)
    assert other.evaluate(data()).confusion == model.evaluate(TABLE).confusion


def test_libsvm_and_scipy_matrices_give_the_same_model(tmp_path):
    lines = [
        f"{y} " + " ".join(f"{at}:{x}" for at, x in enumerate(row) if x) for row, y in zip(X, Y, strict=True)
    ]
    path = saved(tmp_path / "t", "\n".join(lines))
    expected = train(path)
    for form in (scipy.sparse.csr_array, scipy.sparse.csc_matrix, scipy.sparse.coo_array):
        other = train(Dataset(form(X), Y))
        assert_allclose(other.coef, expected.coef, rtol=1e-5)
        for source in (form(X), X, path):
            assert_allclose(other.decision_function(source), X @ other.coef + other.intercept, atol=1e-9)


def test_weights_are_the_same_as_a_column_an_array_or_a_file(tmp_path, model):
    table = TABLE.append_column("w", pa.array(W))
    expected = train(Dataset(table, label="y", weight="w"))
    assert not np.allclose(expected.coef, model.coef, rtol=1e-3)
    file = saved(tmp_path / "w.npy", W)
    for data in (
        Dataset(saved(tmp_path / "t.csv", table), label=3, weight=-1),
        Dataset(X, Y, weight=pd.Series(W)),
        Dataset(X, Y, weight=str(file)),
        Dataset(TABLE, label="y", weight=file),
        Dataset(TABLE, label="y", weight=str(file)),
        Dataset(TABLE, label="y", weight=W.tolist()),
        Dataset(lambda: [(X[:99], Y[:99], W[:99]), (X[99:], Y[99:], W[99:])]),
    ):
        assert_allclose(train(data).coef, expected.coef, rtol=1e-5)
        assert expected.evaluate(data).confusion == expected.evaluate(table).confusion
    assert expected.evaluate(table).confusion.tp == W[(expected.predict(X) == 1) & (Y == 1)].sum()


def test_a_decimal_comma_in_the_first_column_is_no_delimiter(tmp_path):
    rows = "".join(f"{row['a']:.3f};some words;more;{row['y']}\n" for row in TABLE.to_pylist())
    point, comma = (
        train(
            Dataset(
                saved(tmp_path / "t.csv", "a;b;c;y\n" + rows.replace(".", mark)), label="y", decimal=given
            )
        )
        for mark, given in ((".", "."), (",", None))
    )
    assert_array_equal(comma.coef, point.coef)


def test_a_libsvm_shard_may_hold_labels_alone(tmp_path):
    saved(tmp_path / "0.libsvm", "1 1:1\n0 2:1\n")
    saved(tmp_path / "1.libsvm", "0")
    assert train(tmp_path).evaluate(tmp_path).rows == 3


_NO_PANDAS = """
import sys, warnings
import fastsgd
warnings.simplefilter("ignore")
for path in sys.argv[1:]:
    table = not path.endswith((".svm", ".vw", ".npy"))
    roles = {"label": "y", "text": "note", "categorical": "code"} if table else {}
    data = fastsgd.Dataset(path, on_bad_row="skip", **({"label": -1} if path.endswith(".npy") else roles))
    model = fastsgd.train(data, cross=[("note", "code")] if table else (), hash_bits=12)
    model.evaluate(data), model.predict(data), model.weights(), repr(model)
    list(model.predict_batches(data, keep=["day"] if table else []))
    assert "pandas" not in sys.modules, path
"""


def test_files_are_read_without_importing_pandas(tmp_path):
    extra = {
        "note": ["é b", None],
        "code": [1.5, 2],
        "day": [datetime.date(2024, 1, 31), None],
        "on": [True, None],
    }
    table = pa.table(TABLE.to_pydict() | {name: values * 200 for name, values in extra.items()})
    text = "x;n;note;code;day;on;y\n" + "1.234,5;1;a;7;31 Jan 2024;true;no\n2;NA;b;8;1/2/24;;yes\n" * 30
    paths = [
        saved(tmp_path / "hive/k=1/t.parquet", table).parent.parent,
        saved(tmp_path / "t.arrow", table),
        saved(tmp_path / "t.csv", text + "x;1.5;a;7;31/01/2024;true;no\n"),
        saved(tmp_path / "t.npy", np.column_stack([X, Y])),
        saved(tmp_path / "t.svm", "1 1:1\n0 2:1\n1 3:\n"),
        saved(tmp_path / "t.vw", "1 | a\n-1 | b\n1 | a:x\n"),
    ]
    command = [sys.executable, "-c", _NO_PANDAS, *map(str, paths)]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
