"""An estimator and a model as fastsgd 0.1 pickled them."""

import json
import pickle
from pathlib import Path

import pyarrow as pa
import pytest
from sklearn.base import clone

from fastsgd import load

STORED = Path(__file__).parent


@pytest.fixture
def objects():
    return pickle.loads((STORED / "objects-0.1.pickle").read_bytes())


def test_the_estimator_scores_as_it_did_and_learns_on(objects):
    estimator, X = objects["estimator"], objects["X"]
    assert estimator.decision_function(X) == pytest.approx(objects["margins"], abs=1e-12)
    assert clone(estimator).get_params()["alpha"] == 0.01
    assert estimator.partial_fit(X, objects["y"]).decision_function(X) == pytest.approx(
        objects["margins"], abs=1
    )


def test_the_model_scores_as_its_file_does_and_can_be_saved(objects, tmp_path):
    expected = json.loads((STORED / "model-v1-hashed.json").read_text())
    objects["model"].save(tmp_path / "again.fsgd")
    for model in objects["model"], load(tmp_path / "again.fsgd"):
        assert model.decision_function(pa.table(expected["rows"])) == pytest.approx(
            expected["margins"], abs=1e-12
        )
