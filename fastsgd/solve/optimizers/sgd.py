"""Plain stochastic gradient descent: w <- w - step * (the batch's mean gradient, L2 included)."""

import math
from typing import NamedTuple

from fastsgd.core.simd.vector import Vec, expm1, formula, where
from fastsgd.solve.optimizers.base import Cell, Tick, pay_l1


@formula
def decay_clock(step: float, rows: float, l2: float) -> float:
    """About `step`, and exactly such that exp(-l2 * gap) is the update's decay of 1 - step * l2."""
    return step if l2 == 0 else -math.log1p(-min(step * l2, 1 - 1e-9)) / l2


@formula
def descend(weight: Vec, paid: Vec, gradient: Vec, tick: Tick) -> tuple[Vec, Vec]:
    """A weight decays by (1 - step * l2) ** factor, which one clock can settle late and no factor makes unstable.

    Its whole step is changed in proportion, so the optimum stays where it is.
    """
    linear = tick.step * tick.l2 * tick.factor
    share = where(
        linear * abs(tick.factor - 1) > 1e-20, -expm1(-tick.l2 * tick.gap * tick.factor) / linear, 1
    )
    # One sum, so that a decay too small for float32 still counts on average.
    weight = weight - (weight * (linear * share) + gradient * (tick.step / tick.rows * share))
    return pay_l1(weight, paid, tick, 1, 1)


@formula
def decay(weight: Vec, paid: Vec, gap: Vec, tick: Tick) -> tuple[Vec, Vec]:
    return pay_l1(weight + weight * expm1(-tick.l2 * gap * tick.factor), paid, tick, 1, 1)


class SGD(NamedTuple):
    default_step: float = 0.0
    sparse_ratio: float = 1.0
    sums_squares: bool = False

    @staticmethod
    def start(weight: Vec) -> Cell:
        return weight, 0 * weight, 0 * weight

    @staticmethod
    def advance(step: float, rows: float, l2: float) -> float:
        return decay_clock(step, rows, l2)

    @staticmethod
    def update(weight: Vec, unused: Vec, paid: Vec, gradient: Vec, tick: Tick) -> Cell:
        weight, paid = descend(weight, paid, gradient, tick)
        return weight, unused, paid

    @staticmethod
    def idle(weight: Vec, unused: Vec, paid: Vec, gap: Vec, tick: Tick) -> Cell:
        weight, paid = decay(weight, paid, gap, tick)
        return weight, unused, paid

    @staticmethod
    def place(weight: Vec, unused: Vec, paid: Vec, tick: Tick) -> Cell:
        return weight, unused, paid

    @staticmethod
    def result(weight: Vec, unused: Vec, paid: Vec) -> Vec:
        return weight
