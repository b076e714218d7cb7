"""How the time and peak memory of `fastsgd train` grow with ten times the files, columns and string length."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq


def _numbers(rows: int, columns: int) -> pa.Table:
    rng = np.random.default_rng(0)
    X = rng.normal(size=(columns, rows)).round(3)
    return pa.table({f"x{at}": each for at, each in enumerate(X)} | {"y": X[0] + rng.logistic(size=rows) > 0})


def _save(table: pa.Table, path: Path) -> None:
    (pq.write_table if path.suffix == ".parquet" else pyarrow.csv.write_csv)(table, path)


def files(folder: Path, count: int, suffix: str) -> list[str]:
    table = _numbers(20 * count, 8)
    for number in range(count):
        _save(table.slice(20 * number, 20), folder / f"{number}.{suffix}")
    return []


def columns(folder: Path, count: int, suffix: str) -> list[str]:
    _save(_numbers(1000, count), folder / f"wide.{suffix}")
    return []


def strings(folder: Path, words: int, suffix: str) -> list[str]:
    rng = np.random.default_rng(0)
    texts = pa.array([" ".join(f"word{at}" for at in rng.integers(0, 9999, words)) for _ in range(50)])
    which = rng.integers(0, len(texts), 50_000)
    _save(pa.table({"t": texts.take(which), "y": which % 2}), folder / f"texts.{suffix}")
    return ["--text", "t"]


_CASES: list[tuple[str, Callable[[Path, int, str], list[str]], int]] = [
    ("files of 20 rows", files, 1000),
    ("columns of 1,000 rows", columns, 2000),
    ("words in each of 50,000 rows", strings, 50),
]


def _measure(
    make: Callable[[Path, int, str], list[str]], size: int, suffix: str, memory: str
) -> tuple[float, float]:
    """Seconds and peak MB, of a run that compiles nothing."""
    with tempfile.TemporaryDirectory(prefix="fastsgd-bench-") as folder:
        (data := Path(folder, "data")).mkdir()
        words = [*make(data, size, suffix), "--label", "y", "--epochs", "1", "--memory", memory, "--json"]
        command = [sys.executable, "-m", "fastsgd", "train", str(data), *words, "-o", f"{folder}/model"]
        done = subprocess.run(command, capture_output=True, text=True)
        if "compiling" in done.stderr:
            done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    found = json.loads(done.stdout)
    return found["seconds"], found["peak_memory_bytes"] / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    parser.add_argument("--memory", default="256MB")
    memory = parser.parse_args().memory
    print("| Data | Format | Seconds | Growth | Peak MB | Growth |\n|---|---|---|---|---|---|")
    for title, make, size in _CASES:
        for suffix in ("csv", "parquet"):
            (time, peak), (later, higher) = (
                _measure(make, each, suffix, memory) for each in (size, 10 * size)
            )
            print(
                f"| {size:,} and {10 * size:,} {title} | {suffix} | {time:.1f}, {later:.1f} | {later / time:.1f} "
                f"| {peak:.0f}, {higher:.0f} | {higher / peak:.1f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
