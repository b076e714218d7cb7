"""The memory that hashed slots take follows the number of classes, which only the first pass tells."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from fastsgd import DataError, Dataset, train


def coded(classes, rows, levels=1):
    """Sorted by label, so that no glance at the data tells how many there are."""
    y = np.arange(rows) * classes // rows
    return pa.table({"code": pa.array(y * levels + np.arange(rows) % levels).cast(pa.string()), "y": y})


@pytest.mark.parametrize("classes", [3, 47])
def test_few_values_get_the_widest_hash_whatever_the_classes(classes):
    table = coded(classes, 2000)
    model = train(Dataset(table, label="y"), multiclass="ovr", memory="48MB")
    assert model.settings["hash_bits"] == 30
    assert model.evaluate(table).accuracy == 1


@pytest.mark.filterwarnings("ignore:Training stopped short", "ignore:.*not in a random order")
@pytest.mark.parametrize("route", ["memory", "cache", "once"])
def test_the_model_is_that_of_the_same_bits_given(tmp_path, route):
    table, options = coded(47, 2000), {"multiclass": "ovr", "memory": "48MB", "epochs": 2}
    pq.write_table(table, tmp_path / "t.parquet")

    def data():
        return Dataset(iter(table.to_batches(500)) if route == "once" else tmp_path / "t.parquet", label="y")

    model = train(data(), cache=route == "cache" or None, **options)
    again = train(data(), **model.settings, memory="48MB")
    assert model.plan["route"] == ("cache" if route == "cache" else "memory")
    assert np.array_equal(model.decision_function(table), again.decision_function(table))


@pytest.mark.filterwarnings("ignore:Training stopped short")
def test_the_budget_that_is_advised_will_do():
    data = Dataset(coded(250, 8000, levels=16), label="y")
    with pytest.raises(DataError, match="would do") as refusal:
        train(data, multiclass="ovr", memory="32MB")
    memory = re.search(r'memory="(\w+)"', str(refusal.value))[1]
    assert train(data, multiclass="ovr", memory=memory, epochs=2).evaluate(data).accuracy > 0.9


def test_many_classes_with_no_room_for_finishing_passes_get_several_epochs():
    rng = np.random.default_rng(0)
    y = rng.integers(0, 64, 130_000)
    tags = (y[:, None] * 37 + rng.integers(0, 900, (len(y), 100))).astype(np.int32)
    table = pa.table(
        {"tags": pa.FixedSizeListArray.from_arrays(pa.array(tags.ravel()).cast(pa.string()), 100), "y": y}
    )
    model = train(Dataset(table, label="y"), multiclass="softmax", memory="32MB", alpha=1e-5, cache=True)
    assert len(model.history) == 3


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix])
@pytest.mark.parametrize("settings", [{"batch_size": 1000}, {"batch_size": "full"}, {"fit_intercept": False}])
def test_large_batches_and_no_intercept_reach_the_exact_fit(settings, form):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 6)) + rng.normal(size=(3000, 1))
    y = (X @ rng.normal(0, 0.4, (6, 4)) + [1, 0, 0, -1] + rng.gumbel(size=(3000, 4))).argmax(axis=1)
    exact = LogisticRegression(C=1e4, fit_intercept=settings.get("fit_intercept", True)).fit(X, y)
    model = train(Dataset(form(X), y), multiclass="softmax", alpha=1e-6, epochs=500, **settings)
    assert model.predict_proba(form(X)) == pytest.approx(exact.predict_proba(X), abs=0.03)
