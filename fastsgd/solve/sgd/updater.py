"""All that stays fixed while one trial's weights are learned: the rule, its step, and its whitening."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.features.scaling.scaling import Scaling
from fastsgd.solve.kernels.workspace import Mixing
from fastsgd.solve.objective import Objective
from fastsgd.solve.optimizers import OPTIMIZERS
from fastsgd.solve.optimizers.base import Optimizer
from fastsgd.solve.optimizers.whitened import least_share, sparse_ratio
from fastsgd.solve.schedules import SCHEDULES
from fastsgd.solve.sgd.whitening import Whitening

_MEASURED_ROWS = 1024
_BESIDE_NEWTON = 0.5  # of AdaGrad's step, which then only has correlated slots to sort out


class Probe(NamedTuple):
    """The non-zeros of a few rows, which show what slots do to margins when they move together."""

    rows: NDArray[np.int64]
    slots: NDArray[np.uint32]
    values: NDArray[np.float64]  # scaled
    size: int  # in rows


@dataclass(frozen=True)
class Updater:
    objective: Objective
    scaling: Scaling
    optimizer: str
    step: float  # the first
    schedule: str
    batch: int
    limit: float  # of a scaled value, beyond which it is far
    boost: float = 1.0  # on the rule's step for sparse weights
    mixing: Mixing | None = None  # of `whitened`
    probe: Probe | None = None  # where its slots take Newton's steps

    @property
    def rule(self) -> Optimizer:
        rule: Any = OPTIMIZERS[self.optimizer]
        return cast(Optimizer, rule._replace(sparse_ratio=rule.sparse_ratio * self.boost))

    def steps(self, updates: NDArray[np.float64], total: float) -> NDArray[np.float64]:
        """Give the step size after each of these numbers of updates, of the run's `total`."""
        return SCHEDULES[self.schedule](self.step, updates, total, self.objective.l1 + self.objective.l2)


def with_mixing(
    updater: Updater, whitening: Whitening, sample: Rows, rows: float, words: NDArray[np.bool_], newton: float
) -> Updater:
    """Prepare a whitening for the kernels. `rows` is what the penalty was set for; `words` marks the fields of text.

    Slots take less of Newton's step than `newton` where a row's together would overshoot its error.
    """
    objective, scaling, probe = updater.objective, updater.scaling, None
    curvature, prior = float(objective.curvatures.mean()), min(objective.l2 * rows, 1e12)
    # The penalty adds to the loss's curvature in every direction, so it counts as variance.
    diagonal, directions, gains = whitening.pad(scaling, min(objective.l2 / curvature, 1.0))
    width, variance, unit = len(scaling.scale) + 1, 0.0, 1.0
    if len(sample.indices):
        some = scaling.transform(sample.take(np.arange(0, len(sample), -(-len(sample) // _MEASURED_ROWS))))
        slots, owners = some.slots_of(some.indices), np.repeat(np.arange(len(some)), np.diff(some.indptr))
        values = (some.values if len(some.values) else np.ones(len(slots))) / scaling.scales_at(slots)
        squares, probe = np.square(values), Probe(owners, slots, values, len(some))
        fields = some.fields.take(some.indices) if len(some.slots) else None
        if fields is not None and words[fields].any():
            unit = float(squares[words[fields]].mean())
        factors = objective.penalty_factors.for_slots(some.indices, fields)
        variance = float(np.sum(squares / (unit + prior * factors))) / len(some)
    least, ratio = (
        least_share(width, objective.outputs, whitening.is_complete),
        sparse_ratio(curvature, variance),
    )
    newton *= bool(len(sample.indices)) / max(1.0, 2 * curvature * variance)
    if newton:
        ratio *= _BESIDE_NEWTON
    curvature = max(curvature, objective.l2)
    mixing = Mixing(diagonal, directions, gains, width, least, curvature, ratio, prior, unit, newton)
    return replace(updater, mixing=mixing, probe=probe if newton else None)
