import math
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fastsgd.core.errors import DataError, SettingError
from fastsgd.metrics import BinaryMetrics, Confusion

ROWS = st.lists(st.tuples(st.booleans(), st.integers(-6, 6), st.integers(0, 12)), max_size=40)
RATES = st.integers(0, 16).map(lambda n: n / 16)
TARGETS = {
    "min_precision": RATES,
    "min_recall": RATES,
    "max_fpr": RATES,
    "top_k": st.integers(0, 40),
    "costs": st.tuples(st.integers(0, 9), st.integers(0, 9)),
    "best": st.just("f1"),
}


def report_of(y, s, w=None, **options):
    metrics = BinaryMetrics("score", **options)
    metrics.update(y, s, w)
    return metrics.result()


def brute_force(rows, name, target):
    """Try every threshold on the raw rows, in exact arithmetic."""
    positives, negatives = (sum(w for y, _, w in rows if y == label) for label in (True, False))
    found = []
    for threshold in [math.inf, *{s for _, s, w in rows if w}]:
        tp, fp = (sum(w for y, s, w in rows if y == label and s >= threshold) for label in (True, False))
        precision = Fraction(tp, tp + fp) if tp + fp else None
        if name == "min_precision":
            worth = tp if precision is not None and precision >= target else None
        elif name == "min_recall":
            worth = precision if Fraction(tp, positives) >= target else None
        elif name == "max_fpr":
            worth = tp if Fraction(fp, negatives) <= target else None
        elif name == "top_k":
            worth = tp + fp if tp + fp <= target else None
        elif name == "costs":
            worth = -(target[0] * fp + target[1] * (positives - tp))
        else:
            worth = Fraction(2 * tp, tp + fp + positives)
        if worth is not None:
            found.append((worth, threshold, Confusion(tp, fp, positives - tp, negatives - fp)))
    return max(found, default=None)


@pytest.mark.parametrize("name", TARGETS)
@given(rows=ROWS, weighted=st.booleans(), spilled=st.booleans(), data=st.data())
def test_each_working_point_equals_a_brute_force_search(name, rows, weighted, spilled, data):
    rows = [(y, s, Fraction(w, 4) if weighted else 1) for y, s, w in [*rows, (True, 1, 3), (False, 0, 5)]]
    y, s, w = np.array(rows, float).T
    report = report_of(y, s, w if weighted else None, **({"max_bins": 2, "exact": True} if spilled else {}))
    target = data.draw(TARGETS[name])
    expected = brute_force(rows, name, target)
    if expected is None:
        with pytest.raises(ValueError, match="No threshold reaches"):
            report.working_point(**{name: target})
        return
    point, c = report.working_point(**{name: target}), expected[2]
    assert (point.threshold, point.confusion) == expected[1:]
    assert (point.recall, point.fpr) == (float(c.tp / (c.tp + c.fn)), float(c.fp / (c.fp + c.tn)))
    assert point.precision == pytest.approx(float(c.tp / (c.tp + c.fp or math.nan)), nan_ok=True)


def test_a_tie_goes_to_the_higher_threshold_across_many_bins_and_despite_rounding():
    y = np.arange(20_000) % 2 == 0
    report = report_of(y, -np.arange(20_000.0))
    assert report.working_point(costs=(0.1, 0.1)).threshold == 0
    assert report.working_point(top_k=15_000).threshold == -14_999


def test_a_point_from_merged_bins_is_what_its_threshold_gives():
    rng = np.random.default_rng(0)
    y = rng.random(50_000) < 0.1
    s = rng.normal(size=len(y)) + 2 * y
    point = report_of(y, s, max_bins=500).working_point(min_precision=0.8)
    assert point.precision >= 0.8
    assert point.confusion == report_of(y, s, threshold=point.threshold).confusion


def test_an_unreachable_target_names_one_that_is_reachable():
    report = report_of([0, 1, 1, 0], [4, 3, 2, 1])
    with pytest.raises(DataError, match=r"highest precision is 0\.666666, with recall 1") as error:
        report.working_point(min_precision=0.9)
    reachable = float(re.search(r"is ([\d.]+),", str(error.value))[1])
    assert report.working_point(min_precision=reachable).threshold == 2


def test_a_target_that_needs_a_missing_class_says_so():
    with pytest.raises(DataError, match="no row is positive"):
        report_of([0, 0], [1, 2]).working_point(min_recall=0.5)
    with pytest.raises(DataError, match="no row is negative"):
        report_of([1, 1], [1, 2]).working_point(max_fpr=0.5)


@pytest.mark.parametrize(
    "target",
    [
        {},
        {"top_k": 1, "best": "f1"},
        {"best": "mcc"},
        {"min_recall": 90},
        {"max_fpr": math.nan},
        {"top_k": -1},
        {"costs": 3},
        {"costs": (1, -1)},
    ],
)
def test_a_bad_target_is_refused(target):
    with pytest.raises(SettingError):
        report_of([0, 1], [1, 2]).working_point(**target)
