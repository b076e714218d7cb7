"""The one text file in a zip archive."""

import contextlib
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from fastsgd.core.errors import DataError
from fastsgd.io.files import File
from fastsgd.io.folders import is_side_file

SIGNATURE = b"PK\x03\x04"
_OTHER_FORMATS = (".json", ".npy", ".xml")  # Model files, .npz files and spreadsheets are zip archives too.


def only_member(file: File) -> str | None:
    """The name of the archive's data file, if it has exactly one."""
    with file.reading(), file.open() as raw, _opened(raw) as archive:
        names = [
            member.filename
            for member in archive.infolist()
            if not (member.is_dir() or any(map(is_side_file, member.filename.removeprefix("./").split("/"))))
        ]
    return names[0] if len(names) == 1 and not names[0].endswith(_OTHER_FORMATS) else None


@contextlib.contextmanager
def open_member(name: str, raw: Any, member: str) -> Iterator[Any]:
    with _opened(raw) as archive:
        try:
            stream = archive.open(member)
        except RuntimeError as error:
            why = (
                "uses a rare compression method" if isinstance(error, NotImplementedError) else "is encrypted"
            )
            raise DataError(f"{name} is a zip archive that {why}. Unzip it first.") from error
        with stream:
            yield stream


@contextlib.contextmanager
def _opened(raw: Any) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(raw) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise OSError(f"the zip archive is not whole ({error})") from error
