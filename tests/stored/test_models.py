"""Model files of each format version, which every later release must read."""

import hashlib
import json
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

from fastsgd import Dataset, load, train
from tests.features.described import described_margins


@pytest.fixture(
    params=[
        "v1-numeric",
        "v1-hashed",
        "v1-multiclass",
        "v2-curves",
        "v2-softmax",
        "v3-softmax",
        "v3-text",
        "v3-continued",
    ]
)
def stored(request):
    path = Path(__file__).with_name(f"model-{request.param}.fsgd")
    expected = json.loads(path.with_suffix(".json").read_text())
    times = {
        name: pa.array(expected["rows"][name], pa.timestamp("s", zone))
        for name, zone in expected.get("zones", {}).items()
    }
    return path, pa.table(expected["rows"] | times), expected


def test_a_stored_model_scores_as_it_did(stored):
    path, rows, expected = stored
    model = load(path)
    assert model.decision_function(rows) == pytest.approx(np.array(expected["margins"]), abs=1e-12)
    assert model.predict(rows).tolist() == expected["predictions"]
    if "probabilities" in expected:
        assert model.predict_proba(rows) == pytest.approx(np.array(expected["probabilities"]), abs=1e-12)
    assert model.evaluate(rows).rows == len(rows)
    assert "2,000" in repr(model)


def test_a_stored_model_can_be_continued(stored):
    path, rows, expected = stored
    model = train(Dataset(rows, label="y"), init=load(path), learning_rate=1e-6, epochs=1)
    assert model.decision_function(rows) == pytest.approx(np.array(expected["margins"]), abs=0.01)


def test_the_documented_format_is_enough_to_check_and_score_a_file(stored):
    path, rows, expected = stored
    content = path.read_bytes()
    assert content[-71:] == b"sha256:" + hashlib.sha256(content[:-64]).hexdigest().encode()
    found = np.squeeze(described_margins(path, rows))
    assert found == pytest.approx(np.array(expected["margins"]), abs=1e-12)


@pytest.mark.parametrize("name", ["v1-hashed", "v2-curves"])
def test_an_earlier_model_disregards_case_whatever_else_the_batch_holds(name):
    model = load(Path(__file__).with_name(f"model-{name}.fsgd"))
    row = {"a": 0.0, "time": 1.7e9, "country": "DE", "device": "desk"}
    for note in ("free", "see you soon", "a free prize"):
        margins = [
            model.decision_function(pa.Table.from_pylist([row | {"note": each} for each in notes]))[0]
            for notes in ([note], [note.upper()], [note.title()], [note.upper(), "é"])
        ]
        assert margins == [margins[0]] * 4


def test_a_model_that_learned_decomposed_letters_from_polars_still_knows_them():
    model = load(Path(__file__).with_name("model-v2-polars.fsgd"))
    expected = json.loads(Path(__file__).with_name("model-v2-polars.json").read_text())
    for kind in pl.String, pl.Categorical:
        rows = pl.DataFrame(expected["rows"], schema={"city": kind})
        assert model.decision_function(rows) == pytest.approx(expected["margins"], abs=1e-12)


def test_a_text_model_of_the_first_release_goes_on_from_its_penalty():
    model = load(path := Path(__file__).with_name("model-v1-hashed.fsgd"))
    rows = pa.table(json.loads(path.with_suffix(".json").read_text())["rows"])
    later = train(Dataset(pa.concat_tables([rows] * 3), label="y"), init=model).settings
    kept = later["alpha"] * later["penalty_factors"]["note"] / model.settings["alpha"]
    assert kept == pytest.approx(1, abs=0.5)
