import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics as sk

from fastsgd.core.errors import DataError
from fastsgd.metrics import BinaryMetrics
from fastsgd.metrics.grouped import MAX_GROUPS


def sample(rows, groups):
    rng = np.random.default_rng(0)
    y = rng.random(rows) < 0.3
    return y, rng.normal(size=rows) + y, rng.random(rows), rng.integers(0, groups, rows)


@pytest.mark.parametrize(("budget", "exact"), [(10**9, False), (10**6, True), (10**6, False)])
def test_each_group_is_reported_as_if_alone(budget, exact):
    y, s, w, g = sample(40_000, 5)
    g.sort()
    names = ["b", None, "a", "null", ""]
    column = pa.array(names).take(g)
    first, second = (BinaryMetrics._within("logit", budget, exact=exact) for _ in range(2))
    for start in range(0, 40_000, 4000):
        rows = slice(start, start + 4000)
        (first if start < 20_000 else second).update(y[rows], s[rows], w[rows], column[rows])
    report = first.merge(second).result()
    assert list(report.groups) == ["", "a", "b", "null", None]
    assert list(report.to_dict()["groups"]) == ["", "a", "b", "null", "null (missing)"]
    for part, rows in [(report, g >= 0), *((report.groups[name], g == i) for i, name in enumerate(names))]:
        low, high = part.roc_auc_bounds
        assert part.exact == (exact or budget == 10**9)
        assert part.rows == rows.sum()
        assert low <= sk.roc_auc_score(y[rows], s[rows], sample_weight=w[rows]) <= high
        assert part.confusion.tp == pytest.approx(w[rows & y & (s >= 0)].sum(), rel=1e-12)


def test_group_bins_do_not_depend_on_the_order_of_rows_or_on_pickling():
    y, s, _, g = sample(30_000, 12)
    reports = []
    for order in (np.arange(len(y)), g.argsort()):
        metrics = BinaryMetrics._within("logit", 10**6)
        for rows in np.array_split(order, 7):
            metrics.update(y[rows], s[rows], None, pa.array(g[rows]))
            metrics = pickle.loads(pickle.dumps(metrics))
        reports.append(metrics.result())
    for value in range(12):
        np.testing.assert_array_equal(*(report.groups[value].roc_curve() for report in reports))


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1.5, float("nan"), None]), {1.5: 1, None: 2}),
        (pa.array([True, False, True]), {False: 1, True: 2}),
        (pa.nulls(3), {None: 3}),
        (pa.array(["x", "y", "x"], pa.string_view()), {"x": 2, "y": 1}),
        (pa.chunked_array([["x"], ["y", None]]), {"x": 1, "y": 1, None: 1}),
        (pa.array([datetime.date(2020, 1, 2)] * 3), {datetime.date(2020, 1, 2): 3}),
        (pa.DictionaryArray.from_arrays([0, 2, None, 3], ["unused", "", "x", None])[1:], {"x": 1, None: 2}),
        (pa.chunked_array([pa.array(v).dictionary_encode() for v in (["x"], ["y", "x"])]), {"x": 2, "y": 1}),
    ],
)
def test_any_column_of_single_values_can_group(column, expected):
    metrics = BinaryMetrics._within("logit", 10**7)
    metrics.update([0, 1, 1], [0.1, 0.2, 0.3], None, column)
    report = metrics.result()._annotated(classes=("no", "yes"))
    assert {value: part.rows for value, part in report.groups.items()} == expected
    assert all(part["classes"] == ["no", "yes"] for part in report.to_dict()["groups"].values())


@pytest.mark.parametrize(
    ("budget", "column", "message"),
    [
        (10**9, pa.array(np.arange(30_000) // 2), f"more than {MAX_GROUPS:,} values, which is the limit"),
        (10**6, pa.array(np.arange(30_000) // 300), "fit in memory.*raise memory="),
        (10**9, pa.array([[1]] * 30_000), "single values"),
        (10**9, pa.array([1]), "30,000 rows but the group column has 1"),
    ],
)
def test_an_unusable_group_column_is_refused_and_changes_nothing(budget, column, message):
    y, s, _, _ = sample(30_000, 1)
    metrics = BinaryMetrics._within("logit", budget)
    metrics.update([0, 1], [0.1, 0.2], None, pa.array([0, 0]))
    with pytest.raises(DataError, match=message):
        metrics.update(y, s, None, column)
    report = metrics.result()
    assert (report.rows, list(report.groups), report.groups[0].rows) == (2, [0], 2)


@pytest.mark.parametrize("holder", [dict, pa.table, pd.DataFrame, pl.DataFrame])
def test_several_columns_group_by_their_combinations(holder):
    y, s, _, g = sample(600, 3)
    site = [("b", None, "a")[at] for at in np.random.default_rng(1).integers(0, 3, 600)]
    metrics = BinaryMetrics("logit")
    metrics.update(y, s, groups=holder({"site": site, "g": g}))
    report = metrics.result()
    assert list(report.groups) == [(name, at) for name in ("a", "b", None) for at in range(3)]
    assert list(report.to_dict()["groups"])[-1] == "null, 2"
    for (name, at), part in report.groups.items():
        rows = (np.array(site) == name) & (g == at)
        assert part.roc_auc == pytest.approx(sk.roc_auc_score(y[rows], s[rows]))
    shown = next(line for line in repr(report).splitlines() if "null, 2" in line).split()
    assert shown[3:5] == [f"{y[rows].mean():.4f}", f"{np.mean(1 / (1 + np.exp(-s[rows]))):.4f}"]


@pytest.mark.parametrize("holder", [list, np.array, pd.Series, pd.Categorical, pl.Series])
def test_groups_may_be_any_kind_of_column(holder):
    metrics = BinaryMetrics("probability")
    metrics.update([0, 1, 1], [0.1, 0.2, 0.3], groups=holder(["x", "y", "x"]))
    assert {key: part.rows for key, part in metrics.result().groups.items()} == {"x": 2, "y": 1}


def test_rows_have_groups_always_or_never():
    plain, grouped = BinaryMetrics("logit"), BinaryMetrics("logit")
    plain.update([0, 1], [0, 1])
    grouped.update([0, 1], [0, 1], groups=[7, 7])
    for mixed in (
        lambda: plain.update([1], [2], groups=[7]),
        lambda: grouped.update([1], [2]),
        lambda: plain.merge(grouped),
        lambda: grouped.merge(plain),
    ):
        with pytest.raises(DataError, match="with every update, or with none"):
            mixed()
    assert (plain.result().rows, plain.result().groups) == (2, {})
    merged = BinaryMetrics("logit").merge(grouped).merge(BinaryMetrics("logit")).result()
    assert (merged.rows, merged.groups[7].rows) == (2, 2)


def test_the_most_groups_fit_an_evaluation_at_the_default_budget():
    y, s, _, _ = sample(2 * MAX_GROUPS, 1)
    metrics = BinaryMetrics._within("logit", 10**9 // 2)
    metrics.update(y, s, groups=np.arange(len(y)) // 2)
    report = metrics.result()
    assert [part.confusion.tp + part.confusion.fn for part in report.groups.values()] == list(
        y.reshape(-1, 2).sum(1)
    )
    assert "the largest 30 of 10,000" in repr(report)
