"""The outline of some JSON lines: which lines are sound, which keys they have, and what those keys hold.

pyarrow's reader converts the values. It cannot tell which line is at fault, go on after one, bound the
nesting, or list a file's keys without building every column, so this walk comes first.
"""

import json
from typing import NamedTuple

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.scalar import byte_at, word_at
from fastsgd.io.text.lines import Lines
from fastsgd.io.text.scan import COLON, CR, DOT, LF, MINUS, PLUS, SPACE, TAB, ZERO, Bytes, next_line, u64

MAX_DEPTH, MAX_KEYS = 32, 50_000
# The kinds of value. A float64 holds any WHOLE number, an int64 any LONG one, and neither a HUGE one.
KINDS = NULL, NAN, BOOLEAN, WHOLE, LONG, HUGE, FRACTION, INFINITE, STRING, OBJECT, ARRAY = range(11)
# What a line is found to be. A MISFIT holds a kind of value that its key is not allowed.
SOUND, BLANK, BROKEN, TOO_DEEP, TOO_MANY_KEYS, MISFIT = range(6)
ANY_KIND = (1 << len(KINDS)) - 1
AS_TEXT = 1 << len(KINDS)  # beside the bits of the allowed kinds: numbers are to be put in quotes

# The keys that lead to a value, with None for an item of an array.
Path = tuple[str | None, ...]

_QUOTE, _BACKSLASH, _COMMA, _BRACE, _BRACKET = b'"\\,{['
_NULL, _TRUE, _FALSE, _NAN, _INFINITY = (
    int.from_bytes(word, "little") for word in (b"null", b"true", b"false", b"NaN", b"Infinity")
)
_ESCAPES = np.isin(np.arange(256), list(b'"\\/bfnrtu'))
_ONES, _HIGH_BITS = 0x0101010101010101, 0x8080808080808080
_SLOTS = 2**17


