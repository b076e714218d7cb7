"""Numbers as people write them: with either decimal mark, grouped digits, or an accountant's minus."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.io.columns import as_mask, bytes_of, column_of

CURRENCIES = "$€£¥₹"
_ZERO, _HUNDRED = column_of(np.array([0.0, 100.0]))


def _pattern(decimal: str, group: str) -> str:
    whole = rf"\d+|[1-9]\d{{0,2}}((\{group}\d{{3}})+|([ ']\d{{3}})+)"
    return rf"^[+-]?(({whole})(\{decimal}\d*)?|\{decimal}\d+)([eE][+-]?\d+)?$|^(?i:[+-]?inf(inity)?)$"


WITH_POINT, WITH_COMMA = _pattern(".", ","), _pattern(",", ".")
_REWRITES = (
    ("[\u00a0\u2009\u202f]", " "),
    ("\u2019", "'"),
    ("^[\u2212\u2013]", "-"),
    (r"^\(([\d.,' ]+)\)$", r"-\1"),
    (r"^([\d.,' ]+)-$", r"-\1"),
)


def standard_signs(cells: pa.Array) -> pa.Array:
    """The cells with one kind of space, and every minus as a leading hyphen."""
    if not pc.any(pc.match_substring_regex(cells, r"[^ -~]|[-)]$")).as_py():
        return cells
    for pattern, replacement in _REWRITES:
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _holds(cells: pa.Array, mark: bytes) -> bool:
    data, edges = bytes_of(cells)
    return mark in data[edges[0] : edges[-1]].tobytes()


def _read(cells: pa.Array, decimal: str) -> pa.Array:
    fits = pc.match_substring_regex(cells, WITH_POINT if decimal == "." else WITH_COMMA)
    cells = pc.if_else(fits, cells, pa.NA)
    for group in " '" + ("," if decimal == "." else "."):
        cells = pc.replace_substring(cells, group, "")
    return pc.replace_substring(cells, ",", ".").cast(pa.float64())


def _percentages(cells: pa.Array, decimal: str | None, favour_point: bool) -> pa.Array:
    """As fractions. A cell without the sign may be on either scale, so it is no number unless it is zero."""
    signed = pc.or_(pc.ends_with(cells, "%"), pc.ends_with(cells, "%)"))
    digits = pc.utf8_rtrim_whitespace(pc.replace_substring(cells, "%", "", max_replacements=1))
    values = pc.divide(parse_numbers(digits, decimal, favour_point), _HUNDRED)
    return pc.if_else(pc.or_(signed, pc.equal(values, _ZERO)), values, pa.NA)


def parse_numbers(cells: pa.Array, decimal: str | None, favour_point: bool, unit: str = "") -> pa.Array:
    """Float64, null where a cell is no number.

    While `decimal` is not known, so is a cell with two readings, such as 1,234. With `favour_point`,
    1.234 has only one.
    """
    if unit == "%":
        return _percentages(cells, decimal, favour_point)
    with contextlib.suppress(pa.ArrowInvalid):
        if decimal == "." or (decimal is None and favour_point):
            return cells.cast(pa.float64())
        if not _holds(cells, b"."):
            return (pc.replace_substring(cells, ",", ".") if decimal else cells).cast(pa.float64())
    if unit:
        cells = pc.utf8_trim_whitespace(pc.replace_substring(cells, unit, "", max_replacements=1))
    cells = standard_signs(cells)
    if decimal:
        return _read(cells, decimal)
    point, comma = _read(cells, "."), _read(cells, ",")
    differ = column_of(as_mask(pc.not_equal(point, comma)))
    if favour_point:
        differ = pc.and_(differ, pc.match_substring(cells, ","))
    return pc.if_else(differ, pa.NA, pc.coalesce(point, comma))
