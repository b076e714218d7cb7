"""A command's output: the check of its files before any work, and its result and costs afterwards."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

from fastsgd.core.errors import FastSGDError, SettingError
from fastsgd.core.peak import peak_memory
from fastsgd.core.resources import format_bytes
from fastsgd.render.summary import printable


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

    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 160)
    for view in views:
        if isinstance(view, str):
            console.print(printable(view), soft_wrap=True)
        else:
            with console.capture() as captured:
                console.print(view)
            print("\n".join(line.rstrip() for line in captured.get().splitlines()))


def _same(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def _list_files(sources: Iterable[str]) -> list[str]:
    """Give these paths, and the local files that the folders and globs among them stand for."""
    from fastsgd.io.discover import find_files

    paths = []
    for source in sources:
        paths.append(source)
        with contextlib.suppress(FastSGDError):  # Reading it will say what is wrong.
            paths += [] if "://" in source else [file.name for file in find_files(source)]
    return paths


def check_outputs(outputs: Sequence[str | None], inputs: Iterable[str]) -> None:
    """Check that each output can be written, and is neither an input nor another output."""
    from fastsgd.core.scratch import check_writable

    wanted = [output for output in outputs if output is not None]
    read = _list_files(inputs) if any(map(os.path.exists, wanted)) else []
    for at, output in enumerate(wanted):
        if "://" in output or output in ("", "-"):
            raise SettingError("An output must be the path of a local file.")
        if os.path.exists(output) and any(_same(path, output) for path in read):
            raise SettingError(f"{output} is also an input, and would be overwritten. Choose another output.")
        if any(_same(other, output) for other in wanted[:at]):
            raise SettingError(f"{output} is given for two outputs. Give each its own file.")
        check_writable(output)
