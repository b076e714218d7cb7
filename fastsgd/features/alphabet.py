"""How each character of a text is spelled once case and form are folded, and what part it plays in a word."""

import unicodedata

# The kinds of character. Each is a letter, so that a regular expression can find the words among them.
CAPITAL, SMALL, CASELESS, MARK, SYMBOL, UNSPACED, SEPARATOR = "CscmyU "
MARKS_PASSED = 30  # the most that a combining mark moves back, on its way to Unicode's canonical order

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
# The grapheme joiner, Hangul fillers and variation selectors, which show nothing but are not of category Cf.
_INVISIBLE_BLOCKS = [
    (0x034F, 0x034F),
    (0x115F, 0x1160),
    (0x180B, 0x180F),
    (0xFE00, 0xFE0F),
    (0xE0100, 0xE01EF),
]
_LAST_EARLY_LETTER = "\U000323af"  # Under rules 1 and 2, any later character separates words.


def spell(character: str, rules: int) -> tuple[str, str]:
    """The characters that stand for this one, and the kind of each. Rules 1 and 2 fold all but ASCII beforehand."""
    if rules < 3:
        if character > _LAST_EARLY_LETTER or unicodedata.category(character)[0] not in "LMN":
            return " ", SEPARATOR
        character = character.lower() if character.isascii() else character
        return character, UNSPACED if _is_within(character, UNSPACED_BLOCKS) else CASELESS
    spelling, kinds = "", ""
    for part in unicodedata.normalize("NFKD", character).replace("I\u0307", "I"):
        if unicodedata.category(part) != "Cf" and not _is_within(part, _INVISIBLE_BLOCKS):
            for folded in unicodedata.normalize("NFKD", part.casefold()):
                spelling, kinds = spelling + folded, kinds + _classify(folded, part)
    return spelling, kinds


def _classify(folded: str, written: str) -> str:
    category = unicodedata.category(folded)
    if category[0] == "Z" or category == "Cc":
        return SEPARATOR
    if category[0] == "M":
        return MARK
    if category[0] not in "LN":  # So an emoji is a symbol even where it is newer than Python's tables.
        return SYMBOL
    if _is_within(folded, UNSPACED_BLOCKS):
        return UNSPACED
    return {"Lu": CAPITAL, "Ll": SMALL}.get(unicodedata.category(written), CASELESS)


def _is_within(character: str, blocks: list[tuple[int, int]]) -> bool:
    code = ord(character)
    return code >= blocks[0][0] and any(low <= code <= high for low, high in blocks)
