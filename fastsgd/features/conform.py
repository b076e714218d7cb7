"""A chunk's values as a model reads them: the rules of `features.values`, applied to whole columns."""

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, quoted
from fastsgd.core.jit import bare_kernel
from fastsgd.features.binding import Binding, check_zone
from fastsgd.features.cells import SPACE
from fastsgd.features.faults import RowFaults
from fastsgd.features.hashing import canonical
from fastsgd.features.numbers import as_floats, decoded, parse_times
from fastsgd.features.tokens import Tokens, byte_ranges, is_ascii, list_texts
from fastsgd.features.values import FLOAT_MARK, NO_BREAK_SPACE, Missing, Spelling, spell_seconds
from fastsgd.io.base import Chunk, Origin
from fastsgd.io.columns import (
    as_mask,
    batch_of,
    column_of,
    join_alike,
    strings_of,
    validity,
    with_nulls,
)
from fastsgd.io.csv.cells import NO_VALUE
from fastsgd.io.csv.dates import written_zones
from fastsgd.io.kinds import held_by_type, is_string, kind_of
from fastsgd.io.roles import Held
from fastsgd.io.spelling import Speller, innermost, map_values

_u = np.uint64
_TEXT = (pa.string(), pa.large_string())
_TIMES = ("date", "time", "duration")
_LONGEST_VALUE = 64  # bytes of a number, a time, or a word for a missing one
# The strings that `Spelling.spell` may change, by what the column held. No other is shown to it.
_RESPELLED = {"flag": r"^\s*[01](\.0+)?\s*$", "number": FLOAT_MARK, "float32": FLOAT_MARK}


def conform(chunk: Chunk, binding: Binding, faults: RowFaults) -> Chunk:
    """Make null what stands for a missing value, parse times that are text, and respell categories."""
    features, changes = binding.features, dict[str, Speller]()
    hashed = {*features.categorical, *features.text}
    for name in binding.conformed:
        if name in hashed:
            change = _speller(features.spelling(name), features.day_first, name in features.text)
        else:
            change = functools.partial(drop_missing, features.missing(name))
        changes |= dict.fromkeys(binding.columns[name], change)
    if features.na_values:
        changes |= dict.fromkeys(binding.target_uses(), functools.partial(drop_missing, features.missing()))
        chunk = drop_missing_numbers(chunk, features.missing(), features.kind == "columns")
    if not changes:
        return chunk
    if chunk.matrix is not None:
        chunk = _with_table(chunk, binding)
    if (table := chunk.columns) is None:
        return chunk
    columns = dict(zip(table.schema.names, table.columns, strict=True))
    for name in binding.conformed:
        actual = binding.columns[name][0]
        if name not in hashed and features.held_by(name) and actual in columns:
            columns[actual] = _read_times(columns[actual], name, binding, faults)
        # Rules 1 and 2 hash the bytes of a view as they are.
        is_early = features.rules < 3 and name in features.categorical and actual in columns
        if is_early and innermost(columns[actual].type) == pa.string_view():
            columns[actual] = map_values(columns[actual], lambda texts: texts.cast(pa.large_binary()))
    alike: dict[Speller, dict[str, pa.Array]] = {}
    for name in changes.keys() & columns.keys():
        column = columns[name]
        values = column.dictionary if isinstance(column, pa.DictionaryArray) else column
        if values.type in _TEXT and len(values) <= chunk.rows:
            alike.setdefault(changes[name], {})[name] = values
        else:
            columns[name] = map_values(column, changes[name])
    for change, arrays in alike.items():
        for joined, places in join_alike(arrays):
            if (changed := change(joined)) is not joined:
                columns |= {name: _with_values(columns[name], changed[at]) for name, at in places.items()}
    return replace(chunk, columns=batch_of(list(columns.values()), list(columns), chunk.rows))


def _with_values(column: pa.Array, values: pa.Array) -> pa.Array:
    return map_values(column, lambda _: values)


@functools.lru_cache(maxsize=64)
def _speller(spelling: Spelling, day_first: bool | None, is_text: bool) -> Speller:
    """Columns that are spelled alike get the same function."""
    return functools.partial(_spell, spelling, day_first, is_text)


