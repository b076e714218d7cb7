"""Default settings against the best linear model, on public data sets. Each figure is a median of five seeds."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.datasets import load_svmlight_file

import fastsgd
from bench.quality import measure
from fastsgd import Dataset


@pytest.fixture(scope="module")
def reference(real_data):
    return json.loads((real_data / "reference.json").read_text())


def excess_loss(known, train, test, **options):
    losses = [fastsgd.train(train, seed=seed, **options).evaluate(test).log_loss for seed in range(5)]
    excess = (np.median(losses) - known["best_log_loss"]) / (
        known["constant_log_loss"] - known["best_log_loss"]
    )
    print(f"excess loss {excess:.2%}")
    return excess


@pytest.mark.parametrize("threads", [1, 16])
def test_a9a(real_data, reference, threads):
    assert (
        excess_loss(reference["a9a"], real_data / "a9a/a9a", real_data / "a9a/a9a.t", threads=threads) <= 0.02
    )


@pytest.mark.parametrize("threads", [1, 16])
@pytest.mark.parametrize("form", ["npy", "parquet"])
def test_higgs(real_data, reference, tmp_path, form, threads):
    def saved(split):
        values, path = np.loadtxt(real_data / f"higgs/binary.{split}"), tmp_path / f"{split}.{form}"
        if form == "parquet":
            pq.write_table(pa.table({f"x{at}": column for at, column in enumerate(values.T)}), path)
            return Dataset(path, label="x0")
        np.save(path, values[:, 1:].astype(np.float32))
        return Dataset(path, values[:, 0])

    assert excess_loss(reference["higgs"], saved("train"), saved("test"), threads=threads) <= 0.02


def test_a9a_reaches_the_exact_optimum(real_data, reference):
    model = fastsgd.train(real_data / "a9a/a9a", scale=False, alpha=1e-4, epochs=20)
    X, y = load_svmlight_file(real_data / "a9a/a9a", zero_based=True)
    objective = (
        np.logaddexp(0, -y * (X @ model.coef + model.intercept)).mean() + 0.5e-4 * model.coef @ model.coef
    )
    assert 1 - 1e-6 <= objective / reference["a9a"]["objective_at_alpha_1e-4"] <= 1.002


@pytest.mark.parametrize(
    ("name", "roles", "test_roles", "limit"),
    [
        ("adult", {"label": -1}, {"positive": ">50K."}, 0.02),
        ("sms_spam", {"label": 0, "text": 1}, {}, 0.03),
        ("rcv1", {}, {}, 0.03),
        ("criteo", {"label": "Label", "ignore": "Id"}, {}, 0.25),
    ],
)
def test_raw_files_need_no_option_but_their_roles(real_data, reference, name, roles, test_roles, limit):
    known = reference[name]
    train, test = (real_data / name / known[split] for split in ("train", "test"))
    assert excess_loss(known, Dataset(train, **roles), Dataset(test, **test_roles)) <= limit


@pytest.mark.parametrize(("curves", "within"), [(False, 13), (True, 12)])
@pytest.mark.slow
def test_real_tables_of_two_classes(real_data, curves, within):
    tables = json.loads((real_data / "tables" / "index.json").read_text())
    found = [
        measure(real_data / "tables" / name, known, curves)[0]
        for name, known in tables.items()
        if known["classes"] == 2
    ]
    assert np.median(found) <= 0.005
    assert np.count_nonzero(np.array(found) <= 0.03) >= within
    assert curves or max(found) <= 0.15


@pytest.mark.parametrize("name", ["mnist5k", "nsl_kdd5", "segment"])
def test_real_tables_of_many_classes(real_data, name):
    """The heavy tails and rare classes of nsl_kdd5 make the fits that check its prior slow to converge."""
    known = json.loads((real_data / "tables" / "index.json").read_text())[name]
    assert measure(real_data / "tables" / name, known, curves=False)[0] <= 0.005


def test_softmax_on_letter(real_data):
    train, test = (Dataset(real_data / "letter" / name, label=0) for name in ("train.csv", "test.csv"))
    accuracy = fastsgd.train(train, multiclass="softmax").evaluate(test).accuracy
    print(f"accuracy {accuracy:.4f}")
    assert accuracy >= 0.77
