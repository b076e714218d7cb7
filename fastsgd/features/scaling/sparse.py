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
WIDENED_PEAK = 8  # that value, on that scale
_TINY, _TELLING = 0.01, 10  # of the common scale; and the values of a slot that it takes to show so
FEWEST_ROWS = 20  # that it takes to tell what a slot's values are like
_OFF_CENTRE = 2  # standard deviations from 0, short of which centring is not worth a copy of the rows
_SMOTHERED = 64  # times a slot's middling value, from which a scale leaves it nothing to teach
_VOCABULARY = 1000  # slots
_STEADY = 0.99  # the mean of a slot's values over their root mean square, which no word's reaches
_LEAST = 1e-30

Entries = tuple[NDArray[np.uint32], NDArray[Any]]  # slots and their values


def fit_sparse_scaling(sample: Rows, largest: float, everything: Iterable[Entries], centred: bool) -> Scaling:
    """Fit one root mean square for all slots, since one a slot would inflate rare words.

    Three kinds of slot get their own. One present in most rows is a dense column in sparse clothes, and is treated
    as one if it lies far from 0 or has a long tail. One whose values are all tiny would never be learned. Any other
    with a value far above the rest would swamp its rows, unless it is spared as a dense column. `largest` tells if
    there is such a value, and `everything` finds it.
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
    own = np.sqrt(np.bincount(which, sizes**2) / counts)
    # Among weighted words, as TF-IDF has, the common ones are meant to be somewhat smaller or larger than the rest.
    if len(present) >= _VOCABULARY and np.mean(rest % 1 > 0) > 0.5:
        is_steady = np.bincount(which, sizes) / counts > _STEADY * own
        is_frequent &= is_steady | (own > _OUTLIER * common) | (own < common / _OUTLIER)
    frequent = present[is_frequent]
    odd = is_frequent & ((own > 2 * common) | (own < common / 2))
    odd |= (counts >= _TELLING) & (own < _TINY * common)
    usual = replace(
        scaling, sparse_scale=common, own_slots=present[odd], own_scales=np.maximum(own[odd], _LEAST)
    )
    scaling = cover_outliers(usual, everything, largest, _OUTLIER)

    spared = find_spared(usual, scaling, sample)
    tried = np.union1d(frequent, spared)
    matrix = replace(scaling, dense_slots=tried).transform(sample).dense
    dense = fit_scaling(matrix, scale=True, centred=centred)
    found = Moments.of(matrix, dense.centre)
    off_centre = (np.abs(dense.centre) > _OFF_CENTRE * dense.scale) & (found.other > 0)
    heavy_tailed = found.squares > found.present * (2 * dense.scale) ** 2
    chosen = off_centre | heavy_tailed | np.isin(tried, spared)
    columns = {name: getattr(dense, name)[chosen] for name in ("mean", "centre", "scale")}
    return replace(scaling, dense_slots=tried[chosen], **columns)


def cover_outliers(usual: Scaling, everything: Iterable[Entries], largest: float, beyond: float) -> Scaling:
    """Give a wider scale to each slot that has a value `beyond` so many times its own."""
    least = beyond * usual.own_scales.min(initial=usual.sparse_scale)
    slots, scales = usual.own_slots, usual.own_scales
    for found, values in everything if largest > least else ():
        large = np.abs(values) > least
        found, sizes = found[large], np.abs(values[large]).astype(np.float64)
        if (far := sizes / beyond > usual.scales_at(found)).any():
            sizes = np.append(scales, sizes[far] / WIDENED_PEAK)
            slots, which = np.unique(np.append(slots, found[far]), return_inverse=True)
            scales = np.zeros(len(slots))
            np.maximum.at(scales, which, sizes)
    return replace(usual, own_slots=slots, own_scales=scales)


def find_spared(usual: Scaling, widened: Scaling, sample: Rows) -> NDArray[np.uint32]:
    """Find the widened slots that had better be dense columns, whose far cells are dealt with one by one.

    They are those that most rows have, and the commonest of those whose other values the wider scale smothers: no
    more of them than a row has values.
    """
    slots = widened.own_slots[widened.own_scales > usual.scales_at(widened.own_slots)]
    if not (len(slots) and len(sample.indices)):
        return slots[:0]
    entries = sample.slots_of(sample.indices)
    values = sample.values if len(sample.values) else np.ones(len(entries))
    is_own = np.isin(entries, slots) & (values != 0)
    entries, sizes = entries[is_own], np.abs(values[is_own])
    order = np.lexsort((sizes, entries))
    slots, starts, counts = np.unique(entries[order], return_index=True, return_counts=True)
    is_smothered = widened.scales_at(slots) / _SMOTHERED > sizes[order[starts + counts // 2]]
    is_smothered &= counts > FEWEST_ROWS
    commonest = np.argsort(-counts * is_smothered, kind="stable")[: 1 + len(sample.indices) // len(sample)]
    return np.union1d(
        slots[counts > max(len(sample), FEWEST_ROWS) / 2], slots[commonest[is_smothered[commonest]]]
    )
