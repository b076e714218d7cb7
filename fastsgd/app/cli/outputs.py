"""Checks of a command's output files, made before any work."""

import glob
import os
from collections.abc import Iterable, Sequence

from fastsgd.core.errors import SettingError


def _same(first: str, second: str) -> bool:
    if os.path.exists(first) and os.path.exists(second):
        return os.path.samefile(first, second)
    return os.path.realpath(first) == os.path.realpath(second)


def check_outputs(outputs: Sequence[str | None], inputs: Iterable[str]) -> None:
    """Each can be written, and is neither an input nor another output."""
    from fastsgd.core.scratch import check_writable

    wanted = [output for output in outputs if output is not None]
    read = [path for given in inputs for path in (given, *glob.glob(given, recursive=True))]
    for at, output in enumerate(wanted):
        if "://" in output or output in ("", "-"):
            raise SettingError("An output must be the path of a local file.")
        if os.path.exists(output) and any(_same(path, output) for path in read):
            raise SettingError(f"{output} is also an input, and would be overwritten. Choose another output.")
        if any(_same(other, output) for other in wanted[:at]):
            raise SettingError(f"{output} is given for two outputs. Give each its own file.")
        check_writable(output)
