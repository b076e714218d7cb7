"""Drawing and checking the one sample on which the scaling and the prior are fitted, and the model is judged."""

import contextlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import Rows
from fastsgd.diagnose.doubts import check_columns
from fastsgd.solve.gap import telling_rows
from fastsgd.solve.objective import Floats
from fastsgd.solve.objective.sample import Sample, shares
from fastsgd.solve.prior.part import count_prior_rows
from fastsgd.stream.buffer import Buffer
from fastsgd.stream.cells import BadCell
from fastsgd.stream.counts import Counts
from fastsgd.stream.dictionary import Folding, merge_dictionary
from fastsgd.stream.feeds import Feed, sample_rows
from fastsgd.stream.plan import Plan
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.ranges import Numbers
from fastsgd.stream.selection import Selection
from fastsgd.training.origin import RunOrigin
from fastsgd.training.scan import Context, TrainingSet

_WHOLE_VALUES = 2_000_000  # Data of no more is cheap enough to solve exactly.
_WIDE = 10  # rows for each dense column, below which the penalty decides the model
_WIDEST = 512  # dense columns, beyond which a sample's Hessian costs more than a pass
_ROWS_A_CLASS, _TEXT_ROWS = 200, 16_384  # that it takes to check a prior
_GIANT = 50_000  # non-zeros in a row
_RARE = 1000  # A label with fewer rows in the sample is looked for in more of the data.
_DRAWING = 0x5A3B_1E0F_D47A  # No small seed, which generated data may share.


@dataclass(frozen=True)
class Drawn:
    """Rows that training will learn from, spread over all the data. Their dictionaries have no slot twice."""

    uniform: Rows
    uniform_numbers: Numbers  # of `uniform` in the data
    rows: Rows  # the same, unless a label is rare
    numbers: Numbers  # of `rows`
    is_whole: bool
    stands_for: Floats  # by label code: how many rows of the data each of `rows` does


def draw_sample(data: TrainingSet, origin: RunOrigin, context: Context) -> Drawn:
    feed, budget = data.feed, context.budget
    count = _count_rows(
        data, origin.candidates[0].epochs is None or origin.candidates[0].tol is not None, budget
    )
    uniform, uniform_numbers, rows, numbers, whole = context.executor.call(
        _draw, feed, data.selection, data.counts, count, budget
    )
    codes = len(data.targets.labels)
    stands_for = (
        data.counts.by_code(codes)[0]
        * (1 - origin.held_out)
        / np.bincount(rows.codes, minlength=codes).clip(1)
    )
    stands_for = np.ones(codes) if whole else np.maximum(stands_for, 1)
    return Drawn(uniform, uniform_numbers, rows, numbers, whole, stands_for)


def check_sample(data: TrainingSet, drawn: Drawn, origin: RunOrigin, context: Context, quiet: bool) -> None:
    """Look for columns that are not what they seem, unless an earlier run has."""
    if origin.doubts_columns:
        rows, numbers = data.counts.rows, data.targets.numbers
        check_columns(data.reader, drawn.uniform, rows, context.executor, context.budget, numbers, quiet)


