"""Sparse indices in units of their own, in a first run and in one that continues it."""

import functools
import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import sparse

from fastsgd import Dataset, FastSGDWarning, load, train
from tests.solve.problems import draw, excess

pytestmark = pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
DAY, WORDS = 6000, 300
FIRST, SECOND, NEW_ROWS = slice(DAY), slice(DAY, 2 * DAY), slice(2 * DAY, None)


def counts():
    """Three days of heavy-tailed counts, and their true margins."""
    return tuple(each.copy() for each in draw_counts())


@functools.cache
def draw_counts():
    rng = np.random.default_rng(0)
    X = sparse.csr_matrix(rng.lognormal(size=(3 * DAY, WORDS)) * (rng.random((3 * DAY, WORDS)) < 0.03))
    return X, X @ rng.normal(0, 0.4, WORDS)


def with_measurements(share, unit, first_row=0):
    X, truth = counts()
    rng = np.random.default_rng(2)
    more = rng.normal(size=(3 * DAY, 3)) * (rng.random((3 * DAY, 3)) < share)
    more[:first_row] = 0
    truth = truth + more @ [2, -2, 2]
    return sparse.hstack([X, sparse.csr_matrix(more * unit)], "csr"), draw(truth), truth


def test_an_index_in_tiny_units_is_learned_though_most_rows_lack_it():
    X, y, truth = with_measurements(0.3, 1e-4)
    model = train(Dataset(X[: 2 * DAY], y[: 2 * DAY]))
    assert excess(truth[NEW_ROWS], model.decision_function(X[NEW_ROWS])) < 0.1


@pytest.mark.parametrize(("share", "unit"), [(0.3, 1e-4), (0.9, 1e-4), (0.9, 1e9)])
def test_an_index_that_is_new_on_a_later_day_is_learned_in_any_units(share, unit):
    X, y, truth = with_measurements(share, unit, first_row=DAY)
    model = train(Dataset(X[SECOND], y[SECOND]), init=train(Dataset(X[FIRST], y[FIRST])))
    assert excess(truth[NEW_ROWS], model.decision_function(X[NEW_ROWS])) < 0.12


@pytest.mark.parametrize("sentinel", [1e6, -1e30])
@pytest.mark.parametrize(
    "settings", [{}, {"epochs": 2}, {"l1_ratio": 1.0}, {"alpha": 0}, {"multiclass": "softmax"}]
)
def test_a_sentinel_on_a_later_day_leaves_the_other_indices_learned(settings, sentinel):
    X, truth = counts()
    y = draw(truth) * (1 + ("multiclass" in settings) * (np.arange(3 * DAY) % 2))
    first, spoiled = train(Dataset(X[FIRST], y[FIRST]), **settings), X[SECOND].tolil()
    spoiled[np.flatnonzero(y[SECOND] == 0)[0], 7] = spoiled[np.flatnonzero(y[SECOND])[0], 7] = sentinel
    clean, model = (
        train(Dataset(rows, y[SECOND]), init=first, **settings) for rows in (X[SECOND], spoiled.tocsr())
    )
    later = Dataset(X[NEW_ROWS], y[NEW_ROWS])
    assert model.evaluate(later).log_loss < clean.evaluate(later).log_loss + 0.005


def write_vw(path, seed, names=("price", "rate", "year", "pressure", "height")):
    """Numbers in units of their own, most of them far from 0. Gives the true margins."""
    forms = {
        "price": (0, 1e4),
        "rate": (0, 1e-3),
        "year": (2000, 5),
        "pressure": (-900, 9),
        "height": (170, 8),
        "age": (40, 12),
    }
    rng = np.random.default_rng(seed)
    words, numbers = rng.integers(50, size=DAY), rng.normal(size=(DAY, len(names)))
    truth = np.sin(words) + numbers @ np.linspace(1, -1.5, 5)[: len(names)]
    with path.open("w") as file:
        for label, word, row in zip(draw(truth, seed + 9), words, numbers, strict=True):
            terms = (
                f"{name}:{forms[name][0] + forms[name][1] * x:.7g}"
                for name, x in zip(names, row, strict=True)
            )
            print(2 * label - 1, f"|text word{word} |numbers", *terms, file=file)
    return truth


def test_numbers_of_a_vw_file_keep_their_weights_when_the_hash_grows(tmp_path):
    paths = [tmp_path / f"{day}.vw" for day in range(3)]
    *_, truth = (write_vw(path, day) for day, path in enumerate(paths))
    train(paths[0], hash_bits=14).save(tmp_path / "first.fsgd")
    first = load(tmp_path / "first.fsgd")
    unmoved = train(paths[1], init=first, hash_bits=20, epochs=1, optimizer="sgd", learning_rate=1e-12)
    assert unmoved.decision_function(paths[2]) == pytest.approx(first.decision_function(paths[2]), abs=1e-4)
    train(paths[1], init=first, hash_bits=20).save(tmp_path / "second.fsgd")
    assert excess(truth, load(tmp_path / "second.fsgd").decision_function(paths[2])) < 0.02


