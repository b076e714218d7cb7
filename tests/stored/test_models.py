"""Model files of format version 1, which every later release must read."""

import hashlib
import json
from pathlib import Path

import mmh3
import numpy as np
import pyarrow as pa
import pytest

from fastsgd import Dataset, load, train


@pytest.fixture(params=["numeric", "hashed", "multiclass"])
def stored(request):
    path = Path(__file__).with_name(f"model-v1-{request.param}.fsgd")
    expected = json.loads(path.with_suffix(".json").read_text())
    return path, pa.table(expected["rows"]), expected


def test_a_stored_model_scores_as_it_did(stored):
    path, rows, expected = stored
    model = load(path)
    assert model.decision_function(rows) == pytest.approx(np.array(expected["margins"]), abs=1e-12)
    assert model.predict(rows).tolist() == expected["predictions"]
    assert model.evaluate(rows).rows == len(rows)
    assert "2,000" in repr(model)


def test_a_stored_model_can_be_continued(stored):
    path, rows, expected = stored
    model = train(Dataset(rows, label="y"), init=load(path), learning_rate=1e-6, epochs=1)
    assert model.decision_function(rows) == pytest.approx(np.array(expected["margins"]), abs=0.01)


def murmur(data, seed=0):
    return mmh3.hash(data, seed, signed=False)


def margins_as_documented(file, row):
    features = json.loads(file["fastsgd.json"])["features"]
    margins = file["weights/offset"]
    for at, (name, _) in enumerate(features["numeric"]):
        value = row[name]
        if value is None:
            value = np.nan_to_num(file["scaling/mean"][at])
            margins += file["weights/indicator"][:, at]
        margins += (value - file["scaling/centre"][at]) * file["weights/numeric"][:, at]
    tokens = {name: [row[name] or ""] for name in features["categorical"]}
    tokens |= {name: row[name].lower().split() for name in features["text"]}
    hashes = {name: [murmur(token, murmur(name)) for token in tokens[name]] for name in tokens}
    crossed = [
        murmur(right.to_bytes(4, "little"), left)
        for first, second in features["cross"]
        for left in hashes[first]
        for right in hashes[second]
    ]
    for found in (*hashes.values(), crossed):
        margins += file["weights/sparse"][:, [each % features["slots"] for each in found]].sum(axis=1)
    return margins


def test_the_documented_format_is_enough_to_check_and_score_a_file(stored):
    path, rows, expected = stored
    content = path.read_bytes()
    assert content[-71:] == b"sha256:" + hashlib.sha256(content[:-64]).hexdigest().encode()
    with np.load(path) as file:
        found = np.squeeze([margins_as_documented(file, row) for row in rows.to_pylist()])
    assert found == pytest.approx(np.array(expected["margins"]), abs=1e-12)
