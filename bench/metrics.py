"""Time, peak memory and error of ROC AUC and average precision, beside scikit-learn and 200 even bins."""

import argparse
import json
import multiprocessing
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from bench.report import machine
from bench.worker import peak_memory

Areas = tuple[float, float]

ROWS, QUICK_ROWS = 10_000_000, 300_000
REFERENCE = "scikit-learn"
_STEP = 1 << 16


def _sigmoid(margins: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-margins))


# Each shape: the kind of score, the share of positives, and scores from margins that are near normal.
SHAPES: dict[str, tuple[str, float, Callable[[np.ndarray], np.ndarray]]] = {
    "probabilities": ("probability", 0.3, _sigmoid),
    "logits": ("logit", 0.3, lambda z: z),
    "0.1% positives": ("probability", 0.001, lambda z: _sigmoid(z - 7.4)),
    "1e-5 to 1e-2": ("probability", 0.3, lambda z: 10 ** (3 * _sigmoid(z) - 5)),
    "within 1e-6 of 0.5": ("probability", 0.3, lambda z: 0.5 + 1e-6 * np.tanh(z / 2)),
    "200 to 201": ("logit", 0.3, lambda z: 200 + _sigmoid(z)),
}


def generate(shape: str, rows: int, dtype: str) -> tuple[np.ndarray, np.ndarray]:
    """Labels and scores, made in pieces so that making them sets no peak of memory."""
    _, rate, scores_of = SHAPES[shape]
    rng, labels, scores = np.random.default_rng(0), np.empty(rows, np.int8), np.empty(rows, dtype)
    for start in range(0, rows, _STEP):
        positive = rng.random(min(_STEP, rows - start)) < rate
        labels[start : start + _STEP] = positive
        scores[start : start + _STEP] = scores_of(rng.normal(size=len(positive)) + positive)
    return labels, scores


def _fastsgd(labels: np.ndarray, scores: np.ndarray, kind: str, **options: Any) -> Areas:
    from fastsgd import BinaryMetrics

    metrics = BinaryMetrics(kind, **options)
    metrics.update(labels, scores)
    report = metrics.result()
    return report.roc_auc, report.average_precision


def _scikit_learn(labels: np.ndarray, scores: np.ndarray, kind: str) -> Areas:
    from sklearn.metrics import average_precision_score, roc_auc_score

    return float(roc_auc_score(labels, scores)), float(average_precision_score(labels, scores))


def _even_bins(labels: np.ndarray, scores: np.ndarray, kind: str) -> Areas:
    """The usual streaming estimate: counts in 200 bins of equal width, over probabilities."""
    counts = np.zeros(400)
    for start in range(0, len(scores), _STEP):
        part = scores[start : start + _STEP]
        bins = np.minimum(200 * (_sigmoid(part) if kind == "logit" else part), 199).astype(np.intp)
        counts += np.bincount(2 * bins + labels[start : start + _STEP], minlength=400)
    n, p = counts.reshape(200, 2)[::-1].T
    tp, fp = p.cumsum(), n.cumsum()
    return float(n @ (tp - p / 2) / (tp[-1] * fp[-1])), float(p @ (tp / np.maximum(tp + fp, 1)) / tp[-1])


CONTESTANTS: dict[str, Callable[[np.ndarray, np.ndarray, str], Areas]] = {
    REFERENCE: _scikit_learn,
    "fastsgd": _fastsgd,
    "fastsgd, 32MB": partial(_fastsgd, memory="32MB"),
    "fastsgd, exact, 256MB": partial(_fastsgd, exact=True, memory="256MB"),
    "200 even bins": _even_bins,
}


def measure(name: str, shape: str, rows: int, dtype: str, repeats: int) -> dict[str, Any]:
    """Run one contestant. The peak is above the warmed process and its data, so use a fresh process."""
    labels, scores = generate(shape, rows, dtype)
    run, kind = CONTESTANTS[name], SHAPES[shape][0]
    run(labels[:20_000], scores[:20_000], kind)
    if name != REFERENCE and name != "200 even bins":
        _fastsgd(labels[:20_000], scores[:20_000], kind, max_bins=2)  # Loads the kernel that drops bits.
    before, seconds = peak_memory(), []
    for _ in range(repeats):
        start = time.perf_counter()
        auc, ap = run(labels, scores, kind)
        seconds.append(time.perf_counter() - start)
    peak = peak_memory() - before
    return {"seconds": seconds, "peak_bytes": peak, "roc_auc": auc, "average_precision": ap}


def _line(name: str, result: dict[str, Any], reference: dict[str, Any]) -> str:
    seconds, median = result["seconds"], statistics.median(result["seconds"])
    errors = [abs(result[metric] - reference[metric]) for metric in ("roc_auc", "average_precision")]
    return (
        f"  {name:<22}{median:>9.3f}{f'{min(seconds):.3f}-{max(seconds):.3f}':>15}"
        f"{statistics.median(reference['seconds']) / median:>8.1f}x{result['peak_bytes'] / 1e6:>9.0f}"
        f"{errors[0]:>11.1e}{errors[1]:>10.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.metrics", description=__doc__)
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_ROWS:,} rows of two shapes, once")
    parser.add_argument("--rows", type=int, help=f"default: {ROWS:,}")
    parser.add_argument("--dtype", choices=["float32", "float64"], default="float32")
    parser.add_argument("--shape", choices=SHAPES, action="append", metavar="NAME", help="default: all")
    parser.add_argument("--repeats", type=int, help="timed runs of each contestant (default: 3)")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    args = parser.parse_args()
    rows, repeats = (
        args.rows or (QUICK_ROWS if args.quick else ROWS),
        args.repeats or (1 if args.quick else 3),
    )
    host, results = machine(), {}
    print(f"{host['processor']}, {host['cores']} cores; {rows:,} {args.dtype} scores in one call")
    print("Peak memory is above the data and the imports. Errors are against scikit-learn.")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for shape in args.shape or (["logits", "0.1% positives"] if args.quick else SHAPES):
            print(f"\n{shape:<24} median s       spread s    speed  peak MB  AUC error  AP error")
            mine: dict[str, Any] = {}
            for name in CONTESTANTS:
                mine[name] = pool.submit(measure, name, shape, rows, args.dtype, repeats).result()
                print(_line(name, mine[name], mine[REFERENCE]), flush=True)
            results[shape] = mine
    if args.json:
        args.json.write_text(
            json.dumps({"machine": host, "rows": rows, "dtype": args.dtype, "shapes": results})
        )


if __name__ == "__main__":
    main()
