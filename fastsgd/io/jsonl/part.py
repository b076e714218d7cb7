"""A JSON Lines text as a table."""

import contextlib
import functools
from collections.abc import Generator, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, option, quoted
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Request
from fastsgd.io.columns import batch_of, column_of, requested, with_nulls
from fastsgd.io.files import File
from fastsgd.io.jsonl import LINE, outline
from fastsgd.io.jsonl.keys import Keys, name_kind
from fastsgd.io.jsonl.outline import Outline, Path
from fastsgd.io.jsonl.values import convert_lines
from fastsgd.io.structs import find_fields, take_field, with_hidden
from fastsgd.io.text.content import Content, FileContent
from fastsgd.io.text.lines import (
    NOT_UTF8,
    Lines,
    TextPart,
    as_utf8,
    find_broken_lines,
    read_lines,
    skip_or_raise,
)

_SURVEY_BYTES = 1_000_000  # of a piece
_LOOKAHEAD_BYTES = 16_000_000  # the most that is held of a pipe to find its keys
_MAX_LINE_BYTES = 100_000_000  # Escapes can triple a document's size.


class _Survey(NamedTuple):
    keys: Keys
    line_bytes: float
    complete: bool  # whether it saw every line


class _Plan(NamedTuple):
    """What one request reads."""

    columns: dict[str, tuple[str, ...]]  # each column's path; that of `LINE` is empty
    rounded: set[Path]
    schema: pa.Schema
    allowed: dict[Path, int]


def _read_pieces(content: Content, size: int, skip: int, peek: bool = False) -> Generator[Lines, None, None]:
    return read_lines(content, size, skip, peek, longest=_MAX_LINE_BYTES)


def _survey(content: Content, skip: int) -> _Survey:
    """Any line may bring a new key, so all of a file is looked at. No value is converted."""
    keys, size, lines, complete, fault = Keys(), 0, 0, True, None
    with contextlib.closing(_read_pieces(content, _SURVEY_BYTES, skip, peek=content.once)) as pieces:
        for piece in pieces:
            with contextlib.suppress(DataError):  # Reading the rows reports it.
                piece = as_utf8(piece, content)
            found = Outline.of(piece)
            keys.add_outline(found, found.paths(piece))
            if len(keys.counts) > outline.MAX_KEYS or (found.verdicts == outline.TOO_MANY_KEYS).any():
                raise DataError(
                    f"{content.name} has over {outline.MAX_KEYS:,} different keys by line "
                    f"{piece.first + piece.lines:,}. Write keys that are data as the items of an array."
                )
            if not keys.children[()] and (bad := found.verdicts > outline.BLANK).any():
                line = int(bad.argmax())
                fault = fault or Origin(content.name, piece.first, "line").error(
                    line, _explain(piece, found, line)
                )
            size, lines = size + piece.size, lines + piece.lines
            if content.once and size >= _LOOKAHEAD_BYTES and not piece.last:
                complete = False
                break
    if fault and not keys.children[()]:
        raise fault
    return _Survey(keys, size / max(lines, 1), complete)


# A call may open its source several times. The key's `File` tells a changed file from the one surveyed.
_surveys: dict[tuple[File, str | None, int], _Survey] = {}
_MOST_SURVEYS = 256


