"""One weight vector being learned: what stays fixed, the state that changes, and the merge of states."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import frozen
from fastsgd.core.simd.vector import WIDTH, Vec
from fastsgd.features.scaling.dense import Scaling
from fastsgd.model.linear import Linear
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.workspace import Constants, Mixing, Shape, WeightFactors
from fastsgd.solve.optimizers import OPTIMIZERS, whitens
from fastsgd.solve.optimizers.base import Cell, Optimizer, Tick
from fastsgd.solve.optimizers.whitened import damped_move
from fastsgd.solve.penalty import PenaltyFactors, SlotFactors
from fastsgd.solve.schedules import SCHEDULES
from fastsgd.solve.sgd.mixing import mixing_of
from fastsgd.solve.sgd.whitening import Whitening

CLOCKS = slice(ws.CLOCK, ws.L2_DUE + 1)
TOTALS = slice(ws.LOSS, ws.PENDING_ROWS + 1)
_STRIDE = 1 << 16  # weights at a time, where NumPy works on a table


@dataclass(frozen=True)
class Updater:
    optimizer: str
    constants: Constants
    step: float
    schedule: str
    signs: NDArray[np.float32]  # for each label code
    factors: NDArray[np.float64]
    penalty: PenaltyFactors
    curvature: float  # of a row's loss, for the best constant
    rows: float  # that the penalty was set for
    coupled: int = 1  # how many adjacent updaters share one loss: under softmax, one for each class

    @property
    def rule(self) -> Optimizer:
        return OPTIMIZERS[self.optimizer]

    @property
    def whitens(self) -> bool:
        return whitens(self.optimizer, self.constants.l1)

    def mixing(self, state: "State", scaling: Scaling) -> Mixing:
        assert state.whitening is not None
        return mixing_of(
            state.whitening, scaling, self.constants.l2, self.curvature, self.rows, state.sparse_ratio
        )

    def weight_factors(self, state: "State") -> WeightFactors:
        return WeightFactors(frozen(self.penalty.dense.astype(np.float32)), frozen(state.slot_factors))

    def steps(self, updates: NDArray[np.float64], total: float) -> NDArray[np.float64]:
        return SCHEDULES[self.schedule](self.step, updates, total, self.constants.l1 + self.constants.l2)


@dataclass(frozen=True)
class State:
    """Plain arrays, laid out as `workspace` describes. The tally's totals run over the epoch."""

    table: NDArray[np.float32]
    tally: NDArray[np.float64]
    pending: NDArray[np.float64]  # the gradient so far of a batch that spans lanes or buffers; else empty
    # Shared by a trial's outputs and lanes, so never changed in place.
    slot_factors: SlotFactors = field(default_factory=lambda: np.empty(0, np.float32))
    whitening: Whitening | None = None
    sparse_ratio: float = 1.0  # of `whitened`

    @classmethod
    def start(cls, rule: Optimizer, shape: Shape, intercept: float) -> "State":
        table = np.empty((shape.size, 4), np.float32)
        table.view(np.complex128)[:] = np.array([*rule.start(0.0), 0], np.float32).view(
            np.complex128
        )  # 16 bytes at a time
        table[shape.intercept, :3] = rule.start(intercept)
        return cls(table, np.zeros(ws.TALLY_SIZE), np.zeros(0))

    def fork(self, accumulates: bool) -> "State":
        """A copy for one lane to change, with its totals at zero."""
        tally = np.zeros(ws.TALLY_SIZE)
        tally[CLOCKS] = self.tally[CLOCKS]
        pending = np.zeros(len(self.table) if accumulates else 0)
        return replace(self, table=self.table.copy(), tally=tally, pending=pending)

    def with_totals_cleared(self) -> "State":
        tally = self.tally.copy()
        tally[TOTALS] = 0
        return replace(self, tally=tally)


Job = tuple[Updater, State, NDArray[np.float64]]  # with the step size of each update


