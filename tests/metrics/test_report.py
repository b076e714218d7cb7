import json
import math
import pickle

import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import norm
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

from fastsgd.core.errors import DataError, SettingError
from fastsgd.metrics import BinaryMetrics


def report_of(y, s, w=None, scores="logit", **options):
    metrics = BinaryMetrics(scores, **options)
    metrics.update(y, s, w)
    return metrics.result()


def calibrated(rows, shift=0.0, seed=0):
    rng = np.random.default_rng(seed)
    s = 2 * rng.normal(size=rows) + shift
    return rng.random(rows) < expit(s), s


@pytest.mark.parametrize("scores", ["logit", "probability"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_further_metrics_equal_scikit_learns(scores, weighted, sign):
    y, s = calibrated(3000, -1)
    s = sign * s
    w = np.random.default_rng(1).random(3000) if weighted else None
    report = report_of(y, s if scores == "logit" else expit(s), w, scores)
    for ours, theirs in (
        (report.balanced_accuracy, sk.balanced_accuracy_score(y, s >= 0, sample_weight=w)),
        (report.mcc, sk.matthews_corrcoef(y, s >= 0, sample_weight=w)),
        (report.brier, sk.brier_score_loss(y, expit(s), sample_weight=w)),
        (report.cost(2, 7), np.average(2 * (~y & (s >= 0)) + 7 * (y & (s < 0)), weights=w)),
        (report.to_dict()["mean_prediction"], np.average(expit(s), weights=w)),
        (report.to_dict()["base_rate"], np.average(y, weights=w)),
    ):
        assert ours == pytest.approx(theirs, abs=1e-12)


@pytest.mark.parametrize("strategy", ["quantile", "uniform"])
def test_the_calibration_curve_equals_scikit_learns(strategy):
    y, s = calibrated(20_000, -1)
    expected = calibration_curve(y, expit(s), n_bins=10, strategy=strategy)
    for report in (report_of(y, s), report_of(y, expit(s), scores="probability")):
        np.testing.assert_allclose(report.calibration_curve(strategy=strategy), expected, rtol=1e-12)
    merged = report_of(y, s, max_bins=4096)
    np.testing.assert_allclose(merged.calibration_curve(strategy=strategy), expected, atol=0.01)


def test_a_ranking_has_no_calibration():
    report = report_of([0, 1], [1, 2], scores="score")
    assert math.isnan(report.brier)
    with pytest.raises(DataError, match="ranking"):
        report.calibration_curve()


def test_pr_auc_is_the_area_with_false_positives_interpolated():
    y, s = calibrated(300, -2)
    s = np.round(s)
    fpr, tpr, _ = sk.roc_curve(y, s)
    recall = (np.arange(400_000) + 0.5) / 400_000
    tp, fp = recall * y.sum(), np.interp(recall, tpr, fpr) * (~y).sum()
    assert report_of(y, s).pr_auc == pytest.approx(np.mean(tp / (tp + fp)), abs=1e-6)
    assert report_of(y, np.zeros(300)).pr_auc == pytest.approx(y.mean())


def test_the_interval_is_delongs_and_weights_count_as_repeats():
    y, s = calibrated(300)
    s, repeats = np.round(s), np.random.default_rng(1).integers(0, 4, 300)
    all_y, all_s = y.repeat(repeats), s.repeat(repeats)
    pairs = (np.sign(all_s[all_y, None] - all_s[~all_y]) + 1) / 2
    error = math.sqrt(sum(pairs.mean(axis=a).var(ddof=1) / pairs.shape[1 - a] for a in (0, 1)))
    expected = norm.interval(0.9, pairs.mean(), error)
    assert report_of(all_y, all_s).roc_auc_interval(0.9) == pytest.approx(expected, abs=1e-12)
    assert report_of(y, s, repeats).roc_auc_interval(0.9) == pytest.approx(expected, abs=1e-12)
    with pytest.raises(SettingError):
        report_of(y, s).roc_auc_interval(95)


def test_the_interval_covers_the_true_auc_95_times_in_100():
    rng, y, truth = np.random.default_rng(0), np.arange(1000) < 200, norm.cdf(1 / math.sqrt(2))
    intervals = [report_of(y, rng.normal(size=1000) + y).roc_auc_interval() for _ in range(2000)]
    assert np.mean([low <= truth <= high for low, high in intervals]) == pytest.approx(0.95, abs=0.015)


def test_flags_are_raised_only_where_they_apply():
    y, s = calibrated(20_000)
    rare_y, rare_s = calibrated(20_000, -6)
    noise = np.random.default_rng(2).normal(size=20_000)

    def flags(*arguments, **options):
        return set(report_of(*arguments, **options).to_dict()["flags"])

    assert flags(y, s) == set()
    assert "no_better_than_constant" in flags(y, noise, scores="score")
    assert "no_better_than_constant" in flags(y, np.full(20_000, y.mean()), scores="probability")
    assert flags(y, 20 * s) == {"no_better_than_constant"}
    assert flags(rare_y, rare_s, threshold=50) == {"majority_accuracy"}
    assert flags(y, s, max_bins=64) == {"wide_bounds"}
    assert flags(y, s, max_bins=64, exact=True) == set()
    assert "exact=True" in repr(report_of(y, s, max_bins=64))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("y", "s", "w"),
    [
        ([], [], None),
        ([1], [2.0], None),
        ([0, 0], [1.0, 1.0], None),
        ([0, 1], [1.0, 2.0], [0, 0]),
        ([0, 1, 1], [-1.7e308, 1.7e308, 0.0], None),
        ([0, 1], [0.0, 5e-324], None),
        ([0, 1], [0.5, 0.5 + 1e-15], [1e-200, 1e-200]),
    ],
)
def test_degenerate_reports_explain_themselves_in_every_form(y, s, w):
    report = pickle.loads(pickle.dumps(report_of(y, s, w)))
    values = json.loads(json.dumps(report.to_dict(), allow_nan=False))
    missing = {name for name, value in values.items() if value is None} - {"classes"}
    assert missing | {"roc_auc_interval"} == set(values["undefined"])
    for text in (repr(report), report._repr_html_()):
        assert "Report on" in text
        assert "nan" not in text