def test_a_number_that_is_absent_while_the_hash_grows_keeps_its_weight(tmp_path):
    paths = [tmp_path / f"{day}.vw" for day in range(3)]
    for day, path in enumerate(paths):
        write_vw(path, day, ("price", "rate") if day == 1 else ("price", "rate", "age"))
    first = train(paths[0], hash_bits=14)
    unmoved = train(paths[1], init=first, hash_bits=20, epochs=1, optimizer="sgd", learning_rate=1e-12)
    assert unmoved.decision_function(paths[2]) == pytest.approx(first.decision_function(paths[2]), abs=1e-4)


def test_a_run_that_gave_new_scales_resumes_to_the_same_bits(tmp_path):
    def interrupt(record):
        raise KeyboardInterrupt

    X, y, _ = with_measurements(0.9, 1e-4, first_row=DAY)
    X.data[X.indptr[DAY + 5]] = 1e12
    data, first = Dataset(X[SECOND], y[SECOND]), train(Dataset(X[FIRST], y[FIRST]))
    with pytest.raises(KeyboardInterrupt):
        train(data, init=first, checkpoint=tmp_path / "run", callback=interrupt)
    resumed = train(data, init=first, checkpoint=tmp_path / "run", resume=True)
    assert np.array_equal(resumed.coef, train(data, init=first).coef)


@pytest.mark.parametrize("form", ["matrix", "vw"])
def test_an_index_that_most_rows_have_outlives_a_sentinel_that_agrees_with_its_label(form, tmp_path):
    def day(rows, name):
        if form == "matrix":
            return Dataset(X[rows], y[rows])
        with (tmp_path / name).open("w") as file:
            for label, row in zip(y[rows], X[rows], strict=True):
                print(2 * label - 1, "|", *map("f{}:{:.7g}".format, row.indices, row.data), file=file)
        return Dataset(tmp_path / name)

    X, y, truth = with_measurements(1, 1)
    X[DAY + np.flatnonzero(y[SECOND])[0], WORDS] = 1e12
    first, later = train(day(FIRST, "first.vw")), day(NEW_ROWS, "later.vw")
    model = train(day(slice(DAY, DAY + 1000), "second.vw"), init=first)
    before, after = (excess(truth[NEW_ROWS], each.decision_function(later)) for each in (first, model))
    assert after < before + 0.005


def test_a_new_index_far_from_zero_is_centred():
    X, y, truth = with_measurements(1, 1, first_row=DAY)
    X.data[X.indices == WORDS] += 2000
    model = train(Dataset(X[SECOND], y[SECOND]), init=train(Dataset(X[FIRST], y[FIRST])))
    assert excess(truth[NEW_ROWS], model.decision_function(X[NEW_ROWS])) < 0.12


def test_new_words_in_a_chunk_of_two_rows_keep_the_common_scale():
    X, truth = counts()
    y = draw(truth)
    first = train(Dataset(sparse.hstack([X[FIRST], np.zeros((DAY, 1))], "csr"), y[FIRST]))

    def weigh_new_word(value):
        rows = sparse.hstack([X[:2], np.array([[value], [1.1 * value]])], "csr")
        return train(Dataset(rows, [1, 1]), init=first).coef[WORDS]

    assert weigh_new_word(0.02) == pytest.approx(weigh_new_word(0.2) / 10, rel=0.1)


def with_sentinels(sentinel, labels):
    """The second day has a sentinel in rows of these labels, at an index that a fifth of the rows have."""
    X, y, truth = with_measurements(0.2, 1)
    X = X.tolil()
    X[[DAY + np.flatnonzero(y[SECOND] == label)[at] for at, label in enumerate(labels)], WORDS] = sentinel
    return X.tocsr(), y, truth


def learn_two_days(X, y, continued, **settings):
    init = train(Dataset(X[FIRST], y[FIRST])) if continued else None
    return train(Dataset(X[DAY * continued : 2 * DAY], y[DAY * continued : 2 * DAY]), init=init, **settings)


@pytest.mark.parametrize("continued", [False, True])
@pytest.mark.parametrize("sentinel", [999_999, 1e20])
def test_an_index_that_few_rows_have_outlives_a_sentinel_that_agrees_with_its_label(sentinel, continued):
    X, y, truth = with_sentinels(sentinel, [1, 1, 1])
    clean, model = (learn_two_days(rows, y, continued) for rows in (with_measurements(0.2, 1)[0], X))
    before, after = (excess(truth[NEW_ROWS], each.decision_function(X[NEW_ROWS])) for each in (clean, model))
    assert after < before + 0.01


@pytest.mark.parametrize("continued", [False, True])
@pytest.mark.parametrize("sentinel", [999, 999_999])
def test_a_sentinel_that_costs_such_an_index_its_weight_is_named(sentinel, continued):
    X, y, _ = with_sentinels(sentinel, [0, 1, 0, 1])
    with pytest.warns(FastSGDWarning, match=f"Index {WORDS} holds {sentinel},"):
        learn_two_days(X, y, continued)


def test_lines_without_features_take_no_table_of_all_the_slots(tmp_path):
    (tmp_path / "a.vw").write_text(
        "".join(f"{row % 30 // 15} |n year:{1990 + row % 30}\n" for row in range(300))
    )
    (tmp_path / "b.vw").write_text("0 |\n1 |\n" * 20)
    first = train(tmp_path / "a.vw", hash_bits=26)
    train(tmp_path / "a.vw", init=first)
    tracemalloc.start()
    with warnings.catch_warnings(action="ignore"):
        train(tmp_path / "b.vw", init=first)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
