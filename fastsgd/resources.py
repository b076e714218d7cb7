"""What a call may use: memory, threads and a folder for temporary files."""

import math
import numbers
import os
import re
from dataclasses import dataclass
from pathlib import Path

from fastsgd.errors import SettingError, option

Memory = int | float | str
PathLike = str | os.PathLike[str]

DEFAULT_MEMORY = "1GB"
MIN_MEMORY = 32_000_000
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
    try:
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        return max(1, min(cores, math.ceil(int(quota) / int(period))))
    except (OSError, ValueError):
        return cores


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
