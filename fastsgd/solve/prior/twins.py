"""Giving one coordinate to slots that are *twins*: the same rows use them, in the same proportions.

Under one L2 penalty, twins act exactly as a single slot whose values are the root of their summed squares. In a
sample of text most slots have twins, such as the words that only one row uses, or a rare word's runs of characters.
"""

from dataclasses import replace

import numpy as np

from fastsgd.solve.kernels.products import add_sparse_moments
from fastsgd.solve.objective.sample import Sample

_SEED = 0x7A15_EEDC_01A5  # No small one, which generated data may share.
_ROUNDING = 1e-13


def merge_twins(sample: Sample) -> Sample:
    """A fit on the result, or on a `subset` of it, gives the same margins. Narrowing it would part them again."""
    coordinates, dense, rng = sample.coordinates, sample.coordinates.dense, np.random.default_rng(_SEED)
    if not len(slots := dense + np.flatnonzero(coordinates.used >= 0)):
        return sample
    moments = np.zeros((coordinates.size, 2))
    for tile in sample.tiles():
        draws = 1 + rng.random((len(tile.codes), 1))
        add_sparse_moments(tile.indptr, tile.indices, tile.values, draws, moments)
    # With the rows weighed at random, only twins of one group have the same ratio of their sum to their length.
    squares = moments[:, 1] + 1e-300
    keys = (np.abs(moments[:, 0]) / np.sqrt(squares) * (1 + np.pi * sample.groups))[slots]
    order = np.argsort(keys)
    slots, keys = slots[order], keys[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-np.inf) > _ROUNDING * keys)
    if len(starts) == len(slots):
        return sample
    totals = squares.copy()
    totals[slots] = 0
    totals[np.minimum.reduceat(slots, starts)] = np.add.reduceat(squares[slots], starts)
    kept = totals > 0
    used, stretch = coordinates.used[kept[dense:]], np.sqrt(totals / squares)[kept]
    return replace(sample, coordinates=replace(coordinates, used=used, stretch=stretch))
