"""Overlapping the stages of a read, in order and in bounded memory. An error reaches the consumer."""

import collections
import contextlib
import threading
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from fastsgd.core.pool import Pool

T = TypeVar("T")
_END: Any = object()


def ahead(items: Generator[T, None, None], stop: threading.Event | None = None) -> Generator[T, None, None]:
    """Make each item on another thread while the one before it is in use, and no sooner.

    `stop` is set on the way out, for a producer whose items take long.
    """
    with contextlib.closing(items), Pool(1, "fastsgd-read") as pool:
        try:
            coming = pool.submit(next, items, _END)
            while (item := coming.result()) is not _END:
                coming = pool.submit(next, items, _END)
                yield item
        finally:
            if stop is not None:
                stop.set()


class Prompted(Iterator[T]):
    """Makes the next item on another thread once it is told that the one before is done with."""

    def __init__(self, items: Generator[T, None, None]) -> None:
        self._items, self._pool = items, Pool(1, "fastsgd-read")
        self.prompt()

    def prompt(self) -> None:
        self._coming: Future[T] | None = self._pool.submit(next, self._items, _END)

    def __next__(self) -> T:
        coming, self._coming = self._coming, None
        if (item := coming.result() if coming else next(self._items)) is _END:
            raise StopIteration
        return item

    def close(self) -> None:
        self._pool.shutdown()
        self._items.close()


@dataclass(frozen=True)
class Subtasks(Generic[T]):
    """What a task gives where it finds too much work for one. Their results take the place of its own."""

    tasks: Iterator[Callable[[], T]]


Task = Callable[[], T | Subtasks[T]]


def in_order(tasks: Generator[Task[T], None, None], threads: int, spare: int = 0) -> Generator[T, None, None]:
    """The results of tasks that run on several threads. Errors, too, come in the order of the tasks.

    Two more tasks than threads are under way at once, and `spare` more still; of subtasks, one more.
    """
    pool = Pool(threads, "fastsgd-decode")

    def run(some: Iterator[Callable[[], Any]], waiting: int) -> Iterator[Any]:
        return (task() for task in some) if threads == 1 else _run_ahead(pool, some, waiting)

    with contextlib.closing(tasks):
        try:
            for found in run(tasks, threads + 1 + spare):
                yield from run(found.tasks, threads) if isinstance(found, Subtasks) else [found]
                del found  # or its memory would be held while the next is made
        finally:
            pool.shutdown(cancel_futures=True)


def _run_ahead(pool: Pool, tasks: Iterator[Callable[[], T]], waiting: int) -> Iterator[T]:
    running: collections.deque[Future[T]] = collections.deque()
    while True:
        try:
            task = next(tasks, None)
        except Exception:
            yield from (future.result() for future in running)
            raise
        if task is None:
            break
        running.append(pool.submit(task))
        while len(running) > waiting or (running and running[0].done()):
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
