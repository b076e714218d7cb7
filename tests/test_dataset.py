"""Sources, column roles and bad input, through the public interface."""

import datetime
import decimal
import gzip
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd import DataError, Dataset, FastSGDError, FastSGDWarning, train

_rng = np.random.default_rng(0)
X = _rng.integers(-40, 40, (400, 3)) / 8
Y = (X @ [1, -1, 0.5] + _rng.logistic(size=400) > 0).astype(int)
W = _rng.integers(1, 5, 400) / 2
TABLE = pa.table({"a": X[:, 0], "b": X[:, 1], "c": X[:, 2], "y": Y})


def saved(path, data, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(data, str):
        path.write_text(data)
    elif path.suffix == ".npy":
        np.save(path, data)
    elif path.suffix == ".parquet":
        pq.write_table(pa.table(data), path, **options)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(pa.table(data), path, pyarrow.csv.WriteOptions(**options))
    else:
        new = pa.ipc.new_file if path.suffix == ".arrow" else pa.ipc.new_stream
        with new(path, data.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(data, max_chunksize=70)
    return path


def changed(table, name, row, value):
    values = table[name].to_pylist()
    values[row] = value
    return table.set_column(table.schema.names.index(name), name, pa.array(values))


def shards(folder, suffix):
    return [saved(folder / f"part-{at}{suffix}", TABLE.slice(at * 100, 100)) for at in range(4)]


def gzipped(path):
    path.write_bytes(gzip.compress(path.read_bytes()))
    return path


@pytest.fixture(scope="module")
def model():
    return train(Dataset(TABLE, label="y"))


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
    "series": lambda _: (pd.DataFrame(X), pd.Series(Y, index=np.arange(400)[::-1])),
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


def test_a_spent_stream_is_an_error():
    data = Dataset(iter(TABLE.to_batches(64)), label="y")
    with pytest.raises(DataError, match=r"spent|already|once"):
        train(data).evaluate(data)


@pytest.mark.parametrize("suffix", [".parquet", ".arrow", ".csv"])
@pytest.mark.parametrize(
    ("name", "value", "problem"),
    [
        ("b", np.inf, "infinite"),
        ("y", None, "label is missing"),
        ("w", -1.0, "negative"),
        ("w", None, "missing"),
    ],
)
def test_a_bad_cell_is_named_or_skipped(tmp_path, suffix, name, value, problem):
    table = TABLE.append_column("w", pa.array(W))
    path = saved(tmp_path / f"t{suffix}", changed(table, name, 250, value))
    place = "line 252" if suffix == ".csv" else "row 251"
    clean = Dataset(pa.concat_tables([table[:250], table[251:]]), label="y", weight="w")
    expected = train(clean)
    for call in (train, expected.evaluate):
        with pytest.raises(DataError, match=f't{suffix}, {place}, column "{name}": .*{problem}'):
            call(Dataset(path, label="y", weight="w"))
    data = Dataset(path, label="y", weight="w", on_bad_row="skip")
    with pytest.warns(FastSGDWarning, match=place):
        assert_allclose(train(data).coef, expected.coef, rtol=1e-5)
    assert expected.evaluate(data).confusion == expected.evaluate(clean).confusion
    assert "1 bad rows were skipped" in repr(expected.evaluate(data))


@pytest.mark.parametrize(
    ("name", "good", "bad", "label"),
    [
        ("t.csv", "{y},{a},{b}", "1,2,3,4", 0),
        ("t.csv", "{y},{a},{b}", "1,oops,3", 0),
        ("t.svm", "{y} 1:{a} 2:{b}", "1 3:", None),
        ("t.vw", "{y} | a:{a} b:{b}", "1 | a:oops", None),
    ],
)
def test_skipped_lines_are_null_in_scores_and_skipping_is_not_inherited(tmp_path, name, good, bad, label):
    lines = [good.format(**row) for row in TABLE.to_pylist()]
    clean = saved(tmp_path / "clean" / name, "\n".join(lines))
    path = saved(tmp_path / name, "\n".join([*lines[:250], bad, *lines[250:]]))
    data = Dataset(path, label=label, on_bad_row="skip")
    with pytest.warns(FastSGDWarning, match="line 251"):
        model = train(data)
    expected = train(Dataset(clean, label=label)).decision_function(clean)
    with pytest.warns(FastSGDWarning, match="line 251"):
        margins, labels, batches = (
            model.decision_function(data),
            model.predict(data),
            [*model.predict_batches(data)],
        )
    assert_allclose(margins, np.insert(expected, 250, np.nan))
    assert labels[250] is None
    assert set(pa.Table.from_batches(batches).to_pylist()[250].values()) == {None}
    with pytest.raises(DataError, match="line 251"):
        model.predict(path)


def test_labels_apart_stay_aligned_past_a_skipped_row(tmp_path, model):
    path = saved(tmp_path / "x.npy", np.insert(X, 7, np.inf, axis=0))
    with pytest.raises(DataError, match=r'x.npy, row 8, column "c0": .*infinite'):
        train(Dataset(path, np.insert(Y, 7, 1)))
    with pytest.warns(FastSGDWarning, match="row 8"):
        assert_allclose(train(Dataset(path, np.insert(Y, 7, 1), on_bad_row="skip")).coef, model.coef)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda at: Dataset(saved(at / "t.parquet", TABLE), label="yy"),
            't.parquet has no column "yy".*mean "y"',
        ),
        (lambda at: Dataset(saved(at / "t.parquet", TABLE)), "t.parquet has no labels"),
        (lambda at: Dataset(at / "gone.csv", label="y"), "gone.csv"),
        (lambda at: Dataset(saved(at / "t.csv", ""), label="y"), "t.csv.*empty"),
        (lambda at: Dataset(saved(at / "t.csv", "a,y\n"), label="y"), "t.csv has no rows"),
        (lambda at: Dataset(saved(at / "t.parquet", TABLE[:0]), label="y"), "t.parquet has no rows"),
        (lambda at: Dataset(saved(at / "t.csv", TABLE), label="y", format="parquet"), "t.csv.*Parquet"),
        (
            lambda at: Dataset(saved(at / "x.npy", X), saved(at / "y.npy", Y[1:])),
            "x.npy has 400 .*y.npy has 399",
        ),
        (lambda at: Dataset(saved(at / "t.csv", TABLE), Y[1:]), "t.csv has over 399 rows"),
        (lambda at: Dataset(saved(at / "t.csv", TABLE[1:]), Y), "t.csv has 399 rows.* 400 labels"),
        (lambda at: Dataset(X, Y, weight=W[1:]), "399 weights"),
        (lambda at: Dataset(X, Y, weight=0 * W), "weight"),
        (
            lambda at: Dataset(X, saved(at / "y.npy", np.where(np.arange(400) == 9, np.nan, Y))),
            "y.npy, row 10",
        ),
        (lambda at: Dataset([[1.5, "a"], [2.5, "b"]], [0, 1]), "mixed columns"),
        (lambda at: Dataset(X, Y + 0j), "labels must be"),
        (lambda at: Dataset(X, np.ones(400)), "only one class"),
        (lambda at: Dataset(X, X[:, 0]), "continuous"),
        (lambda at: Dataset(X, np.arange(400) % 3), "row 3.*third class"),
        (lambda at: Dataset(X, Y, positive=2), "no label 2"),
        (lambda at: Dataset(saved(at / "t.svm", "1 1:1\n0 9999999999:1\n")), "t.svm, line 2"),
        (
            lambda at: Dataset(TABLE.append_column("s", pa.array([{"k": 1}] * 400)), label="y"),
            'column "s".*ignore',
        ),
        (lambda at: Dataset(changed(pa.table({"e": X.tolist()}), "e", 5, [1.0]), Y), 'row 6, column "e"'),
        (lambda at: Dataset(TABLE, label="y", ignore=["a", "b", "c"]), "no columns left"),
    ],
)
def test_bad_input_is_named(tmp_path, make, message):
    with pytest.raises(DataError, match=message):
        train(make(tmp_path))


