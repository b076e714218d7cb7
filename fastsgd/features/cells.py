"""The tokens of one Python value, by the rules that `tokens` applies to whole columns. It needs no pyarrow."""

import datetime as dt
import decimal
import functools
import math
import numbers
import re
import unicodedata
import uuid
from typing import Any

import numpy as np

SPACE = " \t\n\v\f\r"
_ZERO_FRACTION = re.compile(r"(-?(?:0|[1-9][0-9]*))\.0+")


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


@functools.lru_cache(maxsize=1 << 12)
def folded(name: str) -> str:
    """A column's name, without the letter case and spacing that seldom tell two columns apart."""
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()
