"""What text columns add to margins, straight from their hashes.

Most pairs of words occur once in a chunk, so the dictionary that training needs would cost scoring more than all
else. Text is hashed a piece at a time instead, and each piece is looked up while it is in the processor's cache.
"""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.simd.memory import address_of, emit_load, prefetch
from fastsgd.core.simd.vector import INTS, WIDTH, spread
from fastsgd.features.binding import Binding
from fastsgd.features.encode import table_of
from fastsgd.features.hashing import column_of_field, hash_column
from fastsgd.features.ngrams import Ngrams
from fastsgd.features.spec import Features
from fastsgd.io.base import Chunk
from fastsgd.model.linear import Floats, Linear
from fastsgd.stream.reading.pieces import measure_texts

_PIECE = 2**20  # bytes of text
_AHEAD = 48  # features, whose trips to memory overlap
_u = np.uint64


class TextMargins:
    """A reader of `other_features` leaves the text columns to this. Threads may share it."""

    def __init__(self, features: Features, linear: Linear) -> None:
        self._features = self.other_features = features
        if not features.text:
            return
        self.other_features = replace(features, ngrams=tuple(Ngrams(name, 0) for name in features.text))
        slots = linear.slots[: np.searchsorted(linear.slots, np.uint32(features.hashed_slots))]
        self._slots = np.append(slots, np.full(WIDTH, 0xFFFFFFFF, np.uint32))
        # Slots are spread evenly, so their top bits tell where among them to look.
        self._shift = max(features.hashed_slots.bit_length() - max((len(slots) // 2).bit_length(), 1), 0)
        self._starts = np.zeros((features.hashed_slots >> self._shift) + 1, np.uint32)
        _find_starts(self._slots, len(slots), self._shift, self._starts)
        self._weights = linear.by_slot

    def add(self, chunk: Chunk, span: slice, binding: Binding, margins: Floats) -> NDArray[np.int64]:
        """Add to the margins of these rows. Count each text column's features that are new to the model, and all."""
        features = self._features
        counts, binding = np.zeros((2, len(features.text)), np.int64), replace(binding, features=features)
        for at, name in enumerate(features.text):
            column = column_of_field(table_of(chunk, list(binding.columns.get(name, ()))), binding, name)[
                span
            ]
            sizes = measure_texts(column)
            starts = np.unique((np.cumsum(sizes) - sizes) // _PIECE, return_index=True)[1].tolist()
            for start, stop in itertools.pairwise([*starts, len(column)]):
                hashes, indptr, values, _ = hash_column(column[start:stop], name, binding, chunk.origin)
                assert indptr is not None
                places = np.empty(len(hashes), np.int32)
                table = self._slots, self._starts, self._shift, features.hashed_slots - 1
                counts[:, at] += _find_places(*table, hashes, places), len(hashes)
                amounts = np.empty(0, np.float32) if values is None else values
                _add_weights(indptr, places, amounts, self._weights, margins[start:stop])
        return counts


@bare_kernel
def _find_starts(slots: NDArray[np.uint32], count: int, shift: int, starts: NDArray[np.uint32]) -> None:
    for at in range(count):
        starts[_u((slots[at] >> shift) + 1)] += 1
    for at in range(1, len(starts)):
        starts[at] += starts[at - 1]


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
) -> int:
    """Give each hash the place of its slot, or -1. Return how many have none.

    Half of all pairs are new, so a branch on that would be mispredicted. Here and below, arithmetic stands for it.
    """
    new, last = 0, _u(len(hashes) - 1)
    for at in range(_u(len(hashes))):
        places[at] = starts[_u((hashes[at] & mask) >> shift)]
    for at in range(_u(len(hashes))):
        ahead = places[min(at + _u(_AHEAD), last)]
        prefetch(slots, ahead)
        prefetch(slots, ahead + WIDTH - 1)
        slot, place, below = np.uint32(hashes[at] & mask), np.int64(places[at]), WIDTH
        while below == WIDTH:
            below = _count_below(slots, place, slot)
            place += below
        absent = (np.int64(slot) - np.int64(slots[_u(place)])) >> 63
        places[at], new = place | absent, new - int(absent)
    return new


@bare_kernel
def _add_weights(
    indptr: NDArray[np.int64],
    places: NDArray[np.int32],
    values: NDArray[np.float32],
    weights: Floats,
    margins: Floats,
) -> None:
    last, outputs = _u(len(places) - 1), margins.shape[1]
    for row in range(len(margins) if len(weights) else 0):
        total = 0.0
        for at in range(_u(indptr[row]), _u(indptr[row + 1])):
            place, ahead = np.int64(places[at]), np.int64(places[min(at + _u(_AHEAD), last)])
            prefetch(weights, (ahead & ~(ahead >> 63)) * outputs)
            value = (np.float64(values[at]) if len(values) else 1.0) * ((place >> 63) + 1)
            if outputs == 1:
                total += weights[_u(place & ~(place >> 63)), 0] * value
            elif place >= 0:
                for output in range(_u(outputs)):
                    margins[row, output] += weights[_u(place), output] * value
        margins[row, 0] += total
