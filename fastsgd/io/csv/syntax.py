"""Finding a table's delimiter, quoting and width from its first lines."""

import re

import numpy as np

from fastsgd.core.errors import DataError, option
from fastsgd.io.csv.records import Records, split
from fastsgd.io.csv.tidy import BROKEN, NEEDED, NONE, QUOTED, Syntax
from fastsgd.io.text.dialect import Dialect
from fastsgd.io.text.lines import Lines
from fastsgd.io.text.scan import TAB

MAX_COLUMNS = 100_000

_DELIMITERS = b"\t;|,\x01"  # in order of preference, where they fit equally
_STRONG = re.compile(r"[\t;|]")  # Unlike a comma, these are seldom part of a value.
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")
_R_HEADER = re.compile(rb'"[^"]*"( "[^"]*")+')  # as `write.table` writes it by default


def find_syntax(name: str, sample: Lines, dialect: Dialect) -> Syntax:
    """How to split the sample. Its width is the commonest count of cells."""
    quote = _quote(dialect)
    hint = re.match(rb'"?sep=([^\w\r\n"])', sample.line_at(0), re.IGNORECASE)  # Excel's
    if dialect.delimiter or (hint and hint[1].isascii()):
        delimiter = ord(dialect.delimiter or (hint[1] if hint else ""))
    elif quote == ord('"') and _R_HEADER.fullmatch(sample.line_at(0)) and _splits_at_spaces(sample):
        delimiter = ord(" ")
    else:
        delimiter = _find_delimiter(sample, quote, dialect.expected_names)
    return with_delimiter(name, sample, delimiter, dialect)


def _quote(dialect: Dialect) -> int:
    return ord('"') if dialect.quote is None else ord(dialect.quote) if dialect.quote else NONE


def with_delimiter(name: str, sample: Lines, delimiter: int, dialect: Dialect) -> Syntax:
    quote = _quote(dialect)
    syntax = _find_quoting(sample, Syntax(delimiter, NONE if quote == delimiter else quote), dialect)
    width = _common_width(split(sample, syntax))[0]
    if width > MAX_COLUMNS:
        raise DataError(
            f"{name} has {width:,} columns, more than the limit of {MAX_COLUMNS:,}. "
            f"Check its line ends and {option('delimiter')}, or save it as .npy or libsvm."
        )
    return syntax._replace(width=width)


def _splits_at_spaces(sample: Lines) -> bool:
    """Whether most rows have a cell for each name of the first line, and perhaps one for a row name."""
    cells = split(sample, Syntax(ord(" "), ord('"'), backslash=True)).cells
    return len(cells) > 1 and bool(np.isin(cells[1:] - cells[0], (0, 1)).mean() > 0.5)


def _common_width(records: Records) -> tuple[int, float]:
    """The commonest count of cells above one and its share of the records; or one, if that is small."""
    counts, records_with = np.unique(records.cells[records.cells > 1], return_counts=True)
    if not len(counts):
        return 1, 0.0
    best = len(counts) - 1 - records_with[::-1].argmax()
    share = records_with[best] / len(records.cells)
    # Lines of one cell at the top are titles; further down, they show a table of one column.
    is_table = share >= 0.5 or (records.cells[records.cells.argmax() :] > 1).mean() > 0.6
    return (int(counts[best]), share) if is_table else (1, 0.0)


def _find_delimiter(sample: Lines, quote: int, names: tuple[str, ...]) -> int:
    text, scores = sample.content(), {ord(","): 0.0}
    for delimiter in (*_DELIMITERS, ord(" ")):
        if (
            delimiter not in text
            or delimiter == quote
            or (delimiter == ord(" ") and max(scores.values()) > 0.5)
        ):
            continue
        records = split(sample, Syntax(delimiter, quote))
        width, share = _common_width(records)
        if width > MAX_COLUMNS:
            return delimiter
        cells = [cell for row in records.first_rows(40)[-20:] for cell in row[:50] if cell]
        numbers = sum(_NUMBER.fullmatch(cell) is not None for cell in cells) / max(len(cells), 1)
        # Sentences have spaces too, but not the same number on every line.
        even = share == 1 and len(records.cells) > 2 and (numbers > 0 or width > 3)
        headed = share > 0.9 and not set(names).isdisjoint(next(iter(records.first_rows(1)), ()))
        if share and (delimiter != ord(" ") or numbers >= 0.4 or even or headed):
            # In 1,5;2,5 both marks come evenly. The right one leaves whole numbers and whole quotes.
            broken = min(1, records.tally[BROKEN] / len(records.cells))
            mixed = sum(_STRONG.search(cell) is not None for cell in cells) / max(len(cells), 1)
            scores[delimiter] = share + 0.2 * (max(numbers - mixed, 0) - broken) - 1e-9 * len(scores)
    return max(scores, key=scores.__getitem__)


def _find_quoting(sample: Lines, syntax: Syntax, dialect: Dialect) -> Syntax:
    if syntax.quote == NONE:
        return syntax
    records = split(sample, syntax)
    if records.tally[BROKEN]:
        escaped = split(sample, syntax._replace(backslash=True))
        if 2 * escaped.tally[BROKEN] < records.tally[BROKEN]:
            records, syntax = escaped, escaped.syntax
    if dialect.quote:
        return syntax._replace(strict=True)
    whole, needed, broken = (int(records.tally[kind]) for kind in (QUOTED, NEEDED, BROKEN))
    if broken > max(whole / 10, 0 if syntax.delimiter == TAB else 1):
        literal = split(sample, Syntax(syntax.delimiter))
        if _common_width(literal)[1] >= _common_width(records)[1] and needed < broken:
            return literal.syntax
    # Until a file shows that it quotes its cells, a quote that is not closed may well be text.
    return syntax._replace(strict=needed > 0 or 2 * whole >= max(len(records.cells), 1), wary=True)
