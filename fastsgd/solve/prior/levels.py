"""Learning the priors of categories on all the rows, where a sample meets too few of their levels twice.

One pass sums each level's errors under a fit that knows only the common levels. The sums spread by chance and by
the levels' effects, and the excess over chance tells how large those are.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.rows import row_numbers
from fastsgd.solve.lbfgs.search import Subproblem
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.derivatives import Derivatives, Sketch
from fastsgd.solve.objective.passes import Query
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.prior.copies import count_shown
from fastsgd.solve.prior.evidence import RANGE, STEPS, find_least, fit_sample
from fastsgd.solve.prior.faint import ReadAll

_WORTH_A_PASS = 0.03  # of the gain, that priors which are out by a factor of e would cost
_WORST_SHARE = 1 / 3  # of a weight that its rows determine, at which a wrong prior costs most
_RARE = 32  # uses in the sample
_KNOWN = 4.0  # the summed curvature in the sample, from which a level is fitted
_PASSES, _TOL = 15, 0.01  # of that fit
_MOVES, _MOVE_VARIANCE = np.linspace(-6, 6, 25), 3.0  # of a precision's logarithm
_WEIGHTS, _PAIRS = 20_000, 1000  # of a column, that its spread is measured on; and its overlap
_PAIRED_VALUES = 100_000  # in those pairs' rows
_SATURATION = 0.1  # More makes the priors of large effects too tight, and less leaves them to a few outliers.
_MOST_LEAK = 3.0  # from a column's other slots into each one, beyond which it is too like text
_MOST_REPEATS = 0.01  # of a column's values, that repeat one in their row
_LEAST_SLOPE = 0.3  # of a fit that leaves effects out, as a share of the true one
_ROUNDS = 20  # of taking the leaks off
_FEWEST_COPIES, _FEWEST_LEVELS = 1.2, 1000  # that count; and that they are counted on
_DOUBT = 3.0  # standard errors, by which copies and leaks must show
_SEED = 0x1E7E_15A1_1D07  # No small one, which generated data may share.


def find_say(
    sample: Sample,
    objective: Objective,
    precisions: Floats,
    wanted: NDArray[np.bool_],
    more: float,
    gain: float,
    slots: int,
) -> Floats:
    """Find how much all the rows should count against the sample in each `wanted` prior: 0 if no pass is worth it.

    The objective's `l2` is 1 over the rows that the sample is worth, and the data has `more` times as many.
    It uses so many `slots`.
    """
    uses, squares = sample.sum_powers(0, 2)
    uses *= np.append(wanted, False)[sample.groups]
    priors = np.append(precisions, 1.0)[sample.groups]
    once, twice = (sample.sum_groups(uses == count) for count in (1, 2))
    # The other rows of a row's level, which for a level seen once is Good and Turing's estimate.
    others = np.where(uses > 1, uses - 1, uses * np.append(2 * twice / once.clip(1), 0)[sample.groups])
    curvature = objective.curvatures.mean() / len(sample.rows) * squares / uses.clip(1)
    here, there, evenly = (
        1 - priors / (priors + rows * curvature / objective.l2)
        for rows in (others, others * more, len(sample.rows) * more / max(slots, 1))
    )
    # Levels that come in bursts may have few rows besides the sample's. The worst is assumed that the slots allow.
    worst = np.maximum(evenly, _WORST_SHARE).clip(here, there)
    there = np.where(_find_bursty(sample, uses)[sample.groups], worst, there)
    # What a level's weight would gain if it were known, of which the rows determine those shares.
    gains = uses * curvature / priors / 2 * objective.outputs / objective.problems
    known, knowable = (sample.sum_groups(uses * (1 - here) * share) for share in (here, there))
    say = (1 - (known / knowable.clip(1e-300)) ** 4).clip(0) * (knowable > 0)
    stake = say @ sample.sum_groups(gains * there * np.square(1 - there))
    say *= stake > _WORTH_A_PASS * (np.maximum(gain, 0) + gains @ (there - here))
    if say.any():
        say *= _count_repeats(sample) <= _MOST_REPEATS * sample.sum_groups(uses)
    return say


def _count_repeats(sample: Sample) -> Floats:
    """Count by group the slots that a row uses again. A pass misses their curvature, and takes chance for effect."""
    lengths, indices = sample.list_slots()
    keys = np.sort(np.repeat(np.arange(len(lengths)), lengths) << 32 | indices)
    repeated = keys[1:][keys[1:] == keys[:-1]] & 0xFFFFFFFF
    return sample.sum_groups(np.bincount(repeated, minlength=sample.coordinates.size))


def _find_bursty(sample: Sample, uses: Floats) -> NDArray[np.bool_]:
    """Mark the groups whose rarer levels are met in both halves of the sample far less often than by chance.

    Its rows are in stored order, so the short-lived ids of a log sorted by time are such.
    """
    early = sample.subset(np.arange(len(sample.rows) // 2)).sum_powers(0)[0]
    is_rare = (uses > 1) & (uses < _RARE)
    both, by_chance = (early > 0) & (early < uses), 1 - 0.5 ** (uses - 1)
    return np.append(2 * sample.sum_groups(is_rare * both) < sample.sum_groups(is_rare * by_chance), False)


def measure_levels(
    read_all: ReadAll,
    sample: Sample,
    objective: Objective,
    precisions: Floats,
    say: Floats,
    copies: float,
) -> tuple[Floats, float]:
    """Move each precision by its `say` to what the pass shows. Give too how often the data holds each row.

    The objective's `l2` is 1 over the rows that the data is worth with the `copies` that the sample showed.
    """
    uniform = _undo_favours(sample, rng := np.random.default_rng(_SEED))
    uses, squares = uniform.sum_powers(0, 2)
    priors, curvatures = np.append(precisions, 0)[sample.groups], squares * objective.curvatures.mean()
    is_known = (curvatures >= _KNOWN) | (np.arange(len(uses)) < sample.coordinates.dense)
    unfitted = np.where(is_known, priors / (curvatures + priors + 1e-300), 1)
    leaks = _measure_leaks(uniform, np.flatnonzero(say), unfitted, rng)
    if not (say := say * (leaks.diagonal() < _MOST_LEAK)).any():
        return precisions, copies
    worth = sample.count_effective_rows(objective)[0]
    point = _fit_common(sample, replace(sample.weighed(objective), l2=1 / worth), priors, is_known)
    found = read_all(Query(objective, sample.coordinates, point, Sketch.diagonal(sample.coordinates), 0))

    def pick(group: int) -> _Sums:
        levels = rng.permutation(np.flatnonzero((sample.groups == group) & (uses > 0)))
        levels = levels[: max(32, _WEIGHTS // objective.outputs)]
        return _Sums.of(found, objective, point, levels, np.sqrt(squares[levels] / uses[levels]))

    sums = {group: pick(group) for group in np.flatnonzero(say).tolist()}
    # Where several columns share a group, one's rare levels may have larger effects than another's common ones.
    singles = sample.sum_groups(uses == 1) * uniform.find_single(uses)
    heard = singles * (say > 0)
    missed = sums[int(heard.argmax())].count_copies(copies > 1) if heard.any() else 1.0
    # Copies swell the sums of every column, and a few outlying levels only those of their own.
    if missed > 1:
        columns = (pick(group) for group in np.flatnonzero(singles).tolist())
        quietest = min(columns, key=_Sums.bound_copies)
        missed = quietest.count_copies(copies > 1) if quietest.bound_copies() < (1 + missed) / 2 else missed
    missed = max(missed, shown := count_shown(sample))
    variances = np.zeros(len(precisions))
    for group, own in sums.items():
        variances[group] = own.find_variance(precisions[group], missed)
    # Under softmax a class's errors hold a share of the other classes' effects.
    variances *= objective.free_share
    spreads = variances.copy()
    for _ in range(_ROUNDS):
        variances *= spreads / (variances + leaks @ variances + 1e-300)
    # Effects that a logistic fit leaves out flatten all the others.
    assert found.curvature is not None
    left_out = variances @ sample.sum_groups(squares * unfitted) / len(uniform.rows)
    slope = max(_LEAST_SLOPE, 1 - found.curvature.diagonal[0].mean() * left_out)
    # The sample's precisions allow for the copies that it shows.
    measured = np.clip(shown * slope**2 / (variances + 1e-300), *RANGE)
    return precisions ** (1 - say) * measured**say, copies * missed / shown


def _undo_favours(sample: Sample, rng: np.random.Generator) -> Sample:
    """Levels that a favoured label brought into the sample would seem to differ more than others do.

    The sample may have favoured it, or else the data, whose weights then make up for the rows that were dropped.
    """
    codes, weights = sample.rows.codes, sample.rows.weights
    means = np.bincount(codes, weights)[codes] / np.bincount(codes)[codes] if len(weights) else 1
    masses = sample.stands_for[codes] * means
    return sample.subset(np.flatnonzero(rng.random(len(codes)) * masses.max() <= masses))


def _fit_common(sample: Sample, objective: Objective, priors: Floats, is_known: NDArray[np.bool_]) -> Floats:
    """Fit these coordinates alone. Rare levels would take up a part of their rows' errors, which are the measure."""
    coordinates, point = sample.coordinates, np.zeros((len(priors), objective.outputs))
    common = sample.over(replace(coordinates, used=coordinates.used[is_known[coordinates.dense :]]))
    problem = Subproblem.of(objective, priors[is_known], common.sketch(objective.outputs), STEPS)
    point[is_known] = fit_sample(common, problem, None, _PASSES, _TOL).point
    return point


