"""One trial's weights while SGD learns them, the small copies that lanes work on, and how those are merged."""

import copy
import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.jit import bare_kernel
from fastsgd.core.rows import NO_FIELD, frozen
from fastsgd.core.simd.memory import prefetch
from fastsgd.core.simd.vector import WIDTH
from fastsgd.core.slot_index import Places, SlotIndex, Slots
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.workspace import Shape
from fastsgd.solve.optimizers.base import Cell, Optimizer, Tick
from fastsgd.solve.optimizers.whitened import damped_move
from fastsgd.solve.sgd.pooling import pool_slots
from fastsgd.solve.sgd.updater import Updater
from fastsgd.stream.feeds import BufferView

Floats = NDArray[np.float64]
CLOCKS = slice(ws.CLOCK, ws.L2_DUE + 1)
TOTALS = slice(ws.LOSS, ws.REFUSED + 1)
_AHEAD = 16
_STRIDE = 1 << 16  # weights at a time, where NumPy works on a table
_u = np.uint64  # An unsigned index spares Numba's test for a negative one.


@dataclass
class State:
    """A table laid out as `workspace` describes, which changes in place. The tally's totals run over the epoch.

    Hashed slots get their rows as they are met. Outside SGD, weights come *packed*: the dense ones, their
    indicators, the intercept and then the slots, without padding, and with a column for each output.
    """

    shape: Shape
    table: NDArray[np.float32]  # It may have rows to spare.
    tally: Floats
    pending: Floats  # the gradient so far of a batch that spans lanes or buffers; else it has no rows
    # For each dense column, of the far cells that a positive weight gets wrong and then of the others: their
    # summed distance in scales, and the farthest one's value.
    far: Floats
    slots: Slots  # of each sparse row; empty where rows bring their own indices
    fields: NDArray[np.uint16]  # likewise: whose penalty each slot pays
    index: SlotIndex | None = None  # of `slots`, which a lane's copy has no need of
    places: Places | None = None  # of a lane's slots in the state that it forked from, where that had them

    @classmethod
    def start(cls, rule: Optimizer, shape: Shape, slots: Slots | None) -> "State":
        """Begin with weights of 0. Coded rows have these `slots` so far."""
        table = np.empty((shape.size, shape.cell), np.float32)
        table[:] = _blank_row(rule, shape)
        index = None if slots is None else SlotIndex(slots)
        slots = np.empty(0, np.uint32) if index is None else index.slots
        arrays = np.zeros(ws.TALLY_SIZE), np.zeros((0, shape.outputs)), np.zeros((shape.dense, 2, 2))
        return cls(shape, table, *arrays, slots, np.full(len(slots), NO_FIELD), index)

    @property
    def cells(self) -> NDArray[np.float32]:
        """A view of the table as (rows, 3, outputs): each weight and its two numbers of state."""
        return _view_cells(self.table[: self.shape.size], self.shape.outputs)

    def take_cells(self, rows: NDArray[np.uint32]) -> NDArray[np.float32]:
        """Copy the cells of these rows. NumPy picks whole rows of the table several times as fast as their parts."""
        outputs = self.shape.outputs
        cells, stride = np.empty((len(rows), 3, outputs), np.float32), max(1, _STRIDE // outputs)
        for first in range(0, len(rows), stride):
            some = _view_cells(self.table.take(rows[first : first + stride], axis=0), outputs)
            for part in range(3):
                cells[first : first + stride, part] = some[:, part]
        return cells

    def branch(self) -> "State":
        """Copy the state, with totals of zero, for a reader that learns from several buffers."""
        state = copy.deepcopy(self)
        state.tally[TOTALS], state.far[:], state.pending = 0, 0, self.pending[:0]
        return state

    def __reduce__(self) -> tuple[Any, ...]:
        return State, tuple(vars(replace(self, table=self.table[: self.shape.size])).values())

    def fork(self, updater: Updater, view: BufferView, accumulates: bool) -> "State":
        """Copy the weights for a lane, with totals of zero. Coded rows get a table of just their dictionary's slots."""
        shape, slots, fields, places = self.shape, self.slots, self.fields, None
        if self.index is None:
            table = self.table[: shape.size].copy()
        else:
            slots, places = view.rows.slots, self.index.find(view.rows.slots)
            # Under the other rules, a weight pays its penalty while it is idle too.
            if updater.mixing is None:
                others = np.delete(np.arange(shape.sparse, dtype=np.int32), places[places >= 0])
                slots, places = np.append(slots, self.slots[others]), np.append(places, others)
            shape, fields = shape._replace(sparse=len(slots)), np.full(len(slots), NO_FIELD)
            table = np.empty((shape.size, shape.cell), np.float32)
            _take_rows(
                self.table, shape.head, places, _blank_row(updater.rule, shape), table, self.fields, fields
            )
            claim = updater.objective.penalty_factors.claim
            claim(fields, np.arange(len(view.rows.slots), dtype=np.int32), view.rows.fields)
            if view.shared is not None:
                claim(fields, view.shared[0].astype(np.int32), view.shared[1].astype(np.uint16))
        tally = np.zeros(ws.TALLY_SIZE)
        tally[CLOCKS] = self.tally[CLOCKS]
        pending = np.zeros((shape.size * accumulates, shape.outputs))
        return State(shape, table, tally, pending, np.zeros_like(self.far), slots, fields, None, places)

    def absorb(self, updater: Updater, lanes: Sequence["State"], most_slots: int, step: float) -> None:
        """Become the mean of these lanes, which forked from this state and are used up. `step` is their usual size.

        A lane that lacks a slot counts as having left it alone.
        """
        head, places = self.shape.head, [self._admit(updater, lane, most_slots) for lane in lanes]
        self.tally[TOTALS] += sum(lane.tally[TOTALS] for lane in lanes)
        for lane in lanes:
            self.far[..., 0] += lane.far[..., 0]
            np.copyto(self.far[..., 1], lane.far[..., 1], where=abs(lane.far[..., 1]) > abs(self.far[..., 1]))
        if len(lanes[0].pending):  # They have not moved: each has only summed its share of one batch.
            self.pending = np.pad(self.pending, ((0, self.shape.size - len(self.pending)), (0, 0)))
            for lane, own in zip(lanes, places, strict=True):
                self.pending[:head] += lane.pending[:head]
                self.pending[head + own[own >= 0]] += lane.pending[head : head + len(own)][own >= 0]
            return
        self.tally[CLOCKS] = np.mean([lane.tally[CLOCKS] for lane in lanes], axis=0)
        self.tally[ws.PEAK] = max(lane.tally[ws.PEAK] for lane in lanes)
        if len(lanes) > 1 and updater.probe:
            self.table[:head] = np.mean([lane.table[:head] for lane in lanes], axis=0)
            slots, copies = self.table[self.shape.slots], [lane.table[head:] for lane in lanes]
            self.table[self.shape.intercept, 0] -= pool_slots(
                updater, step, slots, self.index, copies, places
            )
            return
        if self.index is None:  # Each lane has every row, in its place.
            np.divide(
                functools.reduce(operator.iadd, [lane.table for lane in lanes]), len(lanes), out=self.table
            )
        else:
            for lane, own in zip(lanes, places, strict=True) if len(lanes) > 1 else ():
                _subtract_rows(self.table, head, own, lane.table)
            for lane, own in zip(lanes, places, strict=True):
                _put_rows(self.table, head, own, lane.table, 1 / len(lanes))
        # A mean erodes zeros; what a weight still owes restores them.
        if len(lanes) > 1 and updater.objective.l1:
            self._apply(updater, lambda cell, at, tick: updater.rule.idle(*cell, 0 * cell[0], tick))

    def _admit(self, updater: Updater, lane: "State", most: int) -> NDArray[np.int32]:
        """Find the place of each of a lane's slots. New ones get a row, for as long as there is room."""
        if self.index is None:
            return np.arange(self.shape.sparse, dtype=np.int32)
        places = self.index.find(lane.slots) if lane.places is None else lane.places
        unknown = np.flatnonzero(places < 0)
        new = lane.slots.take(unknown)
        if len(self.index) + len(new) <= most:
            places[unknown] = self.index.add(new)
        else:
            waiting, room = np.sort(new[self.index.find(new) < 0]), max(0, most - len(self.index))
            self.index.add(waiting[:room])
            places[unknown] = self.index.find(new)
            self.tally[ws.REFUSED] += len(waiting[room:])
        before, self.slots = self.shape, self.index.slots
        self.shape = before._replace(sparse=len(self.slots))
        if self.shape.size > len(self.table):  # Pages cost nothing until they are written.
            rows = before.head + min(4 * self.shape.sparse, most) + WIDTH
            table = np.empty((max(rows, self.shape.size), before.cell), np.float32)
            table[: before.size], self.table = self.table[: before.size], table
        self.table[before.head + before.sparse : self.shape.size] = _blank_row(updater.rule, before)
        self.fields = np.append(self.fields, np.full(self.shape.sparse - before.sparse, NO_FIELD))
        updater.objective.penalty_factors.claim(self.fields, places, lane.fields)
        return places

    def narrowed(self, before: "State") -> "State":
        """Keep the slots that have changed since `before`, which is all that `absorb` needs."""
        if self.index is None:
            return self
        head, old, changed = self.shape.head, before.shape.sparse, np.ones(self.shape.sparse, bool)
        if not len(self.pending):
            changed[:old] = (self.cells[head : head + old] != before.cells[head : head + old]).any(
                axis=(1, 2)
            )
        rows = np.append(np.arange(head), head + np.flatnonzero(changed))
        pending = self.pending[rows] if len(self.pending) else self.pending
        shape = self.shape._replace(sparse=len(rows) - head)
        return State(
            shape, self.table[rows], self.tally, pending, self.far, self.slots[changed], self.fields[changed]
        )

    def apply_pending(self, updater: Updater, step: float) -> None:
        """Make the one update of a batch whose gradient is complete."""
        objective, rows = updater.objective, max(1, int(self.tally[ws.PENDING_ROWS]))
        gap, moved = updater.rule.advance(step, rows, objective.l2), self._whitened_head(updater, step, rows)
        self.tally[CLOCKS] += gap * np.array([1, objective.l1, objective.l2])
        self._apply(
            updater,
            lambda cell, at, tick: updater.rule.update(*cell, self.pending[at], tick),
            step,
            rows,
            gap,
        )
        if moved is not None:
            self.cells[self.shape.mixed_rows] = moved
        self.tally[ws.PENDING_ROWS], self.pending = 0, self.pending[:0].copy()

    def _whitened_head(self, updater: Updater, step: float, rows: int) -> Floats | None:
        """The cells of the dense weights and the intercept after such an update."""
        if (mixing := updater.mixing) is None:
            return None
        at, diagonal = self.shape.mixed_rows, mixing.diagonal[:, None]
        weights, squares, travelled = self.cells[at].astype(np.float64).transpose(1, 0, 2)
        due = rows * updater.objective.l2 * self.factors(updater)[at, None]
        with np.errstate(all="ignore"):
            gradient = mixing.stretch((self.pending[at] + due * weights) * diagonal)
            curvature = (rows + mixing.width) * np.maximum(updater.objective.curvatures, updater.objective.l2)
            move, squares = damped_move(squares, travelled, gradient, step, mixing.least_share, curvature)
            travelled = travelled - move
            return np.stack([weights - mixing.stretch(move) * diagonal, squares, travelled], axis=1)

    def factors(self, updater: Updater) -> NDArray[np.float32]:
        """Give the penalty factor of each row of the table. The intercept's is 0."""
        shape, penalty = self.shape, updater.objective.penalty_factors
        factors = np.ones(shape.size, np.float32)
        factors[: shape.dense] = factors[shape.indicators] = penalty.dense
        factors[shape.intercept : shape.head] = 0
        factors[shape.slots] = penalty.for_slots(shape.sparse, self.fields if len(self.slots) else None)
        return factors

    def pack_factors(self, updater: Updater) -> NDArray[np.float32]:
        """Give those of the packed weights."""
        return self.shape.pack(self.factors(updater))

    def _apply(
        self,
        updater: Updater,
        change: Callable[[Cell, slice, Tick], Cell],
        step: float = 0,
        rows: int = 1,
        gap: float = 0,
    ) -> None:
        """Run a rule's formula over the whole table in NumPy: the dense weights, the intercept, the slots."""
        shape, cells, factors = self.shape, self.cells, self.factors(updater)[:, None]
        (clock, l1_due, l2_due), stride = self.tally[CLOCKS], max(1, _STRIDE // shape.outputs)
        for start, stop, ratio, penalty in (
            (0, shape.intercept, 1.0, 1.0),
            (shape.intercept, shape.head, 1.0, 0.0),
            (shape.head, shape.size, updater.rule.sparse_ratio, 1.0),
        ):
            dues = updater.objective.l2 * penalty, l1_due * ratio * penalty, l2_due * ratio * penalty
            for first in range(start, stop, stride):
                at = slice(first, min(stop, first + stride))
                tick = Tick(step * ratio, rows, gap * ratio, clock * ratio, *dues, factors[at])
                with np.errstate(all="ignore"):
                    weight, a, b = cells[at].astype(np.float64).transpose(1, 0, 2)
                    cells[at] = np.stack(change((weight, a, b), at, tick), axis=1)

    def read_weights(self, rule: Optimizer, curvatures: Floats | float = np.inf) -> Floats:
        """Give the packed weights. `curvatures` are the summed loss's along each dense column, but for far cells.

        SGD passes over far cells. Where those that a weight gets wrong pull harder than all the other rows, the
        optimum has a weight near 0, and so has this.
        """
        with np.errstate(all="ignore"):
            weights = self.shape.pack(rule.result(*self.cells.transpose(1, 0, 2)), np.float64)
        dense = weights[: self.shape.dense]
        pulls = self.far[:, :, :1] / np.reshape(curvatures, (-1, 1, 1))
        dense[(np.where(dense > 0, pulls[:, 0], pulls[:, 1]) > np.abs(dense)).any(axis=1)] = 0
        return weights

    def place_weights(self, updater: Updater, weights: Floats) -> None:
        """Take these packed weights. The rule keeps its accumulators."""
        padded = np.zeros((self.shape.size, self.shape.outputs), np.float32)
        self.shape.unpack(weights, padded)
        self._apply(updater, lambda cell, at, tick: updater.rule.place(padded[at], cell[1], cell[2], tick))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Give the state as a checkpoint holds it."""
        pending = self.shape.pack(self.pending) if len(self.pending) else self.pending
        return {
            **{name: getattr(self, name) for name in ("slots", "fields", "far")},
            "state": self.shape.pack(self.cells),
            "clocks": self.tally[CLOCKS],
            "totals": self.tally[TOTALS],
            "pending": pending,
        }

    @classmethod
    def from_arrays(cls, rule: Optimizer, like: "State", arrays: Mapping[str, NDArray[Any]]) -> "State":
        """Reverse `to_arrays`, for a run that began with a state `like` this one. Its slots stay, as solvers need."""
        saved = arrays["slots"].astype(np.uint32)
        lacking = np.flatnonzero(SlotIndex(saved).find(like.slots) < 0)
        slots = None if like.index is None else np.append(saved, like.slots[lacking])
        shape = like.shape if slots is None else like.shape._replace(sparse=len(slots))
        state, fields = cls.start(rule, shape, slots), np.append(arrays["fields"], like.fields[lacking])
        if len(arrays["state"]) + len(lacking) != shape.packed or len(state.slots) != len(fields):
            raise ValueError("the optimizer's state is not that of the features")
        shape = shape._replace(sparse=shape.sparse - len(lacking))
        shape.unpack(arrays["state"], state.cells)
        state.fields[:], state.far[:] = fields, arrays["far"]
        state.tally[CLOCKS], state.tally[TOTALS] = arrays["clocks"], arrays["totals"]
        if len(arrays["pending"]):
            state.pending = np.zeros((state.shape.size, shape.outputs))
            shape.unpack(arrays["pending"], state.pending)
        return state


def _view_cells(table: NDArray[np.float32], outputs: int) -> NDArray[np.float32]:
    return table[:, :3, None] if outputs == 1 else table.reshape(len(table), 3, -1)[:, :, :outputs]


def _blank_row(rule: Optimizer, shape: Shape) -> NDArray[np.float32]:
    cell = np.array(rule.start(0.0), np.float32)
    return frozen(np.append(cell, np.float32(0)) if shape.outputs == 1 else cell.repeat(shape.cell // 3))


@bare_kernel
def _take_rows(
    table: NDArray[np.float32],
    head: int,
    places: NDArray[np.int32],
    blank: NDArray[np.float32],
    small: NDArray[np.float32],
    fields: NDArray[np.uint16],
    small_fields: NDArray[np.uint16],
) -> None:
    for row in range(head):
        for at in range(len(blank)):
            small[row, at] = table[row, at]
    for entry in range(len(small) - head):
        place = np.int64(places[_u(entry)]) if entry < len(places) else -1
        if entry + _AHEAD < len(places):
            prefetch(table, (head + places[_u(entry + _AHEAD)]) * len(blank))
        if place >= 0:
            small_fields[_u(entry)] = fields[_u(place)]
        for at in range(len(blank)):
            small[_u(head + entry), _u(at)] = table[_u(head + place), _u(at)] if place >= 0 else blank[_u(at)]


@bare_kernel
def _subtract_rows(
    table: NDArray[np.float32], head: int, places: NDArray[np.int32], small: NDArray[np.float32]
) -> None:
    for row in range(head + len(places)):
        if row + _AHEAD < len(places):
            prefetch(table, (head + max(places[_u(row + _AHEAD)], 0)) * table.shape[1])
        source = row if row < head else head + max(places[_u(row - head)], 0)
        for at in range(_u(table.shape[1])):
            small[row, at] -= table[_u(source), at]


@bare_kernel
def _put_rows(
    table: NDArray[np.float32], head: int, places: NDArray[np.int32], small: NDArray[np.float32], share: float
) -> None:
    """Add this share of the small table's rows to their places; or, if it is 1, put them there."""
    for row in range(head + len(places)):
        if row < head or places[_u(row - head)] >= 0:
            target = _u(row if row < head else head + places[_u(row - head)])
            for at in range(_u(table.shape[1])):
                table[target, at] = small[row, at] * np.float32(share) + (
                    table[target, at] if share < 1 else 0
                )
