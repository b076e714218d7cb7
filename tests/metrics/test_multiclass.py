import json
import pickle

import numpy as np
import pytest
from scipy.special import expit, logit, softmax
from sklearn import metrics as sk

from fastsgd.core.errors import DataError
from fastsgd.metrics import Confusion, MulticlassMetrics

CLASSES = ["a", "b", "c", "d"]


def sample(rows, classes=4):
    rng = np.random.default_rng(0)
    y = rng.integers(0, classes, rows)
    return y, rng.normal(size=(rows, classes)) + np.eye(classes)[y], rng.random(rows)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("budget", "exact"), [(10**8, False), (10**6, True)])
def test_merged_shards_equal_scikit_learn(weighted, budget, exact):
    y, margins, w = sample(30_000)
    shards = [MulticlassMetrics(CLASSES, "logit", budget, exact=exact) for _ in range(2)]
    for shard, rows in zip(shards, (slice(100), slice(100, None)), strict=True):
        shard.update(y[rows], margins[rows], w[rows] if weighted else None)
    report = pickle.loads(pickle.dumps(shards[0])).merge(shards[1]).result()
    predicted, weights = margins.argmax(axis=1), {"sample_weight": w if weighted else None}
    assert report.rows == len(y)
    assert report.confusion.dtype.kind == ("f" if weighted else "i")
    np.testing.assert_allclose(report.confusion, sk.confusion_matrix(y, predicted, **weights), rtol=1e-12)
    assert report.accuracy == pytest.approx(sk.accuracy_score(y, predicted, **weights), abs=1e-12)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(y, predicted, **weights)
    expected = {
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "roc_auc": sk.roc_auc_score(np.eye(4)[y], margins, average=None, **weights),
        "average_precision": sk.average_precision_score(np.eye(4)[y], margins, average=None, **weights),
    }
    for name, values in expected.items():
        assert [getattr(report.per_class[c], name) for c in CLASSES] == pytest.approx(values, abs=1e-12)
        assert report.macro[name] == getattr(report.macro, name) == pytest.approx(values.mean(), abs=1e-12)


def test_a_class_that_is_never_seen_is_left_out_of_the_macro_average_and_named():
    metrics = MulticlassMetrics(np.array([3, 5, 7]), "logit", 10**7)
    assert metrics.result().to_dict()["undefined"]["accuracy"] == "there are no rows"
    metrics.update([0, 1, 1], [[2, 1, 0], [0, 2, 1], [1, 1, 0]])
    report = metrics.result()
    assert report.per_class[3].confusion == Confusion(tp=1, fp=1, fn=0, tn=1)
    assert report.macro.recall == 0.75
    values = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    assert values["per_class"]["7"]["recall"] is None
    assert "never occur: 7." in repr(report)


@pytest.mark.parametrize(("kind", "scale"), [("softmax", 2), ("logit", 1), ("score", 1e-6)])
def test_very_many_classes_are_ranked_within_their_bounds(kind, scale):
    y, margins, w = sample(3000, 120)
    margins *= scale
    margins[2000:] *= 3  # The bins must widen.
    shards = [MulticlassMetrics(range(120), kind, 10**8) for _ in range(3)]
    shards[0].update(y[:1000], margins[:1000], w[:1000])
    early = shards[0].result()
    before = early.per_class[0].to_dict()
    shards[0].update(y[1000:2000], margins[1000:2000], w[1000:2000])
    shards[1].update(y[2000:], margins[2000:], w[2000:])
    report = pickle.loads(pickle.dumps(shards[2].merge(shards[0]).merge(shards[1]).result()))
    assert early.per_class[0].to_dict() == before
    ranked = logit(softmax(margins, axis=1)) if kind == "softmax" else margins
    for at in 0, 57, 119:
        own = report.per_class[at]
        auc = sk.roc_auc_score(y == at, ranked[:, at], sample_weight=w)
        precision = sk.average_precision_score(y == at, ranked[:, at], sample_weight=w)
        assert own.roc_auc_bounds[0] <= auc <= own.roc_auc_bounds[1] < own.roc_auc_bounds[0] + 3e-3
        assert own.average_precision_bounds[0] <= precision <= own.average_precision_bounds[1]
        if kind != "score":
            assert own.log_loss == pytest.approx(sk.log_loss(y == at, expit(ranked[:, at]), sample_weight=w))
    np.testing.assert_allclose(
        report.confusion, sk.confusion_matrix(y, margins.argmax(axis=1), sample_weight=w)
    )
    for k in 1, 4, 10:
        assert report.top_k_accuracy(k) == pytest.approx(
            sk.top_k_accuracy_score(y, margins, k=k, sample_weight=w)
        )


@pytest.mark.parametrize("kind", ["softmax", "logit"])
def test_the_log_loss_of_extreme_margins_is_finite_and_right(kind):
    metrics = MulticlassMetrics("abc", kind, 10**7)
    metrics.update([1, 0], [[-1000, -3000, -4000], [-1000, -3000, -4000]])
    assert metrics.result().log_loss == pytest.approx(1000)


def test_the_report_of_thousands_of_classes_is_small():
    y, margins, _ = sample(300, 3000)
    metrics = MulticlassMetrics(range(3000), "softmax", 16 * 10**6)
    metrics.update(y, margins)
    report = metrics.result()
    assert len(json.dumps(report.to_dict())) < 60_000
    assert "the worst 30 of 3,000" in repr(report)
    assert len(repr(report).splitlines()) < 70


def test_rare_mistakes_give_way_and_the_report_says_so():
    y, margins, _ = sample(2000, 50)
    margins[y == 7, 9] = 99
    metrics = MulticlassMetrics(range(50), "score", 10**7)
    metrics._most_pairs = 100
    metrics.update(y, margins)
    report = metrics.result()
    assert report.accuracy == np.mean(margins.argmax(axis=1) == y)
    assert report.to_dict()["commonest_confusions"][0] == {"actual": 7, "predicted": 9, "mass": sum(y == 7)}
    assert "lower bound" in repr(report)
    with pytest.raises(DataError, match="commonest"):
        _ = report.confusion


def test_many_classes_show_their_commonest_mistakes():
    y, margins, _ = sample(2000, 50)
    margins[y == 7, 9] = 99
    metrics = MulticlassMetrics(range(50), "logit", 10**8)
    metrics.update(y, margins)
    assert "Commonest mistakes\n  7 predicted as 9" in repr(metrics.result())


@pytest.mark.parametrize(
    ("y", "margins", "message"),
    [
        ([0, 4], np.zeros((2, 4)), r"class_index\[1\] is 4"),
        ([0, 1.5], np.zeros((2, 4)), "whole number"),
        ([0, 1], np.zeros((2, 3)), "each of 4 classes"),
        ([0], np.zeros((2, 4)), "margins has 2"),
        ([0, 1], [[0, 0, 0, 0], [0, 0, 0, np.nan]], r"margins\[1, 3\] is nan"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(y, margins, message):
    metrics = MulticlassMetrics(CLASSES, "logit", 10**7)
    metrics.update(*sample(20))
    before = metrics.result().to_dict()
    with pytest.raises(DataError, match=message):
        metrics.update(y, margins)
    assert metrics.result().to_dict() == before


def test_accumulators_of_other_classes_do_not_merge():
    with pytest.raises(DataError, match="differ in classes"):
        MulticlassMetrics(CLASSES, "logit", 10**7).merge(MulticlassMetrics(CLASSES[::-1], "logit", 10**7))
