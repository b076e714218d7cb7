"""The three things asked of a remote file system, with bounded retries: list, describe and read."""

import functools
import os
import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.fs

from fastsgd.core.errors import FastSGDError, SettingError, StorageError, option
from fastsgd.io.remote.urls import Url, scrubbed, secrets_among

T = TypeVar("T")

ATTEMPTS = 6
FIRST_PAUSE_SECONDS = 0.25  # It doubles after each failure.
_DENIED = re.compile(
    r"ACCESS_DENIED|AccessDenied|Forbidden|Unauthorized|status 40[13]\b|INVALID_ACCESS_KEY|InvalidAccessKey"
    r"|SIGNATURE_DOES_NOT_MATCH|SignatureDoesNotMatch|ExpiredToken"
)
_VERSION_FIELD = re.compile("etag|generation|versionid|mtime|last[-_]?modified|created|ino", re.IGNORECASE)


class Stamp(NamedTuple):
    """What tells one version of an object from another."""

    size: int
    version: str


def _real_error(error: BaseException) -> BaseException:
    """fsspec's HTTP file system reports every failure as a missing file, caused by the real one."""
    cause = error.__cause__ if isinstance(error, FileNotFoundError) else None
    from_http = isinstance(cause, TimeoutError) or type(cause).__module__.startswith("aiohttp")
    return cause if cause is not None and from_http else error


def _may_pass(error: BaseException) -> bool:
    """Whether it is a failure of input or output, and not a mistake that would only be made again."""
    if isinstance(status := getattr(error, "status", None), int) and 400 <= status < 500:
        return status in (408, 429)
    mistakes = TypeError, ValueError, LookupError, AttributeError, NameError, ImportError, NotImplementedError
    return isinstance(error, OSError) or not isinstance(error, (*mistakes, AssertionError, ArithmeticError))


class ObjectStore:
    """A missing object is a `FileNotFoundError`; any other failure a `StorageError` without secrets."""

    def __init__(self, filesystem: Any, secrets: list[str]) -> None:
        self._filesystem, self._secrets = filesystem, secrets
        # Opening an object costs a request, so the handles of the last few are kept.
        self._opened = functools.lru_cache(maxsize=16)(lambda path: filesystem.open_input_file(path))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._filesystem, self._secrets)

    def is_folder(self, path: str) -> bool:
        kind = self._filesystem.get_file_info(path).type
        if kind == pa.fs.FileType.NotFound:
            raise FileNotFoundError(path)
        return kind == pa.fs.FileType.Directory

    def children(self, folder: str) -> dict[str, bool]:
        """The names in a folder, each with whether it is a folder."""
        found = self._filesystem.get_file_info(pa.fs.FileSelector(folder))
        return {info.base_name: info.type == pa.fs.FileType.Directory for info in found}

    def stamp(self, path: str) -> Stamp:
        """Asks the store each time. Its times are in whole seconds; its tags change with every write."""
        with self._filesystem.open_input_file(path) as stream:
            size, version = stream.size(), _version(stream.metadata())
        return Stamp(size, version or str(self._filesystem.get_file_info(path).mtime_ns))

    def read(self, path: str, offset: int, size: int) -> bytes:
        try:
            return self._opened(path).read_at(size, offset)
        except OSError:
            self._opened.cache_clear()
            raise

    def retrying(self, name: str, action: Callable[[], T]) -> T:
        attempt = 0
        while True:
            attempt += 1
            try:
                return action()
            except (FastSGDError, MemoryError):
                raise
            except Exception as caught:  # Each of fsspec's clients has errors of its own.
                error = _real_error(caught)
                reason = scrubbed(str(error) or type(error).__name__, self._all_secrets()).strip().rstrip(".")
                status = getattr(error, "status", None)
                if isinstance(error, FileNotFoundError | NotADirectoryError) or status in (404, 410):
                    failure: OSError = FileNotFoundError(name)
                elif isinstance(error, PermissionError) or status in (401, 403) or _DENIED.search(reason):
                    remedy = "Check the credentials, and that they allow reading it."
                    failure = StorageError(f"Access to {name} is denied: {reason}. {remedy}")
                elif not _may_pass(error):
                    remedy = "Check the path, and the file system's options."
                    failure = StorageError(f"Cannot read {name}: {type(error).__name__}: {reason}. {remedy}")
                elif attempt == ATTEMPTS:
                    remedy = "Check the connection and the store, and run again."
                    failure = StorageError(f"Cannot read {name} after {attempt} attempts: {reason}. {remedy}")
                else:
                    time.sleep(FIRST_PAUSE_SECONDS * 2 ** (attempt - 1))
                    continue
            raise failure  # Outside the handler, so that no traceback shows the original message.

    def _all_secrets(self) -> list[str]:
        ambient = [item for item in os.environ.items() if item[0].startswith(("AWS_", "AZURE_", "HF_"))]
        return [*self._secrets, *secrets_among(ambient)]


class FsspecStore(ObjectStore):
    """pyarrow's `FSSpecHandler` drops the ETag, and reports a failed request as a missing file."""

    def is_folder(self, path: str) -> bool:
        self._filesystem.invalidate_cache(path)
        return self._filesystem.info(path)["type"] == "directory"

    def children(self, folder: str) -> dict[str, bool]:
        self._filesystem.invalidate_cache(folder)
        found = {
            entry["name"].rstrip("/"): entry["type"] for entry in self._filesystem.ls(folder, detail=True)
        }
        found.pop(folder.rstrip("/"), None)  # Some stores list a folder's own marker.
        return {path.rpartition("/")[2]: kind == "directory" for path, kind in found.items()}

    def stamp(self, path: str) -> Stamp:
        self._filesystem.invalidate_cache(path)
        info = self._filesystem.info(path)
        if info.get("size") is None:
            raise StorageError(
                "The file system tells no file's size, so it cannot be read in ranges. Copy the data."
            )
        return Stamp(int(info["size"]), _version(info))

    def read(self, path: str, offset: int, size: int) -> bytes:
        return self._filesystem.cat_file(path, start=offset, end=offset + size)


def _version(details: dict[str, Any]) -> str:
    return ",".join(f"{key}={details[key]!s}" for key in sorted(details) if _VERSION_FIELD.fullmatch(key))


def store_of(filesystem: Any, url: Url | None = None) -> ObjectStore:
    secrets = url.secrets() if url else []
    filesystem = unwrapped(filesystem)
    if isinstance(filesystem, pa.fs.FileSystem):
        return ObjectStore(filesystem, secrets + _secrets_of(filesystem))
    if all(hasattr(filesystem, method) for method in ("cat_file", "info", "ls", "invalidate_cache")):
        return FsspecStore(
            filesystem, secrets + secrets_among(getattr(filesystem, "storage_options", {}).items())
        )
    raise SettingError(
        f"{option('filesystem')} takes a pyarrow or fsspec file system, not a {type(filesystem).__name__}."
    )


def unwrapped(filesystem: Any) -> Any:
    """The fsspec file system within a pyarrow one, whose files would each add a cache of their own."""
    handler = getattr(filesystem, "handler", None)
    return handler.fs if isinstance(handler, pa.fs.FSSpecHandler) else filesystem


def _secrets_of(filesystem: Any) -> list[str]:
    if isinstance(filesystem, pa.fs.SubTreeFileSystem):
        return _secrets_of(filesystem.base_fs)
    # pyarrow shows a file system's options only to pickle.
    return secrets_among(enumerate(filesystem.__reduce__()[1]))
