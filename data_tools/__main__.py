"""Write generated data, as in: python -m data_tools dense train.parquet --rows 1e7 --sort"""

import argparse
import inspect
import sys

from data_tools import (
    FORMATS,
    ClickProblem,
    CorrelatedProblem,
    DenseProblem,
    DriftingProblem,
    EmbeddingProblem,
    HeavyTailedProblem,
    IdProblem,
    NestedProblem,
    SparseProblem,
    TextProblem,
    labels_path,
    write,
)
from fastsgd.core.errors import FastSGDError
from fastsgd.core.resources import format_bytes

PROBLEMS = {
    "dense": DenseProblem,
    "correlated": CorrelatedProblem,
    "heavy-tailed": HeavyTailedProblem,
    "sparse": SparseProblem,
    "clicks": ClickProblem,
    "ids": IdProblem,
    "drifting": DriftingProblem,
    "nested": NestedProblem,
    "text": TextProblem,
    "embeddings": EmbeddingProblem,
}


def count(text: str) -> int:
    """A whole number above zero, which may be written as 1e7."""
    number = float(text)
    if number < 1 or not number.is_integer():
        raise ValueError(text)
    return int(number)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m data_tools", description=__doc__)
    parser.add_argument("kind", choices=PROBLEMS)
    parser.add_argument("path")
    parser.add_argument("--rows", type=count, required=True)
    parser.add_argument("--format", choices=FORMATS, help="by default, the path's extension")
    parser.add_argument("--sort", action="store_true", help="sort the rows by label")
    parser.add_argument("--seed", type=int, default=0, help="of the rows: change it for a test set")
    parser.add_argument("--model-seed", type=int, default=0, help="of the true model: keep it for a test set")
    parser.add_argument("--chunk-rows", type=count, help="rows of a Parquet row group or an Arrow batch")
    parser.add_argument("--positive-rate", type=float, help="by default 0.5, and 0.25 for clicks and ids")
    parser.add_argument(
        "--features",
        type=count,
        help="by default 28 if dense, 50 if correlated, 10 if heavy-tailed, 2^20 if sparse, 512 in embeddings",
    )
    parser.add_argument("--condition", type=float, help="of correlated columns; by default 1e4")
    parser.add_argument("--sigma", type=float, help="of heavy-tailed columns' logarithms; by default 3")
    parser.add_argument("--nonzeros", type=count, help="in a sparse row; by default 39")
    parser.add_argument(
        "--categories", type=count, help="in the largest column of clicks; by default 500,000"
    )
    parser.add_argument("--day", type=int, help="of the drifting log; by default 0")
    parser.add_argument("--words", type=count, help="in a document, on average; by default 200")
    parser.add_argument("--classes", type=count, help="of embeddings; by default 100")
    args = parser.parse_args(argv)

    kind = PROBLEMS[args.kind]
    names = (
        "positive_rate",
        "features",
        "condition",
        "sigma",
        "nonzeros",
        "categories",
        "day",
        "words",
        "classes",
    )
    shape = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    for name in shape.keys() - inspect.signature(kind).parameters:
        parser.error(f"--{name} does not apply to {args.kind} data")
    try:
        path = write(
            kind(seed=args.model_seed, **shape),
            args.path,
            args.rows,
            format=args.format,
            seed=args.seed,
            sort=args.sort,
            chunk_rows=args.chunk_rows,
        )
    except ValueError as error:
        parser.error(str(error))
    except FastSGDError as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    labels = f"; labels in {labels_path(path)}" if (args.format or path.suffix[1:]) == "npy" else ""
    print(f"{path}: {args.rows:,} rows, {format_bytes(path.stat().st_size)}{labels}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
