"""Seeded dense data of any size whose true model is known, for `fastsgd demo`.

A row's label is drawn first and its features second, from two distributions whose log ratio is linear in
the features. The true model is then exactly logistic at any positive rate, and rows sorted by label can be
streamed without holding them.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fastsgd.core.resources import PathLike
from fastsgd.core.scratch import atomic_output

Labels = NDArray[np.int8]

# The true margin's standard deviation within a class. It gives a ROC AUC of about 0.86.
SEPARATION = 1.5
_FACTORS = 4
_CHUNK_CELLS = 2**19
_ROW_GROUP_CELLS = 2**22
# Each use of a seed has its own stream, so that a model and its rows may have the same seed.
_MODEL, _LABELS, _FEATURES = range(3)


def model_rng(seed: int) -> np.random.Generator:
    return np.random.default_rng([_MODEL, seed])


def feature_rng(seed: int) -> np.random.Generator:
    return np.random.default_rng([_FEATURES, seed])


def log_odds(positive_rate: float) -> float:
    if not 0 < positive_rate < 1:
        raise ValueError(f"The positive rate must be between 0 and 1, not {positive_rate}.")
    return math.log(positive_rate / (1 - positive_rate))


def label_chunks(rows: int, positive_rate: float, seed: int, sort: bool, chunk_rows: int) -> Iterator[Labels]:
    """Independent 0/1 labels. With `sort`, the negatives come first."""
    if rows < 1 or chunk_rows < 1:
        raise ValueError(f"Rows and rows a chunk must be 1 or more, not {rows} and {chunk_rows}.")
    rng = np.random.default_rng([_LABELS, seed])
    negatives = rows - rng.binomial(rows, positive_rate)
    for start in range(0, rows, chunk_rows):
        stop = min(start + chunk_rows, rows)
        positive = np.arange(start, stop) >= negatives if sort else rng.random(stop - start) < positive_rate
        yield positive.astype(np.int8)


class DenseProblem:
    """Correlated Gaussian float32 columns of differing scales and means.

    `seed` fixes the true model, `coef` and `intercept`. The rows have a seed of their own, so two calls with
    different seeds give a training set and a test set. The rows do not depend on `chunk_rows`.
    """

    def __init__(self, features: int = 28, positive_rate: float = 0.5, seed: int = 0) -> None:
        if features < 1:
            raise ValueError(f"There must be at least one feature, not {features}.")
        self.features, self.positive_rate = features, positive_rate
        rng = model_rng(seed)
        # Within a class, a standardised column is `loading` times one of a few factors plus its own noise.
        self._factor = np.arange(features) % _FACTORS
        loading = rng.uniform(0.3, 0.8, features) * rng.choice([-1, 1], features)
        weights = rng.standard_normal(features)
        # The class means differ by covariance @ weights, which makes `weights` the log ratio's slope.
        shared = np.bincount(self._factor, loading * weights)[self._factor]
        gap = (1 - loading**2) * weights + loading * shared
        strength = SEPARATION / math.sqrt(weights @ gap)
        scale = 10 ** rng.uniform(-1, 2, features)
        centre = scale * rng.normal(0, 2, features)

        self.coef: NDArray[np.float64] = strength * weights / scale
        self.intercept = log_odds(positive_rate) - float(self.coef @ centre)
        self._noise = (scale * np.sqrt(1 - loading**2)).astype(np.float32)
        self._loading = (scale * loading).astype(np.float32)
        self._means = (centre + np.outer([-0.5, 0.5], strength * gap * scale)).astype(np.float32)

    def margins(self, X: NDArray[Any]) -> NDArray[np.float64]:
        """The true log odds of each row."""
        return np.einsum("ij,j->i", X, self.coef) + self.intercept

    def chunks(
        self, rows: int, *, seed: int = 0, sort: bool = False, chunk_rows: int | None = None
    ) -> Iterator[tuple[NDArray[np.float32], Labels]]:
        """`rows` rows as `(X, y)` pairs, of about 2 MB each by default."""
        if chunk_rows is None:
            chunk_rows = max(1, _CHUNK_CELLS // self.features)
        noise_rng, factor_rng = feature_rng(seed).spawn(2)
        for y in label_chunks(rows, self.positive_rate, seed, sort, chunk_rows):
            X = noise_rng.standard_normal((len(y), self.features), dtype=np.float32)
            factors = factor_rng.standard_normal((len(y), _FACTORS), dtype=np.float32)
            X *= self._noise
            X += factors.take(self._factor, axis=1) * self._loading
            X += self._means.take(y, axis=0)
            yield X, y

    def arrays(self, rows: int, *, seed: int = 0, sort: bool = False) -> tuple[NDArray[np.float32], Labels]:
        """The rows of `chunks`, all at once."""
        X, y, at = np.empty((rows, self.features), np.float32), np.empty(rows, np.int8), 0
        for chunk, labels in self.chunks(rows, seed=seed, sort=sort):
            X[at : at + len(labels)], y[at : at + len(labels)] = chunk, labels
            at += len(labels)
        return X, y


def arrow_array(values: NDArray[Any]) -> pa.Array:
    """Numbers as an Arrow array. `pa.array` would import pandas, which costs 50 MB."""
    buffer = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [None, buffer])


def dense_batch(X: NDArray[Any], y: Labels) -> pa.RecordBatch:
    """Columns `x0`, `x1`, ... and `label`."""
    columns = np.empty(X.shape[::-1], X.dtype)
    for start in range(0, len(X), 1024):  # In strips that fit the cache, a transpose is far quicker.
        columns[:, start : start + 1024] = X[start : start + 1024].T
    names = [*(f"x{number}" for number in range(len(columns))), "label"]
    return pa.RecordBatch.from_arrays([*map(arrow_array, columns), arrow_array(y)], names=names)


def write_parquet(
    problem: DenseProblem,
    path: PathLike,
    rows: int,
    *,
    seed: int = 0,
    sort: bool = False,
    row_group_rows: int | None = None,
) -> None:
    """Write rows with `dense_batch`'s columns. It holds one row group, of about 16 MB by default."""
    if row_group_rows is None:
        row_group_rows = max(1, _ROW_GROUP_CELLS // problem.features)
    schema = dense_batch(*problem.arrays(1)).schema
    with atomic_output(path) as file, pq.ParquetWriter(file, schema, use_dictionary=["label"]) as writer:
        for X, y in problem.chunks(rows, seed=seed, sort=sort, chunk_rows=row_group_rows):
            writer.write_batch(dense_batch(X, y), row_group_size=row_group_rows)
    pa.default_memory_pool().release_unused()
