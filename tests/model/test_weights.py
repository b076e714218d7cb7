import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

from fastsgd import Dataset, load, train
from fastsgd.model.weights import crowding


def by_name(model):
    return {row["name"]: row["weight"] for row in model.weights().to_pylist()}


def test_named_weights_add_up_to_the_margin(tmp_path):
    rng = np.random.default_rng(0)
    columns = {"land": rng.choice(["DE", " FR", ""], 500), "title": rng.choice(["Free money", "hello"], 500)}
    table = pa.table({**columns, "x": rng.normal(size=500) * 1000, "e": rng.normal(size=(500, 2)).tolist()})
    data = Dataset(table, columns["land"] == "DE", text="title")
    train(data, cross=[("land", "title")], char_ngrams=()).save(tmp_path / "m")
    model = load(tmp_path / "m")
    weights = by_name(model)
    row = pa.table({"land": [pa.scalar(None, "string")], "title": ["Free"], "x": [2.0], "e": [[1.0, 0.0]]})
    names = ["intercept", "land=(missing)", "title:free", "land=(missing) & title:free", "x", "x", "e[0]"]
    assert model.decision_function(row)[0] == pytest.approx(sum(weights[name] for name in names))
    assert weights["land=DE"] > 0 > weights["land=FR"]


def test_strength_does_not_depend_on_a_columns_unit():
    x = np.random.default_rng(0).normal(size=(300, 2))
    small, large = (train(Dataset(x * unit, x.sum(1) > 0)).weights() for unit in (1, [1e6, 1]))
    assert_allclose(small["strength"], large["strength"], rtol=1e-4)


def test_sparse_indices_are_listed_for_each_class():
    labels = np.arange(90) % 3
    matrix = scipy.sparse.csr_array((np.ones(90), (np.arange(90), labels * 10)), shape=(90, 40))
    model = train(Dataset(matrix, np.array(["a", "b", "c"])[labels]), multiclass="ovr")
    rows = [row for row in model.weights().to_pylist() if row["class"] == "b"]
    assert [row["name"] for row in rows] == ["0", "10", "20", "intercept"]
    assert_allclose([row["weight"] for row in rows], [*model.coef[1, :30:10], model.intercept[1]])


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd", "asgd", "ftrl"])
def test_crowding_is_estimated_from_the_slots_in_use(optimizer):
    rng = np.random.default_rng(0)
    data = Dataset(pa.table({"k": [f"v{at}" for at in range(5000)]}), rng.random(5000) < 0.5)
    roomy = crowding(train(data, hash_bits=14, optimizer=optimizer)._fitted)
    assert roomy.features == pytest.approx(5000, rel=0.03)
    assert roomy.colliding == pytest.approx(1 - np.exp(-5000 / 2**14), rel=0.05)


def test_crowded_slots_are_reported_and_leave_numeric_columns_alone():
    x = np.random.default_rng(0).normal(size=10_000)
    table = pa.table({"k": [f"v{at % 5000}" for at in range(10_000)], "x": x})
    model = train(Dataset(table, x > 0), hash_bits=8)
    assert "100.0% colliding" in repr(model)
    assert model.evaluate(Dataset(table, x > 0)).roc_auc > 0.99


@pytest.mark.parametrize("cache", [None, False])
def test_ids_do_not_crowd_out_the_names_of_categories(tmp_path, cache):
    rng = np.random.default_rng(0)
    columns = {f"id{n}": rng.integers(0, 2**60, 300_000) for n in range(12)}
    table = pa.table({**columns, "k": rng.integers(0, 500, 300_000), "y": rng.random(300_000) < 0.5})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=3000)
    data = Dataset(tmp_path / "t.parquet", label="y", categorical=[*columns, "k"])
    model = train(data, memory="32MB", epochs=1, cache=cache)
    assert set(model._fitted.names.values()) == {f"k={at}" for at in range(500)}


def test_names_are_commonest_first_cut_if_long_and_kept_by_a_continued_model():
    model = train(Dataset(pa.table({"k": ["a"] * 3 + ["b"] * 4 + ["é" * 100]}), [0, 1] * 4))
    assert list(model._fitted.names.values()) == ["k=b", "k=a", f"k={'é' * 40}..."]
    assert {"k=a", "k=c"} < set(by_name(train(Dataset(pa.table({"k": ["c", "b"]}), [0, 1]), init=model)))
