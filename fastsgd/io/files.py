"""One data file, as the readers see it: a name, a size, and reads that notice when it changes."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, FastSGDError, StorageError
from fastsgd.io.positioned import read_ranges

_SAMPLES, _SAMPLE_BYTES = 16, 4096


@dataclass(frozen=True)
class File:
    """A file as it was when found. It holds nothing open, and pickles."""

    name: str  # as the user wrote it, for messages
    path: str
    size: int
    modified: int  # nanoseconds
    inode: int
    folders: tuple[str, ...] = ()  # those between the folder or glob that the user gave and the file
    entry: Any = field(default=None, compare=False, repr=False)  # what a Delta table's log says of it

    buffer_bytes: ClassVar[int] = 2**16  # the least that is worth reading at once

    @classmethod
    def local(cls, name: str, folders: tuple[str, ...] = ()) -> "File":
        try:
            status = os.stat(name)
        except OSError as error:
            raise DataError(f"{name}: {error.strerror}. Check the path.") from error
        return cls(name, os.path.abspath(name), status.st_size, status.st_mtime_ns, status.st_ino, folders)

    def open(self, sequential: bool = False) -> pa.NativeFile:
        """The file, for pyarrow. Use it within `reading`. `sequential` says that all of it will be read."""
        return pa.OSFile(self.path)

    def head(self, size: int) -> bytes:
        """Up to `size` bytes from the start."""
        with self.reading(), self.open() as stream:
            return bytes(stream.read(min(size, self.size)))

    def read_ranges(self, offsets: NDArray[np.int64], sizes: NDArray[np.int64], into: NDArray[Any]) -> None:
        """Fill the contiguous array `into` with these byte ranges, end to end."""
        with self.reading(), open(self.path, "rb", buffering=0) as file:
            if not read_ranges(file.fileno(), offsets, sizes, into, scattered=True):
                raise EOFError("it ends too early")

    def fingerprint(self) -> str:
        """The size, and a hash of samples from the first byte to the last. A copy elsewhere has the same."""
        size = min(self.size, _SAMPLE_BYTES * _SAMPLES)
        count = _SAMPLES if size < self.size else 1
        offsets = np.arange(count) * (self.size - size // count) // max(count - 1, 1)
        samples = np.empty(size, np.uint8)
        self.read_ranges(offsets, np.full(count, size // count), samples)
        deleted = "" if self.entry is None or self.entry.kept is None else f"-{self.entry.kept.false_count}"
        return f"{self.size}:{hashlib.sha256(samples.data).hexdigest()[:32]}{deleted}"

    def check_unchanged(self) -> None:
        """Raise if the file was removed, truncated or rewritten since it was found. Cheap to call often."""
        self._verify()

    def _verify(self) -> None:
        try:
            status = os.stat(self.path)
        except OSError:
            raise self._changed("removed") from None
        if (status.st_size, status.st_mtime_ns, status.st_ino) != (self.size, self.modified, self.inode):
            raise self._changed("truncated" if status.st_size < self.size else "changed")

    def _changed(self, change: str) -> DataError:
        return DataError(f"{self.name} was {change} while in use. Run again once nothing is writing to it.")

    @contextlib.contextmanager
    def reading(self, kind: str = "") -> Iterator[None]:
        """Around any read: names the file in errors, and refuses what was read from a changed file."""
        self.check_unchanged()
        with self._naming_errors(kind):
            yield
        self._verify()

    @contextlib.contextmanager
    def _naming_errors(self, kind: str) -> Iterator[None]:
        try:
            yield
        except (OSError, EOFError, UnicodeDecodeError, pa.ArrowException, FastSGDError) as error:
            # A change to the file is the likeliest cause. If storage is down, the first error says so best.
            try:
                self._verify()
            except StorageError:
                if not isinstance(error, StorageError):
                    raise
            if isinstance(error, FastSGDError):
                raise
            if isinstance(error, PermissionError):
                raise DataError(f"{self.name}: permission denied. Make the file readable.") from error
            raise DataError(
                f"{self.name} cannot be read{kind and ' as ' + kind}: {str(error).strip().rstrip('.')}. "
                "It may be truncated or damaged; copy or write it again."
            ) from error
