"""Running tasks on this machine's cores."""

import copy
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

from fastsgd.core.pool import Pool, shared_map
from fastsgd.stream.executors.base import Executor, T


class Threads(Executor):
    """Tasks call `nogil` kernels in short slices, and give up between two of them once `stop` is set."""

    def __init__(self, count: int) -> None:
        self.count, self.stop = count, threading.Event()
        self._pool = Pool(count, "fastsgd-lane")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        self._pool.shutdown(cancel_futures=True)

    def inline(self) -> "Threads":
        """For a task that has tasks of its own. They run on its thread, and stop when these do."""
        one = copy.copy(self)
        one.count = 1
        return one

    def map(
        self, function: Callable[..., T], shared: Sequence[Any], each: Iterable[tuple[Any, ...]]
    ) -> Iterator[T]:
        tasks = [(*(argument for some in shared for argument in some), *arguments) for arguments in each]
        return shared_map(self._pool, self.count, lambda task: function(*task), tasks)
