"""Choosing rows and classes from a model's predictions, and reports on many classes."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

from fastsgd import DataError, Dataset, FastSGDWarning, SettingError, load, train
from fastsgd.model.scoring import Scoring
from fastsgd.stream.reading.budget import Budget

ANIMALS = np.array(["ant", "bee", "cat", "dog", "eel"])


@pytest.fixture(scope="module")
def table():
    """Eels are too rare ever to be the likeliest."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 2))
    margins = np.column_stack([X, -X, np.full(len(X), -2)]) + rng.gumbel(size=(len(X), 5))
    return pa.table(
        {"id": np.arange(len(X)), "u": X[:, 0], "v": X[:, 1], "y": ANIMALS[margins.argmax(axis=1)]}
    )


@pytest.fixture(scope="module")
def model(table):
    return train(Dataset(table, label="y", ignore="id"), multiclass="softmax")


@pytest.fixture(scope="module")
def binary(table):
    return train(Dataset(table, label="y", ignore="id", positive="ant"))


def test_the_likeliest_classes_of_the_surest_rows(model, table):
    scores = pa.table(model.predict_batches(table, keep="*", top_k=2, min_probability=0.5))
    probabilities = model.predict_proba(table)
    sure = probabilities.max(axis=1) >= 0.5
    assert scores.select(table.column_names) == table.filter(sure)
    assert scores.column_names[4:] == ["prediction", "probability", "prediction_2", "probability_2"]
    assert scores["prediction_2"].to_pylist() == ANIMALS[probabilities[sure].argsort()[:, -2]].tolist()
    assert scores["probability_2"].to_pylist() == np.sort(probabilities[sure])[:, -2].tolist()


def test_two_classes_are_filtered_by_the_positive_one_and_bad_rows_are_left_out(binary, table):
    broken = table.set_column(1, "u", pa.array([np.inf, *table["u"].to_numpy()[1:]]))
    with pytest.warns(FastSGDWarning, match="1 bad row"):
        scores = pa.table(
            binary.predict_batches(Dataset(broken, on_bad_row="skip"), keep="id", min_probability=0.4)
        )
    expected = 1 + np.flatnonzero(binary.predict_proba(table)[1:, 1] >= 0.4)
    assert scores["id"].to_pylist() == expected.tolist()


def test_earlier_scores_are_replaced_only_when_asked(binary, model, table):
    scored = pa.table(model.predict_batches(table, keep="*", top_k=1))
    with pytest.raises(SettingError, match=r'"prediction", "probability".*ignore'):
        binary.predict_batches(scored, keep="*")
    again = binary.predict_batches(Dataset(scored, ignore=["prediction", "probability"]), keep="*")
    assert pa.table(again) == pa.table(binary.predict_batches(table, keep="*"))


def test_a_star_keeps_a_stored_index(binary, table, tmp_path):
    table.to_pandas().set_index("id").sample(frac=1, random_state=0).to_parquet(tmp_path / "t.parquet")
    kept = pa.table(binary.predict_batches(tmp_path / "t.parquet", keep="*"))
    assert kept["id"] == pq.read_table(tmp_path / "t.parquet")["id"]


@pytest.mark.parametrize("options", [{"top_k": 0}, {"top_k": 6}, {"top_k": 1.5}, {"min_probability": 90}])
def test_impossible_choices_are_refused_before_any_reading(model, options):
    with pytest.raises(SettingError, match=next(iter(options))):
        model.predict_batches("absent.csv", **options)


def test_a_long_chunk_is_scored_in_spans_that_keep_their_rows(model, table, monkeypatch):
    broken = table.set_column(1, "u", pa.array(np.where(np.arange(1500) == 1000, np.inf, table["u"])))

    def score():
        with pytest.warns(FastSGDWarning, match="row 1,001"):
            return pa.table(model.predict_batches(Dataset(broken, on_bad_row="skip"), keep="id"))

    whole, report = score(), model.evaluate(table)
    monkeypatch.setattr(Scoring, "_plan", lambda self: (Budget.of(self.resources), 400))
    assert score() == whole
    assert model.evaluate(table).confusion.tolist() == report.confusion.tolist()


def test_classes_that_are_new_or_never_predicted_count_as_in_scikit_learn(model, table):
    labels = np.concatenate([["fox"] * 21, ["gnu"] * 10, table["y"].to_numpy()[31:]])
    report, predicted = model.evaluate(table.set_column(3, "y", pa.array(labels))), model.predict(table)
    assert "eel" not in predicted
    expected = sk.precision_recall_fscore_support(labels, predicted, average="macro", zero_division=0)
    assert [report.macro[name] for name in ("precision", "recall", "f1")] == pytest.approx(expected[:3])
    assert report.accuracy == report.top_k_accuracy(1) == np.mean(predicted == labels)
    assert report.top_k_accuracy(10) == pytest.approx(1 - 31 / 1500)
    assert report.log_loss == pytest.approx(sk.log_loss(labels[31:], model.predict_proba(table)[31:]))
    assert "31 rows are of classes that training never saw" in repr(report)


def test_labels_of_which_the_model_knows_none_are_refused(model, table):
    with pytest.raises(DataError, match="None of the labels"):
        model.evaluate(table.set_column(3, "y", pa.array(np.arange(1500) % 5)))


def test_a_report_names_its_model_and_its_data(binary, table, tmp_path):
    binary.save(tmp_path / "ants.fsgd")
    pq.write_table(table, tmp_path / "june.parquet")
    report = load(tmp_path / "ants.fsgd").evaluate(tmp_path / "june.parquet")
    for text in repr(report), report._repr_html_(), str(report.to_dict()):
        assert "ants.fsgd" in text
        assert "june.parquet" in text
