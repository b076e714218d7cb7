"""The kernel that rewrites delimited text in one plain form, and finds each record's line and fault.

pyarrow alone gives no line numbers, keeps the spaces around cells, and lets an unclosed quote swallow rows.
In the plain form, cells are trimmed and unquoted, and blank and bad records are left out.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.scalar import byte_at, word_at
from fastsgd.io.text.scan import CR, LF, SPACE, TAB, ZERO, Bytes, next_line, u64

SEPARATOR, ESCAPE = 0x1F, 0x1B  # of the plain form
MAX_SPANNING_BYTES = 4_000_000  # of a record that spans lines
NONE = -1
WRONG_COUNT, OPEN_QUOTE, SWALLOWS = 1, 2, 3  # faults
QUOTED, NEEDED, BROKEN = 0, 1, 2  # tallies of cells that start with a quote

_UNCLOSED, _UNFINISHED = -1, -2
_BACKSLASH, _END_OF_FILE = 0x5C, 0x1A
_NO_BREAK_SPACE, _BYTE_ORDER_MARK = 0xA0C2, 0xBFBBEF


class Syntax(NamedTuple):
    delimiter: int
    quote: int = NONE
    backslash: bool = False  # whether \" stands for a quote inside quotes, as "" does
    strict: bool = False  # whether a quote that is not closed is a fault, or text
    wary: bool = False  # whether quotes around what look like whole rows are a fault
    width: int = 0  # cells a record; 0 for any number
    spare: int = 0  # empty cells that may follow them


@inline
def _is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB) | (byte == 0) | (byte == _END_OF_FILE)


@inline
def _is_end(byte: int) -> bool:
    return (byte == LF) | (byte == CR)


@inline
def _skip_blanks(text: Bytes, at: int, delimiter: int) -> int:
    while True:
        byte, word = byte_at(text, at), word_at(text, at)
        if _is_blank(byte) & ((byte != delimiter) | (byte == SPACE)):
            at += 1
        elif word & u64(0xFFFF) == _NO_BREAK_SPACE:
            at += 2
        elif word & u64(0xFFFFFF) == _BYTE_ORDER_MARK:
            at += 3
        else:
            return at


@inline
def _is_escape(text: Bytes, at: int, syntax: Syntax) -> bool:
    byte, after = byte_at(text, at), byte_at(text, at + 1)
    if byte == _BACKSLASH:
        return syntax.backslash & ((after == syntax.quote) | (after == _BACKSLASH))
    return (byte == syntax.quote) & (after == byte)


@inline
def _closing_quote(text: Bytes, opening: int, record: int, size: int, syntax: Syntax) -> int:
    at = opening + 1
    while at < size:
        byte = byte_at(text, at)
        if (byte == syntax.quote) | (byte == _BACKSLASH):
            if _is_escape(text, at, syntax):
                at += 1
            elif byte == syntax.quote:
                end = at + 1
                while _is_blank(byte_at(text, end)) & (byte_at(text, end) != syntax.delimiter):
                    end += 1
                after = byte_at(text, end)
                return at if (after == syntax.delimiter) | _is_end(after) else _UNCLOSED
        elif _is_end(byte) & (at - record > MAX_SPANNING_BYTES):
            return _UNCLOSED
        at += 1
    return _UNFINISHED


@inline
def _looks_like_rows(text: Bytes, at: int, stop: int, syntax: Syntax, numeric: NDArray[np.bool_]) -> bool:
    """Whether each line up to `stop` would be a row if quotes were text."""
    cells, fresh = 0, True
    while at <= stop:
        byte = byte_at(text, at)
        if _is_end(byte):
            if cells + 1 - fresh and not syntax.width <= cells + 1 <= syntax.width + syntax.spare:
                return False
            cells, fresh = 0, True
        elif byte == syntax.delimiter:
            if (syntax.width == 2) & (byte != TAB) & (byte_at(text, at + 1) <= SPACE):
                return False  # One comma and a space: prose.
            cells, fresh = cells + 1, True
        elif fresh & (byte != SPACE) & (byte != syntax.quote):
            fresh = False
            # or ?, NA, null
            is_number = (ZERO - 5 <= byte <= ZERO + 9) | (byte == 0x3F) | (byte | 32 == 0x6E)
            if cells < len(numeric) and numeric[cells] and not is_number:
                return False
        at += 1
    return syntax.width > 1


@bare_kernel
def tidy(
    text: Bytes,
    size: int,
    last: bool,
    syntax: Syntax,
    numeric: NDArray[np.bool_],
    plain: Bytes,
    records: NDArray[np.int32],
    tally: NDArray[np.int64],
) -> tuple[int, int, int, int]:
    """Fill `plain`, and a row of `records` for each record: its line, start, cells and fault.

    Gives the records, the bytes written, and the bytes and lines read. Unless the text is the `last`,
    it stops before a record whose quote is still open.
    """
    delimiter, at, put, rows, line = syntax.delimiter, 0, 0, 0, 0
    while at < size:
        record, begun, kept = at, put, put
        cells = filled = spanned = fault = 0
        while True:
            start, cell, is_quoted = at, put, False
            byte = byte_at(text, at)
            simple = ((byte > SPACE) & (byte < 0x80) & (byte != syntax.quote)) | (byte == delimiter != SPACE)
            if simple:
                while (byte != delimiter) & (byte >= SPACE):
                    plain[u64(put)] = byte
                    at, put = at + 1, put + 1
                    byte = byte_at(text, at)
                simple = (byte == delimiter) | _is_end(byte)
                simple &= at == start or SPACE < byte_at(text, at - 1) < 0x80
            if not simple:
                start = at = _skip_blanks(text, start, delimiter)
                stop, put = 0, cell
                if byte_at(text, at) == syntax.quote:
                    stop = _closing_quote(text, at, record, size, syntax)
                    if (stop == _UNFINISHED) & (not last):
                        return rows, begun, record, line
                    is_quoted = stop >= 0
                    tally[QUOTED if is_quoted else BROKEN] += 1
                    if is_quoted:
                        start, at = at + 1, stop
                    elif syntax.strict:
                        fault = OPEN_QUOTE
                at += is_quoted
                while not (_is_end(byte_at(text, at)) | (byte_at(text, at) == delimiter)):
                    at += 1
                stop, visible, needed = stop if is_quoted else at, put, False
                while start < stop:
                    escaped = is_quoted and _is_escape(text, start, syntax)
                    start += escaped
                    byte = byte_at(text, start)
                    needed |= escaped | (byte == delimiter)
                    is_space = _is_blank(byte) | _is_end(byte)
                    if word_at(text, start) & u64(0xFFFF) == _NO_BREAK_SPACE:
                        plain[u64(put)] = byte
                        start, put, byte, is_space = start + 1, put + 1, _NO_BREAK_SPACE >> 8, True
                    elif _is_end(byte):
                        start += (byte == CR) & (byte_at(text, start + 1) == LF)
                        byte, spanned, needed = LF, spanned + 1, True
                    if (byte == LF) | (byte == SEPARATOR) | (byte == ESCAPE):
                        plain[u64(put)] = ESCAPE
                        put += 1
                    plain[u64(put)] = byte
                    start, put = start + 1, put + 1
                    if not is_space:
                        visible = put
                    elif visible == cell:
                        put = cell
                put = visible
                tally[NEEDED] += needed
            cells += 1
            if (put > cell) | (is_quoted & (syntax.width == 1)):
                filled = cells
            if (cells <= syntax.width) | (syntax.width == 0):
                kept = put
            plain[u64(put)] = SEPARATOR
            put += 1
            if delimiter == SPACE:
                after = _skip_blanks(text, at, delimiter)
                at = after if _is_end(byte_at(text, after)) else at
            hopeless = (spanned > 0) & (0 < syntax.width < cells - syntax.spare)
            if (byte_at(text, at) != delimiter) | hopeless:
                break
            at += 1
        if syntax.width and not fault:
            if not filled <= syntax.width <= cells <= syntax.width + syntax.spare:
                fault = OPEN_QUOTE if spanned else WRONG_COUNT
            elif spanned and syntax.wary and _looks_like_rows(text, record, at, syntax, numeric):
                fault = SWALLOWS
        plain[u64(kept)] = LF
        put = kept + 1 if filled and not fault else begun
        if filled:
            records[rows, 0], records[rows, 1], records[rows, 2], records[rows, 3] = (
                line,
                record,
                cells,
                fault,
            )
            rows += 1
            if fault:  # Only its first line is lost: the next may be a row of its own.
                at, spanned = record, 0
        at, line = next_line(text, at), line + 1 + spanned
    return rows, put, at, line
