"""Class weights, down-sampling and more than two classes."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import fastsgd
from tests.training.problems import blobs, logistic

X, Y, MARGINS = logistic(100_000, intercept=-5)
DATA = fastsgd.Dataset(X, Y)


def weights_of(model):
    return np.append(model.coef, model.intercept)


def test_balanced_weights_come_from_the_overall_counts():
    order = np.argsort(Y, kind="stable")

    def chunks():  # All but the last few have no positive.
        return ((X[rows], Y[rows]) for rows in np.split(order, 100))

    explicit = {False: len(Y) / 2 / np.sum(~Y), True: len(Y) / 2 / np.sum(Y)}
    balanced = weights_of(fastsgd.train(fastsgd.Dataset(chunks), class_weight="balanced"))
    np.testing.assert_allclose(
        balanced, weights_of(fastsgd.train(fastsgd.Dataset(chunks), class_weight=explicit))
    )
    exact = LogisticRegression(class_weight="balanced").fit(X, Y)
    np.testing.assert_allclose(balanced, np.append(exact.coef_, exact.intercept_), atol=0.05)


def test_class_weights_are_row_weights():
    rows = np.random.default_rng(0).uniform(1, 2, len(Y))
    by_class = fastsgd.train(fastsgd.Dataset(X, Y, weight=rows), class_weight={True: 7})
    by_row = fastsgd.train(fastsgd.Dataset(X, Y, weight=rows * np.where(Y, 7, 1)))
    np.testing.assert_allclose(weights_of(by_class), weights_of(by_row), atol=1e-5)


def test_a_class_weight_multiplies_the_odds():
    shift = fastsgd.train(DATA, class_weight={True: 10}).intercept - fastsgd.train(DATA).intercept
    assert shift == pytest.approx(np.log(10), abs=0.1)


def test_weights_for_pooled_labels():
    x, y = blobs(600)
    pooled = fastsgd.train(fastsgd.Dataset(x, y, positive="b"), class_weight={"b": 5})
    plain = fastsgd.train(fastsgd.Dataset(x, y == "b"), class_weight={True: 5})
    np.testing.assert_allclose(weights_of(pooled), weights_of(plain), atol=1e-5)


@pytest.mark.parametrize(("weights", "message"), [({"yes": 2}, "not a class"), ({True: 0}, "fewer than two")])
def test_class_weights_that_cannot_be_used(weights, message):
    with pytest.raises(fastsgd.SettingError, match=message):
        fastsgd.train(DATA, class_weight=weights)


@pytest.mark.parametrize("optimizer", ["adagrad", "sgd", "asgd", "ftrl"])
def test_probabilities_are_corrected_for_down_sampling(optimizer):
    model = fastsgd.train(DATA, negative_rate=0.05, optimizer=optimizer)
    assert model.history[0]["rows"] == pytest.approx(Y.sum() + 0.05 * np.sum(~Y), rel=0.03)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), rel=0.08)
    assert model.evaluate(DATA).log_loss < 1.01 * np.logaddexp(0, np.where(Y, -MARGINS, MARGINS)).mean()


CUT = Y | (np.arange(len(Y)) % 20 == 0)
PRESAMPLED = fastsgd.Dataset(X[CUT], Y[CUT])


@pytest.mark.parametrize("settings", [{}, {"epochs": 5}, {"negative_rate": 0.5}])
def test_presampled_negatives_move_the_intercept_alone(settings):
    plain, model = (fastsgd.train(PRESAMPLED, presampled_rate=rate, **settings) for rate in (1, 0.05))
    assert model.coef == pytest.approx(plain.coef, abs=1e-6)
    assert model.intercept == pytest.approx(plain.intercept + np.log(0.05), abs=1e-6)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(Y.mean(), rel=0.08)


@pytest.mark.filterwarnings("ignore:The model is worse")  # at a rate that is not the data's
def test_a_continued_model_keeps_its_margins_whatever_the_presampled_rate():
    first = fastsgd.SGDClassifier(presampled_rate=0.05).fit(X[CUT], Y[CUT])._model
    for given, rate in (({}, 0.05), ({"presampled_rate": 1.0}, 1), ({"presampled_rate": 0.01}, 0.01)):
        second = fastsgd.train(PRESAMPLED, init=first, epochs=1, learning_rate=1e-9, **given)
        assert second.settings["presampled_rate"] == rate
        assert weights_of(second) == pytest.approx(weights_of(first), abs=1e-4)


@pytest.mark.parametrize("validation", [0.5, DATA])
def test_validation_of_presampled_data_tells_of_all_the_rows(validation):
    model = fastsgd.train(PRESAMPLED, presampled_rate=0.05, validation=validation)
    for name in ("validation_loss", "validation_log_loss"):
        assert model.history[-1][name] == pytest.approx(model.evaluate(DATA).log_loss, rel=0.1)


def test_each_class_gets_the_model_it_would_get_alone():
    x, y = blobs(900)
    model = fastsgd.train(fastsgd.Dataset(x, y), multiclass="ovr", epochs=3, alpha=1e-3)
    for at, label in enumerate(model.classes):
        alone = fastsgd.train(fastsgd.Dataset(x, y == label), epochs=3, alpha=1e-3)
        np.testing.assert_allclose(
            model.coef[at], alone.coef, atol=1e-4
        )  # A matrix product sums in another order.
    np.testing.assert_allclose(model.predict_proba(x).sum(axis=1), 1)
    assert model.evaluate(fastsgd.Dataset(x, y)).accuracy == pytest.approx(np.mean(model.predict(x) == y))


@pytest.mark.parametrize(
    ("labels", "multiclass", "message"),
    [
        (np.arange(3000) % 3, None, "third class.*multiclass"),
        (MARGINS[:3000], "ovr", "continuous"),
        (np.arange(3000), "ovr", "too many to be classes"),
    ],
)
def test_labels_that_are_not_classes(labels, multiclass, message):
    with pytest.raises(fastsgd.DataError, match=message):
        fastsgd.train(fastsgd.Dataset(X[:3000], labels), multiclass=multiclass)


def test_letters_need_no_other_setting(real_data):
    train, test = (
        fastsgd.Dataset(real_data / "letter" / name, label=0) for name in ("train.csv", "test.csv")
    )
    assert fastsgd.train(train, multiclass="ovr").evaluate(test).accuracy >= 0.70


@pytest.mark.parametrize("option", ["negative_rate", "presampled_rate"])
def test_a_model_that_down_sampling_has_made_worse_than_a_constant_says_so(option):
    """A code such as 98 lies far along a column whose small values are telling."""
    rng = np.random.default_rng(0)
    x = np.where(rng.random(40_000) < 0.002, 98, rng.poisson(0.4, 40_000))[:, None]
    y = rng.random(len(x)) < np.where(x[:, 0] == 98, 0.5, 1 / (1 + np.exp(3.5 - x[:, 0])))
    cut = y | (rng.random(len(y)) < (0.05 if option == "presampled_rate" else 1))
    with pytest.warns(fastsgd.FastSGDWarning) as caught:
        model = fastsgd.train(fastsgd.Dataset(x[cut], y[cut]), **{option: 0.05})
    constant = -np.log(np.where(y, y.mean(), 1 - y.mean())).mean()
    assert model.evaluate(fastsgd.Dataset(x, y)).log_loss > constant
    assert any("once all the negatives count" in str(each.message) for each in caught)
