"""A large array of a model file that stays compressed, and out of memory, until something asks for it."""

import io
import shutil
import tempfile
import weakref
import zipfile
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

LARGE = 16_000_000
_IN_MEMORY = 8_000_000


def private_copy(file: IO[bytes]) -> zipfile.ZipFile:
    """The user's file may be overwritten while the model is in use."""
    copy: IO[bytes] = tempfile.SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
    try:
        file.seek(0)
        shutil.copyfileobj(file, copy)
        copy.flush()
    except OSError:  # There is no room for temporary files.
        file.seek(0)
        copy = io.BytesIO(file.read())
    archive = zipfile.ZipFile(copy)
    weakref.finalize(archive, copy.close)
    return archive


class StoredArray:
    """`np.asarray` reads it."""

    def __init__(self, archive: zipfile.ZipFile, member: str) -> None:
        self._archive, self._member = archive, member
        with self.open() as stream:
            major, _ = np.lib.format.read_magic(stream)
            header = (
                np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            )
            self.shape, _, self.dtype = header(stream)
            start, self.nbytes = stream.tell(), int(np.prod(self.shape)) * self.dtype.itemsize
        if archive.getinfo(member).file_size != start + self.nbytes:
            raise ValueError(f"{member} does not have the size of its shape")

    def open(self) -> IO[bytes]:
        """As a `.npy` file."""
        return self._archive.open(self._member)

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        with self.open() as stream:
            return np.asarray(np.lib.format.read_array(stream, allow_pickle=False), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (np.asarray(self),)
