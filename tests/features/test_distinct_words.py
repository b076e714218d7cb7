"""A word counts once a cell in new models, and each time in those of format 1."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from fastsgd import Dataset, load, train
from fastsgd.training import fit

RNG = np.random.default_rng(0)
NOTES = [" ".join(f"w{word}" for word in RNG.zipf(1.3, size) % 500) for size in RNG.integers(0, 300, 400)]
TABLE = pa.table({"note": NOTES, "y": ["w7" in note.split() for note in NOTES]})
DATA = Dataset(TABLE, label="y", text="note")


def versions(model, path):
    model.save(path)
    with np.load(path) as file:
        document = json.loads(file["fastsgd.json"])
    return document["version"], document["hash"]["rules"], "distinct_words" in document["features"]


def test_repeats_change_no_margin_of_a_new_model(tmp_path):
    assert versions(train(DATA, hash_bits=14), tmp_path / "m") == (2, 2, True)
    model = load(tmp_path / "m")
    each = model.decision_function(pa.table({"note": ["", *(f"w{word}" for word in range(500))]}))
    sums = [each[0] + sum(each[1 + int(word[1:])] - each[0] for word in set(note.split())) for note in NOTES]
    assert model.decision_function(TABLE) == pytest.approx(sums)
    listed = pa.table({"note": [[note, note.upper()] for note in NOTES]})
    assert model.decision_function(listed) == pytest.approx(sums)


def test_a_model_without_text_stays_format_1(tmp_path):
    model = train(Dataset(pa.table({"land": ["a", "b"] * 20}), [0, 1] * 20), hash_bits=8)
    assert versions(model, tmp_path / "m") == (1, 1, False)


def test_a_continued_model_of_format_1_keeps_its_rules(tmp_path):
    path = Path(__file__).parents[1] / "stored" / "model-v1-hashed.fsgd"
    rows = pa.table(json.loads(path.with_suffix(".json").read_text())["rows"])
    assert versions(train(Dataset(rows, label="y"), init=load(path)), tmp_path / "m") == (1, 1, False)


@pytest.mark.filterwarnings("ignore:Training stopped short")
@pytest.mark.parametrize("distinct", [False, True])
def test_a_resumed_run_keeps_the_rules_that_it_began_with(tmp_path, monkeypatch, distinct):
    def interrupt(record):
        raise KeyboardInterrupt

    read, options = fit.read, {"hash_bits": 14, "epochs": 3, "alpha": 0.01}
    with monkeypatch.context() as patch:
        patch.setattr(fit, "read", lambda *arguments: read(*arguments[:6], distinct))
        unbroken = train(DATA, **options)
        with pytest.raises(KeyboardInterrupt):
            train(DATA, **options, checkpoint=tmp_path / "c", callback=interrupt)
    resumed = train(DATA, **options, checkpoint=tmp_path / "c", resume=True)
    assert np.array_equal(resumed.decision_function(TABLE), unbroken.decision_function(TABLE))
    assert versions(resumed, tmp_path / "m")[1] == 1 + distinct


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), pa.binary()], ids=str)
@pytest.mark.parametrize("word", ["Free", "Größe"])
def test_a_slice_of_a_table_has_the_words_of_its_own_rows(kind, word):
    texts = pa.array([f"{word} w{at % 7} Z{at % 5}" for at in range(300)]).cast(kind)
    table = pa.table({"t": texts, "c": texts, "y": [at % 7 < 3 for at in range(300)]})
    model = train(Dataset(table, label="y", text="t"))
    assert np.array_equal(model.decision_function(table[103:200]), model.decision_function(table)[103:200])
