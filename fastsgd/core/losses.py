"""The losses, as functions of the agreement `z = label * margin`, with labels of -1 and +1.

Each is written once, and runs on NumPy arrays and inside the kernel. A new loss is a class here and an
entry in `LOSSES`.
"""

from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.simd.vector import Vec, exp, log1p, maximum, where

Floats = NDArray[np.float64]
# The value, the slope, the second derivative, and any duality gap that smoothing leaves.
Terms = tuple[Floats, Floats, Floats, Floats | None]


class Loss:
    # The positive class's probability from margins, for the losses that estimate one.
    probability: ClassVar[Any] = None
    log_odds: ClassVar[bool] = False  # whether the margin is the logarithm of the odds
    ranks_models: ClassVar[bool] = True  # whether a lower mean loss makes a better model
    has_kink: ClassVar[bool] = False
    # The L2 penalty that does for this loss what a penalty of 1 does for the log loss, by their shapes near 0.
    penalty_ratio: ClassVar[float] = 1.0

    @staticmethod
    def value(z: Vec) -> Vec:
        raise NotImplementedError

    @staticmethod
    def slope(z: Vec) -> Vec:
        """The derivative of `value`."""
        raise NotImplementedError

    @classmethod
    def derivatives(cls, z: Floats, width: float) -> Terms:
        """For exact passes, in NumPy. A loss with a kink is smoothed over about `width`."""
        raise NotImplementedError

    @staticmethod
    def best_constant(rate: float) -> float:
        """The margin with the least loss where `rate` of the weight is positive, and nothing else is known."""
        return 2 * rate - 1


class LogLoss(Loss):
    """log(1 + exp(-z))"""

    log_odds = True

    @staticmethod
    def value(z: Vec) -> Vec:
        return maximum(-z, 0) + log1p(exp(-abs(z)))

    @staticmethod
    def slope(z: Vec) -> Vec:
        small = exp(-abs(z))
        return -where(z < 0, 1, small) / (1 + small)

    @classmethod
    def derivatives(cls, z: Floats, width: float = 0.0) -> Terms:
        # NumPy vectorises exp and log only in float32. The last term restores what 1 + small rounded off.
        small = np.exp(-np.minimum(np.abs(z), 60).astype(np.float32))
        total = 1 + small
        value = np.log(total) + (small - (total - 1)) / total - np.minimum(z, 0)
        slope = np.maximum(small, z < 0) / -total
        return value, slope.astype(np.float64), (small / (total * total)).astype(np.float64), None

    @staticmethod
    def probability(margins: NDArray[np.float64]) -> NDArray[np.float64]:
        return -LogLoss.slope(-margins)

    @staticmethod
    def best_constant(rate: float) -> float:
        return float(np.log(rate) - np.log1p(-rate))


class Hinge(Loss):
    """max(0, 1 - z)"""

    has_kink = True
    penalty_ratio = 2.0

    @staticmethod
    def value(z: Vec) -> Vec:
        return maximum(1 - z, 0)

    @staticmethod
    def slope(z: Vec) -> Vec:
        return where(z <= 1, -1, 0)

    @classmethod
    def derivatives(cls, z: Floats, width: float) -> Terms:
        value, slope, curvature, _ = LogLoss.derivatives((z - 1) / width)
        return value * width, slope, curvature / width, cls.value(z) + slope * (1 - z)

    @staticmethod
    def best_constant(rate: float) -> float:
        return float(np.sign(2 * rate - 1))


class SquaredHinge(Loss):
    """max(0, 1 - z)^2"""

    penalty_ratio = 8.0

    @staticmethod
    def value(z: Vec) -> Vec:
        return maximum(1 - z, 0) * maximum(1 - z, 0)

    @staticmethod
    def slope(z: Vec) -> Vec:
        return -2 * maximum(1 - z, 0)

    @classmethod
    def derivatives(cls, z: Floats, width: float) -> Terms:
        return cls.value(z), cls.slope(z), np.where(z <= 1, 2.0, 0.0), None


class ModifiedHuber(Loss):
    """max(0, 1 - z)^2 from z = -1 up, and -4z below (Zhang, 2004)"""

    penalty_ratio = 8.0

    @staticmethod
    def value(z: Vec) -> Vec:
        return where(z < -1, -4 * z, maximum(1 - z, 0) * maximum(1 - z, 0))

    @staticmethod
    def slope(z: Vec) -> Vec:
        return where(z < -1, -4, -2 * maximum(1 - z, 0))

    @classmethod
    def derivatives(cls, z: Floats, width: float) -> Terms:
        return cls.value(z), cls.slope(z), np.where(np.abs(z) <= 1, 2.0, 0.0), None

    @staticmethod
    def probability(margins: NDArray[np.float64]) -> NDArray[np.float64]:
        return (np.clip(margins, -1, 1) + 1) / 2


class Perceptron(Loss):
    """max(0, -z)"""

    ranks_models = False  # It is least for weights of zero.

    @staticmethod
    def value(z: Vec) -> Vec:
        return maximum(-z, 0)

    @staticmethod
    def slope(z: Vec) -> Vec:
        # A margin of exactly 0 counts as a mistake, or weights that start at 0 would stay there.
        return where(z <= 0, -1, 0)

    @staticmethod
    def best_constant(rate: float) -> float:
        return 0.0


class SquaredError(Loss):
    """(1 - z)^2 / 2, which is (margin - label)^2 / 2"""

    penalty_ratio = 4.0

    @staticmethod
    def value(z: Vec) -> Vec:
        return (1 - z) * (1 - z) * 0.5

    @staticmethod
    def slope(z: Vec) -> Vec:
        return z - 1

    @classmethod
    def derivatives(cls, z: Floats, width: float) -> Terms:
        return cls.value(z), cls.slope(z), np.ones(z.shape), None


def log_softmax(margins: Floats) -> Floats:
    """Along the last axis."""
    shifted = margins - margins.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


LOSSES: dict[str, type[Loss]] = {
    "log_loss": LogLoss,
    "hinge": Hinge,
    "squared_hinge": SquaredHinge,
    "modified_huber": ModifiedHuber,
    "perceptron": Perceptron,
    "squared_error": SquaredError,
}
