"""The hashed features against docs/reference/hashing.md, by an implementation that shares no code with the package."""

import decimal
import io
import json
import re
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastsgd import Dataset, train
from fastsgd.features.hashing import hash_bytes
from fastsgd.features.ngrams import Ngrams
from fastsgd.features.text import hash_text
from tests.features.described_text import describe_text, join, murmur

DOC = Path(__file__).parents[2] / "docs" / "reference" / "hashing.md"


def category(value):
    if value is None or value != value:
        return b""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = unicodedata.normalize("NFC", str(value)).strip(" \t\n\v\f\r")
    if found := re.fullmatch(r"(-?(?:0|[1-9][0-9]*))\.0+", text):
        text = found[1]
    return (text.lower() if text.lower() in ("true", "false") else text).encode()


def entries(features, name, value, crossed=False):
    items = value if isinstance(value, list) else [value]
    if name not in features["text"]:
        return [(murmur(category(item), murmur(name.encode())), 1) for item in items]
    [ngrams] = [own for own in features["ngrams"] if own["column"] == name]
    return describe_text(items, name, 3, *(() if crossed else (ngrams["words"], ngrams["characters"])))


def opened(model, path):
    model.save(path)
    with zipfile.ZipFile(path) as archive:
        document = json.loads(
            archive.read(next(name for name in archive.namelist() if name.endswith(".json")))
        )
        slots, sparse, offset = (
            np.load(io.BytesIO(archive.read(f"weights/{name}.npy"))) for name in ("slots", "sparse", "offset")
        )
    table = np.zeros(document["features"]["slots"])
    table[slots] = sparse[0]
    return document["features"], table, offset[0]


def margin(row, features, sparse, offset):
    found = [
        entry
        for name in features["categorical"] + features["text"]
        for entry in entries(features, name, row[name])
    ]
    for names in features["cross"]:
        left, right = (entries(features, name, row[name], crossed=True) for name in names)
        found += [(join(a, b), u * v) for a, u in left for b, v in right]
    return offset + sum(sparse[hashed % features["slots"]] * value for hashed, value in found)


@given(st.binary(max_size=70), st.integers(0, 2**32 - 1))
def test_the_hash_is_murmur3(data, seed):
    assert hash_bytes(data, seed) == murmur(data, seed)


def test_the_documented_rules_reproduce_a_saved_models_margins(tmp_path):
    values = {
        "land": [
            "DE",
            " DE\t",
            "de",
            "",
            None,
            "007",
            "7.0",
            "07.0",
            "-3.00",
            "1e5",
            "TRUE",
            "e\u0301",
            "12:30",
            "7.",
        ],
        "code": [5001.0, -2.0, 0.5, 1.25, None, float("nan"), 1e15, -0.0],
        "flag": [True, False, None],
        "tags": [["a", "b", "a"], [], ["7.0", None]],
        "note": [
            "Free MONEY, free!",
            "",
            None,
            "İstanbul ΟΔΟΣ Straße",
            "東京タワーへ go",
            "\uff21\uff22\uff11 x²",
            "नमस्ते 🙂 it's",
            "สวัสดี",
        ],
    }
    rng = np.random.default_rng(0)
    rows = [{name: each[rng.integers(len(each))] for name, each in values.items()} for _ in range(300)]
    table = pa.Table.from_pylist(rows)
    data = Dataset(table, rng.random(300) < 0.5, categorical=["code", "flag"], text="note")
    model = train(data, cross=[("land", "code"), ("tags", "note")], hash_bits=14)
    saved = opened(model, tmp_path / "m")
    pq.write_table(table, tmp_path / "t.parquet")
    for source in (table, tmp_path / "t.parquet", table.to_pandas()):
        assert_allclose(model.decision_function(source), [margin(row, *saved) for row in rows], atol=1e-12)


def test_vw_terms_are_hashed_whole(tmp_path):
    (tmp_path / "t.vw").write_text("1 |user:2 age:0.3 Mobile | x\n-1 | y 7.0\n")
    model = train(tmp_path / "t.vw", hash_bits=10)
    _, sparse, offset = opened(model, tmp_path / "m")
    rows = [{b"user^age": 0.6, b"user^Mobile": 2, b"^x": 1}, {b"^y": 1, b"^7.0": 1}]
    expected = [
        offset + sum(sparse[murmur(name) % 1024] * value for name, value in row.items()) for row in rows
    ]
    assert_allclose(model.decision_function(tmp_path / "t.vw"), expected)


def test_the_documented_vectors_are_those_that_training_uses():
    vectors = re.findall(r"^\| `(\w+)` \| `(.+?)` \| `(.*?)` \| (\d+) \|$", DOC.read_text(), re.MULTILINE)
    assert len(vectors) >= 10
    for name, value, token, expected in vectors:
        assert murmur(json.loads(token).encode(), murmur(name.encode())) == int(expected)
        table = pa.table({name: [json.loads(value)] * 4})
        model = train(Dataset(table, [0, 1, 1, 1], categorical=name), hash_bits=16, epochs=1)
        assert int(expected) % 2**16 in model.weights()["slot"].to_pylist()


def test_the_documented_vectors_of_text_are_all_its_features():
    cells = {}
    for *cell, hashed, value in re.findall(
        r"^\| `(.+?)` \| (\d) \| (\S+) \| .+ \| (\d+) \| ([\d.]+) \|$", DOC.read_text(), re.M
    ):
        cells.setdefault(tuple(cell), {})[int(hashed)] = float(value)
    assert len(cells) >= 4
    for (text, words, characters), expected in cells.items():
        ngrams = Ngrams("title", int(words), tuple(map(int, re.findall(r"\d", characters))))
        hashes, _, values = hash_text(pa.array([json.loads(text)]), murmur(b"title"), 3, ngrams)
        assert dict(zip(hashes.tolist(), values.tolist(), strict=True)) == pytest.approx(expected, abs=1e-6)


def test_a_code_is_one_feature_whatever_its_type(tmp_path):
    codes, labels = np.arange(5000, 5010).repeat(10), np.arange(100) // 10 % 2
    columns = [
        codes,
        codes.astype(float),
        codes.astype(str),
        [decimal.Decimal(f"{code}.00") for code in codes],
    ]
    for at, column in enumerate(columns):
        pq.write_table(pa.table({"code": column, "y": labels}), tmp_path / f"{at}.parquet")
    (tmp_path / "4.csv").write_text("code,y\n5001.0,1\n12:30,0\n12:30,0\n")
    model = train(Dataset([*sorted(tmp_path.iterdir())], label="y", categorical="code"))
    names = {row["name"] for row in model.weights().to_pylist() if row["kind"] == "hashed"}
    assert names == {f"code={code}" for code in [*range(5000, 5010), "12:30"]}
    for column in columns:
        assert_array_equal(model.predict(pa.table({"code": column})), labels)


def test_columns_that_share_values_get_their_own_weights():
    rng = np.random.default_rng(0)
    a, b = rng.choice(["x", "y"], (2, 400))
    table = pa.table({"a": a, "b": b})
    assert train(Dataset(table, a == "x")).evaluate(Dataset(table, a == "x")).accuracy == 1
