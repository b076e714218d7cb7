"""Learning a prior on the sample of a run's own rows, and on all of them where it tells too little."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.core.losses import LogLoss
from fastsgd.solve.objective import Floats, Objective
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.objective.stretches import are_related
from fastsgd.solve.prior.all_rows import HEAD_WORDS, check_stretches, check_words
from fastsgd.solve.prior.copies import estimate_copies, find_originals, find_visits, key_rows
from fastsgd.solve.prior.evidence import maximise_evidence
from fastsgd.solve.prior.faint import ReadAll, bound_gain, is_faint, maximise_whole_evidence, share_noise
from fastsgd.solve.prior.frequencies import unfold_frequencies
from fastsgd.solve.prior.held_out import DOUBT, Family, check_prior, find_hidden, guess_precisions
from fastsgd.solve.prior.levels import find_say, measure_levels
from fastsgd.solve.prior.twins import merge_twins

# A prior depends little on the number of rows, so that of a small part of large data mostly serves all of it.
_ROWS, _VALUES, _ROWS_A_COLUMN = 16_384, 600_000, 4
_DECISIVE = 64  # rows a weight, below which the prior decides the model
_TELLING = 12  # rows a column, that it then takes to learn one
_MOST_OUTPUTS, _MOST_CLASSES = 6, 128  # for one-vs-rest; for softmax
_ENOUGH_CLASSES = 32  # of dense rows in part of the data, where the length of their weights settles the prior
FEWEST_ROWS, _FEW = 20, 200  # that a prior is learned on at all; and that a sample is thinned to
_SETTLED, _ROUGHLY, _ROUGH_RANK = 0.1, 0.4, 32
_AMPLE, _WEAK = 1000, 0.01  # rows a weight, and the precision that they get
_WORTH_A_PRIOR = 0.05  # of the gain, that a fit with no penalty would lose to noise
_FAR_APART = 10  # the ratio of a weak column's precision to a strong one's
_LOPSIDED = 0.2  # of the rows, that their weights are worth if they are not counts
_SLIGHT = 0.1  # of a constant's loss, that a weak signal gains
_SHOWN = 1.25  # rows of the sample, for each distinct one
_BAG = 8  # values a row
_FAR_MORE = 3.5  # times the sample's rows, from which words may call for another prior


class Prior(NamedTuple):
    precisions: Floats  # by group: the penalty on the summed log loss of `rows` rows
    rows: float
    tightened: float = 1.0  # the factor on some precisions, for neighbouring rows being related


def count_prior_rows(rows: float, columns: int, outputs: int) -> int:
    """Count the rows that a decisive prior must be learned on. Fewer hide a strong signal, and tighten it."""
    return int(min(_TELLING * columns, rows / 4)) if rows < _DECISIVE * columns * outputs else 0


def learn_prior(
    sample: Sample, objective: Objective, words: NDArray[np.bool_], slots: int, read_all: ReadAll | None
) -> Prior | None:
    """`words` marks the fields of text, which the evidence would penalise far too much.

    The data uses about so many `slots`. Without `read_all`, the sample alone has to do.
    """
    objective, rates = replace(objective, loss=LogLoss, l1=0.0), objective.rates
    unfolded = unfold_frequencies(sample)
    sample, is_unfolded = unfolded, unfolded is not sample
    if len(sample.rows) < FEWEST_ROWS:
        return None
    rows, dense = sample.count_effective_rows(objective)[1], sample.coordinates.dense
    is_ample = not sample.is_whole and rows * np.minimum(rates, 1 - rates).min() >= _AMPLE * dense
    if is_ample and not len(sample.rows.indptr) and not (read_all and _may_be_faint(sample, objective, rows)):
        return Prior(np.append(_WEAK, np.ones(len(words))), rows)
    drawn, stated = _with_few_outputs(sample, objective)
    sample = drawn = _with_few_slots(drawn, stated.outputs)
    # Numbers that many classes share are left to held-out rows too, unless they must be weighed against categories.
    learned = np.append(stated.outputs == 1 or (len(sample.rows.indptr) > 0 and not words.all()), ~words)
    if not sample.is_whole and learned[sample.groups[1:]].all():
        cheap = min(_ROWS, int(_VALUES / (dense + len(sample.rows.indices) / len(sample.rows))))
        sample = sample.thinned(
            max(cheap, _ROWS_A_COLUMN * dense, count_prior_rows(rows, dense, stated.outputs))
        )
    wordy = _find_wordy(sample, words)
    originals = find_originals(sample, bool(wordy.any()))
    part = _Part.of(merge_twins(sample), stated, originals)
    precisions, gain = _learn_on(part, words, learned, rows, is_ample)
    if not read_all:
        return Prior(precisions, rows / part.copies)

    (worth, whole), copies, say = drawn.count_effective_rows(stated), part.copies, np.zeros(len(precisions))
    if not sample.is_whole and len(sample.rows.indices) and not words.all():
        more = part.all_rows * part.objective.l2
        say = find_say(part.sample, part.objective, precisions, np.append(False, ~words), more, gain, slots)
    if say.any():
        precisions, copies = measure_levels(
            read_all, drawn, replace(stated, l2=copies / whole), precisions, say, worth, copies
        )
    on_all = read_all, drawn, replace(stated, l2=copies / whole)
    # The evidence suits text and many classes only where their signal is weak, and takes copies for news.
    suits = (stated.outputs == 1 and not words.any()) or gain < _SLIGHT * part.objective.baseline
    is_part = not (sample.is_whole or part.shows_copies)
    if is_part and suits and is_faint(part.sample, stated, part.all_rows, gain):
        precisions = maximise_whole_evidence(*on_all, precisions, words)
    if is_unfolded:  # A pass cannot hold out a part of a row's count.
        return Prior(precisions, rows / copies)
    wordy = wordy & (part.recurs | ~part.hidden[1:])
    groups, has_copies = np.append(False, wordy), originals is not None
    if are_related(drawn, bool(wordy.any())):
        checked = check_stretches(*on_all, precisions, groups, has_copies)
        return Prior(checked, rows / copies, float(np.max(checked / precisions)))
    if wordy.any() and whole > _FAR_MORE * sample.count_effective_rows(stated)[0]:
        precisions = check_words(*on_all, precisions, groups, has_copies, part.recurs)
    return Prior(precisions, rows / copies)


class _Part(NamedTuple):
    """The rows that a prior is learned on, and what they are worth."""

    sample: Sample
    objective: Objective  # whose `l2` is 1 over the rows that the sample is worth
    keys: NDArray[np.int64]
    recurs: bool  # whether equal rows are no copies, but come again by chance
    hidden: NDArray[np.bool_]  # by group: whether held-out rows lack its levels
    copies: float  # that the data holds of each row
    all_rows: float  # like the sample's, that would tell as much as all the data

    @property
    def shows_copies(self) -> bool:
        """Whether many of them are in the sample itself, which has then met much of what there is."""
        return self.copies > 1 and len(self.keys) > _SHOWN * self.keys.max()

    @classmethod
    def of(cls, sample: Sample, objective: Objective, originals: NDArray[np.int64] | None) -> "_Part":
        keys, rates = key_rows(sample, originals), objective.rates
        visits = find_visits(sample, keys) if originals is None else None
        keys, recurs = (keys, False) if visits is None else (visits, True)
        hidden = find_hidden(sample, keys)
        copies = 1.0 if sample.is_whole or recurs else estimate_copies(sample, keys)
        information = sample.count_effective_rows(objective)[1] * rates @ (1 - rates) / copies
        if objective.fit_intercept and not sample.is_whole:
            # Drawing rows by their label moves only the intercept, so they need no weights, which would add noise.
            sample = replace(sample, stands_for=np.ones(len(sample.stands_for)))
            objective = objective.with_rates(sample.rows)
        objective = replace(sample.weighed(objective), l2=1 / sample.count_effective_rows(objective)[0])
        all_rows = float(information / (objective.rates @ (1 - objective.rates)))
        return cls(sample, objective, keys, recurs, hidden, copies, all_rows)


def _learn_on(
    part: _Part, words: NDArray[np.bool_], learned: NDArray[np.bool_], rows: float, is_ample: bool
) -> tuple[Floats, float]:
    """Give the precisions, and what a fit under them gains on new rows: NaN if that is unknown."""
    sample, objective, groups = part.sample, part.objective, np.arange(len(learned))
    sizes = np.bincount(sample.groups, minlength=len(groups) + 1)[:-1]
    share = 1 / objective.l2 / part.all_rows
    guess = np.append(max(1.0, sizes[0] / 10), np.full(len(words), max(1, np.count_nonzero(~words) / 2)))
    precisions = np.where(learned, guess, guess_precisions(_sum_squares(sample)))
    learned = (learned | part.hidden) & (sizes > 0)
    # With one output, inverting a large head for each penalty that is tried would cost more than it saves.
    is_corpus = words.all() and objective.outputs == 1 and not sample.is_whole
    sketch = sample.sketch(objective.outputs, HEAD_WORDS if is_corpus else None)
    # A dense prior from a small share of the rows matters little beside them all, so it need not be exact.
    is_rough = share < 0.1 and not len(sample.rows.indices) and learned[0]
    if is_rough and sketch.rank < sketch.head:
        sketch = sketch._replace(rank=min(sketch.rank, _ROUGH_RANK))
    settled = _ROUGHLY if is_rough else _SETTLED
    precisions, gain = maximise_evidence(sample, objective, sketch, precisions, learned, settled)
    # A few heavy rows tell little, or much if their weights count repeats. Only held-out rows show which.
    if is_lopsided := _is_lopsided(sample.rows.weights):
        precisions = np.where(learned, np.minimum(precisions, guess), precisions)

    families = [Family(groups == group, 0) for group in groups if sizes[group] and not learned[group]]
    guessed = *_part_categories(precisions, learned & (groups > 0)), learned & (groups == 0) & (not is_ample)
    families += [Family(some & ~part.hidden, DOUBT * (not is_lopsided)) for some in guessed]
    families = [family for family in families if family.groups.any() and not is_rough]
    precisions, held_out = check_prior(
        sample, part.keys, objective, sketch, precisions, families, part.all_rows
    )
    if not sample.is_whole:  # All the rows may find a signal that is too faint for the sample.
        if learned[0]:
            seen, at_stake = min(1.0, share) ** 0.5, share_noise(sample, objective, rows / part.copies, gain)
            precisions[0] *= seen * np.clip(at_stake / _WORTH_A_PRIOR, seen, 1)
        precisions[0] = min(
            precisions[0], max(1.0, objective.curvatures.mean() / objective.l2 * sizes[0] ** 0.5 / 4)
        )
    # The evidence's gain leaves out what text would add.
    return precisions, np.nan if is_lopsided else gain if learned[0] and not words.any() else held_out


def _may_be_faint(sample: Sample, objective: Objective, rows: float) -> bool:
    few = sample.thinned(min(_ROWS, _AMPLE // 10 * sample.coordinates.dense))
    gain = bound_gain(few, objective, few.count_effective_rows(objective)[0])
    return is_faint(few, objective, rows, gain)


def _part_categories(precisions: Floats, categories: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
    """The evidence is too loose for weak columns and too tight for strong ones, so those are checked apart."""
    own = precisions[categories]
    if not len(own) or own.max() < _FAR_APART * own.min():
        return [categories]
    is_weak = precisions > np.sqrt(own.min() * own.max())
    return [categories & is_weak, categories & ~is_weak]


def _with_few_slots(sample: Sample, outputs: int) -> Sample:
    """Thin the sample until memory holds its weights, where they are mostly those of slots."""
    while outputs > sample.count_affordable() and len(sample.rows) > _FEW:
        if len(sample.coordinates.used) < sample.coordinates.dense:
            break
        sample = sample.thinned(len(sample.rows) * 3 // 4)
    return sample


def _with_few_outputs(sample: Sample, objective: Objective) -> tuple[Sample, Objective]:
    """Some of the classes tell as much of the prior as all do."""
    outputs = objective.outputs
    affordable = 0.625 * (sample.count_affordable() + 1)
    classes = _MOST_CLASSES if sample.is_whole or len(sample.rows.indptr) else _ENOUGH_CLASSES
    most = int(np.clip(affordable, _MOST_OUTPUTS, classes)) if objective.coupled else _MOST_OUTPUTS
    if outputs <= most:
        return sample, objective
    some = np.unique(np.linspace(0, outputs - 1, most).round().astype(int))
    fewer = replace(objective, positives=objective.positives[some], rates=objective.rates[some])
    if not objective.coupled:
        return replace(sample, outputs=most), fewer
    fewer = replace(fewer, factors=fewer.factors * (fewer.output_of >= 0))
    picks = np.flatnonzero(fewer.output_of[sample.rows.codes] >= 0)
    if len(picks) < 2 * most:
        return sample, objective
    sample = replace(sample.narrowed(picks), outputs=most)
    return sample, fewer.with_rates(sample.rows)


def _find_wordy(sample: Sample, words: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Mark too the fields with many values a row. They may be words that came as lists or as sparse features."""
    if words.all() or len(sample.rows.indices) < _BAG * len(sample.rows):
        return words
    return words | (sample.sum_groups(sample.sum_powers(0)[0])[1:] >= _BAG * len(sample.rows))


def _is_lopsided(weights: NDArray[np.floating]) -> bool:
    shares = weights / weights.sum(dtype=np.float64)
    return bool(_LOPSIDED * len(shares) * (shares @ shares) > 1)


def _sum_squares(sample: Sample) -> Floats:
    """Find for each group the mean over the rows of its summed squares."""
    squares = sample.sum_groups(sample.sum_powers(2)[0])
    squares[0] = len(sample.rows) * (sample.coordinates.dense - 1)
    return squares / len(sample.rows)
