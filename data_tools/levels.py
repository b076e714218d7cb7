"""A column of discrete levels that adds a known amount to the true margin."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.app.synthetic import Labels


def power_law(count: int, exponent: float = 1.1) -> NDArray[np.float64]:
    """Shares of `count` levels that fall as rank ** -exponent: a few are common, and most are rare."""
    shares = np.arange(1, count + 1, dtype=np.float64) ** -exponent
    return shares / shares.sum()


class Levels:
    """Level k has probability proportional to `shares[k] * exp(+-effects[k] / 2)`, by the row's label.

    Such columns are independent given the label, so by Bayes' rule a row's log odds are those of the
    positive rate plus each column's `log_ratios[k]`. They equal `effects` up to a constant.
    """

    def __init__(self, shares: NDArray[np.float64], effects: NDArray[np.float64]) -> None:
        tilt = np.exp(effects / 2)
        negative, positive = np.cumsum(shares / tilt), np.cumsum(shares * tilt)
        self.log_ratios: NDArray[np.float64] = effects + np.log(negative[-1] / positive[-1])
        # Both classes' distribution functions end to end, so that one search draws for any mix of labels.
        self._edges = np.concatenate([negative / negative[-1], 1 + positive[:-1] / positive[-1]])

    def draw(self, rng: np.random.Generator, y: Labels) -> NDArray[np.integer[Any]]:
        found = np.searchsorted(self._edges, rng.random(len(y)) + y, side="right")
        return found - y.astype(np.intp) * len(self.log_ratios)
