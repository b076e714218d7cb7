"""Excess loss at default settings on files in a harmful order, ten times the size of the memory budget."""

import argparse
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

import fastsgd
from data_tools import CorrelatedProblem, DenseProblem, excess_loss

Case = tuple[str, Any, np.ndarray, np.ndarray]  # its name, its problem, and the rows and labels in order


def cases(rows: int) -> Iterator[Case]:
    for rate in (0.01, 0.001):
        problem = DenseProblem(28, positive_rate=rate)
        yield f"sorted by label, {rate:.1%} positive", problem, *problem.arrays(rows, sort=True)
    problem, rng = DenseProblem(28, positive_rate=0.1), np.random.default_rng(0)
    X, y = problem.arrays(rows)
    order = np.argsort(X[:, np.abs(problem.coef * X[:10_000].std(axis=0)).argmax()])
    yield "sorted by a column", problem, X[order], y[order]
    order = np.argsort(
        np.digitize(problem.margins(X) + rng.normal(size=rows), np.arange(-6, 2)), kind="stable"
    )
    yield "sorted by a category that tells of the label", problem, X[order], y[order]
    users = np.repeat(X[: -(-rows // 200)], 200, axis=0)[:rows]
    X = (users + 0.3 * (X - X[:10_000].mean(axis=0))).astype(np.float32)
    yield "200 adjacent rows a user", problem, X, rng.random(rows) < expit(problem.margins(X))
    problem = CorrelatedProblem()
    X, y = problem.arrays(rows, sort=True)
    yield "50 correlated columns, sorted by label", problem, X, y
    order = np.argsort(X[:, 0])
    yield "50 correlated columns, sorted by a column", problem, X[order], y[order]


def saved(X: np.ndarray, y: np.ndarray, path: Path) -> Any:
    if path.suffix == ".npy":
        np.save(path, X)
        return fastsgd.Dataset(path, y)
    table = pa.table({f"x{at}": each for at, each in enumerate(np.ascontiguousarray(X.T))} | {"y": y})
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=122_880, use_dictionary=False)
    else:
        with pa.ipc.new_file(str(path), table.schema) as writer:
            writer.write_table(table, 65_536)
    return fastsgd.Dataset(path, label="y")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.order", description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--seeds", type=int, default=5, help="each figure is the median over so many")
    parser.add_argument("--formats", nargs="+", default=["npy", "arrow", "parquet"])
    args = parser.parse_args()
    warnings.simplefilter("ignore", fastsgd.FastSGDWarning)
    print(f"| Order | {' | '.join(args.formats)} |\n{'|---' * (len(args.formats) + 1)}|")
    for name, problem, X, y in cases(args.rows):
        test, labels = problem.arrays(1_000_000, seed=1)
        cells, memory = [], max(X.nbytes // 10, 32_000_000)
        for suffix in args.formats:
            with tempfile.TemporaryDirectory(prefix="fastsgd-bench-") as folder:
                data = saved(X, y, Path(folder, f"rows.{suffix}"))
                models = [
                    fastsgd.train(data, seed=seed, memory=memory, threads=2) for seed in range(args.seeds)
                ]
            margins = (test @ model.coef + model.intercept for model in models)
            cells.append(
                f"{np.median([excess_loss(labels, each, problem.margins(test)) for each in margins]):.2%}"
            )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
