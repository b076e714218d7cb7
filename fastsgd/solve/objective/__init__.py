"""What training minimises, apart from any way of minimising it:

    sum(s_i * loss(y_i * margin_i)) / sum(s_i) + sum(f_j * (l1 * |w_j| + l2 / 2 * w_j^2))

for each output, with labels y of -1 and +1, row weights s, penalty factors f, and w on the scaled features.
Under `Softmax` the outputs share one loss, and their penalties add up.
"""

import functools
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import Loss, Terms, log_softmax
from fastsgd.core.rows import Rows
from fastsgd.solve.kernels.products import softmax_terms
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.penalty import PenaltyFactors

Floats = NDArray[np.float64]
Codes = NDArray[np.uint16]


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
    coupled: ClassVar[bool] = False  # whether the outputs are one problem, and not one each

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

    def losses(self, codes: Codes, margins: Floats) -> Floats:
        """Each row's loss, as a mean over the outputs."""
        return self.loss.value(self.signs.T[codes] * margins).mean(axis=1)

    def terms(self, codes: Codes, margins: Floats, width: float = 0.0) -> Terms:
        """As `Loss.derivatives`, but with respect to the margins."""
        signs = self.signs.T.take(codes, axis=0)
        value, slope, curvature, slack = self.loss.derivatives(signs * margins, width)
        return value, slope * signs, curvature, slack

    def centred(self, point: Floats) -> Floats:
        """Softmax ignores what all the classes' weights share, so an L2 penalty leaves none of it."""
        return point - point.mean(axis=1, keepdims=True) if self.coupled and not self.l1 else point


@dataclass(frozen=True)
class Softmax(Objective):
    """Multinomial logistic regression: a row's loss is -log(softmax(margins)[its class])."""

    coupled: ClassVar[bool] = True

    @functools.cached_property
    def constants(self) -> Floats:
        logs = np.log(self.rates) * self.fit_intercept
        return logs - logs.mean()

    @functools.cached_property
    def baselines(self) -> Floats:
        return np.full(len(self.rates), -self.rates @ log_softmax(self.constants) / self.rates.sum())

    @functools.cached_property
    def classes(self) -> NDArray[np.int64]:
        """The output of each label code."""
        return self.signs.argmax(axis=0)

    def losses(self, codes: Codes, margins: Floats) -> Floats:
        logs = np.broadcast_to(log_softmax(margins), (len(codes), len(self.rates)))
        return -logs[np.arange(len(codes)), self.classes[codes]]

    def terms(self, codes: Codes, margins: Floats, width: float = 0.0) -> Terms:
        """The loss has one column, and the curvature is the diagonal of the row's Hessian."""
        value, slope, curvature = np.empty((len(codes), 1)), np.empty(margins.shape), np.empty(margins.shape)
        softmax_terms(margins, self.classes.take(codes), value, slope, curvature)
        return value, slope, curvature, None
