"""The options that the benchmark's commands share."""

import argparse
import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.jobs.base import THREADS
from bench.race import QUICK_FACTOR
from bench.store import Store
from data_tools.__main__ import count


def parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m {command}", description=description)
    parser.add_argument("--quick", action="store_true", help=f"use 1/{QUICK_FACTOR} of the rows")
    parser.add_argument(
        "--repeats",
        type=count,
        default=3,
        help="timings of each contestant in a run, unless it is slow (default: 3)",
    )
    parser.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help="keep the generated data here and reuse it (default: a temporary folder, which is deleted)",
    )
    return parser


def checkout(text: str) -> Path:
    """A folder that holds another version of fastsgd."""
    if not Path(text, "fastsgd", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} holds no fastsgd package")
    return Path(text).resolve()


@contextlib.contextmanager
def open_store(data_dir: Path | None) -> Iterator[Store]:
    if data_dir:
        data_dir.mkdir(parents=True, exist_ok=True)
        yield Store(data_dir.resolve())
    else:
        with tempfile.TemporaryDirectory(prefix="fastsgd-bench-") as folder:
            yield Store(Path(folder))


def limit_threads() -> None:
    """Hold the thread pools of Arrow, OpenMP and BLAS to `THREADS`, in every process started from here."""
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ[name] = str(THREADS)
    # Pinning BLAS to older instructions would slow the peers.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
