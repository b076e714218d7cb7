"""UTF-8 bytes as folded text, with the start and the end of each word, for the kernel in `text`."""

import functools
import threading
import unicodedata
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.scalar import byte_at, count_bits, word_at
from fastsgd.features import alphabet

# The flags of a folded byte. A character that is a word by itself is ALONE, and its first byte is FIRST.
LETTER, ALONE, UNSPACED, FIRST, CAPITAL, SMALL, MARK = (1 << bit for bit in range(7))
STEP = 4096  # bytes that are folded at a time
SLACK = 128  # bytes past a step, for the rest of its last character and for reading whole vectors
PAGE = 128  # characters that are spelled at a time
CHARACTERS = 0x110000

_FLAGS = {  # of a character's first byte, and of its others
    alphabet.CAPITAL: (LETTER | CAPITAL, LETTER),
    alphabet.SMALL: (LETTER | SMALL, LETTER | SMALL),
    alphabet.CASELESS: (LETTER, LETTER),
    alphabet.MARK: (MARK, MARK),
    alphabet.SYMBOL: (ALONE | FIRST, ALONE),
    alphabet.UNSPACED: (ALONE | UNSPACED | FIRST, ALONE | UNSPACED),
    alphabet.SEPARATOR: (0, 0),
}
_MARKS_PASSED = alphabet.MARKS_PASSED
_DOT_ABOVE = 0x307
_LISTED = 8  # edges of words, that are written at a time
_LEARNING = threading.Lock()
_b, _u = np.uint8, np.uint64


class Spellings(NamedTuple):
    """`alphabet.spell` as a table. Filling all of it would take seconds, so pages are learned as they are met."""

    places: NDArray[np.uint32]  # by character: its start in `pool` * 256 + its length; 0 if not yet learned
    pool: NDArray[np.uint32]  # a folded byte + its flags * 2^8 + its combining class * 2^16; [0] is the end
    rules: int

    def learn(self, page: int) -> None:
        spelled = [_spell_bytes(chr(page * PAGE + at), self.rules) for at in range(PAGE)]
        lengths = np.array(list(map(len, spelled)))
        with _LEARNING:
            if self.places[page * PAGE]:
                return
            first = int(self.pool[0]) + 1
            self.pool[first : first + lengths.sum()] = [entry for entries in spelled for entry in entries]
            self.pool[0] += lengths.sum()
        self.places[page * PAGE :][:PAGE] = (first + np.cumsum(lengths) - lengths) * 256 + lengths


@functools.cache
def spellings_of(rules: int) -> Spellings:
    spellings = Spellings(np.zeros(CHARACTERS, np.uint32), np.zeros(5 * CHARACTERS, np.uint32), rules)
    spellings.learn(0)
    return spellings


def _spell_bytes(character: str, rules: int) -> list[int]:
    return [
        byte | _FLAGS[kind][at > 0] << 8 | unicodedata.combining(folded) << 16
        for folded, kind in zip(*alphabet.spell(character, rules), strict=True)
        for at, byte in enumerate(folded.encode(errors="replace"))
    ]


