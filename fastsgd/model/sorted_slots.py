"""Finding slots among a model's own, which are in ascending order. It takes a few bytes for each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import frozen
from fastsgd.core.simd.memory import address_of, emit_load, prefetch
from fastsgd.core.simd.vector import INTS, WIDTH, spread
from fastsgd.core.slot_index import NO_SLOT, Places, Slots

_AHEAD = 48  # slots, whose trips to memory overlap
_u = np.uint64


class SortedSlots:
    """Hashes are spread evenly, so a slot's top bits tell where among them to look."""

    def __init__(self, slots: Slots) -> None:
        self._slots, top = np.append(slots, np.full(WIDTH, NO_SLOT)), int(slots[-1]) if len(slots) else 0
        self._shift = max((top // (len(slots) // 2 + 1)).bit_length() - 1, 0)
        counts = np.bincount(slots >> np.uint32(self._shift))
        self._starts = np.append(0, np.cumsum(counts)).astype(np.uint32)

    def find(self, hashes: NDArray[np.uint32], mask: int = 2**32 - 1) -> Places:
        """Give the place of each slot, or -1. A slot is the bits of its hash that `mask` has."""
        places = np.empty(len(hashes), np.int32)
        _find_places(self._slots, self._starts, self._shift, mask, frozen(hashes), places)
        return places


@intrinsic
def _count_below(typing: Any, slots: Any, at: Any, slot: Any) -> Any:
    """How many of the `WIDTH` slots from `at` are less than this one."""

    def build(context: Any, builder: Any, signature: Any, values: list[Any]) -> Any:
        some = emit_load(builder, address_of(context, builder, signature, values), INTS)
        bits = builder.bitcast(
            builder.icmp_unsigned("<", some, spread(builder, values[2])), ir.IntType(WIDTH)
        )
        return builder.ctpop(builder.zext(bits, ir.IntType(64)))

    return types.int64(slots, types.int64, types.uint32), build


@bare_kernel
def _find_places(
    slots: NDArray[np.uint32],
    starts: NDArray[np.uint32],
    shift: int,
    mask: int,
    hashes: NDArray[np.uint32],
    places: NDArray[np.int32],
) -> None:
    """Half of all pairs of words are new, so a branch on that would be mispredicted. Arithmetic stands for it."""
    last, end = _u(len(hashes) - 1), _u(len(starts) - 1)
    for at in range(_u(len(hashes))):
        places[at] = starts[min(_u((hashes[at] & mask) >> shift), end)]
    for at in range(_u(len(hashes))):
        ahead = places[min(at + _u(_AHEAD), last)]
        prefetch(slots, ahead)
        prefetch(slots, ahead + WIDTH - 1)
        slot, place, below = np.uint32(hashes[at] & mask), np.int64(places[at]), WIDTH
        while below == WIDTH:
            below = _count_below(slots, place, slot)
            place += below
        absent = (np.int64(slot) - np.int64(slots[_u(place)])) >> 63
        places[at] = place | absent