class Outline(NamedTuple):
    """The arrays of a walk over a piece of text. Paths are numbered as they are met, and 0 is the line itself."""

    starts: NDArray[np.int64]  # of each line, and the end of the last
    verdicts: NDArray[np.uint8]
    details: NDArray[np.int64]  # where a line broke, or a misfit's path * 16 + kind
    slots: NDArray[np.int32]  # a hash table of paths
    hashes: NDArray[np.uint64]
    keys: NDArray[np.int64]  # a row for each path: its parent, and where its key starts and stops
    counts: NDArray[np.int64]  # for each path, of each kind of value in sound lines
    allowed: NDArray[np.int32]  # for each path, a bit for each kind
    edits: NDArray[np.int32]  # the start and stop of each NaN, infinity, and number that is to be text
    stack: NDArray[np.int64]
    used: NDArray[np.int64]  # the number of paths, and of edits

    @classmethod
    def of(cls, piece: Lines) -> "Outline":
        paths = min(MAX_KEYS + 1, piece.size + 1)
        outline = cls(
            np.empty(piece.lines + 1, np.int64),
            np.empty(piece.lines, np.uint8),
            np.empty(piece.lines, np.int64),
            np.zeros(_SLOTS, np.int32),
            np.empty(paths, np.uint64),
            np.empty((paths, 3), np.int64),
            np.zeros((paths, len(KINDS)), np.int64),
            np.full(paths, ANY_KIND, np.int32),
            np.empty((piece.size // 2 + 1, 2), np.int32),
            np.empty(MAX_DEPTH, np.int64),
            np.array([1, 0], np.int64),
        )
        outline.walk(piece)
        return outline

    def walk(self, piece: Lines) -> None:
        """Judge every line. A second walk, once `allowed` is narrowed, finds the misfits."""
        _walk_lines(piece.text, self)

    def paths(self, piece: Lines) -> dict[int, Path]:
        """The paths that sound lines have, by number."""
        count = int(self.used[0])
        found: dict[int, Path] = {0: ()}
        for number in np.flatnonzero(self.counts[:count].any(axis=1))[1:].tolist():
            parent, start, stop = self.keys[number].tolist()
            found[number] = (*found[parent], _decode_key(piece.text[start:stop].tobytes()) if stop else None)
        return found


def _decode_key(written: bytes) -> str:
    text = written.decode(errors="replace")
    try:
        return str(json.loads(text)).encode(errors="replace").decode() if "\\" in text else text[1:-1]
    except ValueError:
        return text[1:-1]


@inline
def _skip_spaces(text: Bytes, at: int) -> int:
    while (byte_at(text, at) == SPACE) | (byte_at(text, at) == TAB):
        at += 1
    return at


@inline
def _skip_digits(text: Bytes, at: int) -> int:
    while u64(byte_at(text, at) - ZERO) < u64(10):
        at += 1
    return at


@inline
def _skip_string(text: Bytes, at: int) -> int:
    """Where the string that opens at `at` ends, or minus where it breaks."""
    at += 1
    while True:
        word, ones = word_at(text, at), u64(_ONES)
        quotes, slashes = word ^ (ones * u64(_QUOTE)), word ^ (ones * u64(_BACKSLASH))
        # The lowest high bit marks the first quote, backslash or control code among eight bytes.
        marks = ((quotes - ones) | (slashes - ones) | (word - ones * u64(SPACE))) & ~word & u64(_HIGH_BITS)
        if not marks:
            at += 8
            continue
        at += int(np.int64(trailing_zeros(marks) >> u64(3)))
        if byte_at(text, at) == _QUOTE:
            return at + 1
        if byte_at(text, at) != _BACKSLASH or not _ESCAPES[byte_at(text, at + 1)]:
            return -at
        at += 2


@inline
def _skip_scalar(text: Bytes, at: int) -> tuple[int, int]:
    """Where a number or a word ends, or minus where it breaks; and its kind. Python writes NaN and Infinity."""
    word = word_at(text, at)
    if word & u64(2**32 - 1) == u64(_NULL):
        return at + 4, NULL
    if word & u64(2**32 - 1) == u64(_TRUE):
        return at + 4, BOOLEAN
    if word & u64(2**40 - 1) == u64(_FALSE):
        return at + 5, BOOLEAN
    if word & u64(2**24 - 1) == u64(_NAN):
        return at + 3, NAN
    start = at + (byte_at(text, at) == MINUS)
    if word_at(text, start) == u64(_INFINITY):
        return start + 8, INFINITE
    stop = whole = _skip_digits(text, start)
    if byte_at(text, stop) == DOT and _skip_digits(text, stop + 1) > stop + 1:
        stop = _skip_digits(text, stop + 1)
    if byte_at(text, stop) | 32 == 101:  # e or E
        sign = byte_at(text, stop + 1)
        stop = _skip_digits(text, stop + 1 + ((sign == MINUS) | (sign == PLUS)))
    has_extra_zero = (whole > start + 1) & (byte_at(text, start) == ZERO)
    if whole == start or has_extra_zero or u64(byte_at(text, stop - 1) - ZERO) >= u64(10):
        return -at, NULL
    if stop > whole or stop - start < 16:
        return stop, FRACTION if stop > whole else WHOLE
    size = u64(0)
    for digit in range(start, stop):
        size = size * u64(10) + u64(byte_at(text, digit) - ZERO)
    if stop - start > 19 or size >= u64(2**63) + u64(start - at):
        return stop, HUGE
    return stop, LONG if size > u64(2**53) else WHOLE


@inline
def _find_path(text: Bytes, parent: int, start: int, stop: int, out: Outline) -> int:
    """The number of the path to this key, or -1 if there is no room for it. An array's items have no key."""
    code = u64(parent + 1) * u64(0x9E3779B97F4A7C15)
    for at in range(start, stop):
        code = (code ^ u64(byte_at(text, at))) * u64(0x100000001B3)
    slot = ((code ^ (code >> u64(32))) * u64(0x9E3779B97F4A7C15)) >> u64(40)
    while True:
        slot = (slot + u64(1)) % u64(_SLOTS)
        path = np.int64(out.slots[slot])
        if path and out.hashes[path] == code:
            return int(path)
        if not path:
            path = out.used[0]
            if path == len(out.hashes):
                return -1
            out.slots[slot], out.hashes[path], out.used[0] = path, code, path + 1
            out.keys[path, 0], out.keys[path, 1], out.keys[path, 2] = parent, start, stop
            return int(path)


@inline
def _walk_object(text: Bytes, at: int, step: int, out: Outline) -> tuple[int, int]:
    """Add `step` to the count of each value in the object at `at`. Gives the verdict and its detail."""
    depth = path = 0
    while True:
        byte, start = byte_at(text, at), at
        opened = (byte == _BRACE) | (byte == _BRACKET)
        if opened:
            if depth == MAX_DEPTH:
                return TOO_DEEP, at
            out.stack[depth] = path << 8 | byte
            depth, at, kind = depth + 1, at + 1, OBJECT if byte == _BRACE else ARRAY
        elif byte == _QUOTE:
            at, kind = _skip_string(text, at), STRING
        else:
            at, kind = _skip_scalar(text, at)
        if at < 0:
            return BROKEN, -at
        if not out.allowed[path] >> kind & 1:
            return MISFIT, 16 * path + kind
        out.counts[path, kind] += step
        if (kind == NAN) | (kind == INFINITE) or (out.allowed[path] & AS_TEXT and WHOLE <= kind <= FRACTION):
            out.edits[out.used[1], 0], out.edits[out.used[1], 1] = start, at
            out.used[1] += 1
        at = _skip_spaces(text, at)
        while depth and byte_at(text, at) == (out.stack[depth - 1] & 255) + 2:  # the matching bracket
            depth, at, opened = depth - 1, _skip_spaces(text, at + 1), False
        if not depth:
            return SOUND if (byte_at(text, at) == LF) | (byte_at(text, at) == CR) else BROKEN, at
        if not opened:
            if byte_at(text, at) != _COMMA:
                return BROKEN, at
            at = _skip_spaces(text, at + 1)
        start = stop = 0
        if out.stack[depth - 1] & 255 == _BRACE:
            start, stop = at, _skip_string(text, at) if byte_at(text, at) == _QUOTE else -at
            at = _skip_spaces(text, abs(stop))
            if stop < 0 or byte_at(text, at) != COLON:
                return BROKEN, at
            at = _skip_spaces(text, at + 1)
        path = _find_path(text, out.stack[depth - 1] >> 8, start, stop, out)
        if path < 0:
            return TOO_MANY_KEYS, at


@bare_kernel
def _walk_lines(text: Bytes, out: Outline) -> None:
    at = out.used[1] = 0
    for line in range(len(out.verdicts)):
        out.starts[line], edits = at, out.used[1]
        at = _skip_spaces(text, at)
        verdict, detail = BLANK if (byte_at(text, at) == LF) | (byte_at(text, at) == CR) else BROKEN, at
        step = 1 if byte_at(text, at) == _BRACE else 0
        while step:
            verdict, detail = _walk_object(text, at, step, out)
            if verdict != SOUND:
                out.used[1] = edits
            step = -1 if verdict != SOUND and step > 0 else 0  # A second walk takes a bad line's counts back.
        out.verdicts[line], out.details[line] = verdict, detail
        at = next_line(text, detail if verdict == SOUND else at)
    out.starts[len(out.verdicts)] = at
