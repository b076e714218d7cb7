"""Finding columns' types, and how their values are written, from a sample of their cells."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.io.columns import as_mask, column_of, strings_of, values_of
from fastsgd.io.csv.cells import NO_VALUE, ColumnType, ValueFormat
from fastsgd.io.csv.dates import DATE, TIMESTAMP, written_zones
from fastsgd.io.csv.numbers import CURRENCIES, WITH_COMMA, WITH_POINT, standard_signs

_AMOUNT = r"[+-]?\d[\d.,]*"
_PERCENTAGE = r"^[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)? ?%$|^\(\d[\d.,]*%\)$"
_MONEY = rf"^[+-]?[{CURRENCIES}] ?{_AMOUNT}$|^{_AMOUNT} ?[{CURRENCIES}]$"
_WITH_UNIT = rf"{_MONEY}|^{_AMOUNT} ?[\pL°][\pL/²³]{{0,5}}$|{_PERCENTAGE}"
_EMPTY = strings_of([""])[0]


class CellKinds(NamedTuple):
    """What each of some cells could be."""

    absent: NDArray[np.bool_]
    point: NDArray[np.bool_]  # a number, if the decimal mark is a point
    comma: NDArray[np.bool_]
    whole: NDArray[np.bool_]
    code: NDArray[np.bool_]  # digits with a leading zero, or too many for an int64
    hexadecimal: NDArray[np.bool_]
    unit: NDArray[np.bool_]  # a number with a unit
    date: NDArray[np.bool_]
    truth: NDArray[np.bool_]
    length: NDArray[np.int32]
    identity: NDArray[np.int32]  # equal for equal cells

    @classmethod
    def of(cls, columns: Sequence[pa.Array]) -> "CellKinds":
        """For columns of one length. Each array has a row a column."""
        encoded = pc.coalesce(pa.concat_arrays(columns), _EMPTY).dictionary_encode()
        texts, at = standard_signs(encoded.dictionary), values_of(encoded.indices).reshape(len(columns), -1)
        code = r"^(0\d+|\d{20,}|9[2-9]\d{17})$"
        patterns = (WITH_POINT, WITH_COMMA, r"^[+-]?\d+$", code, "^[0-9a-fA-F]+$")
        found = [as_mask(pc.is_in(pc.ascii_lower(texts), NO_VALUE))]
        found += [_matches(texts, pattern) for pattern in patterns]
        # pyarrow compiles a pattern at every call, and for these that takes longer than a small file does.
        others = ~(found[1] | found[2]) & _matches(texts, r"\d")
        found += [_matches(texts, _unit_pattern(texts, others), others), _matches(texts, DATE, others)]
        found += [_matches(texts, "(?i)^(true|false)$"), values_of(pc.binary_length(texts))]
        return cls(*(flags[at] for flags in found), at)  # type: ignore[call-arg]

    @property
    def typed(self) -> NDArray[np.bool_]:
        return self.point | self.comma | self.date | self.truth

    def at(self, index: object) -> "CellKinds":
        return CellKinds(*(array[index] for array in self))  # type: ignore[call-overload]


def _matches(texts: pa.Array, pattern: str, among: NDArray[np.bool_] | None = None) -> NDArray[np.bool_]:
    if among is None:
        return as_mask(pc.match_substring_regex(texts, pattern))
    found = among.copy()
    if among.any():
        found[among] = _matches(texts.filter(column_of(among)), pattern)
    return found


def _unit_pattern(texts: pa.Array, among: NDArray[np.bool_]) -> str:
    """Without the class of all letters, unless some unit may need it."""
    needed = _matches(texts, rf"^{_AMOUNT} ?[A-Za-z/]{{0,5}}[^ -~]", among).any()
    return _WITH_UNIT if needed else _WITH_UNIT.replace(r"\pL", "A-Za-z")


def infer_columns(columns: Sequence[pa.Array], style: ValueFormat) -> tuple[list[ColumnType], ValueFormat]:
    """The columns' types, null where they have no values, and the style with the decimal mark that they show."""
    traits = CellKinds.of(columns)
    absent = traits.absent
    # Most columns are plain numbers, which are told for all at once.
    plain = np.all(traits.point | traits.comma | absent, axis=1) & ~np.any(traits.code, axis=1)
    whole, empty = np.all(traits.whole | absent, axis=1), np.all(absent, axis=1)
    plain &= whole | ~np.all(traits.hexadecimal | absent, axis=1)
    numbers, null = (ColumnType(pa.float64()), ColumnType(pa.int64())), ColumnType(pa.null())
    found = [
        null if empty[at] else numbers[bool(whole[at])] if plain[at] else _infer(cells, traits.at(at))
        for at, cells in enumerate(columns)
    ]
    numeric = traits.at(np.array([column.type == numbers[0].type for column in found]))
    return found, style if style.decimal else _with_decimal(style, numeric)


