"""Sharing tasks between a pool's threads and the caller's."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

T = TypeVar("T")


def shared_map(
    pool: ThreadPoolExecutor, threads: int, function: Callable[..., T], *arguments: Iterable[Any]
) -> Iterator[T]:
    """As `pool.map`, on at most this many threads.

    Where each task can have its own, the caller takes the first. Were it only to wait, the system might wake two
    threads on one core and leave the caller's idle.
    """
    tasks = list(zip(*arguments, strict=True))
    own = len(tasks) if threads == 1 else int(len(tasks) <= threads)
    others = pool.map(lambda task: function(*task), tasks[own:])
    return itertools.chain(itertools.starmap(function, tasks[:own]), others)
