"""What training minimises, apart from any way of minimising it:

    sum(s_i * loss(y_i * margin_i)) / sum(s_i) + sum(f_j * (l1 * |w_j| + l2 / 2 * w_j^2))

for each output, with labels y of -1 and +1, row weights s, penalty factors f, and w on the scaled features.
"""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastsgd.losses import Loss
from fastsgd.objective.coordinates import Tile
from fastsgd.penalty import PenaltyFactors
from fastsgd.rows import Rows

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Objective:
    loss: type[Loss]
    signs: NDArray[np.float32]  # (outputs, label codes): y
    factors: (
        Floats  # by label code: class weights, scaled so that the rows learned from have a mean weight of 1
    )
    kept: Floats  # by label code: the share of its rows that an epoch learns from
    rates: Floats  # by output: the positive share of the weight
    l1: float
    l2: float
    penalty_factors: PenaltyFactors
    fit_intercept: bool
    shift: float  # from the margin that is learned to the model's, where negatives are left out

    @functools.cached_property
    def constants(self) -> Floats:
        """The best margin of each output, if it knew no features."""
        return np.array([self.loss.best_constant(rate) if self.fit_intercept else 0.0 for rate in self.rates])

    @functools.cached_property
    def baselines(self) -> Floats:
        """The loss of each of those constants."""
        value, constants = self.loss.value, self.constants
        return self.rates * value(constants) + (1 - self.rates) * value(-constants)

    @property
    def baseline(self) -> float:
        return float(np.mean(self.baselines))

    def weights(self, rows: Rows | Tile) -> Floats:
        """Of rows from which no negatives have been left out."""
        weights = (self.factors * self.kept).take(rows.codes)
        return weights * rows.weights if len(rows.weights) else weights

    def losses(self, rows: Rows, margins: Floats) -> Floats:
        """Each row's loss, as a mean over the outputs."""
        return self.loss.value(self.signs.T[rows.codes] * margins).mean(axis=1)
