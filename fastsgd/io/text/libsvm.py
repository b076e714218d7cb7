"""libsvm (SVMlight) text: `label[:weight] [qid:n] index:value ... [# comment]`, one row a line."""

import collections
import functools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.errors import quoted
from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.simd.scalar import byte_at, word_at
from fastsgd.io.base import (
    MAX_SPARSE_INDEX,
    Block,
    Chunk,
    Deferred,
    Layout,
    Origin,
    Request,
    Sparse,
)
from fastsgd.io.columns import with_nulls
from fastsgd.io.text.lines import Lines, TextPart, read_lines, skip_or_raise
from fastsgd.io.text.scan import (
    COLON,
    CR,
    HASH,
    LF,
    SPACE,
    TAB,
    ZERO,
    Bytes,
    digits_at,
    next_line,
    number_at,
    u64,
)
from fastsgd.io.text.weighted import Weighted, find_weighted

_QID = int.from_bytes(b"qid:", "little")
_NUMBER = re.compile(rb"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?|[+-]?(inf|infinity|nan)", re.IGNORECASE)


class LibsvmPart(TextPart):
    """A libsvm file. Indices are kept as written, so that one means the same in every file."""

    _weighted: Weighted | None = None

    def _has_weights(self, own_labels: bool | None = None) -> bool:
        """Where lines read either way, the use decides: training needs labels, and scoring loses no feature."""
        if self._weighted is None:
            self._weighted = find_weighted(self._content, self._skip)
        return (
            self._weighted
            >= {True: Weighted.POSSIBLY, None: Weighted.PROBABLY, False: Weighted.YES}[own_labels]
        )

    def layout(self) -> Layout:
        return Layout("sparse", labelled=True, weighted=self._has_weights())

    def read(self, block: Block, request: Request) -> Iterator[Deferred]:
        weighted = self._has_weights(request.own_labels)
        if weighted and self._weighted != Weighted.YES:
            self._content.warn_once(
                "label:weight",
                f"The first pair on each line of {self.name} is read as label:weight, but could be a feature in a "
                "file without labels. To leave no doubt, give labels a sign, as in +1:2.5.",
            )
        # Short pairs such as `12:1` more than double in size when parsed.
        for piece in read_lines(self._content, request.chunk_bytes // 2, self._skip):
            yield functools.partial(_chunk, self.name, piece, weighted, request.skip_bad)


def _chunk(name: str, piece: Lines, weighted: bool, skip_bad: bool) -> Chunk:
    labels, lines = np.empty(piece.lines), np.empty(piece.lines, np.int32)
    indptr = np.zeros(piece.lines + 1, np.int64)
    indices, values = np.empty(piece.colons, np.uint32), np.empty(piece.colons)
    weights = np.ones(piece.lines if weighted else 0)
    rows, fault = _parse(piece.text, piece.size, labels, weights, lines, indptr, indices, values)
    origin = Origin(name, piece.first, "line", None if rows == piece.lines else lines[:rows])
    labels, stored, bad = labels[:rows], indptr[rows], None
    if fault >= 0:
        mask = np.isinf(labels)
        bad = skip_or_raise(
            mask, origin.error(int(mask.argmax()), _explain(piece.content(), fault, weighted)), skip_bad
        )
    missing = ~np.isfinite(labels)
    return Chunk(
        rows,
        origin,
        sparse=Sparse(indptr[: rows + 1], indices[:stored], values[:stored]),
        labels=with_nulls(labels, missing) if missing.any() else labels,
        weights=weights[:rows] if weighted else None,
        bad=bad,
    )


@inline
def _ends_token(byte: int) -> bool:
    return (byte == SPACE) | (byte == LF) | (byte == CR) | (byte == TAB) | (byte == HASH)


@inline
def _sift(indices: NDArray[np.uint32], values: NDArray[np.float64], start: int, root: int, size: int) -> None:
    """Move a pair down to its place in the heap of `size` pairs that begins at `start`."""
    index, value = indices[start + root], values[start + root]
    while 2 * root + 1 < size:
        child = 2 * root + 1
        child += child + 1 < size and indices[start + child] < indices[start + child + 1]
        if indices[start + child] <= index:
            break
        indices[start + root], values[start + root] = indices[start + child], values[start + child]
        root = child
    indices[start + root], values[start + root] = index, value


@bare_kernel
def _sort_pairs(indices: NDArray[np.uint32], values: NDArray[np.float64], start: int, stop: int) -> bool:
    """Heapsort a line's pairs by index, in place. False if an index comes twice."""
    for root in range((stop - start) // 2 - 1, -1, -1):
        _sift(indices, values, start, root, stop - start)
    for last in range(stop - 1, start, -1):
        indices[start], indices[last] = indices[last], indices[start]
        values[start], values[last] = values[last], values[start]
        _sift(indices, values, start, 0, last - start)
        if indices[start] == indices[last]:
            return False
    return True


@inline
def _weighted_label(text: Bytes, start: int) -> tuple[float, float, int]:
    """The `label:weight` that starts a line, and where it ends. If there is none, NaN, 1 and `start`."""
    at = start
    while (byte_at(text, at) == SPACE) | (byte_at(text, at) == TAB):
        at += 1
    label, at = number_at(text, at)
    if byte_at(text, at) != COLON or np.isnan(label):
        return np.nan, 1.0, start
    weight, at = number_at(text, at + 1)
    if abs(label) < np.inf and abs(weight) < np.inf and _ends_token(byte_at(text, at)):
        return label, weight, at
    return np.nan, 1.0, start


@bare_kernel
def _parse(
    text: Bytes,
    size: int,
    labels: NDArray[np.float64],
    weights: NDArray[np.float64],
    lines: NDArray[np.int32],
    indptr: NDArray[np.int64],
    indices: NDArray[np.uint32],
    values: NDArray[np.float64],
) -> tuple[int, int]:
    """Fill the arrays. Gives the rows, and where the first bad token starts, or -1.

    A row with no label gets NaN. A bad line becomes an empty row whose label is infinite.
    An index that comes twice is a fault at the end of its line. `weights` is empty unless labels have them.
    """
    at = rows = line = stored = 0
    fault = -1
    while at < size:
        label, previous, tokens, token, bad = np.nan, -1, 0, at, False
        unsorted = False
        if len(weights):
            label, weights[rows], at = _weighted_label(text, at)
            tokens = int(at > token)
        while True:
            token = at
            digits, count = digits_at(text, at)
            index: Any = np.int64(digits)
            at += count
            byte = byte_at(text, at)
            while count == 8 and u64(byte - ZERO) < u64(10):
                index = min(index * 10 + byte - ZERO, MAX_SPARSE_INDEX + 1)
                at += 1
                byte = byte_at(text, at)
            is_pair = (byte == COLON) & (count > 0)
            if is_pair:
                bad = index > MAX_SPARSE_INDEX
                unsorted |= index <= previous
                at += 1
            elif count == 0 and _ends_token(byte):
                if (byte != SPACE) & (byte != TAB):
                    break
                at += 1
                continue
            elif previous < 0 and word_at(text, token) & u64(2**32 - 1) == u64(_QID):
                at = token + 4
            else:
                bad, at = tokens > 0, token
            is_label = at == token
            digit = u64(byte_at(text, at) - ZERO)
            if digit < u64(10) and byte_at(text, at + 1) == SPACE:
                value, at = float(np.int64(digit)), at + 2
            else:
                value, at = number_at(text, at)
                byte = byte_at(text, at)
                bad |= not (abs(value) < np.inf and _ends_token(byte))
                if byte == SPACE:
                    at += 1
            tokens += 1
            if bad:
                break
            if is_pair:
                indices[u64(stored)], values[u64(stored)] = index, value
                previous, stored = index, stored + 1
            elif is_label:
                label = value
        if unsorted and not bad:
            bad = not _sort_pairs(indices, values, indptr[rows], stored)
        if bad:
            label, stored = np.inf, indptr[rows]
            fault = token if fault < 0 else fault
        if tokens:
            labels[rows], lines[rows], indptr[rows + 1] = label, line, stored
            rows += 1
        at, line = next_line(text, at), line + 1
    return rows, fault


def _explain(text: bytes, at: int, weighted: bool) -> str:
    """What is wrong with the token that starts at `at`."""
    before = text[max(text.rfind(b"\n", 0, at), text.rfind(b"\r", 0, at)) + 1 : at].split()
    token = re.split(rb"[ \t\r\n#]", text[at : at + 1000])[0]
    index, colon, value = token.partition(b":")
    form = "Each line is a label, then index:value pairs."
    if not token:
        pairs = (word.partition(b":") for word in before[weighted:])
        counts = collections.Counter(int(key[-20:]) for key, colon, _ in pairs if colon and key.isdigit())
        return f"index {counts.most_common(1)[0][0]} appears twice. A line's indices must be unique."
    if colon and not before and _NUMBER.fullmatch(index) and (weighted or not index.isdigit()):
        if weighted:
            return f"{quoted(token)} is not a label and its weight, as two finite numbers."
        return f"{quoted(token)} is a label with a weight, but the first lines have none. Give one on every line."
    if not colon and not before:
        if re.fullmatch(rb"[+-]?\d+(,[+-]?\d+)+", token):
            return (
                f"{quoted(token)} is several labels, and multi-label data is not supported. Keep one a line."
            )
        return (
            f"the label {quoted(token)} is not a{' finite' * bool(_NUMBER.fullmatch(token))} number. {form}"
        )
    if index == b"qid":
        return f"{quoted(token)} must be a number, straight after the label. Move or remove it."
    if not colon or not re.fullmatch(rb"-?\d+", index):
        return f"{quoted(token)} is not an index:value pair. {form}"
    if index.startswith(b"-") or int(index) > MAX_SPARSE_INDEX:
        return f"the index in {quoted(token)} is out of range. Indices run from 0 to {MAX_SPARSE_INDEX:,}."
    if not value:
        return f"{quoted(token)} has no value. Give one, or leave the pair out for zero."
    if _NUMBER.fullmatch(value):
        return f"the value in {quoted(token)} is not finite. Replace it, or leave the pair out for zero."
    return f"the value in {quoted(token)} is not a number. {form}"
