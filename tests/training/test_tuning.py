import numpy as np
import pytest
from scipy import sparse

import fastsgd
from tests.training.problems import blobs, logistic, unread

X, Y, _ = logistic(4000)
DATA, HOLDOUT = fastsgd.Dataset(X, Y), fastsgd.Dataset(*logistic(2000, seed=1)[:2])
GRID = {"optimizer": ["adagrad", "sgd"], "alpha": [1.0, 1e-4], "loss": ["log_loss", "hinge"]}


@pytest.mark.parametrize("data", [DATA, fastsgd.Dataset(sparse.csr_array(X), Y)], ids=["dense", "sparse"])
def test_models_are_those_of_separate_runs(data):
    shared = {"validation": 0.25, "epochs": 3, "threads": 2}
    tuning = fastsgd.tune(data, GRID, **shared)
    assert tuning.results.num_rows == 8
    for row in tuning.results.to_pylist():
        alone = fastsgd.train(data, **{name: row[name] for name in GRID}, **shared)
        assert row["validation_loss"] == alone.history[-1]["validation_loss"]
        assert row["learning_rate"] == alone.settings["learning_rate"]
        if row["rank"] == 1:
            np.testing.assert_array_equal(tuning.best.coef, alone.coef)


def test_the_data_is_read_no_more_often_than_for_one_model():
    wide, y, _ = logistic(60_000, width=100)
    reads = []

    def chunks():
        reads.append(1)
        return ((wide[at : at + 2000], y[at : at + 2000]) for at in range(0, len(y), 2000))

    shared = {"validation": HOLDOUT_OF_100, "epochs": 2, "memory": "32MB", "cache": False}
    alone = fastsgd.train(fastsgd.Dataset(chunks), alpha=1e-4, **shared)
    once = len(reads)
    tuning = fastsgd.tune(fastsgd.Dataset(chunks), {"alpha": [10, 3, 1, 1e-4]}, **shared)
    assert (len(reads), alone.plan["route"]) == (2 * once, "direct")
    assert tuning.best.plan == alone.plan
    np.testing.assert_array_equal(tuning.best.coef, alone.coef)


HOLDOUT_OF_100 = fastsgd.Dataset(*logistic(500, width=100, seed=1)[:2])


@pytest.mark.parametrize(
    ("grid", "measure", "pick"),
    [
        ({"alpha": [10, 1e-4, 1]}, "validation_loss", min),
        ({"loss": ["perceptron", "log_loss", "squared_error"]}, "validation_roc_auc", max),
        ({"class_weight": [{True: 50}, None, "balanced"]}, "validation_roc_auc", max),
    ],
)
def test_the_best_is_chosen_by_a_measure_that_all_share(grid, measure, pick):
    tuning = fastsgd.tune(DATA, grid, validation=HOLDOUT, epochs=2)
    assert tuning.best.history[-1][measure] == pick(tuning.results[measure].to_pylist())
    assert sorted(tuning.results["rank"].to_pylist()) == [1, 2, 3]
    assert measure in repr(tuning)


def test_each_trial_stops_by_its_own_patience():
    tuning = fastsgd.tune(DATA, {"learning_rate": [0.003, 3.0]}, validation=HOLDOUT, patience=2, epochs=20)
    slow, fast = tuning.results["epochs"].to_pylist()
    assert fast < slow == 20


def test_a_diverged_trial_is_a_marked_row():
    shared = {"validation": HOLDOUT, "optimizer": "sgd", "loss": "squared_error", "epochs": 2}
    tuning = fastsgd.tune(DATA, {"learning_rate": [100, 0.01]}, **shared)
    assert tuning.results.select(["diverged", "rank"]).to_pydict() == {
        "diverged": [True, False],
        "rank": [None, 1],
    }
    np.testing.assert_array_equal(tuning.best.coef, fastsgd.train(DATA, learning_rate=0.01, **shared).coef)
    with pytest.raises(fastsgd.DivergenceError, match="Every combination"):
        fastsgd.tune(DATA, {"learning_rate": [100, 1000]}, **shared)


def test_many_classes():
    data = fastsgd.Dataset(*blobs(900))
    tuning = fastsgd.tune(data, {"alpha": np.array([10, 1e-3])}, validation=0.3, multiclass="ovr", epochs=3)
    assert (tuning.best.settings["alpha"], tuning.best.coef.shape) == (1e-3, (3, 3))


@pytest.mark.parametrize(
    ("grid", "settings", "message"),
    [
        ({"batch_size": [1, 2]}, {}, "can vary loss, optimizer"),
        ({}, {}, "must name settings"),
        ({"alpha": []}, {}, "one or more"),
        ({"loss": "hinge"}, {}, "list"),
        ({"loss": ["hinge", "hing"]}, {}, "one of log_loss"),
        ({"alpha": [1]}, {"alpha": 2}, "both"),
        ({"alpha": [1]}, {"validation": None}, "validation"),
    ],
)
def test_a_bad_grid_is_refused_before_any_read(grid, settings, message):
    with pytest.raises(fastsgd.SettingError, match=message):
        fastsgd.tune(fastsgd.Dataset(unread), grid, **{"validation": 0.1} | settings)


def test_losses_that_would_forget_the_earlier_rows_share_no_grid_with_others():
    with pytest.raises(fastsgd.SettingError, match=r"modified_huber.*apart"):
        fastsgd.tune(
            DATA, {"loss": ["log_loss", "modified_huber"]}, init=fastsgd.train(DATA), validation=HOLDOUT
        )
