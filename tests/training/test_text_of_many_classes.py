"""Text of so many classes that its weights fill `memory`, which leaves no room for finishing passes."""

import string
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from fastsgd import Dataset, train
from tests.training.truths import spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
CLASSES, WORDS, MEMORY = 100, 3000, 200_000_000


def write_texts(rows, seed):
    """Give each text ten words, of which one or two tell its class. Their runs of characters say the same again."""
    language, rng = np.random.default_rng(0), np.random.default_rng(seed)
    words = np.array(["".join(each) for each in language.choice(list(string.ascii_lowercase), (WORDS, 7))])
    own, y = language.integers(0, WORDS, (CLASSES, 6)), rng.integers(0, CLASSES, rows)
    zipf = 1 / np.arange(3, WORDS + 3)
    picks = rng.choice(WORDS, (rows, 10), p=zipf / zipf.sum())
    picks = np.where(rng.random(picks.shape) < 0.15, own[y[:, None], rng.integers(0, 6, picks.shape)], picks)
    table = pa.table({"text": [" ".join(row) for row in words[picks]], "y": spell("c", y)})
    return Dataset(table, label="y", text="text")


def test_a_full_table_learns_about_as_well_as_the_exact_optimum_and_becomes_a_model_within_memory():
    old, new = write_texts(8000, 1), write_texts(2000, 2)
    exact = train(old, multiclass="softmax", hash_bits=15, alpha=0.01 / 8000, memory="4GB", tol=0.02)

    # The buffers reserve more than they touch, so only what comes after the last pass counts.
    def count_anew(_):
        tracemalloc.start()
        tracemalloc.clear_traces()

    try:
        full = train(old, multiclass="softmax", memory=MEMORY, callback=count_anew)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert full.settings["hash_bits"] == 15
    assert peak < 0.75 * MEMORY
    assert full.evaluate(new).log_loss < 1.06 * exact.evaluate(new).log_loss


def test_classes_of_one_row_leave_sorted_documents_their_penalty():
    """Such a class is likely to be missing from the sample."""
    rng, known, classes = np.random.default_rng(4), 30_000, 30
    own = np.append(np.arange(known) // 10, known + np.arange(4000))
    sizes = (np.arange(classes) % 3 < 2) / np.arange(1, classes + 1)
    y = rng.choice(classes, own[-1] + 1, p=sizes / sizes.sum())[own]
    y[:classes] = np.arange(classes)
    lots, zipf = rng.random((len(y), 100)), 1 / np.arange(5, 5005)
    picks = rng.choice(len(zipf), lots.shape, p=zipf / zipf.sum())
    picks = np.where(lots < 0.15, picks // classes * classes + y[:, None], picks)
    topics = rng.integers(1000, 50_000, (own[-1] + 1, 6))[own[:, None], rng.integers(0, 6, lots.shape)]
    words = np.array([f"w{word}" for word in range(50_000)], object)[np.where(lots > 0.8, topics, picks)]
    table = pa.table({"text": [" ".join(row) for row in words], "y": y})
    parts = table.take(np.argsort(y[:known], kind="stable")), table[known:]
    old, new = (Dataset(rows, label="y", text="text") for rows in parts)
    found, fixed = (
        train(old, multiclass="softmax", memory=MEMORY, alpha=alpha).evaluate(new).log_loss
        for alpha in (None, 0.01 / known)
    )
    assert found < 1.1 * fixed


@pytest.mark.parametrize("given", [{"l1_ratio": 0.15}, {"optimizer": "ftrl"}, {"batch_size": 64}])
def test_other_update_rules_learn_it_without_finishing_passes_too(given):
    old, new = write_texts(3000, 1), write_texts(2000, 2)
    shared = {"multiclass": "softmax", "alpha": 0.01 / 3000, "epochs": 5, "char_ngrams": (), "word_ngrams": 1}
    usual, other = (train(old, **shared, **more).evaluate(new).log_loss for more in ({}, given))
    assert other < 1.15 * usual


@pytest.mark.parametrize("seed", range(3))
def test_a_few_examples_of_each_class_get_about_the_best_penalty(seed):
    """Each language has words of its own, few of which come twice."""
    rng, y = np.random.default_rng(seed), np.arange(2000) % 20
    picks = rng.integers(3000, size=(len(y), 20)) * 20 + y[:, None]
    table = pa.table({"text": [" ".join(row) for row in spell("w", picks)], "y": y})
    few, shared = (
        Dataset(table[:200], label="y", text="text"),
        {"multiclass": "softmax", "char_ngrams": (), "word_ngrams": 1},
    )
    found, *others = (
        train(few, alpha=alpha, **shared).evaluate(table[200:]).log_loss for alpha in (None, 1e-6, 1e-5, 1e-4)
    )
    assert found < 1.02 * min(others)


def write_languages(rows, seed, languages=30, words=2):
    """Give each text a few new words, whose language has letters of its own that it favours."""
    shares = np.random.default_rng(0).dirichlet(np.full(26, 0.4), languages).cumsum(axis=1)
    rng = np.random.default_rng(seed)
    y = rng.integers(0, languages, rows)
    codes = (rng.random((rows, words, 6, 1)) > shares[y][:, None, None, :-1]).sum(axis=3)
    texts = [" ".join(map("".join, own)) for own in np.array(list(string.ascii_lowercase))[codes]]
    return Dataset(pa.table({"text": texts, "y": y}), label="y", text="text")


def test_a_few_new_words_are_told_by_their_letters():
    old, new = write_languages(1500, 1, languages=8), write_languages(2000, 2, languages=8)
    usual, longer = (train(old, multiclass="softmax", char_ngrams=runs) for runs in (None, (3, 5)))
    assert usual.evaluate(new).log_loss < 0.7 * longer.evaluate(new).log_loss


def test_one_class_against_the_rest_is_not_timid():
    old, new = write_languages(1500, 1), write_languages(2000, 2)
    found, *fixed = (
        train(old, multiclass="ovr", char_ngrams=(3, 3), alpha=alpha).evaluate(new).log_loss
        for alpha in (None, 1e-5, 1e-7)
    )
    assert found < 1.05 * min(fixed)
