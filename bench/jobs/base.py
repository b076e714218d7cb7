"""What every contestant provides: an untimed setup, a timed `run`, and evidence of the work done."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

THREADS = 2


class Files(NamedTuple):
    """A contestant's data. Labels are in the file or, for `.npy` and `.npz`, beside it."""

    train: Path
    test: Path
    scratch: Path  # a folder that is removed with the job


@dataclass
class Outcome:
    rows: int | None  # rows an epoch by the contestant's own count; None if it keeps none
    margins: NDArray[Any] | None = None  # on the test set
    facts: dict[str, Any] = field(default_factory=dict)  # anything else worth reporting, JSON-safe


class Timing(NamedTuple):
    result: Any
    seconds: float
    cpu_seconds: float


def time_call(call: Callable[[], Any]) -> Timing:
    start, cpu_start = time.perf_counter(), time.process_time()
    return Timing(call(), time.perf_counter() - start, time.process_time() - cpu_start)


def time_compiled(measure: Callable[[], Timing]) -> Timing:
    """Take a timing, and take it again if Numba compiled a kernel meanwhile."""
    from numba.core import event

    with event.install_recorder("numba:compile") as recorder:
        timing = measure()
    return measure() if recorder.buffer else timing


class Job(ABC):
    data_bytes = 0  # of the arrays that setup loaded, which are left out of the peak memory

    def __init__(self, files: Files) -> None:
        self.files = files

    def warm(self) -> Any:
        """The untimed first run."""
        return self.run()

    def prepare(self) -> None:  # noqa: B027
        """Untimed work before each run."""

    @abstractmethod
    def run(self) -> Any:
        """The timed call."""

    def measure(self) -> Timing:
        self.prepare()
        return time_call(self.run)

    @abstractmethod
    def outcome(self, result: Any) -> Outcome:
        """Judge what `run` returned. It is called once peak memory has been read."""

    def hold(self) -> tuple[Any, NDArray[Any]]:
        """Load the training arrays, and count them as the caller's own memory."""
        X, y = load(self.files.train)
        parts = [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
        self.data_bytes = sum(part.nbytes for part in [*parts, y])
        return X, y


def labels_beside(path: Path) -> Path:
    return path.with_suffix(".labels.npy")


def load(path: Path) -> tuple[Any, NDArray[Any]]:
    """The features and labels of a dense `.npy` or a sparse `.npz`."""
    if path.suffix == ".npz":
        from scipy import sparse

        return sparse.load_npz(path), np.load(labels_beside(path))
    return np.load(path), np.load(labels_beside(path))


class Standardised(Job):
    """A peer on arrays in memory. It needs dense columns standardised, and is not timed on that."""

    def __init__(self, files: Files) -> None:
        super().__init__(files)
        X, self.y = self.hold()
        sample = X[: max(1000, 2**20 // X.shape[1])]
        self._moments = (sample.mean(axis=0), sample.std(axis=0)) if isinstance(X, np.ndarray) else None
        self.X = self._standardise(X)

    def score(self, model: Any) -> NDArray[Any]:
        """The test rows' margins, from a model's `coef_` and `intercept_`."""
        return self._standardise(load(self.files.test)[0]) @ model.coef_.squeeze().T + model.intercept_

    def _standardise(self, X: Any) -> Any:
        if self._moments is not None:
            X -= self._moments[0]
            X /= self._moments[1]
        return X
