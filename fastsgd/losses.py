"""The losses, as functions of the agreement `z = label * margin`, with labels of -1 and +1.

Each is written once, and runs on NumPy arrays and inside the kernel. A new loss is a class here and an
entry in `LOSSES`.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastsgd._simd import Vec, exp, log1p, maximum, where


class Loss:
    # The positive class's probability from margins, for the losses that estimate one.
    probability: ClassVar[Any] = None

    @staticmethod
    def value(z: Vec) -> Vec:
        raise NotImplementedError

    @staticmethod
    def slope(z: Vec) -> Vec:
        """The derivative of `value`."""
        raise NotImplementedError

    @staticmethod
    def best_constant(rate: float) -> float:
        """The margin with the least loss where `rate` of the weight is positive, and nothing else is known."""
        return 2 * rate - 1


class LogLoss(Loss):
    """log(1 + exp(-z))"""

    @staticmethod
    def value(z: Vec) -> Vec:
        return maximum(-z, 0) + log1p(exp(-abs(z)))

    @staticmethod
    def slope(z: Vec) -> Vec:
        small = exp(-abs(z))
        return -where(z < 0, 1, small) / (1 + small)

    @staticmethod
    def probability(margins: NDArray[np.float64]) -> NDArray[np.float64]:
        return -LogLoss.slope(-margins)

    @staticmethod
    def best_constant(rate: float) -> float:
        return float(np.log(rate) - np.log1p(-rate))


LOSSES: dict[str, type[Loss]] = {"log_loss": LogLoss}
