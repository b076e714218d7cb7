"""The limits that Linux's control groups, of version 1 or 2, put on this process. The tightest ancestor's holds."""

import contextlib
import math
from collections.abc import Iterator
from pathlib import Path

_MEMBERSHIPS, _MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def _words(folder: Path, *names: str) -> list[str]:
    try:
        return [word for name in names for word in (folder / name).read_text().split()]
    except OSError:
        return []


def _folders(controller: str) -> Iterator[Path]:
    """A container may see its own group at the top of the mount, whatever path the kernel names."""
    with contextlib.suppress(OSError, ValueError):
        for line in _MEMBERSHIPS.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own = Path(path.lstrip("/"))
                yield from (_MOUNT / controllers / each for each in (own, *own.parents))


def cpu_limit() -> float:
    """In cores."""
    found = (
        _words(each, "cpu.max") or _words(each, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for each in _folders("cpu")
    )
    return min(
        (int(words[0]) / int(words[1]) for words in found if words and words[0].isdigit()), default=math.inf
    )


def memory_limit() -> float:
    """In bytes."""
    found = (
        _words(each, "memory.max") or _words(each, "memory.limit_in_bytes") for each in _folders("memory")
    )
    return min((int(words[0]) for words in found if words and words[0].isdigit()), default=math.inf)
