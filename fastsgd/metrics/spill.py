"""The nameless, append-only file that holds what exact metrics cannot keep in memory."""

import contextlib
import os
import pickle
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from fastsgd.core.errors import FastSGDError, StorageError, option
from fastsgd.core.scratch import nameless_file, temp_folder, writing_temporary


class SpilledError(FastSGDError, pickle.PicklingError, TypeError):
    """State that lives in a temporary file cannot leave its process."""


class SpillFile:
    """It is closed, and its space freed, when no accumulator or report refers to it any more."""

    def __init__(self, temp_dir: str | None) -> None:
        file = nameless_file(temp_dir)
        weakref.finalize(self, file.close)
        self._descriptor, self._temp_dir, self._size = file.fileno(), temp_dir, 0
        self.owner = os.getpid()

    def append(self, arrays: Iterable[np.ndarray]) -> tuple[int, int]:
        """Write all the arrays or none, and return the offset and the size of what was written."""
        start = end = self._size
        try:
            for array in arrays:
                data = array.view(np.uint8)
                with writing_temporary(self._temp_dir):
                    while len(data):
                        written = os.pwrite(self._descriptor, data.data, end)
                        data, end = data[written:], end + written
        except BaseException:
            with contextlib.suppress(OSError):
                os.ftruncate(self._descriptor, start)
            raise
        self._size = end
        return start, end - start

    def read(self, offset: int, size: int) -> bytes:
        failure = f"Cannot read back a temporary file in {temp_folder(self._temp_dir)}"
        try:
            data = os.pread(self._descriptor, size, offset)
        except OSError as error:
            raise StorageError(f"{failure}: {error.strerror}.") from error
        if len(data) != size:
            raise StorageError(f"{failure}: it is shorter than what was written.")
        return data

    def __reduce__(self) -> NoReturn:
        raise SpilledError(
            "These exact metrics have spilled to a temporary file, so they cannot be pickled or sent to "
            f"another process. Raise {option('memory')}, or drop {option('exact', True)}."
        )


class Spill:
    """Where runs are written. Many tallies can share one, and so need only one descriptor."""

    def __init__(self, temp_dir: str | None) -> None:
        self._temp_dir = temp_dir
        self._file: SpillFile | None = None

    def file(self) -> SpillFile:
        # A forked child must not append to its parent's file.
        if self._file is None or self._file.owner != os.getpid():
            self._file = SpillFile(self._temp_dir)
        return self._file

    def start_afresh(self) -> None:
        """Write to a new file from now on, so that the old one goes when its runs have been merged."""
        self._file = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_file": None}
