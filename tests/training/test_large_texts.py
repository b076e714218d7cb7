"""Corpora that a sample misjudges, through rare words or near copies, and those too wide to finish whole."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer

from fastsgd import Dataset, FastSGDWarning, train
from tests.training.truths import draw, excess, fit_exactly, spell

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
NEW = 10_000
WORDS = {"word_ngrams": 1, "char_ngrams": ()}


def join(words, y):
    """From the number of each row's words, of which those below 0 are left out."""
    present = words >= 0
    spelled = pa.array(spell("w", np.arange(words.max() + 1))).take(words[present])
    lists = pa.ListArray.from_arrays(np.append(0, np.cumsum(present.sum(axis=1))), spelled)
    return pa.table({"text": pc.binary_join(lists, " "), "y": y})


def learn(table, **settings):
    return train(Dataset(table, label="y", text="text"), **WORDS | settings)


def share_lost(truth, margins, best):
    return (excess(truth, margins) - excess(truth, best)) / (100 - excess(truth, best))


def count(words):
    rows = np.repeat(np.arange(len(words)), words.shape[1])
    return sparse.csr_array((np.ones(words.size), (rows, words.ravel())))


def fit_words(words, y, precision):
    """Give the margins of the last rows under an exact fit to the others."""
    X = (count(words) > 0).astype(float)
    X = sparse.csr_array(X / np.sqrt(X.sum(axis=1))[:, None])
    return fit_exactly(X[:-NEW], y[:-NEW], C=1 / precision, tol=1e-5, solver="newton-cg").decision_function(
        X[-NEW:]
    )


@pytest.fixture(scope="module")
def rare_words():
    """A text's twenty common words say nothing, and a sample meets its three telling ones a few times at most."""
    rng, rows = np.random.default_rng(0), 150_000
    telling = rng.integers(0, 30_000, (rows, 3))
    words = np.hstack([telling, rng.integers(30_000, 32_000, (rows, 20))])
    truth = rng.normal(0, 1.5, 30_000)[telling].sum(axis=1)
    return words, join(words, y := draw(rng, truth)), truth[-NEW:], fit_words(words, y, 0.03)


def test_a_signal_that_a_small_sample_of_long_texts_understates_is_learned():
    rng, rows = np.random.default_rng(4), 40_000
    words = rng.integers(0, 20_000, (rows, 300))
    truth = rng.normal(0, 0.15, 20_000)[words].sum(axis=1)
    table = join(words, y := draw(rng, truth))
    margins = learn(table[:-NEW], memory="32MB").decision_function(table[-NEW:])
    assert share_lost(truth[-NEW:], margins, fit_words(words, y, 0.2)) < 0.04


@pytest.mark.parametrize("form", ["text", "lists", "tf-idf"])
def test_rare_words_that_decide_the_label_get_the_penalty_that_suits_them(rare_words, form):
    words, table, truth, exact = rare_words
    if form == "tf-idf":
        X = TfidfTransformer().fit_transform(count(words))
    else:
        X = pa.table({"text": table["text"] if form == "text" else pc.split_pattern(table["text"], " ")})
    roles, settings = ({"text": "text"}, WORDS) if form == "text" else ({}, {})
    model = train(Dataset(X[:-NEW], table["y"].to_numpy()[:-NEW], **roles), **settings)
    assert share_lost(truth, model.decision_function(X[-NEW:]), exact) < 0.02


def test_rare_words_are_found_where_the_sample_sees_no_signal_at_all():
    rng, rows = np.random.default_rng(0), 80_000
    telling = rng.integers(0, 15_000, (rows, 2))
    words = np.hstack([telling, rng.integers(15_000, 17_000, (rows, 60))])
    truth = rng.normal(0, 1.5, 15_000)[telling].sum(axis=1)
    table = join(words, y := draw(rng, truth))
    margins = learn(table[:-NEW], memory="64MB").decision_function(table[-NEW:])
    assert share_lost(truth[-NEW:], margins, fit_words(words, y, 0.015)) < 0.05


def test_a_list_that_repeats_its_common_items_does_not_overfit():
    rng, rows, shares = np.random.default_rng(5), 40_000, 1 / np.arange(1, 50_001)
    words = rng.choice(50_000, (rows, 100), p=shares / shares.sum())
    effects = rng.normal(0, 0.5, 50_000) * (rng.random(50_000) < 0.1) * (np.arange(50_000) > 50)
    truth = effects[words].sum(axis=1)
    X = pa.table({"words": pc.split_pattern(join(words, y := draw(rng, truth))["text"], " ")})
    margins = train(Dataset(X[:-NEW], y[:-NEW])).decision_function(X[-NEW:])
    assert share_lost(truth[-NEW:], margins, fit_words(words, y, 0.5)) < 0.05


