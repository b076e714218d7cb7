"""What only a real process can show: imports, signals and peak memory."""

import json
import os
import signal
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

_REPORTING = """
import atexit, json, sys
from fastsgd.app.cli import main
from fastsgd.core.peak import peak_memory
atexit.register(lambda: print(json.dumps([peak_memory(), list(sys.modules)]), file=sys.stderr))
main()
"""


def measured(shell, *words):
    """The peak memory of a command, and the modules that it loaded."""
    process = shell.start(*words, program=("-c", _REPORTING))
    _, said = process.communicate(timeout=300)
    assert process.returncode == 0, said
    return json.loads(said.splitlines()[-1])


@pytest.mark.parametrize("words", [["--help"], ["tune", "--help"]])
def test_help_loads_no_heavy_library(shell, words):
    assert not {"numba", "sklearn", "pyarrow", "distributed"} & set(measured(shell, *words)[1])


@pytest.mark.parametrize(
    ("words", "number"),
    [
        ("evaluate model.fsgd - --exact --report out.html", signal.SIGINT),
        ("convert - --shuffle -o out.arrow", signal.SIGTERM),
        ("predict model.fsgd - -o out.csv", signal.SIGINT),
    ],
)
def test_an_interrupted_command_ends_with_130_and_leaves_nothing(shell, model, words, number):
    before, (source, sink) = set(os.listdir()), os.pipe()
    process = shell.start(*words.split(), "--memory", "32MB", "--temp-dir", ".", stdin=source)
    os.close(source)
    with open(sink, "wb") as pipe:
        # A write to a pipe ends only once it has been read, so by then the command is at work.
        pipe.write(b"x,z,site,y\n")
        pipe.write(b"".join(b"%.9f,0,a,no\n" % value for value in np.random.default_rng(0).random(900_000)))
        pipe.flush()
        process.send_signal(number)
    out, said = process.communicate(timeout=60)
    assert (process.returncode, out) == (130, b"")
    lines = [line for line in said.decode().splitlines() if not line.startswith("fastsgd: compiling")]
    assert lines == ["interrupted: no output was written."]
    assert set(os.listdir()) == before


@pytest.fixture(scope="module")
def large_file(tmp_path_factory):
    """400 MB once decoded, which is more than the budget and the fixed allowance together."""
    path, rng = tmp_path_factory.mktemp("large") / "large.parquet", np.random.default_rng(0)
    rows = 100_000
    same = {
        "text": np.char.add("x" * 150, rng.integers(100, size=rows).astype(str)),
        "y": rng.random(rows) < 0.1,
    }
    same = pa.table(same | {f"n{at}": rng.integers(9, size=rows) for at in range(4)})
    groups = (same.append_column("score", [rng.random(rows)]) for _ in range(20))
    with pq.ParquetWriter(path, (first := next(groups)).schema) as writer:
        for group in (first, *groups):
            writer.write_table(group)
    yield path
    path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="other systems count memory differently")
@pytest.mark.parametrize(
    "words", ["convert --shuffle -o out.parquet", "inspect", "metrics --score score --exact --group-by text"]
)
def test_peak_memory_stays_within_the_budget(shell, large_file, words):
    peak, _ = measured(shell, *words.split(), large_file, "--label", "y", "--memory", "32MB")
    assert peak < 332e6
