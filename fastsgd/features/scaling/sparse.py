"""The scales of sparse values, and which sparse columns are treated as dense ones."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import CONSTANT, Scaling, fit_scaling
from fastsgd.features.scaling.moments import Moments

_SPARSE_SAMPLE = 100_000  # non-zeros, which are plenty for one root mean square
_OUTLIER = 16  # A sparse value this many times the common scale gets its slot a scale of its own.
_OFF_CENTRE = 2  # standard deviations from 0, short of which centring is not worth a copy of the rows

Entries = tuple[NDArray[np.uint32], NDArray[Any]]  # sparse indices and their values


def fit_sparse_scale(
    scaling: Scaling, sample: Rows, slots: int, largest: float, everything: Iterable[Entries], centred: bool
) -> Scaling:
    """Add the sparse scale: one root mean square for all slots, since one a slot would inflate rare words.

    Two kinds of slot get their own. One present in most rows is a dense column in sparse clothes, and is treated
    as one if it lies far from 0 or has a value far above the rest. Any other with such a value would swamp its
    rows. `largest` tells if there is such a value, and `everything` finds it.
    """
    thinned = sample
    if len(sample.values) > _SPARSE_SAMPLE:
        thinned = sample.take(np.arange(0, len(sample), len(sample.values) // _SPARSE_SAMPLE))
        thinned = thinned if thinned.values.any() else sample
    sizes = np.abs(thinned.values)
    if not sizes.any():
        return scaling
    low, high = sizes.min(), sizes.max()
    if high == low and largest <= _OUTLIER * low:
        return replace(scaling, sparse_scale=np.full(1, low, np.float32))
    indices, sizes = thinned.indices[sizes > 0], sizes[sizes > 0].astype(np.float64)
    present, which, counts = np.unique(indices, return_inverse=True, return_counts=True)
    is_frequent = counts > len(thinned) / 2
    rest = sizes if is_frequent.all() else sizes[~is_frequent[which]]
    common = np.sqrt(np.mean(rest[rest <= 100 * np.median(rest)] ** 2))
    frequent, own = present[is_frequent], np.sqrt(np.bincount(which, sizes**2) / counts)[is_frequent]
    odd = (own > 2 * common) | (own < common / 2)
    each = np.full(slots, common, np.float32)
    each[frequent[odd]] = own[odd]
    dense, unusual = _as_dense(scaling, sample, frequent, centred)
    if largest > _OUTLIER * min(common, own[odd].min(initial=np.inf)):
        usual = each.copy()
        for indices, values in everything:
            far = np.abs(values) / _OUTLIER > usual[indices]
            np.maximum.at(each, indices[far], np.abs(values[far]) / (_OUTLIER / 2))
        unusual |= each[frequent] > usual[frequent]
    each[frequent[unusual]] = dense.scale[unusual]
    if not unusual.any() and (each == np.float32(common)).all():
        each = each[:1].copy()
    return replace(
        scaling,
        sparse_scale=np.maximum(each, np.float32(CONSTANT)),
        centred_slots=frequent[unusual],
        sparse_centre=dense.centre[unusual],
    )


def _as_dense(
    scaling: Scaling, sample: Rows, slots: NDArray[np.uint32], centred: bool
) -> tuple[Scaling, NDArray[np.bool_]]:
    """The scaling that these would have as dense columns, and which need it: the off-centre and the heavy-tailed."""
    if not len(slots):
        return scaling, np.zeros(0, bool)
    matrix = replace(scaling, centred_slots=slots, sparse_centre=np.zeros(len(slots))).matrix(sample)
    dense = fit_scaling(Rows(matrix), scale=True, centred=centred)
    found = Moments.of(matrix, dense.centre)
    off_centre = (np.abs(dense.centre) > _OFF_CENTRE * dense.scale) & (found.other > 0)
    return dense, off_centre | (found.squares > found.present * (2 * dense.scale) ** 2)
