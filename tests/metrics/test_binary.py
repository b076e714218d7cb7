import copy
import json
import math
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk

from fastsgd.core.errors import DataError, SettingError
from fastsgd.metrics import BinaryMetrics, Confusion

SCORES = st.one_of(st.sampled_from([-1.0, -0.0, 0.0, 0.25, 2.0]), st.floats(-30, 30), st.floats(-1e30, 1e30))
WEIGHTS = st.one_of(st.sampled_from([0.0, 1.0, 3.0]), st.floats(1e-3, 1e3))


@st.composite
def scored_rows(draw):
    rows = draw(st.lists(st.tuples(st.booleans(), SCORES, WEIGHTS), max_size=60))
    rows += [(False, draw(SCORES), 1.0), (True, draw(SCORES), 0.5)]
    y, s, w = map(np.array, zip(*rows, strict=True))
    return y, s, w if draw(st.booleans()) else None


def accumulate(y, s, w=None, scores="logit", **options):
    metrics = BinaryMetrics(scores, **options)
    metrics.update(y, s, w)
    return metrics


def sample(rows, rate=0.3, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < rate
    return y, rng.normal(size=rows) + y


def close(value):
    return pytest.approx(value, rel=1e-12, abs=1e-12, nan_ok=True)


@given(scored_rows())
def test_metrics_equal_scikit_learns_with_ties_and_weights(rows):
    y, s, w = rows
    report, predicted, weights = accumulate(y, s, w).result(), s >= 0, {"sample_weight": w}
    c = report.confusion
    assert report.exact
    assert report.rows == len(y)
    assert [c.tn, c.fp, c.fn, c.tp] == close(sk.confusion_matrix(y, predicted, **weights).ravel())
    assert report.accuracy == close(sk.accuracy_score(y, predicted, **weights))
    expected = sk.precision_recall_fscore_support(
        y, predicted, average="binary", zero_division=np.nan, **weights
    )
    assert (report.precision, report.recall, report.f1) == close(expected[:3])
    assert report.roc_auc == close(sk.roc_auc_score(y, s, **weights))
    assert report.average_precision == close(sk.average_precision_score(y, s, **weights))
    assert report.log_loss == close(np.average(np.logaddexp(0, np.where(y, -s, s)), weights=w))
    for ours, theirs in (
        (report.roc_curve(), sk.roc_curve(y, s, drop_intermediate=False, **weights)),
        (report.pr_curve(), sk.precision_recall_curve(y, s, **weights)),
    ):
        for a, b in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-12)


@given(scored_rows(), st.integers(2, 12))
def test_bounds_hold_scikit_learns_values_past_max_bins(rows, max_bins):
    y, s, w = rows
    report = accumulate(y, s, w, max_bins=max_bins).result()
    assert report.exact == (len(np.unique(s if w is None else s[w > 0])) <= max_bins)
    assert len(report.roc_curve()[0]) <= max_bins + 1
    for (low, high), ours, theirs in (
        (report.roc_auc_bounds, report.roc_auc, sk.roc_auc_score),
        (report.average_precision_bounds, report.average_precision, sk.average_precision_score),
    ):
        assert low <= min(1.0, theirs(y, s, sample_weight=w)) <= high
        assert low <= ours <= high


@given(scored_rows(), st.integers(2, 70), st.integers(0, 60))
def test_bins_do_not_depend_on_order_chunks_or_merges(rows, max_bins, cut):
    y, s, _ = rows
    whole = accumulate(y, s, max_bins=max_bins).result()
    single = BinaryMetrics("logit", max_bins=max_bins)
    for i in reversed(range(len(y))):
        single.update(y[i], s[i])
        if i % 7 == 0:
            single.result()
    shard = pickle.loads(pickle.dumps(accumulate(y[cut:], s[cut:], max_bins=max_bins)))
    for report in (single.result(), shard.merge(accumulate(y[:cut], s[:cut], max_bins=max_bins)).result()):
        assert report.confusion == whole.confusion
        assert report.log_loss == close(whole.log_loss)
        assert report.roc_auc_bounds == whole.roc_auc_bounds
        np.testing.assert_array_equal(report.roc_curve(), whole.roc_curve())


def test_threads_and_small_batches_give_the_same_bins():
    y, s = sample(2_200_000)
    s = s.astype(np.float32)
    whole = accumulate(y, s, max_bins=5000).result()
    pieces = BinaryMetrics("logit", max_bins=5000, memory="32MB")
    for start in range(0, len(y), 20_000):
        pieces.update(y[start : start + 20_000], s[start : start + 20_000])
    np.testing.assert_array_equal(pieces.result().roc_curve(), whole.roc_curve())
    assert pieces.result().log_loss == close(whole.log_loss)
    assert whole.confusion.tp == np.count_nonzero(y & (s >= 0))


