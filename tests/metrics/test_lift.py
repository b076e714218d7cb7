import re

import ml_dtypes
import numpy as np
import pytest
from scipy import special, stats

from fastsgd import BinaryMetrics, SettingError


def report_on(y, s, w=None, kind="logit"):
    metrics = BinaryMetrics(kind)
    metrics.update(y, s, w)
    return metrics.result()


@pytest.fixture
def scored():
    rng = np.random.default_rng(0)
    y = rng.random(10_000) < 0.05
    return y, rng.standard_t(3, len(y)) + 2 * y - 3


@pytest.mark.parametrize("change", [np.asarray, np.round, np.negative])
def test_ks_is_scipys_and_weights_count_as_repeats(scored, change):
    y, s, w = scored[0], change(scored[1]), np.arange(10_000) % 3
    assert report_on(y, s).ks == pytest.approx(stats.ks_2samp(s[y], s[~y]).statistic)
    repeated = stats.ks_2samp(s[y].repeat(w[y]), s[~y].repeat(w[~y])).statistic
    assert report_on(y, s, w).to_dict()["ks"] == pytest.approx(repeated)


def test_the_lift_table_is_that_of_sorted_rows(scored):
    y, s = (each[np.argsort(-scored[1])].reshape(20, -1) for each in scored)
    assert report_on(*scored).lift_table(20).to_pydict() == {
        "rows": [500] * 20,
        "positives": y.sum(axis=1).tolist(),
        "mean_prediction": pytest.approx(special.expit(s).mean(axis=1)),
        "lift": pytest.approx(y.mean(axis=1) / y.mean()),
        "cumulative_recall": pytest.approx(y.sum(axis=1).cumsum() / y.sum()),
    }


def test_a_lift_table_never_splits_equal_scores_and_leaves_the_undefined_null():
    table = report_on([1, 0, 0, 1], [5, 5, 5, 1], [1, 1, 0.5, 1], "score").lift_table().to_pydict()
    assert (table["rows"], table["positives"], table["mean_prediction"]) == ([2.5, 1], [1, 1], [None, None])
    one_class = report_on([0, 0], [1, 2])
    assert one_class.lift_table()["lift"].to_pylist() == [None, None]
    assert one_class.to_dict()["undefined"]["ks"] == "there are no positive rows"
    assert BinaryMetrics("logit").result().lift_table().num_rows == 0
    with pytest.raises(SettingError, match="bands=0"):
        one_class.lift_table(0)


def test_bfloat16_scores_count_as_the_numbers_that_they_are(scored):
    y, s = scored[0], scored[1].astype(ml_dtypes.bfloat16)
    assert report_on(y, s).to_dict() == report_on(y, s.astype(np.float32)).to_dict()


@pytest.mark.parametrize(
    ("kind", "at", "point", "probability"),
    [
        ("logit", "margin 0 (probability 0.5)", "margin 0.75 (probability 0.679", 0.5),
        ("probability", "probability 0.5", "probability 0.75", 0.5),
        ("score", "score 0", "score 0.75", None),
    ],
)
def test_every_threshold_that_is_shown_says_what_it_is(kind, at, point, probability):
    report = report_on([0, 1], [0.25, 0.75], kind=kind)
    best = report.working_point(best="f1")
    report = report._annotated(working_point=best)
    assert point in repr(best)
    for text in (repr(report), report._repr_html_()):
        assert f"At {at}" in text
        cells = " ".join(re.sub("<[^>]*>", " ", text).split())
        assert all(f"Threshold {each}" in cells for each in point.split(" ("))
    assert (report.to_dict()["threshold_unit"], report.to_dict()["threshold_probability"]) == (
        at.split()[0],
        probability,
    )
