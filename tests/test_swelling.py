"""Small files that swell once they are worked on stay within `memory` plus 300 MB, in every command."""

import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import fastsgd
from bench.memory import ALLOWANCE, MB

BUDGET = 128
PROBE = """
import gc, sys
from fastsgd.app.cli.app import app
from fastsgd.core.peak import peak_memory
app(sys.argv[1:], standalone_mode=False)
print(peak_memory())
gc.freeze()  # It ends sooner.
"""


def peak_of(line, budget=BUDGET):
    """From a process that compiled nothing."""
    for _ in range(2):
        command = [sys.executable, "-c", PROBE, *line.split(), "--memory", f"{budget}MB"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        if "compiling" not in done.stderr:
            break
    return int(done.stdout.split()[-1])


def documents(count, words, seed=0):
    numbers = np.random.default_rng(seed).integers(0, 999, (count, words))
    return pa.array([" ".join(f"word{number}" for number in row) for row in numbers])


@pytest.mark.parametrize("role", ["--text t", "--categorical t"])
@pytest.mark.slow
def test_a_few_long_strings_repeated(tmp_path, role):
    which, data, model = np.arange(40_000) * 7 % 50, tmp_path / "a.parquet", tmp_path / "m.fsgd"
    words = 250 if "text" in role else 2500
    pq.write_table(pa.table({"t": documents(50, words).take(which), "y": which % 2}), data)
    lines = [f"train {data} --label y {role} --epochs 1 -o {model}", f"evaluate {model} {data}"]
    if "text" not in role:
        lines += [
            f"inspect {data} --label y",
            f"predict {model} {data} --keep t -o {tmp_path / 'p.parquet'}",
            f"convert {data} -o {tmp_path / 'c.parquet'}",
        ]
    peaks = {line.split()[0]: peak_of(line) // MB for line in lines}
    assert max(peaks.values()) <= BUDGET + ALLOWANCE // MB, peaks


@pytest.mark.parametrize(("rows", "budget", "scores"), [(300_000, 64, True), (1_000_000, 256, False)])
@pytest.mark.slow
def test_runs_of_characters(tmp_path, rows, budget, scores):
    texts = documents(1000, 12).take(np.arange(rows) % 1000)
    table = pa.table({"t": pc.binary_join_element_wise(texts, np.arange(len(texts)).astype(str), " ")})
    table = table.append_column("y", [np.arange(len(texts)) % 1000 < 400])
    pq.write_table(table, data := tmp_path / "a.parquet", row_group_size=50_000)
    model = tmp_path / "m.fsgd"
    lines = [f"train {data} --label y --text t --epochs 1 -o {model}"] + [f"evaluate {model} {data}"] * scores
    peaks = {line.split()[0]: peak_of(line, budget) // MB for line in lines}
    assert fastsgd.load(model).settings["char_ngrams"]
    assert max(peaks.values()) <= budget + ALLOWANCE // MB, peaks


def test_pieces_on_several_threads_keep_their_order_and_name_the_first_bad_row():
    texts = documents(20_000, 12)
    table = pa.table({"t": texts, "x": np.linspace(0, 1, len(texts)), "y": np.arange(len(texts)) % 3 == 0})
    settings = {"epochs": 1, "char_ngrams": (1, 8), "memory": "64MB", "cache": True}
    one, two = (
        fastsgd.train(fastsgd.Dataset(table, label="y", text=["t"]), threads=n, **settings) for n in (1, 2)
    )
    assert np.array_equal(one.decision_function(table), two.decision_function(table))
    bad = table.set_column(1, "x", [np.where(np.isin(np.arange(len(texts)), [2500, 3100]), np.inf, 0.5)])
    with pytest.raises(fastsgd.DataError, match="row 2,501"):
        fastsgd.train(fastsgd.Dataset(bad, label="y", text=["t"]), threads=2, **settings)


def test_a_cross_of_two_texts(tmp_path):
    table = pa.table({"t": documents(150, 300), "u": documents(150, 300, 1), "y": np.arange(150) % 2})
    pq.write_table(table, data := tmp_path / "a.parquet")
    model = tmp_path / "m.fsgd"
    for line in (
        f"train {data} --label y --text t,u --cross t,u --epochs 1 -o {model}",
        f"evaluate {model} {data}",
    ):
        assert peak_of(line) <= BUDGET * MB + ALLOWANCE


def test_cutting_up_a_chunk_changes_no_margin():
    table = pa.table({"t": documents(60, 200), "u": documents(60, 200, 1), "y": np.arange(60) % 2})
    model = fastsgd.train(fastsgd.Dataset(table, label="y", text=["t", "u"]), cross=[("t", "u")], epochs=1)
    scorer = fastsgd.Scorer(model)
    margins = model.decision_function(table, memory="32MB")
    assert np.array_equal(margins, model.decision_function(table, memory="8GB"))
    assert margins[[0, 59]] == pytest.approx([scorer.margin(table.to_pylist()[at]) for at in (0, 59)])


def test_a_row_whose_cross_cannot_fit_is_refused_with_a_budget_that_will_do():
    words = " ".join(f"w{number}" for number in range(1200))
    table = pa.table({"t": ["a b"] * 30 + [words], "u": ["c"] * 30 + [words], "y": np.arange(31) % 2})
    data = fastsgd.Dataset(table, label="y", text=["t", "u"])
    with pytest.raises(fastsgd.DataError, match="row 31: crossing") as refusal:
        fastsgd.train(data, cross=[("t", "u")], epochs=1, memory="32MB")
    enough = re.search(r"memory=.(\w+)", str(refusal.value))[1]
    assert fastsgd.train(data, cross=[("t", "u")], epochs=1, memory=enough).history[0]["rows"] == 31


def test_scoring_loads_no_optimizer_state(tmp_path):
    """The weights are 134 MB, and the state 200 MB more."""
    pq.write_table(pa.table({"t": ["a", "b"] * 100, "y": [0, 1] * 100}), data := tmp_path / "a.parquet")
    model = fastsgd.train(fastsgd.Dataset(data, label="y"), hash_bits=24, epochs=1, memory="2GB")
    model.save(path := tmp_path / "m.fsgd")
    assert peak_of(f"predict {path} {data} -o {tmp_path / 'p.npy'}", 200) <= 200 * MB + ALLOWANCE


@pytest.mark.slow
def test_twenty_thousand_columns(tmp_path):
    X = np.random.default_rng(0).standard_normal((20_000, 600), np.float32)
    table = pa.table({f"x{at}": column for at, column in enumerate(X)} | {"y": X[0] > 0})
    pq.write_table(table, data := tmp_path / "a.parquet")
    model = tmp_path / "m.fsgd"
    for line in (f"train {data} --label y -o {model}", f"evaluate {model} {data}"):
        command = [sys.executable, "-m", "fastsgd", *line.split(), "--memory", "32MB"]
        refusal = subprocess.run(command, capture_output=True, text=True).stderr
        budget = int(re.search(r"--memory\s+(\d+)MB\s+would", refusal)[1])
        assert peak_of(line, budget) <= budget * MB + ALLOWANCE


def test_the_gap_of_a_column_of_ids(tmp_path):
    ids = np.arange(1_500_000)
    table = pa.table(
        {"id": pa.array(ids + 10**15).cast(pa.string()), "y": np.random.default_rng(0).random(len(ids)) < 0.3}
    )
    pq.write_table(table, data := tmp_path / "a.parquet", row_group_size=100_000)
    line = f"train {data} --label y --categorical id --epochs 1 -o {tmp_path / 'm.fsgd'}"
    assert peak_of(line, 32) <= 32 * MB + ALLOWANCE


@pytest.mark.slow
def test_passes_take_long_rows_that_lie_together_in_pieces(tmp_path):
    rng, lengths = np.random.default_rng(0), np.repeat([2, 5000], [200_000, 3000])
    indptr = np.append(0, np.cumsum(lengths))
    indices = (np.arange(indptr[-1]) + np.repeat(rng.integers(5000, size=len(lengths)), lengths)) % 10_000
    X = sparse.csr_array(
        (rng.random(len(indices), np.float32) / np.repeat(lengths, lengths) ** 0.5, indices, indptr)
    )
    y = X @ rng.normal(size=10_000) > rng.logistic(size=len(lengths))
    lists = {
        f"fastsgd.{name}": pa.LargeListArray.from_arrays(indptr, values)
        for name, values in (("indices", X.indices), ("values", X.data.astype(np.float32)))
    }
    table, data, model = pa.table(lists | {"label": y}), tmp_path / "a.arrow", tmp_path / "m.fsgd"
    with pa.ipc.new_file(data, table.schema) as writer:
        writer.write_table(table[:200_000])
        writer.write_table(table[200_000:], 50)
    assert peak_of(f"train {data} --cache --alpha 1e-5 --tol 2e-3 -o {model}", 64) <= 64 * MB + ALLOWANCE
    whole = fastsgd.train(fastsgd.Dataset(X, y), alpha=1e-5, tol=2e-3)
    assert fastsgd.load(model).history[-1]["loss"] == pytest.approx(whole.history[-1]["loss"], rel=0.01)
    assert fastsgd.load(model).history[-1]["rows"] == len(y)