@pytest.mark.parametrize(("texts", "order"), [(20_000, "together"), (20_000, "shuffled"), (4000, "shuffled")])
def test_variants_of_a_text_do_not_pass_for_new_ones(texts, order):
    """Each text comes eight times, with other words left out. Its own rare words would give its label away."""
    rng, rows = np.random.default_rng(1), texts + NEW
    words = np.hstack([rng.integers(0, texts // 20, (rows, 12)), rng.integers(1000, 60_000, (rows, 12))])
    truth = rng.normal(0, 0.5, 1000)[words[:, :12]].sum(axis=1)
    y, picks = draw(rng, truth), np.repeat(np.arange(texts), 8)
    picks = picks if order == "together" else rng.permutation(picks)
    model = learn(join(np.where(rng.random((len(picks), 24)) < 0.1, -1, words[picks]), y[picks]))
    margins = model.decision_function(join(words[-NEW:], y[-NEW:]))
    assert share_lost(truth[-NEW:], margins, fit_words(words, y, 0.3)) < 0.05


@pytest.mark.parametrize("form", ["sparse", "lists"])
def test_nor_do_they_in_other_forms(form):
    rng, texts = np.random.default_rng(1), 2000
    words = np.hstack(
        [rng.integers(0, 100, (texts + NEW, 12)), rng.integers(1000, 60_000, (texts + NEW, 12))]
    )
    truth = rng.normal(0, 0.5, 100)[words[:, :12]].sum(axis=1)
    y, picks = draw(rng, truth), rng.permutation(6 * texts) % texts
    variants = np.where(
        rng.random((len(picks), 24)) < 0.1, rng.integers(100, 1000, (len(picks), 24)), words[picks]
    )
    if form == "sparse":
        old, new = (matrix := count(np.vstack([variants, words[-NEW:]])))[:-NEW], matrix[-NEW:]
        data = Dataset(old, y[picks])
    else:
        old, new = (pa.table({"words": list(spell("w", each))}) for each in (variants, words[-NEW:]))
        data = Dataset(old.append_column("y", [y[picks]]), label="y")
    assert share_lost(truth[-NEW:], train(data).decision_function(new), fit_words(words, y, 4)) < 0.1


@pytest.fixture(scope="module")
def phrases():
    """Words come in phrases that overlap, which an epoch of SGD hardly tells apart, beside many that are rare."""
    rng, rows = np.random.default_rng(2), 70_000
    said = rng.integers(0, 3000, (rows, 4))
    parts = np.hstack([rng.integers(0, 60, (3000, 4)), 60 + np.arange(3000)[:, None]])
    words = np.hstack([parts[said].reshape(rows, -1), rng.integers(4000, 200_000, (rows, 8))])
    truth = rng.normal(0, 1, 3000)[said].sum(axis=1)
    table = join(words, y := draw(rng, truth))
    return table[:-NEW], table[-NEW:], truth[-NEW:], fit_words(words, y, 0.15)


@pytest.mark.parametrize("memory", ["32MB", "48MB"])
def test_with_no_room_to_finish_every_weight_the_common_ones_are_finished(phrases, memory):
    table, new, truth, exact = phrases
    model = learn(table, memory=memory)
    assert "no room for finishing passes over every weight" in repr(model)
    assert share_lost(truth, model.decision_function(new), exact) < 0.03
    again = learn(table, memory=memory, **model.settings)
    np.testing.assert_array_equal(again.decision_function(new), model.decision_function(new))


def test_such_a_run_resumes_to_the_same_bits_and_warns_if_a_tolerance_was_asked_for(phrases, tmp_path):
    def interrupt(record):
        if record["epoch"] == 3:
            raise KeyboardInterrupt

    settings = {"memory": "48MB", "alpha": 3e-6, "tol": 0.005}
    saving = {"checkpoint": tmp_path / "run.ckpt", "resume": True}
    with pytest.raises(KeyboardInterrupt):
        learn(phrases[0], callback=interrupt, **settings, **saving)
    with pytest.warns(FastSGDWarning, match="no room for the finishing passes"):
        resumed, unbroken = (learn(phrases[0], **settings, **more) for more in (saving, {}))
    assert len(resumed.history) > 3
    np.testing.assert_array_equal(
        resumed.decision_function(phrases[1]), unbroken.decision_function(phrases[1])
    )


@pytest.mark.parametrize("classes", [2, 4])
def test_spam_that_comes_again_and_again_does_not_make_the_model_a_constant(classes):
    rng, rows = np.random.default_rng(0), 150_000
    words = (30_000 ** rng.random((rows + NEW, 18))).astype(int)
    margins = rng.normal(0, 0.3, (30_000, classes))[words].sum(axis=1) + rng.gumbel(
        size=(len(words), classes)
    )
    y = (
        margins.argmax(axis=1)
        if classes > 2
        else (margins[:, 0] > np.quantile(margins[:, 0], 0.98)).astype(int)
    )
    is_spam = rng.random(len(y)) < (0.05 if classes > 2 else 0.02)
    words[is_spam], y[is_spam] = words[rng.integers(30, size=is_spam.sum())], classes if classes > 2 else 1
    table = join(words, y)
    found, plain = (
        learn(table[:rows], alpha=alpha, multiclass="softmax").evaluate(table[rows:]).log_loss
        for alpha in (None, 1 / rows)
    )
    assert found < 1.02 * plain


def test_rows_of_every_label_that_were_loaded_again_are_no_templates():
    rng = np.random.default_rng(0)
    words = (5000 ** rng.random((4000 + NEW, 18))).astype(int)
    table = join(words, draw(rng, rng.normal(0, 0.2, 5000)[words].sum(axis=1)))
    picks = rng.permutation(np.repeat(np.arange(4000), np.where(rng.random(4000) < 0.3, 4, 1)))
    found, plain = (learn(rows).evaluate(table[4000:]).log_loss for rows in (table.take(picks), table[:4000]))
    assert found < 1.04 * plain
