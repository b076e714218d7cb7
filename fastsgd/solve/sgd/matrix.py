"""Learning many outputs as one matrix of weights: each batch is two BLAS products, with kernels between them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.solve.kernels import classes as kernels
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.dispatch import loss_number
from fastsgd.solve.kernels.workspace import SparseInput
from fastsgd.solve.sgd.state import CLOCKS, State
from fastsgd.solve.sgd.updater import Updater

Order = NDArray[np.uint32]
_TILE_VALUES, _TILE_ROWS = 1 << 20, (64, 512)  # A batch is any number of tiles.
_NONE, _NO_NUMBERS = np.empty(0, np.float32), np.empty(0)


class MatrixLearner:
    """Makes the updates of `VectorLearner`, for every class at once."""

    def __init__(self, updater: Updater, state: State, longest_row: int) -> None:
        shape, objective, width = state.shape, updater.objective, state.shape.cell // 3
        self._updater, self._state, self._factors = updater, state, state.factors(updater)
        self._mixing = None if len(state.pending) else updater.mixing
        self._loss = kernels.SOFTMAX if objective.coupled else loss_number(objective.loss)
        rows = min(updater.batch, int(np.clip(_TILE_VALUES // (width + shape.intercept), *_TILE_ROWS)))
        # Rows that lie a power of two apart would compete for the same lines of the cache.
        self._tile, self._margins = ws.aligned(rows, shape.intercept + 16), ws.aligned(rows, width)
        self._gradient = np.zeros((shape.head if self._mixing else shape.size, width), np.float32)
        # Until an indicator is set its weight stays at 0, and the products can leave it out.
        self._columns = shape.intercept if state.cells[shape.indicators, ::2].any() else shape.intercept // 2
        if self._mixing:
            self._rows = shape.mixed_rows.astype(np.uint32)
            self._mixed, self._curvatures = ws.aligned(len(self._rows), width), np.ones(width, np.float32)
            self._curvatures[: shape.outputs] = np.maximum(objective.curvatures, objective.l2)
        else:
            self._rows, self._listed = np.arange(shape.size, dtype=np.uint32), shape.head
            self._gaps, self._marks = np.zeros((2, shape.size), np.float32)

    def learn(
        self,
        rows: Rows,
        dense: Any,
        sparse: SparseInput | None,
        order: Order,
        steps: Any,
        far: NDArray[np.bool_],
    ) -> None:
        objective, batch, tally = self._updater.objective, self._updater.batch, self._state.tally
        codes = rows.codes.take(order)
        classes, weights = objective.numbers.take(codes), objective.factors.take(codes)
        if len(rows.weights):
            weights *= rows.weights.take(order)
        tally[ws.MASS] += weights.sum()
        sparse = sparse or SparseInput(rows.indptr, rows.indices, rows.values, _NONE)
        with np.errstate(all="ignore"):
            for start, step in zip(range(0, len(order), batch), steps.tolist(), strict=True):
                stop = min(start + batch, len(order))
                for first in range(start, stop, len(self._tile)):
                    at = slice(first, min(stop, first + len(self._tile)))
                    self._add_tile(
                        dense, sparse, order[at], classes[at], weights[at], far[at], step, first - start
                    )
                if not objective.fit_intercept:
                    self._gradient[self._state.shape.intercept] = 0
                (self._update_whitened if self._mixing else self._update)(step, stop - start)

    def _add_tile(
        self,
        dense: Any,
        sparse: SparseInput,
        order: Order,
        classes: Any,
        weights: Any,
        far: Any,
        step: float,
        before: int,
    ) -> None:
        """Add the gradient of these rows, which follow `before` others of their batch."""
        state, mixing, shape = self._state, self._mixing, self._state.shape
        tile, margins, missing = self._tile[: len(order)], self._margins[: len(order)], 0
        if dense is not None and (
            missing := kernels.fill_tile(
                dense.matrix, dense.scaling, dense.fill, self._updater.limit, order, tile, far
            )
        ):
            state.tally[ws.MISSING] += missing
            self._columns = shape.intercept
        tile = tile[:, : self._columns]
        np.matmul(tile, state.table[: self._columns, : margins.shape[1]], out=margins)
        whitened = _NO_NUMBERS
        if shape.sparse and mixing:
            l2, now = self._updater.objective.l2, state.tally[ws.CLOCK] + before
            whitened = np.array([step * mixing.sparse_ratio, l2, mixing.prior, mixing.unit, now])
        elif shape.sparse:
            known, now = self._listed, state.tally[ws.ROUND_CLOCK]
            lists = self._marks, self._rows, self._gaps
            self._listed = kernels.list_slots(
                sparse.indptr, sparse.indices, order, shape.head, *lists, known, now
            )
            self._pay(slice(known, self._listed))
        state.tally[ws.LOSS] += kernels.learn_rows(
            *(self._loss, shape.outputs, shape.head, classes, weights, *sparse, order),
            *(self._factors, whitened, state.table, margins, self._gradient),
        )
        if before:
            self._gradient[: self._columns] += tile.T @ margins
        else:
            np.matmul(tile.T, margins, out=self._gradient[: self._columns])
        if missing:
            tile[:, shape.indicators] = 0

    def _update_whitened(self, step: float, rows: int) -> None:
        """Only kernels touch the arrays: each call of NumPy's would make the lanes queue for Python's lock."""
        state, mixing, shape = self._state, self._mixing, self._state.shape
        assert mixing is not None
        dues = self._factors, rows * self._updater.objective.l2
        kernels.penalise(state.table, self._gradient, self._rows, *dues, mixing.diagonal, self._mixed)
        bounds = step, mixing.least_share, self._curvatures, rows + mixing.width
        kernels.damp(state.table, self._rows, *bounds, mixing.stretch(self._mixed))
        kernels.move_rows(state.table, self._rows, mixing.diagonal, mixing.stretch(self._mixed))
        if shape.dense and self._columns == shape.intercept:
            indicators = shape.indicators.start, shape.indicators.stop
            kernels.move_indicators(state.table, self._gradient, *indicators, *dues, step)
        self._gradient[shape.intercept] = 0
        state.tally[ws.CLOCK] += rows

    def _update(self, step: float, rows: int) -> None:
        state, rule, objective = self._state, self._updater.rule, self._updater.objective
        shape, listed = state.shape, self._rows[: self._listed]
        if len(state.pending):
            state.pending[listed] += self._gradient[listed, : shape.outputs]
            self._gradient[listed] = 0
        gap = rule.advance(step, rows, objective.l2)
        state.tally[CLOCKS] += gap, gap * objective.l1, gap * objective.l2
        state.tally[ws.ROUND_CLOCK] += gap * rule.sparse_ratio
        for some, ratio, penalty in (
            (listed[: self._columns], 1.0, 1.0),
            (listed[shape.intercept : shape.intercept + 1], 1.0, 0.0),
            (listed[shape.head :], rule.sparse_ratio, 1.0),
        ):
            if len(some):
                tick = self._tick(step, rows, gap, ratio, penalty)
                kernels.apply_rule(rule, state.table, some, self._factors, tick, _NONE, self._gradient)
        self._marks[listed[shape.head :]], self._listed = state.tally[ws.ROUND_CLOCK], shape.head

    def _tick(self, step: float, rows: int, gap: float, ratio: float, penalty: float) -> NDArray[np.float32]:
        clock, l1_due, l2_due = (self._state.tally[CLOCKS] * ratio).tolist()
        dues = self._updater.objective.l2 * penalty, l1_due * penalty, l2_due * penalty
        return np.array([step * ratio, rows, gap * ratio, clock, *dues], np.float32)

    def _pay(self, at: slice) -> None:
        """Make these of the listed slots pay the penalty that they owe since their last use."""
        rule = self._updater.rule
        tick = self._tick(0.0, 1, 0.0, rule.sparse_ratio, 1.0)
        kernels.apply_rule(
            rule, self._state.table, self._rows[at], self._factors, tick, self._gaps[at], self._gradient
        )

    def settle(self) -> None:
        """Make every slot pay the penalty that it owes."""
        shape = self._state.shape
        if shape.sparse and not self._mixing:
            self._rows[:] = np.arange(shape.size)
            np.subtract(self._state.tally[ws.ROUND_CLOCK], self._marks, out=self._gaps, casting="unsafe")
            self._pay(shape.slots)
