"""Dense rows of many classes, like stored embeddings."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.app.synthetic import feature_rng, model_rng

_CHUNK_CELLS = 2**21


class EmbeddingProblem:
    """Float32 rows that are their class's centre plus unit noise. The labels count from 0.

    The classes are equally likely, and the centres lie about `radius` from the origin. The true model is
    then a softmax, with a row of `coef` and an `intercept` for each class. The methods and seeds are those
    of `DenseProblem`, and `sort` sorts by class.
    """

    def __init__(self, features: int = 512, classes: int = 100, radius: float = 3.9, seed: int = 0) -> None:
        if features < 1 or classes < 2:
            raise ValueError(f"Give 1 feature or more and 2 classes or more, not {features} and {classes}.")
        self.features, self.classes = features, classes
        self.coef = model_rng(seed).normal(0, radius / math.sqrt(features), (classes, features))
        self.intercept = -0.5 * (self.coef**2).sum(axis=1)

    def margins(self, X: NDArray[Any]) -> NDArray[np.float64]:
        """The true margins, with a column for each class."""
        return X @ self.coef.T + self.intercept

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[NDArray[np.float32], NDArray[np.int32]]]:
        """`rows` rows as `(X, y)` pairs, of about 8 MB each by default."""
        chunk_rows = chunk_rows or max(1, _CHUNK_CELLS // self.features)
        label_rng, noise_rng = feature_rng(seed).spawn(2)
        ends = np.cumsum(label_rng.multinomial(rows, np.full(self.classes, 1 / self.classes)))
        centres = self.coef.astype(np.float32)
        for start in range(0, rows, chunk_rows):
            at = np.arange(start, min(start + chunk_rows, rows))
            y = np.searchsorted(ends, at, side="right") if sort else label_rng.random(len(at)) * self.classes
            labels = y.astype(np.int32)
            yield centres[labels] + noise_rng.standard_normal((len(at), self.features), np.float32), labels

    def arrays(
        self, rows: int, *, seed: int = 0, sort: bool = False
    ) -> tuple[NDArray[np.float32], NDArray[np.int32]]:
        """The rows of `chunks`, all at once."""
        return next(self.chunks(rows, seed=seed, sort=sort, chunk_rows=rows))
