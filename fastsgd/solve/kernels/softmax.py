"""The softmax loss of a tile's margins, with its derivatives, in one call that needs no interpreter lock."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.simd.memory import load, mask_first, splat, store, total
from fastsgd.core.simd.vector import WIDTH, exp, maximum, where

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


@bare_kernel
def differentiate_softmax(
    margins: NDArray[Any],
    classes: NDArray[np.int64],
    weights: NDArray[np.float64],
    odds: NDArray[np.float32],
    losses: NDArray[np.float64],
    slopes: NDArray[Any],
    curvatures: NDArray[Any],
) -> float:
    """Fill the last three, or only the losses if the others are empty. `odds` has room for a row and a vector.

    The derivatives are of the weighted loss. So is the bend that it returns: a row's is the variance of its margins.
    The other classes are summed apart from a row's own, so float32 keeps the digits of a tiny loss.
    """
    outputs, bend = margins.shape[1], 0.0
    for row in range(len(margins)):
        own, top, sums, firsts, seconds = _u(classes[row]), margins[row, 0], splat(0), splat(0), splat(0)
        for k in range(_u(outputs)):
            top = margins[row, k] if margins[row, k] > top else top
        for k in range(_u(outputs)):
            odds[k] = margins[row, k] - top
        odds[own] = -np.inf
        for k in range(0, outputs, WIDTH):
            below = maximum(load(odds, k), -60)  # where `exp` stops falling
            some = where(mask_first(outputs - k), exp(below), 0)
            store(odds, k, some)
            sums, firsts, seconds = sums + some, firsts + some * below, seconds + some * below * below
        others, behind = np.float64(total(sums)), np.float64(top) - margins[row, own]
        mine = np.exp(-behind)
        share = 1 / (mine + others)
        losses[row] = behind - np.log(share)
        if len(slopes):
            weight, mean = weights[row], (total(firsts) - mine * behind) * share
            bend += weight * ((total(seconds) + mine * behind * behind) * share - mean * mean)
            for k in range(_u(outputs)):
                chance = odds[k] * share
                slopes[row, k], curvatures[row, k] = weight * chance, weight * chance * (1 - chance)
            slopes[row, own] = -weight * others * share
            curvatures[row, own] = weight * others * share * mine * share
    return bend
