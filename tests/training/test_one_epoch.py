"""What a single epoch must get right by itself, since large data is given no more."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse

from fastsgd import Dataset, train
from tests.training.truths import draw, excess, spell


def test_a_count_whose_tail_has_both_labels_keeps_its_weight():
    rng = np.random.default_rng(0)
    counts = np.floor(rng.pareto(0.9, (400_000, 4)))
    truth = np.log1p(counts) @ [0.5, -0.5, 0.1, 0.3] - 1
    data = Dataset(counts, draw(rng, truth))
    once, finished = (
        excess(truth, train(data, **settings).decision_function(counts))
        for settings in ({"epochs": 1}, {"tol": 0.001})
    )
    assert finished < 90
    assert once < finished + 5


def test_a_day_of_one_class_moves_a_long_history_little():
    rng = np.random.default_rng(0)
    codes = [(levels * rng.random(110_000) ** 2).astype(int) for levels in (3, 20, 400, 3000)]
    truth = sum(rng.normal(0, 0.4, 3000)[own] for own in codes) - 1.5
    y = draw(rng, truth)
    table = pa.table({f"c{at}": spell("v", own) for at, own in enumerate(codes)} | {"y": y})
    first = train(Dataset(table[:100_000], label="y"))
    day = table[100_000:].filter(y[100_000:])[:200]
    second = train(Dataset(day, label="y"), init=first, epochs=1)
    before, after = (excess(truth, model.decision_function(table)) for model in (first, second))
    assert after < before + 2


@pytest.mark.parametrize("role", ["text", "categorical"])
def test_features_that_come_together_are_not_left_after_one_epoch(role):
    """Each row has two users, known only by their attributes."""
    rng = np.random.default_rng(0)
    attributes, effects = rng.zipf(1.2, (3, 500)) % 200, rng.normal(0, 1.1, 500)
    users = rng.integers(0, 500, (2, 850_000))
    truth, columns = effects[users].sum(axis=0), {}
    for side, user in enumerate(users):
        for at, own in enumerate(attributes):
            columns[f"{side}_{at}"] = pa.array(spell(f"u{side}a{at}v", own)).take(user)
    settings = {"word_ngrams": 1, "char_ngrams": ()} if role == "text" else {}
    columns = {"text": pc.binary_join_element_wise(*columns.values(), " ")} if role == "text" else columns
    table = pa.table(columns | {"y": draw(rng, truth)})
    rows = Dataset(table[:800_000], label="y", **{role: list(columns)})
    default, exact = (
        train(rows, tol=tol, **settings).decision_function(table[800_000:]) for tol in (None, 0.002)
    )
    assert excess(truth[800_000:], default) < excess(truth[800_000:], exact) + 1


def near_copies(rows, columns, agreement, levels=2000, passing=False):
    """Each column has the same level as a hidden one in this share of the rows, and effects of its own.

    `passing` levels are each met in one short stretch of the rows, as in a log sorted by time.
    """
    rng = np.random.default_rng(0)
    places = rng.random((1 + columns, rows))
    places = 0.025 * places + np.arange(rows) * (0.975 / rows) if passing else places**2
    hidden, *others = (levels * places).astype(np.int32)
    codes = [np.where(rng.random(rows) < agreement, hidden, own) for own in others]
    truth = sum(rng.normal(0, 1.2 / columns**0.5, levels)[own] for own in codes) - 1.5
    names = pa.array(spell("v", np.arange(levels)))
    table = pa.table({f"c{at}": pa.DictionaryArray.from_arrays(own, names) for at, own in enumerate(codes)})
    return table.append_column("y", [draw(rng, truth)]), truth


def test_columns_that_nearly_always_agree_are_told_apart():
    table, truth = near_copies(1_550_000, 5, 0.93)
    models = (train(Dataset(table[:-50_000], label="y"), tol=tol) for tol in (None, 0.001))
    default, exact = (excess(truth[-50_000:], model.decision_function(table[-50_000:])) for model in models)
    assert default < exact + 0.5


def test_the_first_step_of_such_columns_does_not_overshoot():
    model = train(Dataset(near_copies(1_000_000, 4, 0.99)[0], label="y"))
    assert model.history[2]["loss"] < model.history[1]["loss"]


def test_short_lived_ids_that_agree_are_not_left_after_one_epoch():
    table, truth = near_copies(1_000_000, 6, 0.9, levels=1300, passing=True)
    models = (train(Dataset(table, label="y"), tol=tol, threads=1) for tol in (None, 0.001))
    default, exact = (excess(truth[::10], model.decision_function(table)[::10]) for model in models)
    assert default < exact + 0.5


def lists_whose_length_tells(rng, rows):
    offsets = np.append(0, np.cumsum(lengths := rng.integers(9, 12, rows))).astype(np.int32)
    tags = rng.integers(0, 600, offsets[-1])
    truth = np.add.reduceat(rng.normal(0, 0.35, 600)[tags], offsets[:-1]) + 0.5 * (lengths - 10)
    cells = pa.ListArray.from_arrays(offsets, pa.array(spell("t", np.arange(600))).take(tags))
    return pa.table({"tags": cells}), truth


def one_hot_without_first_levels(rng, rows):
    codes, effects = rng.integers(1, 100, (rows, 6)), rng.normal(0, 0.5, (6, 100))
    codes[rng.random(codes.shape) < 0.02], effects[:, 0] = 0, [1.5, -1.5] * 3
    entries = (codes > 0).ravel(), (codes + 100 * np.arange(6)).ravel(), 6 * np.arange(rows + 1)
    matrix = sparse.csr_array(entries, dtype=np.float32)
    matrix.eliminate_zeros()
    return matrix, effects[np.arange(6), codes].sum(axis=1) - 1


def ids_that_nearly_decide(rng, rows):
    table, truth = near_copies(rows, 6, 0, 200)
    return table.drop_columns("y"), 7 * (truth + 1.5)


@pytest.mark.parametrize(
    "make", [lists_whose_length_tells, one_hot_without_first_levels, ids_that_nearly_decide]
)
def test_what_sgd_is_slow_to_learn_is_not_left_after_one_epoch(make):
    rng = np.random.default_rng(0)
    X, truth = make(rng, 450_000)
    models = (
        train(Dataset(X[:-50_000], draw(np.random.default_rng(1), truth[:-50_000])), tol=tol)
        for tol in (None, 0.001)
    )
    default, exact = (excess(truth[-50_000:], model.decision_function(X[-50_000:])) for model in models)
    assert default < exact + 0.5


@pytest.mark.parametrize("epochs", [1, None])
def test_rows_of_very_unequal_weight_are_learned_about_as_well_as_they_can_be(epochs):
    table, truth = near_copies(650_000, 4, 0, 150)
    data = Dataset(table[:-50_000], label="y", weight=np.random.default_rng(1).lognormal(0, 1.5, 600_000))
    models = (train(data, threads=2, **settings) for settings in ({"epochs": epochs}, {"tol": 0.001}))
    found, exact = (excess(truth[-50_000:], model.decision_function(table[-50_000:])) for model in models)
    assert found < exact + 1


def excess_by_lanes(lanes, table, truth, **settings):
    """On new rows, with one lane and with these."""
    data = Dataset(table[:-50_000], label="y")
    models = [train(data, threads=threads, **settings) for threads in (1, lanes)]
    assert models[1].plan["lanes"] == lanes
    return [excess(truth[-50_000:], model.decision_function(table[-50_000:])) for model in models]


@pytest.mark.parametrize(("columns", "levels"), [(5, 500), (20, 40)])
def test_eight_lanes_learn_independent_columns_as_well_as_one(columns, levels):
    one, eight = excess_by_lanes(8, *near_copies(850_000, columns, 0, levels), alpha=4e-6, epochs=1)
    assert eight < one + 0.2


def test_lanes_do_not_each_add_the_whole_of_a_move_that_near_copies_share():
    one, eight = excess_by_lanes(8, *near_copies(850_000, 20, 0.95, 1500), alpha=2e-5, epochs=1)
    assert eight < 1.5 * one


def test_passes_make_up_for_lanes_with_too_many_slots_to_merge_often():
    one, sixteen = excess_by_lanes(16, *near_copies(1_700_000, 2, 0, 4500))
    assert sixteen < one + 0.3
