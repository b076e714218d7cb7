"""A pool of threads, and sharing tasks between its threads and the caller's."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

from fastsgd.core.signals import uninterrupted

T = TypeVar("T")


class Pool(ThreadPoolExecutor):
    """Ctrl-C while a plain pool starts a thread leaves that thread unlisted, so a shutdown would not wait for it."""

    def submit(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> Future[T]:
        with uninterrupted():
            return super().submit(function, *arguments, **named)


def shared_map(
    pool: Pool, threads: int, function: Callable[..., T], *arguments: Iterable[Any]
) -> Iterator[T]:
    """As `pool.map`, on at most this many threads.

    Where each task can have its own, the caller takes the first, and then any that the pool is too busy to begin.
    Were it only to wait, the system might wake two threads on one core and leave the caller's idle.
    """
    tasks = list(zip(*arguments, strict=True))
    if threads == 1:
        return itertools.starmap(function, tasks)
    if len(tasks) > threads:
        return pool.map(lambda task: function(*task), tasks)
    offered = [(task, pool.submit(function, *task)) for task in tasks[1:]]
    others = (function(*task) if future.cancel() else future.result() for task, future in offered)
    return itertools.chain(itertools.starmap(function, tasks[:1]), others)
