"""The tokens of one Python value, by the rules that `tokens` applies to whole columns. It needs no pyarrow."""

import datetime as dt
import decimal
import functools
import itertools
import math
import numbers
import re
import unicodedata
import uuid
from typing import Any

import numpy as np

from fastsgd.features.alphabet import UNSPACED_BLOCKS, is_word_character

SEPARATOR, LETTER, UNSPACED = 0, 1, 2
SPACE = " \t\n\v\f\r"
_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")
_ASCII_WORD = re.compile("[a-z0-9]+")


@functools.lru_cache(maxsize=1 << 14)
def _kind(character: str) -> int:
    if not is_word_character(code := ord(character)):
        return SEPARATOR
    return UNSPACED if any(low <= code <= high for low, high in UNSPACED_BLOCKS) else LETTER


def is_missing(value: Any) -> bool:
    """None, NaN, NaT, or pandas' NA."""
    if value is None or type(value).__name__ == "NAType":
        return True
    return isinstance(unequal := value != value, bool | np.bool_) and bool(unequal)


def _float_text(value: float | np.floating[Any]) -> str:
    """As Arrow casts it: the fewest digits in its own precision, with an exponent outside 1e-6 to 1e10."""
    if math.isinf(value):
        return str(value)
    if abs(float(value)) < 2.0**63 and value == int(value):
        return str(int(value))
    value = np.float32(value) if isinstance(value, np.float16) else value
    text = np.format_float_scientific(value, trim="-", exp_digits=1)
    return np.format_float_positional(value) if -6 <= int(text.partition("e")[2]) < 10 else text


def cell_text(value: Any, uuids_as_text: bool = True) -> str | bytes:
    """Raises `TypeError`, with the end of a sentence about the value, for what has no one spelling."""
    if isinstance(value, str | bytes):
        return value
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if is_missing(value):
        return ""
    if isinstance(value, dt.datetime | dt.time | dt.timedelta | np.datetime64 | np.timedelta64):
        raise TypeError("is a time, whose token depends on its column's unit. Give its text, as in training")
    if isinstance(value, numbers.Integral):
        return str(int(value))
    if isinstance(value, float | np.floating):
        return _float_text(value)
    if isinstance(value, uuid.UUID):
        return str(value) if uuids_as_text else value.bytes
    if isinstance(value, decimal.Decimal | dt.date) or type(value).__name__ == "Interval":
        return str(value)
    raise TypeError(f"is a {type(value).__name__}, where text or a number is expected")


def _tidied(text: str) -> str:
    text = text.strip(SPACE)
    if "." in text:
        whole = _ZERO_FRACTION.fullmatch(text)
        return whole[1] if whole else text
    return lower if len(text) < 6 and (lower := text.lower()) in ("true", "false") else text


def category(text: str | bytes) -> bytes:
    if isinstance(text, bytes):
        return _tidied(text.decode("latin-1")).encode("latin-1")
    return _tidied(text if text.isascii() else unicodedata.normalize("NFC", text)).encode()


def words(text: str | bytes) -> list[str]:
    text = text.decode() if isinstance(text, bytes) else text
    if text.isascii():
        return _ASCII_WORD.findall(text.lower())
    # These two are where Python's lower-casing departs from Unicode's simple mapping.
    text = unicodedata.normalize("NFKC", text).replace("\u0130", "i").replace("\u03a3", "\u03c3").lower()
    found: list[str] = []
    for kind, group in itertools.groupby(unicodedata.normalize("NFC", text), _kind):
        if kind == LETTER:
            found.append("".join(group))
        elif kind == UNSPACED:
            characters = list(group)
            found += [*characters, *map("".join, itertools.pairwise(characters))]
    return found


@functools.lru_cache(maxsize=1 << 12)
def folded(name: str) -> str:
    """A column's name, without the letter case and spacing that seldom tell two columns apart."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()
