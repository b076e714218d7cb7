"""Finding a text's encoding, and reading it as UTF-8."""

import codecs
import re

from fastsgd.io import sniff

_WIDE = ["utf_16", "utf_16_le", "utf_16_be", "utf_32", "utf_32_le", "utf_32_be"]
_WHOLE_CHARACTERS = re.compile(rb"(?:....)*..[^\xd8-\xdb]{2}", re.DOTALL)  # It ends in no half of a pair.
# Windows-1252 is Latin-1 with more punctuation. Its five unused bytes keep their Latin-1 meaning.
_WESTERN = {0xDC00 + byte: bytes([byte]).decode("cp1252", "ignore") or chr(byte) for byte in range(128, 256)}


def wide_encoding(head: bytes) -> str | None:
    """Which form of UTF-16 or UTF-32 a text is in, or None for any other text and for binary data."""
    is_narrow = sniff.is_text(head) and not head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if is_narrow or sniff.binary_format(head) or sniff.foreign(head):
        return None
    import charset_normalizer

    sample = _WHOLE_CHARACTERS.match(head)
    # Data has far more marks and digits than prose, so no amount of them rules an encoding out.
    found = charset_normalizer.from_bytes(
        sample[0] if sample else head, threshold=100, cp_isolation=_WIDE
    ).best()
    return found.encoding if found is not None and sniff.is_text(found.output()) else None


def from_western(text: bytes) -> bytes | None:
    """Text as UTF-8, reading each byte that is not UTF-8 as Windows-1252. None if it is another script."""
    escaped = text.decode(errors="surrogateescape")
    words = re.findall(r"[\udc80-\udcff][^\0-\x7f]*", escaped)
    # Accents come one or two at a time, but Cyrillic, Greek or Chinese fill whole words with high bytes.
    if 2 * sum(len(word) for word in words if len(word) >= 4) > sum(map(len, words)):
        return None
    return re.sub(r"[\udc80-\udcff]", lambda stray: _WESTERN[ord(stray[0])], escaped).encode()
