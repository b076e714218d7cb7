"""Which runs of words and of characters are features of a text column."""

from collections.abc import Iterable
from dataclasses import dataclass

MOST_FEATURES = 2**18  # of one family in one cell: words, runs of words, or runs of characters
SHARES = (2, 1, 2)  # of a cell's squared length, for each of those families that it has
RUN_SEED, CAPITALS_SEED = 1, 2  # added to a column's seed


@dataclass(frozen=True)
class Ngrams:
    column: str
    words: int = 1  # the longest run of adjacent words; 0 where the column is read, and hashed elsewhere
    characters: tuple[int, ...] = ()  # the shortest and the longest run within a word; empty for none


def find_ngrams(chosen: Iterable[Ngrams], column: str) -> Ngrams:
    """Give a column's n-grams. One that has none, as under rules 1 and 2, gives words alone."""
    return next((ngrams for ngrams in chosen if ngrams.column == column), Ngrams(column))
