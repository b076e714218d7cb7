"""What training minimises, apart from any way of minimising it:

    sum(s_i * loss(y_i * margin_i)) / sum(s_i) + sum(f_j * (l1 * |w_j| + l2 / 2 * w_j^2))

for each output, with labels y of -1 and +1, row weights s, penalty factors f, and w on the scaled features.
Under `Softmax` the outputs share one loss, and their penalties add up.
"""

import functools
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import Loss, log_softmax
from fastsgd.core.rows import Rows, frozen
from fastsgd.core.simd.vector import WIDTH
from fastsgd.solve.kernels.softmax import differentiate_softmax
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.penalty import PenaltyFactors

Floats = NDArray[np.float64]
Codes = NDArray[np.uint16]


class RowTerms(NamedTuple):
    """The weighted loss of some rows, and its derivatives. The first three are sums, by output."""

    loss: Floats | float
    slack: Floats | float  # a bound on what smoothing a kink has hidden
    bend: Floats | float  # the second derivative as all the margins grow in proportion
    slopes: Floats  # (rows, outputs), with respect to the margins
    curvatures: Floats


@dataclass(frozen=True)
class Objective:
    loss: type[Loss]
    numbers: NDArray[np.int64]  # by label code: its class
    positives: NDArray[np.int64]  # by output: the class whose y is +1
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
    mass: float  # the weight of the rows that an epoch learns from
    coupled: ClassVar[bool] = False  # whether the outputs are one problem, and not one each

    @property
    def outputs(self) -> int:
        return len(self.positives)

    @property
    def problems(self) -> int:
        """How many separate objectives the outputs have."""
        return 1 if self.coupled else self.outputs

    @property
    def free_share(self) -> float:
        """Of the weights, those that count: adding the same to every class's changes nothing under softmax."""
        return 1 - self.coupled / self.outputs

    @functools.cached_property
    def output_of(self) -> NDArray[np.int64]:
        """For each label code, the output whose positive class it is; -1 for none."""
        places = np.searchsorted(self.positives, self.numbers).clip(max=self.outputs - 1)
        return np.where(self.positives[places] == self.numbers, places, -1)

    @property
    def curvatures(self) -> Floats:
        """By output, the curvature of a row's loss at the best constant."""
        return self.loss.penalty_ratio * self.rates * (1 - self.rates)

    def with_rates(self, rows: Rows) -> "Objective":
        """Take the positive shares from these rows."""
        mass = np.bincount(self.output_of[rows.codes] + 1, self.weights(rows), self.outputs + 1)
        return replace(self, rates=np.clip(mass[1:] / mass.sum(), 1e-9, 1 - 1e-9))

    def _signs(self, codes: Codes) -> Floats:
        return np.where(self.numbers.take(codes)[:, None] == self.positives, 1.0, -1.0)

    @functools.cached_property
    def constants(self) -> Floats:
        """The best margin of each output, if it knew no features."""
        return np.array([self.loss.best_constant(rate) if self.fit_intercept else 0.0 for rate in self.rates])

    def place_constants(self, coordinates: int) -> Floats:
        """Give the point whose intercepts are those, and whose other weights are 0."""
        point = np.zeros((coordinates, self.outputs))
        point[0] = self.constants
        return point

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
        return self.loss.value(self._signs(codes) * margins).mean(axis=1)

    def differentiate(self, codes: Codes, margins: Floats, weights: Floats, width: float = 0.0) -> RowTerms:
        """`width` is that of the smoothing, for a loss with a kink."""
        signs, by_row = self._signs(codes), weights[:, None]
        value, slope, curvature, slack = self.loss.derivatives(signs * margins, width)
        bend = weights @ (curvature * margins * margins)
        sums = weights @ value, 0.0 if slack is None else weights @ slack, bend
        return RowTerms(*sums, slope * signs * by_row, curvature * by_row)

    def centre(self, point: Floats) -> Floats:
        """Take off, in place, what all the classes' weights share. Softmax ignores it, so L2 leaves none of it."""
        if self.coupled and not self.l1:
            point -= point @ np.full((point.shape[1], 1), 1 / point.shape[1])
        return point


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

    def losses(self, codes: Codes, margins: Floats) -> Floats:
        return self._run(codes, np.broadcast_to(margins, (len(codes), self.outputs)), np.empty(0))[0]

    def differentiate(self, codes: Codes, margins: Floats, weights: Floats, width: float = 0.0) -> RowTerms:
        """All the outputs have one loss, and the curvatures are the diagonal of a row's Hessian."""
        losses, bend, slopes, curvatures = self._run(codes, margins, weights)
        return RowTerms(float(weights @ losses), 0.0, bend, slopes, curvatures)

    def _run(self, codes: Codes, margins: Floats, weights: Floats) -> tuple[Floats, float, Floats, Floats]:
        """Without weights, it gives no derivatives."""
        losses, odds = np.empty(len(codes)), np.zeros(self.outputs + WIDTH, np.float32)
        slopes, curvatures = np.empty((2, len(weights), self.outputs), margins.dtype)
        classes = self.output_of.take(codes) % self.outputs  # A label that no row learns from has none.
        bend = differentiate_softmax(
            frozen(margins), classes, frozen(weights), odds, losses, slopes, curvatures
        )
        return losses, bend, slopes, curvatures
