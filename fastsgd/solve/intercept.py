"""Setting the intercept of a continued model, where the quadratic of its memory cannot.

The quadratic keeps the earlier rows' mean margin. But as their weights spread, a rare label's mean probability rises.
It also takes slots for independent, so a column's first levels would for ever be what a new level is scored as.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import LogLoss
from fastsgd.core.rows import NO_FIELD
from fastsgd.features.spec import Features
from fastsgd.solve.memory import Memory
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.sgd.state import State

_FEWEST_ROWS, _MOST_ROWS, _MOST_VALUES = 20, 1000, 100_000  # that are looked at
_NEARLY_ALL = 0.99  # of those rows. The others may have a slot that two columns share.
_LEEWAY = 0.1  # of the intercept's curvature, by which that of a one-hot field may differ
_STEPS = 8  # of Newton's method


class InterceptRule(NamedTuple):
    memory: Memory
    skews: Floats  # by output: how fast the curvature grows with the intercept, as a share of itself
    one_hot: NDArray[np.int64]  # the fields that give each row a single 1
    has_l1: bool

    @classmethod
    def of(
        cls, memory: Memory, sample: Sample, objective: Objective, features: Features, state: State
    ) -> "InterceptRule":
        """Measure it on the new rows."""
        one_hot = _find_one_hot(sample, features, state)
        # Such features do not record whether the earlier rows had lists, and a few rows may have 1s by chance.
        if features.namespaces or features.rules < 3 or len(sample.rows) < _FEWEST_ROWS:
            one_hot = one_hot[np.abs(_sum_shares(memory, state, len(features.fields))[one_hot] - 1) < _LEEWAY]
        return cls(memory, _measure_skews(sample, objective, memory.point, state), one_hot, objective.l1 > 0)

    def apply(self, weights: Floats, moved: NDArray[np.int64], state: State, share: float) -> None:
        """Change packed weights in place, of which passes have `moved` some. The earlier rows are a `share` of all."""
        intercept, dense = 2 * state.shape.dense, 1 + state.shape.dense
        weights[intercept] -= share * self.skews * self._measure_spread(weights, moved, dense) / 2
        for field in self.one_hot:  # No known level's margin changes, and the penalty falls to its least.
            levels = intercept + 1 + np.flatnonzero(state.fields == field)
            middle = (np.median if self.has_l1 else np.mean)(weights[levels], axis=0)
            weights[levels] -= middle
            weights[intercept] += middle

    def _measure_spread(self, weights: Floats, moved: NDArray[np.int64], dense: int) -> Floats:
        """Find by output the variance of the moves of the earlier rows' margins. The `dense` coordinates come first."""
        moved = moved[moved < len(self.memory.point)]
        moves, diagonal = weights[moved] - self.memory.point[moved], self.memory.hessian.diagonal[moved]
        moves[0], total = 0, diagonal[0] + 1e-30
        diagonal[dense:] *= (1 - diagonal[dense:] / total).clip(0)  # What all rows have spreads nothing.
        bends = self.memory.hessian._replace(diagonal=diagonal).times(moves, np.arange(dense)) / total
        return np.asarray(np.einsum("jk,jk->k", moves, bends) - np.square(bends[0]))


def score_earlier(sample: Sample, point: Floats, state: State) -> Floats:
    """Give the sample's margins under an earlier model's packed weights, which lack its new slots."""
    rows = sample.coordinates.find_rows(state.index)
    return sample.measure_margins(point.take(rows, axis=0, mode="clip") * (rows < len(point))[:, None])


def fit_shift(
    objective: Objective, codes: NDArray[np.uint16], margins: Floats, weights: Floats, precision: float
) -> Floats:
    """Find by output what to add to these rows' margins for their least loss, under a prior of that precision."""
    shift = np.zeros(objective.outputs)
    for _ in range(_STEPS):
        *_, errors, curvatures = objective.differentiate(codes, margins + shift, weights)
        shift -= np.clip(
            (errors.sum(axis=0) + precision * shift) / (curvatures.sum(axis=0) + precision), -2, 2
        )
    return shift


def _thin(sample: Sample, outputs: int) -> Sample:
    rows = len(sample.rows)
    step = max(rows / _MOST_ROWS, (rows + len(sample.rows.indices)) * outputs / _MOST_VALUES)
    return sample.narrowed(np.arange(0, rows, math.ceil(step)))


def _measure_skews(sample: Sample, objective: Objective, point: Floats, state: State) -> Floats:
    if objective.loss is not LogLoss:
        return np.zeros(objective.outputs)
    sample = _thin(sample, objective.outputs)
    codes, margins = sample.rows.codes, score_earlier(sample, point, state)
    *_, errors, curvatures = objective.differentiate(codes, margins, np.ones(len(codes)))
    chances = errors + (objective.output_of[codes, None] == np.arange(objective.outputs))
    return np.asarray((curvatures * (1 - 2 * chances)).sum(axis=0) / (curvatures.sum(axis=0) + 1e-30))


def _sum_shares(memory: Memory, state: State, fields: int) -> Floats:
    """Sum by field the remembered curvature, as a share of the intercept's."""
    curvatures = memory.hessian.diagonal[2 * state.shape.dense :].sum(axis=1)
    return np.asarray(
        np.bincount(state.fields[: len(curvatures) - 1], curvatures[1:], fields) / (curvatures[0] + 1e-30)
    )


def _find_one_hot(sample: Sample, features: Features, state: State) -> NDArray[np.int64]:
    """Find such fields among the hashed ones. The slots of an earlier release do not tell theirs, and then none is."""
    count = len(features.fields) - len(features.effects)
    if not count or NO_FIELD in state.fields[state.slots < features.hashed_slots]:
        return np.empty(0, np.int64)
    rows = len((sample := _thin(sample, 1)).rows)
    lengths, indices = sample.list_slots()
    places = sample.coordinates.find_rows(state.index)[indices] - 2 * state.shape.dense - 1
    fields = np.where(places < 0, count, state.fields[places.clip(0)].clip(max=count))
    sums = np.zeros((rows, count + 1))
    values = np.concatenate([tile.values for tile in sample.tiles()])
    np.add.at(sums, (np.repeat(np.arange(rows), lengths), fields), values)
    is_one_hot = (sums[:, :count] == 1).mean(axis=0) >= _NEARLY_ALL
    for field, names in enumerate(features.sources):
        is_one_hot[field] &= {*features.text, *features.lists}.isdisjoint(names)
    return np.flatnonzero(is_one_hot)