@pytest.mark.parametrize("name", ["t.parquet", "t.arrow", "t.npy"])
def test_a_truncated_file_is_named(tmp_path, name):
    path = saved(tmp_path / name, np.column_stack([X, Y]) if name == "t.npy" else TABLE)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(DataError, match=name):
        train(Dataset(path, label=-1))


def test_a_model_too_large_for_the_budget_says_what_would_do(tmp_path):
    with pytest.raises(FastSGDError, match=r'memory="\d'):
        train(saved(tmp_path / "t.svm", "1 1:1\n0 50000000:1\n"), memory="32MB")


def forms(folder):
    """The same rows, each with how its label is given."""
    first = TABLE.select(["y", "a", "b", "c"])
    return {
        "named": Dataset(TABLE, label="y"),
        "named, by position": Dataset(saved(folder / "n.csv", first), label=0),
        "named, apart": Dataset(TABLE.drop_columns("y"), Y),
        "label first": Dataset(saved(folder / "f.csv", first, include_header=False), label="c0"),
        "label last": Dataset(saved(folder / "l.csv", TABLE, include_header=False), label=-1),
        "matrix": Dataset(np.column_stack([X[:, 0], Y, X[:, 1:]]), label=1),
        "matrix, apart": Dataset(X, Y),
    }