class _Sums(NamedTuple):
    """Over all the rows of some levels, each of which is taken on its own."""

    curvatures: Floats
    errors: Floats
    weights: Floats  # at which they were measured
    skews: Floats  # how fast the curvature grows with the weight, as it does towards a rare class

    @classmethod
    def of(
        cls, found: Derivatives, objective: Objective, point: Floats, levels: NDArray[np.int64], sizes: Floats
    ) -> "_Sums":
        """The intercept's part is taken off. `sizes` are those of the levels' values."""
        assert found.curvature is not None
        diagonal = found.curvature.diagonal
        means = found.curvature.find_means(levels)
        curvatures = np.maximum(diagonal[levels] - np.square(means) * diagonal[0], 0) / objective.l2
        errors = (means * found.gradient[0] - found.gradient[levels]) / objective.l2
        return cls(curvatures, errors, point[levels], sizes[:, None] * (1 - 2 * objective.rates))

    def measure_noise(self) -> tuple[float, float, float] | None:
        """Copies of rows add to a sum's variance in step with its level's rows, and an effect with their square.

        So they are where a line through the rarer levels' variances, each over its curvature, begins. Give that
        start, its standard error and the mean of those ratios; or None if the levels are too few.
        """
        is_rare = (self.curvatures > 0) & (self.curvatures < np.quantile(self.curvatures, 0.8))
        is_rare &= self.weights == 0
        if len(curvatures := self.curvatures[is_rare]) < _FEWEST_LEVELS:
            return None
        ratios = np.square(self.errors[is_rare]) / curvatures
        shares = np.linalg.pinv(np.column_stack([np.ones(len(ratios)), curvatures]))[0]
        return shares @ ratios, float(np.linalg.norm(shares * (ratios - ratios.mean()))), ratios.mean()

    def count_copies(self, are_likely: bool) -> float:
        start, error, mean = self.measure_noise() or (1, 0, 1)
        is_plain = min(start - _DOUBT * error, mean) > _FEWEST_COPIES
        # Too few would leave their noise to pass for effects, which costs more than too many do.
        return float(max(1, min(start + error, mean))) if is_plain or are_likely else 1.0

    def bound_copies(self) -> float:
        """Give the most that these sums leave room for."""
        start, error, mean = self.measure_noise() or (np.inf, 0, np.inf)
        return float(max(1, min(start + 2 * error, mean)))

    def find_variance(self, precision: float, copies: float) -> float:
        """Find the variance of the levels' effects that has the most evidence."""
        curvatures, errors = self.curvatures / copies, self.errors / copies
        fitted = curvatures * self.weights
        growth = np.maximum(_SATURATION * self.skews * errors * curvatures, 0)

        def cost(move: float) -> float:
            stiffness = curvatures + (tried := precision * np.exp(move))
            excess = growth / np.square(stiffness) + 1e-9  # A weight moves less than Newton's step then says.
            gains = (fitted + errors) * (fitted + errors * np.log1p(excess) / excess) / stiffness
            return float(np.sum(np.log(stiffness / tried) - gains) + move**2 / _MOVE_VARIANCE)

        costs = [cost(move) for move in _MOVES]
        at = int(np.clip(np.argmin(costs), 1, len(costs) - 2))
        move = _MOVES[at] + find_least(costs[at - 1 : at + 2], 1) * (_MOVES[1] - _MOVES[0])
        return float(np.exp(-move) / precision)


