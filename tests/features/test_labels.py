import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd import DataError, Dataset, load, train
from fastsgd.features.classes import doubt_classes

_rng = np.random.default_rng(0)
X = _rng.normal(size=(600, 3))
Y = X[:, 0] + _rng.logistic(size=600) > 0


def csv(path, labels):
    path.write_text(
        "a,b,c,y\n" + "".join(f"{a},{b},{c},{y}\n" for (a, b, c), y in zip(X, labels, strict=True))
    )
    return path


@pytest.fixture(scope="module")
def model():
    return train(Dataset(X, Y))


@pytest.mark.parametrize("classes", [[0, 1], [-1, 1], [0.0, 1.0], [False, True], ["no", "yes"], [9, 10]])
def test_every_spelling_of_two_labels_gives_the_same_model(tmp_path, model, classes):
    labels = np.array(classes)[Y.astype(int)]
    forms = [
        labels,
        labels.tolist(),
        pd.Series(labels, dtype="category"),
        pa.array(labels).dictionary_encode(),
    ]
    for data in (*(Dataset(X, form) for form in forms), Dataset(csv(tmp_path / "t.csv", labels), label="y")):
        train(data).save(tmp_path / "m")
        other = load(tmp_path / "m")
        assert_array_equal(other.coef, model.coef)
        assert repr(other.classes) == repr(classes)
        assert_array_equal(other.predict(X) == classes[1], model.predict(X))


def test_positive_picks_the_class_and_pools_the_rest(model):
    labels = np.where(Y, "b", np.where(X[:, 1] > 0, "a", "c"))
    pooled = train(Dataset(X, labels, positive="b"))
    assert pooled.classes == [False, True]
    assert_array_equal(pooled.coef, model.coef)
    assert pooled.evaluate(Dataset(X, labels)).confusion == model.evaluate(Dataset(X, Y)).confusion
    flipped = train(Dataset(X, Y.astype(int), positive=0))
    assert flipped.classes == [1, 0]
    assert_allclose(flipped.coef, -model.coef, rtol=1e-4)


def test_an_unknown_label_needs_positive_again(model):
    labels = np.where(Y, "yes", "no")
    with pytest.raises(DataError, match=r'row 1.*"(yes|no)" is not one that the model knows.*positive'):
        model.evaluate(Dataset(X, labels))
    assert (
        model.evaluate(Dataset(X, labels, positive="yes")).confusion
        == model.evaluate(Dataset(X, Y)).confusion
    )
    with pytest.raises(DataError, match='no label "ja"'):
        model.evaluate(Dataset(X, labels, positive="ja"))


def test_a_word_among_numeric_labels_is_a_class_once_the_column_is_categorical(tmp_path):
    path = csv(tmp_path / "t.csv", [*Y[:-1].astype(int), "maybe"])
    with pytest.raises(DataError, match=r'line 601.*categorical=\["y"\]'):
        train(Dataset(path, label="y"), multiclass="ovr")
    assert train(Dataset(path, label="y", categorical="y"), multiclass="ovr").classes == ["0", "1", "maybe"]


def test_a_label_may_change_type_between_files(tmp_path):
    model = train(Dataset(csv(tmp_path / "t.csv", Y.astype(int)), label="y"))
    for labels in (Y, Y.astype(float), Y.astype(int).astype(str)):
        assert model.evaluate(Dataset(X, labels)).confusion == model.evaluate(tmp_path / "t.csv").confusion


@pytest.mark.parametrize("labels", [[0, 1, None], [True, False, None], ["a", "b", None], ["a", "b", ""]])
def test_a_missing_label_names_its_row(labels):
    with pytest.raises(DataError, match=r"row 3.*missing"):
        train(Dataset(X, labels * 200))


def test_empty_chunks_weightless_rows_and_the_weights_scale_change_nothing():
    weights = np.random.default_rng(1).uniform(0.5, 2, 600)
    exact = {"batch_size": "full", "epochs": 30}
    expected = train(Dataset(X, Y, weight=weights), **exact)
    chunks = [(X[:0], Y[:0], weights[:0]), (X, Y, weights * 1e-6), (X[:0], Y[:0], weights[:0])]
    assert_allclose(train(Dataset(iter(chunks)), **exact).coef, expected.coef, atol=1e-5)
    chunks.insert(1, (X[:200] * 100 + 50, ~Y[:200], np.zeros(200)))
    assert_allclose(train(Dataset(iter(chunks)), **exact).coef, expected.coef, atol=1e-4)


def test_many_labels_are_told_from_ids_and_quantities():
    rng = np.random.default_rng(5)
    ranks = rng.zipf(1.2, 400_000)
    ranks = ranks[ranks <= 20_000]
    cases = {
        "even classes": (rng.integers(20_000, size=100_000), False),
        "classes numbered by size": (ranks, False),
        "classes with arbitrary numbers": (rng.choice(10**7, 20_001, replace=False)[ranks], False),
        "ids": (rng.permutation(5000), True),
        "prices": (rng.lognormal(6.5, 0.8, 100_000).astype(int), True),
        "heights": (rng.normal(17_000, 900, 50_000).astype(int), True),
    }
    for name, (labels, doubted) in cases.items():
        values, counts = np.unique(labels, return_counts=True)
        assert (doubt_classes(values.tolist(), counts) is not None) == doubted, name