def _with_decimal(style: ValueFormat, numbers: CellKinds) -> ValueFormat:
    points, commas = (numbers.point & ~numbers.comma).sum(), (numbers.comma & ~numbers.point).sum(axis=1)
    if points >= commas.sum():
        return style._replace(decimal="." if points else None)
    # Where points are usual, one column with commas may hold lists, such as "3,7", and cannot speak for the others.
    others = numbers.at(commas == 0)
    if style.favour_point and np.count_nonzero(commas) == 1 and (others.point & ~others.whole).any():
        return style._replace(favour_point=False)
    return style._replace(decimal=",")


def _infer(cells: pa.Array, traits: CellKinds) -> ColumnType:
    is_number, present = traits.point | traits.comma, ~traits.absent
    if traits.absent.any():
        cells, traits, is_number = cells.filter(column_of(present)), traits.at(present), is_number[present]
    if traits.truth.all():
        return ColumnType(pa.bool_())
    if _but_for_strays(traits.date, traits):
        zones = written_zones(cells.filter(column_of(traits.date)))
        return ColumnType(TIMESTAMP, mark="offsets" if "offsets" in zones else None, has_zone=zones != {None})
    one_length = traits.length.min() == traits.length.max() >= 4
    if traits.hexadecimal.all() and one_length and not traits.whole.all():
        return ColumnType(pa.string())
    if traits.code.any() and traits.whole[is_number].all():
        return ColumnType(pa.string(), mark="codes")
    if _but_for_strays(is_number, traits):
        return ColumnType(pa.int64() if traits.whole[is_number].all() else pa.float64())
    if traits.unit.any() and _but_for_strays(is_number | traits.unit, traits):
        return _with_units(cells.filter(column_of(traits.unit)).unique().to_pylist()[:200])
    return ColumnType(pa.string())


def _but_for_strays(fits: NDArray[np.bool_], traits: CellKinds) -> bool:
    """Whether cells that do not fit are faults in a column of those that do, and not categories like them."""
    count, strays = int(fits.sum()), int((~fits).sum())
    if strays * 9 <= count or (strays <= 2 and strays < count):
        return True
    return (
        count > 20
        and len(np.unique(traits.identity[fits])) > 20
        and len(np.unique(traits.identity[~fits])) <= 3
    )


def _with_units(amounts: list[str]) -> ColumnType:
    """Amounts in one unit are numbers. Only currencies and percentages are safe to read; others fail then."""
    units = {re.sub(r"[-+\d.,\s]", "", amount) for amount in amounts}
    if len(units) == 1 and (unit := min(units)) in CURRENCIES:
        return ColumnType(pa.float64(), unit)
    measured = len(amounts) > 20 or any(re.search(r"\d[.,]\d", amount) for amount in amounts)
    if all("%" in amount for amount in amounts):
        return ColumnType(pa.float64() if measured else pa.string(), "%")
    return ColumnType(
        pa.float64() if measured and (len(units) == 1 or units <= set(CURRENCIES)) else pa.string()
    )
