"""Delimited text: CSV, TSV and their relatives."""

import functools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastsgd.core.errors import DataError, option, quoted, suggestion
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Part, Request
from fastsgd.io.columns import batch_of, column_of, validity, values_of, with_nulls
from fastsgd.io.csv.cells import ValueFormat, convert, convert_alike, explain, two_readings
from fastsgd.io.csv.dense import DenseColumns
from fastsgd.io.csv.format import CsvFormat, infer_format
from fastsgd.io.csv.records import WIDE, Records, read_records
from fastsgd.io.text.content import Content
from fastsgd.io.text.dialect import TEXT_OPTIONS, Dialect
from fastsgd.io.text.lines import skip_or_raise
from fastsgd.io.wrapped import WrappedPart

_TOTAL = re.compile(rb'\W*((grand )?totals?|sum)[: "]*(?=[,;\t|])', re.IGNORECASE)
_MOST_PLACEHOLDER_CELLS = 20_000_000


class _Wanted(NamedTuple):
    uses: Mapping[str, str]
    positions: dict[str, int]
    dense: DenseColumns
    fractions: dict[float, str]  # the labels met so far that are fractions, each as it was written


class CsvPart(Part):
    """A table in text. What the dialect leaves open is found from the content."""

    heeds = TEXT_OPTIONS

    def __init__(self, content: Content, dialect: Dialect) -> None:
        self.name, self.once, self.file = content.name, content.once, content.file
        self._content, self._dialect = content, dialect
        self._found: tuple[CsvFormat, Layout] | None = None

    def _format(self) -> tuple[CsvFormat, Layout]:
        if self._found is None:
            found = infer_format(self._content, self._dialect)

            self._found = found, Layout("table", found.schema, named=found.header.names is not None)
        return self._found

    def layout(self) -> Layout:
        return self._format()[1]

    def gives_dense(self) -> bool:
        return self._format()[0].syntax.width >= WIDE

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        found = self._format()[0]
        uses = dict.fromkeys(found.columns, "any") if request.columns is None else request.columns
        for name in (*uses, *request.dense):
            if name not in found.columns:
                raise DataError(
                    f"{self.name} has no column {quoted(name)}. {suggestion(name, found.columns)}"
                )
        size = int(request.chunk_bytes * found.line_bytes / (found.line_bytes + 6 * found.syntax.width))
        positions = {column: at for at, column in enumerate(found.columns, found.header.row_names)}
        wanted = _Wanted(uses, positions, DenseColumns(request.dense, positions, found.columns), {})
        for records in read_records(
            self._content, found.syntax, found.header.numeric, size, found.header.skip
        ):
            yield functools.partial(_chunk, self.name, found, records, wanted, request.skip_bad)


def value_format(part: Part) -> ValueFormat | None:
    """Tell how a table in text writes its values. Any other part gives None."""
    if isinstance(part, WrappedPart):
        return value_format(part.inner)
    return part._format()[0].style if isinstance(part, CsvPart) else None


def _chunk(
    name: str, found: CsvFormat, deferred: Callable[[], Records], wanted: _Wanted, skip_bad: bool
) -> Chunk:
    records, asked = deferred(), wanted.uses
    origin = Origin(name, records.piece.first, "line", records.lines.copy())
    bad = records.faults > 0
    sound, problems = np.flatnonzero(~bad), []
    if bad.any():
        problems.append((int(bad.argmax()), records.problem(int(bad.argmax())), ""))
    if _ends_in_totals(records):
        problems.append((len(bad) - 1, "the last line holds totals, and is no row. Remove it.", ""))
        bad[-1] = True
    dense, suspects = wanted.dense.read(records, found.style)
    # A dense column that has a bad cell is read again on its own, to say why.
    uses = [*asked.items(), *((column, "number") for column in suspects)]
    texts = _texts(records, uses, wanted, found)
    numbers, arrays = _numbers(dict(zip(asked, texts, strict=False)), asked, found), []
    for (column, use), cells in zip(uses, texts, strict=True):
        if column in numbers:
            arrays.append(numbers[column])
            continue
        values, unread = convert(cells, found.columns[column], use, found.style)
        arrays.append(values)
        if use == "label" and (twins := _twin_labels(cells, values, wanted.fractions)):
            problem = (
                f"the labels {quoted(twins[1])} and {quoted(twins[2])} are one number, but may be two classes. "
                f"Write them alike, or read the labels as text with {option('categorical', [column])}."
            )
            raise origin.error(sound[twins[0]], problem, column)
        if unread is not None:
            failed, rows = cells.filter(column_of(unread)), sound[unread]
            # Such rows are not bad, and skipping them would drop a biased share of the data.
            if open_question := two_readings(failed, found.columns[column], found.style):
                raise origin.error(rows[open_question[0]], open_question[1], column)
            problem = explain(failed[0].as_py(), column, found.columns[column], found.style)
            problems.append((int(rows[0]), problem + _header_hint(found, origin, rows[0]), column))
            bad[rows] = True
    skipped = None
    if problems:
        row, problem, column = min(problems, key=lambda entry: entry[0])
        first = origin.error(row, problem, column or None)
        skipped = skip_or_raise(bad, first, skip_bad)
        if (len(bad) - len(sound)) * (len(uses) + len(wanted.dense)) > max(
            _MOST_PLACEHOLDER_CELLS, records.piece.size
        ):
            raise DataError(f"{first} Too many of the lines that follow are like it to skip them.")
        taken = with_nulls(np.cumsum(records.faults == 0) - 1, records.faults > 0)
        arrays = [values.take(taken) for values in arrays]
        if dense is not None:
            dense, read = np.full((len(bad), dense.shape[1]), np.nan), dense
            dense[sound] = read
    columns = batch_of(arrays[: len(asked)], list(asked), len(bad))
    return Chunk(len(bad), origin, columns=columns, dense=dense, bad=skipped)


