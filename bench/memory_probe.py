"""One call of fastsgd in a process that does nothing else. It prints its peak memory as JSON."""

import gc
import json
import runpy
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import fastsgd
from bench.worker import peak_memory


def _pairs(path: Path, labels: Path) -> Iterator[tuple[Any, Any]]:
    """A `.npy` file as a user's stream of chunks."""
    (rows, width), y = np.load(path, mmap_mode="r").shape, np.load(labels)
    with path.open("rb") as file:
        file.seek(-rows * width * 4, 2)
        for first in range(0, rows, 10_000):
            yield np.fromfile(file, np.float32, 10_000 * width).reshape(-1, width), y[first : first + 10_000]


def _dataset(path: Path, given_as: str) -> Any:
    labels = path.with_suffix(".labels.npy")
    if given_as == "iterator":
        return fastsgd.Dataset(_pairs(path, labels))
    if given_as == "memmap":
        return fastsgd.Dataset(np.load(path, mmap_mode="r"), np.load(labels, mmap_mode="r"))
    if path.suffix == ".npy":
        return fastsgd.Dataset(path, labels)
    if path.suffix == ".jsonl":
        return fastsgd.Dataset(path, label="label", text=["text"])
    return fastsgd.Dataset(path, label=None if path.suffix in (".libsvm", ".vw") else "label")


def _filter(path: str, model: str, resources: dict[str, Any]) -> int:
    """Write the likely rows to Parquet with `fastsgd predict`, and count them."""
    import pyarrow.parquet as pq

    flags = [f"--{name.replace('_', '-')}={value}" for name, value in resources.items()]
    output = f"{model}.parquet"
    sys.argv[1:] = ["predict", model, path, "-o", output, "--keep=*", "--min-probability=0.5", *flags]
    try:
        runpy.run_module("fastsgd", run_name="__main__")
    except SystemExit as ending:
        if ending.code:
            raise
    return pq.read_metadata(output).num_rows


def main(
    call: str,
    path: str,
    model: str,
    memory: int | str,
    threads: int,
    settings: dict[str, Any],
    given_as: str = "path",
) -> None:
    warnings.simplefilter("ignore", fastsgd.FastSGDWarning)
    data, route, start = _dataset(Path(path), given_as), None, time.perf_counter()
    resources: dict[str, Any] = {"memory": memory, "threads": threads, "temp_dir": Path(model).parent}
    if call == "train":
        trained = fastsgd.train(data, **settings, **resources)
        trained.save(model)
        rows, route = max(record["rows"] for record in trained.history), trained.plan["route"]
    elif call == "evaluate":
        rows = fastsgd.load(model).evaluate(data, **resources).rows
    elif call == "filter":
        rows = _filter(path, model, resources)
    else:
        rows = sum(len(batch) for batch in fastsgd.load(model).predict_batches(data, **resources))
    heavy = [name for name in ("pandas", "scipy.linalg", "sklearn", "matplotlib") if name in sys.modules]
    costs = {"peak": peak_memory(), "seconds": time.perf_counter() - start}
    print(json.dumps({**costs, "rows": rows, "route": route, "imported": heavy}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
    gc.freeze()  # It ends sooner.
