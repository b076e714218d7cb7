"""The formats that fastsgd reads, and opening a file as one of them."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from fastsgd.errors import DataError, SettingError, listing, option
from fastsgd.sources import sniff
from fastsgd.sources.base import Part
from fastsgd.sources.files import File
from fastsgd.sources.text.encoding import head_as_utf8


class Format(NamedTuple):
    """A format's reader is named, not imported, so that a run loads only the readers it uses."""

    title: str
    module: str
    reader: str
    text: bool = False

    def load(self) -> Callable[..., Part]:
        return getattr(import_module(f"fastsgd.sources.{self.module}"), self.reader)


FORMATS = {
    "npy": Format("a NumPy array", "npy", "NpyPart"),
    "arrow": Format("an Arrow IPC file", "ipc", "IpcPart"),
    "parquet": Format("a Parquet file", "parquet", "ParquetPart"),
    "libsvm": Format("libsvm text", "text.libsvm", "LibsvmPart", text=True),
}


def check_format(format: str | None) -> None:
    if format is not None and (not isinstance(format, str) or format not in FORMATS):
        raise SettingError(f"{option('format', format)} is not known. Choose from {listing(FORMATS)}.")


def open_file(file: File, format: str | None = None) -> Part:
    """A file as a part, in the given format or in the one that its content shows."""
    check_format(format)
    return FORMATS[_find_format(file.name, file.head(sniff.HEAD_BYTES), format)].load()(file)


def _find_format(name: str, head: bytes, given: str | None) -> str:
    text = head_as_utf8(head)
    if not text.strip() and len(head) < sniff.HEAD_BYTES:
        raise DataError(f"{name} is empty. Check the job that wrote it, or leave it out.")
    found = sniff.binary_format(head)
    if found is None and (other := sniff.foreign(head)):
        raise DataError(f"{name} is {other[0]}. {other[1]}")
    is_text = found is None and sniff.is_text(head)
    if is_text and sniff.looks_like_libsvm(text):
        found = "libsvm"
    if given is None:
        if found is None:
            raise DataError(
                f"{name} is {'text' if is_text else 'binary data'} in no format that fastsgd knows. "
                f"If it is one of {listing(FORMATS)}, say which with {option('format')}."
            )
        return found
    if found not in (None, given):
        raise DataError(
            f"{name} is {FORMATS[found].title}, not {FORMATS[given].title}. "
            f"Use {option('format', found)}, or leave the option out."
        )
    if found is None and is_text != FORMATS[given].text:
        raise DataError(
            f"{name} is {'text' if is_text else 'binary data'}, not {FORMATS[given].title}. "
            f"Check the path and {option('format')}."
        )
    return given