def test_rows_without_weights_count_once_among_weighted_rows():
    y, s = sample(900)
    w = np.r_[np.ones(300), np.full(300, 2.5), np.ones(300)]
    metrics = accumulate(y[:300], s[:300])
    metrics.update(y[300:600], s[300:600], w[300:600])
    metrics.update(y[600:], s[600:])
    assert metrics.result().roc_auc == close(sk.roc_auc_score(y, s, sample_weight=w))


@pytest.mark.parametrize("factor", [1e-200, 1e-6, 1e200])
def test_scaling_all_weights_changes_nothing(factor):
    y, s = sample(500)
    plain = accumulate(y, s, max_bins=64).result()
    scaled = accumulate(y, s, np.full(500, factor), max_bins=64).result()
    for name in ("roc_auc_bounds", "average_precision_bounds", "log_loss", "f1"):
        assert getattr(scaled, name) == close(getattr(plain, name))


@pytest.mark.parametrize("margin", [0.0, 1e-9, 0.88, 0.89, 5.0, 40.0, 699.0, 800.0, 1e30])
def test_log_loss_comes_from_margins(margin):
    for label, sign in ((1, 1), (1, -1), (0, 1), (0, -1)):
        expected = np.logaddexp(0, -margin * sign * (2 * label - 1))
        assert accumulate([label], [sign * margin]).result().log_loss == pytest.approx(expected, 1e-14, 0)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-6)])
def test_probabilities_are_clipped_as_in_scikit_learn(dtype, tolerance):
    y, s = sample(2000)
    y, p = np.r_[y, 0, 1, 0, 1], np.r_[expit(6 * s), 0, 0, 1, 1].astype(dtype)
    report = accumulate(y, p, scores="probability").result()
    assert report.log_loss == pytest.approx(sk.log_loss(y, p), rel=tolerance)
    assert report.accuracy == close(sk.accuracy_score(y, p >= 0.5))


def test_a_threshold_between_two_float32_values_is_not_rounded():
    score = np.float32([0.3])
    for threshold, flagged in ((float(score[0]), 1), (float(score[0]) + 1e-12, 0), (1e300, 0), (-1e300, 1)):
        assert accumulate([1], score, threshold=threshold).result().confusion.tp == flagged


@pytest.mark.parametrize(("low", "high"), [(1e-5, 1e-2), (0.5 - 1e-6, 0.5 + 1e-6), (200, 201)])
def test_clustered_scores_keep_their_ranking(low, high):
    y, s = sample(100_000)
    s = low + (high - low) * expit(s)
    report = accumulate(y, s, max_bins=2**15).result()
    assert not report.exact
    assert report.roc_auc == pytest.approx(sk.roc_auc_score(y, s), abs=1e-6)
    assert report.average_precision == pytest.approx(sk.average_precision_score(y, s), abs=1e-4)


def test_equal_scores_give_the_base_rate_in_any_order():
    y = np.arange(2000) < 4
    for labels in (y, y[::-1], np.random.default_rng(0).permutation(y)):
        report = accumulate(labels, np.full(2000, 0.7)).result()
        assert (report.average_precision, report.roc_auc) == (0.002, 0.5)


def test_counts_stay_exact_past_float32_and_32_bits():
    rows = 2**24 + 1
    metrics = accumulate(np.broadcast_to(True, rows), np.broadcast_to(np.float32(1), rows), memory="64MB")
    for _ in range(9):
        metrics.merge(metrics)
    metrics.update([1, 0], [1.0, -1.0])
    report = metrics.result()
    assert report.rows == 512 * rows + 2
    assert report.confusion == Confusion(tp=512 * rows + 1, fp=0, fn=0, tn=1)
    assert type(report.confusion.tp) is int


def test_an_undefined_metric_is_nan_with_its_reason():
    metrics = BinaryMetrics("logit")
    metrics.update([], [])
    assert metrics.result().to_dict()["undefined"]["accuracy"] == "there are no rows"
    for _ in range(9):
        metrics.update([0, 0], [-1.0, -2.0])
    early = metrics.result()
    metrics.update([0, 1], [-1.0, 3.0])
    metrics.update([0], [-4.0])
    assert metrics.result().roc_auc == 1.0
    assert math.isnan(early.roc_auc)
    assert np.isnan(early.roc_curve()[1]).all()
    values = json.loads(json.dumps(early.to_dict(), allow_nan=False))
    assert values["roc_auc"] is None
    assert values["undefined"]["roc_auc"] == "there are no positive rows"
    assert values["undefined"]["precision"] == "no row is predicted positive"
    assert "there are no positive rows" in repr(early)
    assert "ranking" in accumulate([0, 1], [1, 2], scores="score").result().to_dict()["undefined"]["log_loss"]


