"""A remote object as a `File`, so that every reader works on it unchanged."""

import io
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.pool import Pool
from fastsgd.io.files import File
from fastsgd.io.remote.stores import ObjectStore, Stamp

T = TypeVar("T")

REQUESTS_IN_FLIGHT = 16
SECONDS_BETWEEN_CHECKS = 5.0
_REQUEST_BYTES = 2**20
# After a jump, read ahead only what arrives in a fraction of a request's latency.
_AHEAD_BYTES, _SEQUENTIAL_AHEAD_BYTES = 2**18, 4 * 2**20


def in_flight(action: Callable[[T], object], items: Iterable[T]) -> None:
    """Do several at once. A failure cancels those that have not started."""
    pending = iter(items)
    with Pool(REQUESTS_IN_FLIGHT, "fastsgd-remote") as pool:
        # `map` holds a future for every item, and a buffer in Fortran order can take a million ranges.
        while some := list(itertools.islice(pending, 1024)):
            list((pool.map if len(some) > 1 else map)(action, some))


@dataclass
class _LastCheck:
    time: float  # when the object was last seen unchanged, by `time.monotonic`

    def __reduce__(self) -> tuple[Any, ...]:
        return _LastCheck, (-np.inf,)  # Another machine's clock starts elsewhere.


@dataclass(frozen=True, kw_only=True, repr=False)
class RemoteFile(File):
    """It pickles with its file system, credentials included, for a worker. Never save one."""

    store: ObjectStore
    stamp: Stamp
    last_check: _LastCheck = field(compare=False, default_factory=lambda: _LastCheck(time.monotonic()))

    buffer_bytes: ClassVar[int] = _REQUEST_BYTES

    def __repr__(self) -> str:
        return f"RemoteFile({self.name!r})"

    def open(self, sequential: bool = False) -> pa.NativeFile:
        ahead = _SEQUENTIAL_AHEAD_BYTES if sequential else _AHEAD_BYTES
        return pa.PythonFile(io.BufferedReader(_RangeReader(self), ahead), "r")

    def read_ranges(self, offsets: NDArray[np.int64], sizes: NDArray[np.int64], into: NDArray[Any]) -> None:
        # Reading in order looks at the object now and then, and for certain with its last bytes.
        certain = len(offsets) > 1 or bool((offsets + sizes >= self.size).any())
        with self._naming_errors(""):
            self.fill(
                list(zip(offsets.tolist(), sizes.tolist(), strict=True)), into.reshape(-1).view(np.uint8).data
            )
        if certain:
            self._verify()
        else:
            self.check_unchanged()

    def fill(self, ranges: list[tuple[int, int]], into: memoryview) -> None:
        def pieces() -> Iterator[tuple[int, memoryview]]:
            at = 0
            for offset, size in ranges:
                for start in range(0, size, _REQUEST_BYTES):
                    yield offset + start, into[at + start : at + min(size, start + _REQUEST_BYTES)]
                at += size

        in_flight(lambda piece: self._fetch(*piece), pieces())

    def _fetch(self, offset: int, into: memoryview) -> None:
        def attempt() -> None:
            content = self.store.read(self.path, offset, len(into))
            if len(content) != len(into):
                self._verify()
                raise OSError(f"{len(content):,} bytes came in answer to a request for {len(into):,}")
            into[:] = content

        self.store.retrying(self.name, attempt)

    def check_unchanged(self) -> None:
        """Readers ask after every chunk; the store is asked only every few seconds."""
        if time.monotonic() - self.last_check.time > SECONDS_BETWEEN_CHECKS:
            self._verify()

    def _verify(self) -> None:
        try:
            now = self.store.retrying(self.name, lambda: self.store.stamp(self.path))
        except FileNotFoundError:
            raise self._changed("removed") from None
        if now != self.stamp:
            raise self._changed("truncated" if now.size < self.size else "changed")
        self.last_check.time = time.monotonic()


class _RangeReader(io.RawIOBase):
    """Each read fetches just its own range."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, into: Any) -> int:
        # `into` is valid only during this call, which an interrupted request's thread may outlive.
        fetched = memoryview(bytearray(max(0, min(len(into), self._file.size - self._position))))
        self._file.fill([(self._position, len(fetched))], fetched)
        into[: len(fetched)] = fetched
        self._position += len(fetched)
        return len(fetched)
