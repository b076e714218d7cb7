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
from fastsgd.solve.prior.evidence import maximise_evidence
from fastsgd.solve.prior.excerpt import EXCERPT_ROWS, Excerpt
from fastsgd.solve.prior.faint import ReadAll, bound_gain, is_faint, maximise_whole_evidence, share_noise
from fastsgd.solve.prior.frequencies import Redraw, unfold_frequencies
from fastsgd.solve.prior.held_out import DOUBT, Family, check_prior, guess_precisions, judge_as_predicted
from fastsgd.solve.prior.levels import find_say, measure_levels
from fastsgd.solve.prior.sorting import are_opposed, is_confounded

FEWEST_ROWS = 20  # that a prior is learned on at all
_SETTLED, _ROUGHLY, _ROUGH_RANK = 0.1, 0.4, 32
_AMPLE, _WEAK = 1000, 0.01  # rows a weight, and the precision that they get
_WORTH_A_PRIOR = 0.05  # of the gain, that a fit with no penalty would lose to noise
_FAR_APART = 10  # the ratio of a weak column's precision to a strong one's
_LOPSIDED = 0.2  # of the rows, that their weights are worth if they are not counts
_SLIGHT = 0.1  # of a constant's loss, that a weak signal gains
_FAR_MORE = 1.4  # times the sample's rows, from which words may call for another prior


class Prior(NamedTuple):
    precisions: Floats  # by group: the penalty on the summed log loss of `rows` rows
    rows: float
    tightened: float = 1.0  # the factor on some precisions, for neighbouring rows being related


def learn_prior(
    sample: Sample,
    redraw: Redraw,
    objective: Objective,
    words: NDArray[np.bool_],
    slots: int,
    read_all: ReadAll | None,
) -> Prior | None:
    """`words` marks the fields of text, which the evidence would penalise far too much.

    The data uses about so many `slots`. Without `read_all`, a sample alone has to do.
    """
    objective = judge_as_predicted(replace(objective, loss=LogLoss, l1=0.0))
    rows = sample.count_effective_rows(objective)[1]
    is_simple = _is_ample(sample, objective, rows) and not len(sample.rows.indptr)
    if is_simple and not (read_all and _may_be_faint(sample, objective, rows)):
        return Prior(np.append(_WEAK, np.ones(len(words))), rows)
    if len((unfolded := unfold_frequencies(sample, redraw)).rows) < FEWEST_ROWS:
        return None
    excerpt = stored = Excerpt.of(unfolded, objective, words)
    if unfolded is sample and is_confounded(stored):
        # Only one of them has room for its tiles.
        stored = excerpt = stored._replace(sample=replace(stored.sample), drawn=replace(stored.drawn))
        excerpt = Excerpt.of(redraw(0), objective, words)._replace(is_shuffled=True)
    precisions, gain = _learn_on(excerpt, words, _is_ample(unfolded, objective, excerpt.rows))
    if not read_all:
        return Prior(precisions, excerpt.rows / excerpt.copies)
    precisions, copies = _learn_on_all(read_all, excerpt, words, precisions, gain, slots)
    if unfolded is not sample:  # A pass cannot hold out a part of a row's count.
        return Prior(precisions, excerpt.rows / copies)
    return _check_on_all(read_all, stored, excerpt, precisions, copies)


def _learn_on(excerpt: Excerpt, words: NDArray[np.bool_], is_ample: bool) -> tuple[Floats, float]:
    """Give the precisions, and what a fit under them gains on new rows: NaN if that is unknown."""
    sample, objective, learned, groups = (
        excerpt.sample,
        excerpt.objective,
        excerpt.learned,
        np.arange(1 + len(words)),
    )
    sizes = np.bincount(sample.groups, minlength=len(groups) + 1)[:-1]
    share = 1 / objective.l2 / excerpt.all_rows
    guess = np.append(max(1.0, sizes[0] / 10), np.full(len(words), max(1, np.count_nonzero(~words) / 2)))
    precisions = np.where(learned, guess, guess_precisions(sample.average_squares()))
    learned = (learned | excerpt.hidden) & (sizes > 0)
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
    families += [Family(some & ~excerpt.hidden, DOUBT * (not is_lopsided)) for some in guessed]
    families = [family for family in families if family.groups.any() and not is_rough]
    precisions, held_out = check_prior(
        sample, excerpt.keys, objective, sketch, precisions, families, excerpt.all_rows
    )
    if not sample.is_whole:  # All the rows may find a signal that is too faint for the sample.
        if learned[0]:
            seen = min(1.0, share) ** 0.5
            at_stake = share_noise(sample, objective, excerpt.rows / excerpt.copies, gain)
            precisions[0] *= seen * np.clip(at_stake / _WORTH_A_PRIOR, seen, 1)
        precisions[0] = min(
            precisions[0], max(1.0, objective.curvatures.mean() / objective.l2 * sizes[0] ** 0.5 / 4)
        )
    # The evidence's gain leaves out what text would add.
    return precisions, np.nan if is_lopsided else gain if learned[0] and not words.any() else held_out


