"""The terms of a margin that come from tokens, their crosses, and sparse rows."""

import itertools
import numbers
import unicodedata
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmh3 import mmh3_32_uintdigest as murmur

from fastsgd.features.cells import category, is_missing
from fastsgd.features.effects import Slope
from fastsgd.features.ngrams import Ngrams
from fastsgd.features.values import Missing, Spelling
from fastsgd.model.serving.terms import Number, Numbers, Row, Term
from fastsgd.model.serving.text import text_features
from fastsgd.model.serving.values import items, number, refusal

Entries = list[tuple[int, float, Any]]  # Each one's hash, its value, and how to show it.
_BOOLEANS = frozenset(
    "".join(letters)
    for word in ("true", "false")
    for letters in itertools.product(*zip(word, word.upper(), strict=True))
)


def salt(column: str) -> int:
    return murmur(column.encode(), 0)


@dataclass(frozen=True, slots=True)
class Hashed(Term):
    name: str
    mask: int

    @abstractmethod
    def entries(self, row: Row) -> Entries:
        """Give the row's features."""

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for hashed, amount, _ in self.entries(row):
            places.append(hashed & self.mask)
            amounts.append(amount)

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [(self.name, shown) for _, _, shown in self.entries(row)]


@dataclass(frozen=True, slots=True)
class _Column(Hashed):
    salt: int
    spelling: Spelling

    def entries(self, row: Row) -> Entries:
        value = row.get(self.name)
        try:
            cells = None if type(value) is str else items(value)
            return self._hash([value] if cells is None else cells)
        except UnicodeError:
            raise refusal(self.name, value, "is not UTF-8 text") from None
        except TypeError as error:
            raise refusal(self.name, value, error) from None

    @abstractmethod
    def _hash(self, cells: Sequence[Any]) -> Entries:
        """Give the features of a value, or of a list's items."""


@dataclass(frozen=True, slots=True)
class Category(_Column):
    holds_lists: bool

    def entries(self, row: Row) -> Entries:
        return [] if self.holds_lists and is_missing(row.get(self.name)) else _Column.entries(self, row)

    def _hash(self, cells: Sequence[Any]) -> Entries:
        return [(murmur(category(self.spelling.spell(cell)), self.salt), 1.0, cell) for cell in cells]


class Categories(Term):
    """Columns of categories, in one loop that knows the values which are their own tokens."""

    def __init__(self, columns: Sequence[Category]) -> None:
        self._columns = [
            (column, column.spelling.held, _BOOLEANS | column.spelling.missing.texts) for column in columns
        ]

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for column, held, respelled in self._columns:
            value: Any = row.get(column.name)
            if type(value) is str and held is None and value.isascii():
                token = value.encode() if value.isalnum() else category(value)
                plain = (value if value.isalnum() else token.decode()) not in respelled
            else:
                is_ruled = column.spelling.missing.numbers or column.spelling.width
                plain = type(value) is int and held in (None, "number") and not is_ruled
                token = b"%d" % value if plain else b""
            if plain or (value is None and not column.holds_lists):
                places.append(murmur(token, column.salt) & column.mask)
                amounts.append(1.0)
            else:
                column.add(row, places, amounts)

    def parts(self) -> list[Term]:
        return [column for column, _, _ in self._columns]

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [label for column in self.parts() for label in column.labels(row)]


@dataclass(frozen=True, slots=True)
class Text(_Column):
    """Its entries are shown as the word, or the run of words, that gave them."""

    ngrams: Ngrams

    def _hash(self, cells: Sequence[Any]) -> Entries:
        spelled = map(self.spelling.spell, cells)
        texts = (text.decode() if isinstance(text, bytes) else text for text in spelled)
        families = text_features(texts, self.salt, self.spelling.rules, self.ngrams)
        return [(hashed, value, word) for family, value in families for hashed, word in family]

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [(self.name, unicodedata.normalize("NFC", word)) for _, _, word in self.entries(row)]


@dataclass(frozen=True, slots=True)
class Sloped:
    """A numeric column as a member of a cross."""

    number: Number
    slope: Slope
    salt: int

    def entries(self, row: Row) -> Entries:
        places: list[int] = []
        amounts: list[float] = []
        Numbers([self.number]).add(row, places, amounts)
        # The last entry is the column's input, less its own centre.
        amount = (amounts[-1] + (self.number.centre - self.slope.centre)) / self.slope.scale
        counts = places[-1] == self.number.place and abs(amount) <= self.slope.largest
        return [(self.salt, amount if counts else 0.0, row.get(self.slope.column))]


@dataclass(frozen=True, slots=True)
class Cross(Hashed):
    members: Sequence[_Column | Sloped]

    def entries(self, row: Row) -> Entries:
        found = [(hashed, amount, (shown,)) for hashed, amount, shown in self.members[0].entries(row)]
        for member in self.members[1:]:
            own = member.entries(row)
            found = [
                (murmur(right.to_bytes(4, "little"), left), amount * factor, (*shown, more))
                for left, amount, shown in found
                for right, factor, more in own
            ]
        return found


@dataclass(frozen=True, slots=True)
class SparseRow(Term):
    """Keys are indices or, if `hashed`, VW's `namespace^feature`. An index beyond those of training is ignored."""

    slots: int
    hashed: bool
    missing: Missing

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for key, value in row.items():
            place, amount = self._place(key), 0.0 if value in self.missing else number(value, key)
            if amount is None and value is not None:
                raise refusal(key, value, "is not a number. Leave a missing value out of a sparse row")
            places.append(place if place < self.slots else 0)
            amounts.append(amount if amount and place < self.slots else 0.0)

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return list(row.items())

    def _place(self, key: Any) -> int:
        if self.hashed:
            if not isinstance(key, str):
                raise refusal(key, key, 'is not the name of a VW feature, such as "user^age"')
            name = unicodedata.normalize("NFC", key if "^" in key else f"^{key}")
            return murmur(name.encode(errors="surrogatepass"), 0) & (self.slots - 1)
        if (isinstance(key, int | numbers.Integral) and int(key) >= 0) or (
            isinstance(key, str) and key.isdecimal()
        ):
            return int(key)
        raise refusal(key, key, "is not an index. The model's rows map whole numbers from 0 to values")
