"""Finding where a table starts: past any titles, with a header or without."""

import contextlib
import itertools
import re
import unicodedata
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, option, quoted
from fastsgd.io.columns import as_mask, strings_of
from fastsgd.io.csv.infer import CellKinds
from fastsgd.io.csv.records import split
from fastsgd.io.csv.tidy import Syntax
from fastsgd.io.text.dialect import Dialect
from fastsgd.io.text.lines import Lines

_ROWS = 400  # that are looked at
_MOST_TITLES = 50
_TELLING = 20  # rows
_LONG_NAME = 40  # A longer cell may well be a sentence in a column of text.
_POSITION = re.compile(r"c\d+")
_NUMBER = re.compile(r"[-+]?[\d.,]+")
_YEAR = re.compile(r"(19|20)\d\d")
_FRACTION = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")


class Header(NamedTuple):
    names: list[str] | None  # the header's cells
    skip: int  # lines before the first row
    numeric: NDArray[np.bool_]  # columns that seem to hold numbers
    row_names: bool = False  # whether rows start with a cell that has no name in the header, as R writes them
    indexes: int = 0  # columns at the start that hold a data frame's index, under blank cells


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def find_header(name: str, sample: Lines, syntax: Syntax, dialect: Dialect) -> Header:
    records = split(sample, syntax._replace(width=0, strict=False))
    rows, width = records.first_rows(_ROWS), syntax.width
    lines = [*(sample.first + records.lines[: len(rows) + 1]).tolist(), sample.first + records.lines_read]
    if not rows:
        raise DataError(f"{name} holds no rows. Check the job that wrote it, and {option('skip_rows')}.")
    table = _Rows(rows, lines, width, dialect)
    at = table.first_row()
    if at and width == 2 and _folded(rows[at - 1][0]) in map(_folded, dialect.expected_names):
        at -= 1  # The header of one column looks like a title.
    in_quotes = sample.line_at(records.starts[-1]).startswith(b'"')
    if dialect.header is not False and _may_name_rows(rows, at, width, in_quotes):
        shifted = _Rows([*rows[:at], ["", *rows[at]], *rows[at + 1 :]], lines, width, dialect)
        with contextlib.suppress(DataError):  # Among words alone, a line that is one cell short is no row.
            at = at if shifted.header(name) == at else -1
        if at >= 0:
            return Header(["", *rows[at]], lines[at + 1], shifted.numeric, row_names=True)
    header = None if dialect.header is False else table.header(name)
    if header is None:
        return Header(None, lines[table.first_row()], table.numeric)
    names = [re.sub(r"^# +", "", rows[header][0]), *rows[header][1:]]
    return Header(names, lines[header + 1], table.numeric, indexes=_index_columns(names, rows[header + 1 :]))


def _index_columns(names: list[str], rows: list[list[str]]) -> int:
    """An index tells the rows apart, or counts up. Fractions, and a few levels, are data that has lost its name."""
    count = next((at for at, name in enumerate(names) if name), 0)
    labels = [tuple(row[:count]) for row in rows]
    if not count or 2 * sum(any(map(_FRACTION.fullmatch, label)) for label in labels) > len(labels):
        return 0
    runs = [int(first) for first, _ in itertools.groupby(label[0] for label in labels) if first.isdecimal()]
    counts_up = len(runs) > 10 and all(after in (0, before + 1) for before, after in itertools.pairwise(runs))
    return count if counts_up or 2 * len(set(labels)) >= len(labels) else 0


