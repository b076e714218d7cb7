"""Sparse rows like hashed categories: a fixed number of non-zeros, with power-law frequencies."""

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from data_tools.levels import Levels, power_law
from fastsgd.app.synthetic import SEPARATION, Labels, feature_rng, label_chunks, log_odds, model_rng

_CHUNK_CELLS = 2**21


class SparseProblem:
    """Float32 CSR rows with sorted 32-bit indices. Its methods and seeds are those of `DenseProblem`.

    The features are dealt at random into `nonzeros` fields, and a row has one feature from each field.
    Values are 1 if `binary`; otherwise each feature has its own value, between 0.25 and 2.
    """

    def __init__(
        self,
        features: int = 2**20,
        nonzeros: int = 39,
        positive_rate: float = 0.5,
        seed: int = 0,
        binary: bool = True,
    ) -> None:
        if not 1 <= nonzeros <= features // 2:
            raise ValueError(f"Non-zeros a row must be from 1 to half the features, not {nonzeros}.")
        self.features, self.nonzeros, self.positive_rate = features, nonzeros, positive_rate
        rng = model_rng(seed)
        self._fields = np.array_split(rng.permutation(features).astype(np.int32), nonzeros)
        spread = SEPARATION / math.sqrt(nonzeros)
        self._levels = [Levels(power_law(len(f)), rng.normal(0, spread, len(f))) for f in self._fields]
        values = np.ones(features) if binary else rng.uniform(0.25, 2, features).round(4)
        self._values = values.astype(np.float32)

        self.coef: NDArray[np.float64] = np.empty(features)
        for field, levels in zip(self._fields, self._levels, strict=True):
            self.coef[field] = levels.log_ratios / self._values[field]
        self.intercept = log_odds(positive_rate)

    def margins(self, X: sparse.csr_matrix) -> NDArray[np.float64]:
        """The true log odds of each row."""
        return X @ self.coef + self.intercept

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[sparse.csr_matrix, Labels]]:
        """`rows` rows as `(X, y)` pairs, of about 16 MB each by default."""
        if chunk_rows is None:
            chunk_rows = max(1, _CHUNK_CELLS // self.nonzeros)
        columns = list(zip(self._fields, self._levels, feature_rng(seed).spawn(self.nonzeros), strict=True))
        for y in label_chunks(rows, self.positive_rate, seed, sort, chunk_rows):
            indices = np.column_stack([field[levels.draw(rng, y)] for field, levels, rng in columns])
            indices.sort(axis=1)
            yield self._matrix(indices), y

    def arrays(self, rows: int, *, seed: int = 0, sort: bool = False) -> tuple[sparse.csr_matrix, Labels]:
        """The rows of `chunks`, all at once."""
        indices, y, at = np.empty((rows, self.nonzeros), np.int32), np.empty(rows, np.int8), 0
        for chunk, labels in self.chunks(rows, seed=seed, sort=sort):
            indices[at : at + len(labels)] = chunk.indices.reshape(-1, self.nonzeros)
            y[at : at + len(labels)] = labels
            at += len(labels)
        return self._matrix(indices), y

    def _matrix(self, indices: NDArray[np.int32]) -> sparse.csr_matrix:
        flat, indptr = indices.reshape(-1), np.arange(len(indices) + 1) * self.nonzeros
        return sparse.csr_matrix((self._values[flat], flat, indptr), shape=(len(indices), self.features))
