"""Vowpal Wabbit text: `[label [weight [base]]] ['tag]|namespace[:scale] feature[:value] ... |...`."""

import collections
import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fastsgd.core.errors import DataError, quoted
from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.scalar import byte_at, word_at
from fastsgd.io.base import Block, Chunk, Deferred, Layout, Origin, Request, Terms
from fastsgd.io.columns import as_mask, batch_of, column_of, strings_of, with_nulls
from fastsgd.io.text.content import Content
from fastsgd.io.text.lines import MAX_LINE_BYTES, Lines, TextPart, as_utf8, read_lines, skip_or_raise
from fastsgd.io.text.scan import (
    APOSTROPHE,
    BAR,
    COLON,
    CR,
    LF,
    MINUS,
    PLUS,
    SPACE,
    TAB,
    ZERO,
    Bytes,
    next_line,
    number_at,
    u64,
)

_SCHEMA = pa.schema([("tag", pa.string())])
_CARET, _COMMA, _UNDERSCORE = b"^,_"
_NAN, _INF, _INFINITY = (int.from_bytes(word, "little") for word in (b"nan", b"inf", b"infinity"))
# as `_after_id` finds it
_ID = re.compile(rb"(?<![^\r\n]) *[^\s|][^\t\r\n|]*\t+(?= *[^\s|'][^\s|]* [^\t\r\n|]*\|)")
_NUMBER = re.compile(rb"[-+.\d][-+.\deE]*")
_NO_BAR, _LABEL, _SEVERAL, _WEIGHT, _EXTRA, _VALUE, _NAMELESS = range(1, 8)
_PROBLEMS = {
    _NO_BAR: 'the line has no "|". Each line is a label, a "|", then features.',
    _LABEL: "the label {} is not a finite number, as the first labels are.",
    _SEVERAL: "the label {} is a list or has costs, which is not supported. Keep one label a line.",
    _WEIGHT: '{} is not a number. A tag starts with an apostrophe, or touches the "|".',
    _EXTRA: '{} is one word too many. Before the "|" come a label, a weight, a base and a tag.',
    _VALUE: "the value in {} is not a finite number, or a word. A name or a word cannot hold a colon.",
    _NAMELESS: "the feature {} has no name. Give it one.",
}


