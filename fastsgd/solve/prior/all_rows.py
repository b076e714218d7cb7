"""Checking a prior on all the rows, where a sample cannot weigh rare words or whole groups of related rows.

A third of the sample is held out, and a few passes fit the sample's weights to the rest of the data.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.lbfgs.search import Search, Subproblem, advanced
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Sketch
from fastsgd.solve.objective.near_copies import NearCopies, Originals
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.objective.stretches import RUN, Stretches, pick_stretches
from fastsgd.solve.prior.copies import find_templates, number_windows, score_gain
from fastsgd.solve.prior.evidence import STEPS, fit_sample, start_search
from fastsgd.solve.prior.excerpt import Excerpt
from fastsgd.solve.prior.faint import ReadAll
from fastsgd.solve.prior.held_out import DOUBT, Family, Hint, count_moves, guess_precisions, weigh_judges

Groups = NDArray[np.bool_]
_FEWEST_ROWS, _MOST_HELD = 100, 2 / 3
_FIRST_PASSES, _FIRST_TOL = 8, 0.3  # of the fit to the sample that the passes start from
_PASSES = 12
_GAP, _SHARE_LEFT = 0.06, 1 / 6  # up to which a fit gives a sound hint; and of the first gap
_NEAR = 0.25  # moves that need no further pass
_LEAP = 2  # moves
# Moves to a looser prior that stand if the passes run out. A fit that is far from done gains from any such move.
_UNCHECKED = 0.5
# The diagonal misjudges slots that a list repeats. More than the commonest would save no pass.
HEAD_WORDS = 128
_HEAD_ROWS = 100_000  # that one sketch is planned for at most, which serves both the sample and the passes
_PROBE = 0.25  # of a step. Words overlap, so a whole one goes far past where the loss bends.
_FIRM = 0.03  # of the curvature: the least penalty on numbers to start from, since few passes must converge
_FIRM_WORDS = 2.0  # of a row's summed squares: the same for words
_PLAINLY = 1.005  # times a constant's loss. The rows that a pass reads may have slightly other rates.
_REPEATED = 1.5  # rows of the data, for each one that is held out


@dataclass(frozen=True)
class _HeldOut:
    """Rows of the sample that judge the prior, of which related ones share a key."""

    sample: Sample
    keys: NDArray[np.integer]
    probed: Sample  # on which the length of a step is chosen
    weighed: Objective
    sketch: Sketch

    def pose(self, objective: Objective, precisions: Floats) -> Subproblem:
        def estimate_bend(point: Floats, step: Floats) -> Floats:
            return self.probed.estimate_bend(self.weighed, point, _PROBE * step) / _PROBE**2

        problem = Subproblem.of(objective, np.append(precisions, 0)[self.sample.groups], self.sketch, STEPS)
        return problem._replace(grows=True, estimate_bend=estimate_bend)

    def hint(self, objective: Objective, family: Family, precisions: Floats, search: Search) -> Hint:
        weights = weigh_judges(self.sample.rows, self.weighed)

        def measure(moves: float) -> Floats:
            moved = start_search(self.pose(objective, family.move(precisions, moves)), search)
            return weights * self.sample.measure_losses(self.weighed, moved.proposal)

        constant = self.sample.measure_losses(self.weighed, objective.place_constants(len(search.point)))
        # A fit that loses to a constant is too loose, though a little more penalty may gain nothing yet.
        if (
            lost := score_gain((middle := measure(0)) - _PLAINLY * weights * constant, weights, self.keys)
        ) > DOUBT:
            return Hint(1, lost, lost, 1.0)
        # Under a tight prior, the noise of common words hides what rare ones tell. No small move shows that.
        leaps = {moves: measure(moves) for moves in self._list_leaps(objective, family, precisions, search)}
        leap = min(leaps, key=lambda moves: leaps[moves].sum(), default=0)
        if leap and (gain := score_gain(middle - leaps[leap], weights, self.keys)) > DOUBT:
            return Hint(-1, gain, -gain, leap)
        return Hint.of(measure(-0.5), middle, measure(0.5), weights, self.keys)

    def _list_leaps(self, objective: Objective, family: Family, precisions: Floats, search: Search) -> range:
        """List long moves towards the prior that words start from."""
        assert search.curvature is not None
        squares = self.sample.sum_groups(search.curvature.diagonal) / objective.curvatures.sum()
        tightness = (precisions / guess_precisions(squares))[1:][family.groups[1:]]
        return range(-int(count_moves(min(tightness, default=1))), -1, _LEAP)


class _Split(NamedTuple):
    hidden: NearCopies | Stretches  # from the passes
    judged: NDArray[np.int64]  # rows of the sample, among those
    keys: NDArray[np.integer]  # of the same, which related ones share
    kept: NDArray[np.int64]  # rows of the sample that are not hidden


def _split_near_copies(sample: Sample) -> _Split:
    """Templates stay, since a third of the sample has nearly all of them, and the other rows would have none."""

    def split(picks: NDArray[np.int64]) -> _Split:
        hidden = Originals.of(sample.subset(picks))
        keys = np.concatenate(sample.by_tile(hidden.find))
        return _Split(
            NearCopies(hidden), np.flatnonzero(keys >= 0), keys[keys >= 0], np.flatnonzero(keys < 0)
        )

    rows = len(sample.rows)
    _, judged, keys, _ = found = split(picks := np.flatnonzero(np.arange(rows) // RUN % 3 == 0))
    if not len(judged):
        return found
    templates = judged[find_templates(keys, sample.rows.codes[judged], number_windows(rows)[judged])]
    return split(np.setdiff1d(picks, templates)) if len(templates) else found


def _split_stretches(sample: Sample) -> _Split:
    hidden, judged, kept = pick_stretches(sample)
    return _Split(hidden, judged, np.arange(len(judged)) // RUN, kept)


def _split_rows(sample: Sample) -> _Split:
    judged, kept = np.split(np.arange(len(sample.rows)), [len(sample.rows) // 3])
    edges = np.sort(sample.numbers[judged])[:, None] + np.arange(2)
    return _Split(Stretches(edges.ravel()), judged, judged, kept)


def check_words(read_all: ReadAll, excerpt: Excerpt, copies: float, given: Floats, words: Groups) -> Floats:
    """Move the precisions of these groups together, holding out some rows with all their near copies.

    Where equal rows recur, new ones will be such too, so only neighbours are held out together.
    """
    by_place = _split_rows if excerpt.is_shuffled else _split_stretches
    split = (by_place if excerpt.recurs else _split_near_copies)(excerpt.drawn)
    precisions, repeats = _check(read_all, excerpt, copies, given, given, Family(words, DOUBT), split)
    # New rows may share repeats that are no copies, and a tighter prior would lose what was learned of those.
    is_shared = repeats > _REPEATED and not (excerpt.has_near_copies or excerpt.recurs)
    return np.minimum(precisions, given) if is_shared else precisions


def check_stretches(
    read_all: ReadAll, excerpt: Excerpt, copies: float, given: Floats, words: Groups
) -> Floats:
    """Do likewise for words and for many numbers where neighbouring rows are related, holding out stretches.

    The sample's prior may then be thousands of times too loose, and few passes would not converge under it.
    """
    sample, objective = excerpt.state(copies)
    numbers = np.isin(np.arange(len(given)), sample.groups[1:2]) & sample.coordinates.tells_rows_apart
    firm = np.maximum(given, numbers * _FIRM * objective.curvatures.mean() / objective.l2)
    firm = np.maximum(firm, words * _FIRM_WORDS * sample.average_squares())
    family = Family(words | numbers, 0 if numbers.any() else DOUBT / 2)
    precisions = _check(read_all, excerpt, copies, given, firm, family, _split_stretches(sample))[0]
    # Only rare words call for a looser prior. Many copies in other stretches would seem to as well.
    is_copied = excerpt.has_near_copies and (excerpt.sample.is_whole or excerpt.has_many_copies)
    return np.where(words & (not is_copied), precisions, np.maximum(precisions, given))


def _check(
    read_all: ReadAll,
    excerpt: Excerpt,
    copies: float,
    given: Floats,
    start: Floats,
    family: Family,
    split: _Split,
) -> tuple[Floats, float]:
    """Give the precisions, and how many rows of the data were hidden for each that was judged.

    The family's doubt holds once the search has left the given precisions.
    """
    sample, objective = excerpt.state(copies)
    # A sample that is mostly near copies of a third of it has met nearly all that there is.
    if not _FEWEST_ROWS <= len(split.judged) <= _MOST_HELD * len(sample.rows):
        return given, 0
    rows, kept = sample.subset(split.judged), sample.subset(split.kept)
    sketch = sample.sketch(objective.outputs, HEAD_WORDS, min(sample.count_data(), _HEAD_ROWS))
    held = _HeldOut(rows, split.keys, kept, sample.weighed(objective), sketch)
    first = held.pose(replace(held.weighed, l2=1 / kept.count_effective_rows(objective)[0]), start)
    if isinstance(split.hidden, Stretches):
        first = first._replace(sketch=kept.sketch(objective.outputs))
    else:  # The judged rows tell the length of a pass's step better, which saves one.
        held = replace(held, probed=rows)
    search = Search.start(fit_sample(kept, first, None, _FIRST_PASSES, _FIRST_TOL).point)

    size = share.size if (share := excerpt.choose_share()) else 1.0
    rest = _make_up_for(rows, sample, replace(objective, l2=objective.l2 / size))
    query = Query(rest, sample.coordinates, search.proposal, None, 0, split.hidden, share)
    problem, precisions, gaps, is_sinking = held.pose(rest, start), start, [], bool(family.groups[0])
    doubt, sound = DOUBT if is_sinking or (start == given).all() else family.doubt, start
    for _ in range(_PASSES):
        found = read_all(query._replace(point=search.proposal, sketch=search.wanted(problem)))
        search = advanced(problem, search, found)
        gaps.append(search.relative_gap(problem))
        if gaps[-1] > min(_GAP, _SHARE_LEFT * gaps[0]):
            continue
        hint = held.hint(rest, family, precisions, search)
        # A firm start goes back towards the given prior, until the rows show that this loses.
        if is_sinking := is_sinking and hint.slope < DOUBT and bool((precisions > given).any()):
            precisions = sound = np.maximum(family.move(precisions, -1), given)
        elif abs(hint.least) < _NEAR or abs(hint.slope) < doubt:
            precisions = family.move(precisions, float(np.clip(hint.least, -_NEAR, _NEAR)))
            break
        else:
            sound = family.move(precisions, max(hint.least, -_UNCHECKED))
            precisions, doubt = family.move(precisions, hint.least), family.doubt
        search = start_search(problem := held.pose(rest, precisions), search)
    else:
        precisions = sound
    # The penalty was on the mean loss, and the hidden rows took no part in its sum.
    precisions = precisions * (1 - family.groups * found.hidden / (found.rows + 1))
    return precisions, found.hidden / size / len(rows.rows)


def _make_up_for(held: Sample, sample: Sample, objective: Objective) -> Objective:
    """Give the weight of the rows held out to the others of their label. They may be a third of a rare one's."""
    own, drawn = (np.bincount(each.rows.codes, minlength=len(sample.stands_for)) for each in (held, sample))
    return replace(objective, factors=objective.factors / (1 - own / (drawn * sample.stands_for + 1)))
