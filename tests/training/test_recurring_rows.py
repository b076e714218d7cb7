"""Equal rows that come again by chance, each with a label of its own, and those that only look so."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import expit
from sklearn.preprocessing import OneHotEncoder

from fastsgd import Dataset, train
from tests.training.truths import draw, excess, fit_exactly, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")


def make_pairs(rng, count, levels, own, shared=0.0):
    """Give pairs of a user and an ad with their margins, of which a part is each pair's own."""
    ids = rng.integers(0, levels, (count, 2))
    truth = rng.normal(0, own, count) + rng.normal(0, shared, levels)[ids].sum(axis=1)
    return pd.DataFrame({"user": spell("u", ids[:, 0]), "ad": spell("a", ids[:, 1])}), truth


def score(pairs, known, y, form, **settings):
    """Give the margins of all the pairs under the default model of the known ones."""
    roles = {}
    if form == "text":
        pairs, roles = pd.DataFrame({"query": pairs.user + " " + pairs.ad}), {"text": "query"}
        settings |= {"word_ngrams": 1, "char_ngrams": ()}
    if form == "list":
        pairs = pd.DataFrame({"tags": [[user, ad, *"abcdef"] for user, ad in pairs.to_numpy()]})
    return train(Dataset(pairs.iloc[known], y, **roles), **settings).decision_function(pairs)


def score_exactly(pairs, known, y, variance):
    X = OneHotEncoder().fit_transform(pairs)
    return fit_exactly(X[known], y, C=variance, tol=1e-6, solver="newton-cg").decision_function(X)


