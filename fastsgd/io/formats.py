"""The formats that fastsgd reads, and opening a file as one of them."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from fastsgd.core.errors import DataError, SettingError, listing, option
from fastsgd.io import sniff
from fastsgd.io.base import Part
from fastsgd.io.files import File
from fastsgd.io.packed import unpacked
from fastsgd.io.text import archive
from fastsgd.io.text.content import Content, FileContent, PipedContent, compression
from fastsgd.io.text.dialect import Dialect
from fastsgd.io.text.encoding import wide_encoding


class Format(NamedTuple):
    """A format's reader is named, not imported, so that a run loads only the readers it uses."""

    title: str
    module: str
    reader: str
    text: bool = False

    def load(self) -> Callable[..., Part]:
        return getattr(import_module(f"fastsgd.io.{self.module}"), self.reader)


FORMATS = {
    "npy": Format("a NumPy array", "npy", "NpyPart"),
    "arrow": Format("an Arrow IPC file", "ipc", "IpcPart"),
    "parquet": Format("a Parquet file", "parquet", "ParquetPart"),
    "csv": Format("a table in text", "csv.part", "CsvPart", text=True),
    "jsonl": Format("JSON Lines", "jsonl.part", "JsonLinesPart", text=True),
    "fasttext": Format("fastText's text", "text.fasttext", "FastTextPart", text=True),
    "libsvm": Format("libsvm text", "text.libsvm", "LibsvmPart", text=True),
    "vw": Format("VW text", "text.vw", "VwPart", text=True),
}


def check_format(format: str | None) -> None:
    if format is not None and (not isinstance(format, str) or format not in FORMATS):
        raise SettingError(f"{option('format', format)} is not known. Choose from {listing(FORMATS)}.")


def open_file(file: File, format: str | None = None, dialect: Dialect | None = None) -> Part:
    """A file as a part, in the given format or in the one that its content shows."""
    check_format(format)
    dialect = dialect or Dialect()
    head = file.head(sniff.HEAD_BYTES)
    if found := sniff.binary_format(head):
        return unpacked(FORMATS[agreed_format(file.name, found, format)].load()(file))
    member = archive.only_member(file) if head.startswith(archive.SIGNATURE) else None
    content = FileContent(file, dialect.encoding, dialect.warned, member)
    if not (member or compression(head) or sniff.is_text(head) or wide_encoding(head[:2048])):
        _refuse_foreign(file.name, head)
        if format and not FORMATS[format].text:
            return FORMATS[format].load()(file)  # Old Arrow streams have no signature; the reader can tell.
    return _open_text(content, format, dialect)


def open_stdin(format: str | None = None, dialect: Dialect | None = None) -> Part:
    """Standard input as a part that can be read once. It must be text."""
    check_format(format)
    dialect = dialect or Dialect()
    if sys.stdin is None or sys.stdin.isatty():
        raise DataError("Nothing is piped to standard input. Pipe the data in, or give a file.")
    return _open_text(PipedContent(sys.stdin.buffer, "standard input", dialect.encoding), format, dialect)


def _open_text(content: Content, given: str | None, dialect: Dialect) -> Part:
    name, head = content.name, content.head(sniff.HEAD_BYTES)
    if not head.strip() and len(head) < sniff.HEAD_BYTES:
        raise DataError(f"{name} is empty. Check the job that wrote it, or leave it out.")
    if found := sniff.binary_format(head):
        remedy = "Save it to a file" if content.once else "Decompress it"
        raise DataError(
            f"{name} holds {FORMATS[found].title}, which cannot be read as a stream. {remedy} first."
        )
    if not (dialect.skip_rows and sniff.is_text(head)):
        _refuse_foreign(name, head)
    if not sniff.is_text(head.replace((dialect.delimiter or ",").encode(), b",")):
        raise DataError(
            f"{name} is binary data in no format that fastsgd knows. It reads {listing(FORMATS)}."
        )
    found = "csv" if dialect.delimiter and not given else sniff.text_format(head, dialect.skip_rows or 0)
    if given is None and sniff.is_bare_libsvm(name, head):
        found = "libsvm"
    # Text can pass for another text format, so the user's word holds unless the file plainly denies it.
    if given == "csv":
        plausible = found in ("vw", "fasttext") or dialect.delimiter is not None
    elif given in ("jsonl", "fasttext"):
        plausible = b"{" in head if given == "jsonl" else found not in ("jsonl", "libsvm")
    else:
        mark = {"libsvm": b":", "vw": b"|"}.get(given or "")
        plausible = found == "csv" and mark is not None and (mark in head or b"," not in head)
    return FORMATS[given if given and plausible else agreed_format(name, found, given)].load()(
        content, dialect
    )


def _refuse_foreign(name: str, head: bytes) -> None:
    if other := sniff.foreign(head):
        raise DataError(f"{name} is {other[0]}. {other[1]}")


def agreed_format(name: str, found: str, given: str | None) -> str:
    if given not in (None, found):
        raise DataError(
            f"{name} is {FORMATS[found].title}, not {FORMATS[given].title}. "
            f"Use {option('format', found)}, or leave the option out."
        )
    return found
