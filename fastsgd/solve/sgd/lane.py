"""One thread's share of a round: the calls of the training kernels."""

import threading
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.columnar import Columns
from fastsgd.core.rows import Rows, frozen
from fastsgd.features.scaling.dense import Scaling, every
from fastsgd.solve.kernels import workspace as ws
from fastsgd.solve.kernels.learn import learn, settle
from fastsgd.solve.kernels.slopes import in_order
from fastsgd.solve.kernels.whitened import learn_whitened
from fastsgd.solve.kernels.workspace import ColumnInput, DenseInput, Labels, Shape, SparseInput
from fastsgd.solve.sgd.softmax import SoftmaxStates
from fastsgd.solve.sgd.state import Job

# The kernel is called on this much at a time: short, for Ctrl-C and for a round that is given up. Sparse rows
# take longer, and several models need theirs to stay in the cache.
_SLICE_BYTES, _SHORT_SLICE_BYTES = 32_000_000, 8_000_000
_COPIED_SLICE_BYTES = 1_000_000
_SLICE_UPDATES = 8192


def kernel_inputs(
    rows: Rows, shape: Shape, scaling: Scaling
) -> tuple[DenseInput | None, ColumnInput | None, SparseInput | None]:
    dense = columns = sparse = None
    if shape.dense:
        in_place = rows.dense if isinstance(rows.dense, Columns) else None
        factors = np.zeros((2, ws.padded(shape.dense)), rows.dense.dtype if in_place is None else np.float64)
        fill = np.zeros(factors.shape[1], np.float32)
        with np.errstate(over="ignore"):
            factors[:, : shape.dense] = scaling.centre, 1 / scaling.scale
            fill[: shape.dense] = (scaling.fill - scaling.centre) / scaling.scale
        if in_place is None:
            dense = DenseInput(rows.dense, factors, fill)
        else:
            with np.errstate(all="ignore"):
                factors = np.vstack([factors, (factors[0].astype(np.float32) - factors[0]) * factors[1]])
            columns = ColumnInput(in_place.addresses, in_place.kinds, in_place.starts, factors, fill)
    if len(rows.indptr):
        sparse = SparseInput(rows.indptr, rows.indices, rows.values, np.reciprocal(scaling.sparse_scale))
    return dense, columns, sparse


def run_lane(
    rows: Rows,
    order: NDArray[np.uint32],
    shape: Shape,
    scaling: Scaling,
    jobs: Sequence[Job],
    stop: threading.Event,
    limit: float = np.inf,
) -> None:
    """Take each updater's state through these rows. All share one batch size.

    It gives up once `stop` is set, or a scaled value has passed `limit`.
    """
    batch, order = jobs[0][0].constants.batch, frozen(order)
    dense, columns, sparse = kernel_inputs(rows, shape, scaling)
    # A gradient that is only being summed is the same under every rule.
    mixings = [
        updater.mixing(state, scaling) if updater.whitens and not len(state.pending) else None
        for updater, state, _ in jobs
    ]
    scratch = ws.allocate(shape, 0 if all(mixings) else batch, rows.longest + len(scaling.centred_slots))
    for (_, state, _), mixing in zip(jobs, mixings, strict=True):
        if mixing:
            state.table[shape.head : shape.head + shape.sparse, 3] = (
                state.slot_factors if len(state.slot_factors) else 1
            )
    coupled = jobs[0][0].coupled
    softmaxes = [
        SoftmaxStates(jobs[at : at + coupled], mixings[at : at + coupled], scratch)
        for at in range(0, len(jobs) * (coupled > 1), coupled)
    ]
    size = _SLICE_BYTES if len(jobs) == 1 and sparse is None else _SHORT_SLICE_BYTES
    size = _COPIED_SLICE_BYTES if len(scaling.centred_slots) else size
    updates = int(np.clip(size * len(rows) / max(rows.nbytes * batch, 1), 1, _SLICE_UPDATES))
    for first in range(0, -(-len(order) // batch), updates):
        some = order[first * batch : (first + updates) * batch]
        codes, weights = in_order(rows.codes, rows.weights, some)
        if len(scaling.centred_slots):
            centred, peak = scaling.centred(rows, some)
            sparse = sparse and sparse._replace(
                indptr=centred.indptr, indices=centred.indices, values=centred.values
            )
            some, tally = frozen(every(centred)), jobs[0][1].tally
            tally[ws.PEAK] = max(tally[ws.PEAK], peak)
        for at in range(0, len(jobs), coupled):
            (updater, state, steps), mixing = jobs[at], mixings[at]
            if stop.is_set() or jobs[0][1].tally[ws.PEAK] > limit:
                return
            constants, factors = updater.constants, updater.weight_factors(state)
            targets = Labels(codes, weights, updater.signs, updater.factors)
            work = targets, some, steps[first : first + updates], state.table, state.tally
            if softmaxes:
                softmaxes[at // coupled].learn(dense, sparse, *work[:3])
            elif mixing:
                learn_whitened(constants, factors.dense, mixing, dense, columns, sparse, *work, scratch)
            else:
                learn(updater.rule, constants, factors, dense, sparse, *work, state.pending, scratch)
    for (updater, state, _), mixing in zip(jobs, mixings, strict=True):
        state.tally[[ws.ROWS, ws.PENDING_ROWS]] += len(order)
        if sparse is not None and not mixing:
            factors = updater.weight_factors(state)
            settle(updater.rule, updater.constants, factors, state.table, state.tally, scratch)
