"""Fitting the scales of sparse values, and finding the dense columns that come in sparse form."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import Moments, fit_scaling
from fastsgd.features.scaling.scaling import Scaling

_SPARSE_SAMPLE = 100_000  # non-zeros, which are plenty for one root mean square
_OUTLIER = 16  # A sparse value this many times the common scale gets its slot a scale of its own.
_TINY, _TELLING = 0.01, 10  # of the common scale; and the values of a slot that it takes to show so
_OFF_CENTRE = 2  # standard deviations from 0, short of which centring is not worth a copy of the rows
_LEAST = 1e-30

Entries = tuple[NDArray[np.uint32], NDArray[Any]]  # slots and their values


def fit_sparse_scaling(sample: Rows, largest: float, everything: Iterable[Entries], centred: bool) -> Scaling:
    """Fit one root mean square for all slots, since one a slot would inflate rare words.

    Three kinds of slot get their own. One present in most rows is a dense column in sparse clothes, and is treated
    as one if it lies far from 0 or has a value far above the rest. One whose values are all tiny would never be
    learned. Any other with a value far above the rest would swamp its rows; `largest` tells if there is one, and
    `everything` finds it.
    """
    scaling, thinned = Scaling(*np.empty((3, 0))), sample
    if not len(sample.values):
        if largest <= 1:
            return scaling
        sample = thinned = replace(sample, values=np.ones(len(sample.indices), np.float32))
    if len(sample.values) > _SPARSE_SAMPLE:
        thinned = sample.take(np.arange(0, len(sample), len(sample.values) // _SPARSE_SAMPLE))
        thinned = thinned if thinned.values.any() else sample
    sizes = np.abs(thinned.values)
    if not sizes.any():
        return scaling
    low, high = sizes.min(), sizes.max()
    if high == low and largest <= _OUTLIER * low:
        return replace(scaling, sparse_scale=float(low))

    slots, sizes = thinned.slots_of(thinned.indices[sizes > 0]), sizes[sizes > 0].astype(np.float64)
    present, which, counts = np.unique(slots, return_inverse=True, return_counts=True)
    is_frequent = counts > len(thinned) / 2
    rest = sizes if is_frequent.all() else sizes[~is_frequent[which]]
    common = max(float(np.sqrt(np.mean(rest[rest <= 100 * np.median(rest)] ** 2))), _LEAST)
    frequent, own = present[is_frequent], np.sqrt(np.bincount(which, sizes**2) / counts)
    odd = is_frequent & ((own > 2 * common) | (own < common / 2))
    odd |= (counts >= _TELLING) & (own < _TINY * common)
    usual = replace(
        scaling, sparse_scale=common, own_slots=present[odd], own_scales=np.maximum(own[odd], _LEAST)
    )
    scaling = cover_outliers(usual, everything, largest, _OUTLIER)

    matrix = replace(scaling, dense_slots=frequent).transform(sample).dense
    dense = fit_scaling(matrix, scale=True, centred=centred)
    found = Moments.of(matrix, dense.centre)
    off_centre = (np.abs(dense.centre) > _OFF_CENTRE * dense.scale) & (found.other > 0)
    heavy_tailed = found.squares > found.present * (2 * dense.scale) ** 2
    chosen = off_centre | heavy_tailed | (scaling.scales_at(frequent) > usual.scales_at(frequent))
    columns = {name: getattr(dense, name)[chosen] for name in ("mean", "centre", "scale")}
    return replace(scaling, dense_slots=frequent[chosen], **columns)


def cover_outliers(usual: Scaling, everything: Iterable[Entries], largest: float, beyond: float) -> Scaling:
    """Give a wider scale to each slot that has a value `beyond` so many times its own."""
    least = beyond * usual.own_scales.min(initial=usual.sparse_scale)
    slots, scales = usual.own_slots, usual.own_scales
    for found, values in everything if largest > least else ():
        large = np.abs(values) > least
        found, sizes = found[large], np.abs(values[large]).astype(np.float64)
        if (far := sizes / beyond > usual.scales_at(found)).any():
            sizes = np.append(scales, sizes[far] / (_OUTLIER / 2))
            slots, which = np.unique(np.append(slots, found[far]), return_inverse=True)
            scales = np.zeros(len(slots))
            np.maximum.at(scales, which, sizes)
    return replace(usual, own_slots=slots, own_scales=scales)