def _texts(
    records: Records, uses: list[tuple[str, str]], wanted: _Wanted, found: CsvFormat
) -> list[pa.Array]:
    """Read the cells of these columns. In one that is kept, a mark of a missing value stays if its type can hold it."""
    marks, groups = found.style.missing, dict[tuple[str, ...], list[int]]()
    words = tuple(mark for mark in marks if not re.fullmatch(r"-?\d+(\.\d+)?", mark))
    for at, (column, use) in enumerate(uses):
        kind = found.columns[column].type
        as_written = use == "written" or (use == "kept" and kind == pa.string())
        as_number = (
            use in ("kept", "converted", "any")
            and kind in (pa.int64(), pa.float64())
            and found.style.decimal != ","
        )
        groups.setdefault(("",) if as_written else words if as_number else marks, []).append(at)
    texts: dict[int, pa.Array] = {}
    for missing, places in groups.items():
        cells = records.columns([wanted.positions[uses[at][0]] for at in places], missing)
        texts.update(zip(places, cells, strict=True))
    return [texts[at] for at in range(len(uses))]


def _twin_labels(cells: pa.Array, values: pa.Array, seen: dict[float, str]) -> tuple[int, str, str] | None:
    """Find a row whose label is a fraction that another row writes otherwise, as 1.10 and 1.1, and give both."""
    if values.type != pa.float64():
        return None
    rows = np.flatnonzero(validity(values) & (np.nan_to_num(values_of(values)) % 1 != 0))
    levels = cells.take(column_of(rows)).dictionary_encode()
    for row in rows[np.sort(np.unique(values_of(levels.indices), return_index=True)[1])[:1000]].tolist():
        if (first := seen.setdefault(values[row].as_py(), text := cells[row].as_py())) != text:
            return row, first, text
    return None


def _numbers(texts: Mapping[str, pa.Array], uses: Mapping[str, str], found: CsvFormat) -> dict[str, pa.Array]:
    """The number columns of a wide table, read a kind at a time. Kinds with a bad cell are left out."""
    kinds: dict[tuple[int, str], list[str]] = {}
    for name in texts if len(texts) >= WIDE else ():
        column = found.columns[name]
        if uses[name] == "number" or (
            uses[name] in ("any", "converted") and pa.types.is_float64(column.type)
        ):
            kinds.setdefault((column.type.id, column.unit), []).append(name)
    numbers: dict[str, pa.Array] = {}
    for names in kinds.values():
        if values := convert_alike([texts[name] for name in names], found.columns[names[0]], found.style):
            numbers.update(zip(names, values, strict=True))
    return numbers


def _ends_in_totals(records: Records) -> bool:
    """Whether the file's last row starts with "Total" and has empty cells, as a spreadsheet's sums do."""
    if not (records.piece.last and len(records.lines)) or records.faults[-1]:
        return False
    line = records.piece.line_at(records.starts[-1])
    cells = line.split(bytes([records.syntax.delimiter]))[: records.syntax.width]
    return bool(_TOTAL.match(line)) and not all(cell.strip(b' "') for cell in cells)


def _header_hint(found: CsvFormat, origin: Origin, row: int) -> str:
    if row or origin.first != found.header.skip:
        return ""
    if found.header.names is None:
        return f" If the line is a header, use {option('header', True)}."
    return " If the line holds units, remove it."
