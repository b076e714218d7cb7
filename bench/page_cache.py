"""Dropping files from Linux's page cache. Run as a script, it drops the installed libraries."""

import os
import sysconfig
from pathlib import Path

CAN_EVICT = hasattr(os, "posix_fadvise")


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)  # Dirty pages would stay.
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def evict_libraries() -> None:
    """Keep a fresh install from changing the peak memory.

    Recent kernels keep a file that was just written in blocks of up to 2 MB, and map a whole block when a process
    touches one page of it. After an install, that counts 80 MB of code that never runs as resident. Pages that a
    process has mapped cannot be dropped, so this must run before anything imports NumPy, pyarrow or Numba.
    """
    if CAN_EVICT:
        for path in filter(Path.is_file, Path(sysconfig.get_path("platlib")).rglob("*.so*")):
            evict(path)


if __name__ == "__main__":
    evict_libraries()
