"""The values of sound JSON lines, as Arrow columns."""

import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.json
from numpy.typing import NDArray

from fastsgd.io.columns import batch_of
from fastsgd.io.jsonl import outline
from fastsgd.io.jsonl.outline import Outline
from fastsgd.io.text.lines import Lines
from fastsgd.io.text.scan import SPACE, Bytes

_LONG_LINE_BYTES = 900_000  # pyarrow refuses a line of over 1 MB.
_LONG_STRING_BYTES = 10_000
_PAIR = rb"\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w"
# Half a surrogate pair, as in a text that was cut within an emoji. Group 1 is what only looks like one.
_HALF_PAIR = re.compile(rb"(\\\\|%s)|\\u[dD][89a-fA-F]\w\w" % _PAIR)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"(\s*:)?')
_WHOLE_CHARACTERS = re.compile(rb"(?:[^\\]{1,256}+[\x80-\xbf]*+|%s|\\u\w{4}|\\.){1,1024}+" % _PAIR)


def convert_lines(piece: Lines, found: Outline, schema: pa.Schema) -> tuple[pa.RecordBatch, dict[int, str]]:
    """The sound lines as a table. Any that prove unreadable are marked broken, and come with the reason."""
    sound = np.flatnonzero(found.verdicts == outline.SOUND)
    if not len(schema):
        return batch_of([], [], len(sound)), {}
    text, starts = _mend(piece, found)
    is_long = np.diff(starts) > _LONG_LINE_BYTES
    reasons: dict[int, str] = {}
    batches: list[pa.RecordBatch] = []
    waiting = [sound] if len(sound) else []
    while waiting:  # Lines are halved until the long or unreadable ones stand alone.
        lines = waiting.pop()
        stretch = text[starts[lines[0]] : starts[lines[-1] + 1]]
        has_long = is_long[lines[0] : lines[-1] + 1].any()
        try:
            if not has_long or len(lines) == 1:
                batches += [_read_long_line(stretch, schema)] if has_long else _read_lines(stretch, schema)
                continue
        except ValueError as error:
            if len(lines) == 1:
                found.verdicts[lines[0]] = outline.BROKEN
                reason = re.sub(r"^JSON parse error: | in row \d+$", "", str(error))
                reasons[int(lines[0])] = f"the line is not valid JSON ({reason}). Mend it."
                continue
        waiting += reversed(np.array_split(lines, 2))
    if not batches:
        return pa.RecordBatch.from_arrays(
            [pa.nulls(0, kind) for kind in schema.types], schema=schema
        ), reasons
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches), reasons


def _read_lines(text: Bytes, schema: pa.Schema) -> list[pa.RecordBatch]:
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="ignore")
    try:
        table = pyarrow.json.read_json(pa.py_buffer(text), reading, parsing)
    except pa.ArrowInvalid:
        table = pyarrow.json.read_json(pa.py_buffer(_without_halves(text.tobytes())), reading, parsing)
    return list(table.to_batches())


def _without_halves(text: bytes) -> bytes:
    return _HALF_PAIR.sub(lambda match: match[1] or rb"\ufffd", text)


def _read_long_line(line: Bytes, schema: pa.Schema) -> pa.RecordBatch:
    """By Python's parser. Long strings go round it in pieces, as one emoji would make each four times as large."""
    strings: dict[str, memoryview] = {}

    def set_aside(string: re.Match[bytes]) -> bytes:
        if string[1] or string.end() - string.start() < _LONG_STRING_BYTES:
            return _without_halves(string[0])
        value, size = np.empty(string.end() - string.start(), np.uint8).data, 0
        for piece in _WHOLE_CHARACTERS.finditer(line.data, string.start() + 1, string.end() - 1):
            text = json.loads(b'"%s"' % _without_halves(piece[0])).encode()
            value[size : size + len(text)], size = text, size + len(text)
        strings[f"\udc00{len(strings)}"] = value[:size]  # No string that is left has half a pair.
        return b'"\\udc00%d"' % (len(strings) - 1)

    row = _put_back(json.loads(_STRING.sub(set_aside, line.data)), strings)
    return pa.RecordBatch.from_arrays(
        [_column(row.pop(field.name, None), field.type) for field in schema], schema=schema
    )


def _put_back(value: Any, strings: dict[str, memoryview]) -> Any:
    if isinstance(value, dict):
        return {key: _put_back(item, strings) for key, item in value.items()}
    if isinstance(value, list):
        return [_put_back(item, strings) for item in value]
    return strings.pop(value, value) if isinstance(value, str) else value


def _column(value: Any, kind: pa.DataType) -> pa.Array:
    """A column of one value. A long string is not copied, and what pyarrow's reader can take needs no pandas."""
    if isinstance(value, memoryview):
        ends = pa.py_buffer(np.array([0, len(value)], np.int32))
        return pa.Array.from_buffers(kind, 1, [None, ends, pa.py_buffer(value)])
    if not isinstance(value, dict | list):
        line = np.frombuffer(json.dumps({"": value}).encode(), np.uint8)
        return _read_lines(line, pa.schema([("", kind)]))[0][0]
    return pa.array([value], kind)


def _mend(piece: Lines, found: Outline) -> tuple[Bytes, NDArray[np.int64]]:
    """The text as pyarrow can read it, and where its lines start: no bad lines, no NaN, long numbers in quotes."""
    text, bad = piece.text[: piece.size], found.verdicts > outline.BLANK
    starts, stops = found.edits[: found.used[1]].T
    if not (bad.any() or len(starts)):
        return text, found.starts
    is_nan = text[starts] == ord("N")
    text = np.where(np.repeat(bad, np.diff(found.starts)), np.uint8(SPACE), text)
    text[starts[is_nan, None] + np.arange(3)] = list(b"ull")
    places = np.append(starts, stops[~is_nan])
    added = np.append(np.where(is_nan, ord("n"), ord('"')), np.full(len(places) - len(starts), ord('"')))
    return np.insert(text, places, added), found.starts + np.searchsorted(np.sort(places), found.starts)
