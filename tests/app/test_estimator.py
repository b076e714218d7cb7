import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn import linear_model
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import SelectFromModel
from sklearn.metrics import get_scorer, log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils._test_common.instance_generator import _get_expected_failed_checks
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    estimator_checks_generator,
)

import fastsgd
from fastsgd import SGDClassifier
from tests.training.problems import blobs, logistic

X, Y, MARGINS = logistic(3000)
NAMES = list("abcdef")
EXCUSED = _get_expected_failed_checks(linear_model.SGDClassifier())
CHECKS = [
    check for _, check in estimator_checks_generator(SGDClassifier()) if check.func.__name__ not in EXCUSED
]


@pytest.mark.filterwarnings("ignore::fastsgd.FastSGDWarning")
@pytest.mark.parametrize("check", CHECKS, ids=lambda check: check.func.__name__)
def test_passes_every_check_that_scikit_learns_own_does(check):
    check(SGDClassifier())


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("SGDClassifier", SGDClassifier())


@pytest.mark.parametrize(
    ("parameters", "settings"),
    [
        ({}, {}),
        ({"penalty": "l1", "alpha": 0.01, "max_iter": 3}, {"l1_ratio": 1, "alpha": 0.01, "epochs": 3}),
        ({"penalty": "elasticnet", "random_state": 4}, {"l1_ratio": 0.15, "seed": 4}),
        ({"penalty": None, "eta0": 0.1}, {"alpha": 0, "learning_rate": 0.1}),
        ({"learning_rate": "invscaling", "loss": "hinge"}, {"schedule": "invscaling", "loss": "hinge"}),
        ({"early_stopping": True, "n_iter_no_change": 2}, {"validation": 0.1, "patience": 2}),
        ({"class_weight": {True: 3}}, {"class_weight": {True: 3}}),
    ],
)
def test_fit_is_train(parameters, settings):
    estimator, model = SGDClassifier(**parameters).fit(X, Y), fastsgd.train(fastsgd.Dataset(X, Y), **settings)
    np.testing.assert_array_equal(estimator.coef_, [model.coef])
    np.testing.assert_array_equal(estimator.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize("name", ["eta0", "learning_rate", "max_iter", "penalty", "loss"])
def test_a_bad_parameter_goes_by_its_own_name(name):
    with pytest.raises(fastsgd.SettingError, match=f"^{name}="):
        SGDClassifier(**{name: "wrong"}).fit(X, Y)


def test_frames_and_memmaps_give_the_same_model(tmp_path):
    np.save(tmp_path / "x.npy", X)
    expected = SGDClassifier().fit(X, Y).predict_proba(X)
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    for data in (mapped, pd.DataFrame(X, columns=NAMES), pl.DataFrame(X, schema=NAMES)):
        estimator = SGDClassifier().fit(data, Y)
        np.testing.assert_array_equal(estimator.predict_proba(data), expected)
        assert data is mapped or estimator.feature_names_in_.tolist() == NAMES


def test_dense_and_sparse_rows_can_be_mixed():
    for first, second in ((X, sparse.csr_array(X)), (sparse.csc_matrix(X), X)):
        estimator = SGDClassifier().partial_fit(first, Y, [False, True]).partial_fit(second, Y)
        np.testing.assert_allclose(estimator.predict_proba(first), estimator.predict_proba(second), atol=1e-6)
        assert log_loss(Y, estimator.predict_proba(X)) < best_loss() + 0.02


def best_loss():
    return log_loss(Y, 1 / (1 + np.exp(-MARGINS)))


def test_works_in_a_pipeline_under_a_parallel_search_and_pickles():
    pipeline = make_pipeline(PolynomialFeatures(1), SGDClassifier())
    search = GridSearchCV(
        pipeline, {"sgdclassifier__alpha": [100, 1e-4]}, n_jobs=2, cv=2, error_score="raise"
    )
    assert search.fit(X, Y).best_params_ == {"sgdclassifier__alpha": 1e-4}
    np.testing.assert_array_equal(
        pickle.loads(pickle.dumps(search)).predict_proba(X), search.predict_proba(X)
    )


def test_a_hinge_has_no_probability_until_it_is_calibrated():
    assert not hasattr(SGDClassifier("hinge"), "predict_proba")
    calibrated = CalibratedClassifierCV(SGDClassifier("hinge"), cv=2).fit(X, Y)
    assert log_loss(Y, calibrated.predict_proba(X)) < best_loss() + 0.01


def in_chunks(estimator, X, y, size):
    for first in range(0, len(y), size):
        estimator.partial_fit(X[first : first + size], y[first : first + size], np.unique(y))
    return estimator


@pytest.mark.parametrize(("optimizer", "tolerance"), [("adagrad", 1e-6), (None, 0.01)])
def test_partial_fit_in_chunks_is_one_pass_over_all(optimizer, tolerance):
    """The default's whitening is fitted on the first chunk alone."""
    shared = {"scale": False, "shuffle": False, "alpha": 1e-3, "fit_intercept": False, "batch_size": 10}
    whole = SGDClassifier(max_iter=1, learning_rate="constant", optimizer=optimizer, **shared).fit(X, Y)
    chunked = in_chunks(SGDClassifier(optimizer=optimizer, **shared), X, Y, 500)
    np.testing.assert_allclose(chunked.coef_, whole.coef_, atol=tolerance)


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd"])
def test_partial_fit_learns_a_row_at_a_time(optimizer):
    estimator = in_chunks(SGDClassifier(optimizer=optimizer), X[:400], Y[:400], 1)
    assert log_loss(Y, estimator.predict_proba(X)) < best_loss() + 0.08


def test_partial_fit_remembers_unless_given_a_half_life():
    chunked = in_chunks(SGDClassifier(), X, Y, 150)
    np.testing.assert_allclose(chunked.coef_, SGDClassifier().fit(X, Y).coef_, atol=0.05)
    rows, flipped = np.vstack([X, X[:1000]]), np.append(Y, ~Y[:1000])
    assert in_chunks(SGDClassifier(), rows, flipped, 500).score(X, Y) > 0.6
    assert in_chunks(SGDClassifier(half_life=200), rows, flipped, 500).score(X, Y) < 0.4


def test_class_weights_count_in_chunks_of_one_class():
    noise, y = X[:400, :1], np.arange(400) // 4 % 2
    estimator = in_chunks(SGDClassifier(class_weight={1: 4}), noise, y, 4)
    assert estimator.predict_proba(noise)[:, 1].mean() == pytest.approx(0.8, abs=0.05)


def test_partial_fit_learns_classes_that_the_first_chunk_lacks():
    X, y = blobs(1500)
    first = y == "a"
    estimator = SGDClassifier().partial_fit(X[first][:50], y[first][:50], ["a", "b", "c"])
    assert in_chunks(estimator, X, y, 300).score(X, y) > 0.9
    with pytest.raises(fastsgd.DataError, match=r'y\[1\] is "z"'):
        estimator.partial_fit(X[:2], ["a", "z"])


def test_warm_start_continues():
    slow = {"max_iter": 1, "eta0": 0.01}
    once = SGDClassifier(**slow).fit(X, Y).fit(X, Y)
    twice = SGDClassifier(warm_start=True, **slow).fit(X, Y).fit(X, Y)
    assert log_loss(Y, twice.predict_proba(X)) < log_loss(Y, once.predict_proba(X)) - 0.005


@pytest.mark.parametrize("loss", ["log_loss", "modified_huber"])
@pytest.mark.parametrize("kind", ["frame", "sparse", "classes"])
def test_an_exported_model_predicts_the_same(kind, loss):
    data, y = {"frame": (pd.DataFrame(X + 50, columns=NAMES), Y), "sparse": (sparse.csr_array(X), Y)}.get(
        kind, blobs(600)
    )
    model = fastsgd.train(fastsgd.Dataset(data, y), loss=loss, multiclass="ovr")
    exported = model.to_sklearn()
    np.testing.assert_allclose(exported.predict_proba(data), model.predict_proba(data), atol=1e-5)
    np.testing.assert_array_equal(exported.predict(data), model.predict(data))


@pytest.mark.parametrize("positive", ["churned", "stayed"])
def test_an_export_has_sorted_classes_whichever_is_positive(positive):
    y = np.where(Y, "churned", "stayed")
    model = fastsgd.train(fastsgd.Dataset(X, y, positive=positive))
    exported = model.to_sklearn()
    assert exported.classes_.tolist() == ["churned", "stayed"]
    assert get_scorer("neg_log_loss")(exported, X, y) == pytest.approx(
        -model.evaluate(fastsgd.Dataset(X, y)).log_loss
    )
    np.testing.assert_array_equal(exported.predict(X), model.predict(X))


def test_an_exported_model_needs_no_fastsgd():
    model = fastsgd.train(fastsgd.Dataset(X, Y))
    script = (
        "import pickle, sys; sys.modules['fastsgd'] = None; print(pickle.load(sys.stdin.buffer).coef_[0, 0])"
    )
    done = subprocess.run([sys.executable, "-c", script], input=pickle.dumps(model.to_sklearn()), stdout=-1)
    assert float(done.stdout) == model.coef[0]


def test_export_refuses_what_it_cannot_represent():
    with pytest.raises(fastsgd.SettingError, match="threshold of 0"):
        fastsgd.train(fastsgd.Dataset(X, Y)).with_threshold(1).to_sklearn()
    with pytest.raises(fastsgd.SettingError, match="-999 as missing"):
        fastsgd.train(fastsgd.Dataset(X, Y, na_values=["?", "-999"])).to_sklearn()
    with pytest.raises(fastsgd.SettingError, match='hashes "word"'):
        fastsgd.train(fastsgd.Dataset(pd.DataFrame({"word": np.where(Y, "up", "down")}), Y)).to_sklearn()


def shops(rows=1500):
    rng = np.random.default_rng(0)
    size, shop, code, hour = (
        rng.normal(size=rows),
        rng.choice(list("abc"), rows),
        *rng.integers(0, [[4], [24]], (2, rows)),
    )
    frame = pd.DataFrame(
        {
            "size": size,
            "shop": shop,
            "code": pd.Categorical(code),
            "when": pd.to_datetime(hour, unit="h"),
            "note": np.where(size > 1, "a big one", "a one"),
        },
        index=pd.Index(rng.permutation(rows), name="id"),
    )
    return frame, size**2 + 2 * (shop == "a") * (code % 2) + (hour < 9) + rng.logistic(size=rows) / 4 > 1.5


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_of_any_columns_gives_the_model_of_train(library):
    frame, y = shops()
    settings = {"cross": [("shop", "code")], "curves": "auto", "calendar": ["when"]}
    model = fastsgd.train(fastsgd.Dataset(frame.reset_index(drop=True), y, text="note"), **settings)
    given = frame if library == "pandas" else pl.from_pandas(frame.astype({"code": str}))
    estimator = clone(SGDClassifier(text=["note"], **settings)).fit(given, y)
    np.testing.assert_allclose(estimator.decision_function(given), model.decision_function(frame), atol=1e-9)
    assert estimator.score(given, y) > 0.88
    assert estimator.feature_names_in_.tolist() == list(frame)
    with pytest.raises(AttributeError, match="curves or calendar effects"):
        _ = estimator.coef_
    with pytest.raises(ValueError, match="feature names should match"):
        estimator.predict(frame.drop(columns="shop"))


def test_partial_fit_takes_strings_and_a_matrix_may_hold_codes():
    frame, y = shops()
    frame, y = frame[["size", "shop"]], (frame["shop"] == "b").to_numpy() | (frame["size"] > 1).to_numpy()
    estimator = SGDClassifier(memory="64MB")
    for rows in np.split(np.arange(len(y)), [30, 60, 500]):
        estimator.partial_fit(frame.iloc[rows], y[rows], classes=[False, True])
    assert estimator.coef_.shape == (1, 2)
    assert estimator.score(frame, y) > 0.9
    matrix = np.column_stack([frame["size"], frame["shop"].map(ord)])
    assert SGDClassifier(categorical=[1], curves=[0], memory="64MB").fit(matrix, y).score(matrix, y) > 0.97


def test_softmax_is_used_past_two_classes():
    y = X[:, :3].argmax(axis=1)
    estimator = SGDClassifier(multiclass="softmax").fit(X, y)
    np.testing.assert_allclose(estimator.predict_proba(X), softmax(estimator.decision_function(X), axis=1))
    assert SGDClassifier(multiclass="softmax").fit(X, Y).coef_.shape == (1, X.shape[1])


@pytest.mark.parametrize("form", ["frame", "objects", "lists"])
def test_coef_has_an_entry_for_each_input_column(form):
    shop = np.where(X[:, 5] > 0, "north", "south")
    frame = pd.DataFrame({"shop": shop, "noise": X[:, 0], "note": shop, "signal": MARGINS})
    rows, roles = (frame, {}) if form == "frame" else (frame.to_numpy(), {"categorical": [0], "text": [2]})
    estimator = SGDClassifier(**roles).fit(rows.tolist() if form == "lists" else rows, Y)
    assert estimator.coef_[0] == pytest.approx([0, 0, 0, 1], abs=0.15)
    assert estimator.coef_[0, [0, 2]].tolist() == [0, 0]
    assert SelectFromModel(estimator, prefit=True).get_support().tolist() == [False, False, False, True]


def test_a_column_of_lists_has_no_one_coefficient():
    estimator = SGDClassifier().fit(pl.DataFrame({"x": X[:, 0], "rest": X[:, 1:]}), Y)
    with pytest.raises(AttributeError, match="has lists"):
        _ = estimator.coef_


@pytest.mark.filterwarnings("error")
def test_rows_and_labels_pair_by_position():
    frame, backwards = pd.DataFrame(X, columns=NAMES), np.arange(len(Y))[::-1]
    labels, weights = pd.Series(Y, backwards), pd.Series(1 + Y, backwards)
    estimator = SGDClassifier().fit(frame, labels, weights)
    np.testing.assert_array_equal(estimator.coef_, SGDClassifier().fit(X, Y, 1 + Y).coef_)


NOUNS = np.random.default_rng(0).choice(["parcel", "bus", "my train", "the reply"], 399)
TEXTS = [None, *(f"{noun} {'late' if late else 'early'}" for noun, late in zip(NOUNS, Y[1:], strict=False))]


@pytest.mark.parametrize("form", [list, tuple, np.array, pd.Series, pl.Series])
def test_plain_strings_are_texts(form):
    estimator = SGDClassifier().fit(form(TEXTS), Y[:400])
    assert estimator.predict(form(["Late!", "so early"])).tolist() == [True, False]
    assert estimator.coef_.tolist() == [[0]]
    assert estimator.decision_function([None]) == estimator.decision_function([""])


def test_partial_fit_takes_plain_strings():
    assert in_chunks(SGDClassifier(), TEXTS, Y[:400], 40).predict(["late", "early"]).tolist() == [True, False]


def test_strings_are_scored_only_by_an_estimator_of_one_column():
    frame = pd.DataFrame({"body": TEXTS, "x": X[:400, 0]})
    estimator = SGDClassifier(text="body").fit(frame[["body"]], Y[:400])
    np.testing.assert_array_equal(estimator.predict_proba(TEXTS), estimator.predict_proba(frame[["body"]]))
    with pytest.raises(fastsgd.DataError, match='fitted on "body", "x"'):
        estimator.fit(frame, Y[:400]).predict(TEXTS)
    with pytest.raises(fastsgd.DataError, match="not all strings"):
        SGDClassifier().fit(["one", 2], [0, 1])


def test_every_setting_is_a_parameter():
    renamed = {"schedule", "epochs", "patience", "seed", "hash_bits", "cache", "validation"}
    settings = fastsgd.train(fastsgd.Dataset(X, Y), epochs=1).settings
    assert settings.keys() - renamed <= SGDClassifier().get_params().keys()


def test_probabilities_go_by_the_loss_that_was_fitted():
    assert not hasattr(SGDClassifier(loss="hinge").fit(X, Y).set_params(loss="log_loss"), "predict_proba")