class JsonLinesPart(TextPart):
    @functools.cached_property
    def _found(self) -> _Survey:
        if not isinstance(self._content, FileContent):
            return _survey(self._content, self._skip)
        key = self._content.file, self._content.encoding, self._skip
        if (found := _surveys.get(key)) is None:
            if len(_surveys) >= _MOST_SURVEYS:
                _surveys.clear()
            found = _surveys[key] = _survey(self._content, self._skip)
        return found

    @functools.cached_property
    def _columns(self) -> tuple[pa.Schema, dict[str, tuple[str, ...]]]:
        """Fields are read here, not cut from their structs, so that a fault in one does not spoil the others."""
        stored = self._found.keys.schema()
        fields = find_fields(stored)
        hidden = {name: kind for name, (_, kind) in fields.items()} | {LINE: pa.string()}
        paths = {name: (name,) for name in stored.names} | {name: path for name, (path, _) in fields.items()}
        return with_hidden(stored, hidden), {LINE: ()} | paths

    def layout(self) -> Layout:
        return Layout("table", self._columns[0])

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        (schema, paths), found = self._columns, self._found
        columns = {name: paths[name] for name in requested(self.name, schema.names, request)}
        if request.columns is None:
            columns = {name: path for name, path in columns.items() if len(path) == 1}
        rounded: set[Path] = {paths[name] for name, use in (request.columns or {}).items() if use == "number"}
        plan = _Plan(columns, rounded, *found.keys.plan(set(columns.values()), rounded))
        # A column takes room in every row, whether or not the line has its key.
        size = int(request.chunk_bytes * found.line_bytes / (found.line_bytes + 8 * len(plan.allowed) + 1))
        for piece in _read_pieces(self._content, size, self._skip):
            yield self._defer(functools.partial(self._parse, piece, plan, request), piece, request)

    def _parse(self, piece: Lines, plan: _Plan, request: Request) -> Chunk:
        (piece, broken), keys = find_broken_lines(piece, self._content), self._found.keys
        found = Outline.of(piece)
        paths = found.paths(piece)
        if not self._found.complete:
            keys = Keys().add(keys.counts).add_outline(found, paths)
            plan = _Plan(plan.columns, plan.rounded, *keys.plan(set(plan.columns.values()), plan.rounded))
            self._refuse_late_keys(piece, found, paths, plan, request)
        _find_misfits(piece, found, {number: plan.allowed.get(path) for number, path in paths.items()})
        found.verdicts[broken] = outline.BROKEN
        table, reasons = convert_lines(piece, found, plan.schema)
        reasons |= dict.fromkeys(broken, NOT_UTF8)
        lines = np.flatnonzero(found.verdicts != outline.BLANK)
        origin = Origin(self.name, piece.first, "line", None if len(lines) == piece.lines else lines)
        bad, skipped = found.verdicts[lines] != outline.SOUND, None
        if bad.any():
            row = int(bad.argmax())
            line = int(lines[row])
            if found.verdicts[line] == outline.MISFIT:
                number, kind = divmod(int(found.details[line]), 16)
                name = ".".join(filter(None, paths[number]))
                error = origin.error(row, _explain_misfit(keys, paths[number], kind), name)
            else:
                error = origin.error(row, reasons.get(line) or _explain(piece, found, line))
            skipped = skip_or_raise(bad, error, request.skip_bad)
            table = table.take(with_nulls(np.cumsum(~bad) - 1, bad))
        arrays = [
            take_field(table, path) if path else _written_lines(piece, found, lines)
            for path in plan.columns.values()
        ]
        return Chunk(len(lines), origin, batch_of(arrays, list(plan.columns), len(lines)), bad=skipped)

    def _refuse_late_keys(
        self, piece: Lines, found: Outline, paths: Mapping[int, Path], plan: _Plan, request: Request
    ) -> None:
        """A key that the start of a pipe did not show can be no column, which matters if it would be read."""
        for number, path in paths.items():
            is_wanted = path in plan.allowed or (request.every_column and len(path) == 1)
            if is_wanted and path[-1] is not None and path not in self._found.keys.counts:
                line = int(np.searchsorted(found.starts, found.keys[number, 1], "right")) - 1
                raise Origin(self.name, piece.first, "line").error(
                    line,
                    f"the key {quoted('.'.join(filter(None, path)))} is new, and a pipe's columns are those of "
                    f"its first {_LOOKAHEAD_BYTES // 10**6} MB. To use it, save the data to a file. To leave it "
                    f"out, name the columns to use with {option('features')} or {option('keep')}.",
                )


def _find_misfits(piece: Lines, found: Outline, allowed: Mapping[int, int | None]) -> None:
    """Walk the lines again if some value is not of its column's type, or must be put in quotes."""
    for number, kinds in allowed.items():
        found.allowed[number] = kinds or outline.ANY_KIND
    masks = found.allowed[: found.used[0]]
    held = (found.counts[: len(masks)] > 0) @ (1 << np.arange(len(outline.KINDS)))
    if (held & ~masks).any() or (masks & outline.AS_TEXT).any():
        unsound = found.verdicts != outline.SOUND
        verdicts, details = found.verdicts[unsound], found.details[unsound]
        found.walk(piece)
        found.verdicts[unsound], found.details[unsound] = verdicts, details


def _written_lines(piece: Lines, found: Outline, lines: NDArray[np.intp]) -> pa.Array:
    """These lines with their ends, or null where they are no JSON objects."""
    buffers = [None, pa.py_buffer(found.starts.astype(np.int32)), pa.py_buffer(piece.text)]
    written = pa.Array.from_buffers(pa.string(), piece.lines, buffers)
    is_object = np.isin(found.verdicts[lines], (outline.SOUND, outline.MISFIT))
    if len(lines) < piece.lines or not is_object.all():
        written = written.take(column_of(lines) if is_object.all() else with_nulls(lines, ~is_object))
    return written


def _explain(piece: Lines, found: Outline, line: int) -> str:
    start, stop, at = int(found.starts[line]), int(found.starts[line + 1]), int(found.details[line])
    if found.verdicts[line] == outline.TOO_DEEP:
        return f"objects and arrays are nested past the limit of {outline.MAX_DEPTH}. Flatten them."
    if found.verdicts[line] == outline.TOO_MANY_KEYS:
        return (
            f"the lines have over {outline.MAX_KEYS:,} different keys. Write keys that are data in an array."
        )
    shown, rest = (piece.text[low : min(stop, low + 200)].tobytes().strip() for low in (start, at))
    if not shown.startswith(b"{"):
        return f"{quoted(shown)} is not a JSON object. Write one object on each line."
    if not rest:
        return f"{quoted(shown)} ends before its object does. Write one whole object on each line."
    return f"the line is not valid JSON from {quoted(rest, 30)} on. Mend it."


def _explain_misfit(keys: Keys, path: Path, kind: int) -> str:
    subject = "an item" if path[-1] is None else "the value"
    if name_kind(kind) == keys.usual_type(path):
        return f"{subject} is infinite. Make it a finite number or null."
    return (
        f"{subject} is {name_kind(kind)}, but in other lines it is {keys.usual_type(path)}. "
        "Give the key one type, and write null where it has no value."
    )
