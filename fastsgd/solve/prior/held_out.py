"""Checking a prior on rows that it was not fitted to. A *move* multiplies a family's precisions by 4."""

from collections.abc import Sequence
from dataclasses import fields, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import LogLoss, log_softmax
from fastsgd.core.rows import Rows
from fastsgd.solve.lbfgs.search import Search, Subproblem
from fastsgd.solve.objective import Codes, Floats, Objective
from fastsgd.solve.objective.coordinates import Tile
from fastsgd.solve.objective.derivatives import Sketch
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.copies import labels_differ, score_gain
from fastsgd.solve.prior.evidence import RANGE, STEPS, find_least, fit_sample, imply_precision

DOUBT = 2.0  # standard errors, by which a gain must show
_FOLDS = 3
_FEW_A_CLASS = 50  # rows, with which chance would fill the folds too unevenly
_SMALL = 1_500_000  # multiplications in a pass, up to which every fold is held out in turn
_FACTOR, _MOST_MOVES = 4.0, 8
_NEAR = 0.75  # moves, up to which half a move each way tells where the loss is least
_CHANCE = 2.0  # of a hint's squared standard errors, that are put down to chance
_PASSES, _TOL = 80, 0.004  # A fit that is cut short loses to the next, which goes on from it.
# The precision that the weights imply exceeds the sample's best even where that is right. It comes to count between
# these moves from it.
_DOUBTFUL, _TELLING_MOVES = (1.0, 2.0), 3
_MET = 0.05  # of a group's held-out values, short of which the other rows have taught nothing of them
_MARGIN_VARIANCE = 16.0
_LOSS_TOL = 0.03  # of a fit's own objective, which is far below its gain where it separates the rows
_SEED = 0x5A17_C0DE_77E1  # No small one, which generated data may share.
_CAPPED = 50  # One in so many of a label's rows has its weight capped.


def count_moves(ratio: float) -> float:
    """Count the moves that multiply a precision by this."""
    return float(np.log(ratio) / np.log(_FACTOR))


def guess_precisions(squares: Floats) -> Floats:
    """Give a loose prior to groups without evidence, from the mean over the rows of their summed squares."""
    return np.maximum(squares, 1e-2) / _MARGIN_VARIANCE


