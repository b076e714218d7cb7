"""Pickles of each release, which every later one must open."""

import copy
import gzip
import json
import pickle
import pickletools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from sklearn.base import clone

import fastsgd
from fastsgd import BinaryMetrics, FastSGDError, SGDClassifier, load
from tests.stored.make_pickles import TABLE, X, Y, observe

STORED = Path(__file__).parent
PICKLES = {
    (path.stem.removeprefix("pickles-"), name): stored
    for path in sorted(STORED.glob("pickles-*.gz"))
    for name, stored in pickle.loads(gzip.decompress(path.read_bytes())).items()
}


def open_stored(release, name):
    return pickle.loads(PICKLES[release, name][0])


@pytest.mark.parametrize(("release", "name"), PICKLES)
def test_a_stored_object_behaves_as_it_did_and_pickles_again(release, name):
    thing = open_stored(release, name)
    again = pickle.loads(pickle.dumps(thing))
    for opened in thing, again:
        assert repr(opened)
        np.testing.assert_allclose(observe(name, opened), PICKLES[release, name][1], rtol=0, atol=1e-12)
    if hasattr(thing, "to_dict"):
        assert again.to_dict() == thing.to_dict()
        assert again._repr_html_() == thing._repr_html_()


def list_strings(content):
    for _, argument, _ in pickletools.genops(content):
        if isinstance(argument, str):
            yield argument
        elif isinstance(argument, bytes) and argument.startswith(b"\x80\x04\x95"):
            yield from list_strings(argument)


@pytest.mark.parametrize("name", [name for release, name in PICKLES if release == "0.2"])
def test_a_new_pickle_names_no_private_module(name):
    thing = open_stored("0.2", name)
    if type(thing).__name__ not in ("DataError", "WorkingPoint"):
        assert [text for text in list_strings(pickle.dumps(thing)) if text.startswith("fastsgd.")] == []


@pytest.mark.parametrize("release", ["0.1", "0.2"])
@pytest.mark.parametrize("name", ["early estimator", "partial estimator"])
def test_a_stored_estimator_learns_on(release, name):
    estimator = open_stored(release, name)
    twin = pickle.loads(pickle.dumps(estimator.partial_fit(X[150:190], Y[150:190])))
    assert estimator.partial_fit(X[190:], Y[190:]).score(X, Y) > 0.7
    np.testing.assert_array_equal(twin.partial_fit(X[190:], Y[190:]).coef_, estimator.coef_)
    assert clone(estimator).get_params() == SGDClassifier().get_params()


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_stored_estimator_knows_what_its_rows_weighed(release):
    light, heavy = (
        open_stored(release, "partial estimator").partial_fit(X[150:190], ~Y[150:190], sample_weight=weight)
        for weight in (0.01, 100)
    )
    assert heavy.score(X, Y) < 0.4 < 0.7 < light.score(X, Y)


@pytest.mark.parametrize("name", ["hashed", "curves", "whitened"])
def test_a_stored_model_can_be_continued(name):
    model = open_stored("0.2", f"{name} model")
    data = fastsgd.Dataset(TABLE, label="y", ignore=["level", "at"], features=model._fitted.features.used)
    continued = fastsgd.train(data, init=model, learning_rate=1e-6, epochs=1)
    assert continued.decision_function(TABLE) == pytest.approx(model.decision_function(TABLE), abs=0.01)


def test_a_pickled_model_scores_as_its_file_does(tmp_path):
    model = pickle.loads((STORED / "objects-0.1.pickle").read_bytes())["model"]
    expected = json.loads((STORED / "model-v1-hashed.json").read_text())
    model.save(tmp_path / "again.fsgd")
    margins = load(tmp_path / "again.fsgd").decision_function(pa.table(expected["rows"]))
    assert margins == pytest.approx(expected["margins"], abs=1e-12)


def test_a_stored_scorer_opens_without_numba_or_pyarrow():
    script = (
        "import pickle, sys; sys.modules.update(numba=None, pyarrow=None); "
        "print(pickle.loads(pickle.dumps(pickle.load(sys.stdin.buffer))).margin([1, 2]))"
    )
    margin = subprocess.check_output([sys.executable, "-c", script], input=PICKLES["0.2", "matrix scorer"][0])
    assert float(margin) == open_stored("0.2", "matrix scorer").margin([1, 2])


class Named(BinaryMetrics):
    pass


def test_a_subclass_keeps_its_type_and_attributes():
    metrics = Named("score")
    metrics.name = "mine"
    for twin in pickle.loads(pickle.dumps(metrics)), copy.copy(metrics), copy.deepcopy(metrics):
        assert (type(twin), twin.name) == (Named, "mine")


def test_a_pickle_of_a_later_release_is_refused():
    restore, (name, version, state) = BinaryMetrics("score").__reduce__()
    with pytest.raises(FastSGDError, match="later fastsgd"):
        restore(name, version + 1, state)


@pytest.mark.parametrize("release", ["0.1", "0.2"])
def test_a_stored_dataset_keeps_its_options(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("".join(f"{row % 5}:{row % 2}:{'ab'[row % 5 > 2]}\n" for row in range(50)))
    # It is Dataset("rows.csv", label=2, positive="a", ignore=1, delimiter=":", header=False).
    model = fastsgd.train(pickle.loads((STORED / f"dataset-{release}.pickle").read_bytes()), epochs=3)
    assert np.sign(model.coef).tolist() == [-1]
