"""Checking the prior of text on all the rows, where rare words count that a sample cannot weigh.

A third of the sample is held out, and a few passes fit the sample's slots to the rest of the data.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.lbfgs.search import Search, Subproblem, advanced
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Sketch
from fastsgd.solve.objective.near_copies import Originals
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.evidence import STEPS, fit_sample, start_search
from fastsgd.solve.prior.faint import ReadAll
from fastsgd.solve.prior.held_out import DOUBT, FACTOR, Family, Hint

_RUN = 32  # rows that are held out together, since neighbours may be alike
_FEWEST_ROWS, _MOST_HELD = 100, 2 / 3
_FIRST_PASSES, _FIRST_TOL = 8, 0.3  # of the fit to the sample that the passes start from
_PASSES = 12
_GAP, _SHARE_LEFT = 0.06, 1 / 6  # up to which a fit gives a sound hint; and of the first gap
_NEAR = 0.25  # moves that need no further pass
_PROBE = 0.25  # of a step. Words overlap, so a whole one goes far past where the loss bends.
_REPEATED = 1.5  # rows of the data, for each one that is held out


def check_words(
    read_all: ReadAll,
    sample: Sample,
    objective: Objective,
    precisions: Floats,
    words: NDArray[np.bool_],
    has_copies: bool,
) -> Floats:
    """Move the precisions of the `words` together. The objective's `l2` is 1 over the rows that the data is worth."""
    picked = sample.subset(np.flatnonzero(np.arange(len(sample.rows)) // _RUN % 3 == 0))
    hidden = Originals.of(picked.tiles(), sample.coordinates.size)
    keys = np.concatenate([hidden.find(tile) for tile in sample.tiles()])
    # A sample that is mostly near copies of a third of it has met nearly all that there is.
    if not _FEWEST_ROWS <= np.count_nonzero(is_held := keys >= 0) <= _MOST_HELD * len(keys):
        return precisions
    held, kept = (sample.subset(np.flatnonzero(marks)) for marks in (is_held, ~is_held))
    family = Family(np.append(False, words), 0)
    weighed, rest = sample.weighed(objective), _make_up_for(held, sample, objective)
    weights, sketch = weighed.weights(held.rows), _sketch_numbers(sample, objective)

    def pose(moves: float, stated: Objective = rest, probed: Sample = held) -> Subproblem:
        factors = np.append(family.move(precisions, moves), 0)[sample.groups]
        return Subproblem.of(stated, factors, sketch, STEPS)._replace(
            grows=True,
            estimate_bend=lambda point, step: probed.estimate_bend(weighed, point, _PROBE * step) / _PROBE**2,
        )

    first = pose(0, replace(weighed, l2=1 / kept.count_effective_rows(objective)[0]), kept)
    search = Search.start(fit_sample(kept, first, None, _FIRST_PASSES, _FIRST_TOL).point)
    problem, moves, gaps = pose(0), 0.0, []
    for _ in range(_PASSES):
        answer = read_all(Query(rest, sample.coordinates, search.proposal, search.wanted(problem), 0, hidden))
        search = advanced(problem, search, answer)
        gaps.append(search.relative_gap(problem))
        if gaps[-1] > min(_GAP, _SHARE_LEFT * gaps[0]):
            continue
        low, middle, high = (
            weights * held.measure_losses(weighed, start_search(pose(moves + more), search).proposal)
            for more in (-0.5, 0, 0.5)
        )
        hint = Hint.of(low, middle, high, weights, keys[is_held])
        is_settled = abs(hint.least) < _NEAR or abs(hint.slope) < DOUBT
        moves += float(np.clip(hint.least, -_NEAR, _NEAR)) if is_settled else hint.least
        if is_settled:
            break
        search = start_search(problem := pose(moves), search)
    moves += np.log(1 - answer.hidden / (answer.rows + 1)) / np.log(
        FACTOR
    )  # Fewer rows paid less of the penalty.
    # New rows may share repeats that are no copies, and a tighter prior would lose what was learned of those.
    is_shared = answer.hidden > _REPEATED * len(held.rows) and not has_copies
    return family.move(precisions, min(moves, 0) if is_shared else moves)


def _make_up_for(held: Sample, sample: Sample, objective: Objective) -> Objective:
    """Give the weight of the rows held out to the others of their label. They may be a third of a rare one's."""
    own, drawn = (np.bincount(each.rows.codes, minlength=len(sample.stands_for)) for each in (held, sample))
    return replace(objective, factors=objective.factors / (1 - own / (drawn * sample.stands_for + 1)))


def _sketch_numbers(sample: Sample, objective: Objective) -> Sketch:
    """A head of slots would save no pass of so rough a fit."""
    numbers = replace(sample.coordinates, used=sample.coordinates.used[:0])
    return Sketch.of(numbers, len(sample.rows), 0, objective.outputs, sample.room / 2)
