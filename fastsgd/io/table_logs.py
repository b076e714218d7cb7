"""Noticing files that are read behind the log of a table, which alone says which of them are current."""

import contextlib
import json
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from fastsgd.core.errors import FastSGDError, warn
from fastsgd.io.folders import Folders
from fastsgd.io.remote.urls import public_name

_MOST_LOG_FILES, _MOST_LOG_BYTES = 30, 2**24  # A longer log is not searched for the files that it lists.
_COMMIT = re.compile(r"_(committed|started)_.+")
_UNREADABLE = (OSError, FastSGDError, ValueError, LookupError, TypeError, AttributeError)


class Kind(NamedTuple):
    title: str
    remedy: str


DELTA = Kind("a Delta table", "Give the table's own folder, which is read by its log.")
HUDI = Kind("a Hudi table", "Open it with its own library, and pass its Arrow batches.")
ICEBERG = Kind("an Iceberg table", HUDI.remedy)
STREAM = Kind("the output of a Spark stream, logged in _spark_metadata", "Export it with Spark.")
COMMITS = Kind("the output of Spark jobs, logged in _committed_*", "Export it with Spark, or vacuum it.")
_LOG_FOLDERS = {"_delta_log": DELTA, ".hoodie": HUDI, "_spark_metadata": STREAM}


class _Log(NamedTuple):
    kind: Kind
    root: str
    current: frozenset[str] = frozenset()  # names of files that it is known to list


def is_iceberg(folders: Folders, root: str) -> bool:
    with contextlib.suppress(OSError, FastSGDError):
        names = folders.children(f"{root}metadata/") if folders.has_folder(root, "metadata") else ()
        return any(re.search(r"\.metadata\.json(\.gz)?$|^version-hint\.text$", name) for name in names)
    return False


class LogCheck:
    """For all the paths of one source: it looks at each folder once, and warns once for each table."""

    def __init__(self) -> None:
        self._logs: dict[str, _Log | None] = {}  # the log that a folder itself holds
        self._commits: dict[str, _Log | None] = {}
        self._icebergs: dict[str, bool] = {}
        self._warned: set[Kind | str] = set()

    def check(self, folders: Folders, names: dict[str, str]) -> None:
        """`names` has each file's path, with its name for messages."""
        by_folder: dict[str, list[str]] = {}
        for path in names:
            by_folder.setdefault(_folder_of(path), []).append(path)
        above = {folder: list(_ancestors(folders, folders.resolve(folder))) for folder in by_folder}
        fresh = {root for roots in above.values() for root in roots} - self._logs.keys()
        folders.each(lambda root: self._logs.update({root: _own_log(folders, root)}), fresh)
        for folder, paths in by_folder.items():
            for log in filter(None, self._logs_over(folders, above[folder], paths[0])):
                # Each partition has commit files of its own.
                topic = log.kind if log.kind is COMMITS else log.root
                stray = next((path for path in paths if path[len(folder) :] not in log.current), None)
                if stray is not None and topic not in self._warned:
                    self._warned.add(topic)
                    warn(_message(log, stray, names[stray]))
                break

    def _logs_over(self, folders: Folders, roots: list[str], path: str) -> Iterator[_Log | None]:
        for child, root in zip(["", *roots], roots, strict=False):
            yield self._logs[root]
            if child == f"{root}data/":
                if root not in self._icebergs:
                    self._icebergs[root] = is_iceberg(folders, root)
                yield _Log(ICEBERG, root) if self._icebergs[root] else None
        if roots:
            if roots[0] not in self._commits:
                self._commits[roots[0]] = _commit_log(folders, roots[0], path)
            yield self._commits[roots[0]]


def _folder_of(path: str) -> str:
    place = path.partition("?")[0] if "://" in path else path
    return place[: place.rfind("/") + 1]


def _ancestors(folders: Folders, folder: str) -> Iterator[str]:
    """The folder and those above it, up to its bucket or host."""
    while folder and not folder.endswith("://"):
        yield folder
        folder = _folder_of(folder[:-1])
    if not (folder or folders.local) and folders.known_children("") is not None:
        yield ""


def _own_log(folders: Folders, root: str) -> _Log | None:
    for name, kind in _LOG_FOLDERS.items():
        if folders.has_folder(root, name):
            return _Log(kind, root, _streamed(folders, f"{root}{name}/") if kind is STREAM else frozenset())
    return None


def _records(folders: Folders, paths: Iterable[str]) -> Iterator[dict]:
    for path in paths:
        lines = folders.file(path).head(_MOST_LOG_BYTES).splitlines()
        yield from (json.loads(line) for line in lines if line.startswith(b"{"))


def _streamed(folders: Folders, log: str) -> frozenset[str]:
    """A compacted batch of the log repeats all those before it."""
    with contextlib.suppress(*_UNREADABLE):
        names = [name for name in folders.children(log) if re.fullmatch(r"\d+(\.compact)?", name)]
        names.sort(key=lambda name: int(name.partition(".")[0]))
        first = max((at for at, name in enumerate(names) if name.endswith(".compact")), default=0)
        records = _records(folders, [log + name for name in names[first:][:_MOST_LOG_FILES]])
        actions = {unquote(each["path"]).rpartition("/")[2]: each.get("action") for each in records}
        return frozenset(name for name, action in actions.items() if action == "add")
    return frozenset()


def _commit_log(folders: Folders, folder: str, path: str) -> _Log | None:
    """Listing a bucket's folder for one file may take minutes, so that is done only for Spark's own."""
    commits: list[str] = []
    with contextlib.suppress(*_UNREADABLE):
        names = folders.known_children(folder)
        if names is None and path.rpartition("/")[2].startswith("part-"):
            names = folders.children(folder)
        commits = [name for name in names or () if _COMMIT.fullmatch(name)]
        done = [folder + name for name in commits if name.startswith("_committed_")]
        if commits and len(done) <= _MOST_LOG_FILES:
            records = list(_records(folders, done))
            added, removed = (
                {n for each in records for n in each.get(key, ())} for key in ("added", "removed")
            )
            return _Log(COMMITS, folder, frozenset(added - removed))
    return _Log(COMMITS, folder) if commits else None


def _message(log: _Log, path: str, name: str) -> str:
    below = path[len(log.root) :]
    root = name.removesuffix(below) if path.startswith(log.root) and name.endswith(below) else log.root
    return (
        f"{name} is read without the log of {public_name(root.rstrip('/') or root or '.')}, which is "
        f"{log.kind.title}. Replaced, deleted or unfinished rows may be among those read. {log.kind.remedy}"
    )
