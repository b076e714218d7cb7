"""SciPy's sparse matrices and arrays, of any format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError
from fastsgd.io.addressable import AddressablePart, Ranges, gather
from fastsgd.io.base import MAX_SPARSE_INDEX, Chunk, Layout, Origin, Request, Sparse

_REBUILD = "Build the matrix again."


class SparsePart(AddressablePart):
    in_memory = True

    def __init__(self, matrix: Any, name: str = "the sparse matrix") -> None:
        self.name = name
        if matrix.ndim != 2:
            raise DataError(f"{name} has shape {matrix.shape}, not one row for each example. Reshape it.")
        if matrix.dtype.kind not in "biuf":
            raise DataError(f"{name} holds {matrix.dtype} values. Convert them to real numbers.")
        self.rows, self._width = map(int, matrix.shape)
        if self._width > MAX_SPARSE_INDEX + 1:
            raise DataError(
                f"{name} has {self._width:,} columns, and the limit is {MAX_SPARSE_INDEX + 1:,}. "
                "Hash or renumber them into fewer."
            )
        if matrix.format != "csr":
            matrix = self._converted(matrix)
        self._indptr, self._indices, self._values = matrix.indptr, matrix.indices, matrix.data
        self._check()
        self._dtype = np.dtype(np.float32 if matrix.dtype == np.float32 else np.float64)
        self.row_bytes = 8 + (4 + self._dtype.itemsize) * int(self._indptr[-1]) / max(self.rows, 1)

    def _converted(self, matrix: Any) -> Any:
        """As CSR. SciPy's conversions trust the indices, and would write out of bounds."""
        try:
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            elif matrix.format == "coo":
                matrix = type(matrix)((matrix.data, (matrix.row, matrix.col)), shape=matrix.shape)
            return matrix.tocsr()
        except ValueError as error:
            raise DataError(f"{self.name} is malformed: {error}. {_REBUILD}") from error

    def _check(self) -> None:
        indptr, origin = self._indptr, Origin(self.name)
        stored = min(len(self._indices), len(self._values))
        if len(indptr) != self.rows + 1 or indptr[0] != 0:
            raise DataError(
                f"{self.name}: indptr must start at 0 and have {self.rows + 1:,} entries. {_REBUILD}"
            )
        wrong = (indptr[1:] < indptr[:-1]) | (indptr[1:] > stored)
        if wrong.any():
            problem = f"indptr falls, or points past the {stored:,} stored values. {_REBUILD}"
            raise origin.error(int(wrong.argmax()), problem)
        indices = self._indices[: indptr[-1]]
        # As unsigned, a negative index is huge, so that one pass finds both faults.
        unsigned = indices.view(f"u{indices.itemsize}")
        if len(indices) and unsigned.max() >= self._width:
            at = int((unsigned >= self._width).argmax())
            problem = f"index {indices[at]:,} is out of range for {self._width:,} columns. {_REBUILD}"
            raise origin.error(int(np.searchsorted(indptr, at, "right")) - 1, problem)

    def layout(self) -> Layout:
        return Layout("sparse", width=self._width, named=False)

    def take(
        self, starts: Ranges, lengths: Ranges, request: Request, into: NDArray[Any] | None = None
    ) -> Chunk:
        origin = self.origin(starts, lengths)
        firsts = self._indptr[starts].astype(np.int64)
        counts = self._indptr[starts + lengths] - firsts
        indptr = np.zeros(lengths.sum() + 1, np.int64)
        indptr[1:] = gather(self._indptr[1:], starts, lengths)
        shifts = np.cumsum(counts) - counts - firsts
        indptr[1:] += shifts if len(starts) == 1 else np.repeat(shifts, lengths)
        indices = np.ascontiguousarray(gather(self._indices, firsts, counts))
        indices = indices.view(np.uint32) if indices.dtype == np.int32 else indices.astype(np.uint32)
        values = np.ascontiguousarray(gather(self._values, firsts, counts), self._dtype)
        return Chunk(len(indptr) - 1, origin, sparse=Sparse(indptr, indices, values))
