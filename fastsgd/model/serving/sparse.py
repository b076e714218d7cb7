"""The terms of a margin that come from tokens, their crosses, and sparse rows."""

import itertools
import numbers
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from mmh3 import mmh3_32_uintdigest as murmur

from fastsgd.features.cells import category, cell_text, words
from fastsgd.features.effects import Slope
from fastsgd.model.serving.terms import Numbers, Row, Term
from fastsgd.model.serving.values import items, number, refusal

Tokens = list[tuple[int, Any]]  # Each one's hash, and how to show it.


_BOOLEANS = frozenset(
    "".join(letters)
    for word in ("true", "false")
    for letters in itertools.product(*zip(word, word.upper(), strict=True))
)


def salt(column: str) -> int:
    return murmur(column.encode(), 0)


@dataclass(frozen=True, slots=True)
class _Hashed(Term):
    column: str
    salt: int
    mask: int
    uuids_as_text: bool

    def tokens(self, row: Row) -> Tokens:
        value = row.get(self.column)
        try:
            cells = None if type(value) is str else items(value)
            return self._tokens([value] if cells is None else cells)
        except UnicodeError:
            raise refusal(self.column, value, "is not UTF-8 text") from None
        except TypeError as error:
            raise refusal(self.column, value, error) from None

    def hashes(self, row: Row) -> list[int]:
        return [hashed for hashed, _ in self.tokens(row)]

    def _tokens(self, cells: Sequence[Any]) -> Tokens:
        raise NotImplementedError

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for hashed in self.hashes(row):
            places.append(hashed & self.mask)
            amounts.append(1.0)

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [(self.column, shown) for _, shown in self.tokens(row)]


@dataclass(frozen=True, slots=True)
class Category(_Hashed):
    def hashes(self, row: Row) -> list[int]:
        if type(value := row.get(self.column)) is str and value.isascii():
            return [murmur(category(value), self.salt)]
        return _Hashed.hashes(self, row)

    def _tokens(self, cells: Sequence[Any]) -> Tokens:
        return [(murmur(category(cell_text(cell, self.uuids_as_text)), self.salt), cell) for cell in cells]


@dataclass(frozen=True, slots=True)
class Categories(Term):
    """Columns of categories, in one loop that knows the values which are their own tokens."""

    each: Sequence[Category]

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for one in self.each:
            value = row.get(one.column)
            if type(value) is str and value.isascii():
                token = value.encode() if value.isalnum() and value not in _BOOLEANS else category(value)
            elif value is None or type(value) is int:
                token = b"" if value is None else b"%d" % value
            else:
                one.add(row, places, amounts)
                continue
            places.append(murmur(token, one.salt) & one.mask)
            amounts.append(1.0)

    def parts(self) -> list[Term]:
        return list(self.each)

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        return [label for one in self.each for label in one.labels(row)]


@dataclass(frozen=True, slots=True)
class Text(_Hashed):
    distinct: bool

    def _tokens(self, cells: Sequence[Any]) -> Tokens:
        found = [
            (murmur(word.encode(), self.salt), word)
            for cell in cells
            for word in words(cell_text(cell, self.uuids_as_text))
        ]
        return list(dict(found).items()) if self.distinct else found


@dataclass(frozen=True, slots=True)
class Sloped:
    """A numeric column as a member of a cross."""

    number: Numbers  # of that column alone
    slope: Slope
    salt: int

    def tokens(self, row: Row) -> Tokens:
        return [(self.salt, row.get(self.slope.column))]

    def hashes(self, row: Row) -> list[int]:
        return [self.salt]

    def amount(self, row: Row) -> float:
        places: list[int] = []
        amounts: list[float] = []
        self.number.add(row, places, amounts)
        [own] = self.number.each
        # The last entry is the column's input, less its own centre.
        return (
            (amounts[-1] + (own.centre - self.slope.centre)) / self.slope.scale
            if places[-1] == own.place
            else 0.0
        )


@dataclass(frozen=True, slots=True)
class Cross(Term):
    name: str
    members: Sequence[_Hashed | Sloped]
    mask: int

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        hashes, amount = None, 1.0
        for member in self.members:
            own = member.hashes(row)
            if hashes is not None:
                own = [murmur(right.to_bytes(4, "little"), left) for left in hashes for right in own]
            hashes = own
            amount *= member.amount(row) if isinstance(member, Sloped) else 1.0
        for hashed in hashes or ():
            places.append(hashed & self.mask)
            amounts.append(amount)

    def labels(self, row: Row) -> list[tuple[str, Any]]:
        shown = ([each for _, each in member.tokens(row)] for member in self.members)
        return [(self.name, values) for values in itertools.product(*shown)]


@dataclass(frozen=True, slots=True)
class SparseRow(Term):
    """Keys are indices or, if `hashed`, VW's `namespace^feature`. An index beyond those of training is ignored."""

    slots: int
    hashed: bool

    def add(self, row: Row, places: list[int], amounts: list[float]) -> None:
        for key, value in row.items():
            place, amount = self._place(key), number(value, key)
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
