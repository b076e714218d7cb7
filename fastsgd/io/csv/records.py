"""Delimited text as records, and records as columns of strings."""

import contextlib
import functools
import re
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from numpy.typing import NDArray

from fastsgd.core.errors import option, quoted
from fastsgd.io.columns import column_of, strings_of
from fastsgd.io.csv.tidy import ESCAPE, NONE, OPEN_QUOTE, SEPARATOR, SWALLOWS, Syntax, tidy
from fastsgd.io.text.content import Content
from fastsgd.io.text.lines import Lines, as_utf8, read_lines
from fastsgd.io.text.scan import LF, Bytes

NO_COLUMNS = np.zeros(0, np.bool_)
WIDE = 300  # From here pyarrow's cost for each column outweighs parsing all cells as one.
_SMALL_BYTES = 32_000
_PLAIN = pyarrow.csv.ParseOptions(
    delimiter=chr(SEPARATOR),
    quote_char=False,
    escape_char=chr(ESCAPE),
    newlines_in_values=True,
    ignore_empty_lines=False,
)
_ESCAPED = re.compile(f"{chr(ESCAPE)}.", re.DOTALL)


class Records(NamedTuple):
    """The records of a piece that are not blank."""

    piece: Lines
    syntax: Syntax
    plain: Bytes  # those without a fault, in the plain form
    lines: NDArray[np.int32]  # from the piece's first
    starts: NDArray[np.int32]
    cells: NDArray[np.int32]
    faults: NDArray[np.int32]
    tally: NDArray[np.int64]
    bytes_read: int
    lines_read: int

    def first_rows(self, most: int) -> list[list[str]]:
        """The cells of the first few records, with line breaks as spaces."""
        text = _ESCAPED.sub(" ", self.plain.tobytes().decode())
        return [row.split(chr(SEPARATOR)) for row in text.split("\n", most)[:-1]]

    def columns(self, positions: Sequence[int], missing: Sequence[str]) -> list[pa.Array]:
        """These columns as strings, for the records without a fault."""
        if not (len(self.plain) and positions):
            return [strings_of([]) for _ in positions]
        if not self._is_flat:
            return _parse(self.plain, positions, missing)
        rows = self.rows
        cells = self.grid(np.add.outer(positions, np.arange(rows) * self.syntax.width), missing)
        return [cells.slice(at * rows, rows) for at in range(len(positions))]

    @property
    def rows(self) -> int:
        """The records without a fault."""
        return len(self.faults) - int(np.count_nonzero(self.faults))

    @property
    def _is_flat(self) -> bool:
        """Whether the cells are few, or the columns many: pyarrow has a cost for each call and each column."""
        return self.syntax.width >= WIDE or len(self.plain) < _SMALL_BYTES

    def grid(self, places: NDArray[np.integer[Any]], missing: Sequence[str]) -> pa.Array:
        """The cells at these places, which count along the rows of the records without a fault."""
        ends, dropped = (self.plain == SEPARATOR) | (self.plain == LF), None
        if (escapes := np.flatnonzero(self.plain == ESCAPE)).size:
            # In a run of them, every second one is the byte that is escaped.
            firsts = np.maximum.accumulate(np.where(np.diff(escapes, prepend=-2) > 1, escapes, 0))
            dropped = escapes[(escapes - firsts) % 2 == 0]
            ends[dropped + 1] = False
        stops = np.flatnonzero(ends).astype(np.int32)
        offsets = np.zeros(len(stops) + 1, np.int32)
        offsets[1:] = stops - np.arange(len(stops), dtype=np.int32)
        if dropped is not None:
            offsets[1:] -= np.searchsorted(dropped, stops).astype(np.int32)
            ends[dropped] = True
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(self.plain[~ends])]
        cells = pa.Array.from_buffers(pa.string(), len(stops), buffers).take(column_of(places.reshape(-1)))
        absent = pc.is_in(cells, _spellings(tuple(missing)))
        return pc.if_else(absent, pa.NA, cells) if absent.true_count else cells

    def problem(self, row: int) -> str:
        """What is wrong with a record that has a fault."""
        line = quoted(self.piece.line_at(self.starts[row]))
        literal = f"If quotes are ordinary text in this file, use {option('quote', 'none')}."
        if self.faults[row] == OPEN_QUOTE:
            return f"a quote in {line} is not closed at the end of its cell. {literal}"
        if self.faults[row] == SWALLOWS:
            return (
                f"a quote in {line} is closed on a later line, and the lines between look like rows. "
                f"{literal} If they are one cell, use {option('quote', chr(self.syntax.quote))}."
            )
        cells, width = int(self.cells[row]), self.syntax.width
        return (
            f"{line} has {cells:,} cell{'s' * (cells != 1)}, but the table has {width:,}, separated by "
            f"{quoted(chr(self.syntax.delimiter))}. Mend the line, or check {option('delimiter')} and "
            f"{option('skip_rows')}."
        )


_spellings = functools.lru_cache(maxsize=8)(strings_of)


def _parse(plain: Bytes, positions: Sequence[int], missing: Sequence[str]) -> list[pa.Array]:
    names = [f"f{position}" for position in positions]
    reading = pyarrow.csv.ReadOptions(
        use_threads=False, block_size=len(plain) + 1, autogenerate_column_names=True
    )
    converting = pyarrow.csv.ConvertOptions(
        check_utf8=False,
        column_types=dict.fromkeys(names, pa.string()),
        null_values=list(missing),
        strings_can_be_null=True,
        include_columns=names,
    )
    table = pyarrow.csv.read_csv(pa.py_buffer(plain), reading, _PLAIN, converting)
    return [cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks() for cells in table.columns]


def split(piece: Lines, syntax: Syntax, numeric: NDArray[np.bool_] = NO_COLUMNS) -> Records:
    """A UTF-8 piece's records. `numeric` marks the columns that help to tell rows from quoted prose."""
    plain = np.empty(2 * piece.size + 2, np.uint8)
    found, tally = np.empty((piece.lines, 4), np.int32), np.zeros(3, np.int64)
    rows, size, *read = tidy(piece.text, piece.size, piece.last, syntax, numeric, plain, found, tally)
    lines, starts, cells, faults = found[:rows].T
    return Records(piece, syntax, plain[:size], lines, starts, cells, faults, tally, *read)


def read_records(
    content: Content, syntax: Syntax, numeric: NDArray[np.bool_], size: int, skip: int, peek: bool = False
) -> Generator[Callable[[], Records], None, None]:
    """Functions that give the text's records, in order, about `size` bytes at a time."""

    def records_of(piece: Lines) -> Records:
        return split(as_utf8(piece, content), syntax, numeric)

    rest, first = b"", 0
    with contextlib.closing(read_lines(content, size, skip, peek)) as pieces:
        for piece in pieces:
            if rest:
                piece = Lines.of(rest + piece.content(), first, piece.last)
            elif syntax.quote == NONE or not (piece.text == syntax.quote).any():
                yield functools.partial(records_of, piece)
                continue
            # Only following the quotes tells which line ends are the ends of records.
            records = records_of(piece)
            rest, first = records.piece.content(records.bytes_read), piece.first + records.lines_read
            if len(records.lines):
                yield functools.partial(Records._make, records)