class Folded(NamedTuple):
    """A stretch of folded text. Its first byte is a separator that belongs to no text."""

    text: NDArray[np.uint8]
    flags: NDArray[np.uint8]
    classes: NDArray[np.uint8]  # the combining class of each byte that is a MARK
    unlearned: NDArray[np.bool_]  # the pages that were met and are not yet spelled; last, whether any was

    @classmethod
    def empty(cls, room: int) -> "Folded":
        text, flags, classes = (np.zeros(room, np.uint8) for _ in range(3))
        return cls(text, flags, classes, np.zeros(CHARACTERS // PAGE + 1, np.bool_))


@inline
def fold_step(
    data: NDArray[np.uint8], at: int, stop: int, spellings: Spellings, out: Folded, filled: int
) -> tuple[int, int]:
    """Fold about a `STEP` more of `data[at:stop]`. Gives the new `at`, or -1 if it is not UTF-8, and `filled`."""
    full = filled + STEP
    while at < stop and filled < full:
        plain, most = 0, min(stop - at, full - filled)
        while plain + 64 <= most and not _flagged(data, at + plain, 0x80):
            plain += 64
        while plain + 8 <= most and not word_at(data, at + plain) & _u(0x8080808080808080):
            plain += 8
        if plain:
            _fold_ascii(data, at, plain, spellings.rules, out, filled)
            at, filled = at + plain, filled + plain
            continue
        code, size = _decode(data, at, stop)
        if not size:
            return -1, filled
        at, place = at + size, np.int64(spellings.places[_u(code)])
        if not place:
            out.unlearned[_u(code // PAGE)] = out.unlearned[-1] = True
        if code == _DOT_ABOVE and spellings.rules >= 3 and out.text[_u(filled - 1)] == 105:
            continue  # An i has its dot, whether the capital was written as one character or as two.
        for entry in range(place >> 8, (place >> 8) + (place & 255)):
            spelled = spellings.pool[_u(entry)]
            out.text[_u(filled)], out.flags[_u(filled)] = _b(spelled), _b(spelled >> 8)
            if spelled >> 8 & MARK:
                _attach_mark(out, filled, spelled >> 16)
            filled += 1
    return at, filled


@inline
def _fold_ascii(data: NDArray[np.uint8], start: int, count: int, rules: int, out: Folded, to: int) -> None:
    """Spell as the table does, in arithmetic that vectorises."""
    as_capital, as_symbol = _b(LETTER | CAPITAL * (rules >= 3)), _b((ALONE | FIRST) * (rules >= 3))
    text, flags = out.text, out.flags
    for at in range(count):
        byte = data[_u(start + at)]
        capital, small, digit = _b(byte - _b(65)) < 26, _b(byte - _b(97)) < 26, _b(byte - _b(48)) < 10
        flag = as_symbol if _b(byte - _b(33)) < 94 else _b(0)
        flag = _b(LETTER) if digit else flag
        flag = _b(LETTER | SMALL) if small else flag
        flags[_u(to + at)] = as_capital if capital else flag
        text[_u(to + at)] = _b(byte | _b(32)) if capital else byte


@inline
def _decode(data: NDArray[np.uint8], at: int, stop: int) -> tuple[int, int]:
    """A character and its size in bytes, which is 0 if they are not UTF-8."""
    code = byte_at(data, at)
    if code < 0x80:
        return code, 1
    size = 2 if code < 0xE0 else 3 if code < 0xF0 else 4
    if code < 0xC2 or code > 0xF4 or at + size > stop:
        return 0, 0
    code &= 0x7F >> size
    for more in range(at + 1, at + size):
        if byte_at(data, more) & 0xC0 != 0x80:
            return 0, 0
        code = code << 6 | byte_at(data, more) & 0x3F
    overlong = code < (0x80 if size == 2 else 0x800 if size == 3 else 0x10000)
    return (0, 0) if overlong or 0xD800 <= code < 0xE000 or code >= CHARACTERS else (code, size)


@inline
def _attach_mark(out: Folded, at: int, rank: int) -> None:
    """Join a mark's byte to what it follows, before any marks of a higher combining class."""
    byte, passed = out.text[_u(at)], 0
    out.flags[_u(at)] = out.flags[_u(at - 1)] & (LETTER | ALONE | UNSPACED) | MARK
    while passed < _MARKS_PASSED and out.flags[_u(at - 1)] & MARK and out.classes[_u(at - 1)] > rank > 0:
        out.text[_u(at)], out.classes[_u(at)] = out.text[_u(at - 1)], out.classes[_u(at - 1)]
        passed += out.text[_u(at)] & 0xC0 != 0x80
        at -= 1
    out.text[_u(at)], out.classes[_u(at)] = byte, rank


@intrinsic
def _flagged(typing: Any, flags: Any, at: Any, wanted: Any) -> Any:
    """A bit for each of the 64 bytes from `at`, which is set if the byte has any of the `wanted` flags."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        address = builder.gep(context.make_array(flags)(context, builder, arguments[0]).data, [arguments[1]])
        loaded = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        masked = builder.and_(loaded, vector([wanted.literal_value] * 64))
        return builder.bitcast(builder.icmp_unsigned("!=", masked, vector([0] * 64)), ir.IntType(64))

    return (types.uint64(flags, types.int64, wanted), build) if isinstance(wanted, types.Literal) else None


_IN_WORD = LETTER | ALONE


@inline
def find_edges(
    flags: NDArray[np.uint8],
    first: int,
    last: int,
    starts: NDArray[np.int64],
    begun: int,
    stops: NDArray[np.int64],
    ended: int,
) -> tuple[int, int]:
    """Add the places from `first` to `last` where words begin and end. Gives the new count of each."""
    for at in range(first, last, 64):
        within = ~_u(0) >> _u(max(at + 64 - last, 0))
        begins = _flagged(flags, at, LETTER) & ~_flagged(flags, at - 1, LETTER) | _flagged(flags, at, FIRST)
        ends = _flagged(flags, at - 1, _IN_WORD) & (begins | ~_flagged(flags, at, _IN_WORD))
        begun = _list_bits(begins & within, at, starts, begun)
        ended = _list_bits(ends & within, at, stops, ended)
    return begun, ended


@inline
def _list_bits(bits: np.uint64, base: int, out: NDArray[np.int64], count: int) -> int:
    """Write many at a time, needed or not: a loop that ended with the bits would be guessed wrong each time."""
    while bits:
        found: int = min(count_bits(bits), _LISTED)
        for at in range(_LISTED):
            out[_u(count + at)] = base + np.int64(trailing_zeros(bits))
            bits &= bits - _u(1)
        count += found
    return count
