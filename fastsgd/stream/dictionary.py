"""One dictionary for the rows of many chunks, in which each slot that they use comes once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import NO_FIELD, Rows, frozen, look_up
from fastsgd.core.slot_index import NO_SLOT, Places, SlotIndex, Slots

_STEP = 1 << 18  # entries of a dictionary, that are worked on at a time


class Folding(NamedTuple):
    """Rows are read with as many hashed slots as there can be, and get their model's number afterwards.

    A slot is a hash's low bits, so nothing is read again. The slots of effects follow the hashed ones down.
    """

    read: int = 0
    kept: int = 0

    def apply(self, slots: Slots) -> Slots:
        if self.read == self.kept:
            return slots
        _fold(frozen(slots), *self, folded := np.empty_like(slots))
        return folded


class Dictionary:
    """Where fields collide in a slot, its own field is the first of them, and `shared` lists the others."""

    def __init__(self, folding: Folding, expected: int = 0) -> None:
        self._folding, self._index = folding, SlotIndex(expected=expected)
        # Each slot's own, and the last that was listed as sharing it.
        self._fields, self._has_fields = np.empty((0, 2), np.uint16), False
        self._shared = [np.empty(0, np.int64)]  # each a place above a field

    def recode(self, rows: Rows, out: NDArray[np.uint32]) -> None:
        """Take in the slots that these rows use, and write their new codes to `out`, which may hold the old."""
        step = _STEP * min(8, max(1, len(rows.indices) // max(len(rows.slots), 1)))
        for first in range(0, len(rows.indices), step):
            codes, slots, fields = rows.indices[first : first + step], rows.slots, rows.fields
            if len(slots) > len(codes):
                low, high = int(codes.min()), int(codes.max()) + 1
                if high - low > len(codes):
                    slots, fields = look_up(slots, codes), look_up(fields, codes)
                    codes = np.arange(len(codes), dtype=np.uint32)
                else:
                    slots, fields, codes = slots[low:high], fields[low:high], codes - np.uint32(low)
            used = np.full(len(slots), NO_SLOT)
            _copy_used(codes := frozen(codes), frozen(self._folding.apply(slots)), used)
            look_up(self._place(used, fields), codes, out[first : first + step])

    def encode(self, slots: Slots, fields: NDArray[np.uint16]) -> None:
        """Take in the slot and the field of each non-zero, and write its code over its slot. No fields are all 0."""
        for first in range(0, len(slots), _STEP):
            some = slice(first, first + _STEP)
            slots[some] = self._place(self._folding.apply(slots[some]), fields[some])

    def _place(self, slots: Slots, fields: NDArray[np.uint16]) -> NDArray[np.uint32]:
        known, places = len(self._index), self._index.add(slots)
        if (short := len(self._index) - len(self._fields)) > 0:
            self._fields = np.vstack([self._fields, np.full((short + len(self._index), 2), NO_FIELD)])
        self._has_fields = self._has_fields or bool(fields.any())
        if not self._has_fields:
            self._fields[known : len(self._index), 0] = 0
            return places.view(np.uint32)
        shared = np.empty(len(places), np.int64)
        fields = frozen(fields if len(fields) else np.zeros(len(places), np.uint16))
        if count := _keep_first(places, fields, self._fields, shared):
            self._shared.append(np.unique(shared[:count]))
        return places.view(np.uint32)

    def applied_to(self, rows: Rows) -> Rows:
        """Give this dictionary to rows whose codes it has written."""
        return replace(rows, slots=self._index.slots, fields=self._fields[: len(self._index), 0])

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
def _fold(slots: Slots, read: int, kept: int, out: Slots) -> None:
    for at in range(np.uint64(len(slots))):
        out[at] = slots[at] & kept - 1 if slots[at] < read else slots[at] - (read - kept)


@bare_kernel
def _copy_used(codes: NDArray[np.uint32], slots: Slots, out: Slots) -> None:
    for code in codes:
        out[code] = slots[code]


@bare_kernel
def _keep_first(
    places: Places, fields: NDArray[np.uint16], known: NDArray[np.uint16], shared: NDArray[np.int64]
) -> int:
    count = 0
    for at in range(np.uint64(len(places))):
        if places[at] >= 0:
            place = np.uint64(places[at])
            field, later = min(fields[at], known[place, 0]), max(fields[at], known[place, 0])
            known[place, 0] = field
            if (field != later) & (later != known[place, 1]) & (later != NO_FIELD):
                shared[count], count, known[place, 1] = np.int64(place) << 16 | later, count + 1, later
    return count
