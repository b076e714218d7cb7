"""Rows and labels in different orders, and options that cannot apply."""

import warnings

import numpy as np
import pandas as pd
import pytest

from fastsgd import DataError, Dataset, FastSGDWarning, train
from fastsgd.core.resources import Resources
from fastsgd.diagnose.data import inspect_data
from tests.io.dataset.tables import TABLE, W, X, Y, saved

FRAME = TABLE.to_pandas().assign(w=W)
ROWS, SORTED = FRAME[["a", "b", "c"]], FRAME[["a", "b", "c"]].sort_values("a")
LIBSVM = "".join(f"{y} 1:{x}\n" for x, y in zip(X[:, 0], Y, strict=True))


def fit(data, **settings):
    return train(data, epochs=1, alpha=0.01, **settings)


def heard(call, *arguments, **options):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        warnings.filterwarnings("ignore", "Training stopped|The model is worse")
        call(*arguments, **options)
    return " ".join(str(each.message) for each in seen if each.category is FastSGDWarning)


def refused(call, data):
    with pytest.raises(DataError) as error:
        call(data)
    return str(error.value)


@pytest.fixture(params=["train", "evaluate", "inspect"])
def command(request, model):
    inspect = lambda data: inspect_data(data, Resources.resolve(threads=1))  # noqa: E731
    return {"train": fit, "evaluate": model.evaluate, "inspect": inspect}[request.param]


def test_a_pandas_index_in_another_order(command):
    for data in (
        Dataset(SORTED, FRAME.y),
        Dataset(ROWS, FRAME[["y"]][::-1]),
        Dataset([SORTED[:100], SORTED[100:]], FRAME.y),
        Dataset((SORTED, FRAME.y)),
        Dataset(iter([(SORTED, FRAME.y)])),
        Dataset(ROWS[100:300], FRAME.y[101:301]),
    ):
        assert "labels have another pandas index" in refused(command, data)
    assert "weights have another" in refused(
        command, Dataset(SORTED, FRAME.y.loc[SORTED.index], weight=FRAME.w)
    )
    for data in (
        Dataset(SORTED, FRAME.y.loc[SORTED.index]),
        Dataset(SORTED, Y),
        Dataset(ROWS[::2], FRAME.y[::2].reset_index(drop=True)),
        Dataset([ROWS[:200], ROWS[200:].reset_index(drop=True)], FRAME.y),
    ):
        assert not heard(command, data)


def test_files_listed_in_another_order_than_their_labels(command, tmp_path):
    xs, ys = (
        [
            str(saved(tmp_path / f"{name}.{at}.npy", part))
            for at, part in enumerate(np.array_split(values, 12))
        ]
        for name, values in (("x", X), ("y", Y))
    )
    assert "x.11.npy comes before" in refused(command, Dataset(sorted(xs), Y))
    assert "y.11.npy comes before" in refused(command, Dataset(X, sorted(ys)))
    assert "x.10.npy is paired with" in refused(command, Dataset(sorted(xs), tmp_path / "y.*.npy"))
    assert "x.11.npy comes before" in refused(command, Dataset(sorted(xs), saved(tmp_path / "all.npy", Y)))
    assert "their weights" in refused(command, Dataset(sorted(xs), sorted(ys), weight=W))
    rows = [saved(tmp_path / f"{name}.npy", part) for name, part in (("spring", X[:150]), ("fall", X[150:]))]
    labels = [saved(tmp_path / f"{name}.npy", part) for name, part in (("late", Y[150:]), ("early", Y[:150]))]
    assert "has 150 rows, but" in refused(command, Dataset(rows, labels))
    for data in (
        Dataset(xs, Y),
        Dataset(sorted(xs), sorted(ys)),
        Dataset(sorted(xs), [np.load(path) for path in sorted(ys)]),
        Dataset(rows, Y),
        Dataset(rows, labels[::-1]),
    ):
        assert not heard(command, data)


def test_labels_in_a_list_of_arrays_pair_with_the_parts_in_turn():
    pieces = fit(Dataset([X[:150], X[150:]], [Y[:150], FRAME.y[150:]]))
    np.testing.assert_array_equal(pieces.coef, fit(Dataset([X[:150], X[150:]], Y)).coef)


def test_options_for_text_on_other_data(command, tmp_path):
    parquet, csv = saved(tmp_path / "a.parquet", TABLE), saved(tmp_path / "a.csv", TABLE)
    assert heard(command, Dataset(parquet, label="y", decimal=",")).startswith("decimal has no effect")
    assert heard(command, Dataset(X, Y, skip_rows=5, format="csv")).startswith("skip_rows and format have no")
    assert not heard(command, Dataset([parquet, csv], label="y", na_values=["-999"], header=True))


def test_options_that_sparse_rows_cannot_heed(tmp_path):
    path = saved(tmp_path / "a.svm", LIBSVM)
    assert heard(fit, Dataset(path, decimal=",", skip_rows=1)).startswith("decimal has no effect")
    assert heard(fit, Dataset(path), hash_bits=10).startswith("hash_bits has no effect")
    with warnings.catch_warnings(action="ignore"):
        model = fit(Dataset(path))
    assert heard(model.evaluate, Dataset(path, label="y", ignore=1)).startswith("label and ignore have no")
    assert "no columns for weight" in refused(model.evaluate, Dataset(path, weight="w"))


def test_roles_that_a_model_cannot_heed(model):
    for role, column in (("ignore", "B"), ("categorical", 1), ("text", "b"), ("features", ["a", "c"])):
        assert f'{role} has no effect on column "b"' in heard(model.predict, Dataset(TABLE, **{role: column}))
    assert not heard(model.predict, Dataset(FRAME, numeric="a", categorical="w", ignore=["y", "absent"]))
    assert not heard(model.predict, Dataset(pd.DataFrame(X), label=None, features=[0, 1, 2]))