def weigh_judges(rows: Rows, objective: Objective) -> Floats:
    """Give the weights by which rows judge a prior. A label's heaviest are capped, or chance in one would decide."""
    weights = objective.weights(rows)
    if not len(rows.weights):
        return weights
    counts = np.bincount(rows.codes)
    caps = weights[np.lexsort((weights, rows.codes))][np.cumsum(counts) - 1 - counts // _CAPPED]
    return np.minimum(weights, caps[rows.codes])


class _OneVsRest(Objective):
    """Probabilities are scaled to sum to 1. Each class's own loss would call for a far tighter prior."""

    def losses(self, codes: Codes, margins: Floats) -> Floats:
        logs = log_softmax(-np.logaddexp(0, -np.broadcast_to(margins, (len(codes), self.outputs))))
        own = self.output_of[codes]
        return np.asarray(-logs[np.arange(len(codes)), own] * (own >= 0) / self.outputs)


def judge_as_predicted(objective: Objective) -> Objective:
    """Give the same objective, but with the `losses` of the probabilities that its model gives."""
    if objective.problems == 1 or objective.loss is not LogLoss:
        return objective
    return _OneVsRest(**{field.name: getattr(objective, field.name) for field in fields(objective)})


class Family(NamedTuple):
    """Groups whose precisions move together."""

    groups: NDArray[np.bool_]
    doubt: float  # standard errors of gain that it takes to leave the first guess

    def move(self, precisions: Floats, moves: float) -> Floats:
        return np.where(self.groups, np.clip(precisions * _FACTOR**moves, *RANGE), precisions)


class _Fit(NamedTuple):
    precisions: Floats
    searches: list[Search]  # by fold
    losses: Floats  # of the held-out rows, weighted


class Hint(NamedTuple):
    """What half a move each way shows of a fit. Gains are in standard errors."""

    way: int  # that gains more
    gain: float  # of that way
    slope: float  # the gain of one way over the other
    least: float  # the moves to the least loss, up to `_NEAR`

    @property
    def trust(self) -> float:
        """The share of it that chance does not explain (James and Stein)."""
        return 1 - _CHANCE / max(self.slope**2, _CHANCE)

    @classmethod
    def of(
        cls, low: Floats, middle: Floats, high: Floats, weights: Floats, keys: NDArray[np.integer]
    ) -> "Hint":
        """From the weighted losses of held-out rows, whose copies share a key."""
        gain, way = max(
            (score_gain(middle - side, weights, keys), way) for side, way in ((low, -1), (high, 1))
        )
        least = find_least([low.sum(), middle.sum(), high.sum()], 2 * _NEAR) / 2
        return cls(way, gain, score_gain(low - high, weights, keys), least)


class _Folds:
    def __init__(
        self, sample: Sample, keys: NDArray[np.int64], objective: Objective, sketch: Sketch, turns: int
    ) -> None:
        held = [np.flatnonzero(keys % _FOLDS == fold) for fold in range(turns)]
        kept = [np.flatnonzero(keys % _FOLDS != fold) for fold in range(turns)]
        weights, self._groups, self._sketch = objective.weights(sample.rows), sample.groups, sketch
        self.tests, self._trains = ([sample.subset(picks) for picks in folds] for folds in (held, kept))
        self.objectives = [
            replace(objective, l2=objective.l2 * weights.sum() / weights[picks].sum()) for picks in kept
        ]
        judged = np.concatenate(held)
        self._keys, self.weights = keys[judged], weigh_judges(sample.rows, objective)[judged]

    def pose(self, fold: int, precisions: Floats) -> Subproblem:
        return Subproblem.of(
            self.objectives[fold], np.append(precisions, 0)[self._groups], self._sketch, STEPS
        )

    def fit(self, precisions: Floats, before: _Fit | None, passes: int = _PASSES) -> _Fit:
        """Without passes, it takes the quasi-Newton step that the change of penalty calls for."""
        # The model of small data is solved as closely as that, and the folds' must be as sure of themselves.
        searches, losses, share = [], [], _LOSS_TOL if self.tests[0].is_whole else None
        for fold, (train, test) in enumerate(zip(self._trains, self.tests, strict=True)):
            search = fit_sample(
                train, self.pose(fold, precisions), before and before.searches[fold], passes, _TOL, share
            )
            searches.append(search)
            losses.append(self._judge(test, search.point if passes else search.proposal))
        return _Fit(precisions, searches, np.concatenate(losses) * self.weights)

    def _judge(self, test: Sample, point: Floats) -> Floats:
        """Give each row's loss; for small data, as if one more had come with a random label (Laplace's rule).

        A few rows may all be right by luck, and would then call for a fit that is certain of everything.
        """
        if not test.is_whole:
            return test.measure_losses(self.objectives[0], point)
        losses, chance = self.objectives[0].losses, 1 / (1 + len(self._keys))

        def measure(tile: Tile) -> Floats:
            margins, drawn = tile.times(point), np.random.default_rng(_SEED).permutation(tile.codes)
            return (1 - chance) * losses(tile.codes, margins) + chance * losses(drawn, margins)

        return np.concatenate(test.by_tile(measure))

    def measure_gain(self, fit: _Fit) -> float:
        codes, objective = np.concatenate([test.rows.codes for test in self.tests]), self.objectives[0]
        labels, constants = np.arange(len(objective.numbers), dtype=np.uint16), objective.constants[None]
        baseline = objective.losses(labels, constants)[codes] @ self.weights
        return float((baseline - fit.losses.sum()) / self.weights.sum())

    def score(self, gains: Floats) -> float:
        return score_gain(gains, self.weights, self._keys)

    def hint(self, family: Family, fit: _Fit) -> Hint:
        low, high = (self.fit(family.move(fit.precisions, moves), fit, 0).losses for moves in (-0.5, 0.5))
        return Hint.of(low, fit.losses, high, self.weights, self._keys)


def find_hidden(sample: Sample, keys: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the groups whose levels the folds keep whole, although their rows are no copies.

    Held-out rows never use such a group's weights, so whatever they say of its prior is chance.
    """
    if not labels_differ(sample, keys):
        return np.zeros(1 + sample.fields, np.bool_)
    held = sample.subset(np.flatnonzero(keys % _FOLDS == 0))
    [inside], [everywhere] = held.sum_powers(0), sample.sum_powers(0)
    return sample.sum_groups(inside * (everywhere > inside)) < _MET * sample.sum_groups(inside)


def check_prior(
    sample: Sample,
    keys: NDArray[np.int64],
    objective: Objective,
    sketch: Sketch,
    precisions: Floats,
    families: Sequence[Family],
    rows: float,
) -> tuple[Floats, float]:
    """Move each family's precisions to where the held-out loss is least. Give too what that gains over a constant.

    The objective's `l2` is 1 over the rows that the sample is worth; all the data is worth `rows`.
    """
    work = (len(keys) * sample.coordinates.dense + len(sample.rows.indices)) * objective.outputs
    fits = objective.outputs <= sample.count_affordable(_FOLDS)
    turns = _FOLDS if sample.is_whole and work <= _SMALL and fits else 1
    if len(keys) < _FEW_A_CLASS * objective.outputs:
        keys = _stratify(keys, objective.numbers[sample.rows.codes])
    masses = np.bincount(keys % _FOLDS, objective.weights(sample.rows), _FOLDS)
    if not (families and masses[:turns].all() and np.count_nonzero(masses) > 1):
        return precisions, np.nan
    folds = _Folds(sample, keys, objective, sketch, turns)
    best, rest = folds.fit(precisions, None), np.zeros(len(precisions))
    # Families without evidence start loose, and each overfits what another lets go. So they take a first turn each,
    # and then one together.
    if len(loose := [family for family in families if not family.doubt]) > 1:
        together = Family(np.any([family.groups for family in loose], axis=0), 0)
        for family in (*loose, together):
            best = _walk(folds, family, best, folds.hint(family, best).way)[0]
    for family in families:
        if family.groups[0] and not family.doubt and objective.coupled and not sample.is_whole:
            best, rest[family.groups] = _check_classes(folds, family, best, rows)
        else:
            best, rest[family.groups] = _check_family(folds, family, best, rows * objective.l2)
    moved = np.where(rest == 0, best.precisions, np.clip(best.precisions * _FACTOR**rest, *RANGE))
    return moved, folds.measure_gain(best)


def _stratify(keys: NDArray[np.int64], classes: NDArray[np.int64]) -> NDArray[np.int64]:
    """Number the keys class by class, so that each fold has its share of each.

    A class that chance put among the held-out rows would be scarce in the others, and any fit would seem to lose.
    """
    _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(classes[firsts], kind="stable"))[places]


def _walk(folds: _Folds, family: Family, best: _Fit, way: int) -> tuple[_Fit, list[float]]:
    """Make moves for as long as the loss falls. Give the best fit, and its loss between those of its neighbours."""
    losses, moves = {0: best.losses.sum()}, 0
    while abs(moves) < _MOST_MOVES:
        further = folds.fit(family.move(best.precisions, way), best)
        losses[moves + way] = further.losses.sum()
        if losses[moves + way] < losses[moves] * (1 - 1e-5):
            moves, best = moves + way, further
        elif moves - way in losses or family.doubt:
            break
        else:
            way = -way
    return best, [losses.get(moves + step, losses[moves]) for step in (-1, 0, 1)]


def _check_family(folds: _Folds, family: Family, start: _Fit, more: float) -> tuple[_Fit, float]:
    """Give the best fit, and the moves from it that suit the data, which has `more` times the sample's rows."""
    best, hint, share = start, folds.hint(family, start), 1.0
    if not family.doubt or hint.gain >= family.doubt / 2:
        best = _walk(folds, family, start, hint.way)[0]
    if family.doubt and folds.score(start.losses - best.losses) < family.doubt:
        best, share = start, hint.trust  # The first guess nearly stands.
    elif best is not start:
        hint = folds.hint(family, best)
    if folds.objectives[0].problems > 1:  # The fit's own loss is of another kind.
        return best, share * hint.least
    # Where the fit is far surer of its own rows than is right, more rows call for a tighter prior. For slots
    # that holds only a little way, since further rows bring slots of their own.
    own = np.mean([np.mean(search.loss) for search in best.searches])
    optimism = np.clip(1 - own / (best.losses.sum() / folds.weights.sum()), 0, 1)
    more = np.clip(more, 1, np.inf if family.groups[0] else 1.5)
    return best, share * (hint.least + 0.75 * optimism * count_moves(more))


def _check_classes(folds: _Folds, family: Family, start: _Fit, rows: float) -> tuple[_Fit, float]:
    """The same for the numbers of a softmax, where the data is worth `rows` and the sample is a part of it.

    A few rows of each class are easily separated, and then any faint penalty suits them.
    """
    best, losses = _walk(folds, family, start, folds.hint(family, start).way)
    least = find_least(losses, 0.5)
    implied = imply_precision(folds.tests[0], folds.pose(0, best.precisions), best.searches[0].point)
    apart = count_moves(implied / best.precisions[0]) - least
    # The larger the sample's share of the rows, the more its own best counts.
    further = apart - min(apart, _TELLING_MOVES) / max(1.0, rows * folds.objectives[0].l2)
    return best, least + float(np.interp(apart, _DOUBTFUL, (0, further)))
