"""Whether slots tell much the same as each other, as a user's attributes or the words of a stock phrase do.

SGD moves each slot on its own, so it is slow to learn what only their differences tell, however many the rows.
"""

import numpy as np

from fastsgd.core.rows import frozen
from fastsgd.solve.kernels.products import add_products, add_sparse_moments, add_transposed
from fastsgd.solve.objective.sample import Sample

_COMMON, _VECTORS = 8, 6  # uses in the sample; and random vectors
_MOST_SLOTS = 16_384  # that are looked at
_HARMLESS, _CHANCE = 0.08, 3.0  # of other slots that are like each one; and standard errors
_PROBE = 0x0E71_A9C3_55D1  # No small seed, which generated data may share.


def slots_overlap(sample: Sample, fields: int) -> bool:
    """Tell whether the common slots of any of the first so many fields are correlated with others.

    A slot's squared correlations sum to 1 if it comes independently. Each half of the rows estimates them along a few
    random vectors, and chance adds nothing to the product of the two. The halves are drawn by lot, since an id in a
    log sorted by time has all its rows in one stretch.
    """
    groups = np.append(
        sample.groups[:_MOST_SLOTS], 0
    )  # The commonest come first, and the last stands for the rest.
    size = len(groups)
    tiles = [
        (tile.indptr, frozen(np.minimum(tile.indices, size - 1)), tile.values) for tile in sample.few_tiles()
    ]
    moments, uses, rows = np.zeros((size, 2)), np.zeros(size), 0
    for indptr, indices, values in tiles:
        add_sparse_moments(indptr, indices, values, np.ones((len(indptr) - 1, 1)), moments)
        uses, rows = uses + np.bincount(indices, minlength=size), rows + len(indptr) - 1
    sums, squares = np.hsplit(moments, 2)
    spreads = (squares - sums**2 / rows)[:, 0]
    judged = (uses >= _COMMON) & (spreads > 1e-6 * squares[:, 0]) & (groups > 0) & (groups <= fields)
    inverse = np.divide(1, spreads, np.zeros(size), where=judged)
    rng = np.random.default_rng(_PROBE)
    vectors = rng.choice([-1.0, 1.0], (size, _VECTORS)) * np.sqrt(inverse)[:, None]
    products, means = np.zeros((2, size, _VECTORS)), sums.T @ vectors / rows
    for indptr, indices, values in tiles:
        margins = np.repeat(-means, len(indptr) - 1, axis=0)
        add_products(indptr, indices, values, vectors, margins)
        halves = rng.integers(2, size=(len(margins), 1))
        for half, own in enumerate(products):
            add_transposed(indptr, indices, values, margins * (halves == half), own)
    others = (4 * inverse * (products[0] * products[1]).mean(axis=1) - 1)[judged]
    count, total, noise = (np.bincount(groups[judged], others**power) for power in range(3))
    return bool((total > _HARMLESS * count + _CHANCE * np.sqrt(noise)).any())
