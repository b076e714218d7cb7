"""The machine's limits: jobs that only move the bytes that training must move."""

import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from bench.jobs.base import THREADS, Files, Job, Outcome
from bench.jobs.cold import ColdFile

_READ_BYTES, _WARM_READ_BYTES = 2**22, 2**20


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
