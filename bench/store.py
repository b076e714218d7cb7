"""The benchmark's generated files, each written once."""

import dataclasses
import functools
import hashlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

import data_tools
from fastsgd.core.scratch import atomic_output

_TRAIN_SEED, _TEST_SEED = 0, 1
_VERSION_ROWS = 10
_TEST_CELLS = 50_000_000
_ROWS_A_CLASS = 20


@dataclass(frozen=True)
class Data:
    """Training rows of one problem, which is called with `options`."""

    problem: type[data_tools.Problem]
    rows: int
    options: tuple[tuple[str, Any], ...] = ()
    chunk_rows: int | None = None  # of a row group or a batch
    seed: int = _TRAIN_SEED
    sort: bool = False  # by label
    test_rows: int = 200_000  # at most

    def make(self) -> data_tools.Problem:
        return self.problem(**dict(self.options))

    def divided(self, factor: int) -> "Data":
        """Fewer rows, but enough to meet every class."""
        least = _ROWS_A_CLASS * dict(self.options).get("classes", 2)
        return dataclasses.replace(self, rows=min(self.rows, max(least, self.rows // factor)))

    def test(self) -> "Data":
        """Fresh rows from the same true model."""
        width = dict(self.options).get("features", 1)
        return dataclasses.replace(
            self, rows=min(self.rows, self.test_rows, _TEST_CELLS // width), seed=_TEST_SEED
        )

    def truth(self) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """The labels and the true margins."""
        problem = self.make()
        pairs = [
            (y, problem.margins(X)) for X, y in problem.chunks(self.rows, seed=self.seed, sort=self.sort)
        ]
        labels, margins = zip(*pairs, strict=True)
        return np.concatenate(labels), np.concatenate(margins)


@functools.cache
def _version(data: Data) -> str:
    """Changes with the rows that a generator gives, and with the code that writes them."""
    code = "".join(map(inspect.getsource, (data_tools.writers, data_tools.lines))) + repr(data.options)
    return hashlib.sha256(code.encode() + data.truth()[1].astype(np.float32).tobytes()).hexdigest()[:8]


class Store:
    """Files in a folder, named by all that decides their contents, so that a kept one is never stale."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def _path(self, data: Data, suffix: str) -> Path:
        layout = f"-by{data.chunk_rows}" * bool(data.chunk_rows) + "-sorted" * data.sort
        version = _version(Data(data.problem, _VERSION_ROWS, data.options))
        return (
            self.folder
            / f"{data.problem.__name__}-rows{data.rows}{layout}-seed{data.seed}-{version}.{suffix}"
        )

    def truth(self, data: Data) -> tuple[NDArray[Any], NDArray[np.float64]]:
        """`data.truth()`, kept."""
        if not (path := self._path(data, "truth.npz")).exists():
            with atomic_output(path) as file:
                np.savez(file, *data.truth())
        with np.load(path) as arrays:
            return arrays["arr_0"], arrays["arr_1"]

    def file(self, data: Data, format: str) -> Path:
        """The rows in one of `data_tools.FORMATS`, or as a SciPy `npz`."""
        if (path := self._path(data, format)).exists():
            return path
        if format != "npz":
            return data_tools.write(
                data.make(), path, data.rows, seed=data.seed, sort=data.sort, chunk_rows=data.chunk_rows
            )
        X, y = data.make().arrays(data.rows, seed=data.seed, sort=data.sort)
        with atomic_output(path) as file:
            sparse.save_npz(file, X, compressed=False)
            np.save(data_tools.labels_path(path), y)
        return path
