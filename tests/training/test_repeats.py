"""Rows that a continued model is given again count once, and new events that look the same are not taken for them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from data_tools import TextProblem
from fastsgd import Dataset, SGDClassifier, load, train
from tests.training.truths import draw, excess, fit_exactly, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
DAYS = {
    "window": [(day, day + 4) for day in range(7)],
    "all so far": [(0, day) for day in (2, 4, 6, 8, 10)],
    "three turns": [(0, 5), (5, 10)] * 3,
}


def count_repeats(model):
    found = re.search(r"about ([\d,]+) were", str(model))
    return int(found[1].replace(",", "")) if found else 0


def log_visits(rows, levels, seed=0):
    """Weak, heavy-tailed ids, which a model overfits if its rows count too much."""
    rng, effects = np.random.default_rng(seed), np.random.default_rng(99)
    codes = {name: (count * rng.random(rows) ** 2).astype(int) for name, count in levels.items()}
    truth = sum(effects.normal(0, 0.6, levels[name])[own] for name, own in codes.items())
    frame = pd.DataFrame({name: spell(name, own) for name, own in codes.items()})
    return frame.assign(y=draw(rng, truth)), truth


def make_rows(form):
    """Give the features of 3,000 rows and of as many new ones, their labels, and their true margins."""
    if form == "text":
        problem = TextProblem(words=40, vocabulary=3000)
        table, y = problem.arrays(6000)
        return table.to_pandas(), y, problem.margins(table)
    frame, truth = log_visits(6000, {"user": 900, "page": 500, "depot": 30})
    return frame.drop(columns="y"), frame.y.to_numpy(), truth


@pytest.mark.parametrize(
    ("form", "days"), [("text", "window"), ("text", "all so far"), ("ids", "window"), ("ids", "three turns")]
)
def test_runs_that_overlap_add_up_to_one_run_on_the_distinct_rows(form, days, tmp_path):
    X, y, truth = make_rows(form)
    roles, model = {"text": "text", "label": "y"} if form == "text" else {"label": "y"}, None
    for first, last in DAYS[days]:
        rows = X.assign(y=y)[300 * first : 300 * last]
        train(Dataset(rows, **roles), init=model).save(tmp_path / "model.fsgd")
        model = load(tmp_path / "model.fsgd")
    whole = train(Dataset(X.assign(y=y)[:3000], **roles))
    chained, once = (excess(truth[3000:], each.decision_function(X[3000:])) for each in (model, whole))
    assert chained < once + 8


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_warm_start_on_the_same_rows_ends_where_a_cold_one_does(form):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(600, 80)) * (rng.random((600, 80)) < 0.2)
    y = draw(rng, X @ rng.normal(0, 0.3, 80))
    estimator = SGDClassifier(warm_start=True)
    first, *_, last = (estimator.fit(form(X), y).decision_function(form(X)) for _ in range(4))
    assert np.std(last - first) < 0.03 * np.std(first)


def test_many_epochs_of_small_chunks_do_not_wear_the_penalty_away():
    rng = np.random.default_rng(2)
    X = sparse.random(7000, 1500, 0.01, "csr", random_state=2, data_rvs=np.ones)
    truth = X @ rng.normal(0, 0.35, 1500)
    y, estimator, found = draw(rng, truth), SGDClassifier(), []
    for _ in range(4):
        for chunk in rng.permutation(np.arange(3000).reshape(6, -1)):
            estimator.partial_fit(X[chunk], y[chunk], classes=[False, True])
        found.append(excess(truth[3000:], estimator.decision_function(X[3000:])))
    assert found[-1] < found[0] + 3


def test_the_days_of_a_window_weigh_alike_in_the_end():
    """Each day has a slope of its own, and the exact fit to the distinct rows has their mean."""
    rng = np.random.default_rng(3)
    X, slopes = rng.normal(size=(8 * 1500, 2)), np.repeat([1, 1, 1, -1, -1, -1, 0, 0], 1500) / 2
    y, model = draw(rng, X[:, 0] * slopes + X[:, 1] / 2), None
    for first, last in [(0, 3), (3, 5), (4, 6), (5, 7), (6, 8)]:
        model = train(Dataset(X[1500 * first : 1500 * last], y[1500 * first : 1500 * last]), init=model)
    assert model.coef.ravel() == pytest.approx(fit_exactly(X, y).coef_[0], abs=0.06)


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_repeats_are_found_in_streamed_files_whatever_the_type_and_as_curves_grow(suffix, tmp_path):
    frame = log_visits(90_000, {"user": 20_000, "depot": 30})[0].assign(age=np.arange(90_000) // 7)
    first = train(Dataset(frame[:60_000], label="y"), curves=["age"], hash_bits=16)
    path, later = tmp_path / f"later.{suffix}", frame[20_000:].astype({"age": np.float32})
    if suffix == "csv":
        later.to_csv(path, index=False)
    else:
        pq.write_table(pa.Table.from_pandas(later, preserve_index=False), path, row_group_size=5000)
    model = train(Dataset(path, label="y"), init=first, hash_bits=18, cache=suffix == "csv", memory="32MB")
    assert count_repeats(model) == pytest.approx(40_000, rel=0.05)


@pytest.mark.parametrize("order", ["shuffled", "between other rows", "four copies of each"])
def test_a_model_does_not_tell_whether_it_learned_from_single_rows(order):
    rng = np.random.default_rng(4)
    X = rng.normal(size=(4000, 5))
    y, known = draw(rng, X[:, 0]), np.arange(2000)
    learned, asked = {
        "shuffled": (known, rng.permutation(known)),
        "between other rows": (known, np.where(known % 4, known, known + 2000)),
        "four copies of each": (known.repeat(4), known.repeat(4)),
    }[order]
    model = train(Dataset(X[learned], y[learned]))
    assert count_repeats(train(Dataset(X[asked], y[asked]), init=model)) == 0


def log_day(kind, day):
    frame, truth = log_visits(2500, {"user": 60, "page": 50}, day)
    if kind == "labels that the features settle":
        return frame.assign(y=truth > 0)
    if kind == "the same users every day":
        users, truth = log_visits(2500, {"user": 5000, "page": 5000})
        return users.assign(y=draw(np.random.default_rng(day + 1), truth))
    if kind == "counted":
        return frame.value_counts().reset_index(name="weight")
    if kind == "a flood that ebbs":
        frame, flood = frame.assign(y=truth > 0), 20_000 if day == 1 else 1
        return pd.concat([frame, pd.DataFrame([["user0", "page0", True]] * flood, columns=frame.columns)])
    return frame


@pytest.mark.parametrize(
    "kind",
    [
        "few values",
        "labels that the features settle",
        "the same users every day",
        "counted",
        "a flood that ebbs",
    ],
)
def test_new_rows_that_equal_earlier_ones_are_no_repeats(kind):
    model = None
    for day in range(4):
        frame = log_day(kind, day)
        model = train(Dataset(frame, label="y", weight="weight" if "weight" in frame else None), init=model)
        assert count_repeats(model) == 0, day