def _may_name_rows(rows: list[list[str]], at: int, width: int, in_quotes: bool) -> bool:
    """Whether this record lacks one cell, and those below it start with what could be their names."""
    below = [row for row in rows[at + 1 :] if len(row) == width]
    if len(rows[at]) != width - 1 or not all(rows[at]) or not any(row[-1] for row in below):
        return False
    names = {row[0] for row in below}
    if not in_quotes and len(names) < 10 and all(name.isdecimal() and len(name) < 20 for name in names):
        # A few bare numbers differ by chance, unless they count the rows.
        return max(map(int, names)) <= len(names) == len(below)
    # Fractions are measurements, under a header that has lost a name. R's 1.1 is a second copy of row 1.
    fractions = sum(bool(_FRACTION.fullmatch(name)) for name in names)
    return len(names) == len(below) and "" not in names and 2 * fractions <= len(names)


class _Rows:
    """The first records, and how each compares with those further down."""

    def __init__(self, rows: list[list[str]], lines: list[int], width: int, dialect: Dialect) -> None:
        self._rows, self._lines, self._width, self._dialect = rows, lines, width, dialect
        self._expected = {_folded(name) for name in dialect.expected_names}
        rows = rows[: max(4, 2_000_000 // width)]
        cells = strings_of([cell for row in rows for cell in (row + [""] * width)[:width]])
        traits = CellKinds._make(array.reshape(-1, width) for array in CellKinds.of([cells]))
        absent = traits.absent | as_mask(pc.is_in(cells, strings_of(list(dialect.na_values or ())))).reshape(
            -1, width
        )
        values, words = (traits.typed | traits.unit) & ~absent, ~(traits.typed | traits.unit | absent)
        low = slice(len(rows) // 2, None)
        typed = values[low].sum(0) >= np.maximum(words[low].sum(0), 1)
        self.numeric = typed & (traits.point | traits.comma | absent)[low].all(0)
        self._fractions = (traits.typed & ~traits.whole)[low].any()
        self._typed, self._identity = int(typed.sum()), traits.identity
        # For each row, among the columns that hold values further down:
        self._values, self._words = values[:, typed].sum(1), words[:, typed].sum(1)
        self._used = int((~absent).any(0).sum())
        self._filled = [sum(map(bool, row)) for row in rows]

    def _is_title(self, at: int) -> bool:
        row, filled = self._rows[at], self._filled[at]
        if self._dialect.skip_rows is not None or self._names_some(at):
            return False
        if row[0].startswith(("#", "```")) and len(row) != self._width:
            return True
        if filled > 1 or self._width == 1 or not re.search(r"[^\W\d]|^[-=_*]+$", "".join(row)):
            return False
        # A spreadsheet pads its title to the table's width, and a row may have one value too.
        set_apart = self._lines[at + 1] > self._lines[at] + 1
        return len(row) < self._width or (bool(row[0]) and (self._words[at] > 0 or set_apart))

    def first_row(self) -> int:
        """The first record that is not a title."""
        return next((at for at in range(len(self._filled)) if not self._is_title(at)), 0)

    def _is_data(self, at: int) -> bool:
        full = 2 * self._filled[at] > self._used or self._values[at] == self._typed
        return len(self._rows[at]) == self._width and self._values[at] > self._words[at] and full

    def _could_name(self, at: int) -> bool:
        row = self._rows[at]
        fits = len(row) == self._width or (len(row) > self._width and not any(row[self._width :]))
        # Rows may end in a separator where the header does not.
        fits |= len(row) == self._width - 1 and not any(any(other[len(row) :]) for other in self._rows[at:])
        # Most rows may leave out their last cells.
        if len(row) > self._width and self._hits(at):
            fits |= any(len(other) == len(row) for other in self._rows[at + 1 :])
        return fits and (2 * (self._filled[at] + (not row[0])) > self._used or self._names_some(at))

    def _names_some(self, at: int) -> bool:
        """Tell whether it is a header that leaves most columns blank. A padded title has only one word."""
        above_data = (
            at + 1 < len(self._filled) and self._is_data(at + 1) and len(self._rows[at]) == self._width
        )
        return bool(above_data and not self._values[at] and (self._words[at] > 1 or self._hits(at)))

    def _hits(self, at: int) -> int:
        """How many expected names the record holds, that are not also values of their columns."""
        found = [(n, cell) for n, cell in enumerate(self._rows[at]) if _folded(cell) in self._expected]
        found = [(n, cell) for n, cell in found[:20] if not _NUMBER.fullmatch(cell)]
        below = self._rows[at + 1 : at + 50]
        return sum(sum(row[n : n + 1] == [cell] for row in below) < 2 for n, cell in found)

    def header(self, name: str) -> int | None:
        first = self.first_row()
        searched = 1 if self._dialect.skip_rows is not None else min(first + _MOST_TITLES, len(self._filled))
        end = next((at for at in range(first, searched) if self._is_data(at)), searched - 1)
        above = [at for at in range(first, end + 1) if self._could_name(at)]
        if named := [at for at in (above if self._typed else above[:3]) if self._hits(at)]:
            return max(named, key=self._hits)
        wordy = [at for at in above if self._words[at] >= max(self._values[at], 1)]
        if wordy:
            return max(wordy, key=lambda at: (self._filled[at], not self._rows[at][0].startswith("#")))
        if self._dialect.header:
            return first
        if first not in above:
            return None
        if self._tops_an_index(first) or self._lists_years(first):
            return first
        if self._typed:
            return first if self._counts_up(first) else None
        return first if self._stands_out(name, first) else None

    def _tops_an_index(self, at: int) -> bool:
        """Whether its one blank cell stands above a data frame's index. In a few rows, only one that counts them is."""
        row, below = self._rows[at], self._rows[at + 1 :]
        labels = [other[0] for other in below]
        if row[0] or not all(row[1:]) or not all(labels) or not 1 < len(labels) == len(set(labels)):
            return False
        counts = any(labels == [str(n + start) for n in range(len(labels))] for start in (0, 1))
        return counts or (len(labels) >= _TELLING and _index_columns(row, below) == 1)

    def _lists_years(self, at: int) -> bool:
        """Whether it alone has evenly spaced years, as a table with a column for each does."""

        def has_run(row: list[str]) -> bool:
            steps = np.diff([int(cell) for cell in row if _YEAR.fullmatch(cell)])
            return len(steps) > 1 and steps[0] != 0 and not np.ptp(steps)

        return has_run(self._rows[at]) and not any(map(has_run, self._rows[at + 1 : at + 1 + _TELLING]))

    def _counts_up(self, at: int) -> bool:
        """Whether it numbers the columns, as a data frame without names does."""
        numbers = [cell for cell in self._rows[at] if _NUMBER.fullmatch(cell)]
        counts = numbers == [str(n) for n in range(len(numbers))]
        if self._words[at]:
            return counts or numbers == [str(n + 1) for n in range(len(numbers))]
        return counts and len(numbers) > 2 and bool(self._fractions)

    def _stands_out(self, name: str, at: int) -> bool:
        """In a table of words alone: whether the record's words are too new to be values."""
        own, below, chance = self._identity[at], self._identity[at + 1 :], 1.0
        by_position = bool(self._expected) and all(map(_POSITION.fullmatch, self._expected))
        again = (below == own) & [bool(cell) for cell in (self._rows[at] + [""])[: self._width]]
        if again.sum() > (len(below) >= _TELLING):  # Among many rows, one may have a column's name by chance.
            return False
        for column in below.T[:1000]:
            # Good and Turing: a value is new about as often as values are seen only once.
            chance *= (list(Counter(column.tolist()).values()).count(1) + 1) / (len(column) + 1)
        if (chance < 0.05 or not (len(below) or by_position)) and max(map(len, self._rows[at])) <= _LONG_NAME:
            return True
        if by_position:
            return False
        raise DataError(
            f"{name}, line {self._lines[at] + 1:,}: {quoted(', '.join(self._rows[at]))} may be a header or a "
            f"row. Say which with {option('header', True)} or {option('header', False)}."
        )
