"""The short cuts for many files and many columns give what the long way gives."""

import numpy as np
import pandas as pd
import pytest

from fastsgd import DataError, Dataset, FastSGDWarning, train
from fastsgd.io.base import Block, Request
from fastsgd.io.csv import format as csv_format
from fastsgd.io.resolve import open_source

SHARDS = [
    "n,t,d\n1,a,2024-01-02\n2,b,2024-01-03\n",
    "n,t,d\n3,c,2024-01-02\n",
    'n,t,d\n"1,5",7,31/01/2024\n"2,5",8,01/02/2024\n',
    'n,t,d\n007,"x\ny \x1b\x1b\x1f",\n1,"\\"q\\"",NA\n',
    "n,t,d\nr1,1,a,5%\nr2,2,b,1.5%\n",
    "n,t,d\n1,a,true,\n2,b,false,\n",
    "n,t,d\n",
    "n,t,d2\n1,5 µg,3\n2,6.5 µg,4\n",
]


def contents(part):
    chunks = part.read(Block(0), Request(skip_bad=True))
    return part.layout(), [row for parse in chunks for row in parse().columns.to_pylist()]


def test_a_shard_reads_the_same_beside_others_as_alone(tmp_path):
    for number, text in enumerate(SHARDS):
        (tmp_path / f"{number}.csv").write_text(text)
    alone = [contents(*open_source(tmp_path / f"{number}.csv")) for number in range(len(SHARDS))]
    assert list(map(contents, open_source(tmp_path))) == alone
    assert [row["t"] for row in alone[3][1]] == ["x\ny \x1b\x1b\x1f", '"q"']


def test_shards_with_one_header_are_searched_for_it_once(tmp_path, monkeypatch):
    calls, find = [], csv_format.find_header
    monkeypatch.setattr(csv_format, "find_header", lambda *given: calls.append(1) or find(*given))
    for number in range(20):
        (tmp_path / f"{number}.csv").write_text(f"Export\n\nx;y\n{number},5;1\n")
    parts = open_source(sorted(tmp_path.iterdir()))
    assert len({id(part.layout().schema) for part in parts}) == len(calls) == 1


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(60, 320)).round(2)).add_prefix("x")
    frame = frame.mask(rng.random(frame.shape) < 0.05).copy()
    frame["x1"], frame["x2"], frame["x3"] = np.arange(60) % 7, frame.x0 > 0, np.arange(60) / 8
    frame["x4"] = pd.date_range("2024-01-01", periods=60, tz="UTC")
    return frame.assign(town=["a\nb", "c"] * 30, y=(frame.x0 > 0).astype(int))


def saved(frame, path):
    frame.assign(x3=frame.x3.map(lambda x: f"{100 * x}%")).to_csv(path, index=False)
    return path


def test_a_wide_file_scores_as_its_frame(tmp_path, wide):
    model = train(Dataset(wide, label="y"), epochs=1, alpha=0.1)
    path = saved(wide[wide.columns[::-1]], tmp_path / "a.csv")
    np.testing.assert_allclose(model.decision_function(path), model.decision_function(wide))
    (batch,) = model.predict_batches(path, keep=["x1", "town"])
    assert batch.select(["x1", "town"]).to_pydict() == wide[["x1", "town"]].to_dict("list")

    broken = wide.astype({"x9": object})
    broken.loc[5, "x9"] = "oops"
    saved(broken, path).write_text(path.read_text() + "1,2\n")
    with pytest.raises(DataError, match='line 10, column "x9": "oops" is not a number'):
        model.predict(path)
    with pytest.warns(FastSGDWarning, match="2 bad rows"):
        margins = model.decision_function(Dataset(path, on_bad_row="skip"))
    expected = np.append(model.decision_function(wide), np.nan)
    expected[5] = np.nan
    np.testing.assert_allclose(margins, expected)


@pytest.mark.parametrize("chunk_bytes", [1, 2_000_000])
def test_a_wide_files_numbers_come_as_one_matrix(tmp_path, wide, chunk_bytes):
    (part,), names = open_source(saved(wide, tmp_path / "a.csv")), ("x300", "x2", "x3", "x1", "x7")
    chunks = [parse() for parse in part.read(Block(0), Request({}, chunk_bytes, dense=names))]
    np.testing.assert_allclose(np.vstack([chunk.dense for chunk in chunks]), wide[list(names)].astype(float))
