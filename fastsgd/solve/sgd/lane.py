"""One thread's share of a round: it takes a small state through its rows, a slice at a time."""

import threading
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.columnar import Columns
from fastsgd.core.rows import Rows, frozen
from fastsgd.features.scaling.scaling import RAW_LIMIT, Scaling
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.dispatch import loss_number
from fastsgd.solve.kernels.learn import learn, settle
from fastsgd.solve.kernels.slopes import in_order
from fastsgd.solve.kernels.whitened import learn_whitened
from fastsgd.solve.kernels.workspace import ColumnInput, DenseInput, Labels, SparseInput, WeightFactors
from fastsgd.solve.sgd.matrix import MatrixLearner
from fastsgd.solve.sgd.state import State
from fastsgd.solve.sgd.updater import Updater
from fastsgd.stream.cells import BadCell
from fastsgd.stream.feeds import BufferView

Order = NDArray[np.uint32]
# A kernel is called on this much at a time, which is short enough for Ctrl-C. Sparse rows take longer.
_SLICE_BYTES, _SPARSE_SLICE_BYTES, _COPIED_SLICE_BYTES = 32_000_000, 8_000_000, 1_000_000
_SLICE_UPDATES = 8192


def run_lane(
    updater: Updater,
    state: State,
    view: BufferView,
    order: Order,
    steps: NDArray[np.float64],
    stop: threading.Event,
) -> None:
    """Make an update for each of the `steps`, from these rows of the view. It gives up once `stop` is set."""
    rows, scaling, batch = view.rows, updater.scaling, updater.batch
    copies = len(scaling.dense_slots) > 0
    size = _COPIED_SLICE_BYTES if copies else _SPARSE_SLICE_BYTES if len(rows.indptr) else _SLICE_BYTES
    updates = int(np.clip(size * len(rows) / max(rows.nbytes * batch, 1), 1, _SLICE_UPDATES))
    slots = state.slots if len(state.slots) else np.arange(state.shape.sparse * len(scaling.own_slots[:1]))
    inverse = np.reciprocal(scaling.scales_at(slots)).astype(np.float32)
    learner = (VectorLearner if state.shape.outputs == 1 else MatrixLearner)(updater, state, rows.longest)
    for first in range(0, len(steps), updates):
        if stop.is_set():
            return
        picks = some = frozen(order[first * batch : (first + updates) * batch])
        if copies:
            rows = scaling.transform(view.rows.take(picks))
            some = frozen(np.arange(len(picks), dtype=np.uint32))
        sparse = SparseInput(rows.indptr, rows.indices, rows.values, inverse) if len(rows.indptr) else None
        far = np.zeros(len(some), bool)
        learner.learn(rows, _dense_input(rows, scaling), sparse, some, steps[first : first + updates], far)
        if far.any():
            _note_far(
                updater,
                state,
                replace(rows, indptr=rows.indptr[:0]).take(some[far]),
                view.numbers(picks[far]),
            )
    learner.settle()
    state.tally[[ws.ROWS, ws.PENDING_ROWS]] += len(order)


def _dense_input(rows: Rows, scaling: Scaling) -> DenseInput | ColumnInput | None:
    if not (width := len(scaling.scale)):
        return None
    in_place = isinstance(rows.dense, Columns)
    factors = np.zeros((2, ws.padded(width)), np.float64 if in_place else rows.dense.dtype)
    fill = np.zeros(factors.shape[1], np.float32)
    with np.errstate(all="ignore"):
        factors[:, :width] = scaling.centre, 1 / scaling.scale
        fill[:width] = (scaling.fill - scaling.centre) / scaling.scale
        if not in_place:
            return DenseInput(rows.dense, factors, fill)
        factors = np.vstack([factors, (factors[0].astype(np.float32) - factors[0]) * factors[1]])
    return ColumnInput(rows.dense.addresses, rows.dense.kinds, rows.dense.starts, factors, fill)


def _note_far(updater: Updater, state: State, rows: Rows, numbers: NDArray[np.int64]) -> None:
    """Add up how hard the far cells of these rows pull their weights to 0. Raise if no scale could hold one."""
    objective, scaling = updater.objective, updater.scaling
    distances = scaling.measure_distances(rows.dense)
    if (bad := np.isinf(rows.dense) | (distances > RAW_LIMIT) & (updater.limit == RAW_LIMIT)).any():
        row, column = np.argwhere(bad)[0]
        raise BadCell(int(numbers[row]), int(column), float(rows.dense[row, column]))
    row, column = np.nonzero(distances > updater.limit)
    values = rows.dense[row, column]
    pulls = np.minimum(distances[row, column], 1e100) * objective.weights(rows)[row]
    agrees = (values > scaling.centre[column]) == (objective.numbers[rows.codes[row]] == 1)
    # With many classes, a far cell is wrong for some weight of either sign.
    for side, wrong in enumerate([~agrees, agrees] if objective.outputs == 1 else [slice(None)] * 2):
        np.add.at(state.far[:, side, 0], column[wrong], pulls[wrong])
        columns = np.append(column[wrong], np.arange(len(state.far)))
        known = np.append(values[wrong], state.far[:, side, 1])
        ascending = np.argsort(np.abs(known), kind="stable")
        state.far[columns[ascending], side, 1] = known[ascending]


class VectorLearner:
    """Learns one output, in a kernel that makes many updates a call."""

    def __init__(self, updater: Updater, state: State, longest_row: int) -> None:
        objective, shape = updater.objective, state.shape
        self._updater, self._state = updater, state
        self._constants = ws.Constants(
            loss_number(objective.loss),
            updater.batch,
            objective.l1,
            objective.l2,
            objective.fit_intercept,
            shape.head,
            updater.limit,
        )
        # A gradient that is only being summed is the same under every rule.
        self._mixing, factors = None if len(state.pending) else updater.mixing, state.factors(updater)
        slots = factors[shape.slots]
        if self._mixing:
            state.table[shape.slots, 3] = slots
        else:
            state.table[:, 3] = 0
        self._factors = WeightFactors(
            frozen(factors[: shape.dense]), frozen(slots if (slots != 1).any() else slots[:0])
        )
        self._scratch = ws.allocate(shape, 0 if self._mixing else updater.batch, longest_row)
        self._signs = np.where(objective.numbers == objective.positives[0], np.float32(1), np.float32(-1))

    def learn(
        self,
        rows: Rows,
        dense: DenseInput | ColumnInput | None,
        sparse: SparseInput | None,
        order: Order,
        steps: NDArray[np.float64],
        far: NDArray[np.bool_],
    ) -> None:
        state, constants = self._state, self._constants
        labels = Labels(
            *in_order(rows.codes, rows.weights, order), self._signs, self._updater.objective.factors, far
        )
        work = sparse, labels, order, steps, state.table, state.tally
        matrix, columns = (None, dense) if isinstance(dense, ColumnInput) else (dense, None)
        if self._mixing:
            learn_whitened(
                constants, self._factors.dense, self._mixing, matrix, columns, *work, self._scratch
            )
        else:
            learn(
                self._updater.rule,
                constants,
                self._factors,
                matrix,
                *work,
                state.pending.reshape(-1),
                self._scratch,
            )

    def settle(self) -> None:
        """Make every slot pay the penalty that it owes."""
        state = self._state
        if state.shape.sparse and not self._mixing:
            settle(
                self._updater.rule, self._constants, self._factors, state.table, state.tally, self._scratch
            )
