"""The data files that a URL, or a path on a given file system, stands for."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.fs

from fastsgd.errors import DataError, option
from fastsgd.sources import discover
from fastsgd.sources.files import File
from fastsgd.sources.remote.file import REQUESTS_IN_FLIGHT, RemoteFile, in_flight
from fastsgd.sources.remote.stores import Stamp, Store, store_of, unwrapped
from fastsgd.sources.remote.urls import Url, parse_url, public_name, scrubbed


def find_files(source: str, filesystem: Any = None) -> Sequence[File]:
    """By the rules for local files: folders and globs, natural order, and no side files."""
    url, name = parse_url(source), public_name(source)
    if filesystem is None and url is not None:
        filesystem, path = _connect(url)
    else:
        path = _path_on(unwrapped(filesystem), source, url)
    if type(filesystem) is pa.fs.LocalFileSystem:
        return discover.find_files(path)
    search = _Search(store_of(filesystem, url), name)
    path, is_folder = path.rstrip("/") or path, None
    try:
        is_folder = search.store.retrying(name, lambda: search.store.is_folder(path))
    except FileNotFoundError:
        if not discover.is_glob(path):
            raise DataError(f"{name}: no such file or folder. Check the path.") from None
    if is_folder is None:
        root, shown = discover.glob_root(path), discover.glob_root(name)
        found = set(search.matches(root, path[len(root) :].split("/")))
    elif is_folder:
        root, shown = _inside(path), _inside(name)
        found = set(search.walk(root))
    else:
        return remote_files(search.store, {path: name})
    if not found:
        raise DataError(f"There is no data file at {name}. Check the path.")
    names = {path: shown + path[len(root) :] for path in sorted(found, key=discover.natural_order)}
    return remote_files(search.store, names, root)


def remote_files(store: Store, names: dict[str, str], root: str | None = None) -> list[RemoteFile]:
    """The objects at these paths as they are now, each under its name for messages."""
    stamps: dict[str, Stamp] = {}

    def look(path: str) -> None:
        try:
            stamps[path] = store.retrying(names[path], lambda: store.stamp(path))
        except FileNotFoundError:
            raise DataError(f"{names[path]}: no such file. Check the path.") from None

    in_flight(look, names, max(1, min(len(names), REQUESTS_IN_FLIGHT)))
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


@dataclass(frozen=True)
class _Search:
    """Lists a folder at a time, so that a glob never lists what it cannot match. Folders end in a slash."""

    store: Store
    name: str

    def _children(self, folder: str) -> dict[str, bool]:
        try:
            return self.store.retrying(self.name, lambda: self.store.children(folder.rstrip("/") or folder))
        except FileNotFoundError:
            return {}

    def walk(self, folder: str) -> Iterator[str]:
        children = self._children(folder)
        discover.check_plain_folder(public_name(folder), list(children))
        for name, is_folder in children.items():
            if not discover.is_side_file(name):
                yield from self.walk(f"{folder}{name}/") if is_folder else [folder + name]

    def matches(self, folder: str, patterns: list[str]) -> Iterator[str]:
        if patterns in ([], ["**"]):
            yield from self.walk(folder)
            return
        pattern, *rest = patterns
        if pattern == "**":
            yield from self.matches(folder, rest)
        for name, is_folder in self._children(folder).items():
            if fnmatch.fnmatchcase(name, pattern) and discover.is_side_file(name) <= discover.is_side_file(
                pattern
            ):
                if is_folder:
                    yield from self.matches(f"{folder}{name}/", patterns if pattern == "**" else rest)
                elif not rest:
                    yield folder + name
