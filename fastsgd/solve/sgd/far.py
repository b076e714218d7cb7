"""What SGD does about rows with a far cell, one update from which would drown all the others.

A round first learns without them. If the model then gets them clearly right their gradient is zero, and nothing
was lost. For any other the column is widened, and the round is done again.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import LOSSES
from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import Picks, Scaling, moments, widen
from fastsgd.features.scaling.far import distances, far_rows
from fastsgd.solve.base import Setup
from fastsgd.solve.kernels.workspace import Shape
from fastsgd.solve.sgd.state import State, Updater, rescaled, to_linear, with_weights
from fastsgd.stream.cells import BadCell
from fastsgd.stream.feeds import BufferView

_CLEAR = 0.05  # the least margin for each scale of distance: a weaker weight may yet change its sign
_REACH = 1e30  # scales, beyond which no solver's arithmetic holds
_FEW = 10  # far rows in a buffer, which need not mean that the other buffers have any
_CURVATURE = 0.1  # of the loss along a scaled column, by and large


def set_aside(
    setup: Setup, scaling: Scaling, view: BufferView, order: Picks, limit: float, before: Picks
) -> Picks:
    """The far rows, once the kernel has met a value past `limit`. Raises `BadCell` if no scale can help."""
    far = far_rows(scaling, view.rows, order, limit / 2)
    peaks = moments(scaling, view.rows, far if len(far) else order, scaling.columns.centre).peak
    if setup.settings.scale and len(far) > len(before) and np.isfinite(peaks).all():
        return far
    with np.errstate(over="ignore"):
        column = int((peaks / scaling.columns.scale).argmax())
    values = np.concatenate([each[:, column] for _, each in scaling.pieces(view.rows, order)])
    at = int(np.nanargmax(np.abs(values)))
    raise BadCell(int(view.numbers(order[[at]])[0]), column, float(values[at]))


def reconciled(
    setup: Setup,
    models: Sequence[tuple[Updater, State]],
    scaling: Scaling,
    rows: Rows,
    order: Picks,
    far: Picks,
    limit: float,
) -> Scaling:
    """With the far cells noted, and wider for those that these models, learned without them, do not get right."""
    settled, columns = _settled(setup, models, scaling, rows, far), scaling.columns
    notes, outgrown = np.zeros((len(columns.scale), 2)), np.zeros(len(columns.scale), bool)
    notes[:, 0], best = np.nan, np.zeros(len(notes))
    for some, matrix in scaling.pieces(rows, far):
        wrong, sizes = ~settled[np.searchsorted(far, some), None], distances(columns, matrix)
        beyond = sizes > limit / 2
        outgrown |= (beyond & wrong).any(axis=0)
        notes[:, 1] += np.abs(matrix - columns.centre).sum(axis=0, where=beyond & wrong)
        ranks = np.where(beyond, np.where(wrong, sizes, 1), 0)  # The farthest that is wrong, or else any.
        farther = np.flatnonzero(ranks.max(axis=0) > best)
        notes[farther, 0], best[farther] = (
            matrix[ranks.argmax(axis=0)[farther], farther],
            ranks.max(axis=0)[farther],
        )
    notes[:, 1] /= setup.rows_seen if np.count_nonzero(~settled) <= _FEW else len(order)
    if not outgrown.any():
        return scaling.noting(notes)
    picks = np.delete(order, np.searchsorted(order, far[settled]))
    return widen(scaling.noting(notes), rows, picks, outgrown, limit, setup.settings.fit_intercept)


def _settled(
    setup: Setup, models: Sequence[tuple[Updater, State]], scaling: Scaling, rows: Rows, far: Picks
) -> NDArray[np.bool_]:
    shape = Shape(setup.features.dense, setup.features.slots)
    sizes = np.concatenate(
        [distances(scaling.columns, each).max(axis=1) for _, each in scaling.pieces(rows, far)]
    )
    # Under softmax a class's margin alone says nothing.
    settled = (sizes < _REACH) & (models[0][0].coupled == 1)
    for updater, state in models:
        if not settled.any():
            break
        linear, loss = (
            to_linear(updater.rule, shape, scaling, [state], 0.0),
            list(LOSSES.values())[updater.constants.loss],
        )
        margins = np.concatenate(
            [linear.score(rows.take(some)).margins[:, 0] for some, _ in scaling.pieces(rows, far)]
        )
        with np.errstate(all="ignore"):
            margins *= updater.signs[rows.codes[far]]
            settled &= (margins > _CLEAR * sizes) & (loss.value(margins) < 1e-4)
    return settled


def carried(updater: Updater, state: State, old: Scaling, new: Scaling) -> State:
    """The state under a wider scaling. Every margin stays, unless far cells pull harder than all the other rows.

    The optimum then has a weight near 0 in their column, and on the new scale SGD could never walk there.
    """
    head, is_sparse = updater.constants.head, len(old.centred_slots) > 0
    before, after = old.columns.scale, new.columns.scale
    places = head + old.centred_slots.astype(np.int64) if is_sparse else np.arange(len(before))
    weights = np.array(updater.rule.result(*state.table[: None if is_sparse else head, :3].T), np.float64)
    dragged = (after > before) & (new.far[:, 1] / _CURVATURE > np.abs(weights[places]) * before)
    if not is_sparse:
        return rescaled(updater, state, old, new, dragged)
    weights[places[dragged]] = 0
    weights[places] *= after / before
    pending = state.pending.copy()
    if len(pending):
        pending[places] *= before / after
    return with_weights(updater, replace(state, pending=pending), weights)