def test_named_and_unnamed_data_match_in_every_combination(tmp_path, model):
    expected = model.evaluate(TABLE).log_loss
    for name, data in forms(tmp_path).items():
        trained = train(data)
        for other, test in forms(tmp_path).items():
            assert trained.evaluate(test).log_loss == pytest.approx(expected, rel=1e-5), (name, other)
            assert_allclose(trained.decision_function(test), model.decision_function(X), atol=1e-4)
        for bare in (data._source, X, TABLE.drop_columns("y")):
            assert_allclose(trained.decision_function(bare), model.decision_function(X), atol=1e-4)
        with pytest.raises(DataError, match="2 columns"):
            trained.predict(X[:, :2])


def test_named_columns_match_by_name_alone(model):
    table = TABLE.select(["c", "y", "b", "a"]).rename_columns(["C", " Y", "b", "a"]).append_column("z", [W])
    assert model.evaluate(table).log_loss == model.evaluate(TABLE).log_loss
    with pytest.raises(DataError, match=r'no column "b". Did you mean "bb"'):
        model.predict(TABLE.rename_columns(["a", "bb", "c", "y"]))


def test_features_choose_and_order_the_columns(model):
    chosen = train(Dataset(TABLE.append_column("z", [W]), label="y", features=["c", "a", "b"]))
    assert_allclose(chosen.coef, model.coef[[2, 0, 1]], rtol=1e-4)
    assert_allclose(chosen.decision_function(TABLE), model.decision_function(TABLE), atol=1e-4)


@pytest.mark.filterwarnings("ignore:.*which other shards have")
def test_shards_are_matched_by_name_and_promoted(tmp_path):
    whole = {"a": [None] * 100 + X[100:, 0].tolist(), "b": (8 * X[:, 1]).astype(int), "y": Y}
    table = pa.table(whole | {"z": [None] * 200 + W[200:].tolist()})
    first = {"a": pa.nulls(100), "b": table["b"][:100].cast("int32"), "y": Y[:100]}
    saved(tmp_path / "0.parquet", first)
    saved(tmp_path / "1.parquet", table[100:200].select(["y", "b", "a"]))
    saved(tmp_path / "2.parquet", table[200:])
    with pytest.warns(FastSGDWarning, match=r'0.parquet lacks "z"'):
        model = train(Dataset(tmp_path, label="y"))
    assert_allclose(
        model.decision_function(tmp_path), train(Dataset(table, label="y")).decision_function(table)
    )


def test_hive_keys_are_columns_but_no_position_counts_them(tmp_path):
    for at, key in enumerate(["DE", "FR"]):
        saved(tmp_path / f"land={key}" / "0.parquet", TABLE.slice(at * 200, 200))
    table = TABLE.append_column("land", [["DE"] * 200 + ["FR"] * 200])
    model, expected = train(Dataset(tmp_path, label=-1)), train(Dataset(table, label="y"))
    assert_array_equal(model.decision_function(tmp_path), expected.decision_function(table))
    assert expected.evaluate(Dataset(tmp_path, label=-1)).log_loss == expected.evaluate(table).log_loss
    assert train(Dataset(tmp_path, label="land")).classes == ["DE", "FR"]


