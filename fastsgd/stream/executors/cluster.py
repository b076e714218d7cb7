"""Running stateless tasks on a Dask cluster. Dask does a task again if its worker dies, to the same bits."""

import collections
import dataclasses
import os
import pickle
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from fastsgd._version import __version__
from fastsgd.core import errors
from fastsgd.core.blas import one_blas_thread
from fastsgd.core.errors import DataError, FastSGDError, SettingError, import_extra, option
from fastsgd.core.resources import Resources, usable_cores
from fastsgd.io.files import File
from fastsgd.stream.executors.base import Executor, T
from fastsgd.stream.reading.reader import Reader

_WAIT_FOR_WORKERS_SECONDS = 300


def _task(function: Callable[..., T], as_flags: bool, *packed: bytes) -> tuple[bytes, list[str]]:
    """Arguments travel as bytes, so that every attempt at a task starts from a copy of its own."""
    errors.spell_options_as_flags(as_flags)
    with errors.collected_warnings() as messages, one_blas_thread():
        result = function(*(argument for each in packed for argument in pickle.loads(each)))
    return pickle.dumps(result, pickle.HIGHEST_PROTOCOL), messages


def _unseen(files: Sequence[File]) -> str | None:
    """The first local file that this machine does not see as the driver does."""
    for file in files:
        try:
            file.check_unchanged()
        except DataError:
            return file.name
        if not os.access(file.path, os.R_OK):
            return file.name
    return None


class Cluster(Executor):
    """A client's workers, counted once, at the start."""

    def __init__(self, client: Any) -> None:
        self._distributed = import_extra("distributed", "dask", "Running on a cluster")
        if not isinstance(client, self._distributed.Client):
            raise SettingError(f"{option('client')} takes a Dask Client, not a {type(client).__name__}.")
        self._client = client
        self._wake: Any = None
        self._addresses = self._wait_for_workers()
        self.workers = len(self._addresses)
        self._check_versions()
        cores = client.run(usable_cores, workers=self._addresses)
        self.threads = min(
            min(count, cores.get(address, count)) for address, count in client.nthreads().items()
        )

    def resources(self, resources: Resources) -> Resources:
        """Each worker's: the same memory, and no more threads than every worker has."""
        asked = resources.threads if resources.threads_given else self.threads
        return dataclasses.replace(resources, threads=min(asked, self.threads))

    def _wait_for_workers(self) -> list[str]:
        deadline = time.monotonic() + _WAIT_FOR_WORKERS_SECONDS
        while not (addresses := sorted(self._client.nthreads())):
            # An adaptive cluster starts a worker only for a task, and keeps one that holds a result.
            if self._wake is None or self._wake.done():
                self._wake = self._submit(bytes, 1)
            if time.monotonic() > deadline:
                raise FastSGDError(
                    f"The cluster has had no workers for {_WAIT_FOR_WORKERS_SECONDS} seconds. Start some."
                )
            time.sleep(0.2)
        return addresses

    def _check_versions(self) -> None:
        def version() -> str:  # Defined here, it travels as code, and so runs where fastsgd is missing.
            try:
                return f"fastsgd {__import__('fastsgd').__version__}"
            except ImportError:
                return "no fastsgd"

        for address, found in sorted(self._client.run(version).items()):
            if found != f"fastsgd {__version__}":
                raise FastSGDError(
                    f"The worker at {address} has {found}, but this is fastsgd {__version__}. "
                    "Install the same version on every worker."
                )

    def check_files(self, reader: Reader) -> None:
        """Workers read for themselves, so all that a reader reads must be files that each of them sees."""
        for part in reader.all_parts:
            if part.file is None:
                raise SettingError(
                    f"On a cluster the workers read the data themselves, and {part.name} is not a file that they can "
                    f"open. Give paths or URLs, or leave out {option('client')}."
                )
        local = [part.file for part in reader.all_parts if type(part.file) is File]
        for address, name in sorted(self._client.run(_unseen, local).items()):
            if name is not None:
                raise DataError(
                    f"The worker at {address} cannot see {name}, or sees another file there. Put the data on a file "
                    "system that every worker mounts at the same path, or in object storage."
                )

    def all_see(self, folder: str) -> bool:
        return all(self._client.run(os.path.isdir, folder).values())

    def share(self, *arguments: Any) -> Any:
        """The scheduler keeps them, so they outlive any worker."""
        return self._submit(bytes, pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL))

    def _submit(self, *arguments: Any, **options: Any) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # A model's state is meant to travel.
            return self._client.submit(*arguments, pure=False, **options)

    def map(
        self, function: Callable[..., T], shared: Sequence[Any], each: Iterable[tuple[Any, ...]]
    ) -> Iterator[T]:
        """One task at a time on each worker."""
        running: collections.deque[Any] = collections.deque()
        addresses = self._wait_for_workers()
        try:
            for number, arguments in enumerate(each):
                if len(running) == len(addresses):
                    yield self._result(running[0])
                    running.popleft()
                place = {"workers": [addresses[number % len(addresses)]], "allow_other_workers": True}
                packed = pickle.dumps(arguments, pickle.HIGHEST_PROTOCOL)
                running.append(self._submit(_task, function, errors.spells_flags(), *shared, packed, **place))
            while running:
                yield self._result(running[0])
                running.popleft()
        finally:
            if running and self._client.status == "running":
                self._client.cancel(list(running))

    def _result(self, future: Any) -> Any:
        while True:
            try:
                packed, messages = future.result(timeout=1)
                break
            except FastSGDError:
                raise
            except self._distributed.KilledWorker as error:
                raise FastSGDError(
                    f"Several workers died on the same task. Check that each has room for {option('memory')} "
                    "and 300 MB more."
                ) from error
            except self._distributed.client.FutureCancelledError as error:
                raise FastSGDError(f"The cluster gave up a task, or was lost: {error}") from error
            except TimeoutError:
                if future.status == "error":
                    raise
                self._wait_for_workers()
        for message in messages:
            errors.warn(message)
        return pickle.loads(packed)
