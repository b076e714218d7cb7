"""The features of one cell of text in plain Python: the same that `features.text` finds in whole columns."""

import functools
import itertools
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator

import numpy as np
from mmh3 import mmh3_32_uintdigest as murmur

from fastsgd.features import alphabet
from fastsgd.features.alphabet import CAPITAL, CASELESS, MARK, SMALL, SYMBOL, UNSPACED
from fastsgd.features.ngrams import CAPITALS_SEED, MOST_FEATURES, RUN_SEED, SHARES, Ngrams

Feature = tuple[int, str]  # a hash, and the word or the run of words that gave it
_LETTERS = CAPITAL + SMALL + CASELESS
_WORD = re.compile(f"[{_LETTERS}][{_LETTERS}{MARK}]*|[{SYMBOL}{UNSPACED}]{MARK}*")
_DOTTED_I = re.compile("i\u0307+")


class _Translation(dict[int, str]):
    """A table for `str.translate` that gives each character's spelling, or the kinds of that spelling."""

    def __init__(self, rules: int, kinds: bool) -> None:
        self._rules, self._kinds = rules, kinds

    def __missing__(self, code: int) -> str:
        found = self[code] = alphabet.spell(chr(code), self._rules)[self._kinds]
        return found


_translation = functools.cache(_Translation)


def text_features(
    texts: Iterable[str], seed: int, rules: int, ngrams: Ngrams
) -> list[tuple[list[Feature], float]]:
    """The features of each family that the cell has, with the value that they share."""
    families: list[dict[int, str]] = [{}, {}, {}]
    words, phrases, runs = families
    repeats: list[Feature] = []
    for text in texts:
        last, before, last_hash, before_hash, joins_at = "", "", 0, 0, -1
        for word, kinds, start in _split(text, rules):
            own = [(hashed := murmur(word.encode(), seed), word)]
            if kinds[0] == CAPITAL and SMALL not in kinds and kinds.count(CAPITAL) > 1:
                own.append((murmur(word.encode(), (seed + CAPITALS_SEED) % 2**32), word))
            if kinds[0] == UNSPACED and ngrams.words == 1:
                if start == joins_at:
                    own.insert(0, (murmur((last + word).encode(), seed), last + word))
                joins_at = start + len(kinds)
            if rules == 1:
                repeats += own
            else:
                _add(words, own, rules)
            if last and ngrams.words > 1:
                pair = murmur(hashed.to_bytes(4, "little"), last_hash)
                own = [(pair, f"{last} {word}")]
                if before and ngrams.words > 2:
                    own.append((murmur(pair.to_bytes(4, "little"), before_hash), f"{before} {last} {word}"))
                _add(phrases, own, rules)
            if ngrams.characters and kinds[0] in _LETTERS:
                _add(runs, _runs(word, (seed + RUN_SEED) % 2**32, *ngrams.characters), rules)
            last, before, last_hash, before_hash = word, last, hashed, last_hash
    if rules < 3:
        return [(repeats or list(words.items()), 1.0)]
    present = [(family, share) for family, share in zip(families, SHARES, strict=True) if family]
    shares = sum(share for _, share in present)
    return [
        (list(family.items()), float(np.float32(math.sqrt(share / (shares * len(family))))))
        for family, share in present
    ]


def _add(family: dict[int, str], features: Iterable[Feature], rules: int) -> None:
    for hashed, word in features:
        if len(family) >= MOST_FEATURES and rules >= 3:
            return
        family.setdefault(hashed, word)


def _runs(word: str, seed: int, shortest: int, longest: int) -> Iterator[Feature]:
    marked = f"<{word}>"
    for start in range(len(marked)):
        for stop in range(start + shortest, min(start + longest, len(marked)) + 1):
            yield murmur(marked[start:stop].encode(), seed), word


def _split(text: str, rules: int) -> Iterator[tuple[str, str, int]]:
    """Each word, with the kinds of its characters and its start in the folded text."""
    plain = text.isascii()
    if rules < 3:
        # These two are where Python's lower-casing departs from Unicode's simple mapping.
        text = unicodedata.normalize("NFKC", text).replace("\u0130", "i").replace("\u03a3", "\u03c3").lower()
        text = unicodedata.normalize("NFC", text)
    elif not plain:
        text.encode()  # A lone surrogate is no text, and raises here.
    folded, kinds = (text.translate(_translation(rules, wanted)) for wanted in (False, True))
    for match in _WORD.finditer(kinds):
        word = folded[match.start() : match.end()]
        yield word if plain or MARK not in match[0] else _order_marks(word), match[0], match.start()


def _order_marks(word: str) -> str:
    ordered: list[str] = []
    for character in _DOTTED_I.sub("i", word):
        rank, earlier = unicodedata.combining(character), reversed(ordered[-alphabet.MARKS_PASSED :])
        passed = itertools.takewhile(lambda mark: unicodedata.combining(mark) > rank > 0, earlier)  # noqa: B023
        ordered.insert(len(ordered) - len(list(passed)), character)
    return "".join(ordered)
