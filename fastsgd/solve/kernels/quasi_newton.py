"""The arithmetic of L-BFGS on whole vectors of weights, each in one trip through memory where NumPy makes several.

The vectors are flat, with a coordinate's outputs side by side. What belongs to each output is repeated along a
*block* of several coordinates, so that the loops vectorise however few the outputs are. A step's `move` of the weights
came with a `change` of the loss's gradient, and so with `change + l2 * move` of the objective's.
"""

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel

Floats = NDArray[np.float64]
Stored = NDArray[np.float32]
_BLOCK = 256
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


def make_block(by_output: Floats) -> Floats:
    """Repeat each row along a block."""
    return by_output[:, None].repeat(-(-_BLOCK // by_output.shape[1]), axis=1).reshape(len(by_output), -1)


@bare_kernel
def measure_step(move: Stored, change: Stored, l2: Floats, vector: Floats, sums: Floats) -> None:
    """Add to three blocks the move times the whole change, the move times the vector, and that change times it."""
    for first in range(0, len(vector), sums.shape[1]):
        for k in range(_u(min(sums.shape[1], len(vector) - first))):
            at = _u(first) + k
            moved, changed, own = move[at], change[at] + l2[at] * move[at], vector[at]
            sums[0, k] += moved * changed
            sums[1, k] += moved * own
            sums[2, k] += changed * own


@bare_kernel
def add_step(move: Stored, change: Stored, l2: Floats, multiples: Floats, vector: Floats) -> None:
    """Add to the vector the first block's multiples of the move, and the second's of the whole change."""
    for first in range(0, len(vector), multiples.shape[1]):
        for k in range(_u(min(multiples.shape[1], len(vector) - first))):
            at, changes = _u(first) + k, multiples[1, k]
            vector[at] += (multiples[0, k] + changes * l2[at]) * move[at] + changes * change[at]


@bare_kernel
def step_centred(inverse: Floats, means: Floats, gradient: Floats, blocks: Floats, out: Floats) -> None:
    """Step slots as if they had these means taken off.

    The first block has the intercept's gradient, and the second gathers how far the steps move the mean margin.
    """
    for first in range(0, len(out), blocks.shape[1]):
        for k in range(_u(min(blocks.shape[1], len(out) - first))):
            at = _u(first) + k
            out[at] = step = inverse[at] * (gradient[at] - means[at] * blocks[0, k])
            blocks[1, k] += means[at] * step
