"""The data files that a URL, or a path on a given file system, stands for."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.fs

from fastsgd.core.errors import DataError, option
from fastsgd.io import discover
from fastsgd.io.files import File
from fastsgd.io.folders import Folders, T
from fastsgd.io.remote.file import RemoteFile, in_flight
from fastsgd.io.remote.stores import ObjectStore, Stamp, store_of, unwrapped
from fastsgd.io.remote.urls import Url, parse_url, public_name, scrubbed


def find_files(source: str, filesystem: Any = None) -> Sequence[File]:
    """By the rules for local files: folders and globs, natural order, and no side files."""
    url, name = parse_url(source), public_name(source)
    if filesystem is None and url is not None:
        filesystem, path = _connect(url)
    else:
        path = _path_on(unwrapped(filesystem), source, url)
    if type(filesystem) is pa.fs.LocalFileSystem:
        return discover.find_files(path)
    store = store_of(filesystem, url)
    walk = discover.FolderWalk(_StoreFolders(store, name))
    path, is_folder = path.rstrip("/") or path, None
    try:
        is_folder = store.retrying(name, lambda: store.is_folder(path))
    except FileNotFoundError:
        if not discover.is_glob(path):
            raise DataError(f"{name}: no such file or folder. Check the path.") from None
    if is_folder is None:
        root, shown = discover.glob_root(path), discover.glob_root(name)
        found = walk.glob(path)
    elif is_folder:
        root, shown = _inside(path), _inside(name)
        found = set(walk.files(root))
    else:
        return remote_files(store, {path: name})
    if not found:
        raise DataError(f"There is no data file at {name}. {discover.NONE_FOUND}")
    names = {path: shown + path[len(root) :] for path in walk.ordered(found)}
    return walk.logged({file.path: file for file in remote_files(store, names, root)})


def remote_files(store: ObjectStore, names: dict[str, str], root: str | None = None) -> list[RemoteFile]:
    """The objects at these paths as they are now, each under its name for messages."""
    stamps: dict[str, Stamp] = {}

    def look(path: str) -> None:
        try:
            stamps[path] = store.retrying(names[path], lambda: store.stamp(path))
        except FileNotFoundError:
            raise DataError(f"{names[path]}: no such file. Check the path.") from None

    in_flight(look, names)
    return [
        RemoteFile(
            name=name,
            path=path,
            size=stamps[path].size,
            modified=0,
            inode=0,
            folders=() if root is None else discover.folders_between(root, path),
            store=store,
            stamp=stamps[path],
        )
        for path, name in names.items()
    ]


def _inside(folder: str) -> str:
    return folder.rstrip("/") + "/" if folder else ""


def _connect(url: Url) -> tuple[Any, str]:
    """The URL's file system and its path there. Wildcards are kept from pyarrow, which would refuse them."""
    fixed = discover.glob_root(url.place) if discover.is_glob(url.place) else url.place
    try:
        filesystem, path = pa.fs.FileSystem.from_uri(url.at(fixed))
    except (OSError, ValueError, ImportError, pa.ArrowException) as error:
        reason = scrubbed(str(error), url.secrets()).strip().rstrip(".")
    else:
        return filesystem, path if fixed == url.place else _inside(path) + url.place[len(fixed) :]
    raise DataError(f"Cannot open {url!r}: {reason}. Check the URL, or pass a {option('filesystem')}.")


def _path_on(filesystem: Any, source: str, url: Url | None) -> str:
    if hasattr(filesystem, "_strip_protocol"):  # fsspec's documented way to a path of its own
        return filesystem._strip_protocol(source)
    if url is None:
        return source
    return "/" + url.place.partition("/")[2] if url.scheme in ("hdfs://", "viewfs://") else url.place


class _StoreFolders(Folders):
    local = False

    def __init__(self, store: ObjectStore, name: str) -> None:
        self._store, self._name = store, name
        self._listed: dict[str, dict[str, bool]] = {}

    def children(self, folder: str) -> dict[str, bool]:
        if folder not in self._listed:
            store, path = self._store, folder.rstrip("/") or folder
            try:
                self._listed[folder] = store.retrying(self._name, lambda: store.children(path))
            except FileNotFoundError:
                return {}
        return self._listed[folder]

    def is_listed(self, folder: str) -> bool:
        return folder in self._listed

    def has_folder(self, folder: str, name: str) -> bool:
        if folder in self._listed:
            return self._listed[folder].get(name, False)
        try:
            return self._store.is_folder(folder + name)
        except Exception:  # Credentials often reach no further than the data. Each client has its own errors.
            return False

    def resolve(self, folder: str) -> str:
        return folder

    def file(self, path: str) -> File:
        return remote_files(self._store, {path: public_name(path)})[0]

    def for_each(self, action: Callable[[T], object], items: Iterable[T]) -> None:
        in_flight(action, items)
