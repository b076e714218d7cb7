"""Many classes on embeddings: how they are stored, odd classes, and more of them than memory holds."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.special import log_softmax
from sklearn.linear_model import LogisticRegression

from fastsgd import DataError, Dataset, FastSGDError, SGDClassifier, load, train
from tests.training.truths import excess, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


def embed(labels, width, spread, seed=0):
    """Rows around their class's centre, and their true margins where the classes are equally common."""
    centres = np.random.default_rng(99).normal(0, spread, (labels.max() + 1, width))
    X = centres[labels] + np.random.default_rng(seed).normal(size=(len(labels), width))
    return X.astype(np.float32), X @ centres.T - (centres**2).sum(axis=1) / 2


def as_table(X, labels):
    return pa.table({"vector": pa.FixedSizeListArray.from_arrays(X.ravel(), X.shape[1]), "y": labels})


def test_more_than_a_thousand_classes_sorted_in_a_file_are_learned_ranked_and_reported(tmp_path):
    labels, new_labels = np.repeat(np.arange(1100), 6), np.arange(1100)
    names = spell("sku-", 10_000 + new_labels)
    pq.write_table(
        as_table(embed(labels, 16, 2.0)[0], names[labels]), tmp_path / "a.parquet", row_group_size=600
    )
    train(Dataset(tmp_path / "a.parquet", label="y"), multiclass="softmax").save(tmp_path / "model.fsgd")
    model, new = load(tmp_path / "model.fsgd"), as_table(embed(new_labels, 16, 2.0, seed=1)[0], names)
    assert list(model.classes) == names.tolist()

    logs, report = log_softmax(model.decision_function(new), axis=1), model.evaluate(new)
    ranks = (logs > logs.diagonal()[:, None]).sum(axis=1)
    assert report.accuracy == pytest.approx(np.mean(ranks == 0))
    assert report.top_k_accuracy(4) == pytest.approx(np.mean(ranks < 4))
    assert report.log_loss == pytest.approx(-logs.diagonal().mean(), rel=1e-5)
    assert report.accuracy > 0.9
    assert report.log_loss < 0.6
    assert max(len(str(own).splitlines()) for own in (report, model)) < 80
    best = pa.table(model.predict_batches(new, top_k=2))
    assert best["prediction_2"].to_pylist() == names[np.argsort(-logs)[:, 1]].tolist()


@pytest.mark.parametrize(
    ("kind", "form"), [("int8", "npy"), ("float16", "npy"), ("int8", "arrow"), ("float16", "parquet")]
)
def test_narrow_numbers_give_the_model_of_their_values(kind, form, tmp_path):
    labels = np.arange(1500) % 9
    X = (embed(labels, 20, 0.5)[0] * (25 if kind == "int8" else 1)).clip(-128, 127).astype(kind)
    np.save(tmp_path / "a.npy", X)
    pq.write_table(table := as_table(X, labels), tmp_path / "a.parquet")
    with pa.ipc.new_file(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=400)
    source = tmp_path / f"a.{form}"
    data = Dataset(source, labels) if form == "npy" else Dataset(source, label="y")
    model = train(data, multiclass="softmax", alpha=0.01, tol=1e-7)
    values = X.astype(np.float64)
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    exact = LogisticRegression(C=1 / (0.01 * 1500), tol=1e-8).fit(standard, labels)
    np.testing.assert_allclose(model.predict_proba(source), exact.predict_proba(standard), atol=0.003)
    margins = model.decision_function(source)
    assert margins.dtype == np.float64
    np.testing.assert_allclose(margins, values @ model.coef.T + model.intercept, atol=1e-9)


@pytest.mark.parametrize("multiclass", ["softmax", "ovr"])
def test_classes_of_one_row_cost_the_others_next_to_nothing(multiclass):
    common, new_labels = np.arange(3000) % 10, np.arange(2000) % 10
    labels = np.append(common, np.arange(10, 35))
    X, (new, truth) = embed(labels, 12, 0.7)[0], embed(new_labels, 12, 0.7, seed=1)
    with_rare, without = (
        train(Dataset(X[:rows], spell("c", 100 + labels[:rows])), multiclass=multiclass).predict_proba(new)
        for rows in (None, 3000)
    )
    assert with_rare.shape == (2000, 35)
    assert 0 < with_rare[:, 10:].sum(axis=1).mean() < 3 * 25 / 3025
    assert excess(truth, np.log(with_rare[:, :10])) < excess(truth, np.log(without)) + 1


@pytest.mark.parametrize(("multiclass", "settings"), [("softmax", {}), ("ovr", {"epochs": 1})], ids=str)
def test_rows_sorted_by_class_beyond_memory_train_as_well_as_shuffled(multiclass, settings, tmp_path):
    labels = np.repeat(np.arange(8), 15_000)
    table = as_table(embed(labels, 64, 0.25)[0], labels)
    new, truth = embed(np.arange(3000) % 8, 64, 0.25, seed=1)
    pq.write_table(
        table, tmp_path / "a.parquet", row_group_size=10_000, use_dictionary=False, compression=None
    )
    model = train(
        Dataset(tmp_path / "a.parquet", label="y"), multiclass=multiclass, memory="32MB", **settings
    )
    assert model.plan["route"] != "memory"
    shuffled = table.take(np.random.default_rng(0).permutation(len(table)))
    best = train(Dataset(shuffled, label="y"), multiclass=multiclass, **settings)
    found, expected = (excess(truth, np.log(own.predict_proba(new))) for own in (model, best))
    assert found < expected + 1


def test_weights_beyond_memory_are_refused_before_training_with_a_budget_that_will_do():
    labels, records = np.arange(600) % 300, []
    data = Dataset(embed(labels, 2500, 0.5)[0], spell("c", labels))
    settings = {"multiclass": "softmax", "epochs": 1, "alpha": 1e-3, "callback": records.append}
    with pytest.raises(DataError, match="would do") as refusal:
        train(data, memory="32MB", **settings)
    assert not records
    memory = re.search(r'memory="([\w.]+)"', str(refusal.value))[1]
    assert train(data, memory=memory, **settings).evaluate(data).accuracy > 0.9


@pytest.mark.parametrize(
    "make",
    [
        lambda rng: spell("order-", rng.permutation(3000)),
        lambda rng: rng.gamma(4, 900, 3000).astype(int),
        lambda rng: rng.normal(20, 3, 3000).round(2),
    ],
    ids=["ids", "cents", "temperatures"],
)
def test_a_label_that_is_an_id_or_a_quantity_is_refused(make):
    rng = np.random.default_rng(0)
    X, labels = rng.normal(size=(3000, 2)), make(rng)
    with pytest.raises(DataError, match="label"):
        train(Dataset(X, labels), multiclass="softmax")
    with pytest.raises((FastSGDError, ValueError), match="label"):
        SGDClassifier().fit(X, labels)


def test_more_classes_than_the_limit_are_refused():
    labels = spell("c", np.arange(4 * 25_001) % 25_001)
    with pytest.raises(DataError, match="25,000"):
        train(Dataset(np.ones((len(labels), 1)), labels), multiclass="softmax")


def test_wide_rows_of_many_classes_reach_the_exact_optimum():
    labels = np.arange(1500) % 10
    X, _ = embed(labels, 160, 0.15)
    model = train(Dataset(X, labels), multiclass="softmax", alpha=1e-2, scale=False, tol=1e-8)
    exact = LogisticRegression(C=1 / (1e-2 * len(X)), tol=1e-10, max_iter=2000).fit(X.astype(float), labels)
    np.testing.assert_allclose(model.coef, exact.coef_, atol=2e-4)
