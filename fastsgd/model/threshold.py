"""A model's threshold, which is a margin, as a probability and back."""

import math
import numbers

import numpy as np

from fastsgd.core.errors import SettingError, option
from fastsgd.core.losses import LOSSES
from fastsgd.model.fitted import Fitted
from fastsgd.render.summary import threshold_text

_CERTAIN = 1024.0  # A margin beyond which every probability is 0 or 1.


def threshold_probability(fitted: Fitted) -> float | None:
    """None for a model that has no probabilities, or more than two classes."""
    probability = LOSSES[fitted.settings["loss"]].probability
    if probability is None or fitted.classes.positive is None:
        return None
    return float(probability(np.array([fitted.threshold]))[0])


def described_threshold(fitted: Fitted) -> str:
    return threshold_text(fitted.threshold, "margin", threshold_probability(fitted))


def margin_for(fitted: Fitted, wanted: float) -> float:
    """The least margin whose probability is `wanted` or more, so that the two flag the very same rows."""
    loss = fitted.settings["loss"]
    if (probability := LOSSES[loss].probability) is None:
        raise SettingError(
            f"A model trained with {option('loss', loss)} gives no probability. Give the threshold as a margin."
        )
    if not isinstance(wanted, numbers.Real) or not 0 <= float(wanted) <= 1:
        raise SettingError(f"{option('probability', wanted)} must be a number from 0 to 1.")
    if wanted in (0, 0.5):  # One half keeps the usual margin of 0, though margins just below it round alike.
        return 0.0 if wanted else -math.inf
    low, high = -_CERTAIN, _CERTAIN
    while low < (middle := (low + high) / 2) < high:
        low, high = (low, middle) if probability(np.array([middle]))[0] >= float(wanted) else (middle, high)
    return high
