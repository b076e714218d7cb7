"""Taking members out of JSON objects, and leaving all else as it is written."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.io.columns import as_mask, bytes_of, column_of, strings_of
from fastsgd.io.text.scan import SPACE, Bytes

_QUOTE, _BACKSLASH, _COMMA, _OPENING, _CLOSING = b'"\\,{}'
_CURLY = 32  # the bit that makes a square bracket a brace
Edges = NDArray[np.int32]


def without_keys(objects: pa.Array, keys: Sequence[str]) -> pa.Array:
    """Each string is a sound object, or null. Nested objects keep their members."""
    text, edges = bytes_of(objects)
    out, ends = np.empty(edges[-1] - edges[0], np.uint8), np.zeros(len(edges), np.int32)
    _copy_others(text, edges, *bytes_of(strings_of([json.dumps(key) for key in keys])), out, ends)
    valid = column_of(as_mask(objects.is_valid())).buffers()[1]
    return pa.Array.from_buffers(pa.string(), len(objects), [valid, pa.py_buffer(ends), pa.py_buffer(out)])


@inline
def _has_key(text: Bytes, at: int, stop: int, keys: Bytes, edges: Edges) -> bool:
    while text[at] <= SPACE:
        at += 1
    for key in range(len(edges) - 1):
        same, size = 0, edges[key + 1] - edges[key]
        while same < min(size, stop - at) and text[at + same] == keys[edges[key] + same]:
            same += 1
        if same == size:
            return True
    return False


@bare_kernel
def _copy_others(text: Bytes, edges: Edges, keys: Bytes, key_edges: Edges, out: Bytes, ends: Edges) -> None:
    put = 0
    for row in range(len(edges) - 1):
        start, depth, is_quoted, is_escaped = 0, 0, False, False
        for at in range(edges[row], edges[row + 1]):
            byte = text[at]
            if is_quoted or byte == _QUOTE:
                is_quoted ^= byte == _QUOTE and not is_escaped
                is_escaped = byte == _BACKSLASH and not is_escaped
                continue
            if depth == 1 and byte in (_COMMA, _CLOSING):
                if not _has_key(text, start, at, keys, key_edges):
                    out[put], put = _COMMA if put > ends[row] else _OPENING, put + 1
                    for each in range(start, at):
                        out[put], put = text[each], put + 1
                if byte == _CLOSING:
                    out[put] = _OPENING  # It stays if no member did.
                    put += put == ends[row]
                    out[put], put = _CLOSING, put + 1
            start = at + 1 if depth == 0 or (depth == 1 and byte == _COMMA) else start
            depth += (byte | _CURLY == _OPENING) - (byte | _CURLY == _CLOSING)
        ends[row + 1] = put
