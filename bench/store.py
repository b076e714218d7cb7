"""The benchmark's generated files, each written once."""

import dataclasses
import hashlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

import data_tools
from fastsgd._scratch import atomic_output

_TRAIN_SEED, _TEST_SEED = 0, 1
_TEST_ROWS, _TEST_CELLS = 200_000, 50_000_000


@dataclass(frozen=True)
class Data:
    """Training rows of one problem, which is called with `options`."""

    problem: type[data_tools.Problem]
    rows: int
    options: tuple[tuple[str, Any], ...] = ()
    seed: int = _TRAIN_SEED

    def make(self) -> data_tools.Problem:
        return self.problem(**dict(self.options))

    def divided(self, factor: int) -> "Data":
        return dataclasses.replace(self, rows=max(1, self.rows // factor))

    def test(self) -> "Data":
        """Fresh rows from the same true model."""
        width = dict(self.options).get("features", 1)
        return dataclasses.replace(
            self, rows=min(self.rows, _TEST_ROWS, _TEST_CELLS // width), seed=_TEST_SEED
        )

    def truth(self) -> tuple[NDArray[np.int8], NDArray[np.float64]]:
        """The labels and the true margins."""
        problem = self.make()
        pairs = [(y, problem.margins(X)) for X, y in problem.chunks(self.rows, seed=self.seed)]
        labels, margins = zip(*pairs, strict=True)
        return np.concatenate(labels), np.concatenate(margins)


class Store:
    """Files in a folder, named by all that decides their contents, so that a kept one is never stale."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        sources = [*Path(data_tools.__file__).parent.glob("*.py"), inspect.getfile(data_tools.DenseProblem)]
        code = b"".join(Path(source).read_bytes() for source in [*sorted(map(str, sources)), __file__])
        self._version = hashlib.sha256(code + np.__version__.encode()).hexdigest()[:8]

    def file(self, data: Data, format: str) -> Path:
        """The rows in one of `data_tools.FORMATS`, or as a SciPy `npz`."""
        options = "".join(f"-{name}{value}" for name, value in data.options)
        name = f"{data.problem.__name__}{options}-rows{data.rows}-seed{data.seed}-{self._version}"
        path = self.folder / f"{name}.{format}"
        if path.exists():
            return path
        if format != "npz":
            return data_tools.write(data.make(), path, data.rows, seed=data.seed)
        X, y = data.make().arrays(data.rows, seed=data.seed)
        with atomic_output(path) as file:
            sparse.save_npz(file, X, compressed=False)
            np.save(data_tools.labels_path(path), y)
        return path
