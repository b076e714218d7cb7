import errno
import json
import os
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

from fastsgd import Dataset, ModelFileError, load, train
from fastsgd.core.errors import StorageError
from fastsgd.model.archive import Archive

RNG = np.random.default_rng(0)
X = RNG.standard_normal((300, 3)).astype(np.float32)
Y = (X[:, 0] + RNG.logistic(size=300) > 0).astype(int)
TABLE = pa.table(
    {"x": X[:, 0], "größe": RNG.choice(["a", "ü", None], 300), "note": ["Hi there", "你好"] * 150}
)
ARCHIVE = Archive("model", 3)


@pytest.fixture(scope="module")
def model():
    return train(Dataset(X, Y), epochs=2)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "m.fsgd")
    return tmp_path / "m.fsgd"


def round_trip(model, path, data):
    model.save(path)
    content, loaded = path.read_bytes(), load(path)
    assert np.array_equal(loaded.decision_function(data), model.decision_function(data))
    assert np.array_equal(loaded.predict(data), model.predict(data))
    for name in ("classes", "threshold", "settings", "history", "plan"):
        assert repr(getattr(loaded, name)) == repr(getattr(model, name))
    loaded.save(path)
    assert path.read_bytes() == content
    return loaded


@pytest.mark.parametrize(
    "labels",
    [[0, 1], [-1, 1], [False, True], [0.0, 1.0], [0.5, 2.5], ["0", "1"], ["nein", "sí"], [1, 2**62 + 1]],
)
def test_labels_keep_their_values_and_types(path, labels):
    loaded = round_trip(train(Dataset(X, np.array(labels)[Y]), epochs=2), path, X)
    assert repr(loaded.classes) == repr(labels)


@pytest.mark.filterwarnings("ignore:The model is worse")
@pytest.mark.parametrize(
    ("source", "y", "roles", "options"),
    [
        (X, Y + (X[:, 1] > 0), {}, {"multiclass": "ovr"}),
        (X, Y + (X[:, 1] > 0), {"positive": 1}, {}),
        (sparse.csr_matrix(X * [1, 1000, 1]), Y, {}, {"optimizer": "ftrl", "l1_ratio": 0.5}),
        (TABLE, Y, {"text": "note"}, {"cross": [("größe", "note")], "hash_bits": 8}),
        (np.column_stack([X, np.full(300, np.nan)]), Y, {}, {"loss": "hinge", "class_weight": {0: 1, 1: 3}}),
        (X, Y, {}, {"validation": 0.2, "patience": 1}),
        (X, Y, {}, {"validation": Dataset(X[Y == 0], Y[Y == 0])}),
        (X, Y, {}, {"seed": np.int64(3), "alpha": np.float32(0.01), "batch_size": np.int32(8)}),
    ],
)
def test_every_kind_of_model_comes_back_and_can_be_continued(path, source, y, roles, options):
    data = Dataset(source, y, **roles)
    model = train(data, epochs=3, **options)
    loaded = round_trip(model, path, source)
    assert loaded.weights().equals(model.weights())
    assert np.array_equal(*(train(data, init=each, epochs=1).coef for each in (model, loaded)))


@pytest.mark.parametrize("threshold", [0.1 + 0.2, -5e-324, np.inf, -np.inf])
def test_a_threshold_keeps_every_bit(model, path, threshold):
    assert round_trip(model.with_threshold(threshold), path, X).threshold == threshold


def test_training_twice_gives_the_same_file(path, tmp_path):
    train(Dataset(X, Y), epochs=2).save(tmp_path / "again.fsgd")
    assert (tmp_path / "again.fsgd").read_bytes() == path.read_bytes()
    assert {member.date_time for member in zipfile.ZipFile(path).infolist()} == {(1980, 1, 1, 0, 0, 0)}


def test_any_changed_byte_is_refused_as_damage(path):
    content = path.read_bytes()
    with path.open("rb+", buffering=0) as file:
        for at, byte in enumerate(content):
            os.pwrite(file.fileno(), bytes([byte ^ (1 << at % 8)]), at)
            with pytest.raises(ModelFileError, match=r"m\.fsgd.*damaged"):
                load(path)
            os.pwrite(file.fileno(), bytes([byte]), at)


def test_a_truncated_or_extended_file_is_refused(path):
    content = path.read_bytes()
    for changed in (*(content[:size] for size in range(0, len(content), 61)), content[:-1], content + b"\n"):
        path.write_bytes(changed)
        with pytest.raises(ModelFileError, match=r"m\.fsgd"):
            load(path)


def test_another_kind_of_file_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", X)
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(X))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("fastsgd.json", "[]")
    for name in ("a.npz", "a.pkl", "a.zip"):
        with pytest.raises(ModelFileError, match=f"{name} is not a fastsgd model"):
            load(tmp_path / name)
    for wrong in (tmp_path, tmp_path / "absent"):
        with pytest.raises(ModelFileError, match="Give the path of a model file"):
            load(wrong)
    Archive("checkpoint", 1).write(tmp_path / "c", {}, {})
    with pytest.raises(ModelFileError, match="is a fastsgd checkpoint, not a model"):
        load(tmp_path / "c")


def test_a_newer_version_is_refused_by_name(path):
    Archive("model", 4).write(path, {"written_by": "9.1"}, {})
    with pytest.raises(ModelFileError, match=r"version 4, from fastsgd 9\.1.*upgrade"):
        load(path)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("weights/numeric", np.zeros((1, 2))),
        ("weights/offset", np.array([np.nan])),
        ("scaling/centre", np.full(3, np.nan)),
        ("weights/slots", np.array([2, 1], np.uint32)),
        ("memory/diagonal", np.zeros((2, 1))),
        ("memory/gradient", np.zeros((2, 1))),
        ("memory/keys", np.zeros(1, np.uint32)),
        ("scaling/scale", np.zeros(3)),
        ("optimizer/state", np.zeros((1, 1, 3))),
        ("labels", []),
        ("positive", 7),
        ("threshold", "nan"),
        ("hash", {"function": "md5"}),
        ("features", []),
    ],
)
def test_a_sealed_file_whose_parts_do_not_fit_is_refused(path, name, value):
    document, arrays = ARCHIVE.read(path)
    (arrays if "/" in name else document)[name] = value
    ARCHIVE.write(path, document, arrays)
    with pytest.raises(ModelFileError, match="do not fit together"):
        load(path)


def test_a_failed_save_leaves_the_earlier_file_and_nothing_else(model, path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    content = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", full)
    with pytest.raises(StorageError, match="the disk is full"):
        model.with_threshold(1).save(path)
    assert (list(path.parent.iterdir()), path.read_bytes()) == ([path], content)


def test_the_document_is_strict_json(model, path):
    model.with_threshold(np.inf).save(path)
    document = json.loads(zipfile.ZipFile(path).read("fastsgd.json"), parse_constant=pytest.fail)
    assert (document["format"], document["version"], document["threshold"]) == ("fastsgd-model", 3, "inf")
