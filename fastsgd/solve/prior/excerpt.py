"""The *excerpt* of a sample that a prior is learned on: as few rows and classes as will do, and their worth."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsgd.solve.objective import Objective
from fastsgd.solve.objective.passes import Share
from fastsgd.solve.objective.sample import Sample
from fastsgd.solve.objective.stretches import is_sorted
from fastsgd.solve.prior.copies import (
    estimate_copies,
    find_originals,
    find_visits,
    key_rows,
    labels_differ,
    part_templates,
)
from fastsgd.solve.prior.held_out import find_hidden
from fastsgd.solve.prior.twins import merge_twins

# A prior depends little on the number of rows, so that of a small part of large data mostly serves all of it.
EXCERPT_ROWS, _VALUES, _ROWS_A_COLUMN = 16_384, 600_000, 4
_DECISIVE = 64  # rows a weight, below which the prior decides the model
_TELLING = 12  # rows a column, that it then takes to learn one
_FEWEST_CLASSES, _MOST_CLASSES = 6, 128
_ENOUGH_CLASSES = 32  # of dense rows in part of the data, where the length of their weights settles the prior
_FEW = 200  # rows, that a sample is thinned to
_SHOWN = 1.25  # rows of the sample, for each distinct one
_BAG = 8  # values a row
_ENOUGH_ROWS, _LEAST_SHARE = 200_000, 0.2
_RUNS, _LONGEST_RUN = 100, 1024


class Excerpt(NamedTuple):
    sample: Sample
    objective: Objective  # whose `l2` is 1 over the rows that the sample is worth
    drawn: Sample  # before it was thinned, which passes over the data take their coordinates from
    stated: Objective  # of the data itself, for the same outputs
    keys: NDArray[np.int64]
    recurs: bool  # whether equal rows are no copies, but come again by chance
    has_near_copies: bool
    learned: NDArray[np.bool_]  # by group: whether the evidence suits it
    hidden: NDArray[np.bool_]  # by group: whether held-out rows lack its levels
    wordy: NDArray[np.bool_]  # by field: whether it is text, or has as many values a row
    rows: float  # that the data is worth, if none is a copy
    copies: float  # that the data holds of each row
    all_rows: float  # like the sample's, that would tell as much as all the data
    is_shuffled: bool = False  # whether the rows were drawn one by one, and not with their neighbours

    @classmethod
    def of(cls, drawn: Sample, objective: Objective, words: NDArray[np.bool_]) -> "Excerpt":
        rows, dense = drawn.count_effective_rows(objective)[1], drawn.coordinates.dense
        drawn, stated = _with_few_outputs(drawn, objective)
        sample, drawn = drawn, _with_few_slots(drawn, stated.outputs)
        # Small data needs all its rows, and its fits hold a weight only for each set of twins.
        is_cut = sample.is_whole and drawn is not sample
        sample = _with_few_slots(sample, stated.outputs, merged=True) if is_cut else drawn
        # Numbers that many classes share are left to held-out rows too, unless they must be weighed against categories.
        learned = np.append(stated.outputs == 1 or (len(sample.rows.indptr) > 0 and not words.all()), ~words)
        if not sample.is_whole and learned[sample.groups[1:]].all():
            cheap = min(EXCERPT_ROWS, int(_VALUES / (dense + len(sample.rows.indices) / len(sample.rows))))
            sample = sample.thinned(
                max(cheap, _ROWS_A_COLUMN * dense, count_prior_rows(rows, dense, stated.outputs))
            )
        wordy = _find_wordy(sample, words)
        originals = find_originals(sample, bool(wordy.any()))
        keys = key_rows(sample := merge_twins(sample), originals)
        visits = find_visits(sample, keys) if originals is None else None
        keys, recurs = (keys, False) if visits is None else (visits, True)
        hidden = find_hidden(sample, keys)
        copies = 1.0 if sample.is_whole or recurs else estimate_copies(sample, keys)
        keys = part_templates(keys, sample.rows.codes) if wordy.any() and not recurs else keys
        information = sample.count_effective_rows(stated)[1] * stated.rates @ (1 - stated.rates) / copies
        sample, objective = _weigh(sample, stated)
        all_rows = float(information / (objective.rates @ (1 - objective.rates)))
        marks = recurs, originals is not None, learned, hidden, wordy
        return cls(sample, objective, drawn, stated, keys, *marks, rows, copies, all_rows)

    @property
    def has_equal_rows(self) -> bool:
        return self.recurs or len(self.keys) > _SHOWN * self.keys.max()

    @property
    def shows_copies(self) -> bool:
        """Whether many of them are in the sample itself, which has then met much of what there is."""
        return self.copies > 1 and self.has_equal_rows

    @property
    def has_many_copies(self) -> bool:
        shows = self.has_equal_rows and not labels_differ(self.sample, self.keys)
        return not self.recurs and (shows or self.copies > _SHOWN)

    def choose_share(self) -> Share | None:
        """Choose what a pass that holds rows out reads. Related rows need long runs, and each label many."""
        if (size := max(_ENOUGH_ROWS / self.drawn.count_data(), _LEAST_SHARE)) >= 1:
            return None
        if self.is_shuffled:
            return Share(size, None)
        if not is_sorted(self.drawn):
            return Share(size, _LONGEST_RUN)
        codes = self.drawn.rows.codes
        rarest = np.bincount(codes, self.drawn.stands_for[codes])[codes].min()
        return Share(size, int(np.clip(rarest / _RUNS, 1, _LONGEST_RUN)))

    def state(self, copies: float) -> tuple[Sample, Objective]:
        """Give what passes need, with an `l2` of 1 over the rows that the data is worth if each has these copies."""
        return self.drawn, replace(self.stated, l2=copies / self.drawn.count_effective_rows(self.stated)[1])


def _weigh(sample: Sample, objective: Objective) -> tuple[Sample, Objective]:
    """Drawing rows by their label moves only the intercept, so they then need no weights, which would add noise."""
    if objective.fit_intercept and not sample.is_whole:
        sample = replace(sample, stands_for=np.ones(len(sample.stands_for)))
        objective = objective.with_rates(sample.rows)
    return sample, replace(sample.weighed(objective), l2=1 / sample.count_effective_rows(objective)[0])


def count_prior_rows(rows: float, columns: int, outputs: int) -> int:
    """Count the rows that a decisive prior must be learned on. Fewer hide a strong signal, and tighten it."""
    return int(min(_TELLING * columns, rows / 4)) if rows < _DECISIVE * columns * outputs else 0


def _with_few_slots(sample: Sample, outputs: int, merged: bool = False) -> Sample:
    """Thin the sample until memory holds its weights, where they are mostly those of slots."""
    while len(sample.rows) > _FEW:
        if outputs <= (merge_twins(sample) if merged else sample).count_affordable():
            break
        if len(sample.coordinates.used) < sample.coordinates.dense:
            break
        sample = sample.thinned(len(sample.rows) * 3 // 4)
    return sample


def _with_few_outputs(sample: Sample, objective: Objective) -> tuple[Sample, Objective]:
    """Some of the classes tell as much of the prior as all do."""
    outputs = objective.outputs
    affordable = 0.625 * (sample.count_affordable() + 1)
    classes = _MOST_CLASSES if sample.is_whole or len(sample.rows.indptr) else _ENOUGH_CLASSES
    most = int(np.clip(affordable, _FEWEST_CLASSES, classes))
    if outputs <= most:
        return sample, objective
    # The intercept of a class that the sample lacks would sink so far that no pass brought it back.
    met = np.flatnonzero(np.isin(np.arange(outputs), objective.output_of[sample.rows.codes]))
    met = met if len(met) > 1 else np.arange(outputs)
    most = min(most, len(met))
    some = met[np.linspace(0, len(met) - 1, most).round().astype(int)]
    fewer = replace(objective, positives=objective.positives[some], rates=objective.rates[some])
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
