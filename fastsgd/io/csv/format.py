"""All that must be known about a delimited file before its rows are read."""

import contextlib
from collections import Counter
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.core.errors import DataError, option, quoted
from fastsgd.io.csv.cells import ColumnType, ValueFormat
from fastsgd.io.csv.dates import OPEN_ORDER, TIMESTAMP, shown_order
from fastsgd.io.csv.header import Header, find_header
from fastsgd.io.csv.infer import infer_columns
from fastsgd.io.csv.records import Records, read_records, split
from fastsgd.io.csv.syntax import find_syntax, with_delimiter
from fastsgd.io.csv.tidy import Syntax
from fastsgd.io.marks import with_marks
from fastsgd.io.text.content import Content
from fastsgd.io.text.dialect import MISSING, Dialect
from fastsgd.io.text.lines import Lines, as_utf8, read_lines

SAMPLE_BYTES = 256_000
_SAMPLE_LINES = 60  # the sample grows to hold these, up to `_LOOKAHEAD_BYTES`
_LOOKAHEAD_BYTES = 4_000_000  # also the most that is held of a pipe
_MOST_SURVEYED = 8
_NULL, _NUMBERS = pa.null(), (pa.int64().id, pa.float64().id)


class CsvFormat(NamedTuple):
    syntax: Syntax
    header: Header
    style: ValueFormat
    columns: dict[str, ColumnType]
    line_bytes: float
    schema: pa.Schema


def infer_format(content: Content, dialect: Dialect) -> CsvFormat:
    sample = _sample(content, dialect.skip_rows or 0)
    like, syntax = _surveyed_like(content.name, sample, dialect)
    syntax = syntax or find_syntax(content.name, sample, dialect)
    header = like.header if like else find_header(content.name, sample, syntax, dialect)
    plain = header.names is not None and len(header.names) == syntax.width == len(header.numeric)
    if header.names is not None:
        syntax = _fit_to_header(syntax, header.names)
    missing = ("", *(MISSING if dialect.na_values is None else dialect.na_values))
    # Between commas a point is the decimal mark, whatever training had.
    favour_point = syntax.delimiter == ord(",") or (
        syntax.delimiter != ord(";") and dialect.usual_decimal != ","
    )
    style = ValueFormat(missing, dialect.decimal, favour_point, dialect.day_first, dialect.usual_decimal)
    columns, style = _find_types(content, syntax, header, style, sample)
    if style.day_first is None:
        style = style._replace(day_first=dialect.usual_day_first)
    numeric = np.array([column.type.id in _NUMBERS for column in columns])
    if header.names is None:
        wanted = {name.strip().casefold() for name in dialect.expected_names}
        if len(columns) > 1 and columns[-1].type == pa.null() and f"c{len(columns) - 1}" not in wanted:
            columns.pop()  # Every line ends in a separator.
    else:
        while (
            len(columns) > 1 and columns[-1].type == pa.null() and not any(header.names[len(columns) - 1 :])
        ):
            columns.pop()
    names = [
        name or f"c{at}"
        for at, name in enumerate(((header.names or []) + [""] * len(columns))[: len(columns)])
    ]
    if header.row_names:
        del names[0], columns[0]
    if len(set(names)) < len(names):
        raise DataError(
            f"{content.name} has two columns named {quoted(Counter(names).most_common(1)[0][0])}. "
            f"Rename one, or if that is no header, use {option('header', False)} or {option('skip_rows')}."
        )
    typed, line_bytes = dict(zip(names, columns, strict=True)), sample.size / sample.lines
    if like and like.columns == typed:  # Thousands of shards then share one copy.
        return like._replace(syntax=syntax, style=style, line_bytes=line_bytes)
    schema = pa.schema([(name, column.declared) for name, column in typed.items()])
    marks = ({column.mark: [name]} for name, column in typed.items() if column.mark)
    schema = with_marks(schema, {"row index": names[: header.indexes]}, *marks)
    found = CsvFormat(syntax, header, style, typed, line_bytes, schema)
    if plain and not like and len(dialect.surveyed) < _MOST_SURVEYED and _is_settled(header):
        # In a file of a row or two, only the types show which columns hold numbers.
        pattern = found._replace(header=header._replace(numeric=numeric | header.numeric))
        dialect.surveyed.setdefault(sample.text[: sample.start_of(header.skip)].tobytes(), pattern)
    return found


