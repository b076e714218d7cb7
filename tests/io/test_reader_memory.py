"""What reading adds to a process's peak memory, measured in a process of its own."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SCRIPT = """
import re, sys
import numpy as np
import fastsgd.io.ipc, fastsgd.io.parquet
from fastsgd.io.base import Request
from fastsgd.io.resolve import open_source

def peak():
    return 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])

path, mode = sys.argv[1:]
before, rows = peak(), 0
for part in open_source(np.load(path, mmap_mode=mode) if mode else path):
    for block in part.blocks():
        rows += sum(deferred().rows for deferred in part.read(block, Request(memory=8_000_000, threads=2)))
print(rows, peak() - before, len({"pandas", "polars", "scipy.sparse", "pyarrow.dataset"} & set(sys.modules)))
"""


def check(path, rows, mode=""):
    command = [sys.executable, "-c", SCRIPT, path, mode]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    path.unlink()
    read, added, heavy_imports = map(int, output.split())
    assert (read, heavy_imports) == (rows, 0)
    assert added < 60_000_000


@pytest.mark.parametrize(("mode", "order"), [("", "F"), ("r", "C"), ("c", "C"), ("c", "F")])
def test_arrays_in_files_leave_no_pages_behind(tmp_path, mode, order):
    np.save(tmp_path / "x.npy", np.ones((1_000_000, 32), np.float32, order))
    check(tmp_path / "x.npy", 1_000_000, mode)


def test_wide_parquet_with_a_dictionary_for_every_column(tmp_path):
    column = pa.array(np.random.default_rng(0).random(150_000))
    pq.write_table(pa.table({f"x{n}": column for n in range(64)}), tmp_path / "t")
    check(tmp_path / "t", 150_000)


@pytest.mark.parametrize("format", ["parquet", "ipc"])
def test_embeddings_in_one_giant_block(tmp_path, format):
    values = pa.array(np.random.default_rng(0).random(768 * 40_000, np.float32))
    table = pa.table({"vector": pa.FixedSizeListArray.from_arrays(values, 768)})
    if format == "parquet":
        pq.write_table(table, tmp_path / "t")
    else:
        with pa.ipc.new_file(str(tmp_path / "t"), table.schema) as writer:
            writer.write_table(table)
    check(tmp_path / "t", 40_000)