def _count_rows(data: TrainingSet, finishes: bool, budget: Budget) -> int:
    feed, features, outputs = data.feed, data.features, data.footprint.outputs
    # Where the first pass read no features, each field has one value a row at least.
    values = features.dense + (
        data.counts.nonzeros / feed.rows or (feed.row_bytes / 8 if features.text else len(features.fields))
    )
    small = feed.rows * values <= _WHOLE_VALUES or feed.rows <= _WIDE * features.dense
    borrowed = feed.in_memory and not data.selection.leaves_rows_out
    if small and (borrowed or feed.rows * feed.row_bytes <= budget.memory / (4 if feed.in_memory else 8)):
        return feed.rows
    wanted = max(
        _ROWS_A_CLASS * outputs,
        _TEXT_ROWS * (bool(features.text) or features.kind != "columns"),
        count_prior_rows(feed.rows, features.dense, outputs),
    )
    if finishes and not features.slots and features.dense <= _WIDEST:
        # Too few rows to vouch for a model would cost a whole pass.
        wanted = max(wanted, min(telling_rows(features.dense), feed.rows // 8))
    return max(
        sample_rows(budget, feed.row_bytes), min(wanted, 131_072, int(budget.memory / 16 / feed.row_bytes))
    )


def _draw(
    feed: Feed, selection: Selection, counts: Counts, count: int, budget: Budget
) -> tuple[Rows, Numbers, Rows, Numbers, bool]:
    view = feed.sample(count)
    drawn = selection.training_rows(view, view.order())
    drawn = drawn if len(drawn) else view.order()
    order = _without_giants(view.rows, drawn)
    uniform = view.rows if len(order) == len(view.rows) else view.rows.take(order)
    if np.isinf(uniform.extremes).any():
        raise BadCell.largest(view, order)
    uniform, numbers, labelled = merge_dictionary(uniform, Folding()), view.numbers(order), counts.labelled
    found = np.bincount(uniform.codes, minlength=len(labelled))[: len(labelled)]
    enough = min(_RARE, len(uniform) / 3)
    if count >= feed.rows or np.count_nonzero(labelled) != 2 or found[labelled > 0].min() >= enough:
        return uniform, numbers, uniform, numbers, count >= feed.rows and len(order) == len(drawn)
    favoured = _favour_rare(feed, selection, labelled, uniform, budget) or (uniform, numbers)
    return uniform, numbers, *favoured, False


def _without_giants(rows: Rows, picks: NDArray[np.uint32]) -> NDArray[np.uint32]:
    """A few huge documents would bring most of the weights, and tell no more than any other rows."""
    if not len(rows.indptr):
        return picks
    usual = picks[rows.indptr[1:][picks] - rows.indptr[picks] <= _GIANT]
    return usual if len(usual) > len(picks) / 2 else picks


def _favour_rare(
    feed: Feed, selection: Selection, labelled: Floats, uniform: Rows, budget: Budget
) -> tuple[Rows, Numbers] | None:
    """Draw as many rows again, with every rare one among those in memory, or in the first buffers."""
    wanted = 1 if feed.in_memory else min(0.25, 2 * _RARE / labelled[labelled > 0].min())
    plan = _plan_drawing(feed, budget, shuffle=not feed.in_memory)
    buffers = int(np.ceil(wanted * plan.buffers))
    chances = shares(labelled * buffers / plan.buffers, len(uniform))
    return _draw_by_chance(feed, plan, buffers, selection, chances, uniform.dense[:0], budget)


def draw_shuffled(data: TrainingSet, sample: Sample, context: Context) -> Sample:
    """Draw the sample again as shuffled data would have given it, which takes a pass."""
    plan = _plan_drawing(data.feed, context.budget, shuffle=False)
    wanted = data.selection, 1 / sample.stands_for, sample.rows.dense[:0]
    if not sample.is_whole and (
        found := context.executor.call(
            _draw_by_chance, data.feed, plan, plan.buffers, *wanted, context.budget
        )
    ):
        sample = sample.redrawn(*found)
    return sample.narrowed(np.random.default_rng(_DRAWING).permutation(len(sample.rows)))


def _plan_drawing(feed: Feed, budget: Budget, shuffle: bool) -> Plan:
    return Plan.make(
        feed.route, feed.rows, feed.row_bytes, budget.buffer_bytes() // 2, 1, 1, shuffle, _DRAWING
    )


def _draw_by_chance(
    feed: Feed, plan: Plan, buffers: int, selection: Selection, chances: Floats, dense: Floats, budget: Budget
) -> tuple[Rows, Numbers] | None:
    """Draw each row of the first buffers with the chance of its label. `dense` has their numbers' width and type."""
    found = Buffer(dense.shape[1], dense.dtype, budget.memory // 8, merges=True)
    rng, rounded, numbers = np.random.default_rng(_DRAWING), chances.astype(np.float32), []
    with contextlib.closing(feed.buffers(plan, 0, range(buffers))) as views:
        for view in views:
            codes = view.rows.codes[view.start : view.stop]
            picks = view.start + np.flatnonzero(rng.random(len(codes), np.float32) < rounded[codes])
            kept = _without_giants(view.rows, selection.training_rows(view, picks.astype(np.uint32)))
            found.append(view.rows.take(kept))
            numbers.append(view.numbers(kept))
    is_sound = found.rows and not np.isinf(found.view().dense).any()
    return (found.view(), np.concatenate(numbers)) if is_sound else None