@pytest.mark.parametrize("max_points", [2, 3, 50, 2**20])
def test_each_threshold_of_a_merged_curve_gives_exactly_its_point(max_points):
    y, s = sample(30_000, rate=0.02)
    report = accumulate(y, s, max_bins=9000).result()
    fpr, tpr, thresholds = report.roc_curve(max_points)
    assert 2 <= len(fpr) <= max_points
    assert (fpr[0], tpr[0], fpr[-1], tpr[-1]) == (0, 0, 1, 1)
    tp, fp = (len(part) - np.sort(part).searchsorted(thresholds) for part in (s[y], s[~y]))
    np.testing.assert_array_equal([tpr, fpr], [tp / y.sum(), fp / (~y).sum()])
    precision, _, ascending = report.pr_curve(max_points)
    np.testing.assert_array_equal(ascending, thresholds[:0:-1])
    np.testing.assert_array_equal(precision[:-1], tp[:0:-1] / (tp + fp)[:0:-1])


def test_every_spelling_of_the_input_gives_the_same_report():
    y, s = sample(200)
    s = np.round(s * 8)
    expected = accumulate(y, s).result().to_dict()
    for labels, scores in (
        (y.astype(np.uint8), s.astype(np.int16)),
        (np.where(y, 1.0, -1.0), s.astype(np.float16)),
        (y.tolist(), s.tolist()),
        (pd.Series(y, dtype="boolean"), pd.Series(s, dtype=object)),
        (pa.array(y), pa.chunked_array([s[:9], s[9:]])),
        (y[:, None], np.c_[s, s].astype(">f8")[:, 1]),
    ):
        assert accumulate(labels, scores).result().to_dict() == expected


@pytest.mark.parametrize(
    ("y", "s", "w", "message"),
    [
        ([0, 1], [0.1, np.nan], None, r"y_score\[1\] is nan"),
        ([0, 1], [np.inf, 0.1], None, r"y_score\[0\] is inf"),
        ([0, 1], [0.1, 1.5], None, r"y_score\[1\] is 1.5.*logit"),
        ([0, 1], [[0.9, 0.1], [0.2, 0.8]], None, "positive class's column"),
        ([0, 1], np.ma.array([0.1, 0.2], mask=[0, 1]), None, "masked"),
        ([0, 2], [0.1, 0.2], None, r"y_true\[1\] is 2"),
        ([1, -1], [0.1, 0.2], None, r"y_true\[1\] is -1. The negative label here is 0"),
        ([0, 0.5], [0.1, 0.2], None, r"y_true\[1\] is 0.5"),
        ([0, np.nan], [0.1, 0.2], None, r"y_true\[1\] is nan"),
        ([True, None], [0.1, 0.2], None, r"y_true\[1\] is None"),
        (["0", "1"], [0.1, 0.2], None, r'y_true\[0\] is "0"'),
        ([0, 1, 1], [0.1, 0.2], None, "3 rows but y_score has 2"),
        ([0, 1], [0.1, 0.2], [1], "sample_weight has 1"),
        ([0, 1], [0.1, 0.2], [1, -1], r"sample_weight\[1\] is -1"),
        (np.zeros(200_000), np.r_[np.zeros(199_999), np.nan], None, r"y_score\[199999\]"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(y, s, w, message):
    metrics = accumulate([0, 1], [0.2, 0.7], scores="probability")
    before = copy.copy(metrics).result().to_dict()
    with pytest.raises(DataError, match=message):
        metrics.update(y, s, w)
    assert metrics.result().to_dict() == before


@pytest.mark.parametrize("options", [{"scores": "score"}, {"threshold": 1.0}, {"max_bins": 8}])
def test_unlike_accumulators_do_not_merge(options):
    metrics = accumulate([0, 1], [0.2, 0.7])
    with pytest.raises(DataError, match=f"differ in {next(iter(options))}"):
        metrics.merge(accumulate([1], [0.5], **options))
    assert metrics.result().rows == 2


def test_a_merged_accumulator_stays_usable_and_apart():
    first, second = accumulate([0], [0.1]), accumulate([1], [0.2])
    assert first.merge(second) is first
    second.update([0], [0.9])
    assert (first.result().roc_auc, second.result().roc_auc) == (1.0, 0.0)


@pytest.mark.parametrize(
    "options", [{"scores": "margin"}, {"max_bins": 1}, {"threshold": math.nan}, {"memory": "1MB"}]
)
def test_bad_settings_are_refused(options):
    with pytest.raises(SettingError):
        accumulate([], [], **options)
