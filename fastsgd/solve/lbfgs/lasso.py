"""The Newton step under an L1 penalty, by coordinate descent on the quadratic model, as in glmnet."""

from fastsgd.core.jit import bare_kernel
from fastsgd.solve.objective import Floats

_WORK = 30_000_000  # multiplications, at most


@bare_kernel
def descend(hessian: Floats, gradient: Floats, l1: Floats, weights: Floats) -> None:
    """Move `weights` to the model's minimum. `gradient` follows them."""
    size, first = len(weights), 0.0
    for _ in range(max(20, min(20_000, _WORK // (size * size)))):
        gained = 0.0
        for at in range(size):
            curvature = hessian[at, at]
            pull = weights[at] * curvature - gradient[at]
            moved = (max(pull - l1[at], 0.0) + min(pull + l1[at], 0.0)) / curvature
            change = moved - weights[at]
            if change != 0:
                weights[at] = moved
                gained += curvature * change * change
                for other in range(size):
                    gradient[other] += hessian[at, other] * change
        first = max(first, gained)
        if gained <= 1e-10 * first:
            return