def _is_settled(header: Header) -> bool:
    """Whether other rows under the same header could tell no more about it."""
    names = header.names or []
    return len(names) > 1 and bool(names[0] or header.indexes or header.row_names)


def _surveyed_like(name: str, sample: Lines, dialect: Dialect) -> tuple[CsvFormat | None, Syntax | None]:
    """An earlier shard's format, if this one has the same header over rows as wide; and its own syntax."""
    for top, like in list(dialect.surveyed.items()):
        if sample.text[: len(top)].tobytes() == top and sample.size > len(top):
            syntax = with_delimiter(name, sample, like.syntax.delimiter, dialect)
            if syntax.width == len(like.header.names) and syntax.quote == like.syntax.quote:
                return like, syntax
    return None, None


def _sample(content: Content, skip: int) -> Lines:
    texts, size, lines, last = [], 0, 0, True
    with contextlib.closing(read_lines(content, SAMPLE_BYTES, skip, peek=True)) as pieces:
        for piece in pieces:
            texts.append(as_utf8(piece, content).content())
            size, lines, last = size + piece.size, lines + piece.lines, piece.last
            if size >= SAMPLE_BYTES // 2 and (
                lines >= _SAMPLE_LINES or (size >= _LOOKAHEAD_BYTES and lines > 2)
            ):
                break
    return Lines.of(b"".join(texts) or b"\n", skip, last)


def _fit_to_header(syntax: Syntax, names: list[str]) -> Syntax:
    """The header has the last word on the width, but for empty cells at the end of it or of the rows."""
    named = max(at for at, name in enumerate(names) if name or not at) + 1
    width = max(named, min(len(names), syntax.width))
    return syntax._replace(width=width, spare=int(syntax.width == width + 1))


def _find_types(
    content: Content, syntax: Syntax, header: Header, style: ValueFormat, sample: Lines
) -> tuple[list[ColumnType], ValueFormat]:
    """Types from the first rows. It reads on while a column is empty, or the order in dates is open."""
    columns, pending, seen = [ColumnType(pa.null())] * syntax.width, list(range(syntax.width)), 0
    with contextlib.closing(_first_records(content, syntax, header, sample)) as stream:
        for records in stream:
            cells = dict(zip(pending, records.columns(pending, style.missing), strict=True))
            fresh = dict.fromkeys(at for at in pending if columns[at].type == _NULL)
            if seen:  # Most often they are still empty.
                fresh = dict.fromkeys(at for at in fresh if cells[at].null_count < len(cells[at]))
            if fresh and records.rows:
                found, style = infer_columns([cells[at] for at in fresh], style)
                for at, column in zip(fresh, found, strict=True):
                    columns[at] = column
            dated = [at for at in pending if columns[at].type == TIMESTAMP]
            dated = [at for at in dated if at not in fresh or _is_order_open(cells[at])]
            if dated and style.day_first is None:
                style = style._replace(day_first=shown_order(pa.concat_arrays([cells[at] for at in dated])))
            pending = [at for at in pending if columns[at].type == _NULL]
            pending += dated if style.day_first is None else []
            seen += records.bytes_read
            if not pending:
                break
            if content.once and seen >= _LOOKAHEAD_BYTES:
                # As numbers, a later word is an error; as text, later numbers would silently be categories.
                return [ColumnType(pa.float64()) if c.type == pa.null() else c for c in columns], style
    return columns, style


def _first_records(
    content: Content, syntax: Syntax, header: Header, sample: Lines
) -> Generator[Records, None, None]:
    if sample.last and sample.size < SAMPLE_BYTES:  # The whole file is at hand.
        rows = Lines.of(sample.content(sample.start_of(header.skip)), header.skip, True)
        yield split(rows, syntax, header.numeric)
        return
    size = max(sample.size, SAMPLE_BYTES)
    with contextlib.closing(read_records(content, syntax, header.numeric, size, header.skip, True)) as stream:
        yield from (deferred() for deferred in stream)


def _is_order_open(cells: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, OPEN_ORDER)).as_py())
