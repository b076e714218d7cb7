"""Running the tasks of a round on this machine's cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Self, TypeVar

T = TypeVar("T")


class Threads:
    """Tasks call `nogil` kernels in short slices, and give up between two of them once `stop` is set."""

    def __init__(self, count: int) -> None:
        self.count, self.stop = count, threading.Event()
        self._pool = ThreadPoolExecutor(count, "fastsgd-lane")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        self._pool.shutdown(cancel_futures=True)

    def run(self, tasks: Sequence[Callable[[], T]]) -> list[T]:
        """The tasks' results, in their order."""
        if self.count == 1 or len(tasks) == 1:
            return [task() for task in tasks]
        return [future.result() for future in [self._pool.submit(task) for task in tasks]]
