"""Drawing the sample on which penalties are learned and the gap is measured."""

import contextlib

import numpy as np

from fastsgd.core.rows import Rows
from fastsgd.features.scaling.dense import Scaling
from fastsgd.solve.base import Setup
from fastsgd.solve.gap import telling_rows
from fastsgd.solve.objective.coordinates import Coordinates
from fastsgd.solve.objective.sample import Sample, shares
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.reading.budget import Budget
from fastsgd.training.training_set import Context

_WHOLE_VALUES = 2_000_000  # Data of no more is cheap enough to solve exactly.
_WIDE = 10  # rows for each dense column, below which the penalty decides the model
_DRAWING = 0x5A3B_1E0F_D47A  # No small seed, which generated data may share.
_WIDEST = 512  # dense columns, beyond which a sample's Hessian costs more than a pass
_RARE = 1000  # A label with fewer rows in the sample is looked for in more of the data.


def sample_of(setup: Setup, uniform: Rows, scaling: Scaling, context: Context) -> Sample:
    """Given the uniform sample that the transforms were fitted on."""
    rows, whole = context.executor.call(_enlarged, setup, uniform, context.budget)
    labelled, drawn = (
        setup.counts.by_code(codes := len(setup.trials[0].objective.factors))[0],
        np.bincount(rows.codes, minlength=codes),
    )
    stands_for = (
        np.ones(codes)
        if whole
        else np.maximum(labelled * (1 - setup.selection.held_out) / np.maximum(drawn, 1), 1)
    )
    coordinates = Coordinates.of(rows, scaling, setup.features.slots, setup.settings.fit_intercept)
    outputs, budget = len(setup.trials[0].objective.signs), context.budget
    return Sample(rows, stands_for, whole, coordinates, outputs, budget.memory / 4, budget.threads)


def _enlarged(setup: Setup, uniform: Rows, budget: Budget) -> tuple[Rows, bool]:
    """The rows of the sample, and whether they are all that training learns from."""
    feed, labelled = setup.feed, setup.counts.labelled
    values = feed.rows * (setup.features.dense + len(uniform.indices) / len(uniform))
    small = values <= _WHOLE_VALUES or feed.rows <= _WIDE * setup.features.dense
    if len(uniform) == feed.rows:
        return uniform, True
    if small and (feed.in_memory or feed.rows * feed.row_bytes <= budget.memory / 8):
        view = feed.sample(feed.rows)
        kept = setup.selection.training_rows(view, view.order())
        if len(kept) == feed.rows:
            return view.rows, True
        if len(view.rows) == feed.rows and len(kept) and feed.rows * feed.row_bytes <= budget.memory / 4:
            return view.rows.take(kept), True
    drawn = np.bincount(uniform.codes, minlength=len(labelled))[: len(labelled)]
    if np.count_nonzero(labelled) != 2 or drawn[labelled > 0].min() >= _RARE or not len(uniform.codes):
        return _wider(setup, uniform, budget), False
    return _stratified(setup, uniform, budget), False


def _wider(setup: Setup, uniform: Rows, budget: Budget) -> Rows:
    """Many dense columns leave the uniform sample too few rows to vouch for a model, which would cost a whole pass."""
    feed, dense = setup.feed, setup.features.dense
    count = min(telling_rows(dense), feed.rows // 8, int(budget.memory / 16 / feed.row_bytes))
    if setup.settings.tol is None or len(uniform.indptr) or dense > _WIDEST or count < 1.5 * len(uniform):
        return uniform
    view = feed.sample(count)
    kept = setup.selection.training_rows(view, view.order())
    rows = view.rows if len(kept) == len(view.rows) else view.rows.take(kept)
    return rows if len(rows) > len(uniform) and not np.isinf(rows.dense).any() else uniform


def _stratified(setup: Setup, uniform: Rows, budget: Budget) -> Rows:
    """As many rows as the uniform sample has, with every rare one among those in memory, or in the first buffers."""
    feed, plan, labelled = setup.feed, setup.plan, setup.counts.labelled
    wanted = min(0.25, 2 * _RARE / labelled[labelled > 0].min())
    buffers = range(
        plan.buffers if feed.in_memory or not plan.shuffle else int(np.ceil(wanted * plan.buffers))
    )
    chance = shares(labelled * len(buffers) / plan.buffers, len(uniform)).astype(np.float32)
    rng, found = (
        np.random.default_rng(_DRAWING),
        Buffer(setup.features.dense, uniform.dense.dtype, budget.memory // 8),
    )
    with contextlib.closing(
        feed.everything(plan) if feed.in_memory else feed.buffers(plan, 0, buffers)
    ) as views:
        for view in views:
            codes = view.rows.codes[view.start : view.stop]
            picks = view.start + np.flatnonzero(rng.random(len(codes), np.float32) < chance[codes])
            found.append(view.rows.take(setup.selection.training_rows(view, picks.astype(np.uint32))))
    return found.view() if found.rows and not np.isinf(found.view().dense).any() else uniform
