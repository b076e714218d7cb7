"""From the scaled weights that solvers move to those that score raw rows."""

import numpy as np
from numpy.typing import NDArray

from fastsgd.features.scaling.scaling import Scaling
from fastsgd.model.linear import Floats, Linear


def to_linear(weights: Floats, slots: NDArray[np.uint32], scaling: Scaling, shift: float) -> Linear:
    """Unscale packed weights. Without `slots`, the sparse ones are those of every index in turn.

    `shift` is added to the intercept.
    """
    dense = len(scaling.scale)
    sparse = weights[2 * dense + 1 :]
    if len(slots):
        order = sort_slots(slots)
        slots, sparse = slots.take(order), sparse.take(order, axis=0)
    else:
        slots = np.arange(len(sparse), dtype=np.uint32)
    with np.errstate(all="ignore"):
        numeric, offset = weights[:dense] / scaling.scale[:, None], weights[2 * dense] + shift
        sparse = sparse / scaling.scales_at(slots)[:, None]
        if len(scaling.dense_slots):
            sparse[np.searchsorted(slots, scaling.dense_slots)] = numeric
            none = np.empty((len(offset), 0))
            return Linear(none[0], none[0], none, none, sparse.T, offset - scaling.centre @ numeric, slots)
    indicator = np.ascontiguousarray(weights[dense : 2 * dense].T)
    return Linear(
        scaling.centre, scaling.fill, np.ascontiguousarray(numeric.T), indicator, sparse.T, offset, slots
    )


def sort_slots(slots: NDArray[np.uint32]) -> NDArray[np.int64]:
    """Do what `argsort` does, by a plain sort, which is several times as fast."""
    keys = slots.astype(np.int64) << 32 | np.arange(len(slots))
    keys.sort()
    return keys & 0xFFFFFFFF
