"""The container of models and checkpoints: a zip of one JSON document and `.npy` arrays, with a checksum."""

import contextlib
import functools
import hashlib
import io
import json
import os
import shutil
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO, Any, TypeGuard

import numpy as np
from numpy.typing import NDArray

from fastsgd._version import __version__
from fastsgd.core.errors import FastSGDError, ModelFileError, SettingError
from fastsgd.core.resources import PathLike
from fastsgd.core.scratch import atomic_output, writing
from fastsgd.model import stored
from fastsgd.model.stored import StoredArray, private_copy

_DOCUMENT = "fastsgd.json"
_SEAL = b"sha256:"
_DIGEST_LENGTH = 64
Arrays = Mapping[str, NDArray[Any]]
File = PathLike | IO[bytes]


def _name_of(file: File) -> str:
    if isinstance(file, str | os.PathLike):
        return os.fspath(file)
    return name if isinstance(name := getattr(file, "name", None), str) else "The file object"


def _is_path(file: File, method: str) -> TypeGuard[PathLike]:
    if isinstance(file, str | os.PathLike):
        return True
    if isinstance(file, io.TextIOBase):
        raise SettingError(f'{_name_of(file)} is open for text. Open it with "{method[0]}b".')
    if not hasattr(file, method):
        hint = " Wrap a file's bytes in io.BytesIO." if isinstance(file, bytes) else ""
        raise SettingError(f"Give a path or a binary file object, not {type(file).__name__}.{hint}")
    return False


@contextlib.contextmanager
def _output(file: Any) -> Iterator[IO[bytes]]:
    """A file that can be read back for its checksum, which a caller's own may not be."""
    if _is_path(file, "write"):
        with atomic_output(file) as output:
            yield output
        return
    yield (buffer := io.BytesIO())
    with writing(_name_of(file)):
        left = buffer.getbuffer()
        while left:  # An unbuffered file may take only a part.
            left = left[file.write(left) or len(left) :]


def _input(file: Any) -> IO[bytes]:
    return open(file, "rb") if _is_path(file, "read") else io.BytesIO(file.read())


def _digest(file: IO[bytes]) -> bytes:
    """Of all but the digest itself, which ends the file. It leaves the file there."""
    left, digest = file.seek(0, os.SEEK_END) - _DIGEST_LENGTH, hashlib.sha256()
    file.seek(0)
    while left > 0 and (block := file.read(min(left, 1 << 20))):
        digest.update(block)
        left -= len(block)
    return digest.hexdigest().encode()


def kind_of_archive(path: str) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            return str(json.loads(archive.read(_DOCUMENT))["format"]).removeprefix("fastsgd-")
    except (OSError, zipfile.BadZipFile, zlib.error, LookupError, TypeError, ValueError):
        return None


def stored_bytes(path: PathLike, prefix: str) -> int:
    """What the arrays whose names begin with `prefix` take once read; 0 if the file is no archive."""
    try:
        with zipfile.ZipFile(path) as archive:
            return sum(each.file_size for each in archive.infolist() if each.filename.startswith(prefix))
    except (OSError, zipfile.BadZipFile):
        return 0


@dataclass(frozen=True)
class Archive:
    """One kind of file, and the newest version of it that this release knows."""

    kind: str
    version: int

    def write(self, path: File, document: Mapping[str, Any], arrays: Arrays) -> None:
        head = {"format": f"fastsgd-{self.kind}", "version": self.version, "written_by": __version__}
        with _output(path) as file:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.comment = _SEAL + bytes(_DIGEST_LENGTH)
                # Members opened by name carry a fixed date, so equal models are equal files.
                with archive.open(_DOCUMENT, "w") as member:
                    member.write(json.dumps({**head, **document}, indent=1, allow_nan=False).encode())
                for name, array in arrays.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=array.nbytes > 2**30) as member:
                        if isinstance(array, StoredArray):
                            with array.open() as source:
                                shutil.copyfileobj(source, member)
                        else:
                            np.lib.format.write_array(member, array, allow_pickle=False)
            digest = _digest(file)
            file.seek(-_DIGEST_LENGTH, os.SEEK_END)
            file.write(digest)

    def read(
        self, path: File, only: tuple[str, ...] = ("",), later: tuple[str, ...] = ()
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The document, and the arrays whose names begin with one of `only`.

        Large ones whose names begin with one of `later` come as a `StoredArray`.
        """
        name = _name_of(path)
        try:
            file = _input(path)
        except OSError as error:
            reason = error.strerror or f"it cannot be read ({error})"
            raise ModelFileError(f"{name}: {reason}. Give the path of a {self.kind} file.") from error
        try:
            with file, zipfile.ZipFile(file) as archive:
                sealed = archive.comment.startswith(_SEAL)
                if sealed and _digest(file) != file.read():
                    raise self.damaged(path, "its checksum does not match")
                document = json.loads(archive.read(_DOCUMENT))
                self._check_kind(name, document)
                if not sealed:
                    raise self.damaged(path, "its checksum is missing")
                arrays: dict[str, Any] = {}
                copy = functools.cache(lambda: private_copy(file))
                for member in archive.namelist():
                    if member.startswith(later) and archive.getinfo(member).file_size > stored.LARGE:
                        arrays[member.removesuffix(".npy")] = StoredArray(copy(), member)
                    elif member.endswith(".npy") and member.startswith(only):
                        with archive.open(member) as stream:
                            arrays[member.removesuffix(".npy")] = np.lib.format.read_array(
                                stream, allow_pickle=False
                            )
                return document, arrays
        except (
            OSError,
            EOFError,
            KeyError,
            TypeError,
            ValueError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise ModelFileError(
                f"{name} is not a fastsgd {self.kind}, or is truncated or damaged ({error}). "
                "Check the path, or copy the file again."
            ) from error

    @contextlib.contextmanager
    def unpacking(self, path: File) -> Iterator[None]:
        """Blame the file for what goes wrong in making sense of its contents."""
        try:
            yield
        except FastSGDError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise self.damaged(path, f"its contents do not fit together ({error})") from error

    def damaged(self, path: File, reason: str) -> ModelFileError:
        return ModelFileError(f"{_name_of(path)} is damaged: {reason}. Copy the file again, or train again.")

    def _check_kind(self, name: str, document: Mapping[str, Any]) -> None:
        if document["format"] != f"fastsgd-{self.kind}":
            raise ModelFileError(
                f"{name} is a {str(document['format']).replace('-', ' ')}, not a {self.kind}."
            )
        if document["version"] > self.version:
            raise ModelFileError(
                f"{name} has {self.kind} format version {document['version']}, from fastsgd "
                f"{document.get('written_by')}. This is fastsgd {__version__}, which reads up to version "
                f"{self.version}; upgrade it to open the newer file."
            )