def _with_table(chunk: Chunk, binding: Binding) -> Chunk:
    """Give a matrix's columns as a table. Numbers that are to be numbers stay in the matrix."""
    matrix: Any = chunk.matrix
    uses = binding.uses() | binding.target_uses()
    if is_numeric := matrix.dtype.kind in "biuf":
        uses = {name: use for name, use in uses.items() if use == "string"}
        uses |= {
            binding.columns[name][0]: "number" for name in binding.features.times if name in binding.columns
        }
    table = batch_of([column_of(matrix[:, int(name[1:])]) for name in uses], list(uses), chunk.rows)
    return replace(chunk, columns=table, matrix=matrix if is_numeric else None)


def _among(values: NDArray[Any], missing: Missing) -> NDArray[np.bool_]:
    found = np.zeros(values.shape, np.bool_)
    for number in missing.numbers:
        found |= values == np.float64(number)
    return found


def drop_missing_numbers(chunk: Chunk, missing: Missing, dense: bool) -> Chunk:
    """Replace what is missing outside a table: by NaN, or by 0 in rows that stay sparse."""

    def without(values: Any, instead: float) -> Any:
        if values is None or values.dtype.kind not in "iuf" or not (found := _among(values, missing)).any():
            return values
        return np.where(found, instead, values)

    instead = np.nan if dense else 0.0
    sparse, terms = (
        rows and rows._replace(values=without(rows.values, instead)) for rows in (chunk.sparse, chunk.terms)
    )
    matrices = {"matrix": without(chunk.matrix, instead), "dense": without(chunk.dense, instead)}
    return replace(chunk, sparse=sparse, terms=terms, **matrices)  # type: ignore[arg-type]


def drop_missing(missing: Missing, column: pa.Array) -> pa.Array:
    """Make null the values of a plain column that are among the missing ones."""
    if is_string(column.type):
        found = _marked(column, missing)
    elif missing.numbers and kind_of(column.type) == "number" and column.type != pa.bool_():
        found = _among(_numbers(column), missing)
    else:
        return column
    return column.take(with_nulls(np.arange(len(column)), found)) if found.any() else column


def _numbers(column: pa.Array) -> NDArray[Any]:
    return as_floats(column, "", RowFaults(Origin(""), skip=True))


@functools.lru_cache(maxsize=8)
def _list_marks(marks: frozenset[str]) -> tuple[Tokens, NDArray[np.bool_]]:
    """Give the bytes of the missing strings, and mark those with which one can begin before it is tidied."""
    initials = "".join(mark[0] + mark[0].upper() for mark in marks) + SPACE
    return byte_ranges(strings_of(list(marks))), np.isin(
        np.arange(256), [each.encode()[0] for each in initials]
    )


def _marked(column: pa.Array, missing: Missing) -> NDArray[np.bool_]:
    found = np.zeros(len(column), np.bool_)
    if missing.texts:
        text = column if column.type in _TEXT else column.cast(pa.large_binary())
        _find_marks(byte_ranges(text), *_list_marks(missing.texts), found)
    return found


@bare_kernel
def _find_marks(cells: Tokens, marks: Tokens, initials: NDArray[np.bool_], found: NDArray[np.bool_]) -> None:
    for at in range(_u(len(found))):
        if cells.starts[at] < cells.stops[at] and initials[cells.data[_u(cells.starts[at])]]:
            start, stop, fold = canonical(cells.data, cells.starts[at], cells.stops[at])
            for mark in range(len(marks.starts)):
                first, same = marks.starts[mark], marks.stops[mark] - marks.starts[mark] == stop - start
                for byte in range((stop - start) * same):
                    same &= cells.data[_u(start + byte)] | fold == marks.data[_u(first + byte)]
                found[at] |= same


@bare_kernel
def _has_no_break_space(cells: Tokens, longest: int) -> bool:
    """Look in the cells that have up to so many bytes besides their spaces."""
    data = cells.data
    for cell in range(_u(len(cells.starts))):
        found, size = False, 0
        for at in range(cells.starts[cell], cells.stops[cell] - 1):
            here = (data[_u(at)] == 0xC2) & (data[_u(at + 1)] == 0xA0)
            found, size = found | here, size + (data[_u(at)] > 32) - 2 * here
            if size > longest:
                break
        if found and size <= longest:
            return True
    return False