class VwPart(TextPart):
    """A VW file. Its labels are numbers, or names if most of the first ones are."""

    def layout(self) -> Layout:
        return Layout("terms", _SCHEMA, labelled=True)

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        with contextlib.closing(read_lines(self._content, 65_536, self._skip, peek=True)) as pieces:
            head = _Head(next((as_utf8(piece, self._content).content() for piece in pieces), b""))
        for piece in read_lines(self._content, request.chunk_bytes // 3, self._skip):
            yield functools.partial(_chunk, self._content, piece, head, request.skip_bad)


class _Head:
    """What the first lines show."""

    def __init__(self, text: bytes) -> None:
        self._text = text
        labels = re.findall(rb"(?:^|[\r\n])[ \t]*([^\s|'][^\s|]*)[ \t]", _ID.sub(b"", text))
        self.named_labels = 2 * sum(_NUMBER.fullmatch(label) is None for label in labels) > len(labels)

    @functools.cached_property
    def numeric(self) -> pa.Array:
        """The features whose values are numbers, but for strays. A word there is a fault, as in a table."""
        balance: collections.Counter[bytes] = collections.Counter()
        for space, features in re.findall(rb"\|([^\s|:]*)[^\s|]*([^|\r\n]*)", self._text):
            for name, value in re.findall(rb"([^\s:]+):(\S+)", features):
                balance[space + b"^" + name] += 1 if _NUMBER.fullmatch(value) else -9
        return strings_of([name.decode() for name, count in balance.items() if count >= 10])


class _Parsed(NamedTuple):
    """The kernel's outputs. Each text is bytes with their offsets."""

    lines: NDArray[np.int32]
    bad: NDArray[np.bool_]
    labels: NDArray[np.float64]
    weights: NDArray[np.float64]
    indptr: NDArray[np.int64]
    values: NDArray[np.float64]
    is_word: NDArray[np.bool_]  # whether a feature has a string value
    label_text: Bytes
    label_ends: NDArray[np.int32]
    tag_text: Bytes
    tag_ends: NDArray[np.int32]
    name_text: Bytes
    name_ends: NDArray[np.int32]

    @classmethod
    def empty(cls, piece: Lines, name_bytes: int) -> "_Parsed":
        rows, terms = piece.lines, piece.size // 2
        texts = [(piece.size, rows), (piece.size, rows), (name_bytes, terms)]
        arrays: list[Any] = [np.empty(rows, np.int32), np.empty(rows, np.bool_)]
        arrays += [np.empty(rows), np.empty(rows), np.zeros(rows + 1, np.int64), np.empty(terms)]
        arrays += [np.empty(terms, np.bool_)]
        for size, count in texts:
            arrays += [np.empty(size, np.uint8), np.empty(count + 1, np.int32)]
            arrays[-1][0] = 0
        return cls(*arrays)


def _strings(text: Bytes, ends: NDArray[np.int32], count: int, empty_is_null: bool = False) -> pa.Array:
    # Copies, so that the chunk does not hold the unused room.
    ends = ends[: count + 1].copy()
    valid = pa.py_buffer(np.packbits(np.diff(ends) > 0, bitorder="little")) if empty_is_null else None
    buffers = [valid, pa.py_buffer(ends), pa.py_buffer(text[: ends[-1]].copy())]
    return pa.Array.from_buffers(pa.string(), count, buffers)


def _stray_words(names: pa.Array, is_word: NDArray[np.bool_], head: _Head) -> NDArray[np.intp]:
    words = np.flatnonzero(is_word)
    if not (words.size and len(head.numeric)):
        return words[:0]
    features = pc.list_flatten(
        pc.split_pattern(names.take(column_of(words)), "^", max_splits=1, reverse=True)
    )
    return words[as_mask(pc.is_in(features, head.numeric))[::2]]


def _chunk(content: Content, piece: Lines, head: _Head, skip_bad: bool) -> Chunk:
    named = head.named_labels
    piece, room, needed = as_utf8(piece, content), -1, 2 * piece.size
    while needed > room:  # Every name repeats its namespace, so names can outgrow the text.
        if needed > 8 * max(MAX_LINE_BYTES, piece.size) or needed >= 2**31:
            raise DataError(
                f"{content.name}, from line {piece.first + 1:,}: namespaces are too long. Shorten them."
            )
        room, out = needed, _Parsed.empty(piece, needed)
        rows, needed, fault, at, based = _parse(piece.text, piece.size, named, out)
    origin = Origin(content.name, piece.first, "line", None if rows == piece.lines else out.lines[:rows])
    bad, stored, problems = None, int(out.indptr[rows]), []
    names = _strings(out.name_text, out.name_ends, stored)
    if fault:
        token = quoted(re.split(rb"[ \t|]", piece.line_at(at), maxsplit=1)[0])
        problems.append((int(out.bad[:rows].argmax()), _PROBLEMS[fault].format(token)))
    if (strays := _stray_words(names, out.is_word[:stored], head)).size:
        owners = np.searchsorted(out.indptr[: rows + 1], strays, "right") - 1
        name, _, word = names[int(strays[0])].as_py().rpartition("^")
        problem = f"{quoted(word)} is not a number, as the other values of {quoted(name)} are. Leave it out."
        out.bad[owners] = True
        problems.append((int(owners[0]), problem))
    if problems:
        bad = skip_or_raise(out.bad[:rows], origin.error(*min(problems)), skip_bad)
    if based >= 0:
        content.warn_once(
            "base",
            f"{origin.place(based)}: base predictions are ignored, whereas VW adds them to the margin. "
            "To learn from them, write them as a feature.",
        )
    if named:
        labels = _strings(out.label_text, out.label_ends, rows, empty_is_null=True)
    else:
        labels = with_nulls(out.labels[:rows], np.isnan(out.labels[:rows]))
    return Chunk(
        rows,
        origin,
        columns=batch_of(
            [_strings(out.tag_text, out.tag_ends, rows, empty_is_null=True)], _SCHEMA.names, rows
        ),
        labels=labels,
        weights=out.weights[:rows],
        terms=Terms(out.indptr[: rows + 1], names, out.values[:stored].copy()),
        bad=bad,
    )


@inline
def _ends_token(byte: int) -> bool:
    return (byte == SPACE) | (byte == BAR) | (byte == LF) | (byte == CR) | (byte == TAB)


@inline
def _copy(text: Bytes, start: int, stop: int, into: Bytes, put: int) -> int:
    while start < stop:
        into[u64(put)] = byte_at(text, start)
        start, put = start + 1, put + 1
    return put


@inline
def _after_id(text: Bytes, start: int) -> int:
    """Where a line's label is to be sought. VW drops what precedes a tab, such as the id that `paste` adds.

    A tab that leads to no label, or one of several between words, is only a space: VW would find no label.
    """
    at, after, words = start, start, 0
    while byte_at(text, at) != BAR:
        byte = byte_at(text, at)
        if (byte == LF) | (byte == CR):
            return start
        if (byte == TAB) & (words > 0):
            if (after > start) & (after < at):
                return start
            after = at + 1
        words += (byte != SPACE) & (byte != TAB)
        at += 1
    if after == start:
        return start
    while byte_at(text, after) == SPACE:
        after += 1
    at = after
    while not _ends_token(byte_at(text, at)):
        at += 1
    return after if (byte_at(text, at) == SPACE) & (byte_at(text, after) != APOSTROPHE) else start


@inline
def _word_end(text: Bytes, start: int) -> int:
    """Where the string value at `start` ends; `start` if it is none, or is a number badly written, as $3 is."""
    at, has_digit = start, False
    while not _ends_token(byte_at(text, at)):
        byte = byte_at(text, at)
        if byte == COLON:
            return start
        has_digit |= u64(byte - ZERO) < u64(10)
        at += 1
    first = byte_at(text, start)
    # In UTF-8, currency signs and dashes start with C2 or E2.
    is_letter = (97 <= first | 32 <= 122) | (first == _UNDERSCORE) | ((first > 0xC2) & (first != 0xE2))
    name = start + ((first == PLUS) | (first == MINUS))
    lower = word_at(text, name) | u64(0x2020202020202020)
    short = lower & u64(0xFFFFFF)
    not_finite = (at - name == 3) & ((short == u64(_NAN)) | (short == u64(_INF)))
    not_finite |= (at - name == 8) & (lower == u64(_INFINITY))
    return start if not_finite | (has_digit & (not is_letter)) else at


@bare_kernel
def _parse(text: Bytes, size: int, named: bool, out: _Parsed) -> tuple[int, int, int, int, int]:
    """Fill `out`. Gives the rows, the room that names need, the first fault with its place, and the first row
    with a base prediction, or -1.
    """
    based = -1
    at = rows = line = stored = put = first_fault = first_place = 0
    while at < size:
        label, weight, scale = np.nan, 1.0, 1.0
        label_start = label_stop = tag_start = tag_stop = space_start = space_stop = 0
        words = bars = fault = 0
        at = _after_id(text, at)
        line_put, token = put, at
        while not fault:
            byte = byte_at(text, at)
            if (byte == SPACE) | (byte == TAB):
                at += 1
                continue
            if (byte == LF) | (byte == CR):
                fault = _NO_BAR if (words > 0) & (bars == 0) else 0
                break
            is_namespace = byte == BAR
            bars, at = bars + is_namespace, at + is_namespace
            token, is_list = at, False
            while True:
                byte = byte_at(text, at)
                if _ends_token(byte) | ((byte == COLON) & (bars > 0)):
                    break
                is_list |= (byte == COLON) | (byte == _COMMA)
                at += 1
            stop, colon, value, factor = at, 0, 1.0, scale
            if (bars == 0) | (byte == COLON):
                value, end = number_at(text, at + 1 if bars else token)
                value = value if _ends_token(byte_at(text, end)) else np.nan
                at = end if bars else at
                if np.isnan(value) and bars > 0 and stop > token and not is_namespace:
                    end = _word_end(text, stop + 1)
                    if end > stop + 1:  # VW gives a string value 1, whatever the namespace's scale.
                        colon, stop, at, value, factor = stop, end, end, 1.0, 1.0
            if bars == 0:
                words += 1
                if tag_stop:
                    fault = _EXTRA
                elif (byte == BAR) | (byte_at(text, token) == APOSTROPHE):
                    tag_start, tag_stop = token + (byte_at(text, token) == APOSTROPHE), stop
                elif words == 1:
                    label, label_start, label_stop = value, token, stop
                    fault = _SEVERAL if is_list else 0 if named or abs(value) < np.inf else _LABEL
                else:
                    fault = _EXTRA if words > 3 else 0 if abs(value) < np.inf else _WEIGHT
                    weight = value if words == 2 else weight
                    based = rows if (based < 0) & (words == 3) & (value != 0) else based
            elif not abs(value if is_namespace else value * factor) < np.inf:
                fault = _VALUE
            elif is_namespace:
                space_start, space_stop, scale = token, stop, value
            elif stop == token:
                fault = _NAMELESS
            elif value * factor != 0:
                end = put + space_stop - space_start + 1 + stop - token
                if end <= len(out.name_text):
                    put = _copy(text, space_start, space_stop, out.name_text, put)
                    out.name_text[u64(put)] = _CARET
                    _copy(text, token, stop, out.name_text, put + 1)
                    if colon:
                        out.name_text[u64(put + 1 + colon - token)] = _CARET
                out.values[u64(stored)], out.name_ends[u64(stored + 1)] = value * factor, end
                out.is_word[u64(stored)] = colon > 0
                put, stored = end, stored + 1
        if fault:
            if not first_fault:
                first_fault, first_place = fault, token
            label, weight, label_stop, tag_stop, stored, put = np.nan, 1.0, 0, 0, out.indptr[rows], line_put
        if words | bars:
            out.lines[rows], out.bad[rows], out.labels[rows], out.weights[rows] = (
                line,
                fault > 0,
                label,
                weight,
            )
            out.label_ends[rows + 1] = _copy(
                text, label_start, label_stop, out.label_text, out.label_ends[rows]
            )
            out.tag_ends[rows + 1] = _copy(text, tag_start, tag_stop, out.tag_text, out.tag_ends[rows])
            out.indptr[rows + 1] = stored
            rows += 1
        at, line = next_line(text, at), line + 1
    return rows, put, first_fault, first_place, based