def _measure_leaks(
    sample: Sample, groups: NDArray[np.int64], unfitted: Floats, rng: np.random.Generator
) -> Floats:
    """Find how much of each group's variance the errors of a level hold, for levels of these groups.

    That is how many of its `unfitted` slots two rows of the level share, beyond chance.
    """
    count = sample.fields + 1
    (lengths, indices), values = (
        sample.list_slots(),
        np.concatenate([tile.values for tile in sample.tiles()], dtype=np.float64),
    )
    ends, (first, last) = np.cumsum(lengths), np.zeros((2, len(unfitted)), np.int64)
    last[indices] = places = np.arange(len(indices), dtype=np.uint32)
    first[indices[::-1]] = places[::-1]

    def add_shared(levels: NDArray[np.int64], *rows: NDArray[np.int64]) -> Floats:
        entries = [row_numbers(ends[own] - lengths[own], lengths[own]) for own in rows]
        pairs = [np.repeat(np.arange(len(own)), lengths[own]) for own in rows]
        keys = [own << 32 | indices[at] for own, at in zip(pairs, entries, strict=True)]
        shared, left, right = np.intersect1d(keys[0], keys[1], return_indices=True)
        slots, products = shared & 0xFFFFFFFF, values[entries[0][left]] * values[entries[1][right]]
        products *= unfitted[slots] * (slots != levels[shared >> 32])
        return np.asarray(np.bincount(sample.groups[slots], products, count), np.float64)

    leaks = np.zeros((count, count))
    most = min(_PAIRS, _PAIRED_VALUES * len(indices) // max(1, int(lengths @ lengths)) + 1)
    for group in groups:
        levels = rng.permutation(np.flatnonzero((sample.groups == group) & (first < last)))[:most]
        left, right = (np.searchsorted(ends, own[levels], "right") for own in (first, last))
        shared, chance = (
            add_shared(levels, left, own) for own in (right, rng.integers(len(ends), size=len(left)))
        )
        # Chance would give a column of few levels a leak from every other.
        is_plain = shared - chance > _DOUBT * np.sqrt(np.abs(shared) + np.abs(chance))
        sizes = np.abs(values[first[levels]] * values[last[levels]]).sum()
        leaks[group] = is_plain * (shared - chance) / (sizes + 1e-300)
    return leaks
