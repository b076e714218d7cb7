"""Cutting a text into pieces of whole lines, each of which knows its first line's number."""

import codecs
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fastsgd._jit import bare_kernel
from fastsgd.errors import DataError
from fastsgd.resources import format_bytes
from fastsgd.sources.files import File
from fastsgd.sources.text.encoding import Transcoder, wide_encoding
from fastsgd.sources.text.scan import COLON, CR, LF, PADDING, Bytes, byte_at

MAX_LINE_BYTES = 32_000_000


class Piece(NamedTuple):
    """Whole lines of UTF-8. A line ends in LF, CRLF or CR, and the last one does too."""

    text: Bytes  # `size` bytes, then `PADDING` zeros
    size: int
    first: int  # lines that precede it
    lines: int
    colons: int


@bare_kernel
def _count(text: Bytes, size: int) -> tuple[int, int]:
    """Line ends and colons."""
    lines = colons = 0
    for start in range(0, size, 224):
        # Sums that fit a byte let the compiler add 32 of them at once.
        ends, marks = np.uint8(0), np.uint8(0)
        for at in range(start, min(start + 224, size)):
            byte = byte_at(text, at)
            ends = np.uint8(ends + ((byte == LF) | ((byte == CR) & (byte_at(text, at + 1) != LF))))
            marks = np.uint8(marks + (byte == COLON))
        lines, colons = lines + int(np.int64(ends)), colons + int(np.int64(marks))
    return lines, colons


def _fill(stream: Any, into: memoryview) -> int:
    filled = 0
    while filled < len(into) and (count := stream.readinto(into[filled:])):
        filled += count
    return filled


def read_pieces(file: File, size: int) -> Iterator[Piece]:
    """A file's text in pieces of about `size` bytes, or of one line where that is longer."""
    encoding = wide_encoding(file.head(2048))
    with file.reading(), file.open() as raw:
        stream = Transcoder(raw, encoding, file.name) if encoding else raw
        rest, first, ended = bytearray(), 0, False
        while not ended:
            room = min(max(size, 2 * len(rest), 16), MAX_LINE_BYTES + 2)
            buffer = bytearray(room + 1 + PADDING)
            buffer[: len(rest)] = rest
            filled = len(rest) + _fill(stream, memoryview(buffer)[len(rest) : room])
            file.check_unchanged()
            if ended := filled < room:
                cut = filled + (filled > 0 and buffer[filled - 1] != LF)
                buffer[filled] = LF
            else:
                # A CR in the last byte may be the first half of a CRLF.
                cut = buffer.rfind(b"\n", 0, filled) + 1
                cut = buffer.rfind(b"\r", cut, filled - 1) + 1 or cut
                rest = buffer[cut:filled]
            if len(rest) > MAX_LINE_BYTES + 1:
                raise DataError(
                    f"{file.name}, line {first + 1:,}: the line is longer than the limit of "
                    f"{format_bytes(MAX_LINE_BYTES)}. Check that the file has line ends."
                )
            if cut:
                buffer[cut : cut + PADDING] = bytes(PADDING)
                start = 3 if first == 0 and buffer.startswith(codecs.BOM_UTF8) else 0
                text = np.frombuffer(buffer, np.uint8)[start : cut + PADDING]
                piece = Piece(text, cut - start, first, *_count(text, cut - start))
                first += piece.lines
                yield piece
