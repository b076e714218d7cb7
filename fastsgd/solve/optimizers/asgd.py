"""Averaged SGD: the updates of plain SGD, and a model that is a running mean of the weights.

The mean weights each moment by the cube of the clock (polynomial-decay averaging; Shamir and Zhang, 2013).
So it forgets the poor early weights without being told when to start, or when training will end. It is kept
as its distance from the weight, since float32 could not add a late update's tiny share to the mean itself.
"""

from typing import NamedTuple

from fastsgd.core.simd.vector import Vec, formula, where
from fastsgd.solve.optimizers.base import Cell, Tick
from fastsgd.solve.optimizers.sgd import decay, decay_clock, descend


@formula
def _share(gap: Vec, tick: Tick) -> Vec:
    """1 - (1 - gap / clock)^4: the part of the mean that the latest gap makes up."""
    ratio = gap / (tick.clock + 1e-30)
    return ratio * (4 - ratio * (6 - ratio * (4 - ratio)))


class AveragedSGD(NamedTuple):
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
    def update(weight: Vec, distance: Vec, paid: Vec, gradient: Vec, tick: Tick) -> Cell:
        moved, paid = descend(weight, paid, gradient, tick)
        move = moved - weight
        return moved, distance - (move + (distance - move) * _share(tick.gap, tick)), paid

    @staticmethod
    def idle(weight: Vec, distance: Vec, paid: Vec, gap: Vec, tick: Tick) -> Cell:
        moved, paid = decay(weight, paid, gap, tick)
        move = moved - weight
        # Over the gap the weight was, on average, half way through its move.
        return moved, distance - (move + (distance - move * 0.5) * _share(gap, tick)), paid

    @staticmethod
    def place(weight: Vec, distance: Vec, paid: Vec, tick: Tick) -> Cell:
        return weight, 0 * distance, paid

    @staticmethod
    def result(weight: Vec, distance: Vec, paid: Vec) -> Vec:
        """A weight that L1 holds at zero stays zero, which a mean alone would never be."""
        return where(weight == 0, 0, weight + distance)