def _spell(spelling: Spelling, day_first: bool | None, is_text: bool, column: pa.Array) -> pa.Array:
    """Give a plain column of categories or text in a form that hashes as that of `Spelling.spell` does."""
    may_have = column.type in _TEXT and spelling.rules >= 3 and not is_ascii(column)
    # Words part at either kind of space, so a text needs no copy unless it may be a single value.
    if may_have and _has_no_break_space(byte_ranges(column), _LONGEST_VALUE if is_text else sys.maxsize):
        column = pc.replace_substring(column, NO_BREAK_SPACE, " ")
    column, held = drop_missing(spelling.missing, column), spelling.held
    own = held_by_type(column.type)
    if spelling.rules < 3 or kind_of(column.type) not in ("number", "string"):
        return column
    if own in _TIMES:
        # Text and Python cut them off too.
        if pa.types.is_timestamp(column.type) and column.type.unit == "ns":
            column = column.cast(pa.timestamp("us", column.type.tz), safe=False)
        return _spell_seconds(_numbers(column), own)
    is_padded = spelling.width and kind_of(column.type) == "number"
    if pa.types.is_decimal(column.type):
        digits = pc.replace_substring_regex(column.cast(pa.large_string()), r"\.0+$", "")
        as_number = replace(spelling, held="float32" if held == "float32" else "number")
        column = _respell(digits, "[.E]", as_number.spell)
    elif pa.types.is_floating(column.type) and held == "float32":
        return column.cast(pa.float32(), safe=False)
    if is_padded:
        texts = list_texts(column)[0]
        return pc.if_else(pc.ascii_is_decimal(texts), pc.ascii_lpad(texts, spelling.width, "0"), texts)
    if held is None or (is_string(column.type) and column.type not in _TEXT):
        return column
    if held in _TIMES and is_string(column.type):
        seconds = parse_times(column, held, day_first)
        texts = pc.coalesce(_spell_seconds(seconds, held), column.cast(pa.large_string()))
        return texts.take(with_nulls(np.arange(len(texts)), _among(seconds, spelling.missing)))
    if held in _TIMES or (held != "flag" and own in ("number", "float32") and not is_string(column.type)):
        return column
    if pa.types.is_floating(column.type):
        column = with_nulls(numbers := _numbers(column).astype(np.float64), np.isnan(numbers))
    return _respell(column.cast(pa.large_string()), _RESPELLED[held], spelling.spell)


def _respell(texts: pa.Array, pattern: str, spell: Callable[[str], Any]) -> pa.Array:
    """Spell anew the different strings that match a pattern."""
    if not (chosen := as_mask(pc.match_substring_regex(texts, pattern))).any():
        return texts
    levels = texts.filter(column_of(chosen)).dictionary_encode()
    spelled = strings_of(list(map(spell, levels.dictionary.to_pylist()))).cast(texts.type)
    return pc.replace_with_mask(texts, column_of(chosen), spelled.take(levels.indices))


def _spell_seconds(seconds: NDArray[Any], held: Held | None) -> pa.Array:
    levels = with_nulls(seconds, np.isnan(seconds)).dictionary_encode()
    texts = strings_of([spell_seconds(level, held) for level in levels.dictionary.to_pylist()])
    return texts.cast(pa.large_string()).take(levels.indices)


def _read_times(column: pa.Array, name: str, binding: Binding, faults: RowFaults) -> pa.Array:
    """Turn text into seconds, where training had dates, times of day or durations."""
    if kind_of(column.type) != "string":
        return column
    features, [actual] = binding.features, binding.columns[name]
    try:
        held, column = features.held_by(name), decoded(column).cast(pa.large_string())
    except pa.ArrowInvalid:
        raise DataError(
            f"{faults.origin.name}, column {quoted(actual)} holds bytes, as Parquet's intervals do, but training had "
            f"a {features.held_by(name)}. Save it as one, or as text."
        ) from None
    column = drop_missing(features.missing(name), pc.ascii_trim_whitespace(column))
    blank = as_mask(pc.is_in(pc.ascii_lower(column), NO_VALUE.cast(column.type)))
    seconds = parse_times(column, held, features.day_first)
    example = {"date": "2024-01-31T12:30:00", "time": "12:30:00", "duration": "0 days 00:05:00"}[held or ""]
    faults.flag(
        np.isnan(seconds) & validity(column) & ~blank,
        lambda row: (
            f'{quoted(column[row].as_py())} is not a {held} such as "{example}", as in training',
            actual,
        ),
    )
    if name in features.times and held == "date":
        for zone in written_zones(column.filter(column_of(~np.isnan(seconds)))):
            check_zone(features, name, zone, f"{faults.origin.name}, column {quoted(actual)}")
    return column_of(seconds)
