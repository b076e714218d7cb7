"""The formulas that set `whitened` apart from AdaGrad, whose state it keeps.

The third number of a sparse weight is the count of rows at its last use.
"""

from fastsgd.simd.vector import Vec, formula, sqrt


@formula
def damped_move(squares: Vec, gradient: Vec, step: float, curvature: float) -> tuple[Vec, Vec]:
    """AdaGrad's move and accumulator. The move never exceeds Newton's, so a large batch does not overshoot."""
    squares = squares + gradient * gradient
    return step * gradient / (sqrt(squares) + step * curvature), squares


@formula
def used(weight: Vec, squares: Vec, gradient: Vec, step: float, due: Vec, a: Vec, b: Vec) -> tuple[Vec, Vec]:
    """A weight and its accumulator after one use, at which it pays the L2 penalty `due` since its last."""
    squares = squares + gradient * gradient
    root = sqrt((squares + a) * (1 + b))
    return weight - step * (gradient + due * weight) / (root + step * due), squares
