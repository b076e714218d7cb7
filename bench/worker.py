"""A job in a process of its own, so that its peak memory is its own."""

import contextlib
import importlib
import multiprocessing
import pickle
import resource
import sys
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from bench.jobs.base import Files, Job, Outcome

MakeJob = Callable[[Files], Job]


class JobError(Exception):
    """A job raised, or its process died."""


def peak_memory() -> int:
    """This process's peak resident bytes."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # Linux's ru_maxrss starts from the parent's peak; VmHWM does not.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


def import_from(checkout: Path | None) -> None:
    """Make this process, which must not have imported fastsgd yet, use the one in that folder, if any."""
    if checkout is None:
        return
    sys.path.insert(0, str(checkout))
    if not Path(importlib.import_module("fastsgd").__file__ or "").is_relative_to(checkout):
        raise RuntimeError(f"fastsgd was not imported from {checkout}")


def _serve(pipe: Connection, pickled: bytes, files: Files, warm_up: Files, checkout: Path | None) -> None:
    try:
        import_from(checkout)
        make = pickle.loads(pickled)  # Only now, as it imports fastsgd.
        if warm_up != files:
            make(warm_up).warm()
            with files.train.open("rb") as file:  # The timed rows should not have to come from the disk.
                while file.read(2**20):
                    pass
        job = make(files)
        result = job.warm() if warm_up == files else None
        pipe.send(None)
        while pipe.recv() == "run":
            result = None  # Two results at once would raise the peak.
            result, seconds, cpu_seconds = job.measure()
            pipe.send((seconds, cpu_seconds))
        pipe.send((peak_memory() - job.data_bytes, job.data_bytes, job.outcome(result)))
    except (KeyboardInterrupt, EOFError):
        pass
    except Exception as error:
        if not isinstance(error, ImportError):
            traceback.print_exc()
        pipe.send(JobError(f"{type(error).__name__}: {error}"))


class Worker(contextlib.AbstractContextManager["Worker"]):
    """Sets a job up, warms it with one run on `warm_up`, and is then idle between the runs asked of it."""

    def __init__(self, make: MakeJob, files: Files, warm_up: Files, checkout: Path | None = None) -> None:
        context = multiprocessing.get_context("spawn")
        self._pipe, other_end = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(other_end, pickle.dumps(make), files, warm_up, checkout), daemon=True
        )
        self._process.start()
        other_end.close()

    def wait_until_warm(self) -> None:
        self._ask(None)

    def run(self) -> tuple[float, float]:
        """The seconds of one run: by the clock, and of the CPU."""
        return self._ask("run")

    def finish(self) -> tuple[int, int, Outcome]:
        """Peak bytes above the job's data, the data's bytes, and the last run's outcome."""
        return self._ask("finish")

    def _ask(self, request: str | None) -> Any:
        try:
            if request:
                self._pipe.send(request)
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            raise JobError(f"its process ended with status {self._process.exitcode}") from None
        if isinstance(answer, JobError):
            raise answer
        return answer

    def __exit__(self, *error: object) -> None:
        self._pipe.close()
        self._process.kill()
        self._process.join()
