"""A remote object as a `File`, so that every reader works on it unchanged."""

import io
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, ClassVar, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.sources.files import File
from fastsgd.sources.remote.stores import Stamp, Store

T = TypeVar("T")

REQUESTS_IN_FLIGHT = 16
SECONDS_BETWEEN_CHECKS = 5.0
_REQUEST_BYTES = 2**20
_MAX_AHEAD_BYTES = 4 * 2**20
_NEAR_BYTES = 4096  # A read that skips no more than this still counts as reading on.


def in_flight(action: Callable[[T], object], items: Iterable[T], most: int = REQUESTS_IN_FLIGHT) -> None:
    """Do several at once, and start no more once one has failed."""
    pending, lock, stop = iter(items), threading.Lock(), threading.Event()

    def work() -> None:
        try:
            while not stop.is_set():
                with lock:
                    item = next(pending, None)
                if item is None:
                    return
                action(item)
        except BaseException:
            stop.set()
            raise

    with ThreadPoolExecutor(most, "fastsgd-remote") as pool:
        others = [pool.submit(work) for _ in range(most - 1)]
        work()
        try:
            for future in others:
                future.result()
        finally:
            stop.set()


@dataclass
class _Watch:
    checked: float  # when the object was last seen unchanged, by `time.monotonic`

    def __reduce__(self) -> tuple[Any, ...]:
        return _Watch, (-np.inf,)  # Another machine's clock starts elsewhere.


@dataclass(frozen=True, kw_only=True, repr=False)
class RemoteFile(File):
    """It pickles with its file system, credentials included, for a worker. Never save one."""

    store: Store
    stamp: Stamp
    watch: _Watch = field(compare=False, default_factory=lambda: _Watch(time.monotonic()))

    buffer_bytes: ClassVar[int] = _REQUEST_BYTES

    def __repr__(self) -> str:
        return f"RemoteFile({self.name!r})"

    def open(self) -> pa.NativeFile:
        return pa.PythonFile(_Stream(self), "r")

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

        requests = sum(-(-size // _REQUEST_BYTES) for _, size in ranges)
        in_flight(lambda piece: self._fetch(*piece), pieces(), max(1, min(requests, REQUESTS_IN_FLIGHT)))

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
        if time.monotonic() - self.watch.checked > SECONDS_BETWEEN_CHECKS:
            self._verify()

    def _verify(self) -> None:
        try:
            now = self.store.retrying(self.name, lambda: self.store.stamp(self.path))
        except FileNotFoundError:
            raise self._changed("removed") from None
        if now != self.stamp:
            raise self._changed("truncated" if now.size < self.size else "changed")
        self.watch.checked = time.monotonic()


class _Stream(io.RawIOBase):
    """Reads further ahead the longer it is read in order, and not at all after a jump."""

    def __init__(self, file: RemoteFile) -> None:
        self._file, self._position = file, 0
        self._held, self._held_from, self._ahead = memoryview(b""), 0, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        stop = self._file.size if size < 0 else min(self._file.size, start + size)
        if stop <= start:
            return b""
        held_to = self._held_from + len(self._held)
        known = (
            self._held[start - self._held_from : stop - self._held_from] if start >= self._held_from else b""
        )
        self._position = stop
        if len(known) == stop - start:
            return bytes(known)
        onward = len(self._held) > 0 and self._held_from <= start <= held_to + _NEAR_BYTES
        self._ahead = min(_MAX_AHEAD_BYTES, 2 * self._ahead + stop - start) if onward else 0
        first = start + len(known)
        fetched = memoryview(bytearray(min(self._file.size, stop + self._ahead) - first))
        self._file.fill([(first, len(fetched))], fetched)
        kept = (
            fetched
            if len(fetched) <= 2 * _MAX_AHEAD_BYTES
            else memoryview(bytes(fetched[-_MAX_AHEAD_BYTES:]))
        )
        self._held, self._held_from = kept, first + len(fetched) - len(kept)
        return b"".join((known, fetched[: stop - first]))

    def close(self) -> None:
        self._held = memoryview(b"")
        super().close()
