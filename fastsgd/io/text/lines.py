"""Cutting a text into pieces of whole lines, each of which knows its first line's number."""

import itertools
import re
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, option, quoted
from fastsgd.core.jit import bare_kernel
from fastsgd.core.resources import format_bytes
from fastsgd.core.simd.scalar import byte_at
from fastsgd.io.base import BadRows, Deferred, Part, Request
from fastsgd.io.columns import ready
from fastsgd.io.text.content import Content, fill
from fastsgd.io.text.dialect import LINE_OPTIONS, Dialect
from fastsgd.io.text.encoding import from_western
from fastsgd.io.text.scan import COLON, CR, LF, PADDING, Bytes

MAX_LINE_BYTES = 32_000_000
NOT_UTF8 = "the text is not UTF-8. Mend the line, or name the encoding that the file has."
_FIRST_BYTES, _LONG_LINE_BYTES = 32_000, 4_000_000
_LINE_END = re.compile(rb"\r\n?|\n")
_WORD_END = re.compile(rb'[\s,;|"]')


class Lines(NamedTuple):
    """Whole lines. A line ends in LF, CRLF or CR, and the last one does too."""

    text: Bytes  # `size` bytes, then `PADDING` zeros
    size: int
    first: int  # lines that precede it
    lines: int
    colons: int
    last: bool  # whether the text is known to end here

    @classmethod
    def of(cls, text: bytes, first: int, last: bool) -> "Lines":
        padded = np.frombuffer(bytearray(text) + bytes(PADDING), np.uint8)
        return cls(padded, len(text), first, *_count(padded, len(text)), last)

    def content(self, start: int = 0) -> bytes:
        return self.text[start : self.size].tobytes()

    def start_of(self, line: int) -> int:
        """Where a line starts, by the number of lines that precede it in the whole text."""
        ends = itertools.islice(_LINE_END.finditer(self.text.data), line - self.first)
        return max((end.end() for end in ends), default=0)

    def line_at(self, start: int) -> bytes:
        """The text from `start` to the end of its line."""
        return _LINE_END.split(self.content(start), maxsplit=1)[0]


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


