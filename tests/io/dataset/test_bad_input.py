"""Bad input, through the public interface."""

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

from fastsgd import DataError, Dataset, FastSGDError, FastSGDWarning, train
from tests.io.dataset.tables import TABLE, W, X, Y, changed, saved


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


def test_separate_labels_stay_aligned_past_a_skipped_row(tmp_path, model):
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
        (lambda at: Dataset(X, Y + 0j), "labels must be"),
        (lambda at: Dataset(X, np.ones(400)), "only one class"),
        (lambda at: Dataset(X, X[:, 0]), "continuous"),
        (lambda at: Dataset(X, np.arange(400) % 3), "row 3.*third class"),
        (lambda at: Dataset(X, Y, positive=2), "no label 2"),
        (lambda at: Dataset(saved(at / "t.svm", "1 1:1\n0 9999999999:1\n")), "t.svm, line 2"),
        (
            lambda at: Dataset(TABLE.append_column("s", pa.array([{"k": 1}] * 400)), label="y", numeric="s"),
            'column "s".*"s.k".*ignore',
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
