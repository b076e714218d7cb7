"""Softmax on correlated rows, against scikit-learn's L-BFGS run to the same test loss."""

import argparse
import time
import warnings
from typing import Any

import numpy as np
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

import fastsgd
from bench.jobs.base import THREADS
from data_tools import CorrelatedProblem
from fastsgd.core.errors import import_extra

_TEST_ROWS = 200_000
_SAME = 1e-4  # of excess loss
_PATIENCE = 20  # times fastsgd's seconds, past which the peer is given no more steps


def _problem(rows: int, columns: int, classes: int, condition: float) -> tuple[Any, Any, Any]:
    """Standardised rows, labels, and true margins."""
    X, rng = CorrelatedProblem(columns, condition).arrays(rows)[0], np.random.default_rng(0)
    X = ((X - X.mean(axis=0, dtype=np.float64)) / X.std(axis=0, dtype=np.float64)).astype(np.float32)
    white = np.linalg.inv(np.linalg.cholesky(np.cov(X[:100_000].T))).T
    truth = X @ (white @ rng.normal(0, 1.5 / columns**0.5, (columns, classes))) - np.arange(classes) / 4
    return X, (truth + rng.gumbel(size=truth.shape)).argmax(axis=1), truth


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.softmax", description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--condition", type=float, default=1e4, help="of the columns' correlation matrix")
    parser.add_argument("--runs", type=int, default=3)
    args = parser.parse_args()
    X, y, truth = _problem(args.rows + _TEST_ROWS, 64, 10, args.condition)
    train, test = slice(args.rows), slice(args.rows, None)

    def loss(margins: Any) -> float:
        return float(-np.take_along_axis(log_softmax(margins, axis=1), y[test, None], 1).mean())

    def excess(margins: Any) -> float:
        constant = np.tile(np.log(np.bincount(y)), (_TEST_ROWS, 1))
        return (loss(margins) - loss(truth[test])) / (loss(constant) - loss(truth[test]))

    def ours() -> tuple[float, float]:
        start = time.perf_counter()
        model = fastsgd.train(fastsgd.Dataset(X[train], y[train]), multiclass="softmax", threads=THREADS)
        return time.perf_counter() - start, excess(model.decision_function(X[test]))

    def theirs(steps: int) -> tuple[float, float]:
        solver = import_extra("sklearn.linear_model", "bench", "This benchmark").LogisticRegression
        with warnings.catch_warnings(action="ignore"), threadpool_limits(THREADS):
            start = time.perf_counter()
            model = solver(max_iter=steps, tol=1e-9).fit(X[train], y[train])
            return time.perf_counter() - start, excess(model.decision_function(X[test]))

    # The peer is timed at the most steps that were tried and fell short, so the ratio is a lower bound.
    (own, goal), short, peer = min(ours(), ours()), 1, 0.0
    while peer < _PATIENCE * own:
        peer, got = theirs(steps := max(8, short * 2))
        if got <= goal + _SAME:
            break
        short = steps
    for _ in range(args.runs):
        (own, reached), (peer, got) = ours(), theirs(short)
        print(
            f"fastsgd {own:.2f} s to {reached:.3%}; L-BFGS {peer:.1f} s for {short} steps, to {got:.3%}: "
            f"{peer / own:.1f} times as long",
            flush=True,
        )


if __name__ == "__main__":
    main()
