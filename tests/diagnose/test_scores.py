import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from fastsgd import DataError, Dataset
from fastsgd.app.score_files import measure
from fastsgd.core.resources import Resources

RESOURCES = Resources.resolve("32MB")


@pytest.mark.parametrize("name", ["csv", "parquet", "npy", "libsvm", "vw"])
def test_every_format_matches_scikit_learn(tmp_path, name):
    rng, path = np.random.default_rng(0), tmp_path / name
    p, weights = rng.random(2000).round(2).clip(0, 0.99), rng.integers(1, 5, 2000)
    y = (rng.random(2000) < p).astype(int)
    rows = list(zip(y, p, weights, strict=True))
    column, options = "p", {"label": "y", "weight": "w"}
    if name == "csv":
        path.write_text("y,p,w\n" + "".join(f"{['no', 'yes'][a]},{b},{c}\n" for a, b, c in rows))
    elif name == "parquet":
        pq.write_table(pa.table({"y": y == 1, "p": p, "w": weights}), path)
    elif name == "npy":
        np.save(path := tmp_path / "p.npy", p)
        column, options = "c0", {"y": y, "weight": weights}
    elif name == "libsvm":
        path.write_text("".join(f"{a} 1:9 {f'2:{b}' * bool(b)}\n" for a, b, _ in rows))
        column, options, weights = "2", {}, None
    else:
        path.write_text("".join(f"{2 * a - 1} {c} | p:{b} pp:3\n" for a, b, c in rows))
        options = {}
    report = measure(Dataset(path, **options), "probability", column, RESOURCES, exact=True)
    found = report.roc_auc, report.average_precision, report.log_loss
    expected = [f(y, p, sample_weight=weights) for f in (roc_auc_score, average_precision_score, log_loss)]
    assert found == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("labels", [("b", "a"), ("a", "b"), (1, 2), (1, 0)])
def test_the_later_label_is_positive_whichever_comes_first(labels):
    rng = np.random.default_rng(0)
    y, scores, groups = (
        np.repeat(labels, [150_000, 500]),
        rng.normal(size=150_500),
        rng.integers(2, size=150_500),
    )
    data = Dataset(pa.table({"y": y, "s": scores, "g": groups}), label="y")
    report = measure(data, "logit", "s", RESOURCES, exact=True, group_by=["g"])
    assert report.roc_auc == pytest.approx(roc_auc_score(y, scores), abs=1e-12)
    assert report.groups[1].roc_auc == pytest.approx(
        roc_auc_score(y[groups == 1], scores[groups == 1]), abs=1e-12
    )


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("1,nan,1", 'column "p": the score is missing or NaN'),
        ("1,1.5,1", r'column "p": the probability 1.5 is outside \[0, 1\]'),
        ("2,0.5,1", 'column "y": the label 2 is a third class'),
        (",0.5,1", 'column "y": the label is missing'),
        ("1,0.5,-1", 'column "w": the weight is negative'),
    ],
)
def test_a_bad_row_is_named(tmp_path, line, said):
    (tmp_path / "s.csv").write_text(f"y,p,w\n0,0.1,1\n1,0.9,1\n{line}\n")
    with pytest.raises(DataError, match=f"s.csv, line 4, {said}"):
        measure(Dataset(tmp_path / "s.csv", label="y", weight="w"), "probability", "p", RESOURCES)


def test_bad_rows_can_be_skipped_and_other_labels_pooled():
    table = pa.table({"y": ["a", "b", "c", "a", None], "s": ["0.9", "0.2", "0.7", "high", "0.1"]})
    report = measure(Dataset(table, label="y", positive="a", on_bad_row="skip"), "score", "s", RESOURCES, 0.5)
    assert report.to_dict()["confusion"] == {"tp": 1, "fp": 1, "fn": 0, "tn": 1}
    assert report.to_dict()["counts"] == {"skipped_rows": 2}


def test_one_class_gives_undefined_areas():
    report = measure(Dataset(pa.table({"y": [0, 0], "s": [-1.0, 1.0]}), label="y"), "logit", "s", RESOURCES)
    assert (report.confusion.tn, report.confusion.fp) == (1, 1)
    assert np.isnan(report.roc_auc)


def test_a_feature_that_never_occurs_is_refused(tmp_path):
    (tmp_path / "s").write_text("0 1:0.2\n1 1:0.7\n")
    with pytest.raises(DataError, match='no feature "5"'):
        measure(Dataset(tmp_path / "s"), "score", "5", RESOURCES)