def read_lines(
    content: Content,
    size: int,
    skip: int = 0,
    peek: bool = False,
    longest: int | None = None,
    only_lf: bool = False,
) -> Generator[Lines, None, None]:
    """The text after `skip` lines, in pieces of about `size` bytes, or of one line where that is longer.

    With `only_lf`, a CR ends no line, and becomes a space.
    """
    longest = longest or MAX_LINE_BYTES
    with content.open(peek) as stream:
        rest, first, ended = bytearray(), 0, False
        # Clearing a whole piece's room would be most of the work on a small file.
        if min(size, longest) > 2 * _FIRST_BYTES:
            rest = bytearray(_FIRST_BYTES)
            rest = rest[: fill(stream, memoryview(rest))]
            size = size if len(rest) == _FIRST_BYTES else 0
        while not ended:
            held = len(rest)
            room = min(max(size, held + max(held // 8, size // 2, 16)), longest + 2)
            if held > size:  # A long line grows where it is.
                buffer = rest
                buffer += bytes(room + 1 + PADDING - held)
            else:
                buffer = bytearray(room + 1 + PADDING)
                buffer[:held] = rest
            filled = held + fill(stream, memoryview(buffer)[held:room])
            content.check_unchanged()
            if only_lf and b"\r" in buffer:
                buffer = buffer.replace(b"\r", b" ")
            if held > max(size, _LONG_LINE_BYTES) and size < (stop := buffer.find(b"\n", 0, filled - 1)):
                # A long line is a piece by itself, so that no reader need copy it.
                cut, rest = stop + 1, buffer[stop + 1 : filled]
            elif ended := filled < room:
                cut = filled + (filled > 0 and buffer[filled - 1] != LF)
                buffer[filled] = LF
            else:
                # A line end in the last byte may be half of a CRLF, or the end of the text: it waits.
                cut = buffer.rfind(b"\n", 0, filled - 1) + 1
                cut = buffer.rfind(b"\r", cut, filled - 1 - (buffer[filled - 1] == LF)) + 1 or cut
                rest = buffer[cut:filled] if cut else buffer
            if not ended and filled - cut > longest + 1:
                raise DataError(
                    f"{content.name}, line {first + 1:,}: the line is longer than the limit of "
                    f"{format_bytes(longest)}. Check that the file has line ends."
                )
            if not cut:
                del buffer[filled:]
                continue
            buffer[cut : cut + PADDING] = bytes(PADDING)
            start = 0
            while first < skip and (end := _LINE_END.search(buffer, start, cut)):
                first, start = first + 1, end.end()
            if cut > start:
                text = np.frombuffer(buffer, np.uint8)[start : cut + PADDING]
                piece = Lines(text, cut - start, first, *_count(text, cut - start), ended)
                first += piece.lines
                yield piece


class TextPart(Part):
    """A text whose rows are its lines."""

    heeds = LINE_OPTIONS

    def __init__(self, content: Content, dialect: Dialect) -> None:
        self.name, self.once, self.file = content.name, content.once, content.file
        self._content, self._skip = content, dialect.skip_rows or 0

    @staticmethod
    def _defer(parse: Deferred, piece: Lines, request: Request) -> Deferred:
        """A piece that one long line has swollen is parsed at once, so that no two such are parsed together."""
        return ready(parse()) if piece.size > max(request.memory // 8, 2 * request.chunk_bytes) else parse


def _is_utf8(piece: Lines) -> bool:
    offsets = pa.py_buffer(np.array([0, piece.size], np.int32))
    try:
        pa.Array.from_buffers(pa.string(), 1, [None, offsets, pa.py_buffer(piece.text)]).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def find_broken_lines(piece: Lines, content: Content) -> tuple[Lines, list[int]]:
    """Give the piece as valid UTF-8. Where the user named that encoding, list the lines that were not in it."""
    if content.encoding != "utf-8":
        return as_utf8(piece, content), []
    if _is_utf8(piece):
        return piece, []
    lines = piece.content().splitlines(keepends=True)
    mended = [line.decode(errors="replace").encode() for line in lines]
    broken = [at for at, line in enumerate(lines) if line != mended[at]]
    return Lines.of(b"".join(mended), piece.first, piece.last), broken


def as_utf8(piece: Lines, content: Content) -> Lines:
    """The piece as valid UTF-8. Unless the user named an encoding, other bytes are taken as Latin-1."""
    if _is_utf8(piece):
        return piece
    text = piece.content()
    valid = re.split("[\udc80-\udcff]", text.decode(errors="surrogateescape"), maxsplit=1)[0].encode()
    line = piece.first + valid.count(b"\n") + valid.count(b"\r") - valid.count(b"\r\n") + 1
    problem = f"{content.name}, line {line:,}: the text is not UTF-8."
    if content.encoding == "utf-8":
        raise DataError(f"{content.name}, line {line:,}: {NOT_UTF8}")
    if content.encoding is not None or not (repaired := from_western(text)):
        raise DataError(
            f"{problem} Name its encoding, such as {option('encoding', 'cp1251')} or {option('encoding', 'gbk')}."
        )
    before, after = repaired[max(0, len(valid) - 30) : len(valid)], repaired[len(valid) : len(valid) + 30]
    word = (_WORD_END.split(before)[-1] + _WORD_END.split(after)[0]).decode(errors="ignore")
    content.warn_once(
        "encoding",
        f"{problem} Its encoding is assumed to be Windows-1252 (Latin-1), which gives {quoted(word)}. Confirm "
        f"that with {option('encoding', 'cp1252')}, or name another, such as {option('encoding', 'cp1250')}.",
    )
    return Lines.of(repaired, piece.first, piece.last)


def skip_or_raise(mask: NDArray[np.bool_], first: DataError, skip: bool) -> BadRows:
    """A chunk's bad rows if they may be skipped; else the error of the first."""
    if not skip:
        raise DataError(f"{first} To drop such rows, use {option('on_bad_row', 'skip')}.")
    return BadRows(mask, str(first))
