"""Turning a column of text into values, and saying why a cell has none."""

import contextlib
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import option, quoted
from fastsgd.io.columns import as_mask, column_of, strings_of
from fastsgd.io.csv.dates import TIMESTAMP, parse_dates
from fastsgd.io.csv.numbers import parse_numbers
from fastsgd.io.marks import Mark
from fastsgd.io.text import dialect

NO_VALUE = strings_of(sorted(dialect.NO_VALUE))
_TRUTHS = strings_of(["false", "true", "0", "1", "0.0", "1.0"])
_ZERO_TEXT, _ONE_TEXT = strings_of(["0", "1"])
_ONE, _MILLION = column_of(np.array([1, 10**6], np.int32))


class ValueFormat(NamedTuple):
    """How a file writes its values. None where nothing shows."""

    missing: tuple[str, ...]
    decimal: str | None = None
    favour_point: bool = True  # whether 1.234 is a fraction while `decimal` is not known
    day_first: bool | None = None
    usual_decimal: str | None = None  # for a number that has two readings while `decimal` is not known


class ColumnType(NamedTuple):
    type: pa.DataType
    unit: str = ""  # a currency sign that its numbers may carry, or "%"
    mark: Mark | None = None
    has_zone: bool = True  # for dates

    @property
    def declared(self) -> pa.DataType:
        return self.type if self.has_zone else pa.timestamp("us")


def convert(
    cells: pa.Array, column: ColumnType, use: str, style: ValueFormat
) -> tuple[pa.Array, NDArray[Any] | None]:
    """Give the values for a `Request`'s use, and a mask of the cells that cannot be read, if there are any.

    A "label" is read as "any" is, and "written" as "string". A "kept" column is read as "any" unless a value would
    change, and a "converted" one unless a whole number would, which may be an id. They are then text.
    """
    if use == "kept":
        values, unread = convert(cells, column, "any", style)
        return values if unread is None and not _changes_digits(cells, values, column.unit) else cells, None
    if use == "converted":
        values, unread = convert(cells, column, "any", style)
        is_id = column.type == pa.int64() and _changes_digits(cells, values, "")
        return cells if is_id else values, unread
    use = "any" if use == "label" else use
    if use in ("string", "written") or (use == "any" and column.type == pa.string()):
        return cells, None
    if use == "any" and column.type == pa.null():
        return pa.nulls(len(cells)), None
    if column.type == pa.bool_():
        found = pc.index_in(pc.ascii_lower(cells), _TRUTHS)
        values = pc.bit_wise_and(found, _ONE).cast(pa.bool_() if use == "any" else pa.float64())
    elif column.type == TIMESTAMP:
        values = parse_dates(cells, style.day_first)
        if use == "number":
            values = pc.divide(values.cast(pa.int64()).cast(pa.float64(), safe=False), _MILLION)
        else:
            values = values.view(column.declared)
    else:
        values = parse_numbers(cells, style.decimal, style.favour_point, column.unit)
        if style.usual_decimal and not style.decimal and values.null_count > cells.null_count:
            values = pc.coalesce(values, parse_numbers(cells, style.usual_decimal, True, column.unit))
        if use == "any" and column.type == pa.int64():
            values = _whole(cells, values)
    if values.null_count == cells.null_count:
        return values, None
    unread = as_mask(pc.and_(values.is_null(), cells.is_valid()))
    unread = unread & ~as_mask(pc.is_in(pc.ascii_lower(cells), NO_VALUE))
    return values, unread if unread.any() else None


