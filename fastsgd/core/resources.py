"""What a call may use: memory, threads and a folder for temporary files."""

import contextlib
import math
import numbers
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from fastsgd.core.cgroups import cpu_limit, memory_limit
from fastsgd.core.errors import SettingError, option

Memory = int | float | str
PathLike = str | os.PathLike[str]

MIN_MEMORY = 32_000_000
_BESIDE_THE_BUDGET = 400_000_000  # Python and the kernels, with room to compile them


def default_memory() -> str:
    room = memory_limit() - _BESIDE_THE_BUDGET
    return "1GB" if room >= 1e9 else f"{max(room, MIN_MEMORY) // 1e6:.0f}MB"


DEFAULT_MEMORY = default_memory()
_SIZE = re.compile(r"\s*(\d+\.?\d*(?:e\+?\d+)?|\.\d+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


def parse_memory(memory: Memory) -> int:
    """Bytes from a number or from text, where `MB` is 10^6 and `MiB` is 2^20."""
    if isinstance(memory, str) and (match := _SIZE.fullmatch(memory)):
        power = " kmgt".index((match[2] or " ").lower())
        size = float(match[1]) * (1024 if match[3] else 1000) ** power
    elif isinstance(memory, numbers.Real) and not isinstance(memory, bool):
        size = float(memory)
    else:
        size = math.nan
    if not math.isfinite(size):
        raise SettingError(f'{option("memory", memory)} is not a size. Give bytes, or text such as "512MB".')
    if size < MIN_MEMORY:
        raise SettingError(f"{option('memory', memory)} is too small. The least is 32MB.")
    return int(size)


def memory_option(size: float) -> str:
    """The `memory` option that gives at least `size` bytes, for a message."""
    return option("memory", f"{math.ceil(max(size, MIN_MEMORY) / 1e6)}MB")


def format_bytes(size: float) -> str:
    """A size in decimal units, for people."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


def usable_cores() -> int:
    """The cores this process may use, heeding its affinity and a container's CPU quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(cores, cpu_limit())) or 1


def advice_for(error: BaseException) -> str | None:
    """What to change, if the system has run out of something."""
    if isinstance(error, MemoryError):
        return (
            f"The system has run out of memory. Give a smaller {option('memory')}, or close other programs."
        )
    if isinstance(error, RuntimeError) and "start new thread" in str(error):
        return f"The system will start no more threads. Give {option('threads', 1)}, or raise its limit."
    return None


@contextlib.contextmanager
def advising() -> Iterator[None]:
    """The error keeps its type, and gains a note."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if (advice := advice_for(error)) and advice not in getattr(error, "__notes__", ()):
            error.add_note(advice)
        raise


@dataclass(frozen=True)
class Resources:
    """The checked resource options of one call."""

    memory: int
    threads: int
    temp_dir: str | None = None
    progress: bool | None = None
    threads_given: bool = (
        False  # by the caller; else they are this machine's cores, which say nothing of a worker's
    )

    @classmethod
    def resolve(
        cls,
        memory: Memory = DEFAULT_MEMORY,
        threads: int | None = None,
        temp_dir: PathLike | None = None,
        progress: bool | None = None,
    ) -> "Resources":
        if threads is not None and (not isinstance(threads, numbers.Integral) or threads < 1):
            raise SettingError(f"{option('threads', threads)} must be a whole number, 1 or more.")
        if temp_dir is not None and not os.path.isdir(temp_dir):
            raise SettingError(f"{option('temp_dir', os.fspath(temp_dir))} is not a folder. Create it first.")
        return cls(
            parse_memory(memory),
            usable_cores() if threads is None else int(threads),
            None if temp_dir is None else os.path.abspath(temp_dir),
            progress,
            threads is not None,
        )
