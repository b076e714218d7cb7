"""Excess loss and time at default settings, on real tables, texts and embeddings.

The folder has a subfolder for each kind, whose `index.json` gives each set's `classes`, its `text` columns
and its reference test losses. A set is `train.parquet` and `test.parquet`, labelled `y`.
"""

import argparse
import contextlib
import json
import multiprocessing
import os
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.jobs.base import THREADS, time_call, time_compiled
from bench.worker import import_from

KINDS = ("tables", "texts", "embeddings")


class Quality(NamedTuple):
    excess_loss: float
    accuracy: float
    seconds: float  # of `train`
    warnings: list[str]


def list_sets(folder: Path) -> Iterator[tuple[str, Path, dict[str, Any]]]:
    """The name, the folder and the reference figures of each set of one kind."""
    for name, known in json.loads((folder / "index.json").read_text()).items():
        if folder.name == "texts":
            best = min(known["recipe_log_loss"], known["released_log_loss"])
            known = {"text": ["text"], "best_log_loss": best} | known
        yield name, folder / known.get("folder", name), known


def measure(folder: Path, known: dict[str, Any], curves: bool, seed: int = 0) -> Quality:
    import fastsgd  # Only now, since a baseline's process must first choose its checkout.

    settings: dict[str, Any] = {"curves": "auto"} if curves else {}
    settings |= {"multiclass": "softmax"} if known["classes"] > 2 else {}
    data = fastsgd.Dataset(folder / "train.parquet", label="y", text=known.get("text", ()))
    with warnings.catch_warnings(record=True, action="always") as heard:
        model, seconds, _ = time_compiled(
            lambda: time_call(
                lambda: fastsgd.train(data, seed=seed, threads=THREADS, progress=False, **settings)
            )
        )
        probabilities = model.predict_proba(folder / "test.parquet")
    places = {label: at for at, label in enumerate(model.classes)}
    truth = [places[label] for label in pq.read_table(folder / "test.parquet")["y"].to_pylist()]
    loss = -np.log(probabilities[np.arange(len(truth)), truth].clip(1e-15)).mean()
    best = min(known["best_log_loss"], known["curves_log_loss"]) if curves else known["best_log_loss"]
    excess, accuracy = (
        (loss - best) / (known["constant_log_loss"] - best),
        np.mean(probabilities.argmax(axis=1) == truth),
    )
    return Quality(
        excess, accuracy, seconds, list(dict.fromkeys(str(warning.message) for warning in heard or ()))
    )


def _start(checkout: Path | None) -> None:
    """Import a version of fastsgd and load its usual kernels, so that the first set is not timed on that."""
    import_from(checkout)
    import fastsgd

    x = np.random.default_rng(0).normal(size=500)
    table = pa.table({"x": x, "kind": ["a", "b"] * 250, "y": np.arange(500) % 3 > x})
    fastsgd.train(fastsgd.Dataset(table, label="y"), progress=False)


def _summarise(found: list[Quality]) -> str:
    excess, accuracy, seconds = np.array([quality[:3] for quality in found]).T
    return (
        f"median {np.median(excess):.2%}, {np.sum(excess <= 0.03)} of {len(found)} within 3%, the worst "
        f"{excess.max():.2%}; mean accuracy {accuracy.mean():.1%}; {seconds.sum():.1f} s in all"
    )


def _report(kind: str, args: argparse.Namespace, pools: dict[str, ProcessPoolExecutor]) -> Iterator[str]:
    columns = [f"{who}: excess loss | Accuracy | Seconds" for who in pools]
    yield f"\n| {kind.capitalize()} | Rows | Classes | {' | '.join(columns)} |\n{'|---' * (3 + 3 * len(pools))}|"
    groups: dict[str, list[Quality]] = {}
    notes = []
    for name, folder, known in list_sets(args.folder / kind):
        if (args.only and name not in args.only) or (args.curves and known["classes"] > 2):
            continue
        group = (
            kind if kind != "tables" else "tables of two classes" if known["classes"] == 2 else "other tables"
        )
        cells = [name, f"{known['train_rows']:,}", str(known["classes"])]
        for who, pool in pools.items():
            runs = [
                pool.submit(measure, folder, known, args.curves, seed).result() for seed in range(args.seeds)
            ]
            excess, accuracy, seconds = np.median([run[:3] for run in runs], axis=0)
            cells += [f"{excess:z.2%}", f"{accuracy:.1%}", f"{seconds:.2f}"]
            groups.setdefault(f"{who}, {group}", []).append(Quality(excess, accuracy, seconds, []))
            notes += [f"{who} warned on {name}: {warning}" for warning in runs[0].warnings]
        yield f"| {' | '.join(cells)} |"
    yield "\n".join(["", *(f"{group}: {_summarise(found)}" for group, found in groups.items()), *notes])


def main() -> None:
    from bench import options  # It imports this checkout's fastsgd, which a baseline's process must not.

    parser = argparse.ArgumentParser(prog="python -m bench.quality", description=__doc__)
    parser.add_argument(
        "folder",
        type=Path,
        nargs="?",
        default=os.environ.get("FASTSGD_TEST_DATA"),
        help="default: $FASTSGD_TEST_DATA",
    )
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--only", nargs="+", metavar="SET")
    parser.add_argument(
        "--curves", action="store_true", help='with curves="auto", on the tables of two classes'
    )
    parser.add_argument("--seeds", type=int, default=3, help="each figure is the median over so many")
    parser.add_argument(
        "--baseline", type=options.checkout, metavar="DIR", help="another checkout, to run as well"
    )
    args = parser.parse_args()
    if args.folder is None:
        parser.error("name the folder of the data, or set FASTSGD_TEST_DATA")
    options.limit_threads()
    checkouts = {"fastsgd": None} | ({"baseline": args.baseline} if args.baseline else {})
    with contextlib.ExitStack() as stack:
        pools = {
            who: stack.enter_context(
                ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start, (checkout,))
            )
            for who, checkout in checkouts.items()
        }
        for kind in ["tables"] if args.curves else args.kinds:
            for line in _report(kind, args, pools):
                print(line, flush=True)


if __name__ == "__main__":
    main()