def _learn_on_all(
    read_all: ReadAll, excerpt: Excerpt, words: NDArray[np.bool_], precisions: Floats, gain: float, slots: int
) -> tuple[Floats, float]:
    """Seek more evidence on rare levels and on faint signal. Give too how often the data holds each row."""
    sample, objective, copies = excerpt.sample, excerpt.objective, excerpt.copies
    if sample.is_whole:
        return precisions, copies
    if len(sample.rows.indices) and not words.all():
        more = excerpt.all_rows * objective.l2
        say = find_say(sample, objective, precisions, np.append(False, ~words), more, gain, slots)
        if say.any():
            precisions, copies = measure_levels(read_all, *excerpt.state(copies), precisions, say, copies)
    # The evidence suits text and many classes only where their signal is weak, and takes copies for news.
    suits = (objective.outputs == 1 and not words.any()) or gain < _SLIGHT * objective.baseline
    if suits and not excerpt.shows_copies and is_faint(sample, excerpt.stated, excerpt.all_rows, gain):
        precisions = maximise_whole_evidence(read_all, *excerpt.state(copies), precisions, words)
    return precisions, copies


def _check_on_all(
    read_all: ReadAll, stored: Excerpt, excerpt: Excerpt, precisions: Floats, copies: float
) -> Prior:
    """Hold rows out of all the data, for related rows and for words. Only the `stored` one shows neighbours."""
    words, rows = np.append(False, excerpt.wordy) & (excerpt.recurs | ~excerpt.hidden), excerpt.rows / copies
    if are_related(stored.drawn, bool(words.any())) and not are_opposed(read_all, stored, bool(words.any())):
        checked = check_stretches(read_all, stored, copies, precisions, words)
        return Prior(checked, rows, float(np.max(checked / precisions)))
    whole = excerpt.drawn.count_effective_rows(excerpt.stated)[1]
    if words.any() and whole > _FAR_MORE * excerpt.sample.count_effective_rows(excerpt.stated)[0]:
        precisions = check_words(read_all, excerpt, copies, precisions, words)
    return Prior(precisions, rows)


def _is_ample(sample: Sample, objective: Objective, rows: float) -> bool:
    """Tell whether the numbers have so many rows of each class that any faint prior serves them."""
    rarest = rows * np.minimum(objective.rates, 1 - objective.rates).min()
    return not sample.is_whole and bool(rarest >= _AMPLE * sample.coordinates.dense)


def _may_be_faint(sample: Sample, objective: Objective, rows: float) -> bool:
    few = sample.thinned(min(EXCERPT_ROWS, _AMPLE // 10 * sample.coordinates.dense))
    gain = bound_gain(few, objective, few.count_effective_rows(objective)[0])
    return is_faint(few, objective, rows, gain)


def _part_categories(precisions: Floats, categories: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
    """The evidence is too loose for weak columns and too tight for strong ones, so those are checked apart."""
    own = precisions[categories]
    if not len(own) or own.max() < _FAR_APART * own.min():
        return [categories]
    is_weak = precisions > np.sqrt(own.min() * own.max())
    return [categories & is_weak, categories & ~is_weak]


def _is_lopsided(weights: NDArray[np.floating]) -> bool:
    shares = weights / weights.sum(dtype=np.float64)
    return bool(_LOPSIDED * len(shares) * (shares @ shares) > 1)
