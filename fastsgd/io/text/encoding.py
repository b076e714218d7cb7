"""Finding a text's encoding, and reading it as UTF-8."""

import codecs
import re

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Windows-1252 is Latin-1 with more punctuation. Its five unused bytes keep their Latin-1 meaning.
_WESTERN = "".join(bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(256))
_STRAY = re.compile("[\udc80-\udcff]")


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


def from_western(text: bytes) -> bytes | None:
    """Text as UTF-8, reading each byte that is not UTF-8 as Windows-1252. None if it is another script."""
    escaped = text.decode(errors="surrogateescape")
    high = len(text) - len(text.decode("ascii", "ignore"))
    stray = len(text) - len(text.decode(errors="ignore").encode())
    # Accents come one or two at a time, but Cyrillic, Greek or Chinese fill whole words with high bytes.
    if 4 * stray > high and 2 * sum(map(len, re.findall(rb"[\x80-\xff]{4,}", text))) > high:
        return None
    if stray == high:
        return codecs.charmap_decode(text, "strict", _WESTERN)[0].encode()
    return _STRAY.sub(lambda match: _WESTERN[ord(match[0]) - 0xDC00], escaped).encode()
