"""The data files that a path, a folder or a glob stands for."""

import dataclasses
import fnmatch
import os
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, TypeVar

from fastsgd.core.errors import DataError, FastSGDError, quoted, suggestion
from fastsgd.io.delta.log import LOG, read_log
from fastsgd.io.files import File
from fastsgd.io.folders import Folders, is_side_file
from fastsgd.io.remote.urls import public_name
from fastsgd.io.table_logs import check_logs

F = TypeVar("F", bound=File)
NONE_FOUND = (
    'Check the path. Names that start with "." or "_", or mark an unfinished file, must be spelled out.'
)
_TRAIN = re.compile(r"(split=)?train(ing)?(?![a-z])", re.IGNORECASE)
_TEST = re.compile(r"(split=)?(test(ing)?|val(id(ation)?)?|dev|eval)(?![a-z])", re.IGNORECASE)
_SHARD = re.compile(r"(?P<stem>.*?)(?P<number>\d+)-of-(?P<total>\d+)")


def is_glob(path: str) -> bool:
    return any(mark in path for mark in "*?[")


def natural_order(path: str) -> tuple[list[list[int | str]], str]:
    """A sort key that puts part-2 before part-10."""
    split = [re.split(r"([0-9]+)", name) for name in path.split("/")]
    return [[int(text) if at % 2 else text for at, text in enumerate(pieces)] for pieces in split], path


def _find_mixture(names: Collection[str]) -> str | None:
    """Say what a folder holds, if its files would give some rows twice, or give test rows to training."""
    if "dataset_info.json" in names and any(re.fullmatch(r"cache-\w+\.arrow", name) for name in names):
        return "a Hugging Face data set together with cached transforms of it (cache-*.arrow)"
    names = sorted(name for name in names if not is_side_file(name))
    train, test = (next(filter(split.match, names), None) for split in (_TRAIN, _TEST))
    if train and test:
        return f"both {train} and {test}, which look like splits to keep apart (* would read both)"
    firsts: dict[tuple[str, str], re.Match[str]] = {}
    for shard in filter(None, map(_SHARD.match, names)):
        if (first := firsts.setdefault((shard["stem"], shard["number"]), shard))["total"] != shard["total"]:
            return f"both {first.string} and {shard.string}, which look like the same rows saved twice"
    return None


def find_files(source: str | os.PathLike[str]) -> list[File]:
    """A file itself, or the data files under a folder or matching a glob, in natural order."""
    path = os.path.expanduser(os.fsdecode(source))
    root, walk = path, FolderWalk(Folders())
    if os.path.isdir(path):
        found = list(walk.files(os.path.join(path, "")))
        if not found:
            raise DataError(f"The folder {path} holds no data files. {NONE_FOUND}")
    elif os.path.lexists(path):
        found = [path]
    elif is_glob(path):
        found, root = list(walk.glob(path)), glob_root(path)
        if not found:
            raise DataError(f"No data file matches {public_name(path)}. {NONE_FOUND}")
    else:
        raise DataError(f"{public_name(path) or quoted(path)}: no such file or folder. {_nearest(path)}")
    for name in found:
        if os.path.exists(name) and not os.path.isfile(name):
            raise DataError(f"{name} is a pipe or a device, not a regular file. Save its data to a file.")
    files = {name: File.local(name, folders_between(root, name)) for name in walk.ordered(found)}
    return [files[path]] if found == [path] else walk.logged(files)


def folders_between(root: str, path: str) -> tuple[str, ...]:
    return tuple(path[len(root.rstrip("/")) :].lstrip("/").split("/")[:-1])


def _nearest(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        hint = suggestion(name, os.listdir(folder or "."))
    except (OSError, ValueError):
        hint = ""
    return hint if hint.startswith("Did") else "Check the path."


def glob_root(pattern: str) -> str:
    """The folder before the first wildcard, with its closing slash."""
    return pattern[: re.split(r"[*?\[]", pattern)[0].rfind("/") + 1]


class FolderWalk:
    """Lists a folder at a time, so that a glob never lists what it cannot match."""

    def __init__(self, folders: Folders) -> None:
        self._folders = folders
        self._entries: dict[str, Any] = {}  # the files of Delta tables
        self._places: dict[str, tuple[str, int]] = {}  # for each of those, its table and its turn

    def ordered(self, paths: Iterable[str]) -> list[str]:
        """In natural order, but a Delta table's files in the order of its log."""

        def key(path: str) -> Any:
            name, turn = self._places.get(path, (path, 0))
            return natural_order(name), turn

        return sorted(paths, key=key)

    def logged(self, files: dict[str, F]) -> list[F]:
        """The files found, each with what a table's log says of it. Going behind a log is refused."""
        plain = {path: file.name for path, file in files.items() if path not in self._entries}
        check_logs(self._folders, plain)
        return [
            file if path in plain else dataclasses.replace(file, entry=self._entries[path])
            for path, file in files.items()
        ]

    def files(self, folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
        if (real := self._folders.resolve(folder)) in above:  # A link back to a folder that is being listed.
            return
        shown = public_name(folder.rstrip("/") or folder or ".")
        try:
            children = self._folders.children(folder)
        except FastSGDError:
            raise
        except OSError as error:
            raise DataError(f"Cannot list {shown}: {error.strerror}. Make the folder readable.") from error
        if LOG in children:
            entries = read_log(self._folders, folder)
            self._entries |= entries
            self._places |= {path: (folder, turn) for turn, path in enumerate(entries)}
            yield from entries
            return
        if mixture := _find_mixture(children):
            raise DataError(f"{shown} holds {mixture}. Choose the files to read with a glob.")
        for name, is_folder in children.items():
            if not is_side_file(name, is_folder=is_folder):
                yield from self.files(f"{folder}{name}/", above | {real}) if is_folder else [folder + name]

    def glob(self, pattern: str) -> set[str]:
        """The files that match, and those under the folders that do. Side files only if spelled out."""
        root = glob_root(pattern)
        return set(self._matches(root, pattern[len(root) :].split("/")))

    def _matches(
        self, folder: str, patterns: list[str], above: frozenset[str] = frozenset()
    ) -> Iterator[str]:
        if not any(patterns):
            yield from self.files(folder)
            return
        pattern, *rest = patterns
        if pattern in ("", ".", ".."):
            yield from self._matches(f"{folder}{pattern}/", rest)
            return
        if (real := self._folders.resolve(folder)) in above:
            return
        try:
            children = self._folders.children(folder)
        except FastSGDError:
            raise
        except OSError:  # As in a shell, nothing matches in a folder that is missing or unreadable.
            return
        if pattern == "**":
            yield from self._matches(folder, rest)
            if not any(rest):
                return
        for name, is_folder in children.items():
            if not fnmatch.fnmatchcase(name, pattern) or is_side_file(name, pattern, is_folder):
                continue
            if is_folder and pattern == "**":
                yield from self._matches(f"{folder}{name}/", patterns, above | {real})
            elif is_folder:
                yield from self._matches(f"{folder}{name}/", rest)
            elif not rest:
                yield folder + name
