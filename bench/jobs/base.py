"""What every contestant provides: an untimed setup, a timed `run`, and evidence of the work done."""

from abc import ABC, abstractmethod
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

    @abstractmethod
    def outcome(self, result: Any) -> Outcome:
        """Judge what `run` returned. It is called once peak memory has been read."""

    def hold(self) -> tuple[Any, NDArray[np.int8]]:
        """Load the training arrays, and count them as the caller's own memory."""
        X, y = load(self.files.train)
        parts = [X] if isinstance(X, np.ndarray) else [X.data, X.indices, X.indptr]
        self.data_bytes = sum(part.nbytes for part in [*parts, y])
        return X, y


def labels_beside(path: Path) -> Path:
    return path.with_suffix(".labels.npy")


def load(path: Path) -> tuple[Any, NDArray[np.int8]]:
    """The features and labels of a dense `.npy` or a sparse `.npz`."""
    if path.suffix == ".npz":
        from scipy import sparse

        return sparse.load_npz(path), np.load(labels_beside(path))
    return np.load(path), np.load(labels_beside(path))


class Scaler:
    """Standardises dense columns in place, for the peers, which need that and are not timed on it."""

    def __init__(self, X: Any) -> None:
        sample = X[: max(1000, 2**20 // X.shape[1])]
        self._moments = (np.nanmean(sample, 0), np.nanstd(sample, 0)) if isinstance(X, np.ndarray) else None

    def __call__(self, X: Any) -> Any:
        if self._moments is not None:
            X -= self._moments[0]
            X /= self._moments[1]
        return X
