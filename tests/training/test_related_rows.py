"""Rows that are near copies of each other, or parts of one document, tell less than as many separate ones."""

import warnings

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse
from sklearn.metrics import log_loss

from fastsgd import Dataset, FastSGDWarning, train
from tests.training.truths import draw, excess, fit_exactly

WIDTH = 96


def embed(rng, rows):
    """Correlated columns."""
    mixing = np.random.default_rng(0).normal(size=(WIDTH, WIDTH)) * np.arange(1, WIDTH + 1)[:, None] ** -0.25
    return (rng.normal(size=(rows, WIDTH)) @ mixing / 4).astype(np.float32)


def find_margins(X, classes):
    margins = X @ np.random.default_rng(1).normal(size=(WIDTH, classes) if classes > 2 else WIDTH)
    return 2 * margins / margins.std()


def fit(X, y, **settings):
    return train(Dataset(X, y), multiclass="softmax" if y.max() > 1 else None, **settings)


@pytest.mark.parametrize(
    ("classes", "copies", "noise"), [(2, 8, 0.15), (4, 8, 0.15), (2, 100, 0.15), (2, 100, 0.0)]
)
def test_augmented_embeddings_do_as_well_as_their_originals(classes, copies, noise):
    rng, rows = np.random.default_rng(2), 400
    X = embed(rng, rows + 5000)
    truth = find_margins(X, classes)
    y, picks = draw(rng, truth[:rows]), rng.permutation(rows * copies) % rows
    models = fit(X[:rows], y), fit(X[picks] + noise * embed(rng, len(picks)), y[picks])
    once, augmented = (excess(truth[rows:], model.decision_function(X[rows:])) for model in models)
    assert augmented < once + 5


def chunk_documents(documents, chunks, classes, seed=3):
    """Give each document's chunks in a row, with its label; and then one chunk of many new documents."""
    rng = np.random.default_rng(seed)
    topics = embed(rng, documents + 8000)
    labels = draw(rng, find_margins(topics, classes)).astype(int)
    own = np.append(np.repeat(np.arange(documents), chunks), np.arange(documents, len(topics)))
    X, known = topics[own] + embed(rng, len(own)), documents * chunks
    return X[:known], labels[own[:known]], X[known:], labels[own[known:]]


def store(X, y, form, path):
    if form != "parquet":
        return Dataset(sparse.csr_array(X) if form == "sparse" else X, y)
    table = pa.table({"x": pa.FixedSizeListArray.from_arrays(X.ravel(), WIDTH), "y": y})
    pq.write_table(table, path, row_group_size=2000)
    return Dataset(path, label="y")


@pytest.mark.parametrize(
    ("classes", "chunks", "form"),
    [(2, 10, "array"), (2, 10, "sparse"), (2, 80, "parquet"), (4, 80, "sorted")],
)
def test_the_chunks_of_documents_get_a_penalty_that_suits_new_documents(classes, chunks, form, tmp_path):
    X, y, new, wanted = chunk_documents(400, chunks, classes)
    exact = (fit_exactly(X, y, C=C / chunks) for C in (0.003, 0.01, 0.03, 0.1))
    best = min(log_loss(wanted, model.predict_proba(new)) for model in exact)
    order = np.argsort(y, kind="stable") if form == "sorted" else np.arange(len(y))
    data = store(X[order], y[order], form, tmp_path / "chunks.parquet")
    with pytest.warns(FastSGDWarning, match="new such groups.*shuffle the rows"):
        model = train(data, multiclass="softmax" if classes > 2 else None)
    found = model.evaluate(store(new, wanted, form, tmp_path / "new.parquet")).log_loss
    assert found < best + 0.08 * (np.log(classes) - best)


def test_the_sentences_of_documents_are_not_told_apart_by_their_names():
    rng, documents, sentences = np.random.default_rng(4), 300, 12
    own = np.append(np.repeat(np.arange(documents), sentences), np.arange(documents, documents + 3000))
    y, known = rng.integers(0, 2, own[-1] + 1)[own], documents * sentences
    words = np.where(
        rng.random((len(y), 10)) < 0.08,
        y[:, None] + 2 * rng.integers(0, 200, (len(y), 10)),
        rng.integers(0, 400, (len(y), 10)),
    )
    names = 1000 + 4 * own[:, None] + rng.integers(0, 4, (len(y), 2))
    table = pa.table(
        {"text": [" ".join(f"w{word}" for word in row) for row in np.hstack([words, names])], "y": y}
    )
    old, new = (Dataset(rows, label="y", text="text") for rows in (table[:known], table[known:]))
    with pytest.warns(FastSGDWarning, match="Neighbouring rows are related"):
        model = train(old, char_ngrams=())
    assert model.evaluate(new).log_loss < np.log(2) + 0.005


