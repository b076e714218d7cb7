"""NumPy's `.npy` files, read in ranges of rows and never unpickled."""

import ast
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import DataError
from fastsgd.io.addressable import Ranges
from fastsgd.io.arrays import NumpyPart
from fastsgd.io.files import File
from fastsgd.io.strided import StridedArray

_MAGIC = b"\x93NUMPY"
_MAX_HEADER_BYTES = 1_000_000


class NpyPart(NumpyPart):
    def __init__(self, file: File) -> None:
        offset, shape, dtype, fortran = _read_header(file)
        if dtype.hasobject:
            raise DataError(
                f"{file.name} holds pickled Python objects, which are not safe to load. "
                "Save it again as numbers or text, as with array.astype(float) or array.astype(str)."
            )
        super().__init__(file.name, shape, dtype)
        self.file = file
        expected = offset + math.prod(shape) * dtype.itemsize
        sizes = f"its header describes {expected:,} bytes, and it has {file.size:,}"
        if file.size < expected:
            raise DataError(f"{file.name} is truncated: {sizes}. Copy or write it again.")
        if file.size > expected:
            raise DataError(f"{file.name} holds more than one array: {sizes}. Save each to its own file.")
        size = dtype.itemsize
        strides = (size, self.rows * size) if fortran else (self.width * size, size)
        self._stored = StridedArray(offset, dtype, *strides)

    def _rows(self, starts: Ranges, lengths: Ranges, into: NDArray[Any] | None) -> NDArray[Any]:
        rows = self._room(lengths, into)
        self._stored.fill(self.file.read_ranges, starts, lengths, rows)
        return rows


def _read_header(file: File) -> tuple[int, tuple[int, ...], np.dtype[Any], bool]:
    """The data's offset, shape and type, and whether it is in Fortran order.

    NumPy's public functions read no header of version 3.
    """
    head = file.head(4096)
    if not head.startswith(_MAGIC):
        raise DataError(f"{file.name} is not a .npy file. Write it with numpy.save, or name its real format.")
    try:
        version = head[6]
        start = {1: 10, 2: 12, 3: 12}[version]
        end = start + int.from_bytes(head[8:start], "little")
        if len(head) < end <= _MAX_HEADER_BYTES:
            head = file.head(end)
        text = head[start:end].decode("utf-8" if version == 3 else "latin-1")
        fields, _, dimensions = text.rpartition("'shape'")
        header = ast.literal_eval(fields + "'shape'" + dimensions.replace("L", ""))  # Python 2 wrote 10L.
        shape, fortran = tuple(header["shape"]), header["fortran_order"]
        if not isinstance(fortran, bool) or not all(isinstance(n, int) and n >= 0 for n in shape):
            raise ValueError(text)
        return end, shape, np.lib.format.descr_to_dtype(header["descr"]), fortran
    except (LookupError, ValueError, TypeError, SyntaxError, RecursionError, MemoryError) as error:
        raise DataError(
            f"{file.name} has a .npy header that is truncated or damaged. Copy or write it again."
        ) from error