@pytest.mark.parametrize(("form", "rows"), [("columns", 12_000), ("text", 12_000), ("list", 100_000)])
def test_the_rate_of_a_row_that_recurs_is_learned(form, rows):
    rng = np.random.default_rng(0)
    pairs, truth = make_pairs(rng, rows // 6, rows // 3, own=1.5)
    known = rng.integers(0, len(pairs), rows)
    y = draw(rng, truth[known])
    found = score(pairs, known, y, form, memory="32MB")
    assert excess(truth, found) < excess(truth, score_exactly(pairs, known, y, 1.0)) + 4


@pytest.mark.parametrize(
    ("count", "unit", "order"), [(2000, 1, "shuffled"), (2000, 0.37, "sorted"), (60_000, 1, "sorted")]
)
def test_rows_that_were_grouped_and_counted_get_the_prior_of_those_rows(count, unit, order):
    rng = np.random.default_rng(4)
    pairs, truth = make_pairs(rng, count, 2 * count, own=1.5)
    known = np.repeat(np.arange(count), rng.poisson(rng.lognormal(1.2, 1, count)))
    y = draw(rng, truth[known])
    groups, counts = np.unique(2 * known + y, return_counts=True)
    picks = rng.permutation(len(groups)) if order == "shuffled" else slice(None)
    groups, weights = groups[picks], (unit * counts[picks]).astype(np.float32)
    model = train(Dataset(pairs.iloc[groups // 2], groups % 2, weight=weights), memory="32MB")
    best = score_exactly(pairs, known, y, 1.0)
    assert excess(truth[known], model.decision_function(pairs)[known]) < excess(truth[known], best[known]) + 2


def test_so_do_those_of_a_large_table_in_any_order():
    rng, count = np.random.default_rng(8), 250_000
    ids = rng.integers(0, 3000, (count, 8))
    truth, visits = rng.normal(0, 0.3, (3000, 8))[ids, np.arange(8)].sum(axis=1), rng.lognormal(1, 2, count)
    counts = rng.poisson(visits[:, None] * expit(np.outer(truth, [-1, 1])))
    groups = rng.permutation(np.flatnonzero(counts))
    table = pa.table(
        {
            name: pa.array(spell(name, range(3000))).take(own)
            for name, own in zip("abcdefgh", ids.T, strict=True)
        }
    )
    data = Dataset(table.take(groups // 2), groups % 2, weight=counts.ravel()[groups])
    found, best = (
        excess(truth, train(data, alpha=alpha).decision_function(table))
        for alpha in (None, 1 / 0.3**2 / counts.sum())
    )
    assert found < best + 1


@pytest.mark.parametrize(
    "counts", [[1210, 1467, 590, 1303], [540, 301, 170, 62, 366, 219, 133, 150, 111, 208, 190, 405]]
)
def test_a_small_table_of_large_counts_keeps_its_rates(counts):
    cells = pd.DataFrame({"cell": spell("c", np.arange(len(counts)) // 2)})
    model = train(Dataset(cells, np.arange(len(counts)) % 2, weight=np.array(counts)))
    expected = np.log(np.divide(counts[1::2], counts[::2]))
    np.testing.assert_allclose(model.decision_function(cells[::2]), expected, atol=0.15)


def test_weights_that_were_given_after_copies_were_dropped_are_no_counts():
    rng = np.random.default_rng(6)
    pairs, truth = make_pairs(rng, 20_000, 1500, own=0, shared=0.4)
    known = rng.integers(0, len(pairs), 8000)
    known, y = np.divmod(np.unique(2 * known + draw(rng, truth[known])), 2)
    model = train(Dataset(pairs.iloc[known], y, weight=np.rint(rng.lognormal(4, 0.7, len(y)))))
    assert excess(truth, model.decision_function(pairs)) < 100


def test_whole_weights_that_count_nothing_are_not_unfolded():
    rng, rows = np.random.default_rng(5), 12_000
    pairs, truth = make_pairs(rng, 2000, 4000, own=0.1)
    known = rng.integers(0, len(pairs), rows)
    prices = rng.geometric(0.1, rows)
    model = train(Dataset(pairs.iloc[known], draw(rng, truth[known]), weight=prices))
    assert model.decision_function(pairs).std() < 0.15


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_nor_are_weights_that_decay_to_nothing():
    rng = np.random.default_rng(7)
    X, ages = rng.normal(size=(4000, 3)), np.append(np.zeros(3000), np.arange(1000))
    y, weights = draw(rng, X[:, 0]), np.exp(-ages)
    found = train(Dataset(X, y, weight=weights)).decision_function(X)
    assert excess(X[:, 0], found) < excess(X[:, 0], fit_exactly(X, y, weights).decision_function(X)) + 1


def test_three_ratings_of_each_row_do_not_pass_for_its_return():
    rng, count = np.random.default_rng(1), 4000
    pairs, truth = make_pairs(rng, 2 * count, 3000, own=1.5, shared=0.3)
    known = rng.permutation(3 * count) % count
    y = draw(rng, truth[known])
    found, best = score(pairs, known, y, "text"), score_exactly(pairs, known, y, 0.04)
    assert excess(truth[count:], found[count:]) < excess(truth[count:], best[count:]) + 2


@pytest.mark.parametrize("copied", [(0, 1), (1,)], ids=["loaded thrice", "balanced"])
def test_nor_do_copies_among_rows_that_recur(copied):
    rng, rows = np.random.default_rng(2), 12_000
    pairs, truth = make_pairs(rng, 1000, 2000, own=0.2)
    known = rng.integers(0, len(pairs), rows)
    y = draw(rng, truth[known] - 1)
    picks = rng.permutation(np.repeat(np.arange(rows), np.where(np.isin(y, copied), 3, 1)))
    assert score(pairs, known[picks], y[picks], "text").std() < 0.2


def test_a_text_of_one_word_gets_its_prior_although_held_out_rows_lack_its_words():
    rng = np.random.default_rng(3)
    words, effects = np.sort(rng.integers(0, 1000, 10_000)), rng.normal(0, 0.3, 1000)
    frame = pd.DataFrame({"host": spell("h", words), "y": draw(rng, effects[words])})
    model = train(Dataset(frame, label="y", text="host"), word_ngrams=1, char_ngrams=())
    best = score_exactly(frame[["host"]], slice(None), frame.y, 0.09)
    assert excess(effects[words], model.decision_function(frame)) < excess(effects[words], best) + 3


def test_rows_recur_even_if_their_labels_seldom_differ():
    rng = np.random.default_rng(0)
    pairs, truth = make_pairs(rng, 3000, 3000, own=8)
    known = rng.integers(0, len(pairs), 9000)
    y = draw(rng, truth[known])
    found, best = score(pairs, known, y, "columns"), score_exactly(pairs, known, y, 10.0)
    assert excess(truth, found) < excess(truth, best) + 4
