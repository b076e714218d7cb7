"""The part of a margin that comes from categories and their crosses."""

import functools
from collections.abc import Mapping

import numpy as np

from fastsgd.features.hashing import salt
from fastsgd.model.fitted import Fitted
from fastsgd.model.onnx.graph import Tensor

_WORD = 1 << 32
_UNKNOWN = -1


def _times(word: Tensor, factor: int) -> Tensor:
    """Modulo 2^32. The factor is taken as signed, so that the product fits in int64."""
    return word * (factor - _WORD * (factor >= _WORD // 2)) % _WORD


def _rotated(word: Tensor, bits: int) -> Tensor:
    return word * (1 << bits) % _WORD + word / (1 << 32 - bits)


def _crossed(left: Tensor, right: Tensor) -> Tensor:
    """MurmurHash3 of `right`'s four bytes, with `left` as the seed."""
    word = left ^ _times(_rotated(_times(right, 0xCC9E2D51), 15), 0x1B873593)
    word = ((_rotated(word, 13) * 5 + 0xE6546B64) % _WORD) ^ 4
    word = _times(word ^ (word / (1 << 16)), 0x85EBCA6B)
    word = _times(word ^ (word / (1 << 13)), 0xC2B2AE35)
    return word ^ (word / (1 << 16))


def hashed_margins(
    fitted: Fitted, inputs: Mapping[str, Tensor], vocabulary: Mapping[str, Mapping[str, int]]
) -> Tensor:
    """`inputs` has each category's text, and each crossed number as its own weight sees it."""
    features, graph = fitted.features, next(iter(inputs.values())).graph
    hashes, amounts = {}, {}
    for name, table in vocabulary.items():
        found = inputs[name].looked_up(table, _UNKNOWN)
        hashes[name], amounts[name] = found % _WORD, (found >= 0).cast(np.float64)
    for slope in features.slopes:
        value = (inputs[slope.column] - slope.centre) / slope.scale
        hashes[slope.column] = graph.constant(salt(slope.column), np.int64)
        amounts[slope.column] = value.where(value.is_nan(), 0).where(value.exceeds(slope.largest), 0)
    fields = [*((name,) for name in features.categorical), *features.cross]
    slots = graph.side_by_side(
        [functools.reduce(_crossed, map(hashes.__getitem__, names)) for names in fields]
    )
    sizes = graph.side_by_side(
        [functools.reduce(Tensor.__mul__, map(amounts.__getitem__, names)) for names in fields]
    )
    # Only the slots that can be reached and have a weight go into the file. The first row is for all others.
    linear = fitted.linear
    kept = np.unique(
        [hashed % features.hashed_slots for table in vocabulary.values() for hashed in table.values()]
    )
    if features.cross:
        kept = np.union1d(
            kept, linear.slots[linear.sparse.any(axis=0) & (linear.slots < features.hashed_slots)]
        )
    places = (slots % features.hashed_slots).looked_up(
        {slot: at for at, slot in enumerate(kept.tolist(), 1)}, 0
    )
    found = places.rows_of(np.vstack([np.zeros(len(linear.offset)), linear.weights_at(kept).T]))
    return (found * sizes.along("Unsqueeze", 2)).along("ReduceSum", 1, keepdims=0)
