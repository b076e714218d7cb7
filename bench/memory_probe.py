"""One call of fastsgd in a process that does nothing else. It prints its peak memory as JSON."""

import json
import sys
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
    return fastsgd.Dataset(path, label=None if path.suffix in (".libsvm", ".vw") else "label")


def main(call: str, path: str, given_as: str, model: str, memory: int, threads: int, epochs: int) -> None:
    warnings.simplefilter("ignore", fastsgd.FastSGDWarning)
    data, route = _dataset(Path(path), given_as), None
    resources: dict[str, Any] = {"memory": memory, "threads": threads, "temp_dir": Path(model).parent}
    if call == "train":
        trained = fastsgd.train(data, epochs=epochs, **resources)
        trained.save(model)
        rows, route = trained.history[-1]["rows"], trained.plan["route"]
    elif call == "evaluate":
        rows = fastsgd.load(model).evaluate(data, **resources).rows
    else:
        rows = sum(len(batch) for batch in fastsgd.load(model).predict_batches(data, **resources))
    heavy = [name for name in ("pandas", "scipy.linalg", "sklearn", "matplotlib") if name in sys.modules]
    print(json.dumps({"peak": peak_memory(), "rows": rows, "route": route, "imported": heavy}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
