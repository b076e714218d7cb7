"""Checking a prior on rows that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.lbfgs.search import Search, Subproblem
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Sketch
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.evidence import RANGE, STEPS, fit_sample, imply_precision

_FOLDS, _MOST_COPIES = 3, 30
_SMALL = 1_500_000  # multiplications in a pass, up to which every fold is held out in turn
_FACTOR, _MOST_MOVES = 4.0, 8
_PASSES, _TOL = 80, 0.004  # A fit that is cut short loses to the next, which goes on from it.
_DIFFERING = (
    0.1  # of the labels that chance would make differ among equal rows, beyond which those are no copies
)
_APART, _FEWEST_PAIRS = 1 / 8, 20  # of the sample; and that would differ by chance
_UNLIKELY = 0.01  # equal rows that a row's values would bring by chance
_MET = 0.05  # of a group's held-out values, short of which the other rows have taught nothing of them
# Far more rows call for the precision that the weights imply. The sample's own best has a say, up to so far from it,
# of this many times the share by which the held-out loss rises a move away.
_SAY, _TELLING_MOVES = 4, 3
# The implied precision exceeds the sample's best even where that is right. It comes to count between these moves.
_DOUBTFUL = 0.8, 1.0
# The prior that suits each class against the rest is this many moves too tight, once their probabilities sum to 1.
_TIMID = 0.4
_KEYS = 0x51C3_77AB_90DE  # No small seed, which generated data may share.


class Family(NamedTuple):
    """Groups whose precisions move together."""

    groups: NDArray[np.bool_]
    doubt: float  # standard errors of gain that it takes to leave the first guess


class _Fit(NamedTuple):
    searches: list[Search]  # by fold
    losses: Floats  # of the held-out rows, weighted


def key_rows(sample: Sample) -> NDArray[np.int64]:
    """Number the rows by their features, so that copies of a row share a number, in an order that is random."""
    direction = np.random.default_rng(_KEYS).standard_normal((sample.coordinates.size, 1))
    # Rounding hides that a product's last bits depend on the row's place in its tile.
    keys = np.concatenate(sample.by_tile(lambda tile: tile.times(direction)[:, 0])).round(9)
    _, first, numbers, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    # Many rows with the same features and different labels are no copies, and new rows will be like them.
    differing = np.bincount(numbers, sample.rows.codes != sample.rows.codes[first][numbers])
    common = ((sizes > max(_MOST_COPIES, len(keys) / 100)) & (differing > 0))[numbers]
    numbers[common] = len(sizes) + np.arange(np.count_nonzero(common))
    distinct, numbers = np.unique(numbers, return_inverse=True)
    return np.random.default_rng(_KEYS).permutation(len(distinct))[numbers]


def estimate_copies(sample: Sample, keys: NDArray[np.int64]) -> float:
    """Estimate how often the data holds each of its rows, beyond the copies that a sample of it shows.

    Chance brings a few of them together, as pairs that agree on the label where other equal rows would not.
    """
    codes = sample.rows.codes
    order, sizes = np.argsort(keys, kind="stable"), np.bincount(keys)[keys]
    first, second = order[sizes[order] == 2].reshape(-1, 2).T
    if len(first) < _FEWEST_PAIRS:
        return 1.0
    # Neighbours are drawn together, so only pairs from different stretches of the data tell of all of it.
    telling = (second - first > _APART * len(keys)) & (_expect_equals(sample)[first] < _UNLIKELY)
    first, second = first[telling], second[telling]
    by_chance = len(first) - np.square(np.bincount(codes[first])).sum() / max(len(first), 1)
    differing, stands_for = np.count_nonzero(codes[first] != codes[second]), sample.stands_for[codes]
    if by_chance < _FEWEST_PAIRS or differing > 3 * _DIFFERING * by_chance:
        return 1.0
    pairs = (stands_for * (stands_for - 1))[first].sum() * (1 - differing / by_chance) / (1 - _APART) ** 2
    copies = 1 + 2 * pairs / max(stands_for[sizes == 1].sum(), 1)
    # Rows that are merely common, with a label that their features settle, come in far larger numbers too.
    likely = 3 + 4 * copies / stands_for.mean()
    return float(copies * np.mean(1 / sizes)) if np.sum(sizes > likely) < len(first) else 1.0


def _expect_equals(sample: Sample) -> Floats:
    """Find for each row how many others would have the same slots, if slots came independently."""
    rows = sample.rows
    if not len(rows.indices):
        return np.zeros(len(rows))
    sums = np.append(0, np.cumsum(np.log(np.bincount(rows.indices).clip(1) / len(rows))[rows.indices]))
    return len(rows) * np.exp(np.diff(sums[rows.indptr - rows.indptr[0]]))


def score_gain(gains: Floats, weights: Floats, keys: NDArray[np.int64]) -> float:
    """Measure the sum of these weighted gains in standard errors, with the copies of a row counted as one."""
    spread = np.linalg.norm(np.bincount(keys, gains - weights * (gains.sum() / (weights.sum() or 1))))
    return float(gains.sum() / spread) if spread > 0 else 0.0


def check_prior(
    sample: Sample,
    keys: NDArray[np.int64],
    objective: Objective,
    sketch: Sketch,
    precisions: Floats,
    families: Sequence[Family],
    rows: float,
) -> Floats:
    """Multiply each family's precisions by 4, or by a quarter, for as long as the held-out loss falls.

    The objective's `l2` is 1 over the rows that the sample is worth; all the data is worth `rows`.
    """
    weights = objective.weights(sample.rows)
    work = (len(keys) * sample.coordinates.dense + len(sample.rows.indices)) * objective.outputs
    fits = objective.outputs <= sample.count_affordable(_FOLDS)
    turns = _FOLDS if sample.is_whole and work <= _SMALL and fits else 1
    held = [np.flatnonzero(keys % _FOLDS == fold) for fold in range(turns)]
    kept = [np.flatnonzero(keys % _FOLDS != fold) for fold in range(turns)]
    hidden = _find_hidden(sample, keys, held[0], len(precisions))
    families = [Family(groups & ~hidden, doubt) for groups, doubt in families if (groups & ~hidden).any()]
    if not (families and all(weights[picks].any() for picks in (*held, *kept))):
        return precisions
    tests, trains = ([sample.subset(picks) for picks in folds] for folds in (held, kept))
    objectives = [
        replace(objective, l2=objective.l2 * weights.sum() / weights[picks].sum()) for picks in kept
    ]
    keys, weights = keys[np.concatenate(held)], weights[np.concatenate(held)]

    def pose(fold: int, tried: Floats) -> Subproblem:
        return Subproblem.of(objectives[fold], np.append(tried, 0)[sample.groups], sketch, STEPS)

    def fit(tried: Floats, before: _Fit | None, passes: int = _PASSES) -> _Fit:
        """Without passes, it takes the quasi-Newton step that the change of penalty calls for."""
        searches, losses = [], []
        for fold, (train, test, own) in enumerate(zip(trains, tests, objectives, strict=True)):
            search = fit_sample(train, pose(fold, tried), before and before.searches[fold], passes, _TOL)
            searches.append(search)
            losses.append(test.measure_losses(own, search.point if passes else search.proposal))
        return _Fit(searches, np.concatenate(losses) * weights)

    # A family without evidence starts loose, and misleads those before it. They get a second turn.
    again = [family for family in families if not family.doubt][:-1]
    best, rest = fit(precisions, None), np.zeros(len(precisions))
    for groups, doubt in (*families[: len(again) + 1], *again, *families[len(again) + 1 :]):

        def scaled(moves: float, groups: NDArray[np.bool_] = groups, base: Floats = precisions) -> Floats:
            return np.where(groups, np.clip(base * _FACTOR**moves, *RANGE), base)

        hints = {
            way: score_gain(best.losses - fit(scaled(way / 2), best, 0).losses, weights, keys)
            for way in (-1, 1)
        }
        way = max(hints, key=hints.__getitem__)
        if doubt and hints[way] < doubt / 2:
            continue
        losses, moves, found = {0: best.losses.sum()}, 0, best
        while abs(moves) < _MOST_MOVES:
            further = fit(scaled(moves + way), found)
            losses[moves + way] = further.losses.sum()
            if losses[moves + way] < losses[moves] * (1 - 1e-5):
                moves, found = moves + way, further
            elif moves - way in losses or doubt:
                break
            else:
                way = -way
        if doubt and score_gain(best.losses - found.losses, weights, keys) < doubt:
            continue
        precisions, best, rest[groups] = scaled(moves), found, _find_least(losses, moves) - moves
        more = max(1.0, rows * objectives[0].l2)
        if groups[0] and not doubt and objective.coupled and not sample.is_whole:
            # A few rows of each class are easily separated, and then any faint penalty suits them.
            implied = imply_precision(tests[0], pose(0, precisions), found.searches[0].point)
            aim = np.log(implied / precisions[0]) / np.log(_FACTOR)
            rise = np.mean([losses.get(moves + step, losses[moves]) for step in (-1, 1)]) / losses[moves] - 1
            say = min(1.0, _SAY * rise)
            aim -= (say + (1 - say) / more) * min(apart := aim - rest[0], _TELLING_MOVES)
            rest[groups] = np.interp(apart, _DOUBTFUL, (rest[0], aim))
            continue
        if groups[0] and objective.problems > 1:
            rest[groups] -= _TIMID
            continue
        # Where the fit is far surer of its own rows than is right, more rows call for a tighter prior. For slots
        # that holds only a little way, since further rows bring slots of their own.
        own = np.mean([np.mean(search.loss) for search in found.searches])
        optimism = np.clip(1 - own / (losses[moves] / weights.sum()), 0, 1)
        more = more if groups[0] else min(more, _FOLDS / (_FOLDS - 1))
        rest[groups] += 0.75 * optimism * np.log(more) / np.log(_FACTOR)
    return np.where(rest == 0, precisions, np.clip(precisions * _FACTOR**rest, *RANGE))


def _find_hidden(
    sample: Sample, keys: NDArray[np.int64], held: NDArray[np.int64], count: int
) -> NDArray[np.bool_]:
    """Mark the groups whose levels the split keeps whole, although their rows are no copies: their labels differ.

    Held-out rows never use such a group's weights, so whatever they say of its prior is chance.
    """
    codes, firsts = sample.rows.codes, np.unique(keys, return_index=True)[1]
    by_chance = (len(keys) - len(firsts)) * (1 - np.square(np.bincount(codes) / len(codes)).sum())
    if np.count_nonzero(codes != codes[firsts][keys]) <= _DIFFERING * by_chance:
        return np.zeros(count, np.bool_)
    inside, everywhere = (
        sum(np.bincount(tile.indices, minlength=sample.coordinates.size) for tile in part.tiles())
        for part in (sample.subset(held), sample)
    )
    met, used = (
        np.bincount(sample.groups, own, count + 1)[:count] for own in (inside * (everywhere > inside), inside)
    )
    return met < _MET * used


def _find_least(losses: dict[int, float], best: int) -> float:
    """Find the lowest point of the parabola through the best loss and its two neighbours."""
    low, middle, high = (losses.get(best + step, np.nan) for step in (-1, 0, 1))
    bend = low - 2 * middle + high
    return best + float(np.clip((low - high) / (2 * bend), -0.5, 0.5)) if bend > 0 else best
