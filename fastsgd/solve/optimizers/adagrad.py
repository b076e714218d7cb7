"""AdaGrad (Duchi, Hazan and Singer, 2011) on the batch's summed gradient, with accumulators starting at 1."""

from typing import NamedTuple

from fastsgd.core.simd.vector import Vec, expm1, sqrt
from fastsgd.solve.optimizers.base import Cell, Tick, pay_l1


class AdaGrad(NamedTuple):
    default_step: float = 0.3
    sparse_ratio: float = 1 / 3
    sums_squares: bool = True

    @staticmethod
    def start(weight: Vec) -> Cell:
        return weight, 0 * weight + 1, 0 * weight

    @staticmethod
    def advance(step: float, rows: float, l2: float) -> float:
        return step * rows

    @staticmethod
    def update(weight: Vec, squares: Vec, paid: Vec, gradient: Vec, tick: Tick) -> Cell:
        squares = squares + gradient * gradient
        root = sqrt(squares)
        rate = 1 / root
        # One sum, so that a decay too small for float32 still counts on average.
        weight = weight + (
            weight * expm1(-tick.l2 * tick.gap * tick.factor * rate) - tick.step * rate * gradient
        )
        weight, paid = pay_l1(weight, paid, tick, rate, root)
        return weight, squares, paid

    @staticmethod
    def idle(weight: Vec, squares: Vec, paid: Vec, gap: Vec, tick: Tick) -> Cell:
        root = sqrt(squares)
        rate = 1 / root
        weight = weight + weight * expm1(-tick.l2 * gap * tick.factor * rate)
        weight, paid = pay_l1(weight, paid, tick, rate, root)
        return weight, squares, paid

    @staticmethod
    def place(weight: Vec, squares: Vec, paid: Vec, tick: Tick) -> Cell:
        return weight, squares, paid

    @staticmethod
    def result(weight: Vec, squares: Vec, paid: Vec) -> Vec:
        return weight
