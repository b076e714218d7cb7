"""The data files that a path, a folder or a glob stands for."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator

from fastsgd.errors import DataError, quoted, suggestion
from fastsgd.sources.files import File
from fastsgd.sources.remote.urls import public_name

# What Spark, Hive, Delta and Hugging Face write beside data. Anything else is read, or refused by name.
_SIDE_FILE = re.compile(
    r"""\..* | .*\.(crc|lock|md5|sha1|sha256) | .*_\$folder\$
    | __MACOSX | __pycache__ | Thumbs\.db | desktop\.ini
    | _SUCCESS | _(common_|spark_)?metadata | _temporary | _(started|committed)_.*
    | (dataset_info|dataset_infos|dataset_dict|state)\.json | (README|LICEN[CS]E|NOTICE)(\.(md|txt|rst))?""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)


def is_side_file(name: str) -> bool:
    """Whether a file or folder of this name is known to hold no rows of the data."""
    return _SIDE_FILE.fullmatch(name) is not None


def is_glob(path: str) -> bool:
    return any(mark in path for mark in "*?[")


def natural_order(path: str) -> tuple[list[list[int | str]], str]:
    """A sort key that puts part-2 before part-10."""
    split = [re.split(r"([0-9]+)", name) for name in path.split("/")]
    return [[int(text) if at % 2 else text for at, text in enumerate(pieces)] for pieces in split], path


def check_plain_folder(folder: str, names: list[str]) -> None:
    """Refuse folders whose files would give some rows twice."""
    if "_delta_log" in names or ".hoodie" in names:
        raise DataError(
            f"{folder} is a Delta or Hudi table, whose files include deleted rows. "
            "Open it with its own library, and pass the pyarrow Dataset."
        )
    if "dataset_info.json" in names and any(re.fullmatch(r"cache-\w+\.arrow", name) for name in names):
        raise DataError(
            f"{folder} holds a Hugging Face data set together with cached transforms of it (cache-*.arrow). "
            "Choose the files to read with a glob."
        )


def find_files(source: str | os.PathLike[str]) -> list[File]:
    """A file itself, or the data files under a folder or matching a glob, in natural order."""
    path = os.path.expanduser(os.fsdecode(source))
    root = path
    if os.path.isdir(path):
        found = list(_walk(path))
        if not found:
            raise DataError(f"The folder {path} holds no data files. Check the path.")
    elif os.path.lexists(path):
        found = [path]
    elif is_glob(path):
        found, root = [*_matches(path)], glob_root(path)
        if not found:
            raise DataError(f"No data file matches {public_name(path)}. Check the pattern.")
    else:
        raise DataError(f"{public_name(path) or quoted(path)}: no such file or folder. {_nearest(path)}")
    for name in found:
        if os.path.exists(name) and not os.path.isfile(name):
            raise DataError(f"{name} is a pipe or a device, not a regular file. Save its data to a file.")
    return [File.local(name, folders_between(root, name)) for name in sorted(found, key=natural_order)]


def folders_between(root: str, path: str) -> tuple[str, ...]:
    return tuple(path[len(root.rstrip("/")) :].lstrip("/").split("/")[:-1])


def _nearest(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        hint = suggestion(name, os.listdir(folder or "."))
    except (OSError, ValueError):
        hint = ""
    return hint if hint.startswith("Did") else "Check the path."


def _walk(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in above:  # A link back to a folder that is being listed.
        return
    try:
        names = os.listdir(folder)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}. Make the folder readable.") from error
    check_plain_folder(folder, names)
    for name in names:
        if not is_side_file(name):
            path = os.path.join(folder, name)
            yield from _walk(path, above | {real}) if os.path.isdir(path) else [path]


def glob_root(pattern: str) -> str:
    """The folder before the first wildcard, with its closing slash."""
    return pattern[: re.split(r"[*?\[]", pattern)[0].rfind("/") + 1]


def hidden_from_glob(pattern: str, path: str) -> bool:
    """Whether a wildcard, and not the user, led to a side file or through a side folder."""
    spelled = [name for name in pattern.split("/") if is_side_file(name)]
    names = path[len(glob_root(pattern)) :].split("/")
    return any(
        is_side_file(name) and not any(fnmatch.fnmatchcase(name, own) for own in spelled) for name in names
    )


def _matches(pattern: str) -> set[str]:
    found: set[str] = set()
    for path in glob.iglob(pattern, recursive=True):
        if not hidden_from_glob(pattern, path):
            found.update(_walk(path) if os.path.isdir(path) else [path])
    return found
