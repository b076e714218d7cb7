"""A numbering of the slots in use, so that memory follows those and not the range of the hash."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel, inline
from fastsgd.core.rows import frozen
from fastsgd.core.simd.memory import prefetch

Slots = NDArray[np.uint32]
Places = NDArray[np.int32]
NO_SLOT = np.uint32(0xFFFFFFFF)  # It is never given a place.
_BLOCK = 128  # slots
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


class SlotIndex:
    """Gives each slot a *place*, counted from 0 in the order of arrival. A slot that has none gets -1."""

    def __init__(self, slots: Slots | None = None, expected: int = 0) -> None:
        self._count = 0
        self._allocate(max(expected, 0 if slots is None else len(slots)))
        if slots is not None:
            self.add(slots)

    def _allocate(self, count: int) -> None:
        # Open addressing, at most five eighths full. A cell holds its slot above its place plus 1.
        self._cells = np.zeros(1 << max(6, (count * 8 // 5).bit_length()), np.uint64)
        self._slots = np.empty(len(self._cells) * 5 // 8, np.uint32)

    def __len__(self) -> int:
        return self._count

    def __reduce__(self) -> tuple[type, tuple[Slots]]:
        return SlotIndex, (self.slots,)

    @property
    def slots(self) -> Slots:
        """The slot at each place."""
        return self._slots[: self._count]

    def find(self, slots: Slots) -> Places:
        places = np.empty(len(slots), np.int32)
        if len(slots):  # Dense data then compiles nothing here.
            self._probe(-1, slots, NO_SLOT, places)
        return places

    def add(self, slots: Slots, mask: np.uint32 = NO_SLOT) -> Places:
        """Find the places of these slots, and give one to each that is new. Only the bits of `mask` count."""
        places, done = np.empty(len(slots), np.int32), 0
        while len(slots):
            more, self._count = self._probe(self._count, slots[done:], mask, places[done:])
            if (done := done + more) == len(slots):
                break
            known = self.slots
            self._allocate(2 * len(known) - 1)
            self._probe(0, known, NO_SLOT, np.empty(len(known), np.int32))
        return places

    def _probe(self, count: int, slots: Slots, mask: np.uint32, places: Places) -> tuple[int, int]:
        return _probe(
            self._cells, self._slots, count, frozen(slots), mask, places, np.empty(_BLOCK, np.uint64)
        )


@inline
def _home(slot: np.uint32, size: np.uint64) -> np.uint64:
    return (_u(slot) * _u(0x9E3779B1) & _u(0xFFFFFFFF)) * size >> _u(32)


@bare_kernel
def _probe(
    cells: NDArray[np.uint64],
    known: Slots,
    count: int,
    slots: Slots,
    mask: np.uint32,
    places: Places,
    waiting: NDArray[np.uint64],
) -> tuple[int, int]:
    """Add new slots after the `count` known ones, unless that is -1. Return how many fitted, and the new count.

    Most slots of a block are settled by their home cell, with no branch to guess wrong. The others wait for its end.
    """
    size, end = _u(len(cells)), _u(len(slots))
    for first in range(-_BLOCK, len(slots), _BLOCK):
        start, stop, held = _u(max(first, 0)), min(_u(first + _BLOCK), end), _u(0)
        for at in range(stop, min(stop + _u(_BLOCK), end)):  # Until its turn, a slot's place holds its home.
            places[at] = _home(slots[at] & mask, size)
        ahead = min(_u(_BLOCK), end - stop)
        for at in range(start, stop):
            prefetch(cells, _u(np.uint32(places[at + ahead])))
            place = (cells[np.uint32(places[at])] ^ _u(slots[at] & mask) << _u(32)) - _u(1)
            places[at], waiting[held] = place, at
            held += _u(place >= _u(0xFFFFFFFF))  # The cell is empty, or another slot's.
        for at in waiting[:held]:
            slot = np.uint32(slots[at] & mask)
            position = _home(slot, size)
            while cells[position] and cells[position] >> _u(32) != _u(slot):
                position = position + _u(1) & size - _u(1)
            if not cells[position] and count >= 0 and slot != NO_SLOT:
                if count == len(known):
                    return int(np.int64(at)), count
                known[_u(count)], count = slot, count + 1
                cells[position] = _u(slot) << _u(32) | _u(count)
            places[at] = cells[position] - _u(1)
    return len(slots), count