class Merge:
    """The mean of the lanes that forked from `base`, summed in the order they are added. It uses up the first."""

    def __init__(self, updater: Updater, base: State) -> None:
        self._learner, self._base, self._lanes = updater, base, 0

    def add(self, lane: State) -> None:
        self._lanes += 1
        if self._lanes == 1:
            self._sum = lane
            return
        # A lane with a pending gradient has not moved: it has only summed its share of one batch.
        summing = len(lane.pending) > 0
        total, more = (self._sum.pending, lane.pending) if summing else (self._sum.table, lane.table)
        with np.errstate(all="ignore"):
            np.add(total, more, out=total)
        if lane.slot_factors is not self._sum.slot_factors:
            self._sum = replace(self._sum, slot_factors=np.minimum(self._sum.slot_factors, lane.slot_factors))
        self._sum.tally[TOTALS] += lane.tally[TOTALS]
        self._sum.tally[CLOCKS] += 0 if summing else lane.tally[CLOCKS]

    def result(self) -> State:
        merged, updater = self._sum, self._learner
        merged.tally[TOTALS] += self._base.tally[TOTALS]
        if len(self._base.pending):
            np.add(merged.pending, self._base.pending, out=merged.pending)
        if self._lanes > 1 and not len(merged.pending):
            np.divide(merged.table, self._lanes, out=merged.table)
            merged.tally[CLOCKS] /= self._lanes
            if updater.constants.l1:  # A mean erodes zeros; what the weight still owes restores them.
                _apply(
                    updater,
                    merged,
                    0.0,
                    1,
                    0.0,
                    lambda cell, at, tick: updater.rule.idle(*cell, 0 * cell[0], tick),
                )
        return merged


def apply_pending(updater: Updater, state: State, step: float, scaling: Scaling) -> State:
    """Make the one update of a batch whose gradient is complete. It uses up `state`."""
    constants, rows = updater.constants, max(1, int(state.tally[ws.PENDING_ROWS]))
    state.tally[ws.PENDING_ROWS] = 0
    gap = updater.rule.advance(step, rows, constants.l2)
    head = _whitened_head(updater, state, step, rows, scaling) if updater.whitens else None
    state.tally[CLOCKS] += gap * np.array([1, constants.l1, constants.l2])
    _apply(
        updater,
        state,
        step,
        rows,
        gap,
        lambda cell, at, tick: updater.rule.update(*cell, state.pending[at], tick),
    )
    if head is not None:
        state.table[head[0], :3] = head[1]
    return replace(state, pending=np.zeros(0))


