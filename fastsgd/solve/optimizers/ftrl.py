"""FTRL-Proximal (McMahan and others, 2013), with penalties that grow with the rows seen.

Each weight is the minimiser of all its gradients so far plus the penalty due, so a gap needs no replaying.
The schedule enters as a weight on each batch: `pull` sums step * gradient.
"""

from typing import NamedTuple

from fastsgd.core.simd.vector import Vec, formula, maximum, minimum, sqrt, where
from fastsgd.solve.optimizers.base import Cell, Tick


@formula
def _minimiser(root: Vec, pull: Vec, tick: Tick) -> Vec:
    due = tick.l1_due * tick.factor
    return (minimum(maximum(pull, -due), due) - pull) / (root + tick.l2_due * tick.factor)


class FTRL(NamedTuple):
    default_step: float = 0.3
    sparse_ratio: float = 1 / 3
    sums_squares: bool = True

    @staticmethod
    def start(weight: Vec) -> Cell:
        return weight, 0 * weight + 1, 0 - weight

    @staticmethod
    def advance(step: float, rows: float, l2: float) -> float:
        return step * rows

    @staticmethod
    def update(weight: Vec, squares: Vec, pull: Vec, gradient: Vec, tick: Tick) -> Cell:
        grown = squares + gradient * gradient
        root = sqrt(grown)
        pull = pull + (gradient * tick.step - (root - sqrt(squares)) * weight)
        return _minimiser(root, pull, tick), grown, pull

    @staticmethod
    def idle(weight: Vec, squares: Vec, pull: Vec, gap: Vec, tick: Tick) -> Cell:
        return _minimiser(sqrt(squares), pull, tick), squares, pull

    @staticmethod
    def place(weight: Vec, squares: Vec, pull: Vec, tick: Tick) -> Cell:
        due = tick.l1_due * tick.factor
        held = where(weight == 0, minimum(maximum(pull, -due), due), where(weight > 0, -due, due))
        return weight, squares, held - weight * (sqrt(squares) + tick.l2_due * tick.factor)

    @staticmethod
    def result(weight: Vec, squares: Vec, pull: Vec) -> Vec:
        return weight
