"""Results, on standard output."""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

from fastsgd.core.resources import format_bytes


def peak_memory() -> int:
    """The most this process has held, in bytes."""
    try:  # On Linux `getrusage` also counts what the parent held when it started this process.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    except (OSError, IndexError):
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def _clock() -> float:
    from fastsgd.core.jit import compiling_seconds

    return time.perf_counter() - compiling_seconds()


class Stopwatch:
    """It stands still while kernels are compiled, which only a first run pays for."""

    def __init__(self) -> None:
        self._started = _clock()

    def costs(self, rows: int) -> dict[str, Any]:
        seconds = max(_clock() - self._started, 1e-6)
        return {"seconds": seconds, "rows_per_second": rows / seconds, "peak_memory_bytes": peak_memory()}


def cost_line(costs: dict[str, Any]) -> str:
    speed, peak = costs["rows_per_second"], format_bytes(costs["peak_memory_bytes"])
    return f"{costs['seconds']:.2f} s, {speed:,.0f} rows a second, peak memory {peak}"


def show(result: dict[str, Any], as_json: bool, *views: Any) -> None:
    """Print the result as JSON, or else the views: Rich renderables, and strings that are never markup."""
    if as_json:
        print(json.dumps(result, allow_nan=False))
        return
    from rich.console import Console

    from fastsgd.render.summary import printable

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    for view in views:
        if isinstance(view, str):
            console.print(printable(view), soft_wrap=True)
        else:
            with console.capture() as captured:
                console.print(view)
            print("\n".join(line.rstrip() for line in captured.get().splitlines()))
