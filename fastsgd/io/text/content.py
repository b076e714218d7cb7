"""The text in a file or a pipe: decompressed, as UTF-8, and without its byte order mark."""

import bz2
import codecs
import contextlib
import io
import lzma
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from fastsgd.core.errors import DataError, option, warn
from fastsgd.io.files import File
from fastsgd.io.text.archive import open_member
from fastsgd.io.text.encoding import wide_encoding

_CODECS = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "xz": rb"\xfd7zXZ\x00",
    "lz4": rb"\x04\x22\x4d\x18",
}
_DECOMPRESSORS: dict[str, Callable[[], Any]] = {"bz2": bz2.BZ2Decompressor, "xz": lzma.LZMADecompressor}


def compression(head: bytes) -> str | None:
    return next((codec for codec, signature in _CODECS.items() if re.match(signature, head)), None)


def fill(stream: Any, into: memoryview) -> int:
    """Read until `into` is full or the stream ends, and give the count."""
    filled = 0
    while filled < len(into) and (count := stream.readinto(into[filled:])):
        filled += count
    return filled


class _Lookahead(io.RawIOBase):
    """A stream whose next bytes can be seen without spending them."""

    def __init__(self, stream: Any) -> None:
        self._stream, self._ahead = stream, bytearray()

    def readable(self) -> bool:
        return True

    def look(self, start: int, size: int) -> bytes:
        more = memoryview(bytearray(max(0, start + size - len(self._ahead))))
        self._ahead += more[: fill(self._stream, more)]
        return bytes(self._ahead[start : start + size])

    def readinto(self, into: Any) -> int:
        if not self._ahead:
            return int(self._stream.readinto(into))
        count = min(len(into), len(self._ahead))
        memoryview(into).cast("B")[:count] = self._ahead[:count]
        del self._ahead[:count]
        return count


class _Preview(io.RawIOBase):
    """Reads a stream through its lookahead."""

    def __init__(self, stream: _Lookahead) -> None:
        self._stream, self._at = stream, 0

    def readinto(self, into: Any) -> int:
        seen = self._stream.look(self._at, len(into))
        into[: len(seen)] = seen
        self._at += len(seen)
        return len(seen)


class _Pipe(io.RawIOBase):
    """One system call a read. A signal between the calls of a buffered read would wait for the producer."""

    def __init__(self, stream: Any) -> None:
        self._read = getattr(stream, "readinto1", stream.readinto)

    def readinto(self, into: Any) -> int:
        return int(self._read(into))


class _Members(io.RawIOBase):
    """bzip2 or xz. `bz2.open` and `lzma.open` ignore a damaged member and all after it.

    pyarrow has no xz, and its bzip2 fails on an empty member.
    """

    def __init__(self, stream: Any, decompressor: Callable[[], Any]) -> None:
        self._stream, self._decompressor, self._member = stream, decompressor, decompressor()

    def readinto(self, into: Any) -> int:
        text = b""
        while not text:
            packed = b""
            if self._member.eof:
                # Zero bytes may pad a member of xz.
                packed = self._member.unused_data.lstrip(b"\0")
                while not packed:
                    if not (packed := self._stream.read(65_536)):
                        return 0
                    packed = packed.lstrip(b"\0")
                self._member = self._decompressor()
            elif self._member.needs_input and not (packed := self._stream.read(65_536)):
                raise OSError("Truncated compressed stream")
            text = self._member.decompress(packed, len(into))
        into[: len(text)] = text
        return len(text)


def _decoded(raw: Any, encoding: str | None) -> _Lookahead:
    stream = _Lookahead(raw)
    if codec := compression(stream.look(0, 10)):
        packed = pa.PythonFile(stream, "r")
        own = _DECOMPRESSORS.get(codec)
        stream = _Lookahead(_Members(packed, own) if own else pa.CompressedInputStream(packed, codec))
    head = stream.look(0, 2048)
    # Wide text shows itself, and one option often has to serve files from several places.
    encoding = wide_encoding(head) or (None if head.startswith(codecs.BOM_UTF8) else encoding)
    if encoding not in (None, "utf-8"):
        stream = _Lookahead(pa.transcoding_input_stream(pa.PythonFile(stream, "r"), encoding, "utf-8"))
    while stream.look(0, 3) == codecs.BOM_UTF8:
        stream.read(3)
    return stream


class Content(ABC):
    name: str
    encoding: str | None  # as the user gave it
    once = False
    file: File | None = None
    _warned: set[str]

    @abstractmethod
    def open(self, peek: bool = False) -> contextlib.AbstractContextManager[Any]:
        """A stream from the start. To `peek` spends nothing, but a pipe then holds all that was read."""

    def check_unchanged(self) -> None:  # noqa: B027
        """Raise if what was just read cannot be trusted."""

    def warn_once(self, topic: str, message: str) -> None:
        """Once for a source, however many files, chunks and epochs give cause."""
        if topic not in self._warned:
            self._warned.add(topic)
            warn(message)

    def head(self, size: int) -> bytes:
        with self.open(peek=True) as stream:
            buffer = memoryview(bytearray(size))
            return bytes(buffer[: fill(stream, buffer)])

    @contextlib.contextmanager
    def _decoding(self) -> Iterator[None]:
        try:
            yield
        except lzma.LZMAError as error:
            raise OSError(error) from error
        except UnicodeError as error:
            # One-byte codecs all call themselves "charmap".
            codec = getattr(error, "encoding", "")
            name = codec if codec.startswith("utf") else self.encoding or codec
            raise DataError(
                f"{self.name} is not valid {name.upper()} text. "
                f"It may be truncated, or in another encoding: name that with {option('encoding')}."
            ) from error


class FileContent(Content):
    """A file's text, or that of the `member` of a zip archive."""

    file: File

    def __init__(self, file: File, encoding: str | None, warned: set[str], member: str | None = None) -> None:
        self.name, self.encoding, self.file = file.name, encoding, file
        self._warned, self._member = warned, member

    @contextlib.contextmanager
    def open(self, peek: bool = False) -> Iterator[Any]:
        with self.file.reading(), self.file.open(sequential=not peek) as raw, self._decoding():
            if self._member is None:
                yield _decoded(raw, self.encoding)
            else:
                with open_member(self.name, raw, self._member) as stream:
                    yield _decoded(stream, self.encoding)

    def check_unchanged(self) -> None:
        self.file.check_unchanged()


class PipedContent(Content):
    once = True

    def __init__(self, pipe: Any, name: str, encoding: str | None) -> None:
        self.name, self.encoding, self._spent, self._warned = name, encoding, False, set()
        with self._reading():
            self._stream = _decoded(_Pipe(pipe), encoding)

    @contextlib.contextmanager
    def open(self, peek: bool = False) -> Iterator[Any]:
        if self._spent:
            raise DataError(f"{self.name} was already read, and cannot be read again. Save it to a file.")
        self._spent = not peek
        with self._reading():
            yield _Preview(self._stream) if peek else self._stream

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            with self._decoding():
                yield
        except (OSError, pa.ArrowException) as error:
            raise DataError(
                f"{self.name} cannot be read: {error}. It may be truncated or damaged."
            ) from error
