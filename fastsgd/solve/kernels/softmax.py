"""The softmax loss of a tile's margins, with its derivatives, in one call that needs no interpreter lock."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.simd.memory import load, mask_first, splat, store, total
from fastsgd.core.simd.vector import WIDTH, exp, where

_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


@bare_kernel
def differentiate_softmax(
    margins: NDArray[Any],
    classes: NDArray[np.int64],
    odds: NDArray[np.float32],
    losses: NDArray[np.float64],
    slopes: NDArray[Any],
    curvatures: NDArray[Any],
) -> None:
    """Fill the last three, or only the losses if the others are empty. `odds` has room for a row and a vector.

    The other classes are summed apart from a row's own, so float32 keeps the digits of a tiny loss.
    """
    outputs = margins.shape[1]
    for row in range(len(margins)):
        own, top, sums = _u(classes[row]), margins[row, 0], splat(0)
        for k in range(_u(outputs)):
            top = margins[row, k] if margins[row, k] > top else top
        for k in range(_u(outputs)):
            odds[k] = margins[row, k] - top
        odds[own] = -np.inf
        for k in range(0, outputs, WIDTH):
            some = where(mask_first(outputs - k), exp(load(odds, k)), 0)
            store(odds, k, some)
            sums = sums + some
        others, behind = np.float64(total(sums)), np.float64(top) - margins[row, own]
        share = 1 / (np.exp(-behind) + others)
        losses[row] = behind - np.log(share)
        if len(slopes):
            for k in range(_u(outputs)):
                slopes[row, k] = odds[k] * share
            slopes[row, own] = others * share
            for k in range(_u(outputs)):
                curvatures[row, k] = slopes[row, k] * (1 - slopes[row, k])
            slopes[row, own] = -slopes[row, own]
