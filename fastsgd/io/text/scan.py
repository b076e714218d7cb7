"""What the jitted parsers share: reading bytes, line ends and decimal numbers.

Every function needs its text to end in a line end followed by `PADDING` more bytes.
"""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import leading_zeros, trailing_zeros
from numpy.typing import NDArray

from fastsgd.core.jit import inline
from fastsgd.core.simd.scalar import byte_at, high_product, power_of_two, word_at

Bytes = NDArray[np.uint8]
PADDING = 8
TAB, LF, CR, SPACE, HASH, APOSTROPHE, PLUS, MINUS, DOT, ZERO, COLON, BAR = b"\t\n\r #'+-.0:|"

u64: Any = np.uint64
_LEAST_POWER, _GREATEST_POWER = -343, 309  # beyond them, any 19 digits are zero or infinity
_TENS = np.array([10**n for n in range(9)], np.uint64)
_ROOM = np.array([10 ** (19 - n) for n in range(9)], np.uint64)  # below this, n more digits fit 64 bits
_EXACT_TENS = np.array([float(10**n) for n in range(23)])


def _leading_bits(power: int) -> tuple[int, int, int]:
    """The first 128 bits of 10^power, as two words, and the power of two of the first word's unit."""
    scaled = (10**power << 1400) if power >= 0 else (1 << 1400) // 10**-power
    dropped = scaled.bit_length() - 128
    return *divmod(scaled >> dropped, 2**64), (dropped - 1400 + 64) % 2**64


_WIDE_TENS = np.array([_leading_bits(n) for n in range(_LEAST_POWER, _GREATEST_POWER + 1)], np.uint64)


@inline
def next_line(text: Bytes, at: int) -> int:
    """Where the line after the one that holds `at` starts."""
    while (byte_at(text, at) != LF) & (byte_at(text, at) != CR):
        at += 1
    return at + 1 + ((byte_at(text, at) == CR) & (byte_at(text, at + 1) == LF))


@inline
def digits_at(text: Bytes, at: int) -> tuple[Any, int]:
    """The value and the count of the digits at `at`, up to eight, with no branch on their number."""
    word = word_at(text, at) ^ u64(0x3030303030303030)
    others = ((word + u64(0x7676767676767676)) | word) & u64(0x8080808080808080)
    count = np.int64(trailing_zeros(others) >> u64(3))
    half = u64(32 - 4 * count)  # a single shift by 64 is undefined
    word = (word << half) << half
    word = ((word * u64(10 * 2**8 + 1)) >> u64(8)) & u64(0x00FF00FF00FF00FF)
    word = ((word * u64(100 * 2**16 + 1)) >> u64(16)) & u64(0x0000FFFF0000FFFF)
    return (word * u64(10_000 * 2**32 + 1)) >> u64(32), count  # type: ignore[return-value]


@inline
def _scale(digits: Any, power: int) -> float:
    """digits * 10^power, through a 128-bit product as in Eisel and Lemire's method."""
    row = u64(min(max(power, _LEAST_POWER), _GREATEST_POWER) - _LEAST_POWER)
    shift = leading_zeros(digits)
    digits <<= shift
    carried = high_product(digits, _WIDE_TENS[row, 1])
    low = digits * _WIDE_TENS[row, 0] + carried
    high = (high_product(digits, _WIDE_TENS[row, 0]) + u64(low < carried)) | u64(low != 0)
    twos = int(np.int64(_WIDE_TENS[row, 2] - shift)) + 64
    return float(high) * power_of_two(twos >> 1) * power_of_two(twos - (twos >> 1))


@inline
def number_at(text: Bytes, at: int) -> tuple[float, int]:
    """The decimal number at `at` and where it ends. NaN if there is none; infinite if it is too large.

    Correctly rounded, but for subnormals, exact ties and digits past the 19th, which may cost one ulp.
    """
    byte = byte_at(text, at)
    sign = -1.0 if byte == MINUS else 1.0
    at += (byte == MINUS) | (byte == PLUS)
    digits, power, start = u64(0), 0, at
    digit = u64(byte_at(text, at) - ZERO)
    while digit < u64(10):
        if digits < u64(10**18):
            digits = digits * u64(10) + digit
        else:
            power += 1
        at += 1
        digit = u64(byte_at(text, at) - ZERO)
    if byte_at(text, at) == DOT:
        at, start, count = at + 1, start + 1, 8
        while count == 8:
            more, count = digits_at(text, at)
            at, kept = at + count, count
            while digits >= _ROOM[u64(kept)]:
                more, kept = more // u64(10), kept - 1
            digits, power = digits * _TENS[u64(kept)] + more, power - kept
    if at == start:
        return np.nan, at
    if byte_at(text, at) | 32 == 101:  # e or E
        byte = byte_at(text, at + 1)
        at += 1 + ((byte == MINUS) | (byte == PLUS))
        exponent, start = 0, at
        while u64(byte_at(text, at) - ZERO) < u64(10):
            exponent = min(exponent * 10 + byte_at(text, at) - ZERO, 10**12)
            at += 1
        if at == start:
            return np.nan, at
        power += -exponent if byte == MINUS else exponent
    if digits < u64(2**53) and -22 <= power <= 0:  # both operands are exact, so there is one rounding
        return sign * float(np.int64(digits)) / _EXACT_TENS[u64(-power)], at
    return sign * (_scale(digits, power) if digits else 0.0), at
