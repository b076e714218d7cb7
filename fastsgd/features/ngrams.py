"""Which runs of words and of characters are features of a text column."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Ngrams:
    column: str
    words: int  # the longest run of adjacent words
    characters: tuple[int, ...]  # the shortest and the longest run within a word; empty for none
