"""Peak memory of train, evaluate and predict in every format, against the promise of the budget plus 300 MB."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from bench.jobs.base import THREADS
from bench.race import QUICK_FACTOR, Result, Score, recording_failure
from bench.store import Data, Store
from bench.targets import ALLOWANCE, MB, peak_within
from bench.worker import JobError
from data_tools import (
    ClickProblem,
    DenseProblem,
    EmbeddingProblem,
    SparseProblem,
    TextProblem,
    labels_path,
    write,
)
from fastsgd.app.synthetic import dense_batch
from fastsgd.core.resources import parse_memory

CALLS = ("train", "evaluate", "predict")
_ROOT = Path(__file__).parent.parent
_DENSE = DenseProblem(28, positive_rate=0.1)


def _plain(problem: Callable[[], Any], chunk_rows: int | None = None) -> Callable[[Path, int], object]:
    return lambda path, rows: write(problem(), path, rows, sort=True, chunk_rows=chunk_rows)


def _fortran(path: Path, rows: int) -> None:
    X, y = _DENSE.arrays(rows, sort=True)
    np.save(path, np.asfortranarray(X))
    np.save(labels_path(path), y)


def _one_row_group(path: Path, rows: int) -> None:
    table = pa.Table.from_batches([dense_batch(*pair) for pair in _DENSE.chunks(rows, sort=True)])
    pq.write_table(table, path, row_group_size=rows, use_dictionary=False)


def _ipc_stream(path: Path, rows: int) -> None:
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_stream(str(path), dense_batch(*_DENSE.arrays(1)).schema, options=options) as writer:
        for pair in _DENSE.chunks(rows, sort=True, chunk_rows=65_536):
            writer.write_batch(dense_batch(*pair))


def _distinct_strings(path: Path, rows: int) -> None:
    rng, schema = np.random.default_rng(0), pa.schema({"id": pa.string(), "label": pa.bool_()})
    with pq.ParquetWriter(path, schema) as writer:
        for first in range(0, rows, 1 << 20):
            ids = np.arange(first, min(rows, first + (1 << 20))) + 10**15
            writer.write_table(
                pa.table([pa.array(ids).cast(pa.string()), rng.random(len(ids)) < 0.3], schema)
            )


@dataclass(frozen=True)
class Source:
    suffix: str
    write: Callable[[Path, int], object]
    row_bytes: int = 112  # once encoded
    given_as: str = "path"

    def make(self, folder: Path, size: int) -> tuple[Path, int]:
        """A file of about `size` bytes of encoded rows, and how many they are."""
        path, rows = folder / f"{size}.{self.suffix}", size // self.row_bytes
        self.write(path, rows)
        return path, rows


SOURCES = {
    "npy": Source("npy", _plain(lambda: _DENSE)),
    "npy-fortran": Source("npy", _fortran),
    "memmap": Source("npy", _plain(lambda: _DENSE), given_as="memmap"),
    "iterator": Source("npy", _plain(lambda: _DENSE), given_as="iterator"),
    "parquet": Source("parquet", _plain(lambda: _DENSE, 131_072)),
    "parquet-one-group": Source("parquet", _one_row_group),
    "parquet-1000-columns": Source("parquet", _plain(lambda: DenseProblem(1000), 16_384), 4000),
    "parquet-embeddings": Source("parquet", _plain(lambda: EmbeddingProblem(768, 2), 2**20), 3072),
    "parquet-click-log": Source("parquet", _plain(ClickProblem), 164),
    "parquet-distinct-strings": Source("parquet", _distinct_strings, 8),
    "arrow-file": Source("arrow", _plain(lambda: _DENSE, 65_536)),
    "arrow-stream-lz4": Source("arrows", _ipc_stream),
    "libsvm": Source("libsvm", _plain(lambda: SparseProblem(2**17)), 320),
    "csv": Source("csv", _plain(lambda: _DENSE), 224),
    "csv-click-log": Source("csv", _plain(ClickProblem), 216),
    "vw": Source("vw", _plain(ClickProblem), 320),
}


def _probe(call: str, path: Path, model: Path, **task: Any) -> dict[str, Any]:
    """The probe's findings, from a process that compiled nothing. `train` must come before the other calls."""
    task_text = json.dumps({"call": call, "path": str(path), "model": str(model), **task})
    for _ in range(3):
        command = [sys.executable, "-m", "bench.memory_probe", task_text]
        done = subprocess.run(command, cwd=_ROOT, capture_output=True, text=True)
        if done.returncode:
            print(done.stderr, file=sys.stderr)
            raise JobError(done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
        if "compiling" not in done.stderr:
            return json.loads(done.stdout.splitlines()[-1])
    raise JobError("The kernels are compiled anew in every process. Is their cache writable?")


def measure(
    call: str, path: Path, source: Source, memory: int, threads: int, epochs: int = 1
) -> dict[str, Any]:
    task = {"given_as": source.given_as, "memory": memory, "threads": threads, "settings": {"epochs": epochs}}
    return _probe(call, path, Path(f"{path}.fsgd"), **task)


class Tenfold(NamedTuple):
    """A row of `python -m bench`: default calls on a file of ten times `memory`."""

    title: str
    data: Data
    format: str
    memory: str
    calls: tuple[str, ...]
    settings: dict[str, Any]


TENFOLD = {
    "text-memory": Tenfold(
        "650 MB of documents as JSON Lines",
        Data(TextProblem, 570_000),
        "jsonl",
        "64MB",
        ("train", "filter"),
        {},
    ),
    "classes-memory": Tenfold(
        "1 GB of Parquet, 768 columns and 1,000 classes, sorted by class",
        Data(EmbeddingProblem, 330_000, (("features", 768), ("classes", 1000)), sort=True),
        "parquet",
        "100MB",
        CALLS,
        {"multiclass": "softmax"},
    ),
}


def run_tenfold(name: str, store: Store, quick: bool = False, only_write: bool = False) -> Result:
    title, data, format, memory, calls, settings = TENFOLD[name]
    data = data.divided(QUICK_FACTOR) if quick else data
    path, result = store.file(data, format), Result(name, f"{title}, in {memory}", data.rows, {}, "memory")
    with tempfile.TemporaryDirectory(dir=store.folder) as folder:
        for call in () if only_write else calls:
            score = result.scores[call] = Score()
            with recording_failure(score):
                found = _probe(
                    call, path, Path(folder, "model.fsgd"), memory=memory, threads=THREADS, settings=settings
                )
                if found["rows"] not in (range(1, data.rows) if call == "filter" else [data.rows]):
                    raise JobError(f"it counted {found['rows']:,} rows, and the data has {data.rows:,}")
                score.seconds, score.peak_bytes, score.rows = [found["seconds"]], found["peak"], found["rows"]
            result.verdicts += peak_within(memory, call).judge(result.scores)
            if result.scores["train"].error:
                break
    return result


class MemoryCase(NamedTuple):
    size: int
    memory: int
    threads: int
    epochs: int = 1

    @property
    def title(self) -> str:
        epochs = f", {self.epochs} epochs" * (self.epochs > 1)
        return f"{self.size // MB} MB of rows in {self.memory // MB} MB, {self.threads} threads{epochs}"


def _runs(budgets: list[int], quick: bool) -> list[MemoryCase]:
    if quick:
        return [MemoryCase(max(64 * MB, memory), memory, 16) for memory in budgets]
    size = max(400 * MB, *budgets)
    tenths = [MemoryCase(size // 10, budgets[0], 2, epochs) for epochs in (1, 10)]
    return tenths + [MemoryCase(size, memory, threads) for memory in budgets for threads in (2, 16)]


def _cells(source: Source, runs: list[MemoryCase], folder: Path) -> Iterator[str]:
    paths = {size: source.make(folder, size)[0] for size in {run.size for run in runs}}
    for size, memory, threads, epochs in runs:
        calls = CALLS if epochs == 1 else CALLS[:1]
        peaks = [measure(call, paths[size], source, memory, threads, epochs)["peak"] for call in calls]
        yield " / ".join(f"{peak / MB:.0f}" for peak in peaks) + " !" * (max(peaks) > memory + ALLOWANCE)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.memory", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rows, and 16 threads only")
    parser.add_argument("--memory", nargs="+", type=parse_memory, default=[32 * MB, 256 * MB], metavar="SIZE")
    parser.add_argument("--only", nargs="+", choices=SOURCES, default=list(SOURCES), metavar="SOURCE")
    arguments = parser.parse_args()
    runs, exceeded = _runs(arguments.memory, arguments.quick), False
    print("Peak resident MB of train / evaluate / predict. A ! marks more than the budget plus 300 MB.\n")
    print(f"| Source | {' | '.join(run.title for run in runs)} |\n{'|---' * (len(runs) + 1)}|", flush=True)
    for name in arguments.only:
        with tempfile.TemporaryDirectory(prefix="fastsgd-bench-") as folder:
            line = " | ".join(_cells(SOURCES[name], runs, Path(folder)))
        print(f"| {name} | {line} |", flush=True)
        exceeded |= "!" in line
    return int(exceeded)


if __name__ == "__main__":
    sys.exit(main())
