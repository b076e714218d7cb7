"""Drawing and checking the sample on which the scaling and the prior are fitted, and the model is judged."""

from dataclasses import dataclass

import numpy as np

from fastsgd.core.rows import Rows
from fastsgd.diagnose.doubts import check_columns
from fastsgd.solve.gap import telling_rows
from fastsgd.solve.objective import Floats
from fastsgd.solve.prior.excerpt import count_prior_rows
from fastsgd.stream.cells import BadCell
from fastsgd.stream.counts import Counts
from fastsgd.stream.dictionary import Folding, merge_dictionary
from fastsgd.stream.feeds import Feed, sample_rows
from fastsgd.stream.reading.budget import Budget
from fastsgd.stream.reading.ranges import Numbers
from fastsgd.stream.selection import Selection
from fastsgd.training.origin import RunOrigin
from fastsgd.training.redrawing import RARE, favour_rare, leave_out_giants
from fastsgd.training.scan import Context, TrainingSet

_WHOLE_VALUES = 2_000_000  # Data of no more is cheap enough to solve exactly.
_WIDE = 10  # rows for each dense column, below which the penalty decides the model
_WIDEST = 512  # dense columns, beyond which a sample's Hessian costs more than a pass
_ROWS_A_CLASS, _TEXT_ROWS = 200, 16_384  # that it takes to check a prior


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
    order = leave_out_giants(view.rows, drawn)
    uniform = view.rows if len(order) == len(view.rows) else view.rows.take(order)
    if np.isinf(uniform.extremes).any():
        raise BadCell.largest(view, order)
    uniform, numbers, labelled = merge_dictionary(uniform, Folding()), view.numbers(order), counts.labelled
    found = np.bincount(uniform.codes, minlength=len(labelled))[: len(labelled)]
    enough = min(RARE, len(uniform) / 3)
    if count >= feed.rows or np.count_nonzero(labelled) != 2 or found[labelled > 0].min() >= enough:
        return uniform, numbers, uniform, numbers, count >= feed.rows and len(order) == len(drawn)
    favoured = favour_rare(feed, selection, labelled, uniform, budget) or (uniform, numbers)
    return uniform, numbers, *favoured, False
