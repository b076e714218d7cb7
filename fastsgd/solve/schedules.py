"""How the step size falls. `t` counts the updates already made, of `total` in the whole run."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Steps = NDArray[np.float64]

SCHEDULES: dict[str, Callable[[float, Steps, float, float], Steps]] = {
    "linear": lambda first, t, total, alpha: first * (1 - t / total),
    "constant": lambda first, t, total, alpha: np.full(len(t), first),
    "invscaling": lambda first, t, total, alpha: first / np.sqrt(1 + t),
    "optimal": lambda first, t, total, alpha: first / (1 + first * alpha * t),
}