def test_dates_are_utc_seconds_and_decimals_are_numbers(tmp_path):
    days, cents = (X[:, 0] * 8).astype(int) + 19_000, [decimal.Decimal(x) for x in X[:, 1]]
    dates = pa.array([datetime.date(1970, 1, 1) + datetime.timedelta(int(day)) for day in days])
    model = train(Dataset(pa.table({"day": dates, "price": cents}), Y))
    expected = np.column_stack([days * 86400.0, X[:, 1]]) @ model.coef + model.intercept
    zoned = dates.cast(pa.timestamp("ns")).cast(pa.timestamp("ns", "Asia/Tokyo"))
    for column in (dates, dates.cast(pa.date64()), dates.cast(pa.timestamp("s")), zoned):
        table = pa.table({"day": column, "price": cents})
        for source in (table, saved(tmp_path / "t.csv", table), saved(tmp_path / "t.parquet", table)):
            assert_allclose(model.decision_function(source), expected, atol=1e-6)
    with pytest.raises(DataError, match="plain numbers"):
        model.predict(pa.table({"day": days, "price": cents}))


def test_a_missing_number_is_the_training_mean_plus_an_indicator(tmp_path):
    holes = np.arange(400) % 5 == 0
    model = train(Dataset(TABLE.set_column(0, "a", pa.array(X[:, 0], mask=holes)), label="y"))
    assert_allclose(
        train(Dataset(np.where(holes[:, None] & [True, False, False], np.nan, X), Y)).coef, model.coef
    )
    weights = {row["name"]: row["weight"] for row in model.weights().to_pylist()}
    filled = [[X[~holes, 0].mean(), 1, 1], [1, X[:, 1].mean(), 1]]
    expected = filled @ model.coef + model.intercept + [weights["a is missing"], 0]
    table = pa.table({"a": [None, 1.0], "b": [1.0, np.nan], "c": [1, 1]})
    for source in (table, saved(tmp_path / "t.csv", "a,b,c\nNA,1,1\n1,,1\n")):
        assert_allclose(model.decision_function(source), expected, atol=1e-6)
    assert "Missing values    80" in repr(model)


def test_a_csv_column_may_gain_decimals_or_values_but_not_words(tmp_path):
    text = "a,b,y\n" + "".join(f"{at % 1000},,{at % 2}\n" for at in range(60_000)) + "2.5,3,1\n"
    path = saved(tmp_path / "t.csv", text)
    model = train(Dataset(path, label="y"), epochs=1)
    assert model.decision_function(path)[-1] == pytest.approx(model.coef @ [2.5, 3] + model.intercept)
    with pytest.raises(DataError, match=r't.csv, line 60,003, column "a": "many"'):
        train(Dataset(saved(path, text + "many,3,1\n"), label="y"))


def test_a_rewritten_source_is_read_afresh(tmp_path, model):
    data = Dataset(saved(tmp_path / "t.parquet", TABLE.set_column(3, "y", [1 - Y])), label="y")
    assert (train(data, cache=True).coef * model.coef < 0).all()
    saved(tmp_path / "t.parquet", TABLE)
    assert (train(data, cache=True).coef * model.coef > 0).all()


def test_a_libsvm_index_means_the_same_in_every_file(tmp_path):
    model = train(saved(tmp_path / "train", "1 0:1 40:1\n-1 1:1 50:1\n" * 20))
    assert len(model.coef) == 51
    margins = model.decision_function(saved(tmp_path / "low", "1 1:1\n1 40:1\n"))
    assert_allclose(margins, model.coef[[1, 40]] + model.intercept)
    with pytest.warns(FastSGDWarning, match="2 values have an index"):
        assert_array_equal(
            model.decision_function(saved(tmp_path / "high", "1 1:1 60:1\n1 40:1 51:3\n")), margins
        )
    messy = "# top\r\n" + "+1 qid:3\t0:1 40:1 # c\r\n-1\t1:1  50:1\r\n" * 20
    assert_array_equal(train(saved(tmp_path / "messy", messy.rstrip())).coef, model.coef)


