"""Finding a text's encoding, and reading it as UTF-8."""

import codecs
import io
from typing import Any

from fastsgd.errors import DataError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by the byte order mark or by the zeros that ASCII leaves in every other byte."""
    for mark, name in _MARKS:
        if head.startswith(mark):
            return name
    pairs = min(len(head), 2048) // 2
    even, odd = (head[start : 2 * pairs : 2].count(0) for start in (0, 1))
    if max(even, odd) > pairs / 4 and min(even, odd) <= pairs / 100:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def head_as_utf8(head: bytes) -> bytes:
    """The start of a text without its byte order mark, fit for finding its format."""
    if encoding := wide_encoding(head):
        head = codecs.getincrementaldecoder(encoding)("replace").decode(head).encode()
    return head.removeprefix(codecs.BOM_UTF8)


class Transcoder(io.RawIOBase):
    """A stream in another encoding, read as UTF-8."""

    def __init__(self, stream: Any, encoding: str, name: str) -> None:
        self._stream, self._encoding, self._name = stream, encoding, name
        self._decoder = codecs.getincrementaldecoder(encoding)()
        self._pending = memoryview(b"")

    def readinto(self, into: Any) -> int:
        while not self._pending:
            raw = self._stream.read(max(len(into), 4096))
            try:
                self._pending = memoryview(self._decoder.decode(raw, not raw).encode())
            except UnicodeError as error:
                raise DataError(
                    f"{self._name} is not valid {self._encoding.upper()} text. "
                    "It may be truncated or damaged; copy or write it again."
                ) from error
            if not raw:
                break
        count = min(len(into), len(self._pending))
        into[:count], self._pending = self._pending[:count], self._pending[count:]
        return count
