"""Whether a libsvm file's lines start with XGBoost's `label:weight`, or with a feature and no label."""

import collections
import contextlib
import enum
import re

from fastsgd.io.text.content import Content
from fastsgd.io.text.lines import read_lines

_PIECE_BYTES, _MOST_BYTES = 8192, 1_000_000
_FIRST_WORD = re.compile(rb"^[ \t]*([^\s#:]+)(?::([^\s#]*)([^#\n]*))?", re.MULTILINE)
_NOT_AN_INDEX = re.compile(rb"[+-]\d+|[+-]?\d*\.\d*([eE][+-]?\d+)?")


class Weighted(enum.IntEnum):
    NO = 0
    POSSIBLY = 1  # A column that is never zero, or a one-hot pair of them, looks the same.
    PROBABLY = 2
    YES = 3


def find_weighted(content: Content, skip: int) -> Weighted:
    """By the first lines. It reads on while they leave doubt, as they do in a file that is sorted by label."""
    words: list[tuple[bytes, bytes, bytes]] = []
    with contextlib.closing(read_lines(content, _PIECE_BYTES, skip, peek=True)) as pieces:
        size, check_at = 0, 0
        for piece in pieces:
            size += piece.size
            words += _FIRST_WORD.findall(piece.content().replace(b"\r", b"\n"))
            if words and size >= check_at:
                found, check_at = _judge(words, piece.last), min(4 * size, _MOST_BYTES)
                if found in (Weighted.NO, Weighted.YES) or size >= _MOST_BYTES:
                    return found
    return _judge(words, True)


def _judge(words: list[tuple[bytes, bytes, bytes]], whole_file: bool) -> Weighted:
    """From each line's first word, before and after its colon, and the rest of the line."""
    lines = [line for line in words if line[1] and line[0] != b"qid"]
    if 2 * len(lines) <= len(words):
        return Weighted.NO
    keys = collections.Counter(key for key, _, _ in lines)
    # No index has a sign or a fraction, comes before the qid, or comes twice in a line.
    unlike_index = sum(
        bool(_NOT_AN_INDEX.fullmatch(key)) or b"qid:" in rest or _has_index(rest, key)
        for key, _, rest in lines
    )
    if unlike_index >= min(3, len(lines) / 2):
        return Weighted.YES
    if any(weight.startswith(b"-") for _, weight, _ in lines):
        return Weighted.NO
    others = b" ".join(rest for _, _, rest in lines)
    may_be_classes = b"0" in keys or (not whole_file and keys.keys() == {b"1"})
    if len(keys) > 50 or not may_be_classes or any(_has_index(others, key) for key in keys):
        return Weighted.NO
    unequal = any(not re.fullmatch(rb"1(\.0*)?", weight) for _, weight, _ in lines)
    if len(keys) > 1 and unequal:
        return Weighted.PROBABLY
    return Weighted.POSSIBLY if keys.keys() <= {b"0", b"1"} else Weighted.NO


def _has_index(pairs: bytes, index: bytes) -> bool:
    return b" %s:" % index in pairs or b"\t%s:" % index in pairs
