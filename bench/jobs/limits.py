"""The machine's limits: jobs that only move the bytes, or do the arithmetic, that fastsgd must."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bench.jobs.base import THREADS, Files, Job, Outcome
from bench.jobs.cold import ColdFile

_READ_BYTES, _WARM_READ_BYTES = 2**22, 2**20
_TILE_ROWS = 2048


class Scan(Job):
    """Reads every byte of the arrays once an epoch, in order, on all threads."""

    def __init__(self, files: Files, epochs: int) -> None:
        super().__init__(files)
        self.epochs = epochs
        X, _ = self.hold()
        arrays = [X] if isinstance(X, np.ndarray) else [X.data, X.indices]
        self.pieces = [piece for array in arrays for piece in np.array_split(array.view(np.int32), THREADS)]

    def run(self) -> Any:
        with ThreadPoolExecutor(THREADS) as pool:
            for _ in range(self.epochs):
                list(pool.map(np.max, self.pieces))  # An integer maximum is vectorised, and frees the GIL.

    def outcome(self, result: Any) -> Outcome:
        return Outcome(None, facts={"bytes": self.epochs * sum(piece.nbytes for piece in self.pieces)})


class Products(Job):
    """NumPy's matrix products on one thread, in tiles of rows that are already of the right type.

    To learn, they are `X @ W` and `X.T @ G` in float32. To score, it is `X @ W` in float64.
    """

    def __init__(self, files: Files, learns: bool) -> None:
        from threadpoolctl import threadpool_limits

        super().__init__(files)
        threadpool_limits(1)
        X, y = self.hold()
        self.learns, self.X = learns, X if learns else X.astype(np.float64)
        self.weights = np.random.default_rng(0).normal(size=(X.shape[1], y.max() + 1)).astype(self.X.dtype)

    def run(self) -> None:
        margins, gradient = np.empty((_TILE_ROWS, self.weights.shape[1]), self.X.dtype), self.weights.copy()
        for start in range(0, len(self.X), _TILE_ROWS):
            tile = self.X[start : start + _TILE_ROWS]
            np.matmul(tile, self.weights, out=margins[: len(tile)])
            if self.learns:
                np.matmul(tile.T, margins[: len(tile)], out=gradient)

    def outcome(self, result: None) -> Outcome:
        return Outcome(len(self.X))


class Decode(Job):
    """Decodes a Parquet file with pyarrow, one row group a thread, and drops the rows."""

    def run(self) -> int:
        import pyarrow.parquet as pq

        metadata = pq.read_metadata(self.files.train)
        strings = [column.name for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]

        def decode(first: int) -> int:
            with pq.ParquetFile(self.files.train, metadata=metadata, read_dictionary=strings) as file:
                groups = range(first, metadata.num_row_groups, THREADS)
                return sum(file.read_row_group(group, use_threads=False).num_rows for group in groups)

        with ThreadPoolExecutor(THREADS) as pool:
            return sum(pool.map(decode, range(THREADS)))

    def outcome(self, rows: int) -> Outcome:
        return Outcome(rows, facts={"bytes": self.files.train.stat().st_size})


class WarmRead(Job):
    """Reads a file from the page cache on all threads, each into one reused buffer."""

    def run(self) -> int:
        size = self.files.train.stat().st_size

        def read(first: int) -> int:
            buffer = bytearray(_WARM_READ_BYTES)
            with self.files.train.open("rb", buffering=0) as file:
                offsets = range(first * len(buffer), size, THREADS * len(buffer))
                return sum(os.preadv(file.fileno(), [buffer], offset) for offset in offsets)

        with ThreadPoolExecutor(THREADS) as pool:
            return sum(pool.map(read, range(THREADS)))

    def outcome(self, size: int) -> Outcome:
        return Outcome(None, facts={"bytes": size})


class ColdRead(ColdFile):
    """Reads a file from the disk, in order, into one reused buffer."""

    def run(self) -> int:
        buffer = bytearray(_READ_BYTES)
        with self.files.train.open("rb", buffering=0) as file:
            return sum(iter(lambda: file.readinto(buffer), 0))

    def outcome(self, size: int) -> Outcome:
        return self.checked(Outcome(None, facts={"bytes": size}))
