"""Time and peak memory of `fastsgd metrics` comparing two columns of scores."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.report import machine

_STEP = 1_000_000
_COMMAND = """
import atexit, sys, time
from fastsgd.app.cli import main
from fastsgd.app.cli.console import peak_memory
atexit.register(lambda: print(peak_memory(), time.process_time(), file=sys.stderr))
main()
"""


def _write(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    schema = pa.schema({"y": pa.bool_(), "old": pa.float64(), "new": pa.float64()})
    with pq.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        for start in range(0, rows, _STEP):
            signal, old, new = rng.normal(size=(3, min(_STEP, rows - start)))
            y = rng.logistic(size=len(signal)) < signal
            writer.write_table(pa.table([y, signal + 0.31 * old, signal + 0.3 * new], schema=schema))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=50_000_000)
    parser.add_argument("--memory", default="256MB")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        _write(path := Path(folder, "scores.parquet"), options.rows)
        words = [
            "metrics",
            str(path),
            "--label",
            "y",
            "--logit",
            "old,new",
            "--memory",
            options.memory,
            "--json",
        ]
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-c", _COMMAND, *words], capture_output=True, text=True, check=True
        )
        seconds = time.perf_counter() - start
    peak, processor_seconds = map(float, done.stderr.split()[-2:])
    costs = {"seconds": seconds, "processor_seconds": processor_seconds, "peak_mb": peak / 1e6}
    differences = json.loads(done.stdout)["differences"]["new"]
    print(json.dumps({"machine": machine(), **vars(options), **costs, "differences": differences}, indent=1))


if __name__ == "__main__":
    main()