def _whitened_head(
    updater: Updater, state: State, step: float, rows: int, scaling: Scaling
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The table rows of the dense weights and the intercept, and their three numbers after the update."""
    mixing, head = updater.mixing(state, scaling), updater.constants.head
    at = np.append(np.arange(len(mixing.diagonal) - WIDTH), np.arange(head - WIDTH, head))
    weights, squares, travelled = state.table[at, :3].T.astype(np.float64)
    due = rows * updater.constants.l2 * table_factors(updater, state)[at] * (at < head - WIDTH)

    def mixed(vector: NDArray[np.float64]) -> NDArray[np.float64]:
        return vector + (mixing.directions @ vector * mixing.gains) @ mixing.directions

    with np.errstate(all="ignore"):
        gradient = mixed((state.pending[at] + due * weights) * mixing.diagonal)
        curvature = (rows + mixing.width) * mixing.curvature
        move, squares = damped_move(squares, travelled, gradient, step, mixing.least_share, curvature)
        return at, np.column_stack([weights - mixed(move) * mixing.diagonal, squares, travelled - move])


def table_factors(updater: Updater, state: State) -> NDArray[np.float32]:
    """The penalty factor of each row of the table."""
    head, dense = updater.constants.head, updater.penalty.dense
    factors = np.ones(len(state.table), np.float32)
    factors[: head - WIDTH].reshape(2, -1)[:, : len(dense)] = dense
    factors[head : head + len(state.slot_factors)] = state.slot_factors
    return factors


def _apply(
    updater: Updater,
    state: State,
    step: float,
    rows: int,
    gap: float,
    change: Callable[[Cell, slice, Tick], Cell],
    sparse: bool = True,
) -> None:
    """Run a rule's formula over a whole table in NumPy: the dense weights, the intercept, the sparse slots."""
    head, (clock, l1_due, l2_due) = updater.constants.head, state.tally[CLOCKS]
    intercept, factors = head - WIDTH, table_factors(updater, state)
    for start, stop, ratio, penalty in (
        (0, intercept, 1.0, 1.0),
        (intercept, head, 1.0, 0.0),
        (head, len(state.table) if sparse else head, updater.rule.sparse_ratio, 1.0),
    ):
        due = ratio * penalty
        tick = Tick(
            step * ratio,
            rows,
            gap * ratio,
            clock * ratio,
            updater.constants.l2 * penalty,
            l1_due * due,
            l2_due * due,
        )
        for first in range(start, stop, _STRIDE):
            at = slice(first, min(stop, first + _STRIDE))
            with np.errstate(all="ignore"):
                weight, a, b = state.table[at, :3].T.astype(np.float64)
                state.table[at, :3] = np.transpose(
                    change((weight, a, b), at, tick._replace(factor=factors[at]))
                )


def to_linear(
    rule: Optimizer, shape: Shape, scaling: Scaling, states: Sequence[State], shift: float
) -> Linear:
    """The weights in raw units. `shift` is added to the intercept."""

    def weights(at: slice) -> NDArray[np.float64]:
        found: list[Vec] = [rule.result(*state.table[at, :3].T) for state in states]
        return np.array(found, np.float64)

    with np.errstate(all="ignore"):
        sparse = weights(slice(shape.head, shape.head + shape.sparse))
        sparse /= scaling.sparse_scale
        numeric = weights(slice(shape.dense)) / scaling.scale
    offset = weights(slice(shape.intercept, shape.intercept + 1))[:, 0] + shift
    offset -= scaling.sparse_offset(sparse)
    return Linear(
        scaling.centre,
        scaling.fill,
        numeric,
        weights(shape.indicators),
        sparse,
        offset,
        np.arange(shape.sparse, dtype=np.uint32),
    )


def placed(
    updater: Updater, state: State, shape: Shape, scaling: Scaling, linear: Linear, output: int, shift: float
) -> State:
    """The reverse of `to_linear`, for one output. The rule keeps its accumulators."""
    weights, sparse = np.zeros(shape.size), linear.sparse[output : output + 1]
    weights[: shape.dense] = linear.numeric[output] * scaling.scale
    weights[shape.indicators] = linear.indicator[output]
    weights[shape.intercept] = linear.offset[output] - shift + np.sum(scaling.sparse_offset(sparse))
    weights[shape.head : shape.head + shape.sparse] = sparse[0] * scaling.sparse_scale
    return with_weights(updater, state, weights)


def rescaled(
    updater: Updater, state: State, old: Scaling, new: Scaling, dropped: NDArray[np.bool_] | bool = False
) -> State:
    """The state that gives every row the same margin under the `new` dense scaling, less the `dropped` columns'."""
    if all(np.array_equal(getattr(old, name), getattr(new, name)) for name in ("fill", "centre", "scale")):
        return state
    shape = Shape(len(old.scale), 0)
    weights = np.array(updater.rule.result(*state.table[: shape.head, :3].T), np.float64)
    raw = np.where(dropped, 0, weights[: shape.dense]) / old.scale
    weights[: shape.dense] = raw * new.scale
    weights[shape.indicators] += raw * (old.fill - new.fill)
    weights[shape.intercept] += raw @ (new.centre - old.centre)
    pending = state.pending.copy()
    if len(pending):  # A gradient in the making changes the other way.
        pending[: shape.dense] *= old.scale
        pending[: shape.dense] += (new.fill - old.fill) * pending[shape.indicators]
        pending[: shape.dense] += (old.centre - new.centre) * pending[shape.intercept]
        pending[: shape.dense] /= new.scale
    whitening = state.whitening and state.whitening.without(new.scale != old.scale)
    return with_weights(updater, replace(state, pending=pending, whitening=whitening), weights)


def with_weights(updater: Updater, state: State, weights: NDArray[np.float64]) -> State:
    """`weights` are for the whole table, or for its head."""
    moved = replace(state, table=state.table.copy())

    def place(cell: Cell, at: slice, tick: Tick) -> Cell:
        return updater.rule.place(weights[at], cell[1], cell[2], tick)

    _apply(updater, moved, 0.0, 1, 0.0, place, sparse=len(weights) > updater.constants.head)
    return moved


def _segments(shape: Shape) -> list[tuple[slice, slice]]:
    """Each kind of weight's place in a table, and among the weights without padding."""
    dense = shape.dense
    return [
        (slice(dense), slice(dense)),
        (shape.indicators, slice(dense, 2 * dense)),
        (slice(shape.intercept, shape.intercept + 1), slice(2 * dense, 2 * dense + 1)),
        (slice(shape.head, shape.head + shape.sparse), slice(2 * dense + 1, 2 * dense + 1 + shape.sparse)),
    ]


def pack(shape: Shape, values: NDArray[np.floating]) -> NDArray[np.floating]:
    """The rows of a table, or of a gradient, without the kernel's padding: as files hold them."""
    return np.concatenate([values[padded] for padded, _ in _segments(shape)])


def unpack(shape: Shape, packed: NDArray[np.floating], into: NDArray[np.floating]) -> None:
    """The reverse of `pack`. `packed` may have fewer sparse slots than `shape`."""
    for padded, plain in _segments(shape):
        into[padded][: len(packed[plain])] = packed[plain]
