"""Excess loss and time at default settings, on real tables.

The folder's `index.json` gives each table's `classes`, its `text` columns and its reference test losses:
`constant_log_loss`, `best_log_loss` and `curves_log_loss`. Each has `train.parquet` and `test.parquet`, labelled `y`.
"""

import argparse
import json
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import fastsgd


def measure(
    folder: Path, known: dict[str, Any], curves: bool, seed: int = 0
) -> tuple[float, float, list[str]]:
    """The excess loss, the seconds of `train`, and any warnings."""
    settings: dict[str, Any] = {"curves": "auto"} if curves else {}
    settings |= {"multiclass": "softmax"} if known["classes"] > 2 else {}
    data = fastsgd.Dataset(folder / "train.parquet", label="y", text=known["text"])
    with warnings.catch_warnings(record=True, action="always") as heard:
        start = time.perf_counter()
        model = fastsgd.train(data, seed=seed, **settings)
        seconds = time.perf_counter() - start
        probabilities = model.predict_proba(folder / "test.parquet")
    places = {label: at for at, label in enumerate(model.classes)}
    truth = [places[label] for label in pq.read_table(folder / "test.parquet")["y"].to_pylist()]
    loss = -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-15)).mean()
    best = min(known["best_log_loss"], known["curves_log_loss"]) if curves else known["best_log_loss"]
    return (
        (loss - best) / (known["constant_log_loss"] - best),
        seconds,
        [str(each.message) for each in heard or ()],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", metavar="TABLE")
    parser.add_argument(
        "--curves", action="store_true", help='with curves="auto", on the tables of two classes'
    )
    parser.add_argument("--seeds", type=int, default=3, help="each figure is the median over so many")
    args, binary = parser.parse_args(), []
    for name, known in json.loads((args.folder / "index.json").read_text()).items():
        if (args.only and name not in args.only) or (args.curves and known["classes"] > 2):
            continue
        runs = [measure(args.folder / name, known, args.curves, seed) for seed in range(args.seeds)]
        excess, seconds = np.median([run[:2] for run in runs], axis=0)
        print(f"{name:<16}{excess:9.2%}{seconds:8.2f} s", *runs[0][2], sep="\n    ", flush=True)
        binary += [excess] * (known["classes"] == 2)
    if binary:
        within = sum(each <= 0.03 for each in binary)
        print(f"Two classes: median {np.median(binary):.2%}, {within} within 3%, the worst {max(binary):.2%}")


if __name__ == "__main__":
    main()
