"""Which characters make words."""

import unicodedata

SEPARATOR, LETTER, UNSPACED = 0, 1, 2
CHARACTERS = 0x323B0  # Any later one separates words.
# Thai and Lao, Myanmar, Khmer, kana, and the blocks of Han ideographs: scripts that put no space between words.
UNSPACED_BLOCKS = [
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3040, 0x30FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (0x20000, 0x323AF),
]


def is_word_character(code: int) -> bool:
    return code < CHARACTERS and unicodedata.category(chr(code))[0] in "LMN"
