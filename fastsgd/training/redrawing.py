"""Drawing rows one by one, where a sample of runs of neighbours lacks a rare label or would mislead the prior."""

import contextlib
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.sample import Sample, shares
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.feeds import Feed
from fastsgd.stream.plan import Plan
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.ranges import Numbers
from fastsgd.stream.selection import Selection
from fastsgd.training.scan import Context, TrainingSet

RARE = 1000  # A label with fewer rows in the sample is looked for in more of the data.
_GIANT = 50_000  # non-zeros in a row
_COUNTED_ROWS, _COUNTED_VALUES = 65_536, 2_000_000  # that are drawn from those that weights count
_BUFFER_BYTES = 8_000_000  # Their dictionaries may take several times as much.
_DRAWING = 0x5A3B_1E0F_D47A  # No small seed, which generated data may share.


class _Lottery(NamedTuple):
    chances: Floats  # of a row, by label code
    unit: float = 0.0  # If it is given, a row counts as many rows as it weighs in it.

    def pick(self, rows: Rows, span: slice, rng: np.random.Generator) -> NDArray[np.int64]:
        codes = rows.codes[span]
        if not self.unit:
            return np.flatnonzero(rng.random(len(codes), np.float32) < self.chances.astype(np.float32)[codes])
        weights = rows.weights[span] if len(rows.weights) else np.ones(len(codes))
        counts = np.rint(weights / self.unit).clip(max=2**53).astype(np.int64)
        return np.repeat(np.arange(len(codes)), rng.binomial(counts, self.chances[codes]))


def leave_out_giants(rows: Rows, picks: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """A few huge documents would bring most of the weights, and tell no more than any other rows."""
    if not len(rows.indptr):
        return picks
    usual = picks[rows.indptr[1:][picks] - rows.indptr[picks] <= _GIANT]
    return usual if len(usual) > len(picks) / 2 else picks


def favour_rare(
    feed: Feed, selection: Selection, labelled: Floats, uniform: Rows, budget: Budget
) -> tuple[Rows, Numbers] | None:
    """Draw as many rows again, with every rare one among those in memory, or in the first buffers."""
    wanted = 1 if feed.in_memory else min(0.25, 2 * RARE / labelled[labelled > 0].min())
    plan = _make_plan(feed, budget, shuffle=not feed.in_memory)
    buffers = int(np.ceil(wanted * plan.buffers))
    lottery = _Lottery(shares(labelled * buffers / plan.buffers, len(uniform)))
    return _draw(feed, plan, buffers, selection, lottery, uniform.dense[:0], budget)


def draw_shuffled(data: TrainingSet, sample: Sample, context: Context, unit: float) -> Sample:
    """Draw the sample as shuffled data would have given it. That takes a pass, unless it has all the rows.

    Given a `unit` of the weights, draw from the rows that they count. Each comes with the weight of its group.
    """
    rows, rng, lottery = sample.rows, np.random.default_rng(_DRAWING), _Lottery(1 / sample.stands_for)
    if data.targets.classes.positive is None:  # The runs of neighbours may have missed small classes.
        lottery = _Lottery(np.full(len(sample.stands_for), len(rows) / sample.count_data()))
    if unit:
        values = rows.dense.shape[1] + 1 + len(rows.indices) / len(rows)
        count = max(len(rows), int(min(_COUNTED_ROWS, min(_COUNTED_VALUES, sample.room / 32) / values)))
        lottery = _Lottery(shares(data.targets.mass * (1 - data.selection.held_out) / unit, count), unit)
    if sample.is_whole:
        drawn = sample.subset(lottery.pick(rows, slice(None), rng))
    else:
        plan = _make_plan(data.feed, context.budget, shuffle=False)
        task = data.feed, plan, plan.buffers, data.selection, lottery, rows.dense[:0], context.budget
        drawn = sample.redrawn(*context.executor.call(_draw, *task) or (rows, sample.numbers))
    drawn = replace(drawn.narrowed(rng.permutation(len(drawn.rows))), room=sample.room)
    if not unit:
        return drawn
    is_whole = sample.is_whole and bool((lottery.chances == 1).all())
    return replace(drawn, stands_for=1 / lottery.chances, is_whole=is_whole)


def _make_plan(feed: Feed, budget: Budget, shuffle: bool) -> Plan:
    """Only shuffled buffers need room, to be fair samples."""
    size = budget.buffer_bytes() // 2 if shuffle else min(budget.buffer_bytes() // 4, _BUFFER_BYTES)
    plan = Plan.make(feed.route, feed.rows, feed.row_bytes, size, 1, 1, shuffle, _DRAWING)
    # One of several readers starts no threads, whose heaps would outlast a long pass by tens of megabytes.
    return plan if shuffle else replace(plan, readers=2)


def _draw(
    feed: Feed,
    plan: Plan,
    buffers: int,
    selection: Selection,
    lottery: _Lottery,
    dense: Floats,
    budget: Budget,
) -> tuple[Rows, Numbers] | None:
    """Draw from so many of the first buffers. `dense` has the width and the type of the rows' numbers."""
    found = Buffer(dense.shape[1], dense.dtype, budget.memory // 8, merges=True)
    rng, numbers = np.random.default_rng(_DRAWING), []
    with contextlib.closing(feed.buffers(plan, 0, range(buffers))) as views:
        for view in views:
            picks = view.start + lottery.pick(view.rows, slice(view.start, view.stop), rng)
            kept = leave_out_giants(view.rows, selection.training_rows(view, picks.astype(np.uint32)))
            found.append(view.rows.take(kept))
            numbers.append(view.numbers(kept))
    is_sound = found.rows and not np.isinf(found.view().dense).any()
    return (found.view(), np.concatenate(numbers)) if is_sound else None