def kept(model, source, keep):
    return pa.Table.from_batches(list(model.predict_batches(source, keep=keep))).to_pydict()


def test_kept_csv_columns_hold_what_was_written(tmp_path):
    rows = "".join(f"{at:03},{at % 7},{at % 2},2024-01-{at % 9 + 1:02},{at % 2}\n" for at in range(40))
    path = saved(tmp_path / "t.csv", "id,n,code,day,y\n" + rows)
    model = train(Dataset(path, label="y", ignore="id", categorical="code"))
    out = kept(model, path, ["id", "n", "day", "y"])
    assert (out["id"][7], out["n"][6], out["y"][1]) == ("007", 6, 1)
    assert isinstance(out["n"][6], int)
    assert out["day"][1] == datetime.datetime(2024, 1, 2, tzinfo=datetime.UTC)
    assert out["margin"] == model.decision_function(path).tolist()


def test_a_kept_column_has_one_type_throughout(tmp_path, model):
    text = "id,a,b,c\n" + "".join(f"{at},1,2,3\n" for at in range(60_000))
    path = saved(tmp_path / "t.csv", text + "007,1,2,3\nx9,1,2,3\n")
    batches = model.predict_batches(Dataset(path, categorical="id"), keep="id", memory="32MB")
    assert pa.Table.from_batches(list(batches))["id"][-3:].to_pylist() == ["59999", "007", "x9"]


def test_a_kept_column_is_promoted_across_shards(tmp_path, model):
    for at, ids in enumerate([pa.nulls(2), pa.array([1, 2], "int32"), pa.array([2**60, 4])]):
        saved(tmp_path / f"{at}.parquet", TABLE[:2].append_column("ID" if at else "id", ids))
    assert kept(model, tmp_path, "id")["id"] == [None, None, 1, 2, 2**60, 4]


def test_a_kept_integer_column_that_gains_a_fraction_says_what_to_do(tmp_path, model):
    path = saved(tmp_path / "t.csv", "a,b,c\n" + "1,2,3\n" * 200_000 + "1.5,2,3\n")
    with pytest.raises(DataError, match=r'kept column "a".*numeric'):
        list(model.predict_batches(path, keep="a", memory="32MB"))
    assert kept(model, Dataset(path, numeric="a"), "a")["a"][-2:] == [1, 1.5]


def test_a_position_is_that_of_the_first_named_shard(tmp_path, model):
    saved(tmp_path / "0.parquet", TABLE[:200])
    saved(tmp_path / "1.parquet", TABLE[200:].select(["y", "c", "a", "b"]))
    assert_allclose(train(Dataset(tmp_path, label=-1)).coef, model.coef)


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


def test_a_skipped_row_keeps_its_id(tmp_path, model):
    path = saved(tmp_path / "t.csv", "id,a,b,c\n1,1,2,3\n2,oops,2,3\n3,1,2\n4,1,2,3\n5,1,2,3\n")
    with pytest.warns(FastSGDWarning, match="2 bad rows"):
        out = kept(model, Dataset(path, on_bad_row="skip"), "id")
    assert (out["id"], out["margin"][1:3]) == ([1, 2, None, 4, 5], [None, None])


def test_a_column_never_stands_in_for_its_twin_in_another_case():
    model = train(Dataset(pa.table({"a": X[:, 0], "A": X[:, 1]}), Y))
    with pytest.raises(DataError, match='no column "A"'):
        model.predict(pa.table({"a": X[:, 0]}))


def test_the_vw_tag_can_be_kept(tmp_path):
    path = saved(tmp_path / "t.vw", "1 'one | a\n-1 | b\n1 2 007| a\n")
    assert kept(train(path), path, "tag")["tag"] == ["one", None, "007"]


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
    done = subprocess.run(
        command, cwd=Path(__file__).parent.parent, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
