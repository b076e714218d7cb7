"""The commonest hashes of a stream, with the bytes that each stands for, in a table of fixed size."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.features.hashing import canonical
from fastsgd.features.tokens import Tokens

_WAYS = 8  # entries that a hash may take
_TEXT = 80  # bytes kept of a token; the tokens of a cross share them
_u = np.uint64


class TokenSpans(NamedTuple):
    """One token for each hash. `tidy` is set for categories, which are shown as they are hashed."""

    data: NDArray[np.uint8]
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]
    tidy: bool

    @classmethod
    def of(cls, tokens: Tokens, tidy: bool) -> "TokenSpans":
        return cls(tokens.data, tokens.starts, tokens.stops, tidy)


class HeavyHitters(NamedTuple):
    """Each array has a row for each entry. An entry with a count of 0 is free."""

    hashes: NDArray[np.uint32]
    counts: NDArray[np.uint32]
    fields: NDArray[np.uint32]  # which column or cross it came from
    lengths: NDArray[np.uint8]  # of its one to three tokens; one more than their room if they were cut
    text: NDArray[np.uint8]

    @classmethod
    def empty(cls, entries: int) -> "HeavyHitters":
        """`entries` is a power of two."""
        hashes, counts, fields = (np.zeros(entries, np.uint32) for _ in range(3))
        return cls(
            hashes, counts, fields, np.zeros((entries, 3), np.uint8), np.zeros((entries, _TEXT), np.uint8)
        )

    def add(self, hashes: NDArray[np.uint32], field: int, sides: Sequence[TokenSpans], clock: int) -> None:
        """`clock` counts the hashes added so far."""
        first, second, third = (*sides, *sides, *sides)[:3]
        _add(self, hashes, field, first, second, third, len(sides), clock)

    def tokens(self, entries: NDArray[np.int64], side: int, sides: int) -> list[str]:
        """Spell one of the `sides` tokens of these entries."""
        room, lengths = _TEXT // sides, self.lengths[entries, side]
        width = max(1, min(room, int(lengths.max(initial=0))))
        padded = self.text[entries, side * room : side * room + width] * (np.arange(width) < lengths[:, None])
        data = padded.view(f"S{width}").ravel().tolist()
        found: list[str] = [token.decode("utf-8", "replace") for token in data]
        for at in np.flatnonzero(lengths > room).tolist():
            found[at] = data[at].decode(errors="ignore") + "..."
        return found


@inline
def _keep(spans: TokenSpans, at: int, text: NDArray[np.uint8], entry: int, put: int, room: int) -> int:
    start, stop, fold = spans.starts[at], spans.stops[at], 0
    if spans.tidy:
        start, stop, fold = canonical(spans.data, start, stop)
    for byte in range(min(stop - start, room)):
        text[_u(entry), _u(put + byte)] = spans.data[_u(start + byte)] | fold
    return min(stop - start, room + 1)


@bare_kernel
def _add(
    table: HeavyHitters,
    hashes: NDArray[np.uint32],
    field: int,
    first_side: TokenSpans,
    second_side: TokenSpans,
    third_side: TokenSpans,
    sides: int,
    clock: int,
) -> None:
    """A newcomer takes the rarest of its entries with chance 1 / (count + 1), and starts from a count of 1.

    So a flood of values that occur once mostly displaces its own kind. The chance is drawn from `clock`.
    """
    room = _TEXT // sides
    for at in range(len(hashes)):
        first, found = int(np.int64(hashes[at])) * _WAYS & (len(table.hashes) - 1), -1
        for entry in range(first, first + _WAYS):
            found = (
                entry if (table.hashes[_u(entry)] == hashes[at]) & (table.counts[_u(entry)] > 0) else found
            )
        if found >= 0:
            table.counts[_u(found)] += table.counts[_u(found)] < 0xFFFFFFFF
            continue
        found = first
        for entry in range(first + 1, first + _WAYS):
            found = entry if table.counts[_u(entry)] < table.counts[_u(found)] else found
        draw = _u(clock + at) * _u(0x9E3779B97F4A7C15) >> _u(32)
        if draw * _u(table.counts[_u(found)] + 1) >> _u(32):
            continue
        table.hashes[found], table.counts[found], table.fields[found] = hashes[at], 1, field
        for side in range(sides):
            spans = first_side if side == 0 else second_side if side == 1 else third_side
            table.lengths[found, side] = _keep(spans, at, table.text, found, side * room, room)
