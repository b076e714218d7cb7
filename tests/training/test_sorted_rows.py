"""Rows that were sorted by label, and then by something that they share, give the model that shuffled ones do."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import sparse

from fastsgd import Dataset, train
from tests.training.truths import draw, excess, spell

pytestmark = pytest.mark.filterwarnings("error::fastsgd.FastSGDWarning")
NEW = 10_000


def make_log(rng, rows, sizes, spreads, offset=0.0, pool=None):
    """Give ids, of which the first column is the user's, and their margins. With a `pool`, so many rows recur."""
    ids = rng.integers(0, sizes, (pool or rows + NEW, len(sizes)))
    ids = ids[rng.integers(0, pool, rows + NEW)] if pool else ids
    effects = (
        rng.normal(0, spread, size)[own] for own, size, spread in zip(ids.T, sizes, spreads, strict=True)
    )
    return ids, offset + sum(effects)


def store(ids, y, form, path):
    if form == "sparse":
        indices, ends = (
            (ids * ids.shape[1] + np.arange(ids.shape[1])).ravel(),
            np.arange(len(ids) + 1) * ids.shape[1],
        )
        return Dataset(sparse.csr_array((np.ones(ids.size), indices, ends), (len(ids), 10**6)), y)
    columns = {
        name: pa.array(spell(name, np.arange(own.max() + 1))).take(own)
        for name, own in zip("uabcdefgh", ids.T, strict=False)
    }
    if form == "text":
        return Dataset(
            pa.table({"text": pc.binary_join_element_wise(*columns.values(), " ")}), y, text="text"
        )
    if form == "parquet":
        pq.write_table(pa.table(columns | {"y": y}), path / f"{len(y)}.parquet", row_group_size=20_000)
        return Dataset(path / f"{len(y)}.parquet", label="y")
    return Dataset(pa.table(columns), y)


def compare(ids, truth, y, orders, form="columns", path=None, **settings):
    """Give the excess loss on the last rows, after training on the others in each order."""
    settings |= {"word_ngrams": 1, "char_ngrams": ()} if form == "text" else {}
    new = store(ids[-NEW:], y[-NEW:], form, path)
    models = (train(store(ids[order], y[order], form, path), **settings) for order in orders)
    return [excess(truth[-NEW:], model.decision_function(new)) for model in models]


def sort(ids, y):
    return np.lexsort((ids[:-NEW, 0], y[:-NEW])), np.arange(len(y) - NEW)


@pytest.mark.parametrize(
    ("form", "settings"),
    [("columns", {"epochs": 1}), ("parquet", {"memory": "64MB"}), ("sparse", {})],
    ids=["one epoch", "cached", "sparse"],
)
def test_a_user_does_not_seem_to_settle_the_label(form, settings, tmp_path):
    rng = np.random.default_rng(0)
    ids, truth = make_log(rng, 550_000, (100_000, 300, 30, 10), (0.2, 0.3, 0.3, 0.3), offset=-1)
    y = draw(rng, truth)
    found, shuffled = compare(ids, truth, y, sort(ids, y), form, tmp_path, **settings)
    assert found < shuffled + 2


@pytest.mark.parametrize(("rows", "users", "offset"), [(40_000, 400, -2), (300_000, 1500, 0)])
def test_nor_do_the_words_of_a_user_seem_to_mislead(rows, users, offset):
    rng = np.random.default_rng(1)
    ids, truth = make_log(rng, rows, (users, *[200] * 7), (1, *[0.2] * 7), offset)
    y = draw(rng, truth)
    found, shuffled = compare(ids, truth, y, sort(ids, y), "text")
    assert found < shuffled + 2


def test_a_rare_label_at_the_end_of_a_corpus_keeps_its_rate_in_a_share_of_the_rows():
    rng = np.random.default_rng(5)
    ids, truth = make_log(rng, 1_000_000, (6000, 2000, 150, 10), (0, 0.25, 0.25, 0.25), offset=-4)
    y = draw(rng, truth)
    orders = np.argsort(y[:-NEW], kind="stable"), np.arange(len(y) - NEW)
    found, shuffled = compare(ids, truth, y, orders, "text")
    assert found < shuffled + 3


def test_the_visits_of_a_row_that_recurs_do_not_contradict_each_other():
    rng = np.random.default_rng(2)
    ids, truth = make_log(rng, 60_000, (20_000, 1000, 100, 10), (1, 0.2, 0.2, 0.2), offset=-3.5, pool=8000)
    y = draw(rng, truth)
    found, shuffled = compare(ids, truth, y, sort(ids, y))
    assert found < shuffled + 2


def test_copies_that_lie_together_count_once_in_the_sums_of_a_level():
    rng = np.random.default_rng(3)
    ids, truth = make_log(rng, 90_000, (900, *[500] * 7), (0, *[0.12] * 7))
    rows = np.arange(len(ids) - NEW)
    thrice, once = compare(ids, truth, draw(rng, truth), (np.repeat(rows, 3), rows))
    assert thrice < once + 3


def test_frames_of_one_video_in_the_folders_of_two_classes_do_not_hide_the_signal():
    rng, rows, width = np.random.default_rng(4), 3000, 128
    videos = np.append(rng.integers(0, 120, rows), 120 + np.arange(NEW))
    X = rng.normal(size=(videos.max() + 1, width))[videos] + 0.6 * rng.normal(size=(len(videos), width))
    truth = X @ rng.normal(0, 0.2, width)
    y = draw(rng, truth)
    found, shuffled = (
        excess(truth[rows:], train(Dataset(X[order], y[order])).decision_function(X[rows:]))
        for order in sort(videos[:, None], y)
    )
    assert found < shuffled + 2
