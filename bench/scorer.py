"""Microseconds for `Scorer` to score one row of 13 numbers and 26 categories."""

import argparse
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import fastsgd
from bench.report import machine
from data_tools import ClickProblem

TARGET_MICROSECONDS = 50
_ROWS, _TIMED_ROWS = 20_000, 2000


def _microseconds(call: Callable[[Any], Any], rows: list[Any], repeats: int) -> float:
    """The median over the repeats, in processor time."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        for row in rows:
            call(row)
        times.append(1e6 * (time.process_time() - start) / len(rows))
    return round(statistics.median(times), 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    repeats = parser.parse_args().repeats
    table, labels = ClickProblem(10_000).arrays(_ROWS)
    rows, results = table.slice(0, _TIMED_ROWS).to_pylist(), {}
    models: dict[str, dict[str, Any]] = {
        "plain": {},
        "13 curves": {"curves": table.column_names[:13]},
        "3 crosses": {"cross": [("s0", "s1"), ("s1", "s2", "s3"), ("n0", "s0")]},
    }
    for name, settings in models.items():
        model = fastsgd.train(fastsgd.Dataset(table, labels), **settings)
        with tempfile.TemporaryDirectory() as folder:
            model.save(path := Path(folder, "model.fsgd"))
            scorer = fastsgd.Scorer(path)
        errors = np.abs([scorer.margin(row) for row in rows] - model.decision_function(table)[:_TIMED_ROWS])
        results[name] = {
            method: _microseconds(getattr(scorer, method), rows, repeats)
            for method in ("margin", "probability", "explain")
        } | {"largest error": float(errors.max())}
    print(
        json.dumps({"machine": machine(), "target": TARGET_MICROSECONDS, "microseconds": results}, indent=1)
    )


if __name__ == "__main__":
    main()
