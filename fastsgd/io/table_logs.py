"""Refusing files that would be read behind the log of a table, which alone says which of them are current."""

import contextlib
import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple
from urllib.parse import unquote

from fastsgd.core.errors import DataError, FastSGDError
from fastsgd.io.folders import Folders
from fastsgd.io.remote.urls import public_name

_COMMIT = re.compile(r"_(committed|started)_.+")
_UNREADABLE = (OSError, FastSGDError, ValueError, LookupError, TypeError, AttributeError)


class Kind(NamedTuple):
    title: str
    remedy: str


DELTA = Kind("a Delta table", "Give the table's own folder, which is read by its log.")
HUDI = Kind("a Hudi table", "Open it with its own library, and pass its Arrow batches.")
ICEBERG = Kind("an Iceberg table", HUDI.remedy)
STREAM = Kind("the output of a Spark stream (see _spark_metadata)", "Export it with Spark.")
COMMITS = Kind("the output of Spark jobs (see _committed_*)", "Export it with Spark, or vacuum it.")
_LOG_FOLDERS = {"_delta_log": DELTA, ".hoodie": HUDI, "_spark_metadata": STREAM}


class _Log(NamedTuple):
    kind: Kind
    root: str
    is_current: Callable[[str], bool] = lambda name: False  # whether it is known to list a file


def _is_iceberg(folders: Folders, root: str) -> bool:
    with contextlib.suppress(OSError, FastSGDError):
        names = folders.children(f"{root}metadata/") if folders.has_folder(root, "metadata") else ()
        return any(re.search(r"\.metadata\.json(\.gz)?$|^version-hint\.text$", name) for name in names)
    return False


def check_logs(folders: Folders, names: dict[str, str]) -> None:
    """Refuse files that a table's log may have replaced. `names` has each path, with its name for messages."""
    by_folder: dict[str, list[str]] = {}
    for path in names:
        by_folder.setdefault(_folder_of(path), []).append(path)
    above = {folder: list(_ancestors(folders, folders.resolve(folder))) for folder in by_folder}
    logs: dict[str, _Log | None] = {}
    roots = {root for chain in above.values() for root in chain}
    folders.for_each(lambda root: logs.update({root: _own_log(folders, root, roots)}), roots)
    for folder, paths in by_folder.items():
        log = next(filter(None, map(logs.get, above[folder])), None)
        if log is None and above[folder]:
            log = _commit_log(folders, above[folder][0])
        for path in paths:
            if log is not None and not log.is_current(path[len(folder) :]):
                raise DataError(_explain(log, path, names[path]))


def _folder_of(path: str) -> str:
    place = path.partition("?")[0] if "://" in path else path
    return place[: place.rfind("/") + 1]


def _ancestors(folders: Folders, folder: str) -> Iterator[str]:
    """The folder and those above it, up to its bucket or host."""
    while folder and not folder.endswith("://"):
        yield folder
        folder = _folder_of(folder[:-1])
    if not (folder or folders.local) and folders.is_listed(""):
        yield ""


def _own_log(folders: Folders, root: str, entered: set[str]) -> _Log | None:
    for name, kind in _LOG_FOLDERS.items():
        if folders.has_folder(root, name):
            listed = _streamed(folders, f"{root}{name}/") if kind is STREAM else frozenset()
            return _Log(kind, root, listed.__contains__)
    is_entered = not entered.isdisjoint((f"{root}data/", f"{root}metadata/"))
    return _Log(ICEBERG, root) if is_entered and _is_iceberg(folders, root) else None


def _records(folders: Folders, paths: Iterable[str]) -> Iterator[dict]:
    for file in map(folders.file, paths):
        yield from (json.loads(line) for line in file.head(file.size).splitlines() if line.startswith(b"{"))


def _streamed(folders: Folders, log: str) -> frozenset[str]:
    """A compacted batch of the log repeats all those before it."""
    with contextlib.suppress(*_UNREADABLE):
        names = [name for name in folders.children(log) if re.fullmatch(r"\d+(\.compact)?", name)]
        names.sort(key=lambda name: int(name.partition(".")[0]))
        first = max((at for at, name in enumerate(names) if name.endswith(".compact")), default=0)
        records = _records(folders, [log + name for name in names[first:]])
        actions = {unquote(record["path"]).rpartition("/")[2]: record.get("action") for record in records}
        return frozenset(name for name, action in actions.items() if action == "add")
    return frozenset()


def _commit_log(folders: Folders, folder: str) -> _Log | None:
    """A job's markers are vacuumed in time, so a file of a job that has none left is current."""
    markers, added, removed = [], set(), set()
    with contextlib.suppress(*_UNREADABLE):
        markers = [name for name in folders.children(folder) if _COMMIT.fullmatch(name)]
        for record in _records(
            folders, [folder + name for name in markers if name.startswith("_committed_")]
        ):
            added.update(record.get("added", ()))
            removed.update(record.get("removed", ()))

    def is_current(name: str) -> bool:
        job = re.search(r"-tid-(\d+)-", name)
        return name not in removed and (name in added or bool(job and f"_started_{job[1]}" not in markers))

    return _Log(COMMITS, folder, is_current) if markers else None


def _explain(log: _Log, path: str, name: str) -> str:
    below = path[len(log.root) :]
    root = name.removesuffix(below) if path.startswith(log.root) and name.endswith(below) else log.root
    return (
        f"{name} lies in {public_name(root.rstrip('/') or root or '.')}, which is {log.kind.title}, whose files "
        f"include deleted rows, or replaced or unfinished ones. {log.kind.remedy} To read files as they are, "
        "list them one by one."
    )
