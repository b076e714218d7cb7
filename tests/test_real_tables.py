"""Public files, through the public interface."""

import json
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fastsgd import DataError, Dataset, train


def expected(real_data, kind):
    folder = real_data / "formats"
    return [
        (folder / kind / name, facts)
        for name, facts in json.loads((folder / "expected.json").read_text())[kind].items()
    ]


@pytest.mark.filterwarnings("ignore:The model is worse than a constant")  # The labels are made up.
def test_every_column_of_parquets_own_files_is_learned_from(real_data):
    for path, facts in expected(real_data, "parquet"):
        labels = np.arange(facts["rows"]) % 2
        nested = [c for c in facts["columns"] if c["type"].startswith(("struct", "map", "list"))]
        refused = [
            c["name"]
            for c in nested
            if not c["type"].startswith(("list<item: string", "list<element: string"))
        ]
        for name in refused:
            with pytest.raises(DataError, match=f'column "{name}"'):
                train(Dataset(path, labels, features=[name]))
        if len(refused) == facts["n_columns"]:
            continue
        table = pq.read_table(path).drop_columns(refused)
        copies = 1 if facts["rows"] > 1 else 2
        model = train(
            Dataset([path] * copies, np.arange(facts["rows"] * copies) % 2, ignore=refused), epochs=1
        )
        out = pa.Table.from_batches(list(model.predict_batches(path, keep=table.schema.names)))
        assert out.num_rows == facts["rows"], path
        assert out["margin"].to_pylist() == model.decision_function(table).tolist(), path
        # The training mean stands in for a missing value, so it shows what was read.
        means = dict(zip(model._fitted.features.dense_names, model._fitted.scaling.fill, strict=True))
        for column in facts["columns"]:
            if column["name"] not in refused:
                assert out[column["name"]].null_count == column["nulls"], path
            if "finite_sum" in column:
                total = means[column["name"]] * (facts["rows"] - column["nulls"] - column["nans"])
                assert total == pytest.approx(column["finite_sum"], rel=1e-6, abs=1e-6), (path, column)


def test_svmlight_files_are_learned_from_or_refused_with_the_line(real_data):
    for path, facts in expected(real_data, "svmlight"):
        if path.name == "svmlight_invalid_order.txt":  # Its one row is read, in any order of indices.
            with pytest.raises(DataError, match="only one class"):
                train(path)
            continue
        if "error" in facts or isinstance(facts["labels"][0], list):
            with pytest.raises(DataError, match=rf"{path.name}, line \d"):
                train(path, multiclass="ovr")
            continue
        model = train(path, multiclass="ovr")
        assert model.classes == sorted(set(facts["labels"]))
        assert model.evaluate(path).rows == facts["rows"]


def test_vw_files_are_scored_and_those_with_classes_are_learned_from(real_data):
    general = train(real_data / "formats/vw/0001_25.dat")
    for path, facts in expected(real_data, "vw"):
        out = pa.Table.from_batches(list(general.predict_batches(path, keep="tag")))
        assert [tag or "" for tag in out["tag"].to_pylist()] == facts["tags"], path
        labels = set(facts["labels"])
        continuous = len(labels) > 2 and any(isinstance(label, float) and label % 1 for label in labels)
        if continuous or labels & {"", None} or len(labels) < 2:
            with pytest.raises(DataError, match=r"continuous|label is missing|one class"):
                train(path, multiclass="ovr")
            continue
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*constant")
            model = train(path, multiclass="ovr")
        assert len(model.classes) == len(labels), path
        assert model.evaluate(path).rows == facts["rows"], path


def test_adults_test_labels_are_named_and_positive_settles_them(real_data):
    model, test = train(Dataset(real_data / "adult/adult.data", label=-1)), real_data / "adult/adult.test"
    with pytest.raises(DataError, match=r'adult.test, line 2, column "c14": the label "<=50K\." .*positive'):
        model.evaluate(test)
    report = model.evaluate(Dataset(test, positive=">50K."))
    assert (report.rows, report.confusion.tp + report.confusion.fn) == (
        16_281,
        test.read_text().count(">50K."),
    )
    assert report.roc_auc > 0.9


def test_criteos_hexadecimal_ids_are_categories(real_data):
    model = train(Dataset(real_data / "criteo/train.csv", label="Label", ignore="Id"))
    assert len(model.coef) == 13
    assert "26 categorical" in repr(model)


def test_every_text_message_is_a_row(real_data):
    model, test = (
        train(Dataset(real_data / "sms_spam/train.tsv", label=0, text=1)),
        real_data / "sms_spam/test.tsv",
    )
    assert model.evaluate(test).rows == len(test.read_bytes().splitlines())
