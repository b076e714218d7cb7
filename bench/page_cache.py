"""Drop the installed libraries from the page cache, so that a fresh install does not change the peak memory.

Recent Linux kernels keep a file that was just written in blocks of up to 2 MB, and map a whole block when a process
touches one page of it. After an install, that counts 80 MB of code that never runs as resident. Pages that a process
has mapped cannot be dropped, so this must run before anything imports NumPy, pyarrow or Numba.
"""

import os
import sysconfig
from pathlib import Path


def drop_libraries() -> None:
    if not hasattr(os, "posix_fadvise"):
        return
    for path in filter(Path.is_file, Path(sysconfig.get_path("platlib")).rglob("*.so*")):
        with path.open("rb") as file:
            os.fsync(file)  # Pages that are not on disk yet would stay.
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    drop_libraries()
