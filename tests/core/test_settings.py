import json

import numpy as np
import pytest

import fastsgd
from fastsgd.core.settings import Settings
from tests.training.problems import unread

REFUSALS = [
    ({"loss": "logistic"}, "log_loss, hinge, squared_hinge"),
    ({"loss": None}, "log_loss, hinge"),
    ({"optimizer": "adam"}, "adagrad, sgd, asgd, ftrl"),
    ({"schedule": "cosine"}, "linear, constant, invscaling, optimal"),
    ({"learning_rate": 0}, "above 0"),
    ({"learning_rate": float("nan")}, "above 0"),
    ({"learning_rate": "optimal"}, "above 0"),
    ({"alpha": -1}, "0 or more"),
    ({"alpha": float("inf")}, "0 or more"),
    ({"l1_ratio": 1.5}, "from 0 to 1"),
    ({"epochs": 0}, "1 or more"),
    ({"epochs": 2.5}, "whole number"),
    ({"epochs": True}, "whole number"),
    ({"batch_size": "all"}, '"full"'),
    ({"shuffle": "no"}, "True or False"),
    ({"class_weight": "auto"}, '"balanced"'),
    ({"class_weight": {1: -2}}, "0 or more"),
    ({"class_weight": {None: 2}}, "each label"),
    ({"class_weight": [1, 2]}, "each label"),
    ({"negative_rate": 0}, "above 0, up to 1"),
    ({"multiclass": "ovo"}, "ovr"),
    ({"hash_bits": 40}, "from 1 to 30"),
    ({"cross": "ab"}, "pairs or triples of columns"),
    ({"cross": [("a", "b", "c", "d")]}, "pairs or triples of columns"),
    ({"curves": True}, "a list of columns"),
    ({"calendar": [1.5]}, "a list of columns"),
    ({"seed": -1}, "from 0"),
    ({"seed": 2**70}, "from 0"),
    ({"learning_rte": 1}, "Did you mean learning_rate"),
    ({"presampled_rate": 1.5}, "above 0, up to 1"),
    ({"presampled_rate": 0.5, "loss": "hinge"}, "log_loss"),
    ({"presampled_rate": 0.5, "multiclass": "ovr"}, "two classes"),
    ({"negative_rate": 0.5, "loss": "hinge"}, "log_loss"),
    ({"negative_rate": 0.5, "fit_intercept": False}, "fit_intercept"),
    ({"negative_rate": 0.5, "multiclass": "ovr"}, "two classes"),
    ({"schedule": "optimal", "alpha": 0}, "above 0"),
    ({"patience": 2}, "needs validation"),
    ({"validation": 1.5}, "between 0 and 1"),
    ({"validation": True}, "between 0 and 1"),
    ({"callback": "print"}, "function"),
    ({"init": "model.fsgd"}, "fastsgd.load"),
]


@pytest.mark.parametrize(("settings", "message"), REFUSALS, ids=str)
def test_a_bad_setting_is_refused_before_any_read(settings, message):
    with pytest.raises(fastsgd.SettingError, match=message):
        fastsgd.train(fastsgd.Dataset(unread), **settings)


def test_numpy_values_become_plain_ones():
    given = {
        "loss": np.str_("hinge"),
        "alpha": np.float32(0.5),
        "epochs": np.int64(3),
        "scale": np.False_,
        "class_weight": {np.int8(1): np.float32(2)},
    }
    plain = json.loads(json.dumps(Settings.of(given).to_json()))
    assert [plain[name] for name in given] == ["hinge", 0.5, 3, False, {"1": 2.0}]
