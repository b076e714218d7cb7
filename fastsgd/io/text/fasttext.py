"""fastText's format: a text a line, with its label as a word such as `__label__spam`."""

import functools
import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numba.cpython.unsafe.numbers import trailing_zeros
from numpy.typing import NDArray

from fastsgd.core.errors import listing
from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.scalar import byte_at, word_at
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Request
from fastsgd.io.columns import batch_of, column_of, requested
from fastsgd.io.marks import with_marks
from fastsgd.io.sniff import HEAD_BYTES
from fastsgd.io.text.lines import NOT_UTF8, Lines, TextPart, find_broken_lines, read_lines, skip_or_raise
from fastsgd.io.text.scan import CR, LF, SPACE, Bytes, next_line, u64

_PREFIX = b"__label__"
_LABEL = re.compile(rb"__label__(?<![^\0- ]__label__)([^\0- ]*)")
_PREFIX_WORD, _PREFIX_BYTES, _UNDERSCORE = int.from_bytes(_PREFIX[:8], "little"), len(_PREFIX), _PREFIX[-1]
_NO_BREAK_SPACE, _WIDE_SPACE = (int.from_bytes(space.encode(), "little") for space in "\xa0\u3000")
_ONES, _HIGH_BITS = 0x0101010101010101, 0x8080808080808080
_SCHEMA = with_marks(
    pa.schema([("label", pa.string()), ("text", pa.string())]), {"label": ["label"], "text": ["text"]}
)


class FastTextPart(TextPart):
    """A table of the columns `label` and `text`. As in fastText, the label may be any word of its line."""

    def layout(self) -> Layout:
        return Layout("table", _SCHEMA, labelled=True)

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        names, head = requested(self.name, _SCHEMA.names, request), self._content.head(HEAD_BYTES)
        # In a file of texts alone a blank line is an empty text, so that scores stay in step with lines.
        keeps_blanks = not _LABEL.search(head)
        # A stray CR is a space within a text, unless it is what ends the lines.
        only_lf = b"\n" in head or b"\r" not in head
        for piece in read_lines(self._content, request.chunk_bytes, self._skip, only_lf=only_lf):
            parse = functools.partial(self._parse, piece, names, keeps_blanks, request.skip_bad)
            yield self._defer(parse, piece, request)

    def _parse(self, piece: Lines, names: list[str], keeps_blanks: bool, skip_bad: bool) -> Chunk:
        piece, broken = find_broken_lines(piece, self._content)
        labels, texts = np.empty((2, piece.size), np.uint8)
        ends, words = np.zeros((2, piece.lines + 1), np.int32), np.empty(piece.lines, np.int32)
        _split(piece.text, labels, texts, ends[0], ends[1], words)
        is_named, has_text = np.diff(ends) > 0
        bad = words > is_named
        bad[broken] = True
        valid = pa.py_buffer(np.packbits(is_named & ~bad, bitorder="little"))
        columns = {
            name: pa.Array.from_buffers(
                pa.string(), piece.lines, [nulls, pa.py_buffer(offsets), pa.py_buffer(data)]
            )
            for name, nulls, offsets, data in (
                ("label", valid, ends[0], labels[: ends[0, -1]].copy()),
                ("text", None, ends[1], texts),
            )
        }
        origin, skipped = Origin(self.name, piece.first, "line"), None
        lines = np.flatnonzero((words > 0) | has_text | keeps_blanks)
        if bad.any():
            line = int(bad.argmax())
            text = piece.line_at(piece.start_of(piece.first + line))
            problem = NOT_UTF8 if line in broken else _explain(text)
            skipped = skip_or_raise(bad[lines], origin.error(line, problem), skip_bad)
        if len(lines) < piece.lines:
            origin = Origin(self.name, piece.first, "line", lines)
            columns = {name: values.take(column_of(lines)) for name, values in columns.items()}
        table = batch_of([columns[name] for name in names], names, len(lines))
        return Chunk(len(lines), origin, table, labels=columns["label"], bad=skipped)


def _explain(line: bytes) -> str:
    labels = _LABEL.findall(line)
    if len(labels) > 1:
        return f"the line has {len(labels):,} labels, {listing(labels)}. Keep one label a line."
    return 'no name follows "__label__". Write the label with no space, as in __label__spam.'


@inline
def _next_stop(text: Bytes, at: int) -> int:
    """Where the next underscore or control code is."""
    while True:
        word, ones = word_at(text, at), u64(_ONES)
        marks = ((word ^ (ones * u64(_UNDERSCORE))) - ones) | (word - ones * u64(SPACE))
        found = marks & ~word & u64(_HIGH_BITS)
        if found:
            return at + int(np.int64(trailing_zeros(found) >> u64(3)))
        at += 8


@inline
def _space_bytes(text: Bytes, at: int) -> int:
    """The length of the space at `at`, or 0. Pasted text has no-break spaces, and Chinese has wide ones."""
    word = word_at(text, at)
    if word & u64(2**16 - 1) == u64(_NO_BREAK_SPACE):
        return 2
    return 3 if word & u64(2**24 - 1) == u64(_WIDE_SPACE) else int(byte_at(text, at) <= SPACE)


@inline
def _append(text: Bytes, start: int, stop: int, into: Bytes, put: int) -> int:
    for at in range(stop - start):
        into[u64(put + at)] = byte_at(text, start + at)
    return put + stop - start


@bare_kernel
def _split(
    text: Bytes,
    labels: Bytes,
    texts: Bytes,
    label_ends: NDArray[np.int32],
    text_ends: NDArray[np.int32],
    words: NDArray[np.int32],
) -> None:
    """Copy each line's labels to `labels` and the rest to `texts`, and count its labels in `words`."""
    at = named = put = 0
    for line in range(len(words)):
        first = start = at
        words[line] = 0
        while True:
            at = _next_stop(text, at)
            if (byte_at(text, at) == LF) | (byte_at(text, at) == CR):
                break
            is_prefix = word_at(text, at) == u64(_PREFIX_WORD) and byte_at(text, at + 8) == _UNDERSCORE
            if not (is_prefix and (at == first or byte_at(text, at - 1) <= SPACE)):
                at += 1
                continue
            put, start = _append(text, start, at, texts, put), at + _PREFIX_BYTES
            while not _space_bytes(text, at):
                at += 1
            named, start = _append(text, start, at, labels, named), at
            words[line] += 1
            if (byte_at(text, at) != LF) & (byte_at(text, at) != CR):
                start = at = at + _space_bytes(text, at)
        put = _append(text, start, at, texts, put)
        while put > text_ends[line] and texts[put - 1] <= SPACE:
            put -= 1
        label_ends[line + 1], text_ends[line + 1], at = named, put, next_line(text, at)
