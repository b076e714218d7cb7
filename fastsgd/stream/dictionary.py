"""One dictionary for the rows of many chunks, in which each slot that they use comes once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import Rows, frozen
from fastsgd.core.slot_index import NO_SLOT, Places, SlotIndex, Slots

_STEP = 1 << 20  # non-zeros
_NO_FIELD = 0xFFFF


class Folding(NamedTuple):
    """Rows are read with as many hashed slots as there can be, and get their model's number afterwards.

    A slot is a hash's low bits, so nothing is read again. The slots of effects follow the hashed ones down.
    """

    read: int = 0
    kept: int = 0

    def fold(self, slots: Slots) -> Slots:
        if self.read == self.kept:
            return slots
        return np.where(
            slots < self.read, slots & np.uint32(self.kept - 1), slots - np.uint32(self.read - self.kept)
        )


class Dictionary:
    """Where fields collide in a slot, its own field is the first of them, and `shared` lists the others."""

    def __init__(self, folding: Folding, expected: int = 0) -> None:
        self._folding, self._index = folding, SlotIndex(expected=expected)
        self._fields = np.empty(0, np.uint16)
        self._shared = [np.empty(0, np.int64)]  # each a place above a field

    def recode(self, rows: Rows, out: NDArray[np.uint32]) -> None:
        """Take in the slots that these rows use, and write their new codes to `out`, which may hold the old."""
        for first in range(0, len(rows.indices), _STEP):
            codes, slots, fields = rows.indices[first : first + _STEP], rows.slots, rows.fields
            if len(slots) > len(codes):
                low, high = int(codes.min()), int(codes.max()) + 1
                if high - low > len(codes):
                    slots, fields, codes = slots[codes], fields[codes], np.arange(len(codes), dtype=np.uint32)
                else:
                    slots, fields, codes = slots[low:high], fields[low:high], codes - np.uint32(low)
            used = np.zeros(len(slots), bool)
            _mark(codes := frozen(codes), used)
            places = self._index.add(np.where(used, self._folding.fold(slots), NO_SLOT))
            self._note_fields(places, frozen(fields))
            _look_up(places, codes, out[first : first + _STEP])

    def _note_fields(self, places: Places, fields: NDArray[np.uint16]) -> None:
        if (short := len(self._index) - len(self._fields)) > 0:
            self._fields = np.append(self._fields, np.full(short + len(self._index), _NO_FIELD, np.uint16))
        shared = np.empty(len(places), np.int64)
        self._shared.append(np.unique(shared[: _keep_first(places, fields, self._fields, shared)]))

    def applied_to(self, rows: Rows) -> Rows:
        """Give this dictionary to rows whose codes it has written."""
        return replace(rows, slots=self._index.slots, fields=self._fields[: len(self._index)])

    @property
    def shared(self) -> NDArray[np.int64]:
        """Two rows: a place in the dictionary, and a further field that uses its slot."""
        return np.array(np.divmod(np.concatenate(self._shared), 1 << 16))


def merge_dictionary(rows: Rows, folding: Folding) -> Rows:
    """Copy the rows' codes, for a dictionary of just the slots that they use."""
    if not len(rows.slots):
        return rows
    dictionary, codes = Dictionary(folding), np.empty(len(rows.indices), np.uint32)
    dictionary.recode(rows, codes)
    return dictionary.applied_to(replace(rows, indices=codes))


@bare_kernel
def _mark(codes: NDArray[np.uint32], used: NDArray[np.bool_]) -> None:
    for code in codes:
        used[code] = True


@bare_kernel
def _look_up(places: Places, codes: NDArray[np.uint32], out: NDArray[np.uint32]) -> None:
    for at in range(np.uint64(len(codes))):
        out[at] = places[codes[at]]


@bare_kernel
def _keep_first(
    places: Places, fields: NDArray[np.uint16], firsts: NDArray[np.uint16], shared: NDArray[np.int64]
) -> int:
    count = 0
    for at in range(np.uint64(len(places))):
        if places[at] >= 0:
            place = np.uint64(places[at])
            field, later = min(fields[at], firsts[place]), max(fields[at], firsts[place])
            firsts[place] = field
            if field != later and later != _NO_FIELD:
                shared[count], count = np.int64(place) << 16 | later, count + 1
    return count