@pytest.mark.parametrize(
    ("sentences", "length", "topical"), [(40, 30, 0.3), (20, 10, 0.06)], ids=["plain", "slight"]
)
def test_the_topics_of_documents_get_a_penalty_that_suits_new_documents(sentences, length, topical):
    rng, known = np.random.default_rng(8), 6000
    own = np.append(np.arange(known) // sentences, known + np.arange(4000))
    y, lots, zipf = (
        rng.integers(0, 2, own[-1] + 1)[own],
        rng.random((len(own), length)),
        1 / np.arange(5, 20_005),
    )
    words = rng.choice(len(zipf), lots.shape, p=zipf / zipf.sum())
    words = np.where(lots < 0.1, words // 2 * 2 + y[:, None], words)
    topics = rng.integers(1000, 200_000, (own[-1] + 1, 6))[own[:, None], rng.integers(0, 6, lots.shape)]
    words = np.where(lots > 1 - topical, topics, words)
    table = pa.table({"text": [" ".join(f"w{word}" for word in row) for row in words], "y": y})
    old, new = (Dataset(rows, label="y", text="text") for rows in (table[:known], table[known:]))
    with warnings.catch_warnings(action="ignore"):
        found, *fixed = (
            train(old, alpha=alpha, word_ngrams=1, char_ngrams=()).evaluate(new).log_loss
            for alpha in (None, *np.array([0.1, 0.4, 1.5]) / known)
        )
    assert found < min(fixed) + 0.004


def test_the_stretches_of_one_class_do_not_cut_through_the_videos_of_another():
    rng, videos, frames, width = np.random.default_rng(9), 300, 200, 256
    scenes = rng.standard_normal((videos + 3000, width), np.float32)
    own = np.append(np.repeat(np.arange(videos), frames), np.arange(videos, len(scenes)))
    y = draw(rng, scenes @ rng.normal(0, 0.2, (width, 20)))[own]
    X, known = scenes[own] + 0.6 * rng.standard_normal((len(own), width), np.float32), videos * frames
    with warnings.catch_warnings(action="ignore"):
        found, fixed = (
            fit(X[:known], y[:known], alpha=alpha).evaluate(Dataset(X[known:], y[known:])).log_loss
            for alpha in (None, 0.1)
        )
    assert found < fixed + 0.03


@pytest.mark.parametrize("order", ["shuffled", "by a column", "by a few kinds"])
def test_rows_that_are_not_in_many_short_groups_keep_their_penalty(order):
    X, y, *_ = chunk_documents(20, 200, 2) if order == "by a few kinds" else chunk_documents(4000, 1, 2)
    shuffled = np.random.default_rng(5).permutation(len(y))
    picks = {"shuffled": shuffled[::-1], "by a column": np.argsort(X[:, 0])}.get(order, np.arange(len(y)))
    with warnings.catch_warnings(action="error"):
        found, expected = (fit(X[each], y[each]).settings["alpha"] for each in (picks, shuffled))
    assert 0.5 < found / expected < 2


def test_related_rows_whose_labels_are_their_own_lose_nothing():
    X, _, new, _ = chunk_documents(400, 20, 2)
    rng, (known, truth) = np.random.default_rng(6), np.split(find_margins(np.vstack([X, new]), 2), [len(X)])
    y, shuffled = draw(rng, known), rng.permutation(len(X))
    stored, mixed = (
        excess(truth, model.decision_function(new)) for model in (fit(X, y), fit(X[shuffled], y[shuffled]))
    )
    assert stored < mixed + 0.5


def test_documents_that_were_loaded_several_times_do_not_vouch_for_each_other():
    X, y, new, wanted = chunk_documents(200, 4, 2)
    with warnings.catch_warnings(action="ignore"):
        shuffled = np.random.default_rng(7).permutation(6 * len(y)) % len(y)
        models = fit(np.tile(X, (6, 1)), np.tile(y, 6)), fit(X[shuffled], y[shuffled])
    stored, mixed = (model.evaluate(Dataset(new, wanted)).log_loss for model in models)
    assert stored < mixed + 0.02


def test_a_few_copies_do_not_keep_the_penalty_of_rare_words_at_the_samples():
    rng, known, length = np.random.default_rng(1), 200_000, 12
    own, zipf = np.arange(known + 20_000) // 4, 1 / np.arange(20, 60_020)
    words = rng.choice(len(zipf), (len(own), length), p=zipf / zipf.sum())
    words[:, :2] = rng.integers(len(zipf), size=(own[-1] + 1, 2))[own]
    truth = (rng.normal(0, 2, len(zipf)) * (zipf < 1 / 3000))[words].sum(axis=1)
    rows = np.arange(len(own))
    rows[1::40] -= 1
    table = pa.table(
        {"text": [" ".join(f"w{word}" for word in row) for row in words.tolist()], "y": draw(rng, truth)}
    )
    data = Dataset(table.take(rows[:known]), label="y", text="text")
    with warnings.catch_warnings(action="ignore"):
        found, best = (
            train(data, alpha=alpha, word_ngrams=1, char_ngrams=()).decision_function(table[known:])
            for alpha in (None, 0.03 / known)
        )
    assert excess(truth[known:], found) < excess(truth[known:], best) + 2
