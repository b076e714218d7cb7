"""The formulas that set `whitened` apart from AdaGrad, whose state it keeps.

The third number of a sparse weight is the count of rows at its last use. That of a dense one, like its accumulator,
belongs to a whitened coordinate: it is how far that has travelled.
"""

import numpy as np

from fastsgd.core.simd.vector import Vec, formula, maximum, minimum, sqrt

_STEPS_A_NAT = 13  # that the margin of a row of new slots may move, for each nat that its class starts behind
_RARE = 0.02  # a curvature, above which classes count as starting equally far behind


@formula
def damped_move(
    squares: Vec, travelled: Vec, gradient: Vec, step: float, least: float, curvature: Vec
) -> tuple[Vec, Vec]:
    """AdaGrad's move and accumulator. The move never exceeds Newton's, so a large batch does not overshoot.

    AdaGrad's best step is the distance to the optimum, for which the distance travelled stands.
    """
    squares, own = squares + gradient * gradient, step * maximum(3 * abs(travelled), least)
    return own * gradient / (sqrt(squares) + own * curvature), squares


def least_share(coordinates: int, outputs: int, is_white: bool) -> float:
    """Of the step. The more uncorrelated columns share a margin, the nearer to 0 each of their weights lies.

    Columns that are still correlated need larger weights. But many classes have few rows each, and would keep the
    noise of a whole step in directions that no later row corrects.
    """
    return min(1.0, (6 if is_white else 9 if outputs > 1 else np.inf) / coordinates**0.5)


@formula
def used(
    weight: Vec, squares: Vec, gradient: Vec, step: float, due: Vec, prior: Vec, unit: float
) -> tuple[Vec, Vec]:
    """A weight and its accumulator after one use, at which it pays the L2 penalty `due` since its last.

    `prior` is the penalty of a whole epoch. The weight moves in units of the spread which that allows it.
    `unit` is the square of a usual value, in which the accumulator counts.
    """
    squares = squares + gradient * gradient * (np.float32(1) / unit)
    root = sqrt((squares * unit + prior) * (unit + prior))
    return weight - step * (gradient + due * weight) / (root + step * due), squares


@formula
def find_rates(squares: Vec, prior: Vec, unit: float, newton: float) -> tuple[Vec, Vec]:
    """A slot's step size as this share of Newton's, with squared gradients for its curvature; and AdaGrad's divisor."""
    precision = (squares - 1) * unit + maximum(prior, unit * np.float32(0.25))
    return newton / precision, sqrt((squares * unit + prior) * (unit + prior))


@formula
def used_once(
    weight: Vec, squares: Vec, gradient: Vec, step: float, due: Vec, prior: Vec, unit: float, newton: float
) -> tuple[Vec, Vec]:
    """Do as `used`, but step no less than Newton would, which in a single epoch takes a rare slot to its optimum.

    That step has the prior in its curvature, so only what AdaGrad adds to it pays the penalty that is due.
    """
    squares = squares + gradient * gradient * (np.float32(1) / unit)
    least, root = find_rates(squares, prior, unit, newton)
    more = step - minimum(step, least * root)  # Thus only one division waits for the root.
    return weight - least * gradient - more * (gradient + due * weight) / (root + more * due), squares


def sparse_ratio(curvature: float, variance: float) -> float:
    """Sparse weights' step, over dense weights', from a row's curvature and its margin's prior variance.

    Where their product is large, each of a row's many free weights would correct the whole of its error.
    A rare class has little curvature, but its own rows err fully. So their margins' move has a limit too,
    which grows with how far behind they start.
    """
    longest = _STEPS_A_NAT * -np.log(np.clip(curvature, 1e-12, _RARE))
    return min(0.25 + 5 / (1 + curvature * variance) ** 2, float(longest) / max(variance, 1))
