import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy import stats

import fastsgd
from fastsgd import DataError, Dataset, compare


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 4000))
    noisy = 2 * x - z + rng.logistic(size=4000)
    labels = {"y": np.where(noisy > 1, "yes", "no"), "other": np.where(z > 0, "yes", "no"), "bit": noisy > 1}
    return pa.table({"x": x, "z": z, "w": rng.random(4000), "three": np.digitize(noisy, [-1, 1]), **labels})


def trained(table, features, label="y", weight=None, **settings):
    return fastsgd.train(
        Dataset(table, label=label, weight=weight, features=list(features)), epochs=2, **settings
    )


@pytest.fixture(scope="module")
def models(table):
    return {"<x>": trained(table, "x"), "both": trained(table, "xz").with_threshold(probability=0.3)}


def test_each_report_is_the_models_own(table, models, tmp_path):
    found = compare(models, table)
    for name, model in models.items():
        assert found.reports[name].to_dict() == model.evaluate(table).to_dict()
    y = table["y"].to_numpy()
    old, new = (1.0 * (model.predict(table) == y) for model in models.values())
    expected = stats.norm.interval(0.95, (new - old).mean(), stats.sem(new - old))
    assert found.difference("both", "accuracy")[1:] == pytest.approx(expected)
    found.to_html(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "both is better than &lt;x&gt;, beyond chance" in page
    assert "(probability 0.3)" in page
    assert (page.count("<svg"), "<x>" in page) == (3, False)


def test_a_row_that_one_model_skips_is_left_out_for_all(table, models, tmp_path):
    many = pa.concat_tables([table] * 20)
    bad = np.arange(len(many)) % 7 == 3
    pyarrow.csv.write_csv(many.set_column(1, "z", [np.where(bad, np.inf, many["z"])]), tmp_path / "bad.csv")
    found = compare(models, Dataset(tmp_path / "bad.csv", on_bad_row="skip"), memory="32MB")
    expected = compare(models, many.filter(~bad))
    assert found.reports["<x>"].rows == (~bad).sum()
    assert found.difference("both", "roc_auc") == pytest.approx(expected.difference("both", "roc_auc"))
    assert f"{bad.sum():,} rows that some model could not score" in repr(found)


def test_more_than_two_classes_are_compared_too(table):
    models = {
        kind: trained(table, columns, "three", multiclass=kind)
        for kind, columns in [("ovr", "x"), ("softmax", "xz")]
    }
    found, y = compare(models, table), table["three"].to_numpy()
    old, new = (-np.log(model.predict_proba(table)[np.arange(len(y)), y]) for model in models.values())
    expected = stats.norm.interval(0.95, (new - old).mean(), stats.sem(new - old))
    assert found.difference("softmax", "log_loss")[1:] == pytest.approx(expected)

    # The macro AUC's error, by a bootstrap within each class.
    def macro(probabilities, rows):
        ranks = stats.rankdata(probabilities[rows], axis=0)
        return np.mean([ranks[y[rows] == at, at].mean() / (y != at).sum() for at in range(3)])

    margins, probabilities = models["ovr"].decision_function(table), models["softmax"].predict_proba(table)
    rng, members = np.random.default_rng(0), [np.flatnonzero(y == at) for at in range(3)]
    samples = (np.concatenate([rng.choice(each, len(each)) for each in members]) for _ in range(300))
    error = np.std([macro(probabilities, rows) - macro(margins, rows) for rows in samples])
    estimate, _, high = found.difference("softmax", "roc_auc")
    assert estimate == pytest.approx(macro(probabilities, slice(None)) - macro(margins, slice(None)))
    assert (high - estimate) / 1.96 == pytest.approx(error, rel=0.12)
    assert "softmax is better than ovr" in found._repr_html_()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "bit"}, r'"new" has the labels False, True.*"both" has the labels "no", "yes"'),
        (
            {"label": "other"},
            r'different labels: "both" takes them from "y", and "new" takes them from "other"',
        ),
        ({"weight": "w"}, r'different weights: "both" takes them from no column.*weight='),
    ],
)
def test_models_that_answer_different_questions_are_refused(table, models, options, message):
    with pytest.raises(DataError, match=message):
        compare({"both": models["both"], "new": trained(table, "x", **options)}, table)


def test_data_that_a_model_cannot_score_names_the_model(table, models):
    with pytest.raises(DataError, match=r'model "both" cannot.*no column "z"'):
        compare(models, table.drop_columns("z"))
    with pytest.raises(DataError, match="only once"):
        compare(models, table.to_reader())
    with pytest.raises(DataError, match="no rows"):
        compare(models, table.slice(0, 0))
    with pytest.raises(fastsgd.SettingError, match="two or more models by name"):
        compare(list(models.values()), table)
