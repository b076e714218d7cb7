import numpy as np
import pyarrow as pa
import pytest
from scipy import special, stats

import fastsgd
from fastsgd.app.score_files import compare_columns
from fastsgd.core.resources import Resources

Z = stats.norm.ppf(0.975)


def scored(rows, seed=0):
    rng = np.random.default_rng(seed)
    signal = 1.5 * rng.normal(size=rows) - 1
    y = rng.logistic(size=rows) < signal
    return y, signal + 0.7 * rng.normal(size=rows), signal + 0.4 * rng.normal(size=rows)


def compared(y, a, b, w=None, kinds=("logit", "logit"), memory="1GB", **options):
    table = pa.table({"y": y, "a": a, "b": b} | ({} if w is None else {"w": w}))
    data = fastsgd.Dataset(table, label="y", weight=None if w is None else "w")
    return compare_columns(data, list(zip("ab", kinds, strict=True)), Resources.resolve(memory, 1), **options)


def row_metrics(y, margin):
    p = special.expit(margin)
    loss = -np.log(np.where(y, p, 1 - p))
    return {"log_loss": loss, "brier": (p - y) ** 2, "accuracy": 1.0 * ((margin >= 0) == y)}


def delong(y, a, b):
    """The estimate and its standard error, by Sun and Xu's midranks."""

    def placements(s):
        above = stats.rankdata(s)
        return (above[y] - stats.rankdata(s[y])) / (~y).sum(), 1 - (
            above[~y] - stats.rankdata(s[~y])
        ) / y.sum()

    of_positives, of_negatives = (new - old for old, new in zip(placements(a), placements(b), strict=True))
    return of_positives.mean(), np.hypot(stats.sem(of_positives), stats.sem(of_negatives))


def interval(estimate, error, z=Z, **tolerance):
    return pytest.approx(
        (estimate, estimate - z * error, estimate + z * error), **tolerance or {"abs": 1e-12}
    )


@pytest.mark.parametrize("change", [np.asarray, np.round])
@pytest.mark.parametrize("kind", ["logit", "probability"])
def test_intervals_equal_a_direct_computation(change, kind):
    y, a, b = scored(5000)
    a, b = change(a), change(b)
    found = compared(y, a, special.expit(b) if kind == "probability" else b, kinds=("logit", kind))
    for metric, old in row_metrics(y, a).items():
        each = row_metrics(y, b)[metric] - old
        assert found.difference("b", metric) == interval(each.mean(), stats.sem(each))
        assert found.to_dict()["metrics"]["b"][metric] == pytest.approx(getattr(found.reports["b"], metric))
    assert found.difference("b", "roc_auc", 0.5) == interval(*delong(y, a, b), stats.norm.ppf(0.75))
    assert found.difference("a", "roc_auc") == (0, 0, 0)


@pytest.mark.parametrize("exact", [False, True])
def test_more_scores_than_fit_give_nearly_the_same_interval(exact):
    y, a, b = scored(150_000)
    found = compared(y, a, b, memory="32MB", exact=exact)
    assert found.reports["b"].exact == exact
    assert bool(found.reports["b"]._tally.runs) == exact
    estimate, error = delong(y, a, b)
    assert found.difference("b", "roc_auc") == interval(estimate, error, abs=error * (1e-3 if exact else 0.3))


@pytest.mark.parametrize("weighted", [False, True])
def test_intervals_cover_the_truth_95_times_in_100(weighted):
    y, a, b = scored(400_000, seed=1)
    truth = {metric: (row_metrics(y, b)[metric] - old).mean() for metric, old in row_metrics(y, a).items()}
    truth["roc_auc"], covered, trials = delong(y, a, b)[0], dict.fromkeys([*truth, "roc_auc"], 0), 200
    for seed in range(trials):
        y, a, b = scored(2000, seed + 2)
        # A quarter of the negatives, each standing for four.
        kept = y | (np.arange(len(y)) % 4 == 0) if weighted else slice(None)
        found = compared(y[kept], a[kept], b[kept], np.where(y, 1e5, 4e5)[kept] if weighted else None)
        for metric, value in truth.items():
            _, low, high = found.difference("b", metric)
            covered[metric] += low <= value <= high
    assert all(0.91 <= count / trials <= 0.99 for count in covered.values()), covered


def test_equal_weights_and_rows_of_no_weight_change_nothing():
    y, a, b = scored(3000)
    plain, weighted = (
        compared(y[:2000], a[:2000], b[:2000]),
        compared(y, a, b, 1e200 * (np.arange(3000) < 2000)),
    )
    for metric in ("log_loss", "brier", "accuracy", "roc_auc"):
        assert weighted.difference("b", metric) == pytest.approx(plain.difference("b", metric))


def test_the_verdict_says_which_is_better_and_whether_by_chance():
    y, a, b = scored(5000)

    def said(*columns, **options):
        [sentence] = compared(*columns, **options).to_dict()["findings"]
        return sentence

    assert said(y, a, b).startswith("b is better than a, beyond chance: its log loss is lower by 0.0")
    assert said(y, b, a).startswith("b is worse than a, beyond chance: its log loss is higher by 0.0")
    assert "may be chance" in said(y[:30], a[:30], b[:30])
    assert said(y, a, a) == "b and a have the same log loss."
    assert "its ROC AUC is higher" in said(y, a, b, kinds=("logit", "score"))
    miscalibrated = said(y, a, b + 3)
    assert miscalibrated.startswith("b is worse")
    assert "b ranks the rows better, beyond chance" in miscalibrated
    assert "too few rows" in said(y[:1], a[:1], b[:1])


def test_what_is_undefined_is_nan_and_what_is_unknown_is_refused():
    y, a, b = scored(100)
    found = compared(y | True, a, b, kinds=("score", "logit"))
    assert np.isnan([*found.difference("b", "log_loss"), *found.difference("b", "roc_auc")]).all()
    assert found.to_dict()["differences"]["b"]["roc_auc"]["low"] is None
    assert "Accuracy" in found._repr_html_()
    for arguments, message in [
        (("c", "brier"), '"a", "b"'),
        (("b", "f1"), "roc_auc"),
        (("b", "brier", 95), "0.95"),
    ]:
        with pytest.raises(fastsgd.SettingError, match=message):
            found.difference(*arguments)