def _changes_digits(cells: pa.Array, values: pa.Array, unit: str) -> bool:
    """Tell whether values have lost a unit, a code's leading zero or plus, or digits that their type cannot hold."""
    if pa.types.is_timestamp(values.type):
        return bool(pc.any(pc.match_substring_regex(cells, r":\d\d[.,]\d{6}0*[1-9]")).as_py())
    if values.type not in (pa.int64(), pa.float64()):
        return False
    if values.type == pa.int64():  # The pattern is slow, and wants a sign or a zero, which sort before "1".
        cells = cells.filter(pc.and_(pc.less(cells, _ONE_TEXT), pc.not_equal(cells, _ZERO_TEXT)))
    long = r"|^[+-]?\d{16,}(\.\d*[1-9]0*)?$|[1-9](\.?\d){17}\d*[1-9]0*$" * (values.type == pa.float64())
    return bool(unit or pc.any(pc.match_substring_regex(cells, r"^([+-]?0|\+\d{6})\d+$" + long)).as_py())


def convert_alike(texts: Sequence[pa.Array], column: ColumnType, style: ValueFormat) -> list[pa.Array] | None:
    """Several columns of one kind as numbers, in one step. None if some cell cannot be read."""
    values, unread = convert(pa.concat_arrays(texts), column, "number", style)
    rows = len(texts[0])
    return [values.slice(at * rows, rows) for at in range(len(texts))] if unread is None else None


def _whole(cells: pa.Array, values: pa.Array) -> pa.Array:
    """Int64 unless there is a fraction. Digits are read from the text, since ids outgrow a float."""
    with contextlib.suppress(pa.ArrowInvalid):
        if values.null_count == cells.null_count:
            return cells.cast(pa.int64())
    with contextlib.suppress(pa.ArrowInvalid):
        digits = pc.match_substring_regex(cells, r"^-?\d+$")
        others = pc.if_else(pc.or_(digits, pc.is_nan(values)), pa.NA, values).cast(pa.int64())
        return pc.coalesce(pc.if_else(digits, cells, pa.NA).cast(pa.int64()), others)
    return values


def two_readings(cells: pa.Array, column: ColumnType, style: ValueFormat) -> tuple[int, str] | None:
    """The first of these unread cells that an option would make readable, and a message that names it."""
    if column.type == TIMESTAMP and style.day_first is None:
        readable = parse_dates(cells, True).is_valid()
        problem = (
            "may have the day or the month first. Say which with "
            f"{option('day_first', True)} or {option('day_first', False)}, or write dates as 2024-01-31."
        )
    elif column.type not in (TIMESTAMP, pa.bool_()) and style.decimal is None:
        readable = parse_numbers(cells, ".", True, column.unit).is_valid()
        problem = (
            "may have a decimal mark or a thousands separator. Say which mark is the decimal one with "
            f"{option('decimal', '.')} or {option('decimal', ',')}."
        )
    else:
        return None
    at = int(as_mask(readable).argmax())
    return (at, f"{quoted(cells[at].as_py())} {problem}") if readable.true_count else None


def explain(cell: str, name: str, column: ColumnType, style: ValueFormat) -> str:
    """Why `convert` could not read a cell, and what to do."""
    one, shown = strings_of([cell]), quoted(cell)
    remedy = f"Treat the column as categories with {option('categorical', [name])}"
    if cell.isprintable() and len(cell) < 30:
        remedy += f", or the value as missing with {option('na_values', [cell])}"
    if column.type == pa.bool_():
        return f"{shown} is not true or false, as the column's other values are. {remedy}."
    if column.type == TIMESTAMP:
        if parse_dates(one, not style.day_first)[0].is_valid:
            return f"{shown} is not a date with the {'day' if style.day_first else 'month'} first. {remedy}."
        return f"{shown} is not a date, as the column's other values are. {remedy}."
    if parse_numbers(one, "," if style.decimal == "." else ".", True, column.unit)[0].is_valid:
        return (
            f"{shown} is not a number where the decimal mark is {quoted(style.decimal)}. "
            f"Check {option('decimal')}. {remedy}."
        )
    if column.unit == "%" and parse_numbers(one, style.decimal or ".", True)[0].is_valid:
        return f"{shown} has no % sign, as the column's other values do. Write it as a percentage. {remedy}."
    advice = " Write it in plain digits, with no unit." * bool(re.search(r"^[^#]*\d", cell))
    return f"{shown} is not a number.{advice} {remedy}."
