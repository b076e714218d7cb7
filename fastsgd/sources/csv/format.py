"""All that must be known about a delimited file before its rows are read."""

import contextlib
from collections import Counter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from fastsgd.errors import DataError, option, quoted
from fastsgd.sources.csv.cells import MISSING, NO_VALUE, ColumnType, ValueFormat
from fastsgd.sources.csv.dates import OPEN_ORDER, TIMESTAMP, shown_order
from fastsgd.sources.csv.header import Header, find_header
from fastsgd.sources.csv.infer import infer_columns
from fastsgd.sources.csv.records import read_records
from fastsgd.sources.csv.syntax import find_syntax
from fastsgd.sources.csv.tidy import Syntax
from fastsgd.sources.text.content import Content
from fastsgd.sources.text.dialect import Dialect
from fastsgd.sources.text.lines import Lines, as_utf8, read_lines

SAMPLE_BYTES = 256_000
_SAMPLE_LINES = 60  # the sample grows to hold these, up to `_LOOKAHEAD_BYTES`
_LOOKAHEAD_BYTES = 4_000_000  # also the most that is held of a pipe


class CsvFormat(NamedTuple):
    syntax: Syntax
    header: Header
    style: ValueFormat
    columns: dict[str, ColumnType]
    line_bytes: float


def infer_format(content: Content, dialect: Dialect) -> CsvFormat:
    sample = _sample(content, dialect.skip_rows or 0)
    syntax = find_syntax(content.name, sample, dialect)
    header = find_header(content.name, sample, syntax, dialect)
    if header.names is not None:
        syntax = _fit_to_header(syntax, header.names)
    missing = ("", *(MISSING if dialect.na_values is None else dialect.na_values))
    style = ValueFormat(missing, dialect.decimal, syntax.delimiter != ord(";"), dialect.day_first)
    columns, style = _find_types(content, syntax, header, style, sample.size)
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
    return CsvFormat(
        syntax, header, style, dict(zip(names, columns, strict=True)), sample.size / sample.lines
    )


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
    content: Content, syntax: Syntax, header: Header, style: ValueFormat, sample_bytes: int
) -> tuple[list[ColumnType], ValueFormat]:
    """Types from the first rows. It reads on while a column is empty, or the order in dates is open."""
    columns, pending, seen = [ColumnType(pa.null())] * syntax.width, list(range(syntax.width)), 0
    size = max(sample_bytes, SAMPLE_BYTES)
    with contextlib.closing(
        read_records(content, syntax, header.numeric, size, header.skip, peek=True)
    ) as stream:
        for records in (deferred() for deferred in stream):
            cells = dict(zip(pending, records.columns(pending, style.missing), strict=True))
            fresh = [at for at in pending if columns[at].type == pa.null() and _has_values(cells[at])]
            if fresh:
                found, decimal = infer_columns([cells[at] for at in fresh])
                style = style._replace(decimal=style.decimal or decimal)
                for at, column in zip(fresh, found, strict=True):
                    columns[at] = column
            dated = [at for at in pending if columns[at].type == TIMESTAMP]
            dated = [at for at in dated if at not in fresh or _is_order_open(cells[at])]
            if dated and style.day_first is None:
                style = style._replace(day_first=shown_order(pa.concat_arrays([cells[at] for at in dated])))
            pending = [at for at in pending if columns[at].type == pa.null()]
            pending += dated if style.day_first is None else []
            seen += records.bytes_read
            if not pending:
                break
            if content.once and seen >= _LOOKAHEAD_BYTES:
                # As numbers, a later word is an error; as text, later numbers would silently be categories.
                return [ColumnType(pa.float64()) if c.type == pa.null() else c for c in columns], style
    return columns, style


def _has_values(cells: pa.Array) -> bool:
    return not pc.all(pc.is_in(pc.ascii_lower(cells.drop_null()), NO_VALUE), min_count=0).as_py()


def _is_order_open(cells: pa.Array) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, OPEN_ORDER)).as_py())
