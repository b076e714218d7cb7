"""The features of a text, written from docs/reference/hashing.md alone."""

import math
import re
import struct
import unicodedata

import mmh3
import numpy as np

UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af]"
)
INVISIBLE = re.compile("[\u034f\u115f\u1160\u180b-\u180f\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def murmur(data, seed=0):
    return mmh3.hash(data, seed % 2**32, signed=False)


def join(left, right):
    return murmur(struct.pack("<I", right), left)


def early_words(text):
    words, previous, before = [], None, ""
    lower = "".join(char.lower()[0] for char in unicodedata.normalize("NFKC", text))
    for char in unicodedata.normalize("NFC", lower):
        kind = None
        if unicodedata.category(char)[0] in "LMN" and ord(char) <= 0x323AF:
            kind = "unspaced" if UNSPACED.match(char) else "letter"
        if kind == previous == "letter":
            words[-1] += char
        elif kind:
            words += [before + char, char] if kind == previous else [char]
        previous, before = kind, char
    return words


def split(text):
    """Each word as [kind, folded text, the categories of its written characters, whether it touches the last]."""
    words, open_kind = [], None
    for written in "".join(unicodedata.normalize("NFKD", char) for char in text):
        if unicodedata.category(written) == "Cf" or INVISIBLE.match(written):
            continue
        for char in unicodedata.normalize("NFKD", written.casefold()):
            category = unicodedata.category(char)
            if category[0] == "Z" or category == "Cc":
                open_kind = None
            elif category[0] == "M":
                if open_kind and not (char == "\u0307" and words[-1][1].endswith("i")):
                    words[-1][1] += char
            else:
                kind = (
                    "symbol" if category[0] not in "LN" else "unspaced" if UNSPACED.match(char) else "letters"
                )
                if not kind == open_kind == "letters":
                    words.append([kind, "", [], kind == open_kind])
                words[-1][1] += char
                words[-1][2].append(unicodedata.category(written))
                open_kind = kind
    return [(kind, unicodedata.normalize("NFD", word), *rest) for kind, word, *rest in words]


def describe_text(texts, column, rules=3, words=1, characters=()):
    """The hash and the value of each feature of a cell, which is a list of texts."""
    seed = murmur(column.encode())
    if rules < 3:
        hashes = [murmur(word.encode(), seed) for text in texts for word in early_words(text or "")]
        return [(hashed, 1.0) for hashed in (hashes if rules == 1 else set(hashes))]
    single, phrases, runs = set(), set(), set()
    for found in (split(text or "") for text in texts):
        hashes = [murmur(word.encode(), seed) for _, word, _, _ in found]
        pairs = list(map(join, hashes, hashes[1:]))
        single.update(hashes)
        phrases.update(pairs * (words > 1), list(map(join, hashes, pairs[1:])) * (words > 2))
        for at, (kind, word, cases, touches) in enumerate(found):
            if kind == "unspaced" and touches and words == 1:
                single.add(murmur((found[at - 1][1] + word).encode(), seed))
            if kind == "letters" and cases[0] == "Lu" and "Lu" in cases[1:] and "Ll" not in cases:
                single.add(murmur(word.encode(), seed + 2))
            if kind == "letters" and characters:
                for size in range(characters[0], characters[1] + 1):
                    marked = f"<{word}>"
                    starts = range(len(marked) - size + 1)
                    runs.update(murmur(marked[start : start + size].encode(), seed + 1) for start in starts)
    families = [(family, share) for family, share in ((single, 2), (phrases, 1), (runs, 2)) if family]
    total = sum(share for _, share in families)
    return [
        (hashed, float(np.float32(math.sqrt(share / total / len(family)))))
        for family, share in families
        for hashed in family
    ]
