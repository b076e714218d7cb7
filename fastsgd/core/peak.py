"""The peak memory of this process."""

import resource
import sys
from pathlib import Path


def peak_memory() -> int:
    """The most this process has held, in bytes."""
    try:  # On Linux `getrusage` also counts what the parent held when it started this process.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    except (OSError, IndexError):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
